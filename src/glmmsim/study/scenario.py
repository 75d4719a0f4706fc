"""One point of a study: a generator, and the analyses of what it generates."""

from dataclasses import dataclass

from glmmsim.records import ScenarioInfo
from glmmsim.study.analysis import Analysis
from glmmsim.study.replicates import Replicates


@dataclass(frozen=True)
class Scenario:
    info: ScenarioInfo
    key: str
    """A digest of all that decides its data, but for the seed."""
    rows: int
    """How many rows a typical data set has."""
    analyses: tuple[Analysis, ...]

    def generate(self, first: int, count: int) -> Replicates:
        raise NotImplementedError
