"""A long AR(1) series as a sum of few independent effects for each row: Lévy's construction.

Let the periods lie in 0, ..., N for a power of two N, and S(d) = 1 + ρ² + ... + ρ²ᵈ⁻². Draw x₀,
then x_N given that, then the middle of every interval given its ends, halving each time. A draw
moves only the periods inside its interval, by its standard normal times

    ρᵗ for x₀,    sin α ρᴺ⁻ᵗ S(t)/√S(N) for x_N,    sin α ρᵈ S(h − d)/√(S(h)(1 + ρ²ʰ)) for a middle,

where the interval is 2h long and t lies d from its middle. So the intervals of each length are the
clusters of a nested factor, whose column holds those loads. The sparse objectives then serve the
series as they are, with no fill, and ρ = ±1 is a regular point, as it is not for the precision.

Each load's derivative in α is a further column, with a cell of Λ that is 0. An objective's slope in
that cell is the slope in α. `Rule.maps` has more columns for these cells, which `_set_loads` reads.
"""

import math

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.covariances.mapping import ANGLE, BY_ANGLE, SIZE, VALUE
from glmmsim.kernels.data.packed import FIRST_FIXED, FIRST_SLOT, Packed
from glmmsim.kernels.likelihood.problem import (
    GRADIENT,
    Problem,
    Rule,
    call_objective,
    open_problem,
)
from glmmsim.kernels.likelihood.sparse.joint import (
    find_mode,
    invert_curvature,
    load_rows,
    of_effect,
    of_pair,
    take_joint,
)
from glmmsim.kernels.runtime.compiling import entry, inner
from glmmsim.kernels.runtime.lanes import WIDTH
from glmmsim.kernels.runtime.views import View, cell, clear, lanes_of, part, set_cell, view_of
from glmmsim.kernels.runtime.work_space import Space, measured, space_of, take_floats

# For a load's cell, which its derivative's follows: N; h, or else FIRST or LAST; and the effect
# whose column holds the row's own multiplier, before its period. In row 0, the mapping's address.
SPAN, HALF, SOURCE, MAPPING, MAP_WIDTH = range(SIZE + 1, SIZE + 6)
FIRST, LAST = -1, -2
# The columns of a table of powers: ρᵈ and S(d), each with its derivative in α.
_POWER, _POWER_SLOPE, _SUM, _SUM_SLOPE, _POWERS = range(5)
# A smaller power is 0, since arithmetic near underflow is slow.
_NOTHING = 1e-30


def root(angle: float, size: int, periods: View, table: View) -> None:
    """For `mapping`: of `size` pairs of cells, the first is the SD and the second moves with α."""
    for c in range(2 * size):
        table[VALUE, c], table[BY_ANGLE, c] = 1.0 - c % 2, c % 2


@inner
def _set_powers(angle: float, span: int, powers: View) -> None:
    rho, sine = math.cos(angle), math.sin(angle)
    power, slope, total, total_slope = 1.0, 0.0, 0.0, 0.0
    for d in range(span + 1):
        powers[d, _POWER], powers[d, _POWER_SLOPE] = power, slope
        powers[d, _SUM], powers[d, _SUM_SLOPE] = total, total_slope
        total, total_slope = total + power * power, total_slope + 2.0 * power * slope
        power, slope = rho * power, rho * slope - sine * power
        if abs(power) + abs(slope) < _NOTHING:
            power = slope = 0.0


@inner
def _set_column(problem: Problem, c: int, angle: float, powers: View) -> None:
    """The loads of cell c, and their derivatives."""
    maps, rows, first = problem.maps, problem.rows, FIRST_FIXED + problem.fixed
    half, span, source = maps[c, HALF], maps[c, SPAN], first + maps[c, SOURCE]
    loads, slopes = first + problem.entries[c, 0], first + problem.entries[c + 1, 0]
    reach, scale, scale_slope = span if half < 0 else half, 1.0, 0.0
    if half != FIRST:
        square, by_angle = powers[reach, _SUM], powers[reach, _SUM_SLOPE]
        if half != LAST:
            # S(h)(1 + ρ²ʰ) is S(2h).
            square, by_angle = powers[2 * half, _SUM], powers[2 * half, _SUM_SLOPE]
        scale = math.sin(angle) / math.sqrt(square)
        scale_slope = math.cos(angle) / math.sqrt(square) - 0.5 * scale * by_angle / square
    for i in range(problem.slots * WIDTH):
        d, total, total_slope = int(cell(rows, i, source + 1)), 1.0, 0.0
        if half != FIRST:
            d = span - d if half == LAST else abs((d & (2 * half - 1)) - half)
            total, total_slope = powers[reach - d, _SUM], powers[reach - d, _SUM_SLOPE]
        z, shape = cell(rows, i, source), powers[d, _POWER] * total
        shape_slope = powers[d, _POWER_SLOPE] * total + powers[d, _POWER] * total_slope
        set_cell(rows, i, loads, z * scale * shape)
        set_cell(rows, i, slopes, z * (scale_slope * shape + scale * shape_slope))


@inner
def _take_powers(space: Space, problem: Problem) -> tuple[View, Space]:
    longest = 0
    for c in range(problem.entry_count):
        longest = max(longest, problem.maps[c, SPAN])
    return take_floats(space, longest + 1, _POWERS)


@inner
def _set_loads(problem: Problem, psi: View, powers: View) -> None:
    maps = problem.maps
    for c in range(problem.entry_count):
        if maps[c, SPAN]:
            if maps[c, SIZE]:
                _set_powers(psi[maps[c, ANGLE]], maps[c, SPAN], powers)
            _set_column(problem, c, psi[maps[c, ANGLE]], powers)


def objective(
    problem: Problem, request: int, theta: View, gradient: View, hessian: View, space: Space
) -> float:
    """Write the loads into the rows, and go on to the mapping."""
    powers, rest = _take_powers(space, problem)
    if request >= GRADIENT:
        _set_loads(problem, part(theta, 0, problem.fixed), powers)
    arguments = problem, request, theta, gradient, hessian, rest
    return call_objective(problem.maps[0, MAPPING], arguments)


@entry
def set_loads(packed: Packed, rule: Rule, numbers: Ints, psi: Floats, memory: Floats) -> int:
    """For the data sets `numbers`, each with its covariance parameters."""
    for i in range(len(numbers)):
        problem = open_problem(packed, rule, view_of(numbers)[i], 0)
        powers, rest = _take_powers(space_of(memory), problem)
        if measured(rest):
            return measured(rest)
        _set_loads(problem, part(view_of(psi), i, 0), powers)
    return 0


@entry
def at_modes(
    packed: Packed, rule: Rule, members: Ints, theta: Floats, found: Floats, memory: Floats
) -> int:
    """For the first data set, add the mode and variance of what these effects give each row."""
    problem, own = open_problem(packed, rule, 0, theta.shape[1]), view_of(members)
    pattern, joint, rest = take_joint(space_of(memory), problem)
    if measured(rest):
        return measured(rest)
    clear(joint.mode, pattern.columns)
    load_rows(problem, view_of(theta), joint)
    find_mode(problem, pattern, view_of(theta), joint)
    invert_curvature(problem, pattern, joint)
    out = part(lanes_of(found), view_of(packed.sets)[0, FIRST_SLOT], 0)
    for j in range(problem.slots):
        for a in range(len(members)):
            load = joint.loads[j, own[a]]
            out[j, 0] += load * of_effect(pattern, joint.mode, j, own[a])
            for b in range(len(members)):
                inverse = of_pair(pattern, joint.inverse, j, own[a], own[b])
                out[j, 1] += load * inverse * joint.loads[j, own[b]]
    return 0
