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

    def _delta_method(self, estimand: Expression, fits: Fits, covariance: Floats) -> Floats:
        """Its estimate, its SE by central differences, and the least df among its parameters."""
        model = self.coding.model
        used = [model.parameters.index(name) for name in estimand.names]
        values = {name: fits.estimate[:, k] for name, k in zip(estimand.names, used, strict=True)}
        estimate = np.array(evaluate(estimand, values), dtype=np.float64)
        slopes = []
        with np.errstate(all="ignore"):
            for (name, value), k in zip(values.items(), used, strict=True):
                step = _STEP * np.minimum(fits.se[:, k], _room(value, model.kinds[name]))
                up, down = (evaluate(estimand, values | {name: value + s}) for s in (step, -step))
                slopes.append(np.subtract(up, down, dtype=np.float64) / (2 * step))
            variance = sum(
                first * second * covariance[:, i, j]
                for first, i in zip(slopes, used, strict=True)
                for second, j in zip(slopes, used, strict=True)
            )
            se = np.sqrt(variance)
        estimate[~np.isfinite(fits.estimate[:, used]).all(axis=1) & ~fits.boundary] = np.nan
        se[~np.isfinite(estimate)] = np.nan
        return np.stack([estimate, se, np.fmin.reduce(fits.df[:, used], axis=1)])


def by_model(analyses: Iterable[Analysis]) -> list[list[Analysis]]:
    """Those that use our own methods, in groups that can share one `Fitter`."""
    groups: dict[object, list[Analysis]] = {}
    for analysis in analyses:
        if isinstance(analysis.method, Method):
            groups.setdefault((analysis.info.model_key, analysis.assess), []).append(analysis)
    return list(groups.values())


def _room(value: Floats, kind: Kind) -> Floats | float:
    """How far a parameter lies from the end of its range."""
    if kind is Kind.CORRELATION:
        return 1 - abs(value)
    return value if kind in (Kind.SD, Kind.DISPERSION) else np.inf
