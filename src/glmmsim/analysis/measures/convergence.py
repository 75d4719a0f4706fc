"""How often each method converges, and why it does not."""

from dataclasses import dataclass

import numpy as np

from glmmsim.analysis.measures.uncertainty import Measure, rate_of
from glmmsim.fitting.fits import Status
from glmmsim.records import ScenarioRecords

FAILURES = tuple(status for status in Status if status is not Status.CONVERGED)


@dataclass(frozen=True)
class Convergence:
    scenario: int
    method: str
    attempted: int
    converged: int
    boundary: int
    """Converged fits that lie on a boundary. They are not failures."""
    failures: dict[Status, int]

    @property
    def failed(self) -> int:
        return self.attempted - self.converged

    @property
    def mostly_failed(self) -> bool:
        return self.failed > self.converged

    @property
    def rate(self) -> Measure:
        return rate_of(self.converged, self.attempted)

    @property
    def boundary_rate(self) -> Measure:
        return rate_of(self.boundary, self.converged)


def convergence_of(scenario: ScenarioRecords) -> list[Convergence]:
    results = []
    for method in scenario.methods:
        fits = method.fits
        counts = np.bincount(fits.status, minlength=len(Status)).tolist()
        results.append(
            Convergence(
                scenario=scenario.info.number,
                method=method.info.name,
                attempted=len(fits),
                converged=counts[Status.CONVERGED],
                boundary=int(np.count_nonzero(fits.boundary & fits.converged)),
                failures={status: counts[status] for status in FAILURES if counts[status]},
            )
        )
    return results
