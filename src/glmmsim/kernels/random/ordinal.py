"""The samplers of ordered categories: how many thresholds lie below a latent variable."""

import math

from glmmsim.arrays import Floats
from glmmsim.kernels.random.bits import Bits, normal, uniform
from glmmsim.kernels.runtime.compiling import inlined


@inlined
def _category(latent: float, thresholds: Floats) -> float:
    category = 0.0
    for k in range(len(thresholds)):
        category += 1.0 if thresholds[k] < latent else 0.0
    return category


@inlined
def logit(bits: Bits, mean: float, trials: float, others: Floats) -> float:
    u = uniform(bits)
    return _category(mean + math.log(u / (1.0 - u)), others)


@inlined
def probit(bits: Bits, mean: float, trials: float, others: Floats) -> float:
    return _category(mean + normal(bits), others)


@inlined
def cloglog(bits: Bits, mean: float, trials: float, others: Floats) -> float:
    """The log of an exponential variable has the distribution function 1 − exp(−exp(t))."""
    return _category(mean + math.log(-math.log(uniform(bits))), others)
