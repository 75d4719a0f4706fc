"""The samplers of beta proportions, and of events whose chance is one."""

import math

from glmmsim.arrays import Floats
from glmmsim.kernels.random.bits import Bits, branch, uniform
from glmmsim.kernels.random.samplers import binomial, gamma_variable
from glmmsim.kernels.runtime.compiling import inlined, inner

# A draw must not round to 0 or 1, which no beta can give.
_LEAST, _MOST = 1e-300, 1.0 - 2.0**-53


@inner
def _log_gamma_variable(bits: Bits, shape: float) -> float:
    """With a small shape, the variable itself would underflow."""
    raised = gamma_variable(branch(bits, 1), shape + 1.0, shape + 1.0)
    return math.log(raised) + math.log(uniform(branch(bits, 2))) / shape


@inlined
def proportion(bits: Bits, mean: float, trials: float, others: Floats) -> float:
    """The first's share of two gamma variables, whose shapes sum to the precision `others[0]`."""
    log_odds = _log_gamma_variable(branch(bits, 1), mean * others[0])
    log_odds -= _log_gamma_variable(branch(bits, 2), (1.0 - mean) * others[0])
    return min(max(1.0 / (1.0 + math.exp(-log_odds)), _LEAST), _MOST)


@inlined
def events(bits: Bits, mean: float, trials: float, others: Floats) -> float:
    chance = proportion(branch(bits, 1), mean, trials, others)
    return binomial(branch(bits, 2), chance, trials, others)
