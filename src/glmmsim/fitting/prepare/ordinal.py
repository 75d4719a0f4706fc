"""An ordinal response as binary rows.

A category that no row has gets a probability of 0, which is a maximum on the boundary. The two
thresholds around it are then equal, and one beyond the last row is infinite.
"""

from dataclasses import replace

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.kernels.data.packed import Packed
from glmmsim.model.batch import Batch
from glmmsim.model.columns import repeated


def count_categories(layout: ThetaLayout, batch: Batch) -> Floats:
    """A row for each data set. It has no columns unless the model is ordinal."""
    count, width = len(batch), len(layout.model.categories)
    if not width:
        return np.zeros((count, 0))
    cells = np.repeat(np.arange(count) * width, np.diff(batch.starts))
    cells += batch.response.astype(np.int64)
    weights = repeated(batch.auxiliary[-1], len(cells)) if layout.model.weighted else batch.weights
    return np.bincount(cells, weights, count * width).reshape(count, width).astype(float)


def infinite_ends(categories: Floats) -> Floats:
    """For each threshold, −1 if no row lies below it, +1 if none lies above it, and else 0."""
    below = np.cumsum(categories > 0, axis=1)
    return 1.0 * (below[:, :-1] == below[:, -1:]) - (below[:, :-1] == 0)


def columns_of(categories: Floats) -> Ints:
    """For each finite threshold, the first that equals it, whose column serves them all."""
    own = np.arange(categories.shape[1] - 1)
    stands = (categories[:, :-1] > 0) | (infinite_ends(categories) != 0)
    return np.maximum.accumulate(np.where(stands, own, 0), axis=1)


def as_binary(batch: Batch, categories: Floats, gaps: int) -> Batch:
    """A row is an event at the threshold below its category, and none at the one above.

    The thresholds' columns come before the fixed effects'. With `gaps`, the first auxiliary columns
    mark the category that has the next rows above the threshold, unless that is the last.
    """
    owner = np.repeat(np.arange(len(batch)), np.diff(batch.starts))
    finite = np.pad(infinite_ends(categories) == 0, ((0, 0), (1, 1)))
    category = batch.response.astype(np.int64)
    sides = np.column_stack([finite[owner, category], finite[owner, category + 1]])
    source, above = np.nonzero(sides)
    column = columns_of(categories)[owner[source], category[source] - 1 + above]
    crossed = column == np.arange(categories.shape[1] - 1)[:, None]
    rows = batch.rows(source, np.searchsorted(source, batch.starts))
    fixed = np.vstack([-1.0 * crossed, rows.fixed])
    rows = replace(rows, response=np.where(above, 0.0, 1.0), fixed=fixed)
    if not gaps:
        return rows
    filled = np.where(categories[:, 1:] > 0, np.arange(gaps + 1), gaps)
    following = np.minimum.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
    marks = following[owner[source], column] == np.arange(gaps)[:, None]
    return replace(rows, auxiliary=np.vstack([marks, rows.auxiliary], dtype=float))


def with_gaps(packed: Packed, gaps: int, theta: Floats) -> Floats:
    """Each data set's θ, followed by each 1/gap as `kernels.families.gaps` works it out."""
    if not gaps:
        return theta
    tally = packed.tally.reshape(len(theta), gaps, -1)
    widths = (tally[:, :, 1 : 1 + packed.fixed] * theta[:, None, : packed.fixed]).sum(axis=2)
    return np.hstack([theta, 1 / np.where((tally[:, :, 0] > 0) & (widths > 0), widths, np.inf)])
