"""Solve with the random effects' curvature H, eliminating one grouping factor at a time.

With the largest factor first, H = [[D, B], [B′, C]] has a block-diagonal D, and leaves the Schur
complement S = C − B′D⁻¹B. Nested factors keep that form to the end, so they cost time in proportion
to their size. Crossed ones leave a dense S over the smaller factors.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from glmmsim.arrays import Floats

_CELLS_AT_ONCE = 4_000_000


def eliminate(matrix: sparse.csr_array, shapes: Sequence[tuple[int, int]]) -> "Blocks | Dense":
    """`shapes` has each factor's numbers of clusters and of effects."""
    if shapes:
        clusters, width = shapes[0]
        own = matrix[: clusters * width, : clusters * width].tocoo()
        if (own.row // width == own.col // width).all():
            blocks = np.zeros((clusters, width, width))
            blocks[own.row // width, own.row % width, own.col % width] = own.data
            return Blocks(matrix, blocks, shapes[1:])
    return Dense(matrix)


class Blocks:
    def __init__(
        self, matrix: sparse.csr_array, blocks: Floats, later: Sequence[tuple[int, int]]
    ) -> None:
        count, width, _ = blocks.shape
        self._size = size = count * width
        diagonal = np.linalg.inv(blocks), np.arange(count), np.arange(count + 1)
        self._inverse = sparse.bsr_array(diagonal, shape=(size, size)).tocsr()
        across = matrix[:size, size:]
        self._gain = self._inverse @ across
        self._rest = eliminate(matrix[size:, size:] - across.T @ self._gain, later)

    def solve(self, right: Floats) -> Floats:
        own, others = right[: self._size], right[self._size :]
        rest = self._rest.solve(others - self._gain.T @ own)
        return np.concatenate([self._inverse @ own - self._gain @ rest, rest])

    def variances(self, contrasts: sparse.csr_array) -> Floats:
        """v′H⁻¹v for each row v: v₁′D⁻¹v₁, plus w′S⁻¹w for w = v₂ − B′D⁻¹v₁."""
        own, others = contrasts[:, : self._size], contrasts[:, self._size :]
        within = ((own @ self._inverse) * own).sum(axis=1)
        return within + self._rest.variances(others - own @ self._gain)


class Dense:
    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix.toarray()

    def solve(self, right: Floats) -> Floats:
        return np.linalg.solve(self._matrix, right)

    def variances(self, contrasts: sparse.csr_array) -> Floats:
        inverse = np.linalg.inv(self._matrix)
        step = max(_CELLS_AT_ONCE // max(len(inverse), 1), 1)
        parts = (contrasts[first : first + step] for first in range(0, contrasts.shape[0], step))
        return np.concatenate([((part @ inverse) * part.toarray()).sum(axis=1) for part in parts])
