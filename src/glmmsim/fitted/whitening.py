"""The matrix W that makes a fitted Gaussian model's residuals independent, with an SD of 1.

It mixes only rows of one subject, which share their clusters. So the whitened rows follow an
ordinary mixed model with the same random effects.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.fitted.single import SingleFit
from glmmsim.fitting.search.natural_scale import estimates_at
from glmmsim.model.residuals import Residual, Series, series_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Whitening(NamedTuple):
    apply: Callable[[Floats], Floats]
    transposed: Callable[[Floats], Floats]
    precisions: Floats
    """The diagonal of W′W."""


def whitening_of(fit: SingleFit) -> Whitening:
    solved, model, batch = fit.solved, fit.model, fit.observed.batch
    # Anywhere on a ridge will do, so these may include values that the fit does not report.
    found = estimates_at(solved.likelihood, solved.numbers, solved.maxima, limits=False).values[0]
    values, residual = dict(zip(model.parameters, found.tolist(), strict=True)), model.residual
    scales = np.sqrt(batch.auxiliary[-1]) if model.weighted else np.ones(len(batch.response))
    if model.dispersion:
        coefficients = [values[name] for name in model.predictors["dispersion"]]
        scales = scales * np.exp(-(coefficients @ batch.auxiliary[: len(coefficients)]))
    elif residual and residual.sd_names:
        visits = batch.auxiliary[model.residual_rows][1].astype(np.int64)
        scales = scales / np.array([values[name] for name in residual.sd_names])[visits]
    else:
        scales = scales / model.dispersion_in(values)
    if not residual:
        return Whitening(scales.__mul__, scales.__mul__, scales**2)
    series = series_of(batch.auxiliary[model.residual_rows], batch.starts)
    rho = np.array([values[name] for name in residual.correlation_names])
    if residual.structure == "cs":
        return _exchangeable(rho[0], series, scales)
    root = _unstructured(residual, rho, series) if residual.sd_names else _decaying(rho[0], series)
    root = root * scales
    return Whitening(root.dot, root.T.dot, (root * root).sum(axis=0))


def _exchangeable(rho: float, series: Series, scales: Floats) -> Whitening:
    subjects = series.subjects[np.argsort(series.order)]
    sizes = np.bincount(subjects)[subjects]
    across, along = (1 - rho) ** -0.5, (1 + (sizes - 1) * rho) ** -0.5

    def mix(values: Floats) -> Floats:
        means = np.bincount(subjects, values)[subjects] / sizes
        return np.asarray(across * values + (along - across) * means)

    precisions = scales**2 * (across**2 + (along**2 - across**2) / sizes)
    return Whitening(lambda rows: mix(scales * rows), lambda rows: scales * mix(rows), precisions)


def _decaying(rho: float, series: Series) -> "csr_array":
    from scipy.sparse import csr_array

    kept, rows = np.where(series.opens, 0.0, rho ** np.abs(series.gaps)), series.order
    entries = np.append(np.ones(len(rows)), -kept) / np.tile(np.sqrt(1 - kept**2), 2)
    return csr_array((entries, (np.tile(rows, 2), np.append(rows, np.roll(rows, 1)))))


def _unstructured(residual: Residual, rho: Floats, series: Series) -> "csr_array":
    from scipy.sparse import csr_array

    matrix, firsts = residual.matrices(rho[None])[0], np.flatnonzero(series.opens)
    sizes, parts = np.bincount(series.subjects), []
    for size in np.unique(sizes):
        places = firsts[sizes == size, None] + np.arange(size)
        visits, rows = series.positions[places], series.order[places]
        roots = np.linalg.inv(np.linalg.cholesky(matrix[visits[:, :, None], visits[:, None, :]]))
        parts.append(np.broadcast_arrays(roots, rows[:, :, None], rows[:, None, :]))
    entries, *where = (np.concatenate(one, axis=None) for one in zip(*parts, strict=True))
    return csr_array((entries, tuple(where)))
