"""Text that would make a factor, or a level, that its owner never meant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from glmmsim.errors import GlmmsimError
from glmmsim.formula import quote_name
from glmmsim.model.columns import Factor, RowError, row_error
from glmmsim.reading.frames import Text, Times
from glmmsim.reading.options import Interface
from glmmsim.reading.sniffing import AMOUNT, MOST_CODES, has_digit, marks_of

# The open or grouped end of a coded count: 3+, >3, 3-5, 3 or more.
_CLASS = re.compile(r"[0-9]+ ?(\+|[-–] ?[0-9]+|or (more|less|fewer))|([<>]=?|[≤≥]) ?[0-9]+")
_AMOUNT = re.compile(AMOUNT)
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?\.?[- ]?[^\W\d]{3,9}\.?[- ]?(19|20)\d\d|\d\d?-[^\W\d]{3}-\d\d"
    r"|[^\W\d]{3,9}\.? \d\d?, \d{4})([ T]\d\d?:.*)?"
)
# School classes and the like: 3A, 3B, 4A.
_LETTERED = re.compile(r"[0-9]+[A-Za-z]")
_FEWEST_MEASUREMENTS = 5
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\u200b\ufeff]")


def first_row(factor: Factor, levels: list[int]) -> int:
    return int(np.isin(factor.codes, levels).argmax())


def stray_word(name: str, factor: Factor, interface: Interface | None, more: str = "") -> RowError:
    """The error for the first value that is not a number."""
    words = [code for code, level in enumerate(factor.levels) if not marks_of(level)]
    row = first_row(factor, words)
    word = factor.levels[factor.codes[row]]
    if word.endswith("%"):
        advice = "Write plain numbers: 42.6% could be 42.6 or 0.426."
    elif 2 * len(words) > len(factor.levels) and word[0].isdigit():
        advice = "Write plain numbers, in one unit."
    elif interface:
        advice = f"Correct it, empty the cell, or give {interface.spell('missing', word)}."
    else:
        advice = "Correct it, or make it missing."
    cause = f"Column {name!r} should hold numbers, but has {word!r}"
    return row_error(cause, row, f"{advice} {more}".rstrip())


def check_meant_as_factor(name: str, factor: Factor, interface: Interface | None) -> None:
    """Refuse a bare term that is text only by accident."""
    if not (isinstance(factor, Text | Times) and re.search("[0-9]", "".join(factor.levels))):
        return
    escape = f"If it is categorical, write factor({quote_name(name)})."
    if isinstance(factor, Times) or _are_dates(factor.levels):
        raise GlmmsimError(
            f"Column {name!r} holds dates or times, such as {factor.levels[0]!r}. Convert it to "
            f"numbers, such as days from the start. {escape}"
        )
    numbers = {code: level for code, level in enumerate(factor.levels) if marks_of(level)}
    words = [level for code, level in enumerate(factor.levels) if code not in numbers]
    if _are_measurements(words, len(factor)):
        raise stray_word(name, factor, interface, escape)
    if not numbers:
        return
    whole = all(level.lstrip("-").isdigit() for level in numbers.values())
    few = len(numbers) <= MOST_CODES
    if not words:
        codes = (whole and 2 * len(numbers) <= len(factor)) or (few and (whole or not interface))
        if not codes:
            raise _numbers_as_text(name, factor, escape)
        return
    is_coded_count = few and whole and all(map(_CLASS.fullmatch, words))
    counts = np.bincount(factor.codes[factor.codes >= 0], minlength=len(factor.levels))
    is_mostly_words = len(numbers) <= len(words) and 2 * counts[list(numbers)].sum() <= counts.sum()
    if not (is_coded_count or is_mostly_words):
        raise stray_word(name, factor, interface, escape)


def _are_dates(levels: Sequence[str]) -> bool:
    return 2 * sum(bool(_DATE.fullmatch(level)) for level in levels) > len(levels)


def _are_measurements(words: Sequence[str], rows: int) -> bool:
    """Whether words such as '42.6 kg' are too many, or too exact, to be doses or classes."""
    if len(words) < _FEWEST_MEASUREMENTS:
        return False
    numeric = [word for word in words if re.match(r"\W{0,3}\d", word) or _AMOUNT.fullmatch(word)]
    if 2 * len(numeric) > max(rows, len(words), 2 * MOST_CODES):
        return True
    # Whatever stands before the number, hardly any value comes twice.
    if 3 * sum(map(has_digit, words)) > 2 * max(rows, len(words), 2 * MOST_CODES):
        return True
    matches = [
        found
        for word in numeric
        if (found := _AMOUNT.fullmatch(word))
        and not (_LETTERED.fullmatch(word) or _CLASS.fullmatch(word))
    ]
    # In numbered names, such as '101 Leeds', no two have the same "unit".
    units = Counter(found["after"] for found in matches)
    amounts = [found["number"] for found in matches if units[found["after"]] > 1]
    digits = (re.sub(r"\D", "", number).strip("0") for number in amounts)
    # Halving makes doses such as 125 and 37.5.
    exact = sum(len(own) >= 3 and not own.endswith(("25", "75")) for own in digits)
    return 2 * (len(amounts) if len(amounts) > MOST_CODES else exact) > len(words)


def _numbers_as_text(name: str, factor: Factor, escape: str) -> GlmmsimError:
    marks = [marks_of(level) for level in factor.levels]
    by_mark = [[code for code, found in enumerate(marks) if found == {mark}] for mark in ".,"]
    if all(by_mark):
        row = first_row(factor, min(by_mark, key=len))
        cause = (
            f"Column {name!r} mixes decimal points and decimal commas, "
            f"as {factor.levels[factor.codes[row]]!r}"
        )
        return row_error(cause, row, "Use one mark throughout.")
    return GlmmsimError(
        f"Column {name!r} holds numbers as text, as {factor.levels[-1]!r}. Convert it to numbers, "
        f"or check the decimal mark. {escape}"
    )


def check_spellings(name: str, factor: Factor) -> None:
    """Refuse one value typed in two ways, such as 'active' and 'Active'.

    Short codes in which case matters, such as the genotypes AA, Aa and aa, pass unless one of
    them is in a single row.
    """
    # All at once, between marks that no text holds, since ids can be many.
    together = unicodedata.normalize("NFKC", _CONTROL.sub("", "\uffff".join(factor.levels)))
    keys = [key.rstrip(".") for key in together.casefold().split("\uffff")]
    if len(set(keys)) == len(keys) or len(keys) != len(factor.levels):
        return
    counts = np.bincount(factor.codes + 1, minlength=len(keys) + 1)[1:]
    seen: dict[str, int] = {}
    for code, key in enumerate(keys):
        twin = seen.setdefault(key, code)
        if twin == code:
            continue
        rare, usual = sorted((code, twin), key=counts.__getitem__)
        if len(key) > 2 or counts[rare] == 1:
            cause = f"Column {name!r} has {factor.levels[usual]!r}, but {factor.levels[rare]!r}"
            advice = f"Spell them alike. If they do differ, write factor({quote_name(name)})."
            raise row_error(cause, first_row(factor, [rare]), advice)
