"""Rows of the optimiser's results."""

from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.kernels.search.optimiser import Maxima


def take_maxima(maxima: Maxima, rows: Ints | Flags | slice) -> Maxima:
    return Maxima._make(array[rows] for array in maxima)


def put_maxima(maxima: Maxima, rows: Ints | Flags, found: Maxima) -> None:
    for array, values in zip(maxima, found, strict=True):
        array[rows] = values


class SearchResult(NamedTuple):
    """What one method reached, with a row for each data set that it was given."""

    maxima: Maxima
    nodes: Ints
    points: Ints
    """How many it sampled."""
    change: Floats
    """The larger of the last rung's changes to the log likelihood and, in SEs, to an estimate.
    Where it sampled, the largest error of an estimate, in SEs."""
    noise: Floats
    """The error of a sampled log likelihood."""
    verified: Flags

    @classmethod
    def of(cls, maxima: Maxima, nodes: int = 1) -> "SearchResult":
        """Of one search, which has nothing to verify."""
        rest = nodes, 0, np.nan, 0.0, True
        return cls(maxima, *(np.full(len(maxima.value), value) for value in rest))

    def put(self, rows: Ints, other: "SearchResult", own: Flags | slice) -> None:
        put_maxima(self.maxima, rows, take_maxima(other.maxima, own))
        for array, values in zip(self[1:], other[1:], strict=True):
            array[rows] = values[own]
