"""Gauss-Hermite nodes and weights for the standard normal."""

from functools import cache

import numpy as np

from glmmsim.arrays import Floats


@cache
def hermite_grid(nodes: int) -> Floats:
    """A row (zₖ, log wₖ + zₖ²/2) for each node, nearest to 0 first. The wₖ sum to 1.

    Past about 350 nodes the outer weights underflow although wₖ exp(zₖ²/2) is moderate, so they
    are worked out as logs, from wₖ = 1/(K p²ₖ₋₁(zₖ)) for the orthonormal Hermite polynomials p.
    """
    jacobi = np.diag(np.sqrt(np.arange(1.0, nodes)), -1)
    z = np.linalg.eigvalsh(jacobi)
    # Rounding first makes the polished nodes the same whatever the linear algebra library did.
    z = np.round((z - z[::-1]) / 2, 6)
    for _ in range(3):
        previous, current, log_scale = np.zeros(nodes), np.ones(nodes), np.zeros(nodes)
        for degree in range(nodes):
            following = (z * current - np.sqrt(degree) * previous) / np.sqrt(degree + 1)
            previous, current = current, following
            if degree % 32 == 31:
                scale = np.hypot(previous, current)
                previous, current = previous / scale, current / scale
                log_scale += np.log(scale)
        z = z - current / (np.sqrt(nodes) * previous)
    log_weights = z * z / 2 - np.log(nodes) - 2 * (np.log(np.abs(previous)) + log_scale)
    return np.column_stack([z, log_weights])[np.argsort(np.abs(z), kind="stable")]
