"""The structures that one random term's covariance ΛΛ′ can have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from glmmsim.arrays import Floats

Places = list[tuple[int, int]]


@dataclass(frozen=True)
class Covariance:
    """Its parameters, as users read them, are SDs and correlations of ΛΛ′.

    Each function takes the number of effects.
    """

    name: str
    pairs: Callable[[int], Places]
    """The pairs of effects whose correlation is a parameter."""
    correlations: Callable[[int, Sequence[float]], Floats]
    """The whole matrix, from those. The generator reads this, and never the map below."""
    shares_sd: bool = False
    mapped: Callable[[int], Places] | None = None
    """None if the search moves Λ's own entries. Otherwise `kernels.covariances.<name>.root` gives Λ
    from fewer parameters, and doubles it when they double. This places each in Λ: on the diagonal
    if it starts at that effect's SD and has a boundary at 0, and below it if it starts at 0."""

    def blocks(self, size: int) -> list[range]:
        """The sets of effects that are independent of all others."""
        return [range(size)] if self.pairs(size) else [range(a, a + 1) for a in range(size)]


def _all_pairs(size: int) -> Places:
    return list(combinations(range(size), 2))


def _one_for_each_pair(size: int, values: Sequence[float]) -> Floats:
    matrix = np.eye(size)
    for (a, b), value in zip(_all_pairs(size), values, strict=False):
        matrix[a, b] = matrix[b, a] = value
    return matrix


def _no_pairs(_: int) -> Places:
    return []


UNSTRUCTURED = Covariance("us", _all_pairs, _one_for_each_pair)
DIAGONAL = Covariance("diag", _no_pairs, _one_for_each_pair)
