"""The columns of a chunk of data sets, each held at the level where it varies.

A column is as long as one data set while it is the same in all, and is spread over rows only when
something asks for it there.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from glmmsim.arrays import Ints
from glmmsim.errors import GlmmsimError
from glmmsim.formula import Expression, evaluate
from glmmsim.kernels.random.design_loops import renumber
from glmmsim.model.columns import Column, Columns, Factor, repeated, transformed, values_of
from glmmsim.model.groups import cluster_ranks, serves_as_codes
from glmmsim.study.generate.streams import Streams

Scope: TypeAlias = frozenset[str]
"""Levels, with all that they lie within. Its units are the combinations of theirs."""


class Units(Protocol):
    """The units of every scope: for one data set if all are alike, and otherwise for each."""

    rows: Scope
    names: list[str]

    def column(self, name: str) -> tuple[Scope, Column]: ...

    def starts(self, scope: Scope) -> Ints: ...

    def index(self, fine: Scope, coarse: Scope) -> Ints:
        """The coarse unit that each fine unit lies in."""

    def position(self, scope: Scope) -> Ints:
        """Each unit's place in its parent, from 0."""


class ColumnsByLevel(Mapping[str, Column]):
    """As a mapping, it gives each column at the level of rows."""

    def __init__(self, layout: Units, streams: Streams) -> None:
        self.layout, self.streams = layout, streams
        self._held: dict[str, tuple[Scope, Column] | None] = dict.fromkeys(layout.names)
        self._rows: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        return self.at(name, self.layout.rows)

    def __contains__(self, name: object) -> bool:
        return name in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def put(self, name: str, scope: Scope, column: Column) -> None:
        self._held[name] = scope, column
        self._rows.pop(name, None)

    def held(self, name: str) -> tuple[Scope, Column]:
        held = self._held[name] = self._held[name] or self.layout.column(name)
        return held

    def starts(self, scope: Scope) -> Ints:
        """Where each replicate's units begin, when they are stacked."""
        starts = self.layout.starts(scope)
        if len(starts) == 2:
            return np.arange(len(self.streams.replicates) + 1) * starts[1]
        return starts

    def at(self, name: str, scope: Scope) -> Column:
        own, column = self.held(name)
        if own == scope:
            return column
        if not own < scope:
            return self._gathered(name, scope)
        if scope != self.layout.rows:
            return self._spread(column, own, scope)
        if name not in self._rows:
            self._rows[name] = self._spread(column, own, scope)
        return self._rows[name]

    def evaluate(self, expression: Expression, scope: Scope, extra: Columns | None = None) -> Any:
        """Its value for each unit, or a scalar if it reads no column."""
        extra = extra or {}
        columns = {n: extra[n] if n in extra else self.at(n, scope) for n in expression.names}
        length = max(map(len, columns.values()), default=0)
        starts = self.layout.starts(scope)
        return evaluate(
            expression,
            {name: repeated(column, length) for name, column in columns.items()},
            starts if starts[-1] == length else self.starts(scope),
        )

    def _spread(self, column: Column, coarse: Scope, fine: Scope) -> Column:
        index, size = self.layout.index(fine, coarse), self.layout.starts(coarse)[-1]
        # Clipping checks no bounds, which makes it the quickest mode.
        return transformed(
            column, lambda v: v.reshape(-1, size).take(index, 1, mode="clip").ravel()
        )

    def _gathered(self, name: str, scope: Scope) -> Column:
        rows, size = self.layout.rows, self.layout.starts(scope)[-1]
        index = self.layout.index(rows, scope)
        one_row = np.empty(size, dtype=np.int64)
        one_row[index] = np.arange(len(index))
        gathered = transformed(self[name], lambda v: v.reshape(-1, len(index))[:, one_row].ravel())
        again = self._spread(gathered, scope, rows)
        if not np.array_equal(values_of(again), values_of(self[name]), equal_nan=True):
            raise GlmmsimError(
                f"{name!r} has several values for one {' and '.join(sorted(scope))}, "
                "so it cannot be used at that level."
            )
        return gathered


def has_gaps(column: Column) -> bool:
    least = values_of(column).min()
    return bool(least < 0 if isinstance(column, Factor) else least != least)


def codes_of(columns: Sequence[Column]) -> Ints:
    """A small number for each combination of values."""
    if len(columns) == 1 and serves_as_codes(columns[0]):
        return np.require(values_of(columns[0]), np.int64, ["C", "W"])
    return cluster_ranks(columns)


def dense_codes(codes: Ints, starts: Ints) -> tuple[Ints, Ints]:
    """Codes from 0 without gaps in each data set, and the running total of how many each has."""
    dense, firsts = np.empty_like(codes), np.empty_like(starts)
    renumber(starts, codes, np.full(codes.max() + 1, -1), dense, firsts)
    return dense, firsts
