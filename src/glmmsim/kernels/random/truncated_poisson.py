"""The sampler of Poisson counts above 0."""

import math

from glmmsim.arrays import Floats
from glmmsim.kernels.random.bits import Bits, branch, uniform
from glmmsim.kernels.random.samplers import poisson
from glmmsim.kernels.runtime.compiling import inlined


@inlined
def positive_count(bits: Bits, rate: float, trials: float, others: Floats) -> float:
    """A Poisson process on (0, 1) that has an event: the first, and those in the time it leaves."""
    waited = -math.log1p(uniform(branch(bits, 1)) * math.expm1(-rate))
    return 1.0 + poisson(branch(bits, 2), max(rate - waited, 0.0), trials, others)
