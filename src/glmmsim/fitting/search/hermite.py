"""Gauss-Hermite nodes and weights for the standard normal."""

from functools import cache

import numpy as np

from glmmsim.arrays import Floats

# The recurrence takes time in K², and past this the asymptotic rule is as accurate.
_MOST_BY_RECURRENCE = 1000


@cache
def hermite_grid(nodes: int) -> Floats:
    """A row (zₖ, log wₖ + zₖ²/2) for each node, nearest to 0 first. The wₖ sum to 1."""
    z, log_weights = _by_recurrence(nodes) if nodes <= _MOST_BY_RECURRENCE else _asymptotic(nodes)
    return np.column_stack([z, log_weights])[np.argsort(np.abs(z), kind="stable")]


def _asymptotic(nodes: int) -> tuple[Floats, Floats]:
    """The nodes are 2√N sin t, where N(2t + sin 2t)/2π counts them from the middle and N = K + ½.

    Each weight is φ(z) times the nodes' spacing. That makes this the trapezoid rule after a smooth
    change of variable, which converges as fast as the rule that it approximates.
    """
    half = nodes + 0.5
    phase = np.pi * (np.arange(nodes) - (nodes - 1) / 2) * 2 / half
    t = phase / 4
    for _ in range(20):
        t -= (2 * t + np.sin(2 * t) - phase) / (4 * np.cos(t) ** 2)
    return 2 * np.sqrt(half) * np.sin(t), np.log(np.sqrt(np.pi / (2 * half)) / np.cos(t))


def _by_recurrence(nodes: int) -> tuple[Floats, Floats]:
    """wₖ = 1/(K p²ₖ₋₁(zₖ)) for the orthonormal Hermite polynomials p.

    Past about 350 nodes the outer weights underflow although wₖ exp(zₖ²/2) is moderate, so they
    are worked out as logs.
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
    return z, z * z / 2 - np.log(nodes) - 2 * (np.log(np.abs(previous)) + log_scale)
