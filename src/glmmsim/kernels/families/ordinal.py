"""A cumulative-logit row is exactly two logistic rows and a term in the thresholds."""

import math

from glmmsim.kernels.families import binomial
from glmmsim.kernels.families.constants import OFTEN
from glmmsim.kernels.runtime.views import View

logit_density = binomial.logit_density


def constant(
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
