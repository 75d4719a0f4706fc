"""The part of each family's log likelihood that is free of the linear predictor.

Each function takes `count` rows of a tally (how often, response, trials) and the parameters, whose
last is φ. It returns its value and adds its derivatives to `gradient` and `hessian`. The optimiser
takes second derivatives in φ by differences, so none are given.
"""

import math

from numba import types

from glmmsim.arrays import Floats
from glmmsim.kernels.data.packed import FIRST_TALLY, TALLIES, Packed
from glmmsim.kernels.runtime.compiling import caller, entry, inner
from glmmsim.kernels.runtime.views import View, floats_view, part, view_of

CONSTANT = types.float64(
    floats_view, types.int64, floats_view, types.int64, floats_view, floats_view
)
call_constant = caller(CONSTANT)

OFTEN, TALLIED_RESPONSE, TALLIED_TRIALS = range(3)

# From here on, five terms of Stirling's series are exact to rounding.
_STIRLING_FROM = 16


@inner
def _stirling(x: float) -> tuple[float, float]:
    """s(x) = log Γ(1/x) − (1/x − ½) log(1/x) + 1/x − ½ log 2π, and s′(x)."""
    t = x * x
    value = x * (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t / 1188))))
    return value, 1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t / 132)))


def binomial(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """Σ log C(n, y)."""
    value = 0.0
    for i in range(count):
        y, n = tally[i, TALLIED_RESPONSE], tally[i, TALLIED_TRIALS]
        ways = math.lgamma(n + 1.0) - math.lgamma(y + 1.0) - math.lgamma(n - y + 1.0)
        value += tally[i, OFTEN] * ways
    return value


def poisson(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """−Σ log y!."""
    value = 0.0
    for i in range(count):
        value -= tally[i, OFTEN] * math.lgamma(tally[i, TALLIED_RESPONSE] + 1.0)
    return value


@inner
def _log_rising(y: float, alpha: float) -> tuple[float, float]:
    """Σ_{i<y} log(1 + iα) and its derivative in α: the first terms directly, the rest by Stirling.

    The usual form, log Γ(y + 1/α) − log Γ(1/α) + y log α, cancels to nothing as α nears 0.
    """
    first = min(y, float(_STIRLING_FROM))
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
    near, far = _stirling(step), _stirling(step * q)
    value += rest * (math.log1p(first * alpha) + ratio - 1.0)
    value += (rest - 0.5) * ratio * x + far[0] - near[0]
    by_step = rest * ((rest - 0.5) * q + rest * ratio_slope) + far[1] * q * q - near[1]
    return value, slope + shrink * (rest * first + shrink * by_step)


def negative_binomial(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """Σ [Σ_{i<y} log(1 + iφ²) − log y!]."""
    phi, value = theta[size - 1], 0.0
    for i in range(count):
        y = tally[i, TALLIED_RESPONSE]
        rising, slope = _log_rising(y, phi * phi)
        value += tally[i, OFTEN] * (rising - math.lgamma(y + 1.0))
        gradient[size - 1] += tally[i, OFTEN] * 2.0 * phi * slope
    return value


def gamma(tally: View, count: int, theta: View, size: int, gradient: View, hessian: View) -> float:
    """Σ [ν log ν − log Γ(ν) + (ν − 1) log y], with ν = exp(φ)."""
    rows = logs = 0.0
    for i in range(count):
        rows += tally[i, OFTEN]
        logs += tally[i, OFTEN] * math.log(tally[i, TALLIED_RESPONSE])
    phi = theta[size - 1]
    shape = raised = math.exp(phi)
    digamma = 0.0
    while raised < _STIRLING_FROM:
        digamma -= 1.0 / raised
        raised += 1.0
    digamma += math.log(raised) - (0.5 + _stirling(1.0 / raised)[1] / raised) / raised
    gradient[size - 1] += shape * (rows * (phi + 1.0 - digamma) + logs)
    return rows * (shape * phi - math.lgamma(shape)) + (shape - 1.0) * logs


def ordinal(
    tally: View, count: int, theta: View, size: int, gradient: View, hessian: View
) -> float:
    """Σ log(1 − exp(−gap)) over rows in a category between two thresholds, `gap` apart.

    F(b) − F(a) = F(b) F(−a) (1 − exp(a − b)) for the logistic F, so the rest of such a row's
    likelihood is that of two binary rows. A row of this tally is a count, then the coefficients
    that give its category's gap from the parameters.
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


@entry
def steady_constants(packed: Packed, constant: int, values: Floats) -> None:
    """Each data set's value of a constant that depends on no parameter."""
    sets, nothing = view_of(packed.sets), view_of(values)
    for r in range(len(values)):
        tally = part(view_of(packed.tally), sets[r, FIRST_TALLY], 0)
        arguments = tally, sets[r, TALLIES], nothing, 0, nothing, nothing
        view_of(values)[r] = call_constant(constant, arguments)
