"""Rows of a grid that are not data: totals, means and footnotes.

A row of totals is known by its arithmetic, in any language. Small counts add up by chance, so each
cell that agrees with a statistic of other rows is weighed by how seldom an ordinary value would:

    weight = log10( P(it agrees | a summary) / P(it agrees | data) ).

A cell that agrees with nothing counts against. The weights of a row are summed, with that of any
mark that sets the row apart, such as a word among numbers. Only great odds leave a row out.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from glmmsim.arrays import Floats, Ints
from glmmsim.reading.grid_columns import SAMPLE, GridColumn, last_digits
from glmmsim.reading.sniffing import has_digit
from glmmsim.reading.subtotals import find_subtotals

_DOUBTFUL, _CERTAIN = 3.5, 5.5
"""The weights at which to ask the user, and to leave a row out."""
_AGREES = 0.3
"""The chance that a summary's cell is any one statistic."""
_USED_DISAGREES, _UNUSED_DISAGREES = -2.0, -0.5
_WORD_AMONG_NUMBERS, _LONE_CELL, _NO_MARK = 2.0, 1.0, -2.0
_GAIN_FOR_ANOTHER_ROW = 2.0
_MOST_AT_THE_FOOT, _MOST_UNMARKED, _FEWEST_ROWS = 10, 2, 3
_MOST_GROUPS_AT_THE_FOOT = 200
_YEAR = re.compile(r"(19|20)[0-9]{2}\.?")
_SAYS_TOTAL = re.compile(r"(?i:(grand )?totals?|sum):?")


class Totals(NamedTuple):
    rows: Ints
    weight: float

    @property
    def is_certain(self) -> bool:
        return self.weight >= _CERTAIN


def count_footnotes(columns: Sequence[GridColumn]) -> int:
    """How many of the last rows hold only prose, such as a source."""
    rows = len(columns[0].cells) if columns else 0
    count = 0
    while count < min(rows - 1, SAMPLE) and _is_prose(columns, rows - 1 - count):
        count += 1
    return count


def _is_prose(columns: Sequence[GridColumn], row: int) -> bool:
    written = [(column, cell) for column in columns if (cell := column.cell(row)) is not None]
    is_full, unlike = len(written) == len(columns) > 1, False
    for position, (column, cell) in enumerate(written):
        if not column.is_unique(cell) or (column.is_numeric and not np.isnan(column.numbers[row])):
            return False
        above = column.cells[: min(row // 2 + 1, SAMPLE)].drop_null().to_pylist()
        if position == 0 and ": " in cell and not any(":" in other for other in above):
            # The commas in "Source: Smith, 2020" may have spread it over the row.
            return not _has_data(written, row)
        is_wordier = len(cell.split()) > max((len(other.split()) for other in above), default=0)
        is_rule = not re.search(r"\w", cell)
        unlike |= is_wordier or is_rule or (column.is_numeric and len(columns) > 1)
    return unlike and not is_full


def _has_data(written: Sequence[tuple[GridColumn, str]], row: int) -> bool:
    """Whether a row has any number but a year, or a value that other rows have."""
    return any(
        not column.is_unique(cell)
        or (column.is_numeric and not np.isnan(column.numbers[row]) and not _YEAR.fullmatch(cell))
        for column, cell in written
    )


def find_totals(columns: Sequence[GridColumn]) -> Totals | None:
    """Some rows that summarise others, or may. Once they are gone, more may show."""
    if not columns or len(columns[0].cells) < _FEWEST_ROWS:
        return None
    found = [
        Totals(rows, weight + _LONE_CELL if are_marked else min(weight + _NO_MARK, _DOUBTFUL))
        for rows, weight, are_marked in find_subtotals(columns)
    ]
    found += [*_at_the_foot(columns), *_by_group_at_the_foot(columns), *_elsewhere(columns)]
    if certain := [totals for totals in found if totals.is_certain]:
        return max(certain, key=lambda totals: len(totals.rows))
    for totals in found:
        # A row that lacks a value is left out in any case, so it is not worth a question.
        if totals.weight >= _DOUBTFUL and any(_is_complete(columns, row) for row in totals.rows):
            return totals
    return None


def _is_complete(columns: Sequence[GridColumn], row: int) -> bool:
    return all(column.cell(row) is not None for column in columns if column.is_used)


def _at_the_foot(columns: Sequence[GridColumn]) -> Iterator[Totals]:
    """The last few rows, as a sum, a mean, an SD and so on of all the rows above them."""
    rows = len(columns[0].cells)
    best, marks = Totals(np.zeros(0, np.int64), -np.inf), {}
    for first in range(rows - 1, max(rows - _MOST_AT_THE_FOOT, _FEWEST_ROWS - 1) - 1, -1):
        marks[first] = _mark(columns, first)
        if marks[first] < 0 and rows - first > _MOST_UNMARKED:
            break
        weights = {row: _weight(columns, row, slice(first), marks[row] > 0) for row in marks}
        # Nothing but its own arithmetic speaks for a row without a mark.
        if weights[first] < 0 or any(marks[r] < 0 and weights[r] < _DOUBTFUL for r in marks):
            continue
        weight = sum(max(own, 0) for own in weights.values()) + max(marks.values())
        if any(own < 0 and _is_complete(columns, row) for row, own in weights.items()):
            # A statistic that we do not know, or data that were added below the totals.
            weight = min(weight, _DOUBTFUL)
        if weight >= best.weight + _GAIN_FOR_ANOTHER_ROW:
            best = Totals(np.arange(first, rows), weight)
    yield best
    written = [(column, cell) for column in columns if (cell := column.cell(rows - 1))]
    for position, (column, cell) in enumerate(written):
        # Its sums may be out of date. Where other rows say the same, it is one of the values.
        is_its_label = position == 0 or column.is_used
        if is_its_label and _SAYS_TOTAL.fullmatch(cell) and column.is_unique(cell):
            yield Totals(np.array([rows - 1]), _CERTAIN)


def _by_group_at_the_foot(columns: Sequence[GridColumn]) -> Iterator[Totals]:
    """Last rows that share a label of their own, and each summarise one value of another column."""
    rows = len(columns[0].cells)
    words = [column for column in columns if not column.is_amount or column.labels_repeat]
    firsts = {_start_of_last_label(column) for column in columns}
    for first in sorted(at for at in firsts if 1 < rows - at <= min(_MOST_GROUPS_AT_THE_FOOT, at)):
        for grouping in words:
            if len(pc.unique(grouping.cells[first:])) < rows - first:
                continue
            amounts = [column for column in columns if column is not grouping]
            weights = []
            for row in range(first, rows):
                same = pc.is_in(grouping.cells[:first], grouping.cells.take([row]).chunk(0))
                group = np.flatnonzero(same.to_numpy())
                # A label that no row above has stands for them all.
                others = group if len(group) else slice(first)
                weights.append(_weight(amounts, row, others))
                if weights[-1] <= 0 or not _used_agree(amounts, row, others):
                    break
            else:
                # A last cluster has a label of its own too, so each row pays for having no mark.
                yield Totals(np.arange(first, rows), sum(weights) + _NO_MARK * len(weights) / 2)


def _used_agree(columns: Sequence[GridColumn], row: int, others: slice | Ints) -> bool:
    return all(_weight([column], row, others) >= 0 for column in columns if column.is_used)


def _start_of_last_label(column: GridColumn) -> int:
    """Where the last row's cell, or blank, is first seen."""
    cell = column.cell(-1)
    found = pc.index(column.cells.is_null(), True) if cell is None else pc.index(column.cells, cell)
    return int(found.as_py())


def _elsewhere(columns: Sequence[GridColumn]) -> Iterator[Totals]:
    """At the head, or wherever sorting has put a sum."""
    rows = len(columns[0].cells)
    yield Totals(np.array([0]), _weight(columns, 0, slice(1, None)) + _mark(columns, 0))
    halves = (_half_of_the_sum(column) for column in columns if column.is_amount)
    for row in sorted({row for found in halves for row in found}):
        weight = _weight(columns, row, np.delete(np.arange(rows), row)) + _mark(columns, row)
        # It had the choice of every row.
        yield Totals(np.array([row]), weight - np.log10(rows))


def _half_of_the_sum(column: GridColumn) -> list[int]:
    total = np.nansum(column.numbers)
    close = np.flatnonzero(np.abs(2 * column.numbers - total) < 0.05 * abs(total))
    return close.tolist() if len(close) == 1 else []


def _mark(columns: Sequence[GridColumn], row: int) -> float:
    """The weight of what sets a row apart, besides its arithmetic."""
    marks = [0.0]
    for column in columns:
        cell = column.cell(row)
        if cell is None:
            marks.append(_LONE_CELL * (column.cells.null_count <= _MOST_AT_THE_FOOT))
        elif column.is_numeric:
            marks.append(_WORD_AMONG_NUMBERS * bool(np.isnan(column.numbers[row])))
        else:
            signs = column.labels_repeat + (column.labels_are_numbered and not has_digit(cell))
            marks.append(_LONE_CELL * signs if signs and column.is_unique(cell) else 0.0)
    return max(marks) or _NO_MARK


def _weight(
    columns: Sequence[GridColumn], row: int, others: slice | Ints, any_statistic: bool = False
) -> float:
    weight = 0.0
    for column in columns:
        if column.is_amount and not np.isnan(value := column.numbers[row]):
            values = column.numbers[others]
            own = _agreement(column, value, values[~np.isnan(values)], any_statistic)
            disagrees = _USED_DISAGREES if column.is_used else _UNUSED_DISAGREES
            weight += disagrees if own is None else own
    return weight


def _agreement(
    column: GridColumn, value: float, values: Floats, any_statistic: bool
) -> float | None:
    """The weight of a cell as a statistic of these values, or None if it is none of them."""
    count, sample = len(values), column.sample
    if count < 2 or len(sample) < _FEWEST_ROWS:
        return None
    low, high, total = values.min(), values.max(), values.sum()
    if low == high == value:
        return 0.0
    step = float(last_digits(np.array([value]))[0])
    spread = max(2 * (sample[-1 - len(sample) // 4] - sample[len(sample) // 4]), column.step)
    distance, extent = max(low - value, value - high, 0.0), max(high - low, abs(low), abs(high))
    # A whole number is no rounded mean of 0s and 1s.
    rounding = 0.501 * step if step < max((spread + distance) / 4, column.step) else 0.0
    width = max(rounding, 1e-9 * max(abs(value), spread))
    # A spreadsheet sums the digits that it does not show.
    hidden = column.step * np.sqrt(count) if column.step < 1 else 0.0
    statistics = [(total, width), (total, width + hidden)]
    statistics += [(total / count, width), (total / count, width + hidden / count)]
    if any_statistic:
        sd = values.std(ddof=1)
        statistics += [(np.median(values), width), (sd, width), (sd / np.sqrt(count), width)]
        statistics += [(count, 0.0)] if value > high + 1 else []
    if distance > 4 * extent:
        # Rows were edited after the sum was taken.
        statistics.append((total, 0.1 * abs(total)))
    reach = min((near for at, near in statistics if abs(value - at) <= near), default=None)
    if reach is None:
        return 0.0 if any_statistic and value in (low, high) else None
    chance = min(max(2 * reach, step) / (spread + distance), 1.0)
    if distance > 0 or (step < column.step and (last_digits(values[:SAMPLE]) > step).all()):
        chance /= count
    if distance > extent > 0:
        # Even under a tail as heavy as 1 / x.
        chance *= extent / distance
    equals = np.searchsorted(sample, value, "right") - np.searchsorted(sample, value)
    chance = max(chance, (equals - 1) / len(sample))
    return max(float(np.log10(_AGREES / chance)), 0.0)
