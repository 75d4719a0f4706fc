"""Three separate answers to whether one fit can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glmmsim.analysis.findings import Finding, Tone, Topic
from glmmsim.analysis.verdicts import NEGLIGIBLE
from glmmsim.fitting.single import SingleFit
from glmmsim.records import RecordSource
from glmmsim.running.progress import Progress
from glmmsim.running.runner import run_plan
from glmmsim.study.plan import Plan
from glmmsim.workflows.check.answers import Answer, Remark, not_checked
from glmmsim.workflows.check.numerical import Numerical, affordable_fit, check_numerical
from glmmsim.workflows.check.recovery import Recovery, check_recovery
from glmmsim.workflows.check.stability import Stability, check_stability
from glmmsim.workflows.simulation import check_draws

# Seconds. The refits after recovery then take long enough to need a word.
_SLOW_FIT = 0.01


@dataclass(frozen=True)
class Checked:
    fit: SingleFit
    numerical: Numerical
    recovery: Recovery
    stability: Stability

    @property
    def answers(self) -> dict[str, Answer]:
        return {
            "Numerical": self.numerical.answer,
            "Recovery": self.recovery.answer,
            "Stability": self.stability.answer,
        }

    @property
    def findings(self) -> list[Finding]:
        """Each has its part and that part's verdict as its topic."""
        findings = [
            Finding(f"{part}: {answer.verdict}", *remark)
            for part, answer in self.answers.items()
            for remark in answer.remarks
        ]
        if not self.fit.converged:
            what = (
                "Some parameters have no estimate" if self.fit.has_estimates else "The fit failed"
            )
            headline = f"{what}: {self.fit.status}."
            findings.insert(0, Finding(Topic.FIRST, Tone.WARNING, headline, self.fit.cause))
        return findings


def check_fit(
    fit: SingleFit, replicates: int, seed: int, jobs: int | None, listener: Callable[[], Progress]
) -> Checked:
    """`listener` makes what hears the progress of each stage."""

    def run(plan: Plan) -> RecordSource:
        return run_plan(plan, jobs=jobs, progress=listener())

    check_draws(replicates, seed)
    if not np.isfinite(fit.fits.estimate).any():
        none = not_checked("There are no estimates to check.", "")
        return Checked(fit, Numerical(none), Recovery(none), Stability(none))
    repeated = affordable_fit(fit)
    recovery = check_recovery(repeated, replicates, seed, run)
    if recovery.summary and recovery.summary.efforts[0].seconds_per_fit > _SLOW_FIT:
        listener().note("Refitting by other methods, without each cluster and after small changes.")
    stability = check_stability(repeated, seed)
    if repeated is not fit:
        note = Remark(
            Tone.NOTE,
            f"The refits are by {repeated.method}.",
            f"The benchmark is slow here, and that method's fit is within {NEGLIGIBLE} "
            "standard errors of it.",
        )
        recovery = replace(recovery, answer=recovery.answer.adding(note))
        stability = replace(stability, answer=stability.answer.adding(note))
    return Checked(fit, check_numerical(fit), recovery, stability)
