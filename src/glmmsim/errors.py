"""The one exception for bad input, and the hint that most of its messages end with."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice, takewhile

_MOST_CHOICES_LISTED, _FEW_CHOICES = 20, 6
_SHORTEST_ABBREVIATION = 4
# Other software's words for the same things.
_OUR_WORDS = {
    **dict.fromkeys(("nb", "nb2", "nbinom", "nbinomial", "negbin"), "negative_binomial"),
    **dict.fromkeys(("bernoulli", "binary"), "binomial"),
    **dict.fromkeys(("expit", "invlogit", "inv_logit"), "plogis"),
    "logit": "qlogis", "ln": "log", "logistic": "logit", "satterthwaite": "t",
    "z": "wald", "nsim": "replicates", "n": "count", "min": "low", "max": "high",
    "sigma": "sd(residual)", "theta": "size",
}  # fmt: skip
# Each is one letter from a word of ours, and means something else.
_NO_SLIPS = {"cosh", "cot", "cov", "sign", "sinh", "expm"}


class GlmmsimError(ValueError):
    """Bad input. The message names the cause."""


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The one valid name that is the same thing, written otherwise or mistyped.

    A name that is merely similar is another model: `risk_ratio` is no slip for `odds_ratio`, nor
    `loglog` for `cloglog`, nor `time[2]` for `time[3]`.
    """
    valid, typed = list(dict.fromkeys(choices)), name.lower()
    for spelling in (typed, _OUR_WORDS.get(typed)):
        if same := [choice for choice in valid if choice.lower() == spelling]:
            return same[0]
    words = _words(name)
    alike = {choice: _words(choice) for choice in valid if (":" in choice) == (":" in name)}
    for matches in (_run_together, _mistyped, _abbreviated):
        if meant := [choice for choice, own in alike.items() if matches(words, own)]:
            return meant[0] if len(meant) == 1 else None
    return None


def _words(name: str) -> list[str]:
    """Its runs of letters and of digits."""
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


def _numbers(words: list[str]) -> list[str]:
    return list(filter(str.isdigit, words))


def _run_together(typed: list[str], valid: list[str]) -> bool:
    return bool(typed) and "".join(typed) == "".join(valid) and _numbers(typed) == _numbers(valid)


def _abbreviated(typed: list[str], valid: list[str]) -> bool:
    start, numbers = "".join(typed), _numbers(typed)
    is_start = len(start) >= _SHORTEST_ABBREVIATION and "".join(valid).startswith(start)
    return is_start and numbers == _numbers(valid)[: len(numbers)]


def _mistyped(typed: list[str], valid: list[str]) -> bool:
    return 0 < len(typed) == len(valid) and all(map(_is_slip, typed, valid))


def _is_slip(typed: str, valid: str) -> bool:
    """At most one letter added, dropped, changed or swapped with the next.

    A number is never a slip. Nor is a first letter, which marks a variant: `qpoisson`, `asin`.
    """
    if typed == valid or typed.isdigit() or typed in _NO_SLIPS:
        return typed == valid
    shared = sum(takewhile(bool, map(str.__eq__, typed, valid)))
    ours, theirs = valid[shared:], typed[shared:]
    swapped = theirs[1::-1] + theirs[2:] == ours
    changed = theirs[1:] == ours[1:] and len(typed) > 2
    return swapped or (shared > 0 and (changed or theirs[1:] == ours or theirs == ours[1:]))


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Offer the name that was meant, or else list the valid ones: of many, the most similar."""
    valid = list(dict.fromkeys(choices))
    if (meant := nearest(name, valid)) is not None:
        others = f" Choose from {quoted(valid, _FEW_CHOICES)}."
        return f"Did you mean {meant!r}?" + others * (1 < len(valid) <= _FEW_CHOICES)
    if not valid:
        return "There are none to choose from."
    if len(valid) > _MOST_CHOICES_LISTED:
        valid = list(dict.fromkeys([*get_close_matches(name, valid, _FEW_CHOICES), *valid]))
    return f"Choose from {quoted(valid, _MOST_CHOICES_LISTED)}."


def quoted(names: Collection[str], most: int) -> str:
    """`'a', 'b', ...`."""
    return ", ".join(map(repr, islice(names, most))) + ", ..." * (len(names) > most)
