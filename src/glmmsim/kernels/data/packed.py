"""The layout of packed data, which every kernel reads.

A data set is a run of blocks, a block a run of slots, and a slot one row for each lane. Under one
grouping factor, each lane of a block is a cluster, and blocks come longest first. Otherwise rows
simply fill the lanes. Unused lanes are padding, all zeros.
"""

from typing import NamedTuple

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.runtime.compiling import inlined, inner
from glmmsim.kernels.runtime.views import View, lanes_of, part, view_of

# A slot's columns. The fixed effects' columns follow, then the random effects', then one column
# of cluster numbers for each grouping factor.
RESPONSE, COUNT, WEIGHT, OFFSET, FIRST_FIXED = range(5)

# The columns of `Packed.sets`. The number of clusters of each grouping factor follows.
FIRST_SLOT, FIRST_BLOCK, BLOCKS, FIRST_TALLY, TALLIES, FIRST_PATTERN, FIRST_LEVELS = range(7)


class Packed(NamedTuple):
    """All the data sets of a batch."""

    rows: Floats
    """Shape (slots, columns, lanes). WEIGHT is how many identical clusters a lane stands for."""
    blocks: Ints
    """For each data set, where each of its blocks starts, and where the last one ends."""
    sets: Ints
    """A row for each data set."""
    tally: Floats
    """What `constants` reads."""
    magnitudes: Floats
    """For each data set, the size of terms that cancel in its log likelihood and so round it."""
    pattern: Ints
    """What `sparse_pattern` has worked out for each data set."""
    entries: Ints
    """The row and column of Λ that each covariance parameter fills."""
    factor_starts: Ints
    """Factor f has the random effects `factor_starts[f]:factor_starts[f + 1]`."""
    fixed: int
    trailing: int = 0
    """How many columns follow the cluster numbers, for `predictors`."""


@inner
def largest_sizes(packed: Packed) -> tuple[int, int]:
    """The most slots of any data set, and the most clusters of any factor, at least 1."""
    slots = clusters = 1
    for r in range(len(packed.sets)):
        slots = max(slots, rows_of(packed, r)[1])
        for f in range(len(packed.factor_starts) - 1):
            clusters = max(clusters, view_of(packed.sets)[r, FIRST_LEVELS + f])
    return slots, clusters


@inlined
def rows_of(packed: Packed, number: int) -> tuple[View, int]:
    """One data set's rows, and how many slots it has."""
    where = part(view_of(packed.sets), number, 0)
    slots = view_of(packed.blocks)[where[FIRST_BLOCK] + where[BLOCKS]]
    return part(lanes_of(packed.rows), where[FIRST_SLOT], 0), slots
