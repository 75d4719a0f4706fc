"""The Gaussian likelihood in closed form, once the random effects have been eliminated.

The response is packed into the offset, so the residual is Wγ with W = [X, offset] and γ = (β, 1).
With σ = exp(φ), T = Λ/σ, H = I + T′Z′ZT, C = T′Z′W and G = W′W − C′H⁻¹C,

    log L = −n log σ − ½ log|H| − γ′Gγ/2σ².

REML adds −½ log|Gₓₓ/2πσ²|; its maximum over β is then the restricted likelihood. Either way a
change in G changes log L by −½ tr(F′ dG F), where FF′ = γγ′/σ², plus Gₓₓ⁻¹ for REML. `linear` and
`blocked` are two ways to G.
"""

import math
from typing import NamedTuple

from glmmsim.kernels.compiling import inlined, inner
from glmmsim.kernels.dense import add_scaled, dot, factorise, solve_upper
from glmmsim.kernels.lanes import total
from glmmsim.kernels.problem import Problem, column_sum
from glmmsim.kernels.rows import COUNT, FIRST_FIXED, OFFSET
from glmmsim.kernels.views import View, clear, part, take_floats


class Residuals(NamedTuple):
    squares: View  # W′W, and then n
    relative: View  # the entries of T
    reduced: View  # G
    factor: View  # of Gₓₓ
    weights: View  # F′


@inlined
def column_of_w(problem: Problem, c: int) -> int:
    return FIRST_FIXED + c if c < problem.fixed else OFFSET


@inlined
def rank_of_f(problem: Problem) -> int:
    return problem.fixed + 1 if problem.restricted else 1


@inner
def take_residuals(space: View, problem: Problem) -> tuple[Residuals, View]:
    width = problem.fixed + 1
    squares, space = take_floats(space, width + 1, width)
    relative, space = take_floats(space, 1, problem.entry_count)
    reduced, space = take_floats(space, width, width)
    factor, space = take_floats(space, width, width)
    weights, space = take_floats(space, width, width)
    return Residuals(squares, relative, reduced, factor, weights), space


@inner
def sum_squares(problem: Problem, own: Residuals) -> None:
    rows, slots, width = problem.rows, problem.slots, problem.fixed + 1
    for a in range(width):
        for b in range(a + 1):
            product = column_sum(
                rows, slots, column_of_w(problem, a), rows, column_of_w(problem, b)
            )
            own.squares[a, b] = own.squares[b, a] = total(product)
    own.squares[width, 0] = total(column_sum(rows, slots, COUNT, rows, COUNT))


@inner
def set_relative(problem: Problem, theta: View, own: Residuals) -> None:
    precision = math.exp(-theta[problem.size - 1])
    for a in range(problem.entry_count):
        own.relative[a] = theta[problem.fixed + a] * precision


@inner
def weigh_residuals(
    problem: Problem, theta: View, own: Residuals, gradient: View, hessian: View
) -> float:
    """log L + ½ log|H|, from G. Sets F, the derivatives in β, and that in φ at a fixed T."""
    fixed, width, phi = problem.fixed, problem.fixed + 1, theta[problem.size - 1]
    reduced, weights, precision = own.reduced, own.weights, math.exp(-phi)
    clear(weights, width * width)
    for c in range(width):
        weights[0, c] = precision * (theta[c] if c < fixed else 1.0)
    value, square, count = 0.0, 0.0, own.squares[width, 0]
    for c in range(width):
        product = dot(part(reduced, c, 0), weights, width)
        square += product * weights[0, c]
        if c < fixed:
            gradient[c] = -precision * product
            add_scaled(part(hessian, c, 0), -precision * precision, part(reduced, c, 0), fixed)
    if problem.restricted:
        for c in range(fixed):
            if own.squares[c, c] == 0.0:  # An aliased column.
                reduced[c, c] = 2.0 * math.pi
            else:
                count -= 1.0
        if factorise(reduced, 0.0, fixed, own.factor) >= 0:
            return math.nan
        for c in range(fixed):
            value -= 0.5 * math.log(own.factor[c, c] / (2.0 * math.pi))
            weights[c + 1, c] = 1.0 / math.sqrt(own.factor[c, c])
            solve_upper(own.factor, c + 1, part(weights, c + 1, 0))
    gradient[problem.size - 1] = square - count
    return value - count * phi - 0.5 * square if square > 0.0 else math.nan


@inner
def chain_relative(problem: Problem, theta: View, own: Residuals, gradient: View) -> None:
    """Turn the gradient in T into that in Λ and φ."""
    by_root, precision = part(gradient, 0, problem.fixed), math.exp(-theta[problem.size - 1])
    gradient[problem.size - 1] -= dot(own.relative, by_root, problem.entry_count)
    for a in range(problem.entry_count):
        by_root[a] *= precision
