"""An objective with `us` residuals, in the regressions of each visit on those before it.

Visit a has the coefficients Φₐᵦ and the innovation SD dₐ, so R = LL′ with L = (I − Φ)⁻¹D. The
auxiliaries are each log d, and then Φ in the order of the correlations. If G is the gradient in R
and N = 2L′GL, that in log dₐ is Nₐₐ, and that in Φ is D⁻¹NL′.
"""

import math

from glmmsim.kernels.data.residual_blocks import DISPERSIONS
from glmmsim.kernels.likelihood.problem import GRADIENT, Problem, auxiliary_of, call_objective
from glmmsim.kernels.linalg.small import add_scaled, dot
from glmmsim.kernels.runtime.compiling import inlined, inner
from glmmsim.kernels.runtime.views import View, clear, copy, part
from glmmsim.kernels.runtime.work_space import Space, take_floats


@inlined
def _place(visits: int, later: int, earlier: int) -> int:
    return visits + earlier * (2 * visits - earlier - 3) // 2 + later - 1


@inner
def _set_point(visits: int, own: View, root: View, sds: View, point: View) -> None:
    """L and the SDs, and from them the auxiliaries that `general` takes."""
    clear(root, visits * visits)
    for a in range(visits):
        row = part(root, a, 0)
        row[a] = math.exp(own[a])
        for b in range(a):
            add_scaled(row, own[_place(visits, a, b)], part(root, b, 0), a)
        sds[a] = math.sqrt(dot(row, row, visits))
        point[a] = math.log(sds[a] / sds[0] if a else sds[0])
        for b in range(a):
            rho = dot(row, part(root, b, 0), a) / (sds[a] * sds[b])
            point[_place(visits, a, b)] = math.atanh(rho)


@inner
def _chain(visits: int, root: View, sds: View, point: View, slopes: View, spare: View) -> None:
    """Turn `slopes` from the gradient in `point` into that in the regressions."""
    doubled, image = spare, part(spare, visits, 0)
    for a in range(visits):
        doubled[a, a] = slopes[a] / sds[a] ** 2
        doubled[0, 0] -= slopes[a] / sds[0] ** 2 if a else 0.0
        for b in range(a):
            rho = math.tanh(point[_place(visits, a, b)])
            by_rho = slopes[_place(visits, a, b)] / (1.0 - rho * rho)
            doubled[a, b] = doubled[b, a] = by_rho / (sds[a] * sds[b])
            doubled[a, a] -= by_rho * rho / sds[a] ** 2
            doubled[b, b] -= by_rho * rho / sds[b] ** 2
    for a in range(visits):
        row = part(image, 1, 0)
        clear(image, 2 * visits)
        for k in range(visits):
            add_scaled(image, root[k, a], part(doubled, k, 0), visits)
        for k in range(visits):
            add_scaled(row, image[k], part(root, k, 0), visits)
        slopes[a] = row[a]
        for b in range(a):
            slopes[_place(visits, a, b)] = dot(row, part(root, b, 0), visits) / root[a, a]


def objective(
    problem: Problem, request: int, theta: View, gradient: View, hessian: View, space: Space
) -> float:
    """The Hessian stays exact in β."""
    visits = int(problem.tally[problem.tallies + DISPERSIONS])
    root, rest = take_floats(space, 2 * visits + 3, visits)
    point, rest = take_floats(rest, 1, problem.size)
    sds, spare, mapped = (
        part(root, visits, 0),
        part(root, visits + 1, 0),
        auxiliary_of(problem, point),
    )
    if request >= GRADIENT:
        copy(point, theta, problem.size)
        _set_point(visits, auxiliary_of(problem, theta), root, sds, mapped)
    value = call_objective(problem.unmapped, (problem, request, point, gradient, hessian, rest))
    if request >= GRADIENT:
        _chain(visits, root, sds, mapped, auxiliary_of(problem, gradient), spare)
    return value
