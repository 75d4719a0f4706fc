"""The replicate loop: generate a stack of data sets, and fit them all by each method."""

import sys
from collections.abc import Sequence

import numpy as np

from glmmsim.arrays import Ints
from glmmsim.fitting.engine import Fitter
from glmmsim.fitting.methods import FittingRule, Method
from glmmsim.kernels.runtime.compile_events import preparations
from glmmsim.records import MethodRecords, ScenarioRecords
from glmmsim.running.clock import Stopwatch
from glmmsim.running.outside.fitters import fit_outside
from glmmsim.study.analyses.analysis import Analysis, by_model
from glmmsim.study.generate.replicates import Replicates
from glmmsim.study.scenario import Scenario
from glmmsim.threads import one_thread


def run_chunk(
    scenario: Scenario,
    first: int,
    count: int,
    rule: FittingRule,
    analyses: Sequence[Analysis] | None = None,
) -> ScenarioRecords:
    """Replicates `first` to `first + count - 1`, by all of the scenario's analyses unless told."""
    analyses = scenario.analyses if analyses is None else analyses
    replicates = scenario.generate(first, count)
    numbers = np.arange(first, first + count)
    records: dict[str, MethodRecords] = {}
    for sharing in by_model(analyses):
        before = loaded()
        fitted = _fit_model(sharing, replicates, numbers, rule)
        if loaded() != before:
            # That time included compiling or importing, and a new library ran on all its threads.
            fitted = _fit_model(sharing, replicates, numbers, rule)
        records |= fitted
    with one_thread():
        for analysis in analyses:
            if not isinstance(analysis.method, Method):
                records[analysis.info.name] = fit_outside(analysis, replicates, numbers, rule)
    methods = tuple(records[analysis.info.name] for analysis in analyses)
    return ScenarioRecords(scenario.info, methods, numbers, replicates.features)


def loaded() -> tuple[int, int]:
    """Changes whenever this process imports a module, or compiles or loads a kernel."""
    return len(sys.modules), preparations()


def _fit_model(
    analyses: Sequence[Analysis], replicates: Replicates, numbers: Ints, rule: FittingRule
) -> dict[str, MethodRecords]:
    """Fit one model by several methods. Each is charged for the preparation that they share."""
    coding, assess = analyses[0].coding, analyses[0].assess
    batch = replicates.batch(coding)
    records = {}
    with one_thread():
        watch = Stopwatch()
        fitter = Fitter(coding.model, batch, rule, assess)
        shared = watch.seconds()
        for analysis in analyses:
            watch = Stopwatch()
            fits = analysis.fit(fitter)
            seconds = shared + watch.seconds()
            records[analysis.info.name] = MethodRecords(analysis.info, numbers, fits, seconds)
    return records
