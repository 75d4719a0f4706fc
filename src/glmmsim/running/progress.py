"""What a run says on standard error while it works."""

import sys
from time import monotonic

from glmmsim.notices import tell

_BAR_WIDTH = 20


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Progress:
    """Hears how a run goes, and says nothing."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def compiling(self) -> None:
        """A kernel is about to be compiled."""

    def advance(self, done: int, total: int) -> None:
        """`done` of the `total` replicates that were missing have been fitted."""

    def close(self) -> None:
        """The run has ended, finished or not."""


class TerminalProgress(Progress):
    """A bar in a terminal or notebook, and an occasional line in a log file.

    Unless `always`, a run that ends within a second shows no count.
    """

    def __init__(self, always: bool = False) -> None:
        self._redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._started = monotonic()
        self._next_showing = self._started + (0.3 if self._redraws and always else 1.0)
        self._shown = always
        self._has_compiled = False
        self._width = 0
        self._done = self._total = 0
        self._first_result: float | None = None

    def note(self, message: str) -> None:
        self._draw("")
        tell(message)

    def compiling(self) -> None:
        if not self._has_compiled:
            self.note("Compiling for this kind of model. The result is cached for later runs.")
        self._has_compiled = True

    def advance(self, done: int, total: int) -> None:
        now = monotonic()
        self._done, self._total = done, total
        if not done:
            return
        # Time before the first result went on compiling, and says nothing of what is to come.
        self._first_result = self._first_result or now
        working = now - self._first_result
        if now < self._next_showing or working < 0.3:
            return
        self._shown = True
        line = f"{done:,} of {total:,} replicates"
        if working > 2:
            line += f", about {_duration(max(1, round(working * (total - done) / done)))} left"
        if self._redraws:
            filled = _BAR_WIDTH * done // total
            self._draw(f"[{'#' * filled:<{_BAR_WIDTH}}] {line}")
        else:
            tell(line)
        self._next_showing = now + (0.2 if self._redraws else max(5.0, working / 10))

    def close(self) -> None:
        self._draw("")
        if self._shown and self._done:
            taken = _duration(monotonic() - self._started)
            tell(f"Fitted {self._done:,} of {self._total:,} replicates in {taken}.")

    def _draw(self, line: str) -> None:
        if line or self._width:
            sys.stderr.write(f"\r{line:<{self._width}}" + ("" if line else "\r"))
            sys.stderr.flush()
            self._width = len(line)


def listener_for(progress: bool | Progress) -> Progress:
    """What a user's `progress` argument asks for."""
    if isinstance(progress, Progress):
        return progress
    return TerminalProgress() if progress else Progress()
