"""Which effects are sampled together, and at which points.

Effects that no chain of rows links are independent, so each connected component has its own
integral and its own points. Those are one net of quasi-random points under SCRAMBLES independent
digital shifts, each point with its mirror image. They depend only on the data.
"""

import math
from functools import cache
from typing import NamedTuple

from numba import types
from numba.extending import get_cython_function_address

from glmmsim.kernels.data.packed import COUNT, RESPONSE
from glmmsim.kernels.likelihood.problem import Problem
from glmmsim.kernels.linalg.sparse_pattern import Pattern
from glmmsim.kernels.random.bits import Bits, branch, uniform
from glmmsim.kernels.runtime.compiling import caller, inlined, inner
from glmmsim.kernels.runtime.lanes import WIDTH
from glmmsim.kernels.runtime.views import View, cell, clear, part, set_cell
from glmmsim.kernels.runtime.work_space import Space, take_floats, take_ints, take_lanes

SCRAMBLES = 16
# A true posterior has heavier tails than a normal. So a normal score ζ is drawn out to ζ + cζ³. In
# d dimensions c is this over √d, which costs about the same few points for every d.
_FATTENING = 0.07

_call_quantile = caller(types.float64(types.float64, types.int32))


@cache
def quantile_address() -> int:
    return int(get_cython_function_address("scipy.special.cython_special", "ndtri"))


class Plan(NamedTuple):
    first: int  # the leading factor's first effect
    width: int  # its number of effects
    q: int  # the same if quadrature integrates them, and otherwise 0
    clusters: int
    ends: View  # of each of its clusters, in `rows`
    rows: View  # in order of cluster: each row's place, and then its effects' columns
    component: View  # of each column
    spare: View
    components: View  # their number
    fattening: View  # c of each component
    draws: View  # standard normal: for each block of points, and each column that is sampled


@inlined
def points_of(problem: Problem) -> int:
    return 2 * SCRAMBLES * problem.net_points


@inner
def take_plan(space: Space, problem: Problem, pattern: Pattern) -> tuple[Plan, Space]:
    lead = 0
    while pattern.bases[lead]:
        lead += 1
    first, clusters, columns = problem.factor_starts[lead], problem.levels[lead], pattern.columns
    width = problem.factor_starts[lead + 1] - first
    q = width if problem.nodes > 1 else 0
    ends, space = take_ints(space, 1, clusters + 2)
    rows, space = take_ints(space, problem.slots * WIDTH, problem.effects + 1)
    lists, space = take_ints(space, 3, columns)
    fattening, space = take_floats(space, 1, columns)
    draws, space = take_lanes(space, points_of(problem) // WIDTH, columns - q * clusters)
    plan = Plan(
        first, width, q, clusters, ends, rows, lists, part(lists, 1, 0), part(lists, 2, 0),
        fattening, draws,
    )  # fmt: skip
    return plan, space


@inlined
def _column(pattern: Pattern, row: int, effect: int) -> int:
    return int(pattern.column_of[row // WIDTH, effect * WIDTH + row % WIDTH])


@inlined
def _last_linked(links: View, column: int) -> int:
    while links[column] != column:
        links[column] = links[links[column]]
        column = links[column]
    return column


@inner
def _sort_rows(problem: Problem, pattern: Pattern, plan: Plan) -> None:
    ends = plan.ends
    clear(ends, plan.clusters + 2)
    for i in range(problem.slots * WIDTH):
        ends[_column(pattern, i, plan.first) // plan.width + 2] += cell(problem.rows, i, COUNT) > 0
    for c in range(plan.clusters):
        ends[c + 2] += ends[c + 1]
    for i in range(problem.slots * WIDTH):
        if cell(problem.rows, i, COUNT) > 0:
            cluster = _column(pattern, i, plan.first) // plan.width
            plan.rows[ends[cluster + 1], 0] = i
            for e in range(problem.effects):
                plan.rows[ends[cluster + 1], 1 + e] = _column(pattern, i, e)
            ends[cluster + 1] += 1


@inner
def _find_components(problem: Problem, pattern: Pattern, plan: Plan) -> None:
    links, count = plan.spare, 0
    for k in range(pattern.columns):
        links[k] = k
    for r in range(plan.ends[plan.clusters]):
        for e in range(1, problem.effects):
            one, other = (
                _last_linked(links, plan.rows[r, 1]),
                _last_linked(links, plan.rows[r, 1 + e]),
            )
            links[min(one, other)] = max(one, other)
    for k in range(pattern.columns - 1, -1, -1):
        plan.component[k] = count if links[k] == k else plan.component[links[k]]
        count += links[k] == k
    plan.components[0] = count


@inner
def make_plan(problem: Problem, pattern: Pattern, plan: Plan) -> None:
    _sort_rows(problem, pattern, plan)
    _find_components(problem, pattern, plan)
    # From the responses alone, so that two models of one data set share their noise.
    responses, dimensions, pairs = 0.0, plan.spare, problem.net_points
    for r in range(plan.ends[plan.clusters]):
        responses += cell(problem.rows, plan.rows[r, 0], RESPONSE)
    key, integrated = branch(Bits(int(min(responses, 1e15))), 1), plan.q * plan.clusters
    clear(dimensions, plan.components[0])
    # The last columns move all the others, so they get the net's first and best dimensions.
    for k in range(pattern.columns - 1, integrated - 1, -1):
        dimension = dimensions[plan.component[k]] % problem.net_width
        dimensions[plan.component[k]] += 1
        for scramble in range(SCRAMBLES):
            bits = branch(branch(key, k + 1), scramble + 1)
            shift = int(uniform(bits) * pairs)
            for i in range(pairs):
                stratum = problem.net[i, dimension] ^ shift
                share = min((stratum + uniform(branch(bits, i + 1))) / pairs, 1.0 - 1e-16)
                z, point = _call_quantile(problem.quantile, (share, 0)), 2 * (scramble * pairs + i)
                set_cell(plan.draws, point, k - integrated, z)
                set_cell(plan.draws, point + 1, k - integrated, -z)
    for c in range(plan.components[0]):
        plan.fattening[c] = _FATTENING / math.sqrt(max(dimensions[c], 1))
