"""The generator's loops over rows, for data sets that are stacked one after another.

Data set r is rows `starts[r]:starts[r + 1]`. Where a design array may be shared, it is stacked
too, or else is as long as one data set.
"""

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.kernels.runtime.compiling import entry

# An unsigned index spares Numba's test for a negative one.
_Index = np.uint64


@entry
def renumber(starts: Ints, codes: Ints, seen: Ints, dense: Ints, firsts: Ints) -> None:
    """Number each data set's codes from 0 as they first appear, whatever the others hold.

    `seen` has a -1 for each code. `firsts` gets the running total of distinct codes.
    """
    total = 0
    for r in range(len(starts) - 1):
        first = firsts[r] = total
        for row in range(_Index(starts[r]), _Index(starts[r + 1])):
            code = _Index(codes[row])
            if seen[code] < first:
                seen[code] = total
                total += 1
            dense[row] = seen[code] - first
    firsts[len(starts) - 1] = total


@entry
def add_effect(
    starts: Ints, before: Floats, column: Floats, clusters: Ints, firsts: Ints, effect: Floats,
    after: Floats,
) -> None:  # fmt: skip
    """η + z·b for one random effect b, whose values for data set r begin at `firsts[r]`.

    `before`, and the design (`column` and `clusters`), may each be shared.
    """
    for r in range(len(starts) - 1):
        start, first = _Index(starts[r]), _Index(firsts[r])
        design = start if len(clusters) == len(after) else _Index(0)
        source = start if len(before) == len(after) else _Index(0)
        for i in range(_Index(starts[r + 1] - starts[r])):
            drawn = effect[first + _Index(clusters[design + i])]
            after[start + i] = before[source + i] + column[design + i] * drawn


@entry
def allocate(
    starts: Ints, strata: Ints, firsts: Ints, uniforms: Floats, turns: Ints, slots: Ints,
    members: Ints, out: Ints,
) -> None:  # fmt: skip
    """Deal out turns[r], turns[r] + 1, ... to one stratum after another, shuffled within each.

    `strata` and `firsts` come from `renumber`. `slots` is zeroed work space, with two columns and
    a row for each stratum. The shuffle is Fisher and Yates's, from the inside out.
    """
    for r in range(len(starts) - 1):
        for unit in range(starts[r], starts[r + 1]):
            slots[firsts[r] + strata[unit], 1] += 1
        taken = 0
        for stratum in range(firsts[r], firsts[r + 1]):
            slots[stratum, 0] = taken
            taken += slots[stratum, 1]
            slots[stratum, 1] = 0
        for unit in range(starts[r], starts[r + 1]):
            stratum = firsts[r] + strata[unit]
            first, dealt = slots[stratum, 0], slots[stratum, 1]
            slots[stratum, 1] = dealt + 1
            members[starts[r] + first + dealt] = unit
            other = members[starts[r] + first + int(uniforms[unit] * (dealt + 1))]
            out[unit] = out[other]
            out[other] = turns[r] + first + dealt


@entry
def drop_later_rows(starts: Ints, subjects: Ints, left_in: Ints, observed: Flags) -> None:
    """After a subject's first unobserved row, none is observed. `left_in` has a -1 for each."""
    for r in range(len(starts) - 1):
        for row in range(_Index(starts[r]), _Index(starts[r + 1])):
            subject = _Index(subjects[row])
            stays = observed[row] & (left_in[subject] != r)
            left_in[subject] = -1 if stays else r
            observed[row] = stays


@entry
def tally(
    starts: Ints, response: Floats, highest: Floats, clusters: Ints, seen: Ints,
    totals: Floats, shares: Floats,
) -> None:  # fmt: skip
    """Each data set's total response, and its share of clusters all at 0 or all at the highest.

    `highest` has one value or one for each row, `clusters` may be shared, and `seen` is zeroed
    work space with a place for each cluster.
    """
    step = _Index(len(highest) > 1)
    for r in range(len(starts) - 1):
        start = _Index(starts[r])
        design = start if len(clusters) == len(response) else _Index(0)
        total = 0.0
        for i in range(_Index(starts[r + 1] - starts[r])):
            value = response[start + i]
            total += value
            inside = (value > 0) + 2 * (value < highest[(start + i) * step])
            seen[_Index(clusters[design + i])] |= inside
        present = extreme = 0
        for cluster in range(len(seen)):
            present += seen[cluster] != 0
            extreme += seen[cluster] == 1 or seen[cluster] == 2
            seen[cluster] = 0
        totals[r] = total
        shares[r] = extreme / present
