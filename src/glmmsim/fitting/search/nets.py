"""The quasi-random points from which every scramble starts."""

from functools import cache

import numpy as np

from glmmsim.arrays import Ints

_DIMENSIONS = 256
# Up to here a Latin hypercube does as well as Sobol's points, whose module is slow to import.
_FEW = 16


@cache
def net_of(count: int) -> Ints:
    """`count` points, a power of 2. Each column has every whole number below that once."""
    if count <= _FEW:
        # NumPy promises the raw bits of a seed, and not what its shuffles make of them.
        bits = np.random.PCG64(0).random_raw((count, _DIMENSIONS))
        return np.ascontiguousarray(np.argsort(bits, axis=0))
    from scipy.stats import qmc

    return np.asarray(qmc.Sobol(_DIMENSIONS, scramble=False).random(count) * count, dtype=np.int64)
