"""Each trial's power beside its type I error, and a remedy for a test that rejects too often."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from glmmsim.analysis.uncertainty import Measure, can_judge
from glmmsim.workflows.power.hypothesis import Trial
from glmmsim.workflows.power.tallies import Simulator, Tally

# With fewer false rejections expected than this, a simulated threshold is mostly noise.
_FEWEST_TO_CALIBRATE = 10


@dataclass(frozen=True)
class Estimate:
    trial: Trial
    power: Tally
    null: Tally
    remedy: "Estimate | None" = None
    """Where its test is inflated, another test of the same model that is not."""

    @property
    def level_is_known(self) -> bool:
        return _can_judge(self.null)

    @property
    def inflated(self) -> bool:
        return _is_inflated(self.trial, self.null)

    def calibrated(self) -> tuple[float, Measure] | None:
        """The threshold for p that gave the nominal type I error, and the power at it."""
        p_values = self.null.p_values
        allowed = int(self.trial.test.alpha * len(p_values))
        if allowed < _FEWEST_TO_CALIBRATE:
            return None
        return float(p_values[allowed]), self.power.rate_below(p_values[allowed])


def _can_judge(null: Tally) -> bool:
    return can_judge(len(null.p_values), null.attempts)


def _is_inflated(trial: Trial, null: Tally) -> bool:
    """Judged on the fits that converged, so that a few failures cannot hide it."""
    return _can_judge(null) and null.rate_converged.lower > trial.test.alpha


def estimate(simulator: Simulator, trials: Sequence[Trial], replicates: int) -> list[Estimate]:
    estimates = _with_nulls(simulator, trials, replicates)
    doubtful = {at: one.trial.alternatives() for at, one in enumerate(estimates) if one.inflated}
    remedies: dict[int, Trial] = {}
    while tried := {
        at: rest.pop(0) for at, rest in doubtful.items() if rest and at not in remedies
    }:
        nulls = simulator.tallies([trial.under_null() for trial in tried.values()], replicates)
        for (at, trial), null in zip(tried.items(), nulls, strict=True):
            if _can_judge(null) and not _is_inflated(trial, null):
                remedies[at] = trial
    found = _with_nulls(simulator, list(remedies.values()), replicates)
    for at, remedy in zip(remedies, found, strict=True):
        estimates[at] = replace(estimates[at], remedy=remedy)
    return estimates


def _with_nulls(simulator: Simulator, trials: Sequence[Trial], replicates: int) -> list[Estimate]:
    nulls = [trial.under_null() if trial.has_effect else trial for trial in trials]
    tallies = simulator.tallies([*trials, *nulls], replicates)
    return list(map(Estimate, trials, tallies, tallies[len(trials) :]))
