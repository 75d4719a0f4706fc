"""Events out of trials whose chance is itself a beta variable, with α = 1/precision = φ²."""

import math

import numpy as np

from glmmsim.kernels.families.beta import slope_of, through_logit
from glmmsim.kernels.families.constants import OFTEN, TALLIED_RESPONSE, TALLIED_TRIALS
from glmmsim.kernels.families.density import Density
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.elementary import log
from glmmsim.kernels.runtime.gamma_functions import Expansion, log_rising
from glmmsim.kernels.runtime.lanes import Lanes, at_least, at_most, splat
from glmmsim.kernels.runtime.views import View

# Beyond this size of η, ℓ goes on in a straight line, or `log_rising` would overflow.
_MOST_ETA = 50.0
_MOST_ODDS = math.exp(_MOST_ETA)
# `constant` reads every row at each step, and their log Γ would cost more than their density.
_LOG_FACTORIALS = np.array([math.lgamma(k + 1.0) for k in range(256)])


@inlined
def _outcome(
    count: Lanes, log_chance: Lanes, per: Lanes, phi: Lanes
) -> tuple[Expansion, Expansion]:
    """Σ_{i<count} log(chance + iα) and its derivative in φ, in log chance. `per` is φ/chance."""
    s = phi * per
    rising = log_rising(count, s)
    value = count * log_chance + rising.value
    own = Expansion(value, count + s * rising.d1, s * rising.d2, s * rising.d3, s * rising.d4)
    return own, slope_of(rising, -2.0 * per)


@inlined
def logit_density(eta: Lanes, e: Lanes, y: Lanes, n: Lanes, phi: Lanes) -> Density:
    """ℓ = Σ_{i<y} log(p + iα) + Σ_{i<n−y} log(q + iα) − Σ_{i<n} log(1 + iα).

    φ = 0 is the binomial. The last sum is free of η, but must leave with a separated row.
    """
    held = at_most(at_least(eta, -_MOST_ETA), _MOST_ETA)
    e = at_most(at_least(e, 1.0 / _MOST_ODDS), _MOST_ODDS)
    q = 1.0 / (1.0 + e)
    p = e * q
    log_likelier = log(at_least(p, q))
    f, f_by_phi = _outcome(y, log_likelier + at_most(held, 0.0), phi / p, phi)
    g, g_by_phi = _outcome(n - y, log_likelier - at_least(held, 0.0), phi * (1.0 + e), phi)
    own, by_phi = through_logit(f, g, p, q), through_logit(f_by_phi, g_by_phi, p, q)
    whole = log_rising(n, phi * phi)
    return Density(
        own.value - whole.value + own.d1 * (eta - held), splat(1.0), own.d1, own.d2, own.d3, own.d4,
        by_phi.value + 2.0 * phi * whole.d1, by_phi.d1, by_phi.d2,
    )  # fmt: skip


@inlined
def _log_factorial(k: float) -> float:
    return _LOG_FACTORIALS[int(k)] if k < len(_LOG_FACTORIALS) else math.lgamma(k + 1.0)


def constant(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """Σ log C(n, y)."""
    value = 0.0
    for i in range(count):
        y, n = tally[i, TALLIED_RESPONSE], tally[i, TALLIED_TRIALS]
        ways = _log_factorial(n) - _log_factorial(y) - _log_factorial(n - y)
        value += tally[i, OFTEN] * ways
    return value
