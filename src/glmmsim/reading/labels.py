"""Text that would make a factor, or a level, that its owner never meant."""

import re
import unicodedata

import numpy as np

from glmmsim.errors import GlmmsimError
from glmmsim.formula import quote_name
from glmmsim.model.columns import Factor, RowError, row_error
from glmmsim.reading.frames import Text, Times
from glmmsim.reading.layout import marks_of

_MOST_CODES = 12
# The open or grouped end of a coded count: 3+, >3, 3-5, 3 or more.
_CLASS = re.compile(r"[0-9]+ ?(\+|[-–] ?[0-9]+|or (more|less|fewer))|([<>]=?|[≤≥]) ?[0-9]+")
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\u200b\ufeff]")


def first_row(factor: Factor, levels: list[int]) -> int:
    return int(np.isin(factor.codes, levels).argmax())


def stray_word(name: str, factor: Factor, advice: str) -> RowError:
    """The error for the first value that is not a number."""
    words = [code for code, level in enumerate(factor.levels) if not marks_of(level)]
    row = first_row(factor, words)
    cause = f"Column {name!r} should hold numbers, but has {factor.levels[factor.codes[row]]!r}"
    return row_error(cause, row, advice)


def check_meant_as_factor(name: str, factor: Factor, from_file: bool) -> None:
    """Refuse a bare term that is text only by accident."""
    escape = f"If it is categorical, write factor({quote_name(name)})."
    if isinstance(factor, Times):
        raise GlmmsimError(f"Column {name!r} holds dates or times. Convert it to numbers. {escape}")
    if not isinstance(factor, Text):
        return
    numbers = {code: level for code, level in enumerate(factor.levels) if marks_of(level)}
    if not numbers:
        return
    words = [level for code, level in enumerate(factor.levels) if code not in numbers]
    whole = all(level.lstrip("-").isdigit() for level in numbers.values())
    few = len(numbers) <= _MOST_CODES
    if not words:
        codes = (whole and 2 * len(numbers) <= len(factor)) or (few and (whole or not from_file))
        if not codes:
            raise _numbers_as_text(name, factor, from_file, escape)
        return
    is_coded_count = few and whole and all(map(_CLASS.fullmatch, words))
    counts = np.bincount(factor.codes[factor.codes >= 0], minlength=len(factor.levels))
    is_mostly_words = len(numbers) <= len(words) and 2 * counts[list(numbers)].sum() <= counts.sum()
    if not (is_coded_count or is_mostly_words):
        blank = "empty the cell, or name it with --missing" if from_file else "make it missing"
        raise stray_word(name, factor, f"Correct it, {blank}. {escape}")


def _numbers_as_text(name: str, factor: Factor, from_file: bool, escape: str) -> GlmmsimError:
    marks = [marks_of(level) for level in factor.levels]
    by_mark = [[code for code, found in enumerate(marks) if found == {mark}] for mark in ".,"]
    if all(by_mark):
        row = first_row(factor, min(by_mark, key=len))
        cause = (
            f"Column {name!r} mixes decimal points and decimal commas, "
            f"as {factor.levels[factor.codes[row]]!r}"
        )
        return row_error(cause, row, "Use one mark throughout.")
    advice = "Check --decimal." if from_file else "Convert it to numbers."
    example = factor.levels[-1]
    return GlmmsimError(f"Column {name!r} holds numbers as text, as {example!r}. {advice} {escape}")


def check_spellings(name: str, factor: Factor) -> None:
    """Refuse one value typed in two ways, such as 'active' and 'Active'.

    Short codes in which case matters, such as the genotypes AA, Aa and aa, pass unless one of
    them is in a single row.
    """
    counts = np.bincount(factor.codes)
    seen: dict[str, int] = {}
    for code, level in enumerate(factor.levels):
        key = unicodedata.normalize("NFKC", _CONTROL.sub("", level)).casefold().rstrip(".")
        twin = seen.setdefault(key, code)
        if twin == code:
            continue
        rare, usual = sorted((code, twin), key=counts.__getitem__)
        if len(key) > 2 or counts[rare] == 1:
            cause = f"Column {name!r} has {factor.levels[usual]!r}, but {factor.levels[rare]!r}"
            advice = f"Spell them alike. If they do differ, write factor({quote_name(name)})."
            raise row_error(cause, first_row(factor, [rare]), advice)
