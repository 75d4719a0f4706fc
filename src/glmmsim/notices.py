"""Lines for standard error, in which a user's text stays text."""

import re
import sys

# Control characters, and the marks that reverse the direction of the text after them.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With control characters spelt out, so that they cannot command a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
