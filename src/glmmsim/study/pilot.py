"""`[data]`: the rows of a user's table as the design, grown or shrunk by whole groups."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from glmmsim.arrays import Ints
from glmmsim.errors import GlmmsimError
from glmmsim.formula import Formula
from glmmsim.model.columns import Column, Factor, values_of
from glmmsim.model.groups import by_group, cluster_ranks
from glmmsim.study.keys import Table, digest
from glmmsim.study.limits import MOST_CELLS, MOST_ROWS
from glmmsim.study.sheet import Scope
from glmmsim.study.streams import Streams

_ROW = ""
"""Tells the scope of rows from that of all the columns together."""


@dataclass(frozen=True)
class Pilot:
    """Any of its columns can serve as a level, whose units are that column's values."""

    columns: dict[str, Column]
    source: str
    dropped: int = 0
    """How many rows were left out for missing values."""
    resize: tuple[tuple[str, int], ...] = ()

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def rows(self) -> Scope:
        return frozenset([*self.columns, _ROW])

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def varying(self) -> set[str]:
        return set()

    @cached_property
    def content(self) -> dict[str, Any]:
        summaries = {
            name: [
                hashlib.sha256(values_of(column).astype("<f8").tobytes()).hexdigest(),
                column.levels if isinstance(column, Factor) else None,
            ]
            for name, column in self.columns.items()
        }
        return {"data": {"rows": self.size, "digest": digest(summaries)}}

    def scope_of(self, names: Sequence[str]) -> Scope:
        return frozenset(names)

    def layout(self, streams: Streams) -> "_Layout":
        return _Layout(self)

    def complete_in(self, names: Collection[str]) -> "Pilot":
        """Without the rows in which one of these columns is missing, nor levels that none has."""
        from glmmsim.reading.observed import complete_rows

        kept, missing = complete_rows({n: c for n, c in self.columns.items() if n in names})
        if kept is not None and not len(kept):
            raise GlmmsimError(f"Every row lacks a value of {' or '.join(map(repr, missing))}.")
        columns = self.columns if kept is None else {n: c[kept] for n, c in self.columns.items()}
        columns = {
            name: column.without_unused_levels() if isinstance(column, Factor) else column
            for name, column in columns.items()
        }
        return replace(self, columns=columns, dropped=0 if kept is None else self.size - len(kept))

    def resized(self, modelled: Collection[str], groupings: Collection[str]) -> "Pilot":
        """Balanced in the `modelled` columns. `groupings` within a copied group get new ids."""
        columns = self.columns
        outer_first = sorted(
            self.resize, key=lambda to: (cluster_ranks([columns[to[0]]]).max(), to)
        )
        for name, count in outer_first:
            columns = _resized(columns, name, count, modelled, groupings)
        return replace(self, columns=columns)


def _resized(
    columns: dict[str, Column],
    name: str,
    count: int,
    modelled: Collection[str],
    groupings: Collection[str],
) -> dict[str, Column]:
    """A systematic sample of the groups, sorted by their traits, which keeps their balance."""
    groups = cluster_ranks([columns[name]])
    sizes = np.bincount(groups)
    if count == len(sizes):
        return columns
    strata, scores = _traits(columns, set(modelled) & columns.keys() - {name}, groups)
    # An arm that a null model leaves out still keeps its share, as far as the model's terms allow.
    others, _ = _traits(columns, columns.keys() - {*modelled, name}, groups)
    order = np.lexsort([*strata, *others[:1], sizes, *scores, *others[1:]][::-1])
    chosen = np.sort(order[(2 * np.arange(count) + 1) * len(sizes) // (2 * count)])
    total = int(sizes[chosen].sum())
    if total > MOST_ROWS or total * len(columns) > MOST_CELLS:
        raise GlmmsimError(
            f"A data set would have {total:,} rows of {len(columns)} columns. The limits are "
            f"{MOST_ROWS:,} rows and {MOST_CELLS:,} values."
        )
    copy = np.repeat(np.arange(count), sizes[chosen])
    shifts = np.cumsum(sizes)[chosen] - np.cumsum(sizes[chosen])
    rows = np.argsort(groups, kind="stable")[np.arange(total) + shifts[copy]]
    resized = {other: column[rows] for other, column in columns.items()}
    for other in columns.keys() & {*groupings, name}:
        if by_group(groups, cluster_ranks([columns[other]])) is not None:
            resized[other] = cluster_ranks([copy, resized[other]]) + 1
    return resized


def _traits(
    columns: dict[str, Column], names: Collection[str], groups: Ints
) -> tuple[list[Ints], list[Ints]]:
    """Each group's rank in the columns that vary only between groups: coarse ones, then fine."""
    ranks = (by_group(cluster_ranks([columns[name]]), groups) for name in sorted(names))
    traits = sorted((trait for trait in ranks if trait is not None and trait.any()), key=np.max)
    coarse = [trait for trait in traits if 2 * (trait.max() + 1) <= len(trait)]
    return coarse, traits[len(coarse) :]


class _Layout:
    def __init__(self, pilot: Pilot) -> None:
        self.names, self.rows, self._pilot = pilot.names, pilot.rows, pilot
        self._units = {self.rows: np.arange(pilot.size), frozenset(): np.zeros(pilot.size, int)}

    def column(self, name: str) -> tuple[Scope, Column]:
        return self.rows, self._pilot.columns[name]

    def starts(self, scope: Scope) -> Ints:
        return np.array([0, self._units_of(scope).max() + 1])

    def position(self, scope: Scope) -> Ints:
        return np.arange(self.starts(scope)[1])

    def index(self, fine: Scope, coarse: Scope) -> Ints:
        index = self.position(fine)
        index[self._units_of(fine)] = self._units_of(coarse)
        return index

    def _units_of(self, scope: Scope) -> Ints:
        if scope not in self._units:
            self._units[scope] = cluster_ranks([self._pilot.columns[n] for n in sorted(scope)])
        return self._units[scope]


class PilotReader:
    """Reads each file once, however many scenarios use it."""

    def __init__(self, base: Path | None) -> None:
        self._base = base or Path()
        self._frames: dict[str, Any] = {}
        self.fits: dict[object, Any] = {}
        """The fits that give true values, each made once too."""

    def read(self, study: Table, formula: Formula | None) -> Pilot | None:
        table = study.table("data", ("file", "frame", "resize", "fit"))
        file = table.text("file")
        if ("frame" in table) == ("file" in table):
            if table.is_table:
                table.faults.add(table.path, 'Name one source of rows, as in file = "pilot.csv".')
            return None
        if "file" in table and file is None:
            return None
        with table.faults.at(table.path_of("frame" if file is None else "file")):
            frame = table.entries["frame"] if file is None else self.frame(file)
            columns = _design_columns(frame, formula)
            counts = table.table("resize", columns)
            resize = tuple((name, counts.whole(name, 2, 2, MOST_ROWS)) for name in counts)
            return Pilot(columns, "the data" if file is None else file, resize=resize)
        return None

    def frame(self, file: str) -> Any:
        from glmmsim.reading.tables import read_table

        if file not in self._frames:
            self._frames[file] = read_table(self._base / file)
        return self._frames[file]


def _design_columns(frame: Any, formula: Formula | None) -> dict[str, Column]:
    """All but the response, unless the number of trials is worked out from it."""
    from glmmsim.reading.frames import columns_of, is_from_file, missing_in
    from glmmsim.reading.labels import check_meant_as_factor
    from glmmsim.reading.observed import naming_rows

    columns = columns_of(frame)
    if formula and formula.response.name not in formula.design_variables:
        columns.pop(formula.response.name or "", None)
    rows = len(next(iter(columns.values()), ()))
    if not 0 < rows <= MOST_ROWS:
        raise GlmmsimError(
            f"It has {rows:,} rows of covariates or groups, and needs from 1 to {MOST_ROWS:,}."
        )
    for covariate in formula.covariates if formula else ():
        column = columns.get(name := covariate.expression.name or "")
        if isinstance(column, Factor) and not covariate.categorical:
            missing = missing_in(column)
            kept = np.arange(rows) if missing is None else np.flatnonzero(~missing)
            present = type(column)(column.codes[kept], column.levels)
            with naming_rows(frame, kept):
                check_meant_as_factor(name, present, is_from_file(frame))
    return columns
