"""Poisson counts above 0. A row's y is its count less 1."""

from glmmsim.kernels.families.binomial import cloglog_density
from glmmsim.kernels.families.constants import log_factorials
from glmmsim.kernels.families.density import Density, without_dispersion
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.lanes import Lanes, at_most, polynomial, splat, where
from glmmsim.kernels.runtime.views import View

# Below this e the closed forms cancel, and A = e/2 + Σ cⱼ e²ʲ is exact to rounding.
_SERIES_BELOW = 0.1
_EVEN_TERMS = 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600
_A0, _A1, _A2, _A3, _A4 = (
    tuple(c * (2.0 * j) ** order for j, c in enumerate(_EVEN_TERMS, 1)) for order in range(5)
)


@inlined
def _either(e: Lanes, series: tuple[float, ...], closed: Lanes) -> Lanes:
    x = at_most(e, _SERIES_BELOW)
    return where(e < _SERIES_BELOW, x * (0.5 + x * polynomial(x * x, series)), closed)


@inlined
def log_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = yη − nA, with A = e − η + log(1 − exp(−e)). That last term is a cloglog event's."""
    seen = cloglog_density(eta, e, splat(1.0), splat(1.0), phi)
    return without_dispersion(
        y * eta - n * _either(e, _A0, e - eta + seen.value),
        splat(1.0),
        y - n * _either(e, _A1, e - 1.0 + seen.d1),
        -n * _either(e, _A2, e + seen.d2),
        -n * _either(e, _A3, e + seen.d3),
        -n * _either(e, _A4, e + seen.d4),
    )


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """−Σ log (y + 1)!."""
    return -log_factorials(tally, count, 1.0)
