"""Other starts, where random effects and a model of the residuals can explain the same spread."""

from collections.abc import Iterator

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.fitting.search.likelihood import Likelihood
from glmmsim.kernels.search.optimiser import CONVERGED, Maxima

# Data that give each auxiliary parameter a smaller standard error than this leave no doubt.
_PRECISE = 0.1
# What is left of the effects when the correlations take their place, and those correlations.
_FAINT, _CORRELATIONS = 0.2, (0.0, 0.95, 0.9995)
# How far a start lowers some rows' log SD.
_LOWERED = 2.5


def other_residuals(
    likelihood: Likelihood, numbers: Ints, maxima: Maxima, first: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """Which of these maxima may have a higher one, and where to look, in turn.

    The starts give the correlation within subjects to the effects, and then to the residuals. Then
    each lets the effects fit one part of the rows closely. `first` is the fit's own start.
    """
    layout, noise = likelihood.layout, likelihood.packing.noise
    if not (noise and layout.factors):
        return
    variances = maxima.covariance[:, layout.auxiliary, layout.auxiliary].diagonal(0, 1, 2)
    precise = (variances < _PRECISE**2).all(axis=1) | bool(layout.model.visit_sds)
    settled = (maxima.outcome == CONVERGED) & precise
    if not len(rows := np.flatnonzero(~settled)):
        return
    if residual := layout.model.residual:
        for rho in _CORRELATIONS[: 2 if residual.sd_names else None]:
            start = first[rows]
            start[:, layout.covariances] *= (_FAINT if rho else np.sqrt(2)) ** layout.degrees
            start[:, layout.phi] = 0.0 if rho else start[:, layout.phi] - 1
            start[:, -len(residual.correlation_names) :] = np.arctanh(rho)
            yield rows, start
    if len(layout.model.dispersion) > 1:
        for direction in _lowering(noise.columns[numbers[rows] % len(noise.columns)]):
            start = first[rows]
            start[:, layout.modelled] -= _LOWERED * direction
            yield rows, start


def _lowering(columns: Floats) -> Floats:
    """Choose as many unlike rows as columns. Each direction moves one by 1, and leaves the rest."""
    each, left, chosen = np.arange(len(columns)), columns.copy(), []
    for _ in range(columns.shape[1]):
        row = np.square(left).sum(axis=1).argmax(axis=1)
        chosen.append(columns[each, :, row])
        axis = left[each, :, row, None]
        left -= axis * (np.linalg.pinv(axis) @ left)
    return np.linalg.pinv(np.stack(chosen, axis=1)).transpose(2, 0, 1)
