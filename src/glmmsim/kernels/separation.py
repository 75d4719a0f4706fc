"""Find the rows whose outcomes some direction of the coefficients predicts exactly.

Along a direction d, a row with no events can only gain if x′d ≤ 0, a row of all events if x′d ≥ 0,
and any other if x′d = 0. Call those ±x its edges.
"""

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.compiling import entry, inner
from glmmsim.kernels.cones import memory_for_cone, normalise, outside_cone
from glmmsim.kernels.dense import add_scaled, dot
from glmmsim.kernels.lanes import WIDTH
from glmmsim.kernels.rows import COUNT, FIRST_FIXED, RESPONSE, Packed, rows_of
from glmmsim.kernels.views import View, cell, clear, part, set_cell, take_floats, take_ints, view_of


def memory_for(slots: int, fixed: int) -> int:
    return 2 * slots * WIDTH * (fixed + 1) + 2 * fixed + 32 + memory_for_cone(fixed)


@inner
def _find_edges(
    rows: View, slots: int, fixed: int, bounded_above: bool, edges: View, owners: View, target: View
) -> int:
    """Fill in the edges and their rows, and count them. `target` is minus their sum."""
    clear(target, fixed)
    count = 0
    for i in range(slots * WIDTH):
        y, n = cell(rows, i, RESPONSE), cell(rows, i, COUNT)
        if n == 0.0:
            continue
        edge, sign = part(edges, count, 0), -1.0 if y == 0.0 else 1.0
        for c in range(fixed):
            edge[c] = sign * cell(rows, i, FIRST_FIXED + c)
        normalise(edge, fixed)
        owners[count] = i
        count += 1
        if y == 0.0 or (bounded_above and y == n):
            add_scaled(target, -1.0, edge, fixed)
        else:
            for c in range(fixed):
                edges[count, c] = -edge[c]
            owners[count] = i
            count += 1
    return count


@entry
def remove_separated(
    packed: Packed, bounded_above: bool, removed: Ints, directions: Floats, memory: Floats
) -> None:
    """Empty the separated rows, count them in `removed`, and give a direction that they go in.

    By Stiemke's lemma no d is strict for some edge exactly when −Σ edges lies in their cone. Rows
    are removed until it does.
    """
    fixed = packed.fixed
    for r in range(len(packed.sets)):
        rows, slots = rows_of(packed, r)
        edges, space = take_floats(view_of(memory), 2 * slots * WIDTH, fixed)
        owners, space = take_ints(space, 2 * slots * WIDTH, 1)
        target, space = take_floats(space, 1, fixed)
        gap, space = take_floats(space, 1, fixed)
        direction, pace, found = part(view_of(directions), r, 0), 1.0, 1
        while found > 0:
            count, found = _find_edges(rows, slots, fixed, bounded_above, edges, owners, target), 0
            if outside_cone(edges, count, fixed, target, gap, space):
                for k in range(count):
                    if dot(part(edges, k, 0), gap, fixed) < -1e-8:
                        set_cell(rows, owners[k], RESPONSE, 0.0)
                        set_cell(rows, owners[k], COUNT, 0.0)
                        found += 1
                # A later direction must not undo an earlier one.
                add_scaled(direction, -pace, gap, fixed)
                pace *= 1e-3
            view_of(removed)[r] += found


@entry
def never_falls(
    packed: Packed, bounded_above: bool, numbers: Ints, forms: Floats, found: Ints, memory: Floats
) -> None:
    """For each form a and its data set, whether a′d ≥ 0 along every d in which no row loses.

    By Farkas's lemma that is when a lies in the cone of the edges.
    """
    fixed, count, previous = packed.fixed, 0, -1
    for i in range(len(numbers)):
        number = view_of(numbers)[i]
        rows, slots = rows_of(packed, number)
        edges, space = take_floats(view_of(memory), 2 * slots * WIDTH, fixed)
        owners, space = take_ints(space, 2 * slots * WIDTH, 1)
        gap, space = take_floats(space, 1, fixed)
        if number != previous:
            count = _find_edges(rows, slots, fixed, bounded_above, edges, owners, gap)
        form, previous = part(view_of(forms), i, 0), number
        normalise(form, fixed)
        view_of(found)[i] = not outside_cone(edges, count, fixed, form, gap, space)
