"""A row of a cumulative link is two binary rows, and a term in the gap between its thresholds.

With F(η) the chance of lying above a threshold and S = 1 − F, a category between the predictors a
and b = a − gap has the chance S(b) − S(a) = S(b) · (1 − S(a)/S(b)). The first factor is a non-event
at the upper threshold. The second stands for an event at the lower one. For the logit it is
F(a) (1 − exp(−gap)), whose last factor is the `constant`. The other links' densities take 1/gap as
their φ, from `gaps`, and are concave because their hazards are log-concave.
"""

import math

from glmmsim.kernels.families import binomial
from glmmsim.kernels.families.constants import OFTEN
from glmmsim.kernels.families.density import Density
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.elementary import exp, exp_or_zero, expm1, log
from glmmsim.kernels.runtime.gamma_functions import Expansion
from glmmsim.kernels.runtime.lanes import Lanes, Mask, at_least, every, splat, where
from glmmsim.kernels.runtime.views import View

logit_density = binomial.logit_density

# A gap this wide is as good as infinite.
_WIDEST_GAP = 1e3
# Below this H = −log S, a difference of two has too few digits, and log F serves.
_LOWER_TAIL = 0.01
# Below the first η the cloglog's ℓ goes on in a straight line. The second keeps powers finite.
_LEAST_ETA, _LEAST_ABOVE = -100.0, -130.0


@inlined
def _mirrored(f: Density | Expansion) -> Expansion:
    """−f(−η), from f at −η."""
    return Expansion(-f.value, f.d1, -f.d2, f.d3, -f.d4)


@inlined
def _either(mask: Mask, f: Expansion, g: Expansion) -> Expansion:
    return Expansion(
        where(mask, f.value, g.value), where(mask, f.d1, g.d1), where(mask, f.d2, g.d2),
        where(mask, f.d3, g.d3), where(mask, f.d4, g.d4),
    )  # fmt: skip


@inlined
def _cumulative(
    y: Lanes, n: Lanes, gap: Lanes, h_a: Expansion, h_b: Expansion, f_a: Expansion, f_b: Expansion
) -> Density:
    """ℓ = y L(H(a) − H(b)) − (n − y) H(a), with L(Δ) = log(1 − exp(−Δ)), from H and f = log F.

    In the lower tail, the same event is f(a) + L(f(a) − f(b)) + H(b).
    """
    low = h_a.value < _LOWER_TAIL
    a, b, tail = _either(low, f_a, h_a), _either(low, f_b, h_b), where(low, y, 0.0)
    delta = at_least(a.value - b.value, 1e-30)
    t1, t2, t3, t4 = a.d1 - b.d1, a.d2 - b.d2, a.d3 - b.d3, a.d4 - b.d4
    chance = -expm1(-delta)
    w = exp_or_zero(-delta) / chance
    l1, l2 = y * w, -y * w * (1.0 + w)
    l3, l4 = -l2 * (1.0 + 2.0 * w), l2 * (1.0 + 6.0 * w * (1.0 + w))
    tt, rest, by_phi = t1 * t1, n - y, -gap * gap
    d4 = l4 * tt * tt + 6.0 * l3 * tt * t2 + l2 * (3.0 * t2 * t2 + 4.0 * t1 * t3) + l1 * t4
    d2_by_gap = l3 * b.d1 * tt + l2 * (2.0 * t1 * b.d2 + b.d1 * t2) + l1 * b.d3
    return Density(
        y * log(chance) + tail * (a.value + h_b.value) - rest * h_a.value,
        splat(1.0),
        l1 * t1 + tail * (a.d1 + h_b.d1) - rest * h_a.d1,
        l2 * tt + l1 * t2 + tail * (a.d2 + h_b.d2) - rest * h_a.d2,
        l3 * tt * t1 + 3.0 * l2 * t1 * t2 + l1 * t3 + tail * (a.d3 + h_b.d3) - rest * h_a.d3,
        d4 + tail * (a.d4 + h_b.d4) - rest * h_a.d4,
        by_phi * (l1 * b.d1 - tail * h_b.d1),
        by_phi * (l2 * b.d1 * t1 + l1 * b.d2 - tail * h_b.d2),
        by_phi * (d2_by_gap - tail * h_b.d3),
    )


@inlined
def _log_normal_cdf(eta: Lanes) -> Expansion:
    one = splat(1.0)
    f = binomial.probit_density(eta, one, one, one, one)
    return Expansion(f.value + log(f.factor), f.d1, f.d2, f.d3, f.d4)


@inlined
def probit_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """F = Φ."""
    gap = 1.0 / at_least(phi, 1.0 / _WIDEST_GAP)
    f_a = h_a = _mirrored(_log_normal_cdf(-eta))
    f_b = h_b = _mirrored(_log_normal_cdf(gap - eta))
    if not every((h_a.value >= _LOWER_TAIL) | (y == 0.0)):
        f_a, f_b = _log_normal_cdf(eta), _log_normal_cdf(eta - gap)
    return _cumulative(y, n, gap, h_a, h_b, f_a, f_b)


@inlined
def _gumbel(eta: Lanes) -> tuple[Expansion, Expansion]:
    """H and log F."""
    z, one = exp(-eta), splat(1.0)
    return _mirrored(binomial.cloglog_density(-eta, z, one, one, one)), Expansion(-z, z, -z, z, -z)


@inlined
def cloglog_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """F(η) = exp(−exp(−η)): the link is that of the chance of lying below a threshold."""
    gap, held = 1.0 / at_least(phi, 1.0 / _WIDEST_GAP), at_least(eta, _LEAST_ETA)
    h_a, f_a = _gumbel(held)
    h_b, f_b = _gumbel(at_least(held - gap, _LEAST_ABOVE))
    row = _cumulative(y, n, gap, h_a, h_b, f_a, f_b)
    return Density(row.value + row.d1 * (eta - held), *row[1:])


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """Σ log(1 − exp(−gap)) over rows in a category between two thresholds, `gap` apart.

    Only the logit has it. A row of this tally is a count, then the coefficients that give its
    category's gap from the parameters.
    """
    value = 0.0
    for i in range(count):
        often, gap = tally[i, OFTEN], 0.0
        if often == 0.0:
            continue
        for a in range(size):
            gap += tally[i, 1 + a] * theta[a]
        value += often * math.log(-math.expm1(-gap))
        slope = 1.0 / math.expm1(gap)
        for a in range(size):
            gradient[a] += often * slope * tally[i, 1 + a]
            for b in range(size):
                hessian[a, b] -= often * slope * (1.0 + slope) * tally[i, 1 + a] * tally[i, 1 + b]
    return value
