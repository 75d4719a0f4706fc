"""NB2 counts above 0, with α = 1/size = φ². A row's y is its count less 1."""

import math

from glmmsim.kernels.families import truncated_poisson
from glmmsim.kernels.families.constants import OFTEN, TALLIED_RESPONSE
from glmmsim.kernels.families.density import CAP, Density
from glmmsim.kernels.families.negative_binomial import one_log_rising
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.elementary import log
from glmmsim.kernels.runtime.gamma_functions import log_ratio
from glmmsim.kernels.runtime.lanes import Lanes, at_most, splat
from glmmsim.kernels.runtime.views import View

_LOG_OF_CAP = math.log(CAP)


@inlined
def log_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = yη − (y + n) log(1 + x) − n log g − nA(τ), with x = αe and g = log(1 + x)/x.

    A 0 would have the chance exp(−eg), as in a Poisson with the predictor τ = η + log g, and A is
    the truncated Poisson's. Below, tₖ is τ's k-th derivative in η, and t₂ = t₁m.
    """
    held, alpha = at_most(eta, _LOG_OF_CAP), phi * phi  # Past the cap, ℓ is a straight line.
    x = alpha * e
    g, slope = log_ratio(x)
    log_g, per_g, q = log(g), 1.0 / g, 1.0 / (1.0 + x)
    p, eq, counts = x * q, e * q, y + n
    seen = truncated_poisson.log_density(held + log_g, e * g, splat(0.0), n, phi)
    first = seen.d1 - n

    tau_by_alpha = e * slope * per_g
    m_per_alpha = -tau_by_alpha - eq
    t1, m = q * per_g, alpha * m_per_alpha
    t1_by_alpha = t1 * m_per_alpha
    m1_per_alpha = -t1_by_alpha - eq * q
    t2_by_alpha = t1_by_alpha * m + t1 * m1_per_alpha
    t2, t3 = t1 * m, alpha * t2_by_alpha
    t4 = t3 * m + 2.0 * t2 * alpha * m1_per_alpha - t1 * (t3 + p * q * (q - p))

    bend, tt = -counts * p * q, t1 * t1
    d1 = y * q - n * (p + alpha * tau_by_alpha) + seen.d1 * t1
    d4 = seen.d4 * tt * tt + 6.0 * seen.d3 * tt * t2 + seen.d2 * (3.0 * t2 * t2 + 4.0 * t1 * t3)
    d1_by_alpha = seen.d2 * tau_by_alpha * t1 + first * t1_by_alpha - counts * eq * q
    d2_by_alpha = (seen.d3 * tt + seen.d2 * t2) * tau_by_alpha + 2.0 * seen.d2 * t1 * t1_by_alpha
    return Density(
        y * held - counts * x * g - n * log_g + seen.value + d1 * (eta - held),
        splat(1.0),
        d1,
        bend + seen.d2 * tt + first * t2,
        bend * (q - p) + seen.d3 * tt * t1 + 3.0 * seen.d2 * t1 * t2 + first * t3,
        bend * (1.0 - 6.0 * p * q) + d4 + first * t4,
        2.0 * phi * (first * tau_by_alpha - counts * eq),
        2.0 * phi * d1_by_alpha,
        2.0 * phi * (d2_by_alpha + first * t2_by_alpha - counts * eq * q * (q - p)),
    )


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """Σ [Σ_{i≤y} log(1 + iφ²) − log (y + 1)!]."""
    phi, value = theta[size - 1], 0.0
    for i in range(count):
        seen = tally[i, TALLIED_RESPONSE] + 1.0
        rising, slope = one_log_rising(seen, phi * phi)
        value += tally[i, OFTEN] * (rising - math.lgamma(seen + 1.0))
        gradient[size - 1] += tally[i, OFTEN] * 2.0 * phi * slope
    return value
