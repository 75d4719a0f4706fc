"""Standard error: lines in which a user's text stays text, and signs of progress."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from shutil import get_terminal_size
from time import monotonic

# Control characters, and the marks that reverse the direction of the text after them.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_UNSHOWN, _SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LINES = 1.5, 0.2, 2.5
_BAR_WIDTH = 20

_writing = threading.RLock()
_drawn = 0
_last_written = 0.0


def printable(text: str) -> str:
    """With control characters spelt out, so that they cannot command a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def tell(message: str) -> None:
    with clear_line():
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def clear_line() -> Iterator[None]:
    """Rub out any sign of progress, and hold back the next until other text has been written."""
    global _last_written
    with _writing:
        _draw("")
        yield
        _last_written = monotonic()


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


@dataclass
class Activity:
    """What the user is waiting for. It is redrawn in a terminal or notebook, or else logged."""

    started: float
    text: str = ""
    """Nothing is shown while it is empty."""
    share: float | None = None
    """How much is done, if that is known."""
    logged: bool = False
    """Whether a log file gets occasional lines."""
    shown: float = 0.0

    def show(self) -> None:
        """Call this as often as you like: it writes only when the user has waited for a while."""
        with _writing:
            now = monotonic()
            waited = now - self.started
            if not self.text or waited < _SECONDS_UNSHOWN or sys.stderr is None:
                return
            line = f"{self.text} ({duration(round(waited))})"
            if sys.stderr.isatty() or "ipykernel" in sys.modules:
                if now > max(self.shown, _last_written) + _SECONDS_BETWEEN_DRAWINGS:
                    filled = "#" * int(_BAR_WIDTH * (self.share or 0))
                    _draw(f"[{filled:<{_BAR_WIDTH}}] " * (self.share is not None) + line)
                    self.shown = now
            elif self.logged:
                silence = now - max(self.started, _last_written)
                if silence > max(_SECONDS_BETWEEN_LINES, waited / 10):
                    tell(line)


_activity: ContextVar[Activity | None] = ContextVar("activity", default=None)


def current_activity() -> Activity:
    return _activity.get() or Activity(monotonic())


@contextmanager
def doing(text: str) -> Iterator[Activity]:
    """Name the work in hand. A step of some larger work shares its clock and its line."""
    activity = current_activity()
    token, outer = _activity.set(activity), (activity.text, activity.share, activity.logged)
    activity.text = text
    try:
        yield activity
    finally:
        _activity.reset(token)
        with _writing:
            activity.text, activity.share, activity.logged = outer
            if not activity.text:
                _draw("")


def _draw(line: str) -> None:
    global _drawn
    if line or _drawn:
        # A line that wrapped could not be drawn over.
        line = printable(line)[: get_terminal_size().columns - 1]
        sys.stderr.write(f"\r{line:<{_drawn}}" + ("" if line else "\r"))
        sys.stderr.flush()
        _drawn = len(line)
