"""Another triangular Λ for the same covariance, in which a stalled search moves freely.

Where an earlier effect has almost no variance of its own, later rows of Λ can turn without changing
ΛΛ′. The maximum then lies at the end of a long curved ridge. Largest variance first, it does not.
"""

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.layout import Layout


def pivoted(layout: Layout, theta: Floats) -> tuple[Flags, Floats]:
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


def entries_for(layout: Layout, crosses: Flags) -> Ints:
    return np.where(crosses[:, None], layout.entries[:, ::-1], layout.entries)


def unpivoted(layout: Layout, entries: Ints, theta: Floats) -> Floats:
    """θ for the layout's own entries."""
    lower = np.linalg.qr(layout.root(theta, entries).transpose(0, 2, 1), mode="r").transpose(
        0, 2, 1
    )
    theta = theta.copy()
    theta[:, layout.covariances] = lower[:, layout.entries[:, 0], layout.entries[:, 1]]
    return theta
