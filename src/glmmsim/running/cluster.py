"""Workers on a Dask cluster. They send their results back, and so need no shared disk."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from time import monotonic
from typing import Any

from glmmsim import __version__
from glmmsim.errors import GlmmsimError
from glmmsim.running.versions import NUMERICS
from glmmsim.running.workers import pack, unpack_and_call
from glmmsim.threads import one_thread

_CONNECTION_SECONDS, _FETCHING_SECONDS = 15, 10.0
_SECONDS_BETWEEN_COUNTS = 2.0
_LEAST_BACKLOG, _BACKLOG_PER_THREAD = 200, 10


class ClusterWorkers:
    """`scheduler` is an address, or a Dask cluster or client."""

    task_seconds = 1.0

    def __init__(self, scheduler: Any, note: Callable[[str], None]) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise GlmmsimError("A scheduler needs Dask: pip install 'glmmsim[dask]'") from error
        self._owns_client = not isinstance(scheduler, Client)
        # Given no address, Dask would start a cluster of its own.
        if isinstance(scheduler, str) and not scheduler.strip():
            raise GlmmsimError("The scheduler's address is empty.")
        try:
            self._client = (
                Client(scheduler, timeout=_CONNECTION_SECONDS, set_as_default=False)
                if self._owns_client
                else scheduler
            )
        except (OSError, ValueError, TypeError) as error:
            raise GlmmsimError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
        self._running: set[Any] = set()
        self._threads, self._counted = 0, -_SECONDS_BETWEEN_COUNTS
        if not self.size():
            note("The Dask scheduler has no workers yet. Waiting for one.")

    def size(self) -> int:
        """The cluster's threads. They come and go as a queueing system starts and ends jobs."""
        if monotonic() > self._counted + _SECONDS_BETWEEN_COUNTS:
            try:
                self._threads = sum(self._connected().nthreads().values())
            except OSError as error:
                raise _lost_scheduler() from error
            self._counted = monotonic()
        return self._threads

    def backlog(self) -> int:
        """An adaptive cluster asks for a worker for every five seconds of work that it can see."""
        return _LEAST_BACKLOG + _BACKLOG_PER_THREAD * self.size()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        local: Future[Any] = Future()
        self._send(pack(function, arguments), local, _FETCHING_SECONDS)
        return local

    def close(self) -> None:
        if self._owns_client:
            self._client.close()
        elif self._client.status == "running":
            self._client.cancel(list(self._running))

    def _connected(self) -> Any:
        if self._client.status != "running":
            raise _lost_scheduler()
        return self._client

    def _send(self, request: bytes, local: Future[Any], patience: float) -> None:
        remote = self._connected().submit(_call, request, __version__, NUMERICS, pure=False)
        self._running.add(remote)
        remote.add_done_callback(lambda done: self._deliver(done, request, local, patience))

    def _deliver(self, remote: Any, request: bytes, local: Future[Any], patience: float) -> None:
        from distributed import KilledWorker

        try:
            try:
                local.set_result(remote.result(patience))
            except TimeoutError:
                if remote.status == "error":
                    raise
                # Dask can wait for ever for a result whose worker died as it was fetched.
                self._send(request, local, 2 * patience)
        except KilledWorker:
            local.set_exception(GlmmsimError("Several Dask workers died on the same replicates."))
        except (CancelledError, OSError):
            local.set_exception(_lost_scheduler())
        except Exception as error:
            local.set_exception(error)
        self._running.discard(remote)
        remote.release()


def _lost_scheduler() -> GlmmsimError:
    return GlmmsimError("The connection to the Dask scheduler was lost.")


def _call(request: bytes, version: str, numerics: int) -> Any:
    if (version, numerics) != (__version__, NUMERICS):
        raise GlmmsimError(
            f"A Dask worker has glmmsim {__version__} (numerics {NUMERICS}), but this machine has "
            f"{version} (numerics {numerics}). Install the same version on both."
        )
    # For good: with several threads, one task's end would lift the limit under another.
    one_thread()
    return unpack_and_call(request)
