"""A column of cells, as text, to numbers, flags or labels."""

from collections.abc import Callable
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glmmsim.reading.layout import NUMBER, THOUSANDS

Cells: TypeAlias = pa.ChunkedArray

# Floats would merge whole numbers of this length, which are ids in any case.
_LONG_ID = "^[0-9]{16,}$"


def without_missing(cells: Cells, missing: tuple[str, ...]) -> Cells:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(["", *missing], cells.type)), None, cells)


def typed_column(
    cells: Cells, marks: str, settle: Callable[[str], str | None], holds_ids: bool
) -> pd.Series:
    """Numbers or flags if every cell is one, and otherwise the text as it stands.

    `marks` are the decimal marks to try. `settle` chooses where they give different numbers.
    """
    if _all_match(cells, "-?[0-9]{1,15}"):
        numbers = cells.cast(pa.int64())
    elif _all_match(cells, "(?i:true|false)"):
        return pc.equal(pc.utf8_lower(cells), "true").to_pandas()
    elif _all_match(cells, "(?i:yes|no|y|n)"):
        return _in_one_case(cells).to_pandas()
    else:
        numbers = _decimals(cells, marks, settle)
    if numbers is None or (holds_ids and _merges_ids(cells, numbers)):
        return cells.to_pandas()
    return numbers.to_pandas()


def _in_one_case(cells: Cells) -> Cells:
    """Each word as it is first spelt."""
    spellings = pc.unique(cells)
    return spellings.take(pc.index_in(pc.utf8_lower(cells), pc.utf8_lower(spellings)))


def _decimals(cells: Cells, marks: str, settle: Callable[[str], str | None]) -> Cells | None:
    fitting = [mark for mark in marks if _all_match(cells, NUMBER[mark])]
    if not fitting or (_all_match(cells, "[0-9]+") and _any_match(cells, _LONG_ID)):
        return None
    mark: str | None = fitting[0]
    if len(fitting) > 1 and _any_match(cells, "[.,]"):
        mark = settle(cells.filter(pc.match_substring_regex(cells, "[.,]"))[0].as_py())
    if mark is None:
        return None
    if _any_match(cells, f"{THOUSANDS[mark]}|[,−]"):
        cells = pc.replace_substring_regex(cells, THOUSANDS[mark], "")
        cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    return cells.cast(pa.float64())


def _merges_ids(cells: Cells, numbers: Cells) -> bool:
    """Whether ids such as 1.1 and 1.10 would become one."""
    labels = pc.replace_substring_regex(pc.unique(cells), r"[.,]0+$", "")
    return bool(pc.count_distinct(labels).as_py() > pc.count_distinct(numbers).as_py())


def _all_match(cells: Cells, pattern: str) -> bool:
    # The first rows spare a pass over a column that is plainly something else.
    return all(
        pc.all(pc.match_substring_regex(part, f"^(?:{pattern})$"), min_count=0).as_py()
        for part in (cells[:100], cells)
    )


def _any_match(cells: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
