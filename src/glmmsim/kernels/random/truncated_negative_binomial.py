"""The sampler of NB2 counts above 0."""

import math

from glmmsim.arrays import Floats
from glmmsim.kernels.random.bits import Bits, branch, uniform
from glmmsim.kernels.random.samplers import gamma_variable, poisson
from glmmsim.kernels.runtime.compiling import inlined


@inlined
def positive_count(bits: Bits, rate: float, trials: float, others: Floats) -> float:
    """A Poisson process with a gamma rate that has an event: the first, and those that follow.

    Once the first has come, the rate is gamma again, with 1 more than the size `others[0]`.
    """
    size = others[0]
    seen = -math.expm1(-size * math.log1p(rate / size))
    waited = size * math.expm1(-math.log1p(-uniform(branch(bits, 1)) * seen) / size)
    left = max(rate - waited, 0.0) * (size + 1.0) / (size + waited)
    later = gamma_variable(branch(bits, 2), left, size + 1.0)
    return 1.0 + poisson(branch(bits, 3), later, trials, others)
