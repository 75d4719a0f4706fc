"""The correlation C of one block of residuals: log|C|, C⁻¹U and the derivatives of both.

`ar1` and `cs` have closed inverses, so a block costs time in proportion to its length.

- ar1: with rₐ = ρ^gap, u′C⁻¹u = Σ (uₐ − rₐuₐ₋₁)²/(1 − rₐ²).
- cs: C has the eigenvalue 1 + (m − 1)ρ along the mean, and 1 − ρ across it.
- us: visits a > b have the correlation ρ number `_place(a, b)`.

Where C is not definite the likelihood is NaN, from which a search steps back.
"""

import math
from typing import NamedTuple

from glmmsim.kernels.data.residual_blocks import (
    AUTOREGRESSIVE,
    EXCHANGEABLE,
    POSITION,
    UNSTRUCTURED,
)
from glmmsim.kernels.linalg.lane_matrices import dot_lanes
from glmmsim.kernels.linalg.lane_products import multiply
from glmmsim.kernels.linalg.small import factorise, invert
from glmmsim.kernels.runtime.compiling import inlined, inner
from glmmsim.kernels.runtime.lanes import splat, total
from glmmsim.kernels.runtime.views import View, copy, part


class Correlation(NamedTuple):
    structure: int
    levels: int  # of the visits, for `us`
    rho: View
    by_rho: View  # the gradient of log L
    steps: View  # for `ar1`, a row each of r and dr/dρ
    inverse: View  # C⁻¹, for `us`
    factor: View


@inlined
def _place(own: Correlation, traits: View, a: int, b: int) -> int:
    later, earlier = int(traits[a, POSITION]), int(traits[b, POSITION])
    return earlier * (2 * own.levels - earlier - 3) // 2 + later - 1


@inlined
def product(left: View, a: int, right: View, b: int, groups: int) -> float:
    return float(total(dot_lanes(part(left, a, 0), part(right, b, 0), groups)))


@inner
def set_correlation(own: Correlation, traits: View, visits: int, count: float) -> float:
    """log|C|, or NaN if C is not definite. Adds the gradient of −count/2 times that."""
    rho, logs = own.rho[0], 0.0
    if visits == 1:
        return logs
    if own.structure == AUTOREGRESSIVE:
        for a in range(1, visits):
            gap = int(traits[a, POSITION] - traits[a - 1, POSITION])
            lower = rho ** (gap - 1)
            r, slope = own.steps[0, a], own.steps[1, a] = lower * rho, gap * lower
            logs += math.log(1.0 - r * r)
            own.by_rho[0] += count * slope * r / (1.0 - r * r)
    elif own.structure == EXCHANGEABLE:
        along = 1.0 + (visits - 1) * rho
        logs = (visits - 1) * math.log(1.0 - rho) + math.log(along)
        own.by_rho[0] += 0.5 * count * (visits - 1) * (1.0 / (1.0 - rho) - 1.0 / along)
    else:
        for a in range(visits):
            own.inverse[a, a] = 1.0
            for b in range(a):
                own.inverse[b, a] = own.rho[_place(own, traits, a, b)]
        if factorise(own.inverse, 0.0, visits, own.factor) >= 0:
            return math.nan
        invert(own.factor, visits, own.inverse)
        determinant = 1.0
        for a in range(visits):
            determinant *= own.factor[a, a]
            for b in range(a):
                own.by_rho[_place(own, traits, a, b)] -= count * own.inverse[a, b]
        logs = math.log(determinant)
    return logs


@inner
def divide(own: Correlation, visits: int, source: View, groups: int, result: View) -> None:
    """result ← C⁻¹ source, which has `groups` lanes for each visit."""
    if visits == 1:
        copy(result, source, groups)
        return
    for g in range(groups):
        if own.structure == UNSTRUCTURED:
            multiply(own.inverse, 1, part(source, 0, g), visits, visits, visits, part(result, 0, g))
        elif own.structure == AUTOREGRESSIVE:
            result[0, g] = source[0, g]
            for a in range(1, visits):
                r = own.steps[0, a]
                result[a, g] = (source[a, g] - r * source[a - 1, g]) * (1.0 / (1.0 - r * r))
                result[a - 1, g] -= r * result[a, g]
        else:
            rho, sums = own.rho[0], splat(0.0)
            for a in range(visits):
                sums += source[a, g]
            sums *= rho / (1.0 + (visits - 1) * rho)
            for a in range(visits):
                result[a, g] = (source[a, g] - sums) * (1.0 / (1.0 - rho))


@inner
def add_scores(
    own: Correlation, traits: View, visits: int, rows: View, divided: View, images: View,
    groups: int, spare: View,
) -> None:  # fmt: skip
    """Add the gradient of −½ tr(C⁻¹UY′), given U, C⁻¹U and Y. UY′ is symmetric."""
    if visits == 1:
        return
    if own.structure == AUTOREGRESSIVE:
        before = product(rows, 0, images, 0, groups)
        for a in range(1, visits):
            r, square = own.steps[0, a], product(rows, a, images, a, groups)
            pull = (1.0 + r * r) * product(rows, a, images, a - 1, groups) - r * (square + before)
            own.by_rho[0] += own.steps[1, a] * pull / (1.0 - r * r) ** 2
            before = square
        return
    # The gradient in C is ½ (C⁻¹U)(C⁻¹Y)′.
    divide(own, visits, images, groups, spare)
    if own.structure == UNSTRUCTURED:
        for a in range(visits):
            for b in range(a):
                own.by_rho[_place(own, traits, a, b)] += product(divided, a, spare, b, groups)
        return
    pairs = splat(0.0)
    for g in range(groups):
        earlier = splat(0.0)
        for a in range(visits):
            pairs += earlier * spare[a, g]
            earlier += divided[a, g]
    own.by_rho[0] += total(pairs)
