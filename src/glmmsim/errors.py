"""The one exception for bad input, and the hint that most of its messages end with."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_CHOICES_LISTED = 20


class GlmmsimError(ValueError):
    """Bad input. The message names the cause."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    listed = [repr(choice) for choice in by_lower_case.values()]
    if len(listed) > _MOST_CHOICES_LISTED:
        listed[_MOST_CHOICES_LISTED:] = ["..."]
    return f"Choose from {', '.join(listed)}." if listed else "There are none to choose from."
