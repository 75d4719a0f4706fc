"""Counts whose variance is their mean."""

from glmmsim.kernels.families.constants import log_factorials
from glmmsim.kernels.families.density import Density, without_dispersion
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.lanes import Lanes, splat
from glmmsim.kernels.runtime.views import View


@inlined
def log_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = yη − ne."""
    d2 = -n * e
    return without_dispersion(y * eta + d2, splat(1.0), y + d2, d2, d2, d2)


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """−Σ log y!."""
    return -log_factorials(tally, count, 0.0)
