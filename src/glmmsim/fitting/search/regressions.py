"""Other coordinates for `us` residuals, in which a stalled search moves freely.

Where many visits are closely correlated, their SDs and correlations must move together along a
narrow, curved ridge. In the regressions of each visit on the earlier ones it is straight.
"""

from collections.abc import Callable

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.fitting.prepare.residuals import visit_basis
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.fitting.search.maxima import put_maxima
from glmmsim.kernels.search.optimiser import CONVERGED, Maxima
from glmmsim.model.residuals import Residual

Climb = Callable[[bool, Ints, Floats, int, Floats | None], Maxima]
"""A search, given whether it is in regressions, which data sets, their θ, its most steps and any
information."""

REGRESSIONS = "likelihood.gaussian.regressions"
_PATIENCE = 15
_LEAST_EIGENVALUE, _COMPLEX_STEP = 1e-10, 1e-30


@np.errstate(all="ignore")
def climb_by_regressions(
    layout: ThetaLayout, climb: Climb, start: Floats, steps: int, information: Floats | None
) -> Maxima:
    """Searches that stall go on in regressions, and finish in their own coordinates."""
    residual, block = layout.model.residual, layout.auxiliary
    patience = _PATIENCE if steps > 3 * _PATIENCE else steps
    assert residual
    maxima = climb(False, np.arange(len(start)), start, patience, information)
    rows = np.flatnonzero((maxima.outcome != CONVERGED) & np.isfinite(maxima.value))
    if not (len(rows) and (left := steps - 3 * patience) > 0):
        return maxima
    theta, taken = maxima.theta[rows], maxima.iterations[rows]
    theta[:, block] = _as_regressions(residual, theta[:, block])
    found = climb(True, rows, theta, left, None)
    theta, jacobian = found.theta.copy(), np.tile(np.eye(layout.size), (len(rows), 1, 1))
    theta[:, block] = _from_regressions(residual, found.theta[:, block])
    for place in range(block.start, block.stop):
        moved = found.theta + 1j * _COMPLEX_STEP * (np.arange(layout.size) == place)
        jacobian[:, block, place] = (
            _from_regressions(residual, moved[:, block]).imag / _COMPLEX_STEP
        )
    inverse = np.linalg.pinv(np.nan_to_num(jacobian, posinf=0, neginf=0))
    guess, held = inverse.transpose(0, 2, 1) @ found.information @ inverse, found.free == 0
    guess = np.where(held[:, :, None] | held[:, None, :], np.eye(layout.size), guess)
    put_maxima(maxima, rows, climb(False, rows, theta, 2 * patience, guess))
    maxima.iterations[rows] += taken + found.iterations
    return maxima


def _as_regressions(residual: Residual, own: Floats) -> Floats:
    """Where no subject has every visit, the correlations may first need shrinking."""
    visits, (earlier, later) = len(residual.levels), residual.pairs
    rho, sds = np.tanh(own[:, visits:]), np.exp(own[:, :visits] @ visit_basis(visits).T)
    least = np.linalg.eigvalsh(residual.matrices(rho))[:, :1]
    root = np.linalg.cholesky(
        residual.matrices(rho / (1 + np.maximum(_LEAST_EIGENVALUE - 2 * least, 0)))
    )
    innovations = root.diagonal(0, 1, 2)
    slopes = -(innovations[:, :, None] * np.linalg.inv(root))[:, later, earlier]
    return np.hstack([np.log(sds * innovations), slopes * sds[:, later] / sds[:, earlier]])


def _from_regressions(residual: Residual, own: np.ndarray) -> np.ndarray:
    """It takes complex numbers too, whose imaginary parts give exact derivatives."""
    visits, (earlier, later) = len(residual.levels), residual.pairs
    slopes = np.zeros((len(own), visits, visits), dtype=own.dtype)
    slopes[:, later, earlier] = own[:, visits:]
    root = np.exp(own[:, :visits, None]) * np.eye(visits)
    for visit in range(1, visits):
        root[:, visit] += (slopes[:, visit, None] @ root)[:, 0]
    covariance = root @ root.transpose(0, 2, 1)
    sds = np.sqrt(covariance.diagonal(0, 1, 2))
    rho = covariance[:, later, earlier] / (sds[:, later] * sds[:, earlier])
    return np.hstack([np.log(sds[:, :1]), np.log(sds[:, 1:] / sds[:, :1]), np.arctanh(rho)])
