"""The sampler of NB1 counts."""

from glmmsim.arrays import Floats
from glmmsim.kernels.random.bits import Bits, branch
from glmmsim.kernels.random.samplers import gamma_variable, poisson
from glmmsim.kernels.runtime.compiling import inlined


@inlined
def count(bits: Bits, mean: float, trials: float, others: Floats) -> float:
    """A Poisson whose mean is gamma with the scale `others[0]`, the overdispersion."""
    shape = mean / others[0]
    rate = gamma_variable(branch(bits, 2), mean, shape) if 0.0 < shape < 1e30 else mean
    return poisson(branch(bits, 1), rate, trials, others)
