"""Each family's log density ℓ as a function of the linear predictor η, with its derivatives.

A row stands for n merged rows (or trials) whose responses sum to y; padding has y = n = 0. A
density is also given e = exp(η), which the rules get as a product, and the dispersion parameter φ.
Terms free of η are in `constants`. Every density is concave in η.
"""

import math
from typing import NamedTuple

import numpy as np

from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.elementary import exp, expm1, log, log1p
from glmmsim.kernels.runtime.lanes import Lanes, at_least, at_most, every, polynomial, splat, where

# e is held between 1/CAP and CAP, so that its square is finite.
CAP = 1e150
_LOG_OF_CAP = math.log(CAP)


class Density(NamedTuple):
    value: Lanes
    factor: Lanes
    """ℓ = value + log(factor). Factors lie in [1e-9, 1], so one log can serve many rows."""
    d1: Lanes
    d2: Lanes
    d3: Lanes
    d4: Lanes
    by_phi: Lanes
    d1_by_phi: Lanes
    d2_by_phi: Lanes


@inlined
def _without_dispersion(
    value: Lanes, factor: Lanes, d1: Lanes, d2: Lanes, d3: Lanes, d4: Lanes
) -> Density:
    return Density(value, factor, d1, d2, d3, d4, splat(0.0), splat(0.0), splat(0.0))


@inlined
def binomial_logit(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = yη − n log(1 + e) = yη − n max(η, 0) + n log max(p, 1 − p)."""
    q = 1.0 / (1.0 + e)
    p = e * q
    value, likelier = y * eta - n * at_least(eta, 0.0), at_least(p, q)
    if every(n == 1.0):
        factor = likelier
    elif every((n == 1.0) | (n == 0.0)):
        factor = where(n == 1.0, likelier, 1.0)
    else:
        value, factor = value + n * log(likelier), splat(1.0)
    d2 = -n * p * q
    return _without_dispersion(
        value, factor, y * q - (n - y) * p, d2, d2 * (q - p), d2 * (1.0 - 6.0 * p * q)
    )


def _mills_ratio(a: float) -> float:
    """Φ(−a)/φ(a): directly near 0, and by Laplace's continued fraction further out."""
    if a < 2.0:
        return math.erfc(a / math.sqrt(2.0)) * math.exp(a * a / 2.0) * math.sqrt(math.pi / 2.0)
    fraction = a
    for depth in range(200, 0, -1):
        fraction = a + depth / fraction
    return 1.0 / fraction


# (a + c) Φ(−a)/φ(a) is smooth and bounded in t = (a − c)/(a + c), so one polynomial fits all a ≥ 0.
_MILLS_CENTRE = 5.0


def _mills_series() -> tuple[float, ...]:
    chebyshev, terms = np.polynomial.chebyshev, 24
    points = chebyshev.chebpts1(terms)
    distances = _MILLS_CENTRE * (1.0 + points) / (1.0 - points)
    values = [(a + _MILLS_CENTRE) * _mills_ratio(a) for a in distances.tolist()]
    return tuple(chebyshev.cheb2poly(chebyshev.chebfit(points, values, terms - 1)).tolist())


_MILLS_SERIES = _mills_series()
_NORMAL_PEAK = 1.0 / math.sqrt(2.0 * math.pi)


@inlined
def _log_cdf_derivatives(x: Lanes, d1: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The next three derivatives of log Φ(x), from its first."""
    d2 = -d1 * (x + d1)
    d3 = -d2 * (x + 2.0 * d1) - d1
    return d2, d3, -d3 * (x + 2.0 * d1) - 2.0 * d2 * (1.0 + d2)


@inlined
def binomial_probit(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = y log Φ(η) + (n − y) log Φ(−η), in terms of a = |η| and the outcome that it favours."""
    a, sign = at_most(abs(eta), 1e6), where(eta > 0.0, 1.0, -1.0)
    likely = where(eta > 0.0, y, n - y)
    unlikely = n - likely
    inverse = 1.0 / (a + _MILLS_CENTRE)
    mills = inverse * polynomial((a - _MILLS_CENTRE) * inverse, _MILLS_SERIES)
    height = _NORMAL_PEAK * exp(at_least(-0.5 * a * a, -300.0))
    body, scaled_tail = 1.0 - height * mills, _NORMAL_PEAK * mills
    value = -0.5 * unlikely * eta * eta
    if every((n == 0.0) | ((n == 1.0) & (likely * unlikely == 0.0))):
        factor = where(unlikely > 0.0, scaled_tail, where(likely > 0.0, body, 1.0))
    else:
        value, factor = value + likely * log(body) + unlikely * log(scaled_tail), splat(1.0)
    shared = 1.0 / (body * mills)
    body1, tail1 = height * mills * shared, body * shared
    body2, body3, body4 = _log_cdf_derivatives(a, body1)
    tail2, tail3, tail4 = _log_cdf_derivatives(-a, tail1)
    return _without_dispersion(
        value,
        factor,
        sign * (likely * body1 - unlikely * tail1),
        likely * body2 + unlikely * tail2,
        sign * (likely * body3 - unlikely * tail3),
        likely * body4 + unlikely * tail4,
    )


@inlined
def binomial_cloglog(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = y log(1 − exp(−e)) − (n − y)e."""
    hazard = at_most(e, 300.0)
    odds = expm1(hazard)
    d1 = hazard / odds
    d2 = d1 * (1.0 - hazard - d1)
    d3 = d2 * (1.0 - hazard - 2.0 * d1) - d1 * hazard
    d4 = d3 * (1.0 - hazard - 2.0 * d1) - 2.0 * d2 * (hazard + d2) - d1 * hazard
    spared = (y - n) * e
    value = y * where(eta < -40.0, eta, log(odds / (1.0 + odds))) + spared
    return _without_dispersion(
        value, splat(1.0), y * d1 + spared, y * d2 + spared, y * d3 + spared, y * d4 + spared
    )


@inlined
def poisson(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = yη − ne."""
    d2 = -n * e
    return _without_dispersion(y * eta + d2, splat(1.0), y + d2, d2, d2, d2)


_LOG_RATIO_SLOPE = tuple((-1.0) ** k * k / (k + 1.0) for k in range(1, 11))


@inlined
def log_ratio(x: Lanes) -> tuple[Lanes, Lanes]:
    """g(x) = log(1 + x)/x and g′(x), down to x = 0."""
    x = at_least(x, 1e-100)
    inverse = 1.0 / x
    ratio = log1p(x) * inverse
    series = polynomial(at_most(x, 0.02), _LOG_RATIO_SLOPE)
    return ratio, where(x < 0.02, series, (1.0 / (1.0 + x) - ratio) * inverse)


@inlined
def negative_binomial(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = yη − (y + n/α) log(1 + αe), with α = 1/size = φ², so that φ = 0 is the Poisson."""
    alpha = phi * phi
    x = alpha * e
    ratio, slope = log_ratio(x)
    q = 1.0 / (1.0 + x)
    p = e * q
    d1 = (y - n * e) * q
    d2 = -(n + alpha * y) * p * q
    # Past the cap on e, ℓ falls in a straight line.
    excess = at_least(eta - _LOG_OF_CAP, 0.0)
    return Density(
        y * (eta - excess) - (n + alpha * y) * e * ratio - n * excess / at_least(alpha, 1e-100),
        splat(1.0),
        d1,
        d2,
        d2 * (1.0 - x) * q,
        d2 * (1.0 - 6.0 * x * q * q),
        -2.0 * phi * (y * p + n * e * (e * slope)),
        -2.0 * phi * d1 * p,
        -2.0 * phi * p * (y * q + 2.0 * d2),
    )


@inlined
def gamma(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = −ν(y/e + nη), with shape ν = exp(φ)."""
    shape = exp(phi)
    d2 = -shape * y / e
    value, d1 = d2 - shape * n * eta, -d2 - shape * n
    return Density(value, splat(1.0), d1, d2, -d2, d2, value, d1, d2)


@inlined
def gaussian(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = −(y − η)²/2σ² − log σ, with σ = exp(φ). Gaussian rows are never merged."""
    d2 = -n * exp(-2.0 * phi)
    d1 = d2 * (eta - y)
    square = d1 * (y - eta)
    zero = splat(0.0)
    value = -0.5 * square - n * phi
    return Density(value, splat(1.0), d1, d2, zero, zero, square - n, -2.0 * d1, -2.0 * d2)
