"""Notice when Numba compiles a kernel or loads one from its cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event


class _Watcher(event.Listener):
    def __init__(self, notify: Callable[[], None]) -> None:
        self._notify = notify

    def on_start(self, _: event.Event) -> None:
        self._notify()

    def on_end(self, _: event.Event) -> None:
        pass


_preparations = 0


def _count_preparation() -> None:
    global _preparations
    _preparations += 1


event.register("numba:compiler_lock", _Watcher(_count_preparation))


def preparations() -> int:
    """A count that rises whenever a kernel is compiled or loaded."""
    return _preparations


@contextmanager
def on_compilation(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` before each function is compiled. Loading from the cache does not call it."""
    with event.install_listener("numba:compile", _Watcher(notify)):
        yield
