"""A family's density row by row."""

import numba

from glmmsim.kernels.data.packed import OFFSET
from glmmsim.kernels.families.sweep import BRIEF_TERMS, D1, D2, VALUE, call_sweep, full_width
from glmmsim.kernels.likelihood.problem import set_no_shift, set_predictor
from glmmsim.kernels.runtime.views import lanes_of, part, view_of
from glmmsim.kernels.runtime.work_space import measured, space_of, take_lanes


@numba.njit(_nrt=False)
def row_derivatives(sweep, rows, phi, found, memory):
    """found[slot] ← ℓ, ℓ′ and ℓ″ in η, for packed rows whose OFFSET is the whole of η."""
    base, rest = take_lanes(space_of(memory), 1, 2)
    shifts, rest = take_lanes(rest, 1, 2)
    terms, rest = take_lanes(rest, 1, BRIEF_TERMS)
    sums, rest = take_lanes(rest, 1, full_width(1))
    if measured(rest):
        return measured(rest)
    set_no_shift(shifts)
    out = lanes_of(found)
    for slot in range(len(rows)):
        row = part(lanes_of(rows), slot, 0)
        set_predictor(base, 0, 0, row[0, OFFSET])
        call_sweep(sweep, (row, 1, base, shifts, 0, 1, view_of(phi), False, terms, sums))
        out[slot, 0] = sums[VALUE]
        out[slot, 1] = sums[D1]
        out[slot, 2] = sums[D2]
    return 0
