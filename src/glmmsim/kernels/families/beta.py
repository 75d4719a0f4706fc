"""Proportions with the mean p, from a beta with the shapes pν and (1 − p)ν."""

from glmmsim.kernels.families.constants import OFTEN
from glmmsim.kernels.families.density import Density
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.elementary import exp, log
from glmmsim.kernels.runtime.gamma_functions import Expansion, gamma_normaliser
from glmmsim.kernels.runtime.lanes import WIDTH, Lanes, at_least, at_most, splat, total, where
from glmmsim.kernels.runtime.views import View


@inlined
def through_logit(f: Expansion, g: Expansion, p: Lanes, q: Lanes) -> Expansion:
    """f(log p) + g(log q) with its derivatives in η, where p = 1 − q is the inverse logit of η."""
    t2 = -p * q
    t3, t4 = t2 * (q - p), t2 * (1.0 + 6.0 * t2)
    pp, qq = p * p, q * q
    first, second = f.d1 + g.d1, q * f.d2 - p * g.d2
    return Expansion(
        f.value + g.value,
        q * f.d1 - p * g.d1,
        qq * f.d2 + pp * g.d2 + t2 * first,
        qq * q * f.d3 - pp * p * g.d3 + 3.0 * t2 * second + t3 * first,
        qq * qq * f.d4
        + pp * pp * g.d4
        + 6.0 * t2 * (qq * f.d3 + pp * g.d3)
        + 3.0 * t2 * t2 * (f.d2 + g.d2)
        + 4.0 * t3 * second
        + t4 * first,
    )


@inlined
def slope_of(f: Expansion, scale: Lanes) -> Expansion:
    """`scale` times f′, with two derivatives."""
    return Expansion(scale * f.d1, scale * f.d2, scale * f.d3, splat(0.0), splat(0.0))


@inlined
def logit_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = F(pν) + F(qν) − νD − log y(1 − y), with precision ν = exp(φ) and F = `gamma_normaliser`.

    D = p log(p/y) + q log(q/(1 − y)) has the slope pq(η − logit y). No term grows like ν log ν.
    """
    y, precision = where(n > 0.0, y, 0.5), exp(phi)
    q = 1.0 / (1.0 + e)
    p = e * q
    log_likelier, log_y, log_rest = log(at_least(p, q)), log(y), log(1.0 - y)
    log_p, log_q = log_likelier + at_most(eta, 0.0), log_likelier - at_least(eta, 0.0)
    f = gamma_normaliser(p * precision, log_p + phi)
    g = gamma_normaliser(q * precision, log_q + phi)
    shapes = through_logit(f, g, p, q)
    by_phi = through_logit(slope_of(f, n), slope_of(g, n), p, q)
    gap, skew, pq = eta - log_y + log_rest, q - p, p * q
    weight = -n * precision
    distance = weight * (p * (log_p - log_y) + q * (log_q - log_rest))
    weight *= pq
    d1, d2 = weight * gap, weight * (skew * gap + 1.0)
    return Density(
        n * (shapes.value - log_y - log_rest) + distance,
        splat(1.0),
        n * shapes.d1 + d1,
        n * shapes.d2 + d2,
        n * shapes.d3 + weight * ((1.0 - 6.0 * pq) * gap + 2.0 * skew),
        n * shapes.d4 + weight * (skew * (1.0 - 12.0 * pq) * gap + 3.0 - 18.0 * pq),
        by_phi.value + distance,
        by_phi.d1 + d1,
        by_phi.d2 + d2,
    )


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """−Σ F(ν)."""
    rows, phi = 0.0, splat(theta[size - 1])
    for i in range(count):
        rows += tally[i, OFTEN]
    whole = gamma_normaliser(exp(phi), phi)
    gradient[size - 1] -= rows * total(whole.d1) / WIDTH
    return float(-rows * total(whole.value) / WIDTH)
