"""A function of a model's parameters, with its standard error by the delta method."""

from collections.abc import Callable

import numpy as np

from glmmsim.arrays import Flags, Floats
from glmmsim.fitting.existence.estimable import Particular
from glmmsim.fitting.fits import Fits
from glmmsim.fitting.inference.wald import wald_columns
from glmmsim.formula import Expression, evaluate
from glmmsim.model.parameters import INTERCEPT, Kind, Model

_STEP = 1e-4


@np.errstate(all="ignore")
def estimand_columns(
    estimand: Expression,
    model: Model,
    fits: Fits,
    covariance: Floats,
    particular: Callable[[], Particular] | None,
    confidence: float,
) -> list[Floats]:
    """Its estimate, SE, df (the least of its parameters'), limits and p-value, as columns."""
    used = [model.parameters.index(name) for name in estimand.names]
    kinds = np.array([model.kinds[name] for name in estimand.names])

    def at(values: Floats) -> Floats:
        columns = dict(zip(estimand.names, values.T, strict=True))
        return np.array(evaluate(estimand, columns), dtype=np.float64)

    def found(values: Floats, spread: Floats) -> tuple[Floats, Floats]:
        return _delta_method(at, kinds, values[:, used], spread[:, used][:, :, used], fits.boundary)

    estimate, se = found(fits.estimate, covariance)
    if particular and (np.isnan(estimate) & fits.has_estimates).any():
        # A contrast can exist where its coefficients do not.
        values, spread, elsewhere = particular()
        own = found(values, spread)
        exists = np.isnan(estimate) & np.isclose(
            own[0], at(elsewhere[:, used]), 1e-9, 1e-9 * own[1]
        )
        estimate, se = np.where(exists, own, (estimate, se))
    estimate, se, df = estimate[:, None], se[:, None], np.fmin.reduce(fits.df[:, used], 1)[:, None]
    lower, upper, p_value = wald_columns(estimate, se, df, [Kind.ESTIMAND], confidence)
    if _is_ratio(at, estimand, kinds):
        p_value[:] = np.nan
    return [estimate, se, df, lower, upper, p_value]


def _is_ratio(at: Callable[[Floats], Floats], estimand: Expression, kinds: np.ndarray) -> bool:
    """Whether it is 1 when there is no effect, so that a test of 0 would mean nothing."""
    effects = (kinds == Kind.FIXED) & (np.array(estimand.names) != INTERCEPT)
    return bool(effects.any() and np.allclose(at(np.outer([0.3, 0.7], ~effects)), 1))


def _delta_method(
    at: Callable[[Floats], Floats],
    kinds: np.ndarray,
    values: Floats,
    covariance: Floats,
    boundary: Flags,
) -> tuple[Floats, Floats]:
    """By central differences. A parameter at the end of its range is held there."""
    correlations, positive = kinds == Kind.CORRELATION, np.isin(kinds, (Kind.SD, Kind.DISPERSION))
    # A correlation beside an SD of 0 can be anything, and may not matter.
    anything = np.isnan(values) & correlations & boundary[:, None]
    estimate, other = (at(np.where(anything, value, values)) for value in (0.0, 0.5))
    values = np.where(anything, 0.0, values)
    room = np.where(correlations, 1 - np.abs(values), np.where(positive, values, np.inf))
    errors = np.sqrt(covariance.diagonal(0, 1, 2))
    held = anything | np.isinf(values) | (errors == 0) | ((room == 0) & boundary[:, None])
    steps = _STEP * np.minimum(errors, room)
    slopes = np.zeros(values.shape)
    for k, axis in enumerate(np.eye(len(kinds), dtype=bool)):
        step = np.where(axis, steps, 0.0)
        slopes[:, k] = (at(values + step) - at(values - step)) / (2 * steps[:, k])
    terms = slopes[:, :, None] * slopes[:, None, :] * covariance
    se = np.sqrt(np.where(held[:, :, None] | held[:, None, :], 0.0, terms).sum(axis=(1, 2)))
    estimate[(estimate != other) | np.isnan(values).any(axis=1)] = np.nan
    # What only a boundary decides, as an ICC of 0, is on its own boundary.
    se[~np.isfinite(estimate) | (held.any(axis=1) & (se == 0))] = np.nan
    return estimate, se
