"""What each method did to reach its fits: its rule, its nodes and its time."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from glmmsim.analysis.uncertainty import ratio
from glmmsim.arrays import Ints
from glmmsim.fitting.methods import Integration
from glmmsim.records import MethodRecords


@dataclass(frozen=True)
class Effort:
    scenario: int
    method: str
    fits: int
    seconds: float
    integrations: frozenset[Integration]
    nodes: tuple[int, ...]
    """The different numbers of nodes among its converged fits, rising."""
    largest_change: float
    """The most that a benchmark's last rung changed, in a converged fit."""
    messages: Counter[str]

    @property
    def seconds_per_fit(self) -> float:
        return ratio(self.seconds, self.fits)


def _distinct(counts: Ints) -> list[int]:
    """Rising. For small whole numbers this is several times as quick as `np.unique`."""
    return np.flatnonzero(np.bincount(counts)).tolist()


def effort_of(scenario: int, method: MethodRecords) -> Effort:
    fits = method.fits
    changes = fits.change[fits.converged & ~np.isnan(fits.change)]
    return Effort(
        scenario=scenario,
        method=method.info.name,
        fits=len(fits),
        seconds=method.seconds,
        integrations=frozenset(map(Integration, _distinct(fits.integration))),
        nodes=tuple(_distinct(fits.nodes[fits.converged])),
        largest_change=float(changes.max()) if len(changes) else math.nan,
        messages=Counter(method.messages.values()),
    )
