"""A study's answers in plain sentences, each no stronger than its Monte Carlo error allows."""

from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.findings.agreement import agreement_findings
from glmmsim.analysis.findings.failures import failure_findings, warnings_first
from glmmsim.analysis.findings.finding import Finding, Tone, Topic
from glmmsim.analysis.findings.numerical import numerical_findings
from glmmsim.analysis.findings.statistical import statistical_findings

__all__ = ["Finding", "Tone", "Topic", "findings_of"]


def findings_of(evidence: Evidence) -> tuple[Finding, ...]:
    """In the order of reading: what undermines all the rest comes first."""
    verdicts = (numerical_findings, agreement_findings, statistical_findings)
    parts = (warnings_first, *(() if evidence.mostly_failed else verdicts), failure_findings)
    return tuple(finding for part in parts for finding in part(evidence))
