"""The profile limit of a dispersion whose estimate is at its far end, where it has no SE."""

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.fitting.search.saturation import with_phi
from glmmsim.fitting.solved import Solved
from glmmsim.kernels.search.optimiser import CONVERGED

# A φ that is as good as 0, and how often the range of log φ is halved.
_LEAST, _HALVINGS = 1e-5, 22


def least_phi(solved: Solved, rows: Ints, critical: float) -> Floats:
    """For these of the maxima, by bisection. It is NaN if a refit that decides it has failed."""
    likelihood, layout, limits = solved.likelihood, solved.layout, np.empty(len(rows))
    grids = np.column_stack([solved.nodes, solved.points])[solved.reached][rows]
    for grid in np.unique(grids, axis=0):
        own = (grids == grid).all(axis=1)
        numbers, inside = solved.numbers[rows[own]], solved.maxima.theta[rows[own]]
        cut_off = solved.maxima.value[rows[own]] - critical**2 / 2
        free, level = likelihood.free[numbers], likelihood.packing.level[numbers]
        free[:, layout.phi] = 0
        # 0 is stationary, so an SD that was on its boundary starts afresh.
        fresh = solved.prepared.start[numbers] * free
        low, sound = np.full(len(numbers), _LEAST), np.ones(len(numbers), dtype=bool)
        for _ in range(_HALVINGS):
            middle = np.sqrt(low * inside[:, layout.phi])
            start = with_phi(layout, np.where(inside == 0, fresh, inside), middle, level, free)
            approximation, rule = solved.approximation(*grid.tolist()), solved.prepared.rule
            held = likelihood.maximise(approximation, rule, numbers, start, free=free)
            within = held.value > cut_off
            inside[within], low = held.theta[within], np.where(within, low, middle)
            sound = np.where(within, sound, held.outcome == CONVERGED)
        limits[own] = np.where(sound, low * (low > _LEAST), np.nan)
    return limits
