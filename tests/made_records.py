"""Records with known answers, made without fitting anything."""

import numpy as np

from glmmsim.fitting.fits import Fits, Status
from glmmsim.fitting.methods import FittingRule, Inference, Integration, Method, parse_method
from glmmsim.model.parameters import Kind
from glmmsim.records import MethodInfo, MethodRecords, ScenarioInfo, ScenarioRecords, StudyInfo

SE = 0.2
Z = 1.959963984540054


class Source:
    def __init__(self, info, scenarios, complete=True):
        self.info, self.complete, self._scenarios = info, complete, scenarios

    def scenario(self, number):
        return self._scenarios[number - 1]


def method(
    rule,
    estimate,
    *,
    name=None,
    se=SE,
    truth=0.8,
    parameter="x",
    kind=Kind.FIXED,
    failed=(),
    boundary=(),
    replicate=None,
    seconds=1.0,
    model="same",
    family="binomial",
):
    """One parameter with Wald intervals. A boundary fit has an estimate of 0 and no interval."""
    estimate = np.array(estimate, dtype=float)[:, None]
    count = len(estimate)
    se = np.broadcast_to(np.reshape(se, (-1, 1)), estimate.shape).astype(float)
    status, on_boundary = np.zeros(count, dtype=np.int64), np.zeros(count, dtype=bool)
    failed, boundary = list(failed), list(boundary)
    status[failed], estimate[failed], se[failed] = Status.SEPARATION, np.nan, np.nan
    on_boundary[boundary], estimate[boundary], se[boundary] = True, 0.0, np.nan
    is_outside = rule.startswith(("python", "lme4"))
    parsed = Method(Integration.OUTSIDE) if is_outside else parse_method(rule)
    verified = parsed.integration is Integration.BENCHMARK
    fits = Fits(
        status=status,
        boundary=on_boundary,
        llf=np.zeros(count),
        integration=np.full(count, parsed.integration),
        nodes=np.full(count, 21 if verified else parsed.nodes),
        points=np.zeros(count, dtype=np.int64),
        change=np.full(count, 3e-7 if verified else np.nan),
        iterations=np.full(count, 5),
        estimate=estimate,
        se=se,
        df=np.full_like(se, np.inf),
        lower=estimate - Z * se,
        upper=estimate + Z * se,
        p_value=np.full_like(se, np.nan),
    )
    info = MethodInfo(
        name=name or rule,
        method=rule,
        formula="y ~ x + (1 | cluster)",
        family=family,
        link="logit",
        inference=Inference(),
        parameters=(parameter,),
        kinds=(kind,),
        truth=(truth,),
        model_key=model,
    )
    ids = np.arange(1, count + 1) if replicate is None else np.array(replicate)
    return MethodRecords(info, ids, fits, seconds)


def study(*scenarios, title="A made study", features=None, varied=None, complete=True):
    """Each scenario is a list of methods."""
    records = []
    for number, methods in enumerate(scenarios, start=1):
        info = ScenarioInfo(
            number=number,
            name="",
            varied=varied[number - 1] if varied else {},
            content={},
            description={"Design": "100 clusters of 4."},
            methods=tuple(one.info for one in methods),
        )
        replicate = np.unique(np.concatenate([one.replicate for one in methods]))
        records.append(ScenarioRecords(info, tuple(methods), replicate, features or {}))
    info = StudyInfo(
        title=title,
        seed=1,
        replicates=max(len(one.replicate) for one in records),
        rule=FittingRule(),
        scenarios=tuple(one.info for one in records),
        versions={"glmmsim": "0.1.0"},
        study_file="my study.toml",
    )
    return Source(info, records, complete)


def unbiased(count, seed=1, truth=0.8):
    return np.random.default_rng(seed).normal(truth, SE, count)


def integration_study(count, laplace_error, *, seed=1, failed=(), **keys):
    """Laplace lies `laplace_error` SEs below the benchmark, and agq:5 next to it."""
    exact = unbiased(count, seed)
    wobble = np.random.default_rng(seed + 1000).normal(1, 0.3, count)
    methods = [
        method("laplace", exact - laplace_error * SE * wobble, failed=failed, seconds=1),
        method("agq:5", exact - 0.001 * SE * wobble, failed=failed, seconds=2),
        method("benchmark", exact, failed=failed, seconds=8),
    ]
    return study(methods, **keys)
