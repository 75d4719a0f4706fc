"""Rows that hold the sum, or the mean, of each group of rows beside them.

A table with subtotals is sorted by its groups, which show as runs of one column's values or lie
between its blanks. The subtotals have the same place in every group, and a column has the same
statistic in each.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.reading.grid_columns import SAMPLE, GridColumn, last_digits

_NEARLY_ALL, _LEAST_IN_RUNS = 0.9, 1 / 6
_MOST_UNDER_A_GROUP = 3
_GROUPS_TRIED = 40
_MOST_ODDS, _MOST_ODDS_BY_COUNT = 1000, 5
# Columns of ratios agree with no statistic, and only this much from two others outweighs them.
_OVERWHELMING = 10.0


class Subtotals(NamedTuple):
    rows: Ints
    weight: float
    """As `totals` defines it."""
    are_marked: bool
    """Whether a label or a blank sets them apart from their groups."""


class _Places(NamedTuple):
    """Each of `rows` may summarise the rows from its top to just before its end."""

    rows: Ints
    tops: Ints
    ends: Ints

    def only(self, which: Flags | slice) -> "_Places":
        return _Places(self.rows[which], self.tops[which], self.ends[which])

    @property
    def inside(self) -> Ints:
        sizes = self.ends - self.tops
        return np.arange(sizes.sum()) + np.repeat(self.ends - np.cumsum(sizes), sizes)


class _Statistic(NamedTuple):
    column: GridColumn
    is_mean: bool
    """Or else a sum."""
    digit: float
    """The last one to which it is written."""


def find_subtotals(columns: Sequence[GridColumn]) -> Iterator[Subtotals]:
    for grouping in columns:
        for places in _between_gaps(grouping):
            if found := _judged(columns, grouping, places):
                yield Subtotals(places.rows[_all_agree(found[1], places)], found[0], True)
        starts = _run_starts(grouping)
        is_long = np.diff(starts) > 1
        first, end = starts[:-1][is_long], starts[1:][is_long]
        if len(first) < 2 or (end - first).sum() < _LEAST_IN_RUNS * starts[-1]:
            continue
        if not grouping.is_amount:
            yield from _beside_runs(columns, grouping, first, end)
        within = [_Places(end - k, first, end - k) for k in range(1, _MOST_UNDER_A_GROUP + 1)]
        for places in (*within, _Places(first, first + 1, end)):
            if (places.ends > places.tops).all() and (found := _judged(columns, grouping, places)):
                marked = _are_marked(columns, places.only(slice(_GROUPS_TRIED)))
                yield Subtotals(places.rows[_all_agree(found[1], places)], found[0], marked)


def _beside_runs(
    columns: Sequence[GridColumn], grouping: GridColumn, first: Ints, end: Ints
) -> Iterator[Subtotals]:
    """Rows whose label makes no run anywhere, such as "North total" below the rows of "North"."""
    of_runs = pc.unique(grouping.cells.take(first))
    alone = np.append(~pc.is_in(grouping.cells, of_runs).to_numpy(), False)
    for side, places in ((1, _Places(end, first, end)), (-1, _Places(first - 1, first, end))):
        if alone[places.rows].mean() >= _NEARLY_ALL:
            places = places.only(alone[places.rows])
            if found := _judged(columns, grouping, places):
                weight, statistics = found
                rows = places.rows[_all_agree(statistics, places)]
                yield Subtotals(_with_lone_rows(rows, alone, side, statistics), weight, True)


def _between_gaps(column: GridColumn) -> Iterator[_Places]:
    """Its blanks, or its words among numbers, each below or above a group of other rows."""
    if not (column.is_numeric or column.cells.null_count):
        return
    gaps = np.isnan(column.numbers) if column.is_numeric else column.cells.is_null().to_numpy()
    rows = np.flatnonzero(gaps)
    if len(rows) > 1:
        below = _Places(rows, np.append(0, rows[:-1] + 1), rows)
        above = _Places(rows, rows + 1, np.append(rows[1:], len(gaps)))
        for places in (below, above):
            if (filled := places.ends > places.tops).sum() > 1:
                yield places.only(filled)


def _run_starts(column: GridColumn) -> Ints:
    """Where each run of equal cells starts, and lastly the end."""
    cells = pc.fill_null(column.cells, "")
    changes = np.flatnonzero(pc.not_equal(cells[1:], cells[:-1]).to_numpy())
    return np.concatenate([[0], changes + 1, [len(cells)]])


def _judged(
    columns: Sequence[GridColumn], grouping: GridColumn, places: _Places
) -> tuple[float, list[_Statistic]] | None:
    tried = places.only(slice(_GROUPS_TRIED))
    weights, statistics, is_contradicted = [], [], False
    for column in columns:
        if column is grouping or not column.is_amount:
            continue
        values = column.numbers[tried.rows]
        digit = last_digits(values[~np.isnan(values)]).min(initial=1)
        groups = _Groups(column, tried, digit)
        is_mean = bool(groups.agree(True).sum() > groups.agree(False).sum())
        # A rare outcome agrees in most groups only because they are all zeros.
        varied = groups.agree(is_mean)[groups.room > 0]
        if varied.sum() >= _NEARLY_ALL * len(varied):
            weights.append(groups.weight(is_mean))
            statistics.append(_Statistic(column, is_mean, digit))
        else:
            is_contradicted |= column.is_used
    weights.sort()
    if not sum(weights) or (is_contradicted and sum(weights[:-1]) < _OVERWHELMING):
        return None
    words = [column for column in columns if column.is_used and not column.is_numeric]
    if any(_holds_data(column, tried) for column in words):
        return None
    if _all_agree(statistics, places).mean() < _NEARLY_ALL:
        return None
    return sum(weights), statistics


class _Groups:
    """One column's numbers in some places, and in the group beside each."""

    def __init__(self, column: GridColumn, places: _Places, digit: float) -> None:
        self.values, self.inside = column.numbers[places.rows], column.numbers[places.inside]
        sizes, present = places.ends - places.tops, ~np.isnan(self.inside)
        self.firsts = np.cumsum(sizes) - sizes
        self.counts = np.maximum(np.add.reduceat(present, self.firsts, dtype=np.int64), 1)
        self.sums = np.add.reduceat(np.where(present, self.inside, 0.0), self.firsts)
        self.low, self.high = (f.reduceat(self.inside, self.firsts) for f in (np.fmin, np.fmax))
        self.room = np.fmax(self.high, self.values) - np.fmin(self.low, self.values)
        self.digit = digit
        self.hidden = column.step * np.sqrt(self.counts) * (column.step < 1)

    def reach(self, is_mean: bool) -> Floats:
        """A spreadsheet sums the digits that it does not show, and rounds the result."""
        rounding = 0.501 * self.digit * (self.digit < 1) + 1e-9 * np.abs(self.values)
        return rounding + (self.hidden / self.counts if is_mean else self.hidden)

    def agree(self, is_mean: bool) -> Flags:
        """Which have the statistic, or a blank."""
        expected = self.sums / self.counts if is_mean else self.sums
        return ~(np.abs(self.values - expected) > self.reach(is_mean))

    def weight(self, is_mean: bool) -> float:
        values, reach = self.values, self.reach(is_mean)
        # A group's own rows show how far an ordinary value strays.
        odds = self.room / np.fmax(4 * reach, 2 * self.digit)
        odds[(values == self.low) | (values == self.high)] = 1
        # Small counts stray little, but still differ from row to row.
        near = (np.abs(self.inside[:SAMPLE] - values[:, None]) <= reach[:, None]).mean(axis=1)
        odds = np.clip(np.fmax(odds, 1 / np.fmax(near, 1 / _MOST_ODDS_BY_COUNT)), 1, _MOST_ODDS)
        telling = self.agree(is_mean) & (self.room > 0) & (self.counts > 1) & ~np.isnan(values)
        # A design repeats its own sums, as 1 + 2 = 3, so groups that are alike count once.
        groups = np.split(self.inside, self.firsts[1:])
        once = {groups[at].tobytes(): odds[at] for at in np.flatnonzero(telling)}
        return float(np.log10(list(once.values())).sum()) if len(once) > 1 else 0.0


def _all_agree(statistics: list[_Statistic], places: _Places) -> Flags:
    each = [_Groups(one.column, places, one.digit).agree(one.is_mean) for one in statistics]
    return np.all(each, axis=0)


def _holds_data(column: GridColumn, places: _Places) -> bool:
    """Whether it varies within groups, and these rows mostly have one of its ordinary words."""
    groups = [
        set(column.cells[top : min(end, top + SAMPLE)].drop_null().to_pylist())
        for top, end in zip(places.tops, places.ends, strict=True)
    ]
    words = set().union(*groups)
    ordinary = sum(column.cell(row) in words for row in places.rows)
    return 2 * ordinary > len(places.rows) and any(len(group) > 1 for group in groups)


def _with_lone_rows(rows: Ints, alone: Flags, side: int, statistics: list[_Statistic]) -> Ints:
    """A group of one row makes no run, and its subtotal repeats that row."""
    others = np.setdiff1d(np.flatnonzero(alone), rows)
    others = others[np.isin(others - side, others)]
    found = set(rows.tolist())
    if len(others):
        agree = _all_agree(statistics, _Places(others, others - side, others - side + 1))
        for row in others[agree][::side].tolist():
            # The row that it repeats lies between two subtotals, or at the table's edge.
            beyond = row - 2 * side
            if row - side not in found and (beyond in found or not 0 <= beyond < len(alone) - 1):
                found.add(row)
    return np.array(sorted(found), dtype=np.int64)


def _are_marked(columns: Sequence[GridColumn], places: _Places) -> bool:
    """Whether some column has a blank or one word in these rows, unlike their groups."""
    for column in columns:
        if column.is_numeric:
            gaps = np.isnan(column.numbers)
            if gaps[places.rows].all() and gaps[places.inside].mean() < 0.5:
                return True
        else:
            own = set(column.cells.take(places.rows).to_pylist())
            if len(own) == 1 and own.isdisjoint(column.cells.take(places.inside).to_pylist()):
                return True
    return False
