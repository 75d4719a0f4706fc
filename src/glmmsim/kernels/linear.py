"""The Gaussian likelihood of `residuals` for any random terms, through the sparse H = LL′."""

from typing import NamedTuple

from glmmsim.kernels.compiling import inlined, inner
from glmmsim.kernels.dense import add_scaled, dot
from glmmsim.kernels.lanes import WIDTH
from glmmsim.kernels.problem import MEASURE, RESET, Problem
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
from glmmsim.kernels.rows import FIRST_FIXED
from glmmsim.kernels.sparse import (
    LAPACK_WORDS,
    factorise,
    invert,
    set_identity,
    solve_lower,
    solve_upper,
)
from glmmsim.kernels.sparsity import Pattern, open_pattern, pair
from glmmsim.kernels.views import (
    View,
    clear,
    part,
    scatter_add,
    take_floats,
    take_ints,
    words_between,
)


class _Sums(NamedTuple):
    zz: View  # on the pattern
    zw: View  # a row for each column of W
    factor_of: View  # each effect
    cell_starts: View  # for each pair of factors, in `cells`
    cells: View  # one row of the data for each pair of clusters that share any


class _Work(NamedTuple):
    factor: View
    solved: View  # L⁻¹C
    images: View  # H⁻¹CF
    spare: View
    words: View


@inlined
def _lookup(table: View, row: int, column: int) -> int:
    return int(table[row // WIDTH, column * WIDTH + row % WIDTH])


@inner
def _cross_multiply(problem: Problem, pattern: Pattern, sums: _Sums, seen: View) -> None:
    rows, slots, width = problem.rows, problem.slots, problem.fixed + 1
    first_effect = FIRST_FIXED + problem.fixed
    clear(sums.zz, pattern.values)
    clear(sums.zw, width * pattern.columns)
    for j in range(slots):
        for a in range(problem.effects):
            z = rows[j, first_effect + a]
            for b in range(a + 1):
                positions = part(pattern.position_of, j, pair(a, b) * WIDTH)
                scatter_add(sums.zz, positions, z * rows[j, first_effect + b])
            for c in range(width):
                columns = part(pattern.column_of, j, a * WIDTH)
                scatter_add(part(sums.zw, c, 0), columns, z * rows[j, column_of_w(problem, c)])
    clear(seen, pattern.values)
    count = sums.cell_starts[0] = 0
    for f in range(problem.factors):
        for e in range(problem.factor_starts[f], problem.factor_starts[f + 1]):
            sums.factor_of[e] = f
        for g in range(f + 1):
            which = pair(problem.factor_starts[f], problem.factor_starts[g])
            for i in range(slots * WIDTH):
                position = _lookup(pattern.position_of, i, which)
                sums.cells[count] = i
                count += seen[position] == 0.0
                seen[position] = 1.0
            sums.cell_starts[pair(f, g) + 1] = count


@inlined
def _cells_of(problem: Problem, sums: _Sums, a: int, b: int) -> tuple[int, int]:
    """The cells in which θₐθᵦ multiplies an entry of Z′Z into the lower triangle of H."""
    if problem.entries[a, 1] < problem.entries[b, 1]:
        return 0, 0
    which = pair(sums.factor_of[problem.entries[a, 1]], sums.factor_of[problem.entries[b, 1]])
    return sums.cell_starts[which], sums.cell_starts[which + 1]


@inlined
def _columns_of(
    problem: Problem, pattern: Pattern, sums: _Sums, a: int
) -> tuple[int, int, int, int]:
    """Where entry a of Λ reads and writes in the first cluster, the stride, and the clusters."""
    f = sums.factor_of[problem.entries[a, 0]]
    base, stride = (
        pattern.bases[f] - problem.factor_starts[f],
        problem.factor_starts[f + 1] - problem.factor_starts[f],
    )
    return base + problem.entries[a, 0], base + problem.entries[a, 1], stride, problem.levels[f]


@inner
def _reduce(problem: Problem, pattern: Pattern, own: Residuals, sums: _Sums, work: _Work) -> float:
    """Form L, L⁻¹C and G, and return log|L|."""
    entries, width, relative = problem.entries, problem.fixed + 1, own.relative
    set_identity(pattern, work.factor)
    clear(work.solved, width * pattern.columns)
    for a in range(problem.entry_count):
        for b in range(problem.entry_count):
            first, stop = _cells_of(problem, sums, a, b)
            source, target = pair(entries[a, 0], entries[b, 0]), pair(entries[a, 1], entries[b, 1])
            scale = relative[a] * relative[b]
            for n in range(first, stop):
                product = sums.zz[_lookup(pattern.position_of, sums.cells[n], source)]
                work.factor[_lookup(pattern.position_of, sums.cells[n], target)] += scale * product
        source, target, stride, clusters = _columns_of(problem, pattern, sums, a)
        for c in range(width):
            for i in range(clusters):
                work.solved[c, target + i * stride] += relative[a] * sums.zw[c, source + i * stride]
    log_determinant = factorise(problem.potrf, pattern, work.factor, work.words)
    for a in range(width):
        solve_lower(pattern, work.factor, part(work.solved, a, 0))
        for b in range(a + 1):
            taken = dot(part(work.solved, a, 0), part(work.solved, b, 0), pattern.columns)
            own.reduced[a, b] = own.reduced[b, a] = own.squares[a, b] - taken
    return log_determinant


@inner
def _by_relative(
    problem: Problem,
    pattern: Pattern,
    own: Residuals,
    sums: _Sums,
    work: _Work,
    gradient: View,
) -> None:
    """The gradient in T. With U = H⁻¹CF it is tr(U′ dC F) − ½ tr((H⁻¹ + UU′) dH)."""
    entries, width, images = problem.entries, problem.fixed + 1, work.images
    relative, rank = own.relative, rank_of_f(problem)
    clear(images, rank * pattern.columns)
    clear(gradient, problem.entry_count)
    for k in range(rank):
        for c in range(width):
            add_scaled(
                part(images, k, 0), own.weights[k, c], part(work.solved, c, 0), pattern.columns
            )
        solve_upper(pattern, work.factor, part(images, k, 0))
    invert(problem.potri, pattern, work.factor, work.spare, work.words)
    for a in range(problem.entry_count):
        source, target, stride, clusters = _columns_of(problem, pattern, sums, a)
        for k in range(rank):
            for c in range(width if k == 0 else k):
                product = 0.0
                for i in range(clusters):
                    product += images[k, target + i * stride] * sums.zw[c, source + i * stride]
                gradient[a] += own.weights[k, c] * product
        for b in range(problem.entry_count):
            first, stop = _cells_of(problem, sums, a, b)
            source, target = pair(entries[a, 0], entries[b, 0]), pair(entries[a, 1], entries[b, 1])
            trace = 0.0
            for n in range(first, stop):
                row = sums.cells[n]
                one = _lookup(pattern.column_of, row, entries[a, 1])
                other = _lookup(pattern.column_of, row, entries[b, 1])
                weight = work.factor[_lookup(pattern.position_of, row, target)]
                for k in range(rank):
                    weight += images[k, one] * images[k, other]
                trace += weight * sums.zz[_lookup(pattern.position_of, row, source)]
            trace *= 0.5 if entries[a, 1] == entries[b, 1] else 1.0
            gradient[a] -= trace * relative[b]
            gradient[b] -= trace * relative[a]


def linear_objective(
    problem: Problem, request: int, theta: View, gradient: View, hessian: View, space: View
) -> float:
    """The Hessian is exact in β."""
    width, pairs = problem.fixed + 1, problem.factors * (problem.factors + 1) // 2
    pattern = open_pattern(problem.pattern, problem.slots, problem.effects, problem.factors)
    matrices, rest = take_floats(space, 2, pattern.values)
    vectors, rest = take_floats(rest, 3 * width + 1, pattern.columns)
    words, rest = take_ints(rest, 1, LAPACK_WORDS + problem.effects + pairs + 1)
    cells, rest = take_ints(rest, 1, pairs * problem.slots * WIDTH + 1)
    own, rest = take_residuals(rest, problem)
    if request == MEASURE:
        return words_between(space, rest)
    factor_of = part(words, 0, LAPACK_WORDS)
    sums = _Sums(matrices, vectors, factor_of, part(factor_of, 0, problem.effects), cells)
    solved, images = part(vectors, width, 0), part(vectors, 2 * width, 0)
    work = _Work(part(matrices, 1, 0), solved, images, part(vectors, 3 * width, 0), words)
    if request == RESET:
        sum_squares(problem, own)
        _cross_multiply(problem, pattern, sums, work.factor)
        return 0.0
    set_relative(problem, theta, own)
    value = -_reduce(problem, pattern, own, sums, work)
    value += weigh_residuals(problem, theta, own, gradient, hessian)
    _by_relative(problem, pattern, own, sums, work, part(gradient, 0, problem.fixed))
    chain_relative(problem, theta, own, gradient)
    return value
