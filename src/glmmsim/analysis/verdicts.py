"""Whether each method's numerical error is negligible, as far as the replicates can tell."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.measures.attribution import Attribution
from glmmsim.analysis.measures.discrepancy import Discrepancy
from glmmsim.analysis.measures.uncertainty import Z_95, critical_z, ratio, replicates_to_settle
from glmmsim.analysis.rules import NEGLIGIBLE


class Grade(StrEnum):
    NEGLIGIBLE = "negligible"
    MATTERS = "matters"
    CLOSE = "undecided"
    TOO_FEW = "not judged"


@dataclass(frozen=True)
class MethodVerdict:
    """On one method in one scenario, over all of its parameters."""

    grade: Grade
    worst: Discrepancy
    """The largest of those that decide the grade."""
    largest: Discrepancy
    """Of all that were judged. One that is undecided can exceed one that clearly matters."""
    negligible: tuple[str, ...]
    """The parameters for which the error is negligible."""
    replicates_needed: float = math.nan
    """To settle a close call."""


def size(discrepancy: Discrepancy) -> float:
    """What methods are ranked by. All that lie below the benchmark's resolution tie at 0."""
    value = discrepancy.in_se.value
    return 0.0 if discrepancy.below_resolution or math.isnan(value) else value


def furthest(evidence: Evidence, differences: Sequence[Discrepancy]) -> Discrepancy:
    """A handful of pairs speaks only where nothing else does."""
    return max(list(filter(evidence.can_judge, differences)) or differences, key=size)


def grade_of(evidence: Evidence, one: Attribution, z: float) -> Grade:
    """`z` allows for the number of comparisons.

    Only an alarm needs it: a method passes only if every one of its comparisons does.
    """
    error = one.discrepancy.in_se
    if not evidence.can_judge(one.discrepancy):
        return Grade.TOO_FEW
    if one.discrepancy.below_resolution or error.upper < NEGLIGIBLE:
        return Grade.NEGLIGIBLE
    above = any(bound.value - z * bound.mcse > NEGLIGIBLE for bound in (error, one.capped_in_se))
    return Grade.MATTERS if above else Grade.CLOSE


def grades_of(evidence: Evidence) -> list[Grade]:
    """One for each of the evidence's discrepancies."""
    z = critical_z(len(evidence.attributions))
    return [grade_of(evidence, one, z) for one in evidence.attributions]


def verdicts_of(evidence: Evidence) -> dict[tuple[int, str], MethodVerdict]:
    """By scenario and method."""
    graded: dict[tuple[int, str], list[tuple[Grade, Discrepancy]]] = defaultdict(list)
    for grade, one in zip(grades_of(evidence), evidence.discrepancies, strict=True):
        graded[one.scenario, one.method].append((grade, one))
    z = critical_z(len(evidence.discrepancies))
    return {
        (one.scenario, one.method): _verdict(graded[one.scenario, one.method], one.attempted, z)
        for one in evidence.convergence
        if (one.scenario, one.method) in graded
    }


def _verdict(
    graded: Sequence[tuple[Grade, Discrepancy]], attempted: int, z: float
) -> MethodVerdict:
    grades = {grade for grade, _ in graded}
    order = (Grade.MATTERS, Grade.TOO_FEW, Grade.CLOSE, Grade.NEGLIGIBLE)
    deciding = next(grade for grade in order if grade in grades)
    worst = max((one for grade, one in graded if grade is deciding), key=size)
    fine = tuple(one.parameter for grade, one in graded if grade is Grade.NEGLIGIBLE)
    judged = (one for grade, one in graded if grade is not Grade.TOO_FEW)
    largest = max(judged, key=size, default=worst)
    if deciding is not Grade.CLOSE:
        return MethodVerdict(deciding, worst, largest, fine)
    gap = ratio(worst.in_se.value - NEGLIGIBLE, worst.in_se.mcse)
    needed = replicates_to_settle(attempted, gap, z if gap > 0 else Z_95)
    return MethodVerdict(deciding, worst, largest, fine, needed)
