"""Gaussian residuals that are correlated among a subject's visits."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Residual:
    structure: str
    """`us`, `ar1` or `cs`."""
    subject: str
    visit: str
    levels: tuple[str, ...]
    """Of the visit."""
    positions: tuple[int, ...]
    """Each level's period under `ar1`, and otherwise its number."""

    @cached_property
    def visit_names(self) -> tuple[str, ...]:
        return tuple(f"{self.visit}[{level}]" for level in self.levels)

    @cached_property
    def sd_names(self) -> tuple[str, ...]:
        """Only `us` has its own. The others take the model's dispersion."""
        return tuple(f"sd({name}|residual)" for name in self.visit_names if self.structure == "us")

    @cached_property
    def pairs(self) -> Ints:
        """Under `us`, the earlier and the later visit of each correlation."""
        return np.array(list(combinations(range(len(self.sd_names)), 2))).reshape(-1, 2).T

    @cached_property
    def correlation_names(self) -> tuple[str, ...]:
        if not self.sd_names:
            return (f"cor({self.structure}|residual)",)
        return tuple(f"cor({a},{b}|residual)" for a, b in combinations(self.visit_names, 2))

    def matrices(self, correlations: Floats) -> Floats:
        """Under `us`, the matrix of each row of correlations."""
        matrices, (a, b) = np.tile(np.eye(len(self.levels)), (len(correlations), 1, 1)), self.pairs
        matrices[:, a, b] = matrices[:, b, a] = correlations
        return matrices


class Series(NamedTuple):
    """Stacked rows in order of data set, subject and visit. All but `order` follow that order."""

    order: Ints
    opens: Flags
    """Whether a row is its subject's first."""
    positions: Ints

    @property
    def subjects(self) -> Ints:
        """Numbered through all the data sets."""
        return np.cumsum(self.opens) - 1

    @property
    def gaps(self) -> Ints:
        """From the row before, which means nothing for a subject's first."""
        return np.diff(self.positions, prepend=0)


def series_of(columns: Floats, starts: Ints) -> Series:
    """`columns` has each row's subject, from 0 in its data set, and its visit's position."""
    subjects, positions = columns.astype(np.int64)
    firsts = np.arange(len(starts) - 1) * (subjects.max(initial=0) + 1)
    subjects += np.repeat(firsts, np.diff(starts))
    keys = subjects * (positions.max(initial=0) + 1) + positions
    order = np.arange(len(keys))
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        subjects, positions = subjects[order], positions[order]
    return Series(order, np.diff(subjects, prepend=-1) != 0, positions)
