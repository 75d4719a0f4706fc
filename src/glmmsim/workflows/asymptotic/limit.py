"""What each method's estimates tend to as clusters grow in number but not in size.

The growing study is ever more independent copies of the design. So every grouping factor grows,
nested or crossed, and each cluster keeps its size and each covariate its shares.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmmsim.arguments import check_whole
from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError
from glmmsim.fitting.engine import Fitter
from glmmsim.fitting.fits import Fits, Status
from glmmsim.fitting.methods import FittingRule, Method
from glmmsim.model.batch import Batch
from glmmsim.model.parameters import Kind
from glmmsim.study.analyses.analysis import Analysis, by_model
from glmmsim.study.design.levels import Levels
from glmmsim.study.file.size_limits import MOST_ROWS
from glmmsim.study.plan import Plan
from glmmsim.study.scenario import Scenario
from glmmsim.threads import one_thread
from glmmsim.workflows.asymptotic.enumeration import enumerate_clusters

_ACCURACY = 1e-7
_CLUSTERS = 1e4
"""What the weights of an enumeration sum to, unless that leaves too large a standard error."""
_ROWS, _ROWS_IF_COSTLY = 1_000_000, 200_000
_PARTS = 25
# In standard errors, and so a thousandth of the Monte Carlo error.
_SAMPLE_RULE = FittingRule(tolerance=1e-4, benchmark_tolerance=1e-3, sampling_tolerance=0.05)
_OUTSIDE = "outside_fitter"


class Limit(NamedTuple):
    scenario: int
    method: str
    parameter: str
    truth: float
    limit: float
    mcse: float
    exact: bool
    status: str


class _Found(NamedTuple):
    fits: Fits
    mcse: Floats
    exact: bool


def limits(plan: Plan, rows: int | None = None) -> list[Limit]:
    """`rows` is the size of the sample that stands in where outcomes cannot be enumerated."""
    if rows is not None:
        check_whole("rows", rows, 1, MOST_ROWS)
    for scenario in plan.scenarios:
        for analysis in scenario.analyses:
            _check_parameters_stay(scenario, analysis)
    with one_thread():
        return [limit for scenario in plan.scenarios for limit in _of_scenario(scenario, rows)]


def _check_parameters_stay(scenario: Scenario, analysis: Analysis) -> None:
    units = scenario.generator.design.units
    formulas = (scenario.generator.outcome.coding.formula, analysis.coding.formula)
    growing = {name for formula in formulas for name in formula.group_variables}
    if isinstance(units, Levels):
        # Of `site:cluster`, only the clusters grow.
        parts = [part for formula in formulas for part in formula.random]
        clusters = {name for part in parts for name in part.group[-1].expression.names}
        subjects = (formula.residual.subject[-1] for formula in formulas if formula.residual)
        clusters |= {name for subject in subjects for name in subject.expression.names}
        clusters = clusters or {units.names[0]}
        growing = clusters | {level.name for level in units.levels if level.scope & clusters}
    coding = analysis.coding
    for covariate, levels in zip(coding.formula.covariates, coding.levels, strict=True):
        if levels and covariate.expression.name in growing:
            raise GlmmsimError(
                f"Method {analysis.info.name!r} has no limit: its model has a coefficient for each "
                f"{covariate.expression.name}, so the parameters grow with the clusters. To see "
                "the trend, run the study with [vary] on their number."
            )


def _of_scenario(scenario: Scenario, rows: int | None) -> Iterator[Limit]:
    found: dict[str, _Found] = {}
    for sharing in by_model(scenario.analyses):
        names = [analysis.info.name for analysis in sharing]
        found.update(zip(names, _of_model(scenario, sharing, rows), strict=True))
    for analysis in scenario.analyses:
        info, own = analysis.info, found.get(analysis.info.name)
        for at, (name, truth) in enumerate(zip(info.parameters, info.truth, strict=True)):
            which = (scenario.info.number, info.name, name, truth)
            if own is None:
                yield Limit(*which, math.nan, math.nan, False, _OUTSIDE)
                continue
            value, status = float(own.fits.estimate[0, at]), Status(own.fits.status[0])
            mcse = float(own.mcse[at]) if math.isfinite(value) else math.nan
            yield Limit(*which, value, mcse, own.exact and status is Status.CONVERGED, str(status))


def _of_model(scenario: Scenario, analyses: list[Analysis], rows: int | None) -> list[_Found]:
    coding = analyses[0].coding
    # One data set shows what `auto` means at the study's size, and whether its variances show.
    fitter = _fitter(
        analyses[0], scenario.generate(1, 1).batch(coding), FittingRule(max_iterations=0)
    )
    trials = [fitter.fit(_method(analysis), analysis.info.inference) for analysis in analyses]
    analyses = [
        replace(analysis, method=trial.parts[0][1].method)
        for analysis, trial in zip(analyses, trials, strict=True)
    ]
    identified = trials[0].fits.status[0] != Status.NOT_IDENTIFIED
    # Only the rules that hold clusters in lanes can give each a weight.
    weighs = all(_has_grid(_method(analysis)) for analysis in analyses)
    population = enumerate_clusters(scenario, coding) if identified and weighs else None
    if population is not None:
        return [_exact(analysis, population) for analysis in analyses]
    return _sampled(scenario, analyses, rows or (_ROWS_IF_COSTLY if coding.effects[1:] else _ROWS))


def _has_grid(method: Method) -> bool:
    return method.estimator.has_likelihood and not (method.estimator.kernel or method.samples)


def _method(analysis: Analysis) -> Method:
    assert isinstance(analysis.method, Method)
    return analysis.method


def _fitter(analysis: Analysis, batch: Batch, rule: FittingRule) -> Fitter:
    return Fitter(analysis.coding.model, batch, rule, analysis.assess)


def _fits(analysis: Analysis, fitter: Fitter) -> Fits:
    fitted = fitter.fit(_method(analysis))
    return analysis.report(fitted.fits, fitted.covariance)


def _exact(analysis: Analysis, population: Batch) -> _Found:
    """The tolerance is in standard errors, which the total weight sets."""
    rule, probabilities = FittingRule(), population.weights
    assert probabilities is not None

    def fit(clusters: float) -> Fits:
        batch = replace(population, weights=clusters * probabilities)
        return _fits(analysis, _fitter(analysis, batch, rule))

    fits = fit(_CLUSTERS)
    excess = np.fmax.reduce(fits.se[0], initial=0.0) * rule.tolerance / _ACCURACY
    if excess > 1:
        fits = fit(_CLUSTERS * min(excess, 100) ** 2)
    return _Found(fits, np.zeros(fits.estimate.shape[1]), True)


def _sampled(scenario: Scenario, analyses: list[Analysis], rows: int) -> list[_Found]:
    """The first replicates as one data set. Its error comes from the spread among its parts.

    A model's own standard errors would be wrong wherever the model or its integration is.
    """
    if _PARTS * scenario.rows > MOST_ROWS:
        raise GlmmsimError(
            f"The limit needs {_PARTS} copies of a data set of {scenario.rows:,} rows, and at most "
            f"{MOST_ROWS:,} rows. It does not depend on the number of clusters, so lower that."
        )
    copies = max(rows // (_PARTS * scenario.rows), 1)
    replicates = scenario.generate(1, _PARTS * copies)
    whole = replicates.pooled(analyses[0].coding)
    in_parts = replace(whole, starts=replicates.starts[::copies].copy())
    together, apart = (_fitter(analyses[0], batch, _SAMPLE_RULE) for batch in (whole, in_parts))
    return [
        _Found(_fits(analysis, together), _error(_fits(analysis, apart), analysis), False)
        for analysis in analyses
    ]


def _error(parts: Fits, analysis: Analysis) -> Floats:
    """Unknown where a part has no estimate, since the others are then a selected few."""
    if not parts.converged.all():
        return np.full(parts.estimate.shape[1], np.nan)
    # Near 0 it is a variance that settles at the usual rate, and an SD at the root of that.
    is_sd = np.array([kind is Kind.SD for kind in analysis.info.kinds])
    rate = np.where(is_sd & (parts.estimate == 0).any(axis=0), 0.25, 0.5)
    with np.errstate(invalid="ignore"):
        return parts.estimate.std(axis=0, ddof=1) / _PARTS**rate
