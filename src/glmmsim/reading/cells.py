"""A column of cells, as text, to numbers, flags or labels."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glmmsim.arrays import Flags, Floats
from glmmsim.reading.sniffing import AMOUNT, MOST_CODES, NUMBER, THOUSANDS, marks_of

Cells: TypeAlias = pa.ChunkedArray

_SAMPLE = 100
_LONG_ID = 1e15
_ANY_NUMBER = "|".join(NUMBER.values())


class Notation(NamedTuple):
    """How a file writes its numbers."""

    marks: str
    """The decimal marks to try."""
    settle: Callable[[str], str | None]
    """Chooses the mark for a cell such as 1.234, or leaves it open."""
    stored: Flags | None = None
    """The cells that a workbook holds as numbers. They have a point, whatever its text has."""


def without_words(cells: Cells, words: Sequence[str]) -> Cells:
    cells = pc.utf8_trim_whitespace(cells)
    return _without(cells, pc.is_in(cells, pa.array(["", *words], cells.type)))


def without_numbers(cells: Cells, codes: Floats, notation: Notation) -> Cells:
    """By value, so that -99 is -99.0 too."""
    return _without(cells, pa.array(np.isin(numbers_among(cells, notation), codes)))


def numeric_codes(words: Sequence[str]) -> Floats:
    cells = pa.chunked_array([words], pa.string())
    numbers = numbers_among(cells, Notation(".,", lambda _: "."))
    return numbers[~np.isnan(numbers)]


def without_unit(cells: Cells) -> tuple[Cells, str] | None:
    """The numbers in $42.6 or 42.6 kg, if all have one unit and are too many to be levels."""
    if holds_numbers(cells) or not _all_match(cells, AMOUNT):
        return None
    parts = pc.extract_regex(cells, f"^{AMOUNT}$")
    sign, before, number, after = (pc.struct_field(parts, [at]) for at in range(4))
    units = pc.unique(pc.binary_join_element_wise(before, after, "")).drop_null().to_pylist()
    numbers = pc.binary_join_element_wise(sign, number, "")
    # A spreadsheet shows 0.426 as 42.6%, so that sign leaves the scale open.
    if len(units) != 1 or re.search("[%‰]", units[0]) or not _all_match(numbers, _ANY_NUMBER):
        return None
    return (numbers, units[0]) if pc.count_distinct(numbers).as_py() > MOST_CODES else None


def holds_numbers(cells: Cells) -> bool:
    """Whether most of its first cells do."""
    sample = cells.drop_null()[:_SAMPLE]
    found = pc.match_substring_regex(sample, f"^(?:{_ANY_NUMBER})$")
    return bool(2 * pc.sum(found, min_count=0).as_py() > len(sample))


def numbers_among(cells: Cells, notation: Notation) -> Floats:
    """NaN for a word. The decimal mark is the one that suits the most cells."""
    is_usual = "." in notation.marks and notation.settle("1.234") == "."
    if (is_usual or _point_is_certain(cells, notation)) and (plain := _plain(cells)) is not None:
        return plain.to_numpy()
    written = _written(cells, notation)
    fits = {m: pc.match_substring_regex(written, f"^(?:{NUMBER[m]})$") for m in notation.marks}
    preferred = notation.settle(_example(written) or ".")
    mark = max(fits, key=lambda m: (pc.sum(fits[m], min_count=0).as_py(), m == preferred))
    return _parsed(pc.if_else(fits[mark], written, None), mark, cells, notation).to_numpy()


def typed_column(cells: Cells, notation: Notation, holds_labels: bool) -> tuple[pd.Series, str]:
    """Numbers or flags if every cell is one, and otherwise the text as it stands.

    The second part is what the user should know about the choice, if anything.
    """
    if _all_match(cells, "-?[0-9]{1,15}"):
        numbers = cells.cast(pa.int64())
    elif _all_match(cells, "(?i:true|false)"):
        return pc.equal(pc.utf8_lower(cells), "true").to_pandas(), ""
    elif _all_match(cells, "(?i:yes|no|y|n)"):
        return _in_one_case(cells).to_pandas(), ""
    else:
        numbers = _decimals(cells, notation)
    if numbers is None:
        return cells.to_pandas(), ""
    if holds_labels and (twins := _equal_as_numbers(cells, numbers)):
        return cells.to_pandas(), f"has {twins[0]!r} and {twins[1]!r}, which are kept apart"
    return numbers.to_pandas(), ""


def _without(cells: Cells, unwanted: Cells) -> Cells:
    return pc.if_else(unwanted, None, cells) if pc.any(unwanted).as_py() else cells


def _in_one_case(cells: Cells) -> Cells:
    """Each word as it is first spelt."""
    spellings = pc.unique(cells)
    return spellings.take(pc.index_in(pc.utf8_lower(cells), pc.utf8_lower(spellings)))


def _decimals(cells: Cells, notation: Notation) -> Cells | None:
    numbers = _plain(cells) if _point_is_certain(cells, notation) else None
    if numbers is None or pc.any(pc.is_nan(numbers)).as_py():
        numbers = _with_marks(cells, notation)
    # Floats would merge whole numbers of this length, which are ids in any case.
    if numbers is not None and (pc.max(numbers).as_py() or 0) >= _LONG_ID:
        return None if _all_match(cells, "[0-9]+") else numbers
    return numbers


def _with_marks(cells: Cells, notation: Notation) -> Cells | None:
    written = _written(cells, notation)
    fitting = [mark for mark in notation.marks if _all_match(written, NUMBER[mark])]
    if not fitting:
        return None
    mark: str | None = fitting[0]
    if len(fitting) > 1 and (example := _example(written)):
        mark = notation.settle(example)
    return None if mark is None else _parsed(written, mark, cells, notation)


def _written(cells: Cells, notation: Notation) -> Cells:
    return cells if notation.stored is None else _without(cells, pa.array(notation.stored))


def _example(cells: Cells) -> str | None:
    """The first cell with a point or a comma."""
    at = pc.index(pc.match_substring_regex(cells, "[.,]"), True).as_py()
    return None if at < 0 else cells[at].as_py()


def _point_is_certain(cells: Cells, notation: Notation) -> bool:
    """Whether a column that has no other marks can have its points taken as decimal."""
    if notation.marks != ".,":
        return notation.marks == "."
    sample = filter(None, _written(cells, notation)[:_SAMPLE].to_pylist())
    return any(marks_of(cell) == {"."} for cell in sample)


def _plain(cells: Cells) -> Cells | None:
    try:
        cells[:_SAMPLE].cast(pa.float64())
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _parsed(written: Cells, mark: str, cells: Cells, notation: Notation) -> Cells:
    """`written` has only numbers with this mark. `cells` also has any that a workbook stores."""
    numbers = _plain(written) if mark == "." else None
    if numbers is None:
        written = pc.replace_substring_regex(written, THOUSANDS[mark], "")
        written = pc.replace_substring(pc.replace_substring(written, ",", "."), "−", "-")
        numbers = written.cast(pa.float64())
    if notation.stored is None:
        return numbers
    return pc.coalesce(numbers, pc.if_else(notation.stored, cells, None).cast(pa.float64()))


def _equal_as_numbers(cells: Cells, numbers: Cells) -> tuple[str, str] | None:
    """Two labels, such as 1.1 and 1.10, that would become one. 1 and 1.0 are one."""
    labels = pc.unique(cells).drop_null()
    if len(labels) == pc.count_distinct(numbers).as_py():
        return None
    values = numbers.take(pc.index_in(labels, cells)).to_pylist()
    seen: dict[float, str] = {}
    for label, value in zip(labels.to_pylist(), values, strict=True):
        label = re.sub(r"[.,]0+$", "", label)
        if seen.setdefault(value, label) != label:
            return seen[value], label
    return None


def _all_match(cells: Cells, pattern: str) -> bool:
    # The first rows spare a pass over a column that is plainly something else.
    return all(
        pc.all(pc.match_substring_regex(part, f"^(?:{pattern})$"), min_count=0).as_py()
        for part in (cells[:_SAMPLE], cells)
    )
