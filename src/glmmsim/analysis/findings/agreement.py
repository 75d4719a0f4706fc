"""How far different estimators lie apart. Neither is in error for that, so there is no verdict."""

from collections.abc import Iterator

from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.findings.finding import Finding, Tone, Topic
from glmmsim.analysis.verdicts import furthest, size
from glmmsim.analysis.wording import figure, listed, with_error


def agreement_findings(evidence: Evidence) -> Iterator[Finding]:
    apart = [one for one in evidence.differences if size(one) > 0]
    for reference in dict.fromkeys(one.reference for one in apart):
        own = [one for one in apart if one.reference == reference]
        worst = furthest(evidence, own)
        detail = (
            f"That is {with_error(worst.rmse, label='MC SE ')}, for {worst.parameter} with "
            f"{worst.method}{evidence.where(worst.scenario)}, on the same "
            f"{worst.rmse.n:,} replicates. The mean difference there is "
            f"{with_error(worst.mean)}."
        )
        if not evidence.is_outside:
            detail += " Different estimators need not agree: judge each by its bias and coverage."
        yield Finding(
            Topic.AGREEMENT,
            Tone.NOTE,
            f"Estimates by {listed(one.method for one in own)} differ from those of {reference} by "
            f"up to {figure(size(worst), 2)} standard errors, as a root mean square.",
            detail,
        )
