"""What a model implies for the population: marginal means, and both kinds of ICC.

"At baseline" every covariate and offset is 0, and every factor is at its first level.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.model.families import Support
from glmmsim.model.parameters import INTERCEPT, Model
from glmmsim.model.population import Rule, mean_over
from glmmsim.study.generate.effect_distributions import SHAPES

# The quadrature's grid reaches far enough for E exp(t·u) up to this t.
_STEEPEST = 7.0


class Unavailable(Exception):
    """A quantity that does not exist for this model, or is not worked out. The text says why."""


def root(rising: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    if not rising(low) <= 0 <= rising(high):
        raise Unavailable("no parameter gives this value")
    return float(brentq(rising, low, high, xtol=1e-14, maxiter=500))


def like_rows(
    eta: Floats, variances: Sequence[Floats], trials: Floats, count: int
) -> tuple[Floats, list[tuple[float, list[float]]]]:
    """Rows gathered by their predictor into about `count` groups: their shares, η and SDs."""
    groups = ((eta - eta.min()) / (np.ptp(eta) / count or 1.0)).astype(np.int64)
    weights = np.maximum(trials, 1e-12)
    totals = np.bincount(groups, weights)
    filled = np.flatnonzero(totals)

    def means(values: Floats) -> Floats:
        return np.bincount(groups, weights * values)[filled] / totals[filled]

    sds = np.sqrt([means(variance) for variance in variances]).reshape(-1, len(filled)).T
    return totals[filled] / totals.sum(), list(zip(means(eta).tolist(), sds.tolist(), strict=True))


@dataclass(frozen=True)
class Population:
    model: Model
    truth: Mapping[str, float]
    effects: str
    extra_zeros: float
    among: tuple[float, float] | None = None
    """In place of the baseline's: the chance of an extra zero, and the dispersion parameter."""

    def of_rows(self, zeros: Floats, dispersions: Floats | None, weights: Floats) -> "Population":
        """With some rows' own average chance of an extra zero, and dispersion parameter."""
        weights = np.maximum(weights, 1e-12)
        dispersion = (
            self._dispersion if dispersions is None else np.average(dispersions, weights=weights)
        )
        return replace(self, among=(float(np.average(zeros, weights=weights)), float(dispersion)))

    @property
    def intercept_sds(self) -> dict[str, float]:
        """By grouping factor. With an effect for each period, it is the SD within one period."""
        sds: dict[str, list[float]] = {}
        for term in self.model.terms:
            if term.level_sd:
                sds.setdefault(term.group, []).append(self.truth[term.level_sd])
        return {group: math.hypot(*own) for group, own in sds.items()}

    @property
    def baseline(self) -> float:
        return self.truth.get(INTERCEPT, 0.0)

    def latent_variance(self) -> float:
        """The residual variance on the scale of the linear predictor."""
        family = self.model.family
        if family.latent_variance:
            return family.latent_variance
        if family.variance_on_link:
            return family.variance_on_link(self._dispersion)
        raise Unavailable(f"{family.support.value} have no latent scale")

    def icc(self, group: str) -> float:
        """The share of the latent variable's variance that lies between these groups."""
        sds = self.intercept_sds
        return sds[group] ** 2 / (sum(sd**2 for sd in sds.values()) + self.latent_variance())

    def icc_observed(self, group: str, mean: float | None = None) -> float:
        """Var E(y | the group's effect) / Var y; for a binomial, in one trial.

        It is at baseline, or else where the outcome has this `mean`.
        """
        if self.model.family.support is Support.REAL:
            return self.icc(group)
        sds = self.intercept_sds
        eta = self.baseline if mean is None else self.predictor_for(mean, list(sds.values()))
        between, total = self.variances(eta, sds.pop(group), list(sds.values()))
        return between / total

    def variances(self, eta: float, own: float, others: Sequence[float]) -> tuple[float, float]:
        """Var E(y | the effect whose SD is `own`) and Var y, at this fixed part of η."""
        family = self.model.family
        if family.variance is None:
            raise Unavailable("ordered categories have no scale of their own")
        if family.support is Support.REAL:
            return own**2, math.hypot(own, *others) ** 2 + self.latent_variance()
        self._check_shape([own, *others], moment=2)
        (nodes, own_weights), (rest, weights) = self._rule([own]), self._rule(others)
        with np.errstate(all="ignore"):
            grid = eta + abs(own) * nodes[:, None] + math.hypot(*others) * rest
            means = family.mean(grid, self._dispersion)
            squares = means**2 + family.variance(family.inverse_link(grid), self._dispersion)
            kept = self._kept
            by_group = kept * means @ weights
            mean = own_weights @ by_group
            total = kept * own_weights @ squares @ weights - mean**2
            between = own_weights @ (by_group - mean) ** 2
            if not math.isfinite(between / total):
                raise Unavailable("the outcome's variance is too near 0 or too large to compute")
        return float(between), float(total)

    def mean(self, eta: float, sds: Sequence[float]) -> float:
        """The mean over independent effects with these SDs."""
        if self.model.family.support is Support.REAL:
            return eta
        self._check_shape(sds, moment=1)
        curve = partial(self.model.family.mean, dispersion=self._dispersion)
        with np.errstate(all="ignore"):
            mean = mean_over(curve, eta, math.hypot(*sds), self._rule(sds))
        return self._kept * float(mean)

    def predictor_for(self, mean: float, sds: Sequence[float]) -> float:
        """The η that gives this mean."""
        if (lowest := self.model.family.lowest) and mean <= lowest * self._kept:
            raise Unavailable(f"no count is below {lowest}, so the mean lies above it")
        return root(lambda eta: self.mean(eta, sds) - mean, -300, 300)

    def shares(self, eta: float, sds: Sequence[float]) -> Floats:
        """Of an ordinal outcome's categories."""
        above = (self.mean(eta - self.truth[name], sds) for name in self.model.thresholds)
        return -np.diff([1, *above, 0])

    @property
    def _dispersion(self) -> float:
        return self.among[1] if self.among else self.model.dispersion_in(self.truth)

    @property
    def _kept(self) -> float:
        """The share of responses that are not extra zeros."""
        if self.among:
            return 1 - self.among[0]
        logit = self.truth.get(f"zero({INTERCEPT})", 0.0) if self.model.zero else -math.inf
        return (1 - self.extra_zeros) / (1 + math.exp(min(logit, 700.0)))

    def _check_shape(self, sds: Sequence[float], moment: int) -> None:
        if self.effects != "normal" and np.count_nonzero(sds) > 1:
            raise Unavailable("it is not worked out for several effects that are not normal")
        steepest = min(SHAPES[self.effects].exponential_limit, _STEEPEST)
        if self.model.family.link == "log" and moment * math.hypot(*sds) > steepest:
            raise Unavailable("with a log link, these effects give infinite or extreme moments")

    def _rule(self, sds: Sequence[float]) -> Rule:
        shape = SHAPES[self.effects]
        return (shape.nodes, shape.weights) if any(sds) else (np.zeros(1), np.ones(1))
