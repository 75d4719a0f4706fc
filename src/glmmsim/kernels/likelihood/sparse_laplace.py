"""The Laplace approximation for any mix of random terms, with its exact gradient.

Row j has the predictor ηⱼ + aⱼ′u, where aⱼ = Λ′zⱼ has one entry for each of the row's effects.
h(u) = Σⱼ ℓⱼ − u′u/2 has mode û and sparse curvature H = I − Σⱼ ℓ″ⱼ aⱼaⱼ′, and
log L = h(û) − ½ log|H|.
"""

import math
from typing import NamedTuple

from glmmsim.kernels.data.packed import FIRST_FIXED
from glmmsim.kernels.families.sweep import (
    BY_PHI,
    D1,
    D1_BY_PHI,
    D2,
    D2_BY_PHI,
    D3,
    FULL,
    VALUE,
    call_sweep,
)
from glmmsim.kernels.likelihood.problem import (
    MEASURE,
    MOST_MODE_STEPS,
    NEWTON_LAST_STEP,
    NEWTON_SAFE_STEP,
    RESET,
    Problem,
    column_sum,
    fixed_predictor,
    has_phi,
    load_effects,
    longest_mode_step,
    mode_reach,
    phi_of,
    set_no_shift,
    set_predictor,
)
from glmmsim.kernels.linalg.small import dot
from glmmsim.kernels.linalg.sparse_cholesky import (
    LAPACK_WORDS,
    factorise,
    invert,
    set_identity,
    solve_lower,
    solve_upper,
)
from glmmsim.kernels.linalg.sparse_pattern import Pattern, open_pattern, pair
from glmmsim.kernels.runtime.compiling import inner
from glmmsim.kernels.runtime.lanes import WIDTH, splat, total
from glmmsim.kernels.runtime.views import View, clear, copy, gather, part, scatter_add
from glmmsim.kernels.runtime.work_space import Space, measured, take_floats, take_ints, take_lanes


class _Work(NamedTuple):
    mode: View
    step: View
    spare: View
    factor: View
    inverse: View
    words: View
    loads: View  # aⱼ, then ηⱼ
    images: View  # Saⱼ, and later the derivatives of log L in aⱼ and ηⱼ
    base: View
    terms: View
    sums: View


@inner
def _height(problem: Problem, pattern: Pattern, phi: float, work: _Work) -> float:
    """h at `work.mode`, leaving the rows' terms there."""
    effects, shifts = problem.effects, part(work.sums, 0, FULL)
    for j in range(problem.slots):
        eta = work.loads[j, effects]
        for e in range(effects):
            eta += work.loads[j, e] * gather(work.mode, part(pattern.column_of, j, e * WIDTH))
        set_predictor(work.base, j, 0, eta)
    set_no_shift(shifts)
    call_sweep(
        problem.sweep,
        (problem.rows, problem.slots, work.base, shifts, 0, 1, phi, True, work.terms, work.sums),
    )
    return float(total(work.sums[VALUE]) - 0.5 * dot(work.mode, work.mode, pattern.columns))


@inner
def _factorise_curvature(problem: Problem, pattern: Pattern, work: _Work) -> float:
    set_identity(pattern, work.factor)
    for j in range(problem.slots):
        for a in range(problem.effects):
            weighted = -work.terms[j, D2] * work.loads[j, a]
            for b in range(a + 1):
                positions = part(pattern.position_of, j, pair(a, b) * WIDTH)
                scatter_add(work.factor, positions, weighted * work.loads[j, b])
    return factorise(problem.potrf, pattern, work.factor, work.words)


@inner
def _solve_for_rows(
    problem: Problem, pattern: Pattern, work: _Work, source: View, column: int
) -> None:
    """step ← H⁻¹(step + Σⱼ source[j, column] aⱼ)."""
    for j in range(problem.slots):
        for e in range(problem.effects):
            amounts = source[j, column] * work.loads[j, e]
            scatter_add(work.step, part(pattern.column_of, j, e * WIDTH), amounts)
    solve_lower(pattern, work.factor, work.step)
    solve_upper(pattern, work.factor, work.step)


@inner
def _laplace(problem: Problem, pattern: Pattern, theta: View, work: _Work) -> float:
    """Find û by Newton's method, shortening steps that lower h, and return log L."""
    phi, mode, step, columns = phi_of(problem, theta), work.mode, work.step, pattern.columns
    highest, longest, reach = -math.inf, math.inf, mode_reach(problem, theta)
    for attempt in range(MOST_MODE_STEPS):
        height = _height(problem, pattern, phi, work)
        if attempt and not height >= highest and longest > NEWTON_SAFE_STEP * reach:
            longest *= 0.3
            for i in range(columns):
                mode[i] -= 0.7 * step[i]
                step[i] *= 0.3
            continue
        highest = height
        value = height - _factorise_curvature(problem, pattern, work)
        if not math.isfinite(value):
            break
        if longest < NEWTON_LAST_STEP * reach:
            return value
        for i in range(columns):
            step[i] = -mode[i]
        _solve_for_rows(problem, pattern, work, work.terms, D1)
        longest = 0.0
        for i in range(columns):
            longest = max(longest, abs(step[i]))
        shrink = min(longest_mode_step(reach, attempt) / max(longest, 1e-300), 1.0)
        longest *= shrink
        for i in range(columns):
            step[i] *= shrink
            mode[i] += step[i]
    clear(mode, columns)
    return math.nan


@inner
def _set_gradient(problem: Problem, pattern: Pattern, work: _Work, gradient: View) -> None:
    """With S = H⁻¹, cⱼ = ½ℓ‴ⱼ aⱼ′Saⱼ and v = S Σⱼ cⱼaⱼ, the derivative of log L in ηⱼ is

    Gⱼ = ℓ′ⱼ + cⱼ + ℓ″ⱼ aⱼ′v, and that in aⱼ is Gⱼû + ℓ′ⱼv + ℓ″ⱼ Saⱼ.
    """
    effects, slots, fixed = problem.effects, problem.slots, problem.fixed
    loads, images, terms = work.loads, work.images, work.terms
    copy(work.inverse, work.factor, pattern.values)
    invert(problem.potri, pattern, work.inverse, work.spare, work.words)
    on_phi = work.sums[BY_PHI]
    for j in range(slots):
        leverage = splat(0.0)
        for a in range(effects):
            image = splat(0.0)
            for b in range(effects):
                positions = part(pattern.position_of, j, pair(a, b) * WIDTH)
                image += gather(work.inverse, positions) * loads[j, b]
            images[j, a] = image
            leverage += 0.5 * image * loads[j, a]
        images[j, effects] = terms[j, D3] * leverage
        on_phi += terms[j, D2_BY_PHI] * leverage
    clear(work.step, pattern.columns)
    _solve_for_rows(problem, pattern, work, images, effects)
    for j in range(slots):
        moved = splat(0.0)
        for e in range(effects):
            pull = gather(work.step, part(pattern.column_of, j, e * WIDTH))
            moved += loads[j, e] * pull
            images[j, e] = terms[j, D1] * pull + terms[j, D2] * images[j, e]
        images[j, effects] += terms[j, D1] + terms[j, D2] * moved
        on_phi += terms[j, D1_BY_PHI] * moved
        for e in range(effects):
            mode = gather(work.mode, part(pattern.column_of, j, e * WIDTH))
            images[j, e] += images[j, effects] * mode
    for c in range(fixed):
        gradient[c] = total(column_sum(problem.rows, slots, FIRST_FIXED + c, images, effects))
    for a in range(problem.entry_count):
        column = FIRST_FIXED + fixed + problem.entries[a, 0]
        gradient[fixed + a] = total(
            column_sum(problem.rows, slots, column, images, problem.entries[a, 1])
        )
    if has_phi(problem):
        gradient[problem.size - 1] = total(on_phi)


def objective(
    problem: Problem, request: int, theta: View, gradient: View, hessian: View, space: Space
) -> float:
    slots, effects = problem.slots, problem.effects
    pattern = open_pattern(problem.pattern, slots, effects, problem.factors)
    vectors, rest = take_floats(space, 3, pattern.columns)
    matrices, rest = take_floats(rest, 2, pattern.values)
    words, rest = take_ints(rest, 1, LAPACK_WORDS)
    loads, rest = take_lanes(rest, slots, effects + 1)
    images, rest = take_lanes(rest, slots, effects + 1)
    base, rest = take_lanes(rest, slots, 2)
    terms, rest = take_lanes(rest, slots, FULL)
    sums, rest = take_lanes(rest, 1, FULL + 2)
    if request == MEASURE:
        return measured(rest)
    if request == RESET:
        clear(vectors, pattern.columns)
        return 0.0
    work = _Work(
        vectors, part(vectors, 1, 0), part(vectors, 2, 0), matrices, part(matrices, 1, 0), words,
        loads, images, base, terms, sums,
    )  # fmt: skip
    for j in range(slots):
        load_effects(problem, problem.rows, j, theta, part(loads, j, 0))
        loads[j, effects] = fixed_predictor(problem.rows, j, problem.fixed, theta)
    value = _laplace(problem, pattern, theta, work)
    if not math.isnan(value):
        _set_gradient(problem, pattern, work, gradient)
    return value
