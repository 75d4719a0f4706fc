"""How well each method recovers the truth, among its converged fits."""

from dataclasses import dataclass

import numpy as np

from glmmsim.analysis.measures import UNPAIRED_MEASURES, Sample, relative_precision
from glmmsim.analysis.pairing import pairs_of, precision_reference
from glmmsim.analysis.uncertainty import Measure, can_judge
from glmmsim.model.parameters import Kind
from glmmsim.records import ScenarioRecords, StudyInfo


@dataclass(frozen=True)
class Performance:
    scenario: int
    method: str
    parameter: str
    kind: Kind
    truth: float
    confidence: float
    attempted: int
    nonfinite: int
    """Converged fits whose estimate is infinite or undefined, and so left out of the moments."""
    measures: dict[str, Measure]

    @property
    def is_judged(self) -> bool:
        """Whether enough of its fits converged for a verdict."""
        return can_judge(self["mean"].n, self.attempted)

    def __getitem__(self, measure: str) -> Measure:
        return self.measures[measure]


@np.errstate(over="ignore", invalid="ignore")
def performance_of(study: StudyInfo, scenario: ScenarioRecords) -> list[Performance]:
    results = []
    for method in scenario.methods:
        info, converged = method.info, method.fits.converged
        reference = precision_reference(study, scenario, method)
        precisions = {
            pairs.parameter: relative_precision(pairs.estimate, pairs.reference)
            for pairs in (pairs_of(method, reference) if reference else ())
        }
        for column, parameter in enumerate(info.parameters):
            sample = Sample(method, column, converged)
            measures = {measure.__name__: measure(sample) for measure in UNPAIRED_MEASURES}
            measures["relative_precision"] = precisions.get(parameter, Measure())
            results.append(
                Performance(
                    scenario=scenario.info.number,
                    method=info.name,
                    parameter=parameter,
                    kind=sample.kind,
                    truth=sample.truth,
                    confidence=info.inference.confidence,
                    attempted=sample.attempted,
                    nonfinite=sample.converged - sample.mean.n,
                    measures=measures,
                )
            )
    return results
