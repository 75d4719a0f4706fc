"""Make packed columns orthonormal, so that no fit depends on a covariate's units or origin."""

import math

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.compiling import entry, inner
from glmmsim.kernels.dense import add_scaled
from glmmsim.kernels.lanes import splat, total, where
from glmmsim.kernels.rows import (
    COUNT,
    FIRST_FIXED,
    OFFSET,
    RESPONSE,
    WEIGHT,
    Packed,
    rows_of,
)
from glmmsim.kernels.views import View, cell, clear, lanes_of, part, reshaped, view_of

# A column is aliased if the others leave this share of its SD, or only the rounding of its size.
_ALIASED, _ROUNDING = 1e-7, 1e-13

# The columns of `summary`: a column's RMS as it came and after the earlier ones are taken out (0 if
# it is aliased), then its standardised form's mean and mean product with the offset.
SIZE, SCALE, MEAN, WITH_OFFSET = range(4)
# The columns of `totals`.
TOTAL_COUNT, TOTAL_RESPONSE, UNIT = range(3)


@inner
def _project(
    rows: View, slots: int, count: float, column: int, first: int, earlier: int, sums: View
) -> tuple[float, float, float]:
    """Take the shares in row 0 of `sums` of some earlier columns from one, and find its new shares.

    Also returns its mean, its mean square and its mean product with the offset.
    """
    mean = square = with_offset = splat(0.0)
    clear(part(sums, 1, 0), earlier)
    for j in range(slots):
        value = rows[j, column]
        for k in range(earlier):
            value -= sums[0, k] * rows[j, first + k]
        rows[j, column] = value
        weighted = rows[j, WEIGHT] * rows[j, COUNT] * value
        for k in range(earlier):
            sums[1, k] += weighted * rows[j, first + k]
        mean += weighted
        square += weighted * value
        with_offset += weighted * rows[j, OFFSET]
    for k in range(earlier):
        sums[0, k] = total(sums[1, k]) / count
    return total(mean) / count, total(square) / count, total(with_offset) / count


@inner
def _orthonormalise(
    rows: View, slots: int, count: float, run: View, basis: View, summary: View, sums: View
) -> None:
    """Gram-Schmidt, twice over, on the columns `range(run[0], run[1], run[2])`."""
    for c in range(run[0], run[1], run[2]):
        column, low, earlier = FIRST_FIXED + c, min(run[0], c + 1), abs(c - run[0])
        combination, width = part(basis, c, 0), max(run[0], c) + 1
        combination[c] = 1.0
        clear(sums, earlier)
        mean, square, with_offset = _project(
            rows, slots, count, column, FIRST_FIXED + low, earlier, sums
        )
        size, spread = math.sqrt(square), math.sqrt(abs(square - mean * mean))
        for _ in range(2 if earlier else 0):
            for k in range(earlier):
                if summary[low + k, SCALE] > 0.0:
                    add_scaled(combination, -cell(sums, 0, k), part(basis, low + k, 0), width)
            mean, square, with_offset = _project(
                rows, slots, count, column, FIRST_FIXED + low, earlier, sums
            )
        scale = math.sqrt(square)
        stands = scale > max(_ALIASED * spread, _ROUNDING * size)
        shrink = 1.0 / scale if stands else 0.0
        for j in range(slots if shrink != 1.0 else 0):
            rows[j, column] = where(rows[j, COUNT] > 0.0, rows[j, column] * shrink, 0.0)
        for k in range(width if stands else 0):
            combination[k] *= shrink
        summary[c, SIZE], summary[c, SCALE] = size, scale if stands else 0.0
        summary[c, MEAN], summary[c, WITH_OFFSET] = mean * shrink, with_offset * shrink


@inner
def _standardise_offset(
    rows: View, slots: int, fixed: int, count: float, summary: View, sums: View
) -> float:
    """Leave what the fixed columns cannot explain, with an RMS of 1. Returns its RMS, or 0."""
    explained = 0.0
    for c in range(fixed):
        sums[0, c] = summary[c, WITH_OFFSET]
        explained += summary[c, WITH_OFFSET] ** 2
    unit = math.sqrt(_project(rows, slots, count, OFFSET, FIRST_FIXED, fixed, sums)[1])
    for j in range(slots):
        rows[j, OFFSET] *= 1.0 / max(unit, 1e-300)
    return unit if unit > _ROUNDING * math.sqrt(explained) else 0.0


@entry
def standardise(
    packed: Packed,
    runs: Ints,
    with_offset: bool,
    basis: Floats,
    summaries: Floats,
    totals: Floats,
    sums: Floats,
) -> None:
    """Orthonormalise each run of columns (first, stop, step), in place, to a mean square of 1.

    Row c of a data set's `basis`, which arrives as zeros, gives new column c from the old ones. An
    aliased column becomes 0, and its row then gives a combination of the old ones that vanishes.
    A Gaussian response is part of the offset, which is then standardised too, in its UNIT.
    """
    columns = basis.shape[1]
    for r in range(len(packed.sets)):
        rows, slots = rows_of(packed, r)
        counts = responses = splat(0.0)
        for j in range(slots):
            counts += rows[j, WEIGHT] * rows[j, COUNT]
            responses += rows[j, WEIGHT] * rows[j, RESPONSE]
        view_of(totals)[r, TOTAL_COUNT] = total(counts)
        view_of(totals)[r, TOTAL_RESPONSE] = total(responses)
        count, unit = max(total(counts), 1e-300), 1.0
        summary = reshaped(part(view_of(summaries), r, 0), WITH_OFFSET + 1)
        own_basis = reshaped(part(view_of(basis), r, 0), columns)
        for i in range(len(runs)):
            run = part(view_of(runs), i, 0)
            _orthonormalise(rows, slots, count, run, own_basis, summary, lanes_of(sums))
        if with_offset:
            unit = _standardise_offset(rows, slots, packed.fixed, count, summary, lanes_of(sums))
        view_of(totals)[r, UNIT] = unit
