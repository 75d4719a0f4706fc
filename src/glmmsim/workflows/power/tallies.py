"""Run trials on the study's replicate loop, and count their rejections."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmmsim.analysis.measures.uncertainty import Measure, rate_of
from glmmsim.arrays import Floats
from glmmsim.fitting.fits import Fits, Status
from glmmsim.fitting.methods import Integration
from glmmsim.running.runner import Runner
from glmmsim.running.store.work import WorkFolder
from glmmsim.study.plan import Plan
from glmmsim.workflows.power.hypothesis import Test, Trial
from glmmsim.workflows.power.search import Probe

NO_TEST = "no_test"
"""The cause of failure where a fit converged and has no p-value."""
# Where fewer replicates have an SE, it speaks for a selection of the fits and not for the design.
_SHARE_WITH_SE = 0.95


@dataclass(frozen=True, kw_only=True)
class Tally(Probe):
    """What one test did on the replicates of one scenario."""

    p_values: Floats
    """Rising. A failed fit has none, and an estimate against the true effect has 1."""
    failures: dict[str, int]
    """By cause, the commonest first."""
    boundary: int
    df: tuple[float, float, float]
    """The least, the median and the most."""
    integrations: frozenset[Integration]

    @property
    def rate_converged(self) -> Measure:
        return rate_of(self.rejections, len(self.p_values))

    def rate_below(self, threshold: float) -> Measure:
        return rate_of(np.searchsorted(self.p_values, threshold), self.attempts)

    def pooled(self, other: "Tally") -> "Tally":
        """With further replicates of the same test."""
        return replace(
            self,
            **self.counts_with(other),
            p_values=np.sort(np.concatenate([self.p_values, other.p_values])),
            failures=dict((Counter(self.failures) + Counter(other.failures)).most_common()),
            boundary=self.boundary + other.boundary,
        )


def tally_of(fits: Fits, test: Test) -> Tally:
    """A replicate counts if its test exists, whatever else its fit lacks."""
    tested = ~np.isnan(fits.p_value[:, 0])
    away, p_values = test.points_away(fits)[tested], fits.p_value[tested, 0]
    wrong_sign = int(np.count_nonzero(away & (p_values < test.alpha)))
    p_values = np.sort(np.where(away, 1.0, p_values))
    causes = Counter(
        {str(Status(code)) if code else NO_TEST: int(count)
        for code, count in enumerate(np.bincount(fits.status[~tested])) if count}
    )  # fmt: skip
    df = np.sort(fits.df[tested, 0]) if tested.any() else np.array([math.nan])
    se = fits.se[tested & np.isfinite(fits.se[:, 0]), 0]
    return Tally(
        attempts=len(fits),
        rejections=int(np.searchsorted(p_values, test.alpha)),
        failed=len(fits) - len(p_values),
        se=float(np.median(se)) if len(se) >= _SHARE_WITH_SE * len(fits) else math.nan,
        wrong_sign=wrong_sign,
        infinite=int(np.count_nonzero(tested & ~np.isfinite(fits.estimate[:, 0]))),
        p_values=p_values,
        failures=dict(causes.most_common()),
        boundary=int(np.count_nonzero(fits.boundary & tested)),
        df=(float(df[0]), float(df[len(df) // 2]), float(df[-1])),
        integrations=frozenset(map(Integration, np.unique(fits.integration).tolist())),
    )


class Simulator:
    """Runs nothing twice. Trials of the same data, as a grid of effects has under the null, share
    their replicates."""

    def __init__(self, plan: Plan, runner: Runner, work: WorkFolder | None) -> None:
        self._plan, self._runner, self._work = plan, runner, work
        self._tallies: dict[tuple[str, str, int], Tally] = {}
        self.versions: dict[str, str] = {}

    def tallies(self, trials: Sequence[Trial], replicates: int) -> list[Tally]:
        keys = [(trial.scenario.key, trial.test.key, replicates) for trial in trials]
        by_data: dict[str, dict[str, Trial]] = {}
        for key, trial in zip(keys, trials, strict=True):
            if key not in self._tallies:
                by_data.setdefault(trial.scenario.key, {})[trial.test.key] = trial
        if by_data:
            self._run([list(sharing.values()) for sharing in by_data.values()], replicates)
        return [self._tallies[key] for key in keys]

    def _run(self, groups: list[list[Trial]], replicates: int) -> None:
        scenarios = []
        for number, trials in enumerate(groups, 1):
            tests = tuple(
                replace(t.test, info=replace(t.test.info, name=t.test.key)) for t in trials
            )
            scenario = trials[0].scenario
            info = replace(scenario.info, number=number, methods=tuple(t.info for t in tests))
            scenarios.append(replace(scenario, info=info, analyses=tests))
        # A test needs none of the true values that a misspecified model's summary would.
        plan = replace(self._plan, replicates=replicates, scenarios=tuple(scenarios), refusal=None)
        source = self._runner.run(plan, self._work)
        self.versions |= source.info.versions
        for number, trials in enumerate(groups, 1):
            for trial, records in zip(trials, source.scenario(number).methods, strict=True):
                key = (trial.scenario.key, trial.test.key, replicates)
                self._tallies[key] = tally_of(records.fits, trial.test)
