"""The one exception for bad input, and the hint that most of its messages end with."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice

_MOST_CHOICES_LISTED, _FEW_CHOICES = 20, 6
# Other software's words, which spelling alone would take for something else: 'ML' for 'reml'.
_OUR_WORDS = {
    **dict.fromkeys(("nb", "nb2", "nbinom", "nbinom2", "negbin"), "negative_binomial"),
    "ml": "laplace", "satterthwaite": "t", "z": "wald", "nsim": "replicates", "n": "count",
    "min": "low", "max": "high", "sigma": "sd(residual)", "theta": "size",
}  # fmt: skip


class GlmmsimError(ValueError):
    """Bad input. The message names the cause."""


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The valid name that was most likely meant, if any is close."""
    by_lower_case, typed = {choice.lower(): choice for choice in choices}, name.lower()
    if _OUR_WORDS.get(typed) in by_lower_case and typed not in by_lower_case:
        typed = _OUR_WORDS[typed]
    close = get_close_matches(typed, by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Offer the nearest valid name, or else list them. A guess can be wrong, so few are listed."""
    valid = dict.fromkeys(choices)
    listed = f"Choose from {quoted(valid, _MOST_CHOICES_LISTED)}."
    if (meant := nearest(name, valid)) is None:
        return listed if valid else "There are none to choose from."
    return f"Did you mean {meant!r}?" + f" {listed}" * (1 < len(valid) <= _FEW_CHOICES)


def quoted(names: Collection[str], most: int) -> str:
    """`'a', 'b', ...`."""
    return ", ".join(map(repr, islice(names, most))) + ", ..." * (len(names) > most)
