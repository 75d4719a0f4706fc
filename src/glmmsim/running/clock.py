"""The CPU time of a piece of work, which other programs on the machine do not lengthen."""

import os
import sys
import threading
from time import perf_counter, process_time, thread_time

# Windows charges CPU time in whole ticks, so a quick fit would take either none or a tick.
_TICK = 1 / 64 if sys.platform == "win32" else 0.0


def _cpu_seconds() -> float:
    """The process's, with the programs that it ran and waited for.

    A thread of a Dask worker shares its process with other tasks, and so counts only its own.
    """
    if threading.current_thread() is not threading.main_thread():
        return thread_time()
    times = os.times()
    return process_time() + times.children_user + times.children_system


class Stopwatch:
    """It runs from when it is made, and is read in the same thread."""

    def __init__(self) -> None:
        self._wall, self._cpu = perf_counter(), _cpu_seconds()

    def seconds(self) -> float:
        """The CPU clock leaves a tick's doubt either way, which the wall clock settles."""
        cpu, wall = _cpu_seconds() - self._cpu, perf_counter() - self._wall
        return min(max(wall, cpu - _TICK), cpu + _TICK)
