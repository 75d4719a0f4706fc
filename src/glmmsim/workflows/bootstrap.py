"""Percentile intervals from the parametric bootstrap."""

import math
from dataclasses import dataclass

import numpy as np

from glmmsim.analysis.measures.convergence import Convergence, convergence_of
from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError
from glmmsim.fitted.single import SingleFit
from glmmsim.fitting.methods import Inference
from glmmsim.running.progress import Progress
from glmmsim.running.runner import run_plan
from glmmsim.study.plan import plan_from_keys
from glmmsim.workflows.study_from_fit import check_draws, study_keys


@dataclass(frozen=True)
class Bootstrap:
    lower: Floats
    upper: Floats
    refits: Convergence


def bootstrap(
    fit: SingleFit, alpha: float, replicates: int, seed: int, jobs: int | None, progress: Progress
) -> Bootstrap:
    """The limits are the estimates of rank ⌊(n + 1)α/2⌋ from each end, among the n that exist.

    A coefficient that separation sends to infinity counts as infinite: leaving those refits out
    would narrow the interval. Where most refits give no estimate there are no limits.
    """
    check_draws(replicates, seed)
    if not _rank(replicates, alpha):
        needed = math.ceil(2 / alpha - 1 - 1e-9)
        raise GlmmsimError(f"Limits at this level need at least {needed:,} bootstrap replicates.")
    names, columns = fit.model.parameters, np.flatnonzero(~fit.solved.missing[0])
    if not len(columns):
        raise GlmmsimError(f"The fit has no finite estimate to find limits for. {fit.cause}")
    keys = study_keys(fit, replicates, seed, Inference())
    plan = plan_from_keys(keys | {"assess": [names[column] for column in columns]})
    records = run_plan(plan, jobs=jobs, progress=progress).scenario(1)
    lower, upper = np.full((2, len(names)), np.nan)
    for column, estimates in zip(columns, records.methods[0].fits.estimate.T, strict=True):
        ordered = np.sort(estimates[~np.isnan(estimates)])
        if 2 * len(ordered) >= replicates and (rank := _rank(len(ordered), alpha)):
            lower[column], upper[column] = ordered[rank - 1], ordered[-rank]
    return Bootstrap(lower, upper, convergence_of(records)[0])


def _rank(count: int, alpha: float) -> int:
    return math.floor((count + 1) * alpha / 2 + 1e-9)
