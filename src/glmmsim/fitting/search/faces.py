"""Boundaries of a structured covariance at which a search must hold something to end.

A correlation means nothing once fewer than two effects vary. And a continuous response's residual
can vanish with the likelihood still finite, where each row has an effect of its own; but the search
moves the residual's log, which would fall for ever.
"""

import math
from collections.abc import Callable

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.fitting.search.maxima import put_maxima, take_maxima
from glmmsim.kernels.search.optimiser import CONVERGED, ITERATION_LIMIT, Maxima

Search = Callable[[Ints, Floats, Flags, int], Maxima]
"""Given which data sets, their θ, the entries to hold and the most steps."""

NO_RESIDUAL = math.log(0.01)
"""The standardised log SD that stands for 0. Rounding in the gradient grows as the SD's inverse
fourth power, so the maximum at 0 is extrapolated from here and from twice this variance."""
# A search that fails below the first residual SD may be on its way to 0. It restarts at the second.
_SMALL, _FRESH = math.log(0.05), math.log(0.2)
# The likelihood is bounded if its slope in the log SD tends to less than this. If not, it is 1.
_LEVEL = 0.1
# An SD's parameter is negligible below this, in standard errors and outright.
_NOTHING_IN_SES, _NOTHING_OUTRIGHT = 0.01, 0.03
# A search is looked at after this many steps, and two more for each covariance parameter.
_PATIENCE = 16
# Two heights are the same within the first, and the second over the residual's variance.
_SAME_HEIGHT, _ROUNDING = 1e-3, 1e-12


def residual_may_vanish(layout: ThetaLayout) -> bool:
    continuous = layout.model.family.support.is_continuous and not layout.model.residual
    return bool(layout.mapped) and continuous and bool(layout.model.one_dispersion)


def _per_log_sd(layout: ThetaLayout) -> float:
    """How far φ moves with the log of the residual's SD."""
    assert layout.model.family.dispersion
    return 2 / layout.model.family.dispersion.power


def lacks_residual(layout: ThetaLayout, theta: Floats) -> Flags:
    if not residual_may_vanish(layout):
        return np.zeros(len(theta), dtype=bool)
    return np.asarray(theta[:, layout.phi] == NO_RESIDUAL * _per_log_sd(layout))


def climb_to_faces(
    layout: ThetaLayout,
    search: Search,
    gradient: Callable[[Ints, Floats], Floats],
    start: Floats,
    free: Ints,
    steps: int,
) -> Maxima:
    """`gradient` takes which data sets and their θ."""
    everyone, start = np.arange(len(start)), start.copy()
    if not residual_may_vanish(layout):
        return _climb(layout, search, everyone, start, steps)
    phi, unit = layout.phi, _per_log_sd(layout)
    start[(free[:, phi] > 0) & lacks_residual(layout, start), phi] = _FRESH * unit
    maxima = _climb(layout, search, everyone, start, steps)
    least = np.where(maxima.outcome == CONVERGED, NO_RESIDUAL, _SMALL)
    if not len(rows := np.flatnonzero((maxima.theta[:, phi] / unit < least) & (free[:, phi] > 0))):
        return maxima
    found, slope = _without_residual(layout, search, gradient, rows, maxima.theta[rows], steps)
    if (rises := slope > 0).any():
        # The search has strayed where the likelihood is level in the log.
        again = found.theta[rises]
        again[:, phi] = _SMALL * unit
        put_maxima(maxima, rows[rises], _climb(layout, search, rows[rises], again, steps))
    log_sd = maxima.theta[rows, phi] / unit
    settled = rises & (maxima.outcome[rows] == CONVERGED) & (log_sd > NO_RESIDUAL)
    slack = _SAME_HEIGHT + _ROUNDING * np.exp(-2 * np.maximum(log_sd, -100))
    kept = ~settled & (found.value > maxima.value[rows] - slack)
    found.iterations[:] += maxima.iterations[rows]
    put_maxima(maxima, rows[kept], take_maxima(found, kept))
    return maxima


def _climb(
    layout: ThetaLayout, search: Search, rows: Ints, start: Floats, steps: int, holds: bool = False
) -> Maxima:
    """Search in stretches, each of which holds what the last has left without meaning.

    With `holds`, the residual SD is held throughout.
    """
    live, held = np.arange(len(rows)), np.zeros(start.shape, dtype=bool)
    if holds:
        held[:, layout.phi] = True
    stretch = min(_PATIENCE + 2 * len(layout.entries), steps)
    maxima = search(rows, start, held, stretch)
    while True:
        theta, idle = _emptied(layout, take_maxima(maxima, live))
        going = (maxima.outcome[live] == ITERATION_LIMIT) & (maxima.iterations[live] < steps)
        going |= (idle & ~held[live]).any(axis=1)
        held[live] |= idle
        if not len(live := live[going]):
            return maxima
        taken, stretch = maxima.iterations[live], min(2 * stretch, steps)
        put_maxima(maxima, live, search(rows[live], theta[going], held[live], stretch))
        maxima.iterations[live] += taken


def _emptied(layout: ThetaLayout, maxima: Maxima) -> tuple[Floats, Flags]:
    """θ with 0 for the negligible SDs beside each idle correlation, and the entries to hold."""
    theta, information = maxima.theta.copy(), np.abs(maxima.information.diagonal(0, 1, 2))
    nothing = (np.abs(theta) < _NOTHING_OUTRIGHT) & (theta**2 * information < _NOTHING_IN_SES**2)
    held = np.zeros(theta.shape, dtype=bool)
    for term in layout.mapped:
        # A penalty can give it information of its own.
        idle = term.is_idle(nothing) & (information[:, term.angle] <= 1)
        held[:, term.scales], held[:, term.angle] = nothing[:, term.scales] & idle[:, None], idle
        theta[:, term.scales] *= ~held[:, term.scales]
        theta[idle, term.angle] = term.first_angle
    return theta, held


def _without_residual(
    layout: ThetaLayout,
    search: Search,
    gradient: Callable[[Ints, Floats], Floats],
    rows: Ints,
    start: Floats,
    steps: int,
) -> tuple[Maxima, Floats]:
    """The maxima at a residual of 0, with NaN for a value that has no limit; and the slope there.

    In the variance v the profile is about a + bv + cv², so its slope in the log SD is 2bv + 4cv².
    """
    phi, unit, ends = layout.phi, _per_log_sd(layout), []
    for log_sd in (NO_RESIDUAL + math.log(2) / 2, NO_RESIDUAL):
        start = start.copy()
        start[:, phi] = log_sd * unit
        ends.append(_climb(layout, search, rows, start, steps, holds=True))
        start = ends[-1].theta
    above, found = ends
    far, near = (gradient(rows, end.theta)[:, phi] * unit for end in ends)
    sound = (above.outcome == CONVERGED) & (found.outcome == CONVERGED)
    sound &= np.abs(far - 2 * near) < _LEVEL * (1 + np.abs(near))
    # A long move is along something level, and says nothing about the limit.
    moves = (found.free > 0) & (np.abs(found.theta - above.theta) < _NOTHING_OUTRIGHT)
    found.theta[:] += moves * (found.theta - above.theta)
    found.value[:] += np.where(sound, (far - 2 * near) / 8 - near / 2, np.nan)
    found.iterations[:] += above.iterations
    return found, 2 * near - far / 2
