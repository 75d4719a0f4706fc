"""An objective in a structured covariance's parameters ψ, from one in the entries of Λ.

A row of `Rule.maps` is a parameter: its place in Λ, and for the first of a mapped term the address
of that term's `root`, its first effect and their number. Any other parameter is Λ's own entry.
"""

from numba import types

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.likelihood.problem import GRADIENT, Problem, call_objective
from glmmsim.kernels.runtime.compiling import caller, entry, inner
from glmmsim.kernels.runtime.views import View, clear, copy, floats_view, part, reshaped, view_of
from glmmsim.kernels.runtime.work_space import Space, take_floats

ROW, COLUMN, ADDRESS, FIRST, SIZE = range(5)

ROOT = types.void(floats_view, types.int64, floats_view, floats_view, types.int64)
"""root(ψ, q, Λ, slopes, step) sets the lower triangle of Λ, and that of its derivative in
parameter k from row k·step of `slopes` on."""
_call_root = caller(ROOT)


@inner
def _set_root(maps: View, count: int, psi: View, effects: int, table: View) -> None:
    """Λ, and below it its derivative in each of ψ."""
    clear(table, (count + 1) * effects * effects)
    for k in range(count):
        table[maps[k, ROW], maps[k, COLUMN]] = psi[k]
        table[(k + 1) * effects + maps[k, ROW], maps[k, COLUMN]] = 1.0
    for k in range(count):
        if maps[k, ADDRESS]:
            own = part(table, maps[k, FIRST], maps[k, FIRST])
            slopes = part(own, (k + 1) * effects, 0)
            _call_root(maps[k, ADDRESS], (part(psi, 0, k), maps[k, SIZE], own, slopes, effects))


@entry
def set_roots(maps: Ints, psi: Floats, tables: Floats) -> None:
    effects = tables.shape[2]
    for r in range(len(psi)):
        table = reshaped(part(view_of(tables), r, 0), effects)
        _set_root(view_of(maps), len(maps), part(view_of(psi), r, 0), effects, table)


def objective(
    problem: Problem, request: int, theta: View, gradient: View, hessian: View, space: Space
) -> float:
    """The Hessian stays exact in β."""
    fixed, count, cells, effects = (
        problem.fixed, problem.map_count, problem.entry_count, problem.effects,
    )  # fmt: skip
    table, rest = take_floats(space, (count + 1) * effects, effects)
    vectors, rest = take_floats(rest, 2, fixed + cells + problem.auxiliaries)
    entries, point, slopes = problem.entries, vectors, part(vectors, 1, 0)
    if request >= GRADIENT:
        _set_root(problem.maps, count, part(theta, 0, fixed), effects, table)
        copy(point, theta, fixed)
        for a in range(cells):
            point[fixed + a] = table[entries[a, 0], entries[a, 1]]
        copy(part(point, 0, fixed + cells), part(theta, 0, fixed + count), problem.auxiliaries)
    value = call_objective(problem.unmapped, (problem, request, point, slopes, hessian, rest))
    if request >= GRADIENT:
        copy(gradient, slopes, fixed)
        for k in range(count):
            own, gradient[fixed + k] = part(table, (k + 1) * effects, 0), 0.0
            for a in range(cells):
                gradient[fixed + k] += slopes[fixed + a] * own[entries[a, 0], entries[a, 1]]
        copy(part(gradient, 0, fixed + count), part(slopes, 0, fixed + cells), problem.auxiliaries)
    return value
