"""How far different estimators lie apart. Neither is in error for that, so there is no verdict."""

from collections.abc import Iterator

from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.findings.finding import Finding, Tone, Topic
from glmmsim.analysis.verdicts import size
from glmmsim.analysis.wording import figure, listed, with_error


def agreement_findings(evidence: Evidence) -> Iterator[Finding]:
    apart = [one for one in evidence.differences if size(one) > 0]
    for reference in dict.fromkeys(one.reference for one in apart):
        own = [one for one in apart if one.reference == reference]
        # A handful of pairs speaks only where nothing else does.
        judged = [one for one in own if evidence.can_judge(one)]
        furthest = max(judged or own, key=size)
        detail = (
            f"That is {with_error(furthest.rmse, label='MC SE ')}, for {furthest.parameter} with "
            f"{furthest.method}{evidence.where(furthest.scenario)}, on the same "
            f"{furthest.rmse.n:,} replicates. The mean difference there is "
            f"{with_error(furthest.mean)}."
        )
        if not evidence.is_outside:
            detail += " Different estimators need not agree: judge each by its bias and coverage."
        yield Finding(
            Topic.AGREEMENT,
            Tone.NOTE,
            f"Estimates by {listed(one.method for one in own)} differ from those of {reference} by "
            f"up to {figure(size(furthest), 2)} standard errors, as a root mean square.",
            detail,
        )
