"""From θ to the SDs and correlations of Gaussian residuals, and where their covariance ends."""

from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.prepare.packing import Packing
from glmmsim.fitting.prepare.residuals import visit_basis
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.kernels.data.residual_blocks import LOWEST, STIFFNESS

# With an SD near 0, log L has a slope in its log of about 0 at a boundary, and of 1 or more where
# it has no bound.
_LEVEL_SLOPE = 0.05
_NEAR_LOWEST, _NEGLIGIBLE = 0.5, 1e-6


class Vanishing(NamedTuple):
    """For each fit, what follows if some rows' residual SD has gone to 0 beside random effects."""

    reached: Flags
    is_boundary: Flags
    """Whether the likelihood has a limit there, and the other rows keep their SDs."""
    involved: Flags
    """The dispersion's coefficients that only those rows determine."""
    ends: Floats
    """±inf for each, or NaN for a contrast among those rows."""


def residual_forms(layout: ThetaLayout) -> Floats:
    """A row a for each parameter of `Model.residual`, whose log or atanh is a′θ."""
    residual, block = layout.model.residual, layout.predictors["residual"]
    assert residual
    forms, visits = np.eye(layout.size)[block], len(residual.sd_names)
    if visits:
        forms[:visits, block.start : block.start + visits] = visit_basis(visits)
    return forms


@np.errstate(over="ignore")
def residual_values(layout: ThetaLayout, linear: Floats, unit: Floats) -> tuple[Floats, Floats]:
    """Those parameters from each a′θ, and their derivatives in it."""
    assert layout.model.residual
    is_sd = np.arange(linear.shape[-1]) < len(layout.model.residual.sd_names)
    values = np.where(is_sd, unit[:, None] * np.exp(linear), np.tanh(linear))
    return values, np.where(is_sd, values, 1 - values**2)


def noise_jacobian(layout: ThetaLayout, theta: Floats) -> Floats:
    """∂ψ/∂θ among a Gaussian model's auxiliary parameters.

    Their ψ is each variance and covariance of the residuals. A formula for the dispersion has the
    variance at its mean, and then its other coefficients.
    """
    own, residual = theta[:, layout.auxiliary], layout.model.residual
    jacobian = np.tile(np.eye(own.shape[1]), (len(own), 1, 1))
    jacobian[:, 0, 0] = 2 * np.exp(2 * own[:, 0])
    if not residual:
        return jacobian
    logs, pairs = np.eye(own.shape[1])[:1], np.zeros((2, 1), dtype=np.int64)
    if residual.sd_names:
        logs, pairs = (
            residual_forms(layout)[: len(residual.levels), layout.auxiliary],
            residual.pairs,
        )
    jacobian[:, : len(logs)] = 2 * np.exp(2 * own @ logs.T)[:, :, None] * logs
    both, last = logs[pairs].sum(axis=0), slice(-pairs.shape[1], None)
    scale, rho = np.exp(own @ both.T)[:, :, None], np.tanh(own[:, last])[:, :, None]
    jacobian[:, last] = scale * (rho * both + np.maximum(1 - rho**2, 1e-12) * jacobian[:, last])
    return jacobian


@np.errstate(all="ignore")
def least_noise(
    layout: ThetaLayout, packing: Packing, numbers: Ints, theta: Floats
) -> tuple[Floats, Floats]:
    """The logs of the least standardised SD of a row, and of the least that correlations leave."""
    noise, residual = packing.noise, layout.model.residual
    assert noise
    columns, own = noise.columns[numbers % len(noise.columns)], theta[:, layout.auxiliary]
    log_sd = (own[:, None, : columns.shape[1]] @ columns).min(axis=(1, 2), initial=0.0)
    if not residual:
        return log_sd, np.zeros(len(theta))
    rho = np.nan_to_num(np.tanh(own[:, columns.shape[1] :]))
    least = 1 - np.abs(rho[:, 0])
    if residual.sd_names:
        least = np.linalg.eigvalsh(residual.matrices(rho))[:, 0]
    elif residual.structure == "cs":
        least = np.minimum(1 - rho[:, 0], 1 + (noise.longest[numbers] - 1) * rho[:, 0])
    return log_sd, np.log(np.maximum(least, 0.0)) / 2


def vanishing(layout: ThetaLayout, packing: Packing, numbers: Ints, theta: Floats) -> Vanishing:
    noise, auxiliary = packing.noise, packing.auxiliary
    assert noise
    columns = noise.columns[numbers % len(noise.columns)]
    depths = LOWEST - (theta[:, None, layout.phi : layout.phi + columns.shape[1]] @ columns)[:, 0]
    low, shape = (depths > -_NEAR_LOWEST) & bool(layout.factors), columns.shape[:2]
    reached = np.asarray(low.any(axis=1))
    found = Vanishing(
        reached, np.zeros(len(low), bool), np.zeros(shape, bool), np.full(shape, np.nan)
    )
    if not (auxiliary and len(rows := np.flatnonzero(found.reached))):
        return found
    columns, low, basis = columns[rows], low[rows, None], auxiliary.basis[numbers[rows]]
    sizes, axes = np.linalg.eigh((columns * ~low) @ columns.transpose(0, 2, 1))
    axes *= (sizes < _NEGLIGIBLE)[:, None, :]
    loads, moved = basis @ axes, axes.transpose(0, 2, 1) @ columns
    reach = np.linalg.norm(basis, axis=2)
    # The direction that lowers those rows alike, and no others.
    heading = -(loads @ (low @ np.linalg.pinv(moved, _NEGLIGIBLE)).transpose(0, 2, 1))[:, :, 0]
    slope = STIFFNESS * np.square(np.maximum(depths[rows], 0.0)).sum(axis=1)
    apart = ((np.linalg.norm(moved, axis=1) > _NEGLIGIBLE) == low[:, 0]).all(axis=1)
    found.is_boundary[rows] = (slope < _LEVEL_SLOPE) & apart & ~low.all(axis=(1, 2))
    found.involved[rows] = np.linalg.norm(loads, axis=2) > _NEGLIGIBLE * reach
    found.ends[rows] = np.where(
        np.abs(heading) > _NEGLIGIBLE * reach, np.copysign(np.inf, heading), np.nan
    )
    return found


def make_possible(layout: ThetaLayout, packing: Packing, numbers: Ints, theta: Floats) -> None:
    """Shrink any correlations that no residuals can have together."""
    if residual := layout.model.residual:
        while (rows := ~np.isfinite(least_noise(layout, packing, numbers, theta)[1])).any():
            theta[rows, -len(residual.correlation_names) :] *= 0.7
