"""Log-gamma and polygamma functions on lanes, in the combinations that densities need.

Each combination is worked out whole. Formed from log Γ and ψ, it would cancel to nothing just
where a dispersion vanishes.
"""

import math
from typing import NamedTuple

from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.elementary import log, log1p
from glmmsim.kernels.runtime.lanes import Lanes, at_least, at_most, every, polynomial, splat, where

# Recurrences carry an argument this far. From there the series below are right to about 1e-13.
_FAR = 8
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6
# log Γ(a) − (a − ½) log a + a − ½ log 2π = Σⱼ cⱼ/a²ʲ⁻¹. _STIRLINGₖ is for (−a)ᵏ times its k-th
# derivative.
_STIRLING0, _STIRLING1, _STIRLING2, _STIRLING3, _STIRLING4 = (
    tuple(
        b * math.factorial(2 * j + k - 2) / math.factorial(2 * j)
        for j, b in enumerate(_BERNOULLI, 1)
    )
    for k in range(5)
)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2.0 * math.pi)
_LOG_RATIO_SLOPE = tuple((-1.0) ** k * k / (k + 1.0) for k in range(1, 11))


class Expansion(NamedTuple):
    """A function's value and its first four derivatives."""

    value: Lanes
    d1: Lanes
    d2: Lanes
    d3: Lanes
    d4: Lanes


@inlined
def log_ratio(x: Lanes) -> tuple[Lanes, Lanes]:
    """g(x) = log(1 + x)/x and g′(x), down to x = 0."""
    x = at_least(x, 1e-100)
    inverse = 1.0 / x
    ratio = log1p(x) * inverse
    series = polynomial(at_most(x, 0.02), _LOG_RATIO_SLOPE)
    return ratio, where(x < 0.02, series, (1.0 / (1.0 + x) - ratio) * inverse)


@inlined
def gamma_normaliser(a: Lanes, log_a: Lanes) -> Expansion:
    """F = a log a − a − log Γ(a), with derivatives in log a.

    uₖ = aᵏ dᵏF/daᵏ comes from Stirling's series, after Γ(a + 1) = aΓ(a) has raised a small a.
    """
    small, all_far = a < _FAR, every(a >= _FAR)
    raised = where(small, a + _FAR, a)
    inverse, log_raised = 1.0 / raised, log_a if all_far else log(raised)
    square = inverse * inverse
    value = 0.5 * log_raised - _LOG_ROOT_TWO_PI - inverse * polynomial(square, _STIRLING0)
    u1 = 0.5 + inverse * polynomial(square, _STIRLING1)
    u2 = -0.5 - inverse * polynomial(square, _STIRLING2)
    u3 = 1.0 + inverse * polynomial(square, _STIRLING3)
    u4 = -3.0 - inverse * polynomial(square, _STIRLING4)
    if not all_far:
        product = s1 = s2 = s3 = s4 = splat(1.0)  # sₖ = Σᵢ (a/(a + i))ᵏ
        for i in range(1, _FAR):
            share = a / (a + i)
            squared = share * share
            product *= (a + i) * inverse
            s1, s2 = s1 + share, s2 + squared
            s3, s4 = s3 + squared * share, s4 + squared * squared
        r, log_r = a * inverse, log_a - log_raised
        value = where(small, value + (a + 1.0) * log_r + _FAR + log(product), value)
        u1 = where(small, r * u1 + a * log_r + s1, u1)
        u2 = where(small, r * r * u2 + a * (1.0 - r) - s2, u2)
        u3 = where(small, r * r * r * u3 - a * (1.0 - r * r) + 2.0 * s3, u3)
        u4 = where(small, r * r * r * r * u4 + 2.0 * a * (1.0 - r * r * r) - 6.0 * s4, u4)
    return Expansion(value, u1, u1 + u2, u1 + 3.0 * u2 + u3, u1 + 7.0 * u2 + 6.0 * u3 + u4)


@inlined
def _ends(power: Lanes, near: Lanes, far: Lanes, series: tuple[float, ...]) -> Lanes:
    return power * polynomial(far, series) - polynomial(near, series)


@inlined
def _far_terms(count: Lanes, h: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Σ log(1 + jh) and Σ j/(1 + jh)ᵏ for k = 1 to 4, over j < count, by Euler and Maclaurin."""
    x = count * h
    ratio, slope = log_ratio(x)
    q = 1.0 / (1.0 + x)
    qq, near, half, square = q * q, h * h, 0.5 * count, count * count
    far = near * qq
    e1, e2 = _ends(qq, near, far, _STIRLING1), _ends(qq * q, near, far, _STIRLING2)
    e3 = 0.5 * _ends(qq * qq, near, far, _STIRLING3)
    e4 = _ends(qq * qq * q, near, far, _STIRLING4) * (1 / 6)
    return (
        count * (ratio - 1.0) + (count - 0.5) * ratio * x + h * _ends(q, near, far, _STIRLING0),
        square * (q + slope) - half * q + e1,
        -square * slope - half * qq + e2 - e1,
        (0.5 * square - half * q) * qq + e3 - e2,
        (square * (3.0 + x) * (1 / 6) - half * q) * qq * q + e4 - e3,
    )


@inlined
def log_rising(count: Lanes, s: Lanes) -> Expansion:
    """R = Σ_{i<count} log(1 + is) = log Γ(a + count) − log Γ(a) − count log a, where a = 1/s.

    Its derivatives are in log a, and are given divided by s, so that they last down to s = 0. They
    are combinations of mₖ = Σ i/(1 + is)ᵏ.
    """
    value = m1 = m2 = m3 = m4 = splat(0.0)
    if every(count <= 1.0):
        return Expansion(value, m1, m2, m3, m4)
    product = splat(1.0)
    for i in range(1, _FAR):
        own = where(count > i, i, 0.0)
        term = 1.0 + own * s
        p = 1.0 / term
        product *= term
        first, square = own * p, p * p
        m1, m2, m3, m4 = m1 + first, m2 + first * p, m3 + first * square, m4 + own * square * square
        if every(count <= i + 1):
            break
    value = log(product)
    if not every(count <= _FAR):
        # With i = _FAR + j, 1 + is = (1 + jh)/p. wₖ is Σ 1/(1 + jh)ᵏ.
        rest, p = at_least(count - _FAR, 0.0), 1.0 / (1.0 + _FAR * s)
        h, square = s * p, p * p
        logs, j1, j2, j3, j4 = _far_terms(rest, h)
        w1 = rest - h * j1
        w2 = w1 - h * j2
        w3 = w2 - h * j3
        w4 = w3 - h * j4
        value += logs + rest * log1p(_FAR * s)
        m1, m2 = m1 + p * (_FAR * w1 + j1), m2 + square * (_FAR * w2 + j2)
        m3, m4 = m3 + square * p * (_FAR * w3 + j3), m4 + square * square * (_FAR * w4 + j4)
    return Expansion(value, -m1, m2, m2 - 2.0 * m3, m2 - 6.0 * (m3 - m4))
