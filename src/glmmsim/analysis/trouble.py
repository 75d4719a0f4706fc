"""Which replicates go wrong, and what sets their data apart."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from glmmsim.analysis.discrepancy import Discrepancy
from glmmsim.analysis.pairing import Pairs
from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.fits import Status
from glmmsim.records import ScenarioRecords

LARGEST_SHARE = 0.05
_FEWEST_COMPARED = 10
_LISTED = 5


class Problem(StrEnum):
    FAILURE = "a failed fit"
    BOUNDARY = "a boundary fit"
    DISCREPANCY = "the largest discrepancies"


@dataclass(frozen=True)
class Contrast:
    """One feature's mean in the replicates that have a problem, and in the others."""

    problem: Problem
    feature: str
    count: int
    affected: float
    others: float
    z: float
    """From the feature's ranks. 0 where there are too few replicates to compare."""


@dataclass(frozen=True)
class Case:
    """A replicate that is worth replaying: a failed fit, or else a large discrepancy."""

    scenario: int
    replicate: int
    method: str
    status: Status = Status.CONVERGED
    parameter: str = ""
    estimate: float = math.nan
    reference: float = math.nan
    in_se: float = math.nan


@dataclass(frozen=True)
class Trouble:
    scenario: int
    contrasts: tuple[Contrast, ...]
    cases: tuple[Case, ...]


class TroubleFinder:
    """Takes a scenario's pairs one at a time, so that they need not all be held at once."""

    def __init__(self, scenario: ScenarioRecords) -> None:
        self._scenario = scenario
        self._largest = np.zeros(len(scenario.replicate))
        self._cases: list[Case] = []

    def add(self, discrepancy: Discrepancy, pairs: Pairs) -> None:
        unit = discrepancy.typical_se.value
        if discrepancy.below_resolution or not unit > 0:
            return
        in_se = np.abs(pairs.estimate - pairs.reference) / unit
        rows = self._rows(pairs.replicate)
        self._largest[rows] = np.maximum(self._largest[rows], in_se)
        listed = min(_LISTED, len(in_se))
        self._cases += [
            Case(
                scenario=discrepancy.scenario,
                replicate=int(pairs.replicate[row]),
                method=discrepancy.method,
                parameter=pairs.parameter,
                estimate=float(pairs.estimate[row]),
                reference=float(pairs.reference[row]),
                in_se=float(in_se[row]),
            )
            for row in np.argpartition(in_se, -listed)[-listed:]
            if in_se[row] > 0
        ]

    def result(self) -> Trouble:
        problems = {problem: rows for problem, rows in self._problems().items() if rows.any()}
        contrasts = [
            contrast
            for feature, values in self._scenario.features.items()
            for contrast in _contrasts(feature, values, problems)
        ]
        worst: dict[int, Case] = {}
        for case in sorted(self._cases, key=lambda case: (-case.in_se, case.replicate)):
            worst.setdefault(case.replicate, case)
        cases = (*self._first_failures(), *list(worst.values())[:_LISTED])
        return Trouble(self._scenario.info.number, tuple(contrasts), cases)

    def _rows(self, replicates: Ints) -> Ints:
        return np.searchsorted(self._scenario.replicate, replicates)

    def _problems(self) -> dict[Problem, Flags]:
        problems = {problem: np.zeros(len(self._largest), dtype=bool) for problem in Problem}
        for method in self._scenario.methods:
            converged = method.fits.converged
            problems[Problem.FAILURE][self._rows(method.replicate[~converged])] = True
            on_boundary = method.replicate[converged & method.fits.boundary]
            problems[Problem.BOUNDARY][self._rows(on_boundary)] = True
        if self._largest.any():
            cut_off = np.quantile(self._largest, 1 - LARGEST_SHARE)
            problems[Problem.DISCREPANCY] = self._largest > cut_off
        return problems

    def _first_failures(self) -> list[Case]:
        """Two replicates for each cause of failure."""
        found: dict[Status, dict[int, Case]] = {}
        for method in self._scenario.methods:
            statuses = method.fits.status
            for status in map(Status, np.unique(statuses[~method.fits.converged])):
                for replicate in method.replicate[statuses == status][:2].tolist():
                    case = Case(self._scenario.info.number, replicate, method.info.name, status)
                    found.setdefault(status, {}).setdefault(replicate, case)
        return [case for cases in found.values() for case in list(cases.values())[:2]]


def _contrasts(feature: str, values: Floats, problems: dict[Problem, Flags]) -> list[Contrast]:
    """Wilcoxon's rank-sum statistic, since features such as counts of events are skewed."""
    known = np.isfinite(values)
    values = values[known]
    if not problems or len(values) == 0 or values.min() == values.max():
        return []
    _, level, ties = np.unique(values, return_inverse=True, return_counts=True)
    n = len(values)
    centred_ranks = (np.cumsum(ties) - (ties + n) / 2)[level]
    spread = float(centred_ranks.std(ddof=1))
    contrasts = []
    for problem, rows in problems.items():
        affected = rows[known]
        count = int(np.count_nonzero(affected))
        if 0 < count < n:
            z = float(centred_ranks[affected].sum()) / (spread * math.sqrt(count * (n - count) / n))
            means = float(values[affected].mean()), float(values[~affected].mean())
            enough = min(count, n - count) >= _FEWEST_COMPARED
            contrasts.append(Contrast(problem, feature, count, *means, z if enough else 0.0))
    return contrasts
