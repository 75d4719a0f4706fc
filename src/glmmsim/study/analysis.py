"""One entry of `methods`: a model, a way to fit it, and what is reported of each fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.fitting.engine import Fitter
from glmmsim.fitting.fits import Fits
from glmmsim.fitting.methods import Method
from glmmsim.fitting.wald import wald_columns
from glmmsim.formula import Expression, evaluate
from glmmsim.model.coding import Coding
from glmmsim.model.parameters import Kind
from glmmsim.records import PARAMETER_FIELDS, MethodInfo

Fitting: TypeAlias = Method | str | Callable[..., Any]
"""One of our methods, `lme4:K`, or a function that came through the Python API."""

_STEP = 1e-4


@dataclass(frozen=True)
class Analysis:
    info: MethodInfo
    coding: Coding
    method: Fitting
    assess: tuple[str, ...] | None
    """The parameters that a converged fit must have finite estimates of. None for all."""
    estimands: dict[str, Expression]
    key: str
    """A digest of all that decides its fits. Its name and its true values do not.

    A function's code and the values that it reads are added when a run starts."""
    names_inference: bool = False
    """Whether the study chose `info.inference.kind`, rather than leave it at the default."""

    def fit(self, fitter: Fitter) -> Fits:
        assert isinstance(self.method, Method)
        fitted = fitter.fit(self.method, self.info.inference)
        return self.report(fitted.fits, fitted.covariance)

    def report(self, fits: Fits, covariance: Floats) -> Fits:
        """From fits of all the model's parameters to those of `info.parameters`."""
        names = self.coding.model.parameters
        if self.info.parameters == names:
            return fits
        shown = [names.index(name) for name in self.info.parameters if name not in self.estimands]
        columns = [getattr(fits, field)[:, shown] for field in PARAMETER_FIELDS]
        if self.estimands:
            parts = [
                self._delta_method(value, fits, covariance) for value in self.estimands.values()
            ]
            estimate, se, df = np.stack(parts, axis=-1)
            kinds = [Kind.ESTIMAND] * len(parts)
            intervals = wald_columns(estimate, se, df, kinds, self.info.inference.confidence)
            added = (estimate, se, df, *intervals)
            columns = [np.hstack(pair) for pair in zip(columns, added, strict=True)]
        return replace(fits, **dict(zip(PARAMETER_FIELDS, columns, strict=True)))

    @np.errstate(all="ignore")
    def _delta_method(self, estimand: Expression, fits: Fits, covariance: Floats) -> Floats:
        """Its estimate, its SE by central differences, and the least df among its parameters.

        A parameter on its boundary is held there, as it is for the other parameters' SEs.
        """
        model = self.coding.model
        used = [model.parameters.index(name) for name in estimand.names]
        estimates, kinds = fits.estimate[:, used], [model.kinds[name] for name in estimand.names]
        # A correlation beside an SD of 0 can be anything, and may not matter.
        anything = (
            np.isnan(estimates) & (np.array(kinds) == Kind.CORRELATION) & fits.boundary[:, None]
        )

        def at(values: Floats) -> Floats:
            return np.array(
                evaluate(estimand, dict(zip(estimand.names, values.T, strict=True))), float
            )

        estimate, other = (at(np.where(anything, value, estimates)) for value in (0.0, 0.5))
        estimates[anything] = 0.0
        room = np.column_stack([_room(*pair) for pair in zip(estimates.T, kinds, strict=True)])
        held = (anything | (room == 0) | np.isinf(estimates)) & fits.boundary[:, None]
        steps, slopes = _STEP * np.minimum(fits.se[:, used], room), np.zeros(estimates.shape)
        for k, axis in enumerate(np.eye(len(used), dtype=bool)):
            step = np.where(axis, steps, 0.0)
            slopes[:, k] = (at(estimates + step) - at(estimates - step)) / (2 * steps[:, k])
        terms = slopes[:, :, None] * slopes[:, None, :] * covariance[:, used][:, :, used]
        se = np.sqrt(np.where(held[:, :, None] | held[:, None, :], 0.0, terms).sum(axis=(1, 2)))
        estimate[(estimate != other) | ~(np.isfinite(estimates) | held).all(axis=1)] = np.nan
        # What only a boundary decides, as an ICC of 0, is on its own boundary.
        se[~np.isfinite(estimate) | (held.any(axis=1) & (se == 0))] = np.nan
        return np.stack([estimate, se, np.fmin.reduce(fits.df[:, used], axis=1)])


def by_model(analyses: Iterable[Analysis]) -> list[list[Analysis]]:
    """Those that use our own methods, in groups that can share one `Fitter`."""
    groups: dict[object, list[Analysis]] = {}
    for analysis in analyses:
        if isinstance(analysis.method, Method):
            groups.setdefault((analysis.info.model_key, analysis.assess), []).append(analysis)
    return list(groups.values())


def _room(value: Floats, kind: Kind) -> Floats:
    """How far a parameter lies from the end of its range."""
    if kind is Kind.CORRELATION:
        return 1 - abs(value)
    return value if kind in (Kind.SD, Kind.DISPERSION) else np.full(len(value), np.inf)
