"""The one exception for bad input, and the hint that most of its messages end with."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice

_MOST_CHOICES_LISTED = 20


class GlmmsimError(ValueError):
    """Bad input. The message names the cause."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    listed = quoted(by_lower_case.values(), _MOST_CHOICES_LISTED)
    return f"Choose from {listed}." if listed else "There are none to choose from."


def quoted(names: Collection[str], most: int) -> str:
    """`'a', 'b', ...`."""
    return ", ".join(map(repr, islice(names, most))) + ", ..." * (len(names) > most)
