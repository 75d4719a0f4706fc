"""Cluster codes for stacked data sets. A data set's codes do not depend on its neighbours."""

from collections.abc import Sequence

import numpy as np

from glmmsim.arrays import Ints
from glmmsim.formula.values import Column, Factor, distinct


def serves_as_codes(ids: Column) -> bool:
    """Whether ids are small enough to index the clusters as they stand."""
    codes = ids.codes if isinstance(ids, Factor) else ids
    if codes.dtype.kind == "f":
        return False
    return not len(codes) or bool(codes.min() >= 0 and codes.max() <= 4 * len(codes) + 1024)


def cluster_ranks(ids: Sequence[Column], starts: Ints | None = None) -> Ints:
    """Number each data set's combinations of ids from 0, in sorted order, without gaps."""
    columns = [column.codes if isinstance(column, Factor) else column for column in ids]
    if not len(columns[0]):
        return np.zeros(0, dtype=np.int64)
    if starts is None or len(starts) == 2:
        ranks = distinct(columns[0])[1]
        for column in columns[1:]:
            ranks = _refine(ranks, column)
        return ranks
    sizes = np.diff(starts)
    ranks = np.repeat(np.arange(len(sizes)), sizes)
    for column in columns:
        ranks = _refine(ranks, column)
    lowest = np.minimum.reduceat(ranks, starts[:-1][sizes > 0])
    return ranks - np.repeat(lowest, sizes[sizes > 0])


def _refine(ranks: Ints, column: np.ndarray) -> Ints:
    """Ranks of the pairs (rank, value)."""
    codes = column if serves_as_codes(column) else distinct(column)[1]
    pairs = ranks * (int(codes.max()) + 1) + codes
    steps = np.diff(pairs, prepend=pairs[0])
    # Generated designs come in order, which spares a sort.
    return np.cumsum(steps > 0) if steps.min() >= 0 else distinct(pairs)[1]
