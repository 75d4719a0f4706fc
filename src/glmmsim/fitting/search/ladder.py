"""The benchmark: adaptive quadrature with more and more nodes, until more change nothing."""

from collections.abc import Callable

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.methods import FittingRule
from glmmsim.fitting.search.likelihood import Likelihood
from glmmsim.fitting.search.maxima import SearchResult, put_maxima, take_maxima
from glmmsim.fitting.search.natural_scale import (
    effect_map,
    estimates_at,
    latent_sd,
    snap_to_boundary,
)
from glmmsim.fitting.search.ridges import variances_of
from glmmsim.fitting.search.rules import Approximation
from glmmsim.kernels.search.optimiser import CONVERGED, Maxima

# Rows times points, past which a rung takes a good part of a second.
_DEAR = 2e7


def climb_ladder(
    likelihood: Likelihood,
    fitting: FittingRule,
    numbers: Ints,
    start: Floats,
    rungs: tuple[int, ...],
    seen_enough: Callable[[Floats, Floats], Flags] | None = None,
    tolerated: float = 0.0,
) -> SearchResult:
    """Each rung starts from the one below, or from `start` where that one found no maximum.

    `seen_enough` can end a climb early, from the latent SDs of the last two rungs. With a move
    that is `tolerated`, a fit that makes no more at the top is verified too, and any other goes on
    to the structure's reserve of rungs. A dear rung that changes no more is the last.
    """
    layout = likelihood.layout
    maxima = likelihood.maximise(Approximation(rungs[0]), fitting, numbers, start)
    snap_to_boundary(layout, maxima, fitting.tolerance)
    nodes = np.full(len(numbers), rungs[0])
    change = np.full(len(numbers), np.inf if len(rungs) > 1 else 0.0)
    rows, move = np.arange(len(numbers)), change.copy()
    for rung in rungs[1:] + likelihood.structure.reserve * bool(tolerated):
        below, own = take_maxima(maxima, rows), numbers[rows]
        sound = below.outcome == CONVERGED
        origin = np.where(sound[:, None], below.theta, start[rows])
        guess = np.where(sound[:, None, None], below.information, 10 * np.eye(layout.size))
        above = likelihood.maximise(Approximation(rung), fitting, own, origin, guess)
        snap_to_boundary(layout, above, fitting.tolerance)
        above.iterations[:] += below.iterations
        both = sound & (above.outcome == CONVERGED)
        move[rows] = np.where(both, _largest_move(likelihood, own, below, above), np.inf)
        change[rows] = np.fmax(move[rows], np.abs(above.value - below.value))
        nodes[rows] = rung
        put_maxima(maxima, rows, above)
        sds = latent_sd(layout, below.theta), latent_sd(layout, above.theta)
        # More nodes cannot mend a search that has failed twice running at a modest SD.
        failing = ~sound & (above.outcome != CONVERGED) & (np.minimum(*sds) < 3)
        done = (change[rows] < fitting.benchmark_tolerance) | failing
        dear = likelihood.packing.rows[own] * rung ** (likelihood.structure.dimensions or 0) > _DEAR
        done |= dear & (change[rows] < tolerated)
        if rung >= rungs[-1]:
            done |= move[rows] < tolerated
        rows = rows[~(done | seen_enough(*sds)) if seen_enough else ~done]
        if not len(rows):
            break
    verified = (change < fitting.benchmark_tolerance) | (move < tolerated)
    return SearchResult.of(maxima)._replace(nodes=nodes, change=change, verified=verified)


@np.errstate(all="ignore")
def _largest_move(likelihood: Likelihood, numbers: Ints, below: Maxima, above: Maxima) -> Floats:
    old, new = (estimates_at(likelihood, numbers, maxima) for maxima in (below, above))
    moves = np.abs(new.values - old.values) / np.fmax(new.se, old.se)
    layout = likelihood.layout
    if ridges := likelihood.ridges.get(False):
        hidden = np.zeros(moves.shape, dtype=bool)
        hidden[:, variances_of(layout)] = ridges.hidden(numbers, effect_map(likelihood, numbers))
        moves[hidden[:, layout.order]] = 0.0
    return np.fmax.reduce(moves, axis=1, initial=0.0)
