"""Draws of Gaussian residuals that are correlated within subjects."""

import math
from collections.abc import Mapping

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.errors import GlmmsimError
from glmmsim.model.residuals import Residual, Series
from glmmsim.study.generate.streams import Streams


def check_correlations(residual: Residual, truth: Mapping[str, float]) -> None:
    """Those of `cs` depend on the subjects' rows, and are checked as they are drawn."""
    values = np.array([[truth[name] for name in residual.correlation_names]])
    least = np.linalg.eigvalsh(residual.matrices(values)) if residual.sd_names else 1 - abs(values)
    if least.min() < 1e-12:
        raise GlmmsimError(
            "No residuals can have these correlations: they must lie between -1 and 1, and make a "
            "positive definite matrix. A correlation that is left out is 0."
        )


def draw_residuals(
    residual: Residual, truth: Mapping[str, float], series: Series, starts: Ints, streams: Streams
) -> Floats:
    """With an SD of 1, or under `us` with each visit's SD over that of the first."""
    correlations = [truth[name] for name in residual.correlation_names]
    if residual.sd_names:
        sds = np.array([truth[name] for name in residual.sd_names])
        root = np.linalg.cholesky(residual.matrices(np.array([correlations]))[0])
        drawn = _unstructured(root * sds[:, None] / sds[0], series, starts, streams)
    else:
        mix = _autoregressive if residual.structure == "ar1" else _exchangeable
        drawn = mix(correlations[0], series, streams.draw("residuals", "gaussian", starts))
    residuals = np.empty(len(drawn))
    residuals[series.order] = drawn
    return residuals


def _unstructured(root: Floats, series: Series, starts: Ints, streams: Streams) -> Floats:
    """Every subject has a draw for each visit, whether or not it has a row there."""
    firsts, subjects = np.append(0, np.cumsum(series.opens))[starts], series.subjects
    normal = streams.draw("residuals", "gaussian", firsts * len(root)).reshape(-1, len(root))
    drawn = np.zeros(len(subjects))
    for weights, values in zip(root.T, normal.T, strict=True):
        drawn += weights[series.positions] * values[subjects]
    return drawn


def _autoregressive(rho: float, series: Series, normal: Floats) -> Floats:
    kept = np.where(series.opens, 0.0, rho ** np.abs(series.gaps))
    drawn, goes_on = normal * np.sqrt(1 - kept**2), np.append(~series.opens[1:], False)
    rows = np.flatnonzero(series.opens)
    while len(rows := rows[goes_on[rows]] + 1):
        drawn[rows] += kept[rows] * drawn[rows - 1]
    return drawn


def _exchangeable(rho: float, series: Series, normal: Floats) -> Floats:
    subjects = series.subjects
    sizes = np.bincount(subjects)
    if (along := 1 + (sizes - 1) * rho).min(initial=1) <= 0:
        raise GlmmsimError(
            f"The {sizes.max()} residuals of one subject cannot all have the correlation {rho:g}. "
            f"It must be above {-1 / (sizes.max() - 1):.3g}."
        )
    across, means = math.sqrt(1 - rho), np.bincount(subjects, normal) / sizes
    return across * normal + ((np.sqrt(along) - across) * means)[subjects]
