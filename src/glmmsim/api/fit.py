"""`glmmsim.fit` and its result."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError
from glmmsim.fitting.causes import cause_of
from glmmsim.fitting.engine import Fitter
from glmmsim.fitting.fits import Status
from glmmsim.fitting.methods import FittingRule, Inference, Method, parse_method
from glmmsim.model.families import find_family
from glmmsim.reading.observed import Observed, prepare_data
from glmmsim.report.fit_summary import summary_text


def fit(
    formula: str,
    data: Any,
    family: str = "binomial",
    link: str | None = None,
    method: str = "auto",
    *,
    inference: str = "wald",
    confidence: float = 0.95,
    df: float | None = None,
    tolerance: float = FittingRule.tolerance,
    max_iterations: int = FittingRule.max_iterations,
    benchmark_tolerance: float = FittingRule.benchmark_tolerance,
) -> "Fit":
    """Fit a model to a pandas or polars frame, a dict of columns or the path of a data file.

    Bad input raises a GlmmsimError. A fit that fails is returned, with its `status` and `cause`
    and no finite estimates.
    """
    asked = parse_method(method)
    rule = FittingRule(tolerance, max_iterations, benchmark_tolerance)
    observed = prepare_data(formula, data, find_family(family, link))
    return Fit(observed, asked, Inference(inference, confidence, df), rule)


class Fit:
    """One model, fitted to one data set."""

    def __init__(
        self, observed: Observed, asked: Method, inference: Inference, rule: FittingRule
    ) -> None:
        self.observed, self.asked, self.inference, self.rule = observed, asked, inference, rule
        self.fitter = Fitter(observed.coding.model, observed.batch, rule)
        self.fitted = self.fitter.fit(asked, inference)
        self.fits, self.solved = self.fitted.fits, self.fitted.parts[0][1]

    @property
    def status(self) -> str:
        return str(Status(self.fits.status[0]))

    @property
    def converged(self) -> bool:
        return bool(self.fits.converged[0])

    @property
    def boundary(self) -> bool:
        """Whether the maximum has an SD of 0, a correlation of ±1 or an infinite NB2 size."""
        return bool(self.fits.boundary[0])

    @property
    def cause(self) -> str:
        """Why the fit failed. Empty if it converged."""
        return cause_of(self.solved)

    @property
    def method(self) -> str:
        """The method that was used, and so what `auto` chose."""
        return str(self.solved.method)

    @property
    def nodes(self) -> int:
        """Nodes in each dimension. For the benchmark, those of its last rung."""
        return int(self.fits.nodes[0])

    @property
    def change(self) -> float:
        """What the benchmark's last rung changed. NaN for other methods."""
        return float(self.fits.change[0])

    @property
    def llf(self) -> float:
        """The log likelihood with all its constants; the restricted one for REML."""
        return float(self.fits.llf[0])

    @property
    def nobs(self) -> int:
        return self.observed.rows

    @property
    def aic(self) -> float:
        return 2 * self.fits.estimate.shape[1] - 2 * self.llf

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self.fits.estimate.shape[1] - 2 * self.llf

    @property
    def params(self) -> pd.Series:
        return self._series(self.fits.estimate)

    @property
    def bse(self) -> pd.Series:
        return self._series(self.fits.se)

    @property
    def pvalues(self) -> pd.Series:
        return self._series(self.fits.p_value)

    @property
    def df(self) -> pd.Series:
        """The degrees of freedom behind `pvalues`. Infinite where the reference is the normal."""
        return self._series(self.fits.df)

    def cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(self.fitted.covariance[0], self._names, self._names, copy=True)

    def conf_int(self, alpha: float | None = None, inference: str | None = None) -> pd.DataFrame:
        """Limits for every parameter, at the fit's own level and by its own inference unless told.

        A REML fit that `auto` chose is refitted by maximum likelihood for `profile`.
        """
        if alpha is not None and not 0 < alpha < 1:
            raise GlmmsimError(f"alpha lies between 0 and 1, not {alpha!r}.")
        confidence = self.inference.confidence if alpha is None else 1 - alpha
        wanted = replace(
            self.inference, kind=inference or self.inference.kind, confidence=confidence
        )
        fits = self.fits
        if wanted != self.inference:
            fits = self.fitter.fit(self.asked, wanted).fits
        return pd.DataFrame({"lower": fits.lower[0], "upper": fits.upper[0]}, self._names)

    def summary(self) -> str:
        return _Text(summary_text(self.observed, self.fits, self.asked, self.inference, self.cause))

    def __repr__(self) -> str:
        return f"<Fit of {self.observed.coding.model.formula!r} by {self.method}: {self.status}>"

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.observed.coding.model.parameters)

    def _series(self, values: Floats) -> pd.Series:
        return pd.Series(values[0], self._names, copy=True)


class _Text(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)
