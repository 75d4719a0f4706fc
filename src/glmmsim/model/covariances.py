"""The structures that one random term's covariance ΛΛ′ can have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from glmmsim.arrays import Floats

Places = list[tuple[int, int]]


@dataclass(frozen=True)
class Covariance:
    """Its parameters, as users read them, are SDs and correlations of ΛΛ′."""

    name: str
    pairs: Callable[[int], Places]
    """Among so many effects, a pair for each correlation that is a parameter."""
    correlations: Callable[[Sequence[int], Sequence[float]], Floats]
    """The whole matrix, from the effects' periods and those. The generator reads this."""
    shares_sd: bool = False
    has_periods: bool = False
    """Whether its effects are a factor's levels, placed in time. Otherwise they count 0, 1, ..."""
    lowest: Callable[[int], float] | None = None
    """For a structure with one correlation, the least that so many effects can have."""

    @property
    def mapped(self) -> bool:
        """Whether `kernels.covariances.<name>.root` gives Λ. If not, a search moves its entries."""
        return self.lowest is not None

    def blocks(self, size: int) -> list[range]:
        """The sets of effects that are independent of all others."""
        return [range(size)] if self.pairs(size) else [range(a, a + 1) for a in range(size)]


def _all_pairs(size: int) -> Places:
    return list(combinations(range(size), 2))


def _no_pairs(_: int) -> Places:
    return []


def _one_pair(_: int) -> Places:
    return [(0, 1)]


def _one_for_each_pair(periods: Sequence[int], values: Sequence[float]) -> Floats:
    matrix = np.eye(len(periods))
    for (a, b), value in zip(_all_pairs(len(periods)), values, strict=False):
        matrix[a, b] = matrix[b, a] = value
    return matrix


def _decaying(periods: Sequence[int], values: Sequence[float]) -> Floats:
    return np.power(float(values[0]), np.abs(np.subtract.outer(periods, periods)))


def _exchangeable(periods: Sequence[int], values: Sequence[float]) -> Floats:
    return np.where(np.eye(len(periods), dtype=bool), 1.0, values[0])


def _minus_one(_: int) -> float:
    return -1.0


def _summing_to_zero(size: int) -> float:
    return -1 / (size - 1)


UNSTRUCTURED = Covariance("us", _all_pairs, _one_for_each_pair)
DIAGONAL = Covariance("diag", _no_pairs, _one_for_each_pair)
AR1 = Covariance("ar1", _one_pair, _decaying, shares_sd=True, has_periods=True, lowest=_minus_one)
COMPOUND_SYMMETRY = Covariance("cs", _one_pair, _exchangeable, lowest=_summing_to_zero)
COVARIANCES = {one.name: one for one in (UNSTRUCTURED, DIAGONAL, AR1, COMPOUND_SYMMETRY)}
