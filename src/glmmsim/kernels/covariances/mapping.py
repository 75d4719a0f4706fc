"""An objective in the parameters ψ of structured covariances, from one in the cells of Λ.

A structured term has Λ = DC. D holds its SDs, and C is the triangular root of its correlations. The
correlation is ρ = ρ₀ + (1 − ρ₀) cos²(α/2) for an angle α, where ρ₀ is the least that it can be. One
SD for all effects is its own parameter. Where each effect has one it is a parameter's square, since
a change of its sign would change the model. So every boundary is a stationary point in ψ.

`Rule.maps` has a row for each cell, in the order of `Problem.entries`: the parameter behind its
SD, and whether that is squared; its term's angle, or −1 where the parameter is the cell itself;
its row's period; and in a term's first cell, the address of its `root` and its number of effects.
"""

from numba import types

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.likelihood.problem import GRADIENT, Problem, call_objective
from glmmsim.kernels.runtime.compiling import caller, entry, inner
from glmmsim.kernels.runtime.views import View, clear, copy, floats_view, ints_view, part, view_of
from glmmsim.kernels.runtime.work_space import Space, take_floats

SCALE, SQUARED, ANGLE, PERIOD, ADDRESS, SIZE = range(6)
# The rows of a table of cells: their values, and their slopes in the two parameters of each.
VALUE, BY_ANGLE, BY_SCALE, TABLE = range(4)

ROOT = types.void(types.float64, types.int64, ints_view, floats_view)
"""root(α, q, periods, table) sets rows VALUE and BY_ANGLE of the table to C's lower triangle and
its derivative, column after column. Effect i is at `periods[i, 0]`, and those rise."""
_call_root = caller(ROOT)


@inner
def _set_cells(maps: View, cells: int, psi: View, table: View) -> None:
    for c in range(cells):
        if maps[c, ADDRESS]:
            own = psi[maps[c, ANGLE]], maps[c, SIZE], part(maps, c, PERIOD), part(table, 0, c)
            _call_root(maps[c, ADDRESS], own)
        elif maps[c, ANGLE] < 0:
            table[VALUE, c], table[BY_ANGLE, c] = 1.0, 0.0
        scale = psi[maps[c, SCALE]]
        sd, slope = (scale * scale, 2.0 * scale) if maps[c, SQUARED] else (scale, 1.0)
        table[BY_SCALE, c] = slope * table[VALUE, c]
        table[VALUE, c] *= sd
        table[BY_ANGLE, c] *= sd


@entry
def set_cells(maps: Ints, psi: Floats, tables: Floats) -> None:
    """`tables` has TABLE rows for each row of `psi`."""
    for r in range(len(psi)):
        table = part(view_of(tables), r * TABLE, 0)
        _set_cells(view_of(maps), len(maps), part(view_of(psi), r, 0), table)


def objective(
    problem: Problem, request: int, theta: View, gradient: View, hessian: View, space: Space
) -> float:
    """The Hessian stays exact in β."""
    fixed, cells, maps = problem.fixed, problem.entry_count, problem.maps
    count = problem.size - fixed - problem.auxiliaries
    table, rest = take_floats(space, TABLE, cells)
    vectors, rest = take_floats(rest, 2, fixed + cells + problem.auxiliaries)
    point, slopes = vectors, part(vectors, 1, 0)
    if request >= GRADIENT:
        _set_cells(maps, cells, part(theta, 0, fixed), table)
        copy(point, theta, fixed)
        copy(part(point, 0, fixed), part(table, VALUE, 0), cells)
        copy(part(point, 0, fixed + cells), part(theta, 0, fixed + count), problem.auxiliaries)
    value = call_objective(problem.unmapped, (problem, request, point, slopes, hessian, rest))
    if request >= GRADIENT:
        copy(gradient, slopes, fixed)
        clear(part(gradient, 0, fixed), count)
        for c in range(cells):
            gradient[fixed + maps[c, SCALE]] += slopes[fixed + c] * table[BY_SCALE, c]
            if maps[c, ANGLE] >= 0:
                gradient[fixed + maps[c, ANGLE]] += slopes[fixed + c] * table[BY_ANGLE, c]
        copy(part(gradient, 0, fixed + count), part(slopes, 0, fixed + cells), problem.auxiliaries)
    return value
