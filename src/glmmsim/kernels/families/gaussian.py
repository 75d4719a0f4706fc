"""Only the work that follows a fit reads this density: the likelihood has a closed form."""

from glmmsim.kernels.families.density import Density
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.elementary import exp
from glmmsim.kernels.runtime.lanes import Lanes, splat


@inlined
def identity_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = −(y − η)²/2σ² − log σ, with σ = exp(φ). Gaussian rows are never merged."""
    d2 = -n * exp(-2.0 * phi)
    d1 = d2 * (eta - y)
    square = d1 * (y - eta)
    zero = splat(0.0)
    value = -0.5 * square - n * phi
    return Density(value, splat(1.0), d1, d2, zero, zero, square - n, -2.0 * d1, -2.0 * d2)
