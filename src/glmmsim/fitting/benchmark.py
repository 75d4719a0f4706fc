"""The benchmark: adaptive quadrature with more and more nodes, until more change nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.likelihood import Approximation, Likelihood
from glmmsim.fitting.maxima import put_maxima, take_maxima
from glmmsim.fitting.methods import FittingRule
from glmmsim.fitting.scales import estimates_at, latent_sd, snap_to_boundary
from glmmsim.kernels.optimiser import CONVERGED, Maxima


@dataclass(frozen=True)
class Solution:
    """What one method reached, with a row for each data set that it was given."""

    maxima: Maxima
    nodes: Ints
    change: Floats
    """The larger of the last rung's changes to the log likelihood and, in SEs, to an estimate."""


def climb_ladder(
    likelihood: Likelihood,
    fitting: FittingRule,
    numbers: Ints,
    start: Floats,
    rungs: tuple[int, ...],
    seen_enough: Callable[[Floats, Floats], Flags] | None = None,
) -> Solution:
    """Each rung starts from the one below, or from `start` where that one found no maximum.

    `seen_enough` can end a climb early, from the latent SDs of the last two rungs.
    """
    layout = likelihood.layout
    maxima = likelihood.maximise(Approximation(rungs[0]), fitting, numbers, start)
    snap_to_boundary(layout, maxima, fitting.tolerance)
    nodes = np.full(len(numbers), rungs[0])
    change = np.full(len(numbers), np.inf if len(rungs) > 1 else 0.0)
    rows = np.arange(len(numbers))
    for rung in rungs[1:]:
        below, own = take_maxima(maxima, rows), numbers[rows]
        sound = below.outcome == CONVERGED
        origin = np.where(sound[:, None], below.theta, start[rows])
        guess = np.where(sound[:, None, None], below.information, 10 * np.eye(layout.size))
        above = likelihood.maximise(Approximation(rung), fitting, own, origin, guess)
        snap_to_boundary(layout, above, fitting.tolerance)
        above.iterations[:] += below.iterations
        both = sound & (above.outcome == CONVERGED)
        change[rows] = np.where(both, _change(likelihood, own, below, above), np.inf)
        nodes[rows] = rung
        put_maxima(maxima, rows, above)
        sds = latent_sd(layout, below.theta), latent_sd(layout, above.theta)
        # More nodes cannot mend a search that has failed twice running at a modest SD.
        failing = ~sound & (above.outcome != CONVERGED) & (np.minimum(*sds) < 3)
        done = (change[rows] < fitting.benchmark_tolerance) | failing
        rows = rows[~(done | seen_enough(*sds)) if seen_enough else ~done]
        if not len(rows):
            break
    return Solution(maxima, nodes, change)


@np.errstate(all="ignore")
def _change(likelihood: Likelihood, numbers: Ints, below: Maxima, above: Maxima) -> Floats:
    old, new = (estimates_at(likelihood, numbers, maxima) for maxima in (below, above))
    moves = np.abs(new.values - old.values) / np.fmax(new.se, old.se)
    return np.fmax(np.abs(above.value - below.value), np.fmax.reduce(moves, axis=1, initial=0.0))
