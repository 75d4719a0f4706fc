"""The far end of a dispersion that leaves a distribution however large it grows.

A beta-binomial's rows then have all events or none, and a truncated negative binomial becomes the
logarithmic series. The likelihood can be highest there, where no search would ever arrive.
"""

from collections.abc import Callable

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.fitting.search.maxima import put_maxima, take_maxima
from glmmsim.kernels.search.optimiser import CONVERGED, Maxima

# Of φ: as good as infinite; where a search may be on its way there; and whence it can come back.
_ENDLESS, _LARGE, _MODEST = 1e6, 10.0, 3.0
_ROUNDING = 1e-7

Search = Callable[[Ints, Floats, Ints, bool], Maxima]
"""Of some rows, their starts, what is free, and whether a known information still serves."""


def is_saturated(layout: ThetaLayout, theta: Floats) -> Flags:
    dispersion = layout.model.one_dispersion
    if not (dispersion and dispersion.saturates):
        return np.zeros(len(theta), dtype=bool)
    return theta[:, layout.phi] == _ENDLESS


def with_phi(
    layout: ThetaLayout, theta: Floats, phi: Floats | float, level: Floats, free: Ints
) -> Floats:
    """θ at another φ, with about the same outcomes. `level` adds 1 to every predictor."""
    dispersion, size, theta = layout.model.one_dispersion, layout.coefficients, theta.copy()
    if dispersion and dispersion.lowers_mean:
        fall = np.log((1 + phi**2) / (1 + theta[:, layout.phi] ** 2))
        theta[:, :size] -= fall[:, None] * level * free[:, :size]
    theta[:, layout.phi] = phi
    return theta


def climb_to_saturation(
    layout: ThetaLayout, search: Search, start: Floats, free: Ints, level: Floats
) -> Maxima:
    """Search, and hold φ at its far end where that is as high."""
    phi = layout.phi

    def moved(rows: Ints, theta: Floats, to: float) -> Floats:
        return with_phi(layout, theta, to, level[rows], free[rows])

    start, ended = start.copy(), np.flatnonzero(is_saturated(layout, start) & (free[:, phi] > 0))
    start[ended] = moved(ended, start[ended], _MODEST)
    maxima = search(np.arange(len(start)), start, free.copy(), not len(ended))
    rows = np.flatnonzero((np.abs(maxima.theta[:, phi]) > _LARGE) & (free[:, phi] > 0))
    if len(rows):
        held = free[rows] * (np.arange(layout.size) != phi)
        far = search(rows, moved(rows, maxima.theta[rows], _ENDLESS), held, False)
        far.iterations[:] += maxima.iterations[rows]
        high = (far.outcome == CONVERGED) & (far.value > maxima.value[rows] - _ROUNDING)
        put_maxima(maxima, rows[high], take_maxima(far, high))
    return maxima
