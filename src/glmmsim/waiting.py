"""Stop when asked, even in the middle of compiled code.

Python hears a signal only on its main thread, and only between two of its own instructions. So a
call that may take seconds goes to another thread, and the main one waits for it.
"""

import atexit
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from glmmsim.notices import current_activity, doing

Result = TypeVar("Result")

SECONDS_BETWEEN_LOOKS = 0.1
"""On Windows, no signal ends a wait for a lock."""
_LOOKS_BEFORE_DETAIL = 10

_running: set[Future] = set()

interruption: KeyboardInterrupt | None = None
"""What `ask_to_stop` has raised."""


def ask_to_stop(*_: object) -> None:
    """A handler of signals. A second one does not cut short the tidying up after the first."""
    global interruption
    if interruption is None:
        interruption = KeyboardInterrupt()
        raise interruption


def check_not_stopped() -> None:
    """Other code may have caught the interruption, and have taken it for a failed fit."""
    if interruption is not None:
        raise interruption


def end_descendants(*ancestors: int) -> None:
    """Kill all that these processes have started, such as R. They are this one or its children."""
    import psutil

    family, doomed = set(ancestors), []
    # One search, since it reads every process of the machine. Parents come before their children.
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.ppid() in family:
                family.add(process.pid)
                doomed.append(process)
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()


def interruptibly(call: Callable[[], Result], detail: Callable[[], str]) -> Result:
    """`detail` says how far the call has come. If the wait is interrupted, the call runs on."""
    stops = signal.SIGINT, signal.SIGTERM
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not any(callable(signal.getsignal(number)) for number in stops):
        return call()
    future: Future[Result] = Future()

    def work() -> None:
        _running.add(future)
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
        _running.discard(future)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    text, looks = current_activity().text, 0
    with doing(text) as activity:
        while not wait([future], SECONDS_BETWEEN_LOOKS).done:
            check_not_stopped()
            looks += 1
            if text and looks >= _LOOKS_BEFORE_DETAIL:
                activity.text = f"{text}: {detail()}"
            activity.show()
        activity.show()
    return future.result()


@atexit.register
def _spare_running_calls() -> None:
    """At exit, LAPACK and LLVM free memory that an abandoned call is using, and Python crashes."""
    uncaught = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    # Windows ends other threads first, and a script that Ctrl-C has ended dies by the signal.
    if not _running or os.name == "nt" or (uncaught and not hasattr(sys, "ps1")):
        return
    system = ctypes.CDLL(None)
    if hasattr(system, "on_exit"):  # Once Python has finished, glibc will leave with its status.
        system.on_exit(system._exit, None)
    else:
        wait(_running.copy())
