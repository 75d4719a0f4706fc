"""Whether coefficients and random effects could, between them, predict every outcome exactly.

That is needed for a binary likelihood to rise for ever with the SDs, whatever its random terms.
"""

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.compiling import entry, inner
from glmmsim.kernels.cones import memory_for_cone, normalise, outside_cone
from glmmsim.kernels.dense import add_scaled, dot
from glmmsim.kernels.lanes import WIDTH
from glmmsim.kernels.rows import COUNT, FIRST_FIXED, FIRST_LEVELS, RESPONSE, Packed, rows_of
from glmmsim.kernels.views import View, cell, clear, part, take_floats, take_ints, view_of

# The search for a contradiction gives up at this many random effects, or rows.
_MOST_EFFECTS, _MOST_ROWS = 120, 2000
_EVENT, _OTHER = 1, 2


def memory_for(slots: int, clusters: int, fixed: int, effects: int) -> int:
    size = fixed + _MOST_EFFECTS + 1
    tables = slots * WIDTH + (effects + 1) * (clusters + 2) + 8 * WIDTH
    return tables + (_MOST_ROWS + 2) * size + memory_for_cone(size)


@inner
def _load(rows: View, row: int, fixed: int, effects: int, root: View, loads: View) -> float:
    """loads ← Λ′z. Returns its squared length."""
    clear(loads, effects)
    for e in range(effects):
        add_scaled(
            loads, cell(rows, row, FIRST_FIXED + fixed + e), part(root, 0, e * effects), effects
        )
    return dot(loads, loads, effects)


@entry
def find_orderable(
    packed: Packed, numbers: Ints, roots: Floats, least: float, orderable: Ints, memory: Floats
) -> None:
    """Set `orderable` to 0 where some rows are shown to contradict one another, and else to 1.

    By Gordan's theorem they do when 0 is an average of their signed rows of [X, Z]. Ordinary data
    show that within a few clusters that have both outcomes, so those are tried in rising numbers.
    Z stands for ZΛ, with the Λ in `roots`, and only rows with |Λ′z| ≥ `least` count.
    """
    fixed, factors, bounds = (
        packed.fixed,
        len(packed.factor_starts) - 1,
        view_of(packed.factor_starts),
    )
    first_group, widest = packed.rows.shape[1] - factors, fixed + _MOST_EFFECTS + 1
    for r in range(len(numbers)):
        number = view_of(numbers)[r]
        rows, slots = rows_of(packed, number)
        levels, finest = part(view_of(packed.sets), number, FIRST_LEVELS), 0
        for f in range(factors):
            finest = f if levels[f] > levels[finest] else finest
        sides, space = take_ints(view_of(memory), slots, WIDTH)
        rank, space = take_ints(space, 1, levels[finest])
        column_of, space = take_ints(space, factors, levels[finest])
        loads, space = take_floats(space, 1, bounds[factors])
        edges, space = take_floats(space, _MOST_ROWS + 2, widest)
        target, gap = part(edges, _MOST_ROWS, 0), part(edges, _MOST_ROWS + 1, 0)
        clear(rank, levels[finest])
        root, effects, possible = part(view_of(roots), r, 0), bounds[factors], True
        for i in range(slots * WIDTH):
            y, n = cell(rows, i, RESPONSE), cell(rows, i, COUNT)
            counts = n > 0.0 and (
                least == 0.0 or _load(rows, i, fixed, effects, root, loads) >= least**2
            )
            possible = possible and not (counts and 0.0 < y < n)
            sides[i] = counts * (_EVENT if y > 0.0 else _OTHER)
            rank[int(cell(rows, i, first_group + finest))] |= sides[i]
        mixed = 0
        for cluster in range(levels[finest]):
            both = rank[cluster] == _EVENT | _OTHER
            mixed += both
            rank[cluster] = mixed * both
        clear(column_of, factors * levels[finest])
        clear(target, widest)
        target[0] = -1.0
        tried, count, size = 0, 0, 1 + fixed
        while possible and tried < mixed and size + effects <= widest and count < _MOST_ROWS:
            for i in range(slots * WIDTH):
                chosen = tried < rank[int(cell(rows, i, first_group + finest))] <= 2 * tried + 3
                if not (sides[i] and chosen and count < _MOST_ROWS and size + effects <= widest):
                    continue
                edge, sign = part(edges, count, 0), 1.0 if sides[i] == _EVENT else -1.0
                clear(edge, widest)
                _load(rows, i, fixed, effects, root, loads)
                for c in range(fixed):
                    edge[1 + c] = sign * cell(rows, i, FIRST_FIXED + c)
                for f in range(factors):
                    cluster = int(cell(rows, i, first_group + f))
                    if column_of[f, cluster] == 0:
                        column_of[f, cluster] = size
                        size += bounds[f + 1] - bounds[f]
                    for e in range(bounds[f], bounds[f + 1]):
                        edge[column_of[f, cluster] + e - bounds[f]] = sign * loads[e]
                normalise(edge, size)
                edge[0] = -1.0
                count += 1
            possible = outside_cone(edges, count, size, target, gap, space)
            tried = 2 * tried + 3
        view_of(orderable)[r] = possible
