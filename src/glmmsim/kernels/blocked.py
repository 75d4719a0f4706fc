"""The Gaussian likelihood of `residuals` for one factor, or one beside a small intercept.

The last factor's clusters are lanes. Let U = [Z₂, W] hold all else, Z₂ being the small factor's
columns. A cluster has A = Z′Z and B = Z′U, and with P = (I + T′AT)⁻¹, eliminating it takes B′TPT′B
from U′U. What remains, N, is small and dense. Scale its Z₂ rows and columns by that factor's entry
of T, add I there, and sweep them out: that leaves G.
"""

import math
from typing import NamedTuple

from glmmsim.kernels.compiling import inner
from glmmsim.kernels.dense import add_scaled, dot
from glmmsim.kernels.elementary import log
from glmmsim.kernels.lanes import WIDTH, splat, total
from glmmsim.kernels.matrices import dot_lanes, inverse_root
from glmmsim.kernels.problem import MEASURE, RESET, Problem, block_of, column_sum
from glmmsim.kernels.residuals import (
    Residuals,
    chain_relative,
    column_of_w,
    rank_of_f,
    set_relative,
    sum_squares,
    take_residuals,
    weigh_residuals,
)
from glmmsim.kernels.rows import COUNT, FIRST_FIXED
from glmmsim.kernels.views import (
    View,
    cell,
    clear,
    copy,
    part,
    scatter_add,
    set_cell,
    take_floats,
    take_lanes,
    words_between,
)


class _Work(NamedTuple):
    q: int  # the last factor's effects
    small: int  # 1 if there is a small factor. Its effect, and its entry of T, come first.
    levels: int  # of the small factor
    size: int  # of U
    sums: View  # q rows for each block: [A, B]
    solved: View  # the same rows of [Y′A, Y′B], where Y = TR and RR′ = P
    roots: View  # the same rows of [R, Y′]
    taken: View
    spare: View  # two q × q matrices
    root: View  # T′
    squares: View  # U′U
    rest: View  # N
    swept: View
    adjoint: View  # Ψ: log L changes by −½ tr(Ψ dN)


@inner
def _cross_multiply(problem: Problem, own: Residuals, work: _Work) -> None:
    q, levels, width, squares = work.q, work.levels, problem.fixed + 1, work.squares
    first_effect = FIRST_FIXED + problem.fixed + work.small
    clear(work.sums, problem.block_count * q * (q + work.size))
    clear(squares, work.size * work.size)
    for block in range(problem.block_count):
        rows, size = block_of(problem, block)
        for a in range(q):
            sums = part(work.sums, block * q + a, 0)
            for b in range(q + width):
                column = first_effect + b if b < q else column_of_w(problem, b - q)
                sums[b if b < q else levels + b] = column_sum(
                    rows, size, first_effect + a, rows, column
                )
            for i in range(size * WIDTH * work.small):
                place, lane = q + int(cell(rows, i, first_effect + q)), i % WIDTH
                set_cell(
                    sums, lane, place, cell(sums, lane, place) + cell(rows, i, first_effect + a)
                )
    for j in range(problem.slots * work.small):
        level = problem.rows[j, first_effect + q]
        scatter_add(squares, level * (work.size + 1), problem.rows[j, COUNT])
        for c in range(width):
            scatter_add(
                part(squares, levels + c, 0), level, problem.rows[j, column_of_w(problem, c)]
            )
    for c in range(width):
        copy(part(squares, levels + c, levels), part(own.squares, c, 0), width)


@inner
def _eliminate_clusters(problem: Problem, work: _Work) -> float:
    """Set N, and return ½ Σ log|I + T′AT|."""
    q, size, root, taken = work.q, work.size, work.root, work.taken
    image, curvature, logs = work.spare, part(work.spare, q, 0), splat(0.0)
    for block in range(problem.block_count):
        sums, roots = part(work.sums, block * q, 0), part(work.roots, block * q, 0)
        for a in range(q):
            for b in range(q):
                image[a, b] = dot_lanes(part(sums, b, 0), part(root, a, 0), q)
            for b in range(a + 1):
                curvature[a, b] = dot_lanes(part(image, a, 0), part(root, b, 0), q)
            curvature[a, a] += 1.0
        inverse_root(curvature, q, roots)
        determinant = splat(1.0)
        for a in range(q):
            determinant *= roots[a, a]
            for b in range(q):
                roots[a, q + b] = column_sum(roots, q, a, root, b)
            for c in range(q + size):
                value = splat(0.0)
                for b in range(q):
                    value += roots[a, q + b] * sums[b, c]
                work.solved[block * q + a, c] = value
        logs -= log(determinant)
    for a in range(size):
        clear(taken, a + 1)
        for i in range(problem.block_count * q):
            row = part(work.solved, i, q)
            own = row[a]
            for b in range(a + 1):
                taken[b] += own * row[b]
        for b in range(a + 1):
            work.rest[a, b] = work.rest[b, a] = work.squares[a, b] - total(taken[b])
    return float(total(logs))


@inner
def _eliminate_small_factor(problem: Problem, own: Residuals, work: _Work) -> float:
    """Set G, and return ½ log|H₂|. The swept matrix starts with −H₂⁻¹, beside H₂⁻¹C₂."""
    size, levels, swept, logs = work.size, work.levels, work.swept, 0.0
    scale = own.relative[0] if levels else 1.0
    for a in range(size):
        for b in range(size):
            swept[a, b] = (
                work.rest[a, b] * (scale if a < levels else 1.0) * (scale if b < levels else 1.0)
            )
    for k in range(levels):
        pivot, row = swept[k, k] + 1.0, part(swept, k, 0)
        logs += 0.5 * math.log(pivot)
        for a in range(size):
            if a != k:
                ratio = row[a] / pivot
                add_scaled(part(swept, a, 0), -ratio, row, size)
                swept[a, k] = ratio
        for a in range(size):
            row[a] = swept[a, k]
        row[k] = -1.0 / pivot
    for c in range(problem.fixed + 1):
        copy(part(own.reduced, c, 0), part(swept, levels + c, levels), problem.fixed + 1)
    return logs


@inner
def _by_small_factor(problem: Problem, own: Residuals, work: _Work) -> float:
    """Set Ψ = D(H₂⁻¹ + EFF′E′)D, and return the derivative in the small factor's entry of T.

    Here E = [−H₂⁻¹C₂; I], and D is the scaling.
    """
    size, levels, width, adjoint = work.size, work.levels, problem.fixed + 1, work.adjoint
    image, scale = part(adjoint, size, 0), own.relative[0] if levels else 1.0
    clear(adjoint, size * size)
    for a in range(levels):
        add_scaled(part(adjoint, a, 0), -scale, part(work.swept, a, 0), levels)
    for k in range(rank_of_f(problem)):
        weights, scaled = part(own.weights, k, 0), part(adjoint, size + 1, 0)
        for a in range(size):
            image[a] = (
                -dot(part(work.swept, a, levels), weights, width)
                if a < levels
                else weights[a - levels]
            )
            scaled[a] = image[a] * (scale if a < levels else 1.0)
        for a in range(size):
            add_scaled(part(adjoint, a, 0), image[a], scaled, size)
    derivative = 0.0
    for a in range(levels):
        derivative -= dot(part(adjoint, a, 0), part(work.rest, a, 0), size)
        for b in range(size):
            adjoint[a, b] *= scale
    return derivative


@inner
def _by_clusters(problem: Problem, work: _Work, scores: View) -> None:
    """The gradient in the last factor's T: Σ [(B − AYY′B) Ψ B′Y − AY] R′."""
    q, size, image, pull = work.q, work.size, work.taken, work.spare
    for block in range(problem.block_count):
        sums, solved = part(work.sums, block * q, 0), part(work.solved, block * q, 0)
        for b in range(q):
            clear(image, size)
            for c in range(size):
                own = solved[b, q + c]
                for d in range(size):
                    image[d] += own * work.adjoint[c, d]
            for a in range(q):
                pull[a, b] = dot_lanes(part(sums, a, q), image, size) - solved[b, a]
            for c in range(q):
                overlap = dot_lanes(part(solved, c, q), image, size)
                for a in range(q):
                    pull[a, b] -= solved[c, a] * overlap
        for entry in range(work.small, problem.entry_count):
            row, column = (
                problem.entries[entry, 0] - work.small,
                problem.entries[entry, 1] - work.small,
            )
            scores[entry] += dot_lanes(
                part(pull, row, 0), part(work.roots, block * q + column, 0), q
            )


def blocked_objective(
    problem: Problem, request: int, theta: View, gradient: View, hessian: View, space: View
) -> float:
    """The Hessian is exact in β."""
    small = problem.factors - 1
    q, levels = problem.effects - small, problem.levels[0] * small
    size, count = levels + problem.fixed + 1, problem.block_count * q
    sums, rest = take_lanes(space, 2 * count, q + size)
    roots, rest = take_lanes(rest, count, 2 * q)
    taken, rest = take_lanes(rest, 1, size)
    spare, rest = take_lanes(rest, 3 * q, q)
    scores, rest = take_lanes(rest, 1, problem.entry_count)
    dense, rest = take_floats(rest, 4 * size + 2, size)
    own, rest = take_residuals(rest, problem)
    if request == MEASURE:
        return words_between(space, rest)
    work = _Work(
        q, small, levels, size, sums, part(sums, count, 0), roots, taken, spare,
        part(spare, 2 * q, 0), dense, part(dense, size, 0), part(dense, 2 * size, 0),
        part(dense, 3 * size, 0),
    )  # fmt: skip
    if request == RESET:
        sum_squares(problem, own)
        _cross_multiply(problem, own, work)
        clear(work.root, q * q)
        return 0.0
    set_relative(problem, theta, own)
    for a in range(small, problem.entry_count):
        work.root[problem.entries[a, 1] - small, problem.entries[a, 0] - small] = own.relative[a]
    value = -_eliminate_clusters(problem, work) - _eliminate_small_factor(problem, own, work)
    value += weigh_residuals(problem, theta, own, gradient, hessian)
    clear(scores, problem.entry_count)
    by_small_factor = _by_small_factor(problem, own, work)
    _by_clusters(problem, work, scores)
    for a in range(problem.entry_count):
        gradient[problem.fixed + a] = by_small_factor if a < small else total(scores[a])
    chain_relative(problem, theta, own, gradient)
    return value
