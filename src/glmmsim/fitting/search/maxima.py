"""Rows of the optimiser's results."""

from glmmsim.arrays import Flags, Ints
from glmmsim.kernels.search.optimiser import Maxima


def take_maxima(maxima: Maxima, rows: Ints | Flags | slice) -> Maxima:
    return Maxima._make(array[rows] for array in maxima)


def put_maxima(maxima: Maxima, rows: Ints | Flags, found: Maxima) -> None:
    for array, values in zip(maxima, found, strict=True):
        array[rows] = values
