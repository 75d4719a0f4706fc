"""A penalty that holds a function c(θ) near a target, for likelihood ratios and profiles.

It subtracts ρ(c − t)²/2. Whatever ρ is, the maximum is the highest point of the likelihood among
those with the c that it reaches, so it lies exactly on c's profile, whose slope there is ρ(c − t).

Its table's first row starts with its kind.
LINEAR: every other row is (a, t), already scaled by √ρ, for c = a′θ. Otherwise three symmetric
matrices follow, C, A and B, with t and ρ in the last column of their first two rows.
QUADRATIC: c = θ′Cθ, a variance. RATIO: c = θ′Cθ/√(θ′Aθ · θ′Bθ), a correlation.
"""

import math

from glmmsim.kernels.likelihood.problem import Problem
from glmmsim.kernels.linalg.small import add_scaled, dot
from glmmsim.kernels.runtime.compiling import inner
from glmmsim.kernels.runtime.views import View, part

LINEAR, QUADRATIC, RATIO = range(3)


@inner
def _form(matrix: View, theta: View, size: int, scale: float, gradient: View) -> float:
    """θ′Mθ. Adds `scale` times its gradient."""
    value = 0.0
    for a in range(size):
        image = dot(part(matrix, a, 0), theta, size)
        value += image * theta[a]
        gradient[a] += 2.0 * scale * image
    return value


def penalty(
    problem: Problem, table: View, rows: int, theta: View, gradient: View, hessian: View
) -> float:
    """Only a linear one involves β."""
    size, value = problem.size, 0.0
    if table[0] == LINEAR:
        for row in range(1, rows):
            form = part(table, row, 0)
            slack = dot(form, theta, size) - form[size]
            value -= 0.5 * slack * slack
            add_scaled(gradient, -slack, form, size)
            for a in range(problem.fixed):
                add_scaled(part(hessian, a, 0), -form[a], form, size)
        return value
    top, left, right = part(table, 1, 0), part(table, 1 + size, 0), part(table, 1 + 2 * size, 0)
    first = second = 1.0
    if table[0] == RATIO:
        first = _form(left, theta, size, 0.0, gradient)
        second = _form(right, theta, size, 0.0, gradient)
    scale = 1.0 / math.sqrt(first * second)
    held = scale * _form(top, theta, size, 0.0, gradient)
    slack = held - table[1, size]
    pull = table[2, size] * slack
    _form(top, theta, size, -pull * scale, gradient)
    if table[0] == RATIO:
        _form(left, theta, size, 0.5 * pull * held / first, gradient)
        _form(right, theta, size, 0.5 * pull * held / second, gradient)
    return -0.5 * pull * slack
