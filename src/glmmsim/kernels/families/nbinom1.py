"""NB1: counts whose variance is μ(1 + α), with the overdispersion α = φ²."""

import math

from glmmsim.kernels.families.constants import OFTEN, TALLIED_RESPONSE
from glmmsim.kernels.families.density import CAP, Density
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.gamma_functions import log_ratio, log_rising
from glmmsim.kernels.runtime.lanes import Lanes, at_least, at_most, splat
from glmmsim.kernels.runtime.views import View

# Beyond these ℓ goes on in a straight line. Below the first, `log_rising` would overflow.
_LEAST_ETA, _MOST_ETA = -60.0, math.log(CAP)
_LEAST_MEAN = math.exp(_LEAST_ETA)


@inlined
def log_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = yη + Σ_{i<y} log(1 + iα/e) − e log(1 + α)/α, so that φ = 0 is the Poisson."""
    held, e = at_most(at_least(eta, _LEAST_ETA), _MOST_ETA), at_least(e, _LEAST_MEAN)
    ratio, slope = log_ratio(phi * phi)
    per = phi / e
    s = phi * per
    rising = log_rising(y, s)
    mean, mean_by_phi = n * e * ratio, 2.0 * phi * n * e * slope
    d1 = y + s * rising.d1 - mean
    return Density(
        y * held + rising.value - mean + d1 * (eta - held),
        splat(1.0),
        d1,
        s * rising.d2 - mean,
        s * rising.d3 - mean,
        s * rising.d4 - mean,
        -2.0 * per * rising.d1 - mean_by_phi,
        -2.0 * per * rising.d2 - mean_by_phi,
        -2.0 * per * rising.d3 - mean_by_phi,
    )


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """−Σ [y log(1 + φ²) + log y!]."""
    phi, events, value = theta[size - 1], 0.0, 0.0
    for i in range(count):
        events += tally[i, OFTEN] * tally[i, TALLIED_RESPONSE]
        value -= tally[i, OFTEN] * math.lgamma(tally[i, TALLIED_RESPONSE] + 1.0)
    gradient[size - 1] -= events * 2.0 * phi / (1.0 + phi * phi)
    return value - events * math.log1p(phi * phi)
