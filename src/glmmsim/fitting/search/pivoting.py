"""Another triangular Λ for the same covariance, in which a stalled search moves freely.

Where an earlier effect has almost no variance of its own, later rows of Λ can turn without changing
ΛΛ′. The maximum then lies at the end of a long curved ridge. Largest variance first, it does not.
"""

from collections.abc import Callable

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.fitting.search.maxima import put_maxima
from glmmsim.kernels.search.optimiser import ITERATION_LIMIT, Maxima

Climb = Callable[[Ints, Ints | slice, Floats, int, Floats | None], Maxima]
"""A search, given Λ's entries, which data sets, their θ, its most steps and any information."""

# A search has stalled after this many steps, and two more for each entry of Λ.
_PATIENCE = 16


def climb_with_pivoting(
    layout: ThetaLayout, climb: Climb, start: Floats, steps: int, information: Floats | None
) -> Maxima:
    """Searches that stall go on with the effects in a better order, and finish in their own."""
    patience = min(_PATIENCE + 2 * len(layout.entries), steps)
    maxima = climb(layout.entries, slice(None), start, patience, information)
    stalled, half = np.flatnonzero(maxima.outcome == ITERATION_LIMIT), (steps - patience) // 2
    if not (len(stalled) and half):
        return maxima
    crosses, theta = _pivoted(layout, maxima.theta[stalled])
    taken = maxima.iterations[stalled]
    for kind in np.unique(crosses, axis=0):
        own = (crosses == kind).all(axis=1)
        entries = np.where(kind[:, None], layout.entries[:, ::-1], layout.entries)
        found = climb(entries, stalled[own], theta[own], half, None)
        theta[own] = _unpivoted(layout, entries, found.theta)
        taken[own] += found.iterations
    put_maxima(maxima, stalled, climb(layout.entries, stalled, theta, half, None))
    maxima.iterations[stalled] += taken
    return maxima


def _pivoted(layout: ThetaLayout, theta: Floats) -> tuple[Flags, Floats]:
    """Which of `layout.entries` move across Λ's diagonal, and θ for the entries that result."""
    root = layout.root(theta)
    left, turned = root @ root.transpose(0, 2, 1), np.zeros(root.shape)
    each, turn = np.arange(len(root)), np.full(root.shape[:2], layout.effects)
    for step in range(layout.effects):
        waiting = turn > step
        chosen = np.where(waiting, left.diagonal(0, 1, 2), -1.0).argmax(axis=1)
        pivot = np.sqrt(np.maximum(left[each, chosen, chosen], 1e-12))
        turned[each, :, chosen] = column = left[each, chosen] * waiting / pivot[:, None]
        left -= column[:, :, None] * column[:, None, :]
        turn[each, chosen] = step
    rows, columns = layout.entries.T
    crosses, theta = turn[:, rows] < turn[:, columns], theta.copy()
    theta[:, layout.covariances] = np.where(
        crosses, turned[:, columns, rows], turned[:, rows, columns]
    )
    return crosses, theta


def _unpivoted(layout: ThetaLayout, entries: Ints, theta: Floats) -> Floats:
    """θ for the layout's own entries."""
    upper = np.linalg.qr(layout.root(theta, entries).transpose(0, 2, 1)).R
    theta = theta.copy()
    theta[:, layout.covariances] = upper[:, layout.entries[:, 1], layout.entries[:, 0]]
    return theta
