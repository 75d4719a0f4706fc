"""NB2: counts whose variance is μ + μ²/size."""

import math

from glmmsim.kernels.families.constants import OFTEN, STIRLING_FROM, TALLIED_RESPONSE, stirling
from glmmsim.kernels.families.density import CAP, Density
from glmmsim.kernels.runtime.compiling import inlined, inner
from glmmsim.kernels.runtime.gamma_functions import log_ratio
from glmmsim.kernels.runtime.lanes import Lanes, at_least, splat
from glmmsim.kernels.runtime.views import View

_LOG_OF_CAP = math.log(CAP)


@inlined
def log_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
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


@inner
def one_log_rising(y: float, alpha: float) -> tuple[float, float]:
    """Σ_{i<y} log(1 + iα) and its derivative in α: the first terms directly, the rest by Stirling.

    The usual form, log Γ(y + 1/α) − log Γ(1/α) + y log α, cancels to nothing as α nears 0.
    """
    first = min(y, float(STIRLING_FROM))
    product, slope = 1.0, 0.0
    for i in range(int(first)):
        product *= 1.0 + i * alpha
        slope += i / (1.0 + i * alpha)
    value, rest = math.log(product), y - first
    if rest == 0.0:
        return value, slope
    shrink = 1.0 / (1.0 + first * alpha)
    step = alpha * shrink
    x = max(rest * step, 1e-100)
    ratio, q = math.log1p(x) / x, 1.0 / (1.0 + x)
    ratio_slope = (q - ratio) / x if x > 1e-3 else -0.5 + x * (2 / 3 - x * (0.75 - x * 0.8))
    near, far = stirling(step), stirling(step * q)
    value += rest * (math.log1p(first * alpha) + ratio - 1.0)
    value += (rest - 0.5) * ratio * x + far[0] - near[0]
    by_step = rest * ((rest - 0.5) * q + rest * ratio_slope) + far[1] * q * q - near[1]
    return value, slope + shrink * (rest * first + shrink * by_step)


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """Σ [Σ_{i<y} log(1 + iφ²) − log y!]."""
    phi, value = theta[size - 1], 0.0
    for i in range(count):
        y = tally[i, TALLIED_RESPONSE]
        rising, slope = one_log_rising(y, phi * phi)
        value += tally[i, OFTEN] * (rising - math.lgamma(y + 1.0))
        gradient[size - 1] += tally[i, OFTEN] * 2.0 * phi * slope
    return value
