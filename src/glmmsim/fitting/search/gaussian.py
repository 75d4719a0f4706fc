"""What a Gaussian model has in closed form: its start, its constant and a rough information."""

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.prepare.designs import Designs
from glmmsim.fitting.prepare.packing import Packing
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.kernels.data import standardise as standard
from glmmsim.kernels.data.packed import FIRST_LEVELS
from glmmsim.kernels.search import gaussian_moments

# The share of the residuals' correlations that a start keeps beside random effects.
_CORRELATION_LEFT = 0.6


def start(layout: ThetaLayout, packing: Packing) -> tuple[Floats, Flags, Floats]:
    """Least squares, which standardising has put at 0, and an analysis of variance around it."""
    count, effects = len(packing.totals), layout.effects
    (scores, excess), overlaps = np.empty((2, count, effects)), np.empty((count, effects, effects))
    gaussian_moments.residual_moments(
        packing.packed, scores, overlaps, excess, np.empty(packing.most_clusters)
    )
    squares = np.maximum(overlaps.diagonal(0, 1, 2), 1e-100)
    floor = np.sqrt(0.5 / squares)
    # The residuals' variance of 1 is the effects' and the noise's together.
    rows, shares = packing.totals[:, standard.TOTAL_COUNT, None], layout.shares
    seen = packing.independent[:, None, layout.coefficients :] * np.outer(shares, shares)
    system = overlaps - rows[:, :, None] * seen
    system += np.eye(effects) * (1.0 + 0.01 * np.abs(system))
    variance = np.linalg.solve(system, (scores - rows * shares)[:, :, None])[:, :, 0]
    variance = layout.with_series(np.minimum(np.fmax(variance, floor), 1.0))
    theta = np.zeros((count, layout.size))
    if layout.model.residual:
        variance /= 2  # The effects and the correlations may explain the same thing.
    layout.set_variances(theta, variance)
    theta[:, layout.phi] = 0.5 * np.log(np.maximum(1.0 - (variance * shares).sum(axis=1), 0.02))
    if packing.noise:
        theta[:, layout.auxiliary] += packing.noise.start
    if layout.model.residual and layout.factors:
        own = theta[:, -len(layout.model.residual.correlation_names) :]
        own[:] = np.arctanh(_CORRELATION_LEFT * np.tanh(own))
    return theta, excess > 0, (rows * shares) ** 2 / squares


def information(layout: ThetaLayout, packing: Packing, numbers: Ints, theta: Floats) -> Floats:
    """A guess at the variances' information: that of equal clusters and independent effects."""
    rows = packing.totals[numbers, standard.TOTAL_COUNT, None]
    levels = packing.packed.sets[numbers, FIRST_LEVELS:]
    clusters = np.repeat(levels, np.diff(layout.factor_starts), axis=1)
    signal = (layout.root(theta) ** 2).sum(axis=2)
    spread = signal + np.exp(2 * theta[:, [layout.phi]]) * clusters / rows
    share, (row, column) = np.maximum(signal / spread, 0.1), layout.entries.T
    diagonal = np.ones(theta.shape)
    diagonal[:, layout.covariances] = (
        (1 + layout.on_diagonal) * (clusters / spread)[:, row] * share[:, column]
    )
    diagonal[:, layout.phi] = 2 * np.maximum(
        rows[:, 0] - (clusters * share * (2 - share)).sum(axis=1), 1
    )
    return diagonal[:, :, None] * np.eye(layout.size)


def constant(packing: Packing) -> Floats:
    """The likelihood's, with what standardising took from it."""
    return -packing.totals[:, standard.TOTAL_COUNT] * (_log(packing.unit) + 0.5 * np.log(2 * np.pi))


def log_weights(layout: ThetaLayout, designs: Designs) -> Floats | float:
    """What scaling each row by the root of its precision took from the likelihood."""
    return (
        designs.by_design(np.log(designs.batch.auxiliary[-1])) / 2 if layout.model.weighted else 0
    )


def restriction_constant(packing: Packing, numbers: Ints) -> Floats:
    """What standardising took from REML's log|X′V⁻¹X|."""
    scales = packing.summary[numbers, : packing.packed.fixed, standard.SCALE]
    return np.where(scales > 0, _log(packing.unit[numbers, None]) - _log(scales), 0.0).sum(axis=1)


def _log(scale: Floats) -> Floats:
    return np.log(np.maximum(scale, 1e-300))
