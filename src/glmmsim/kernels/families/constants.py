"""What a family's `constant` is: the part of its log likelihood that is free of the predictor.

It takes `count` rows of a tally (how often, response, trials) and the parameters, whose
last is φ. It returns its value and adds its derivatives to `gradient` and `hessian`. The optimiser
takes second derivatives in φ by differences, so none are given.
"""

import math

from numba import types

from glmmsim.arrays import Floats
from glmmsim.kernels.data.packed import FIRST_TALLY, TALLIES, Packed
from glmmsim.kernels.runtime.compiling import caller, entry, inlined, inner
from glmmsim.kernels.runtime.views import View, floats_view, part, view_of

CONSTANT = types.float64(
    floats_view, types.int64, floats_view, types.int64, floats_view, floats_view
)
call_constant = caller(CONSTANT)

OFTEN, TALLIED_RESPONSE, TALLIED_TRIALS = range(3)

# From here on, five terms of Stirling's series are exact to rounding.
STIRLING_FROM = 16


@inner
def stirling(x: float) -> tuple[float, float]:
    """s(x) = log Γ(1/x) − (1/x − ½) log(1/x) + 1/x − ½ log 2π, and s′(x)."""
    t = x * x
    value = x * (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t / 1188))))
    return value, 1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t / 132)))


@inlined
def log_factorials(tally: View, count: int, lowest: float) -> float:
    """Σ log (y + lowest)!."""
    value = 0.0
    for i in range(count):
        value += tally[i, OFTEN] * math.lgamma(tally[i, TALLIED_RESPONSE] + (lowest + 1.0))
    return value


@entry
def steady_constants(packed: Packed, constant: int, values: Floats) -> None:
    """Each data set's value of a constant that depends on no parameter."""
    sets, nothing = view_of(packed.sets), view_of(values)
    for r in range(len(values)):
        tally = part(view_of(packed.tally), sets[r, FIRST_TALLY], 0)
        arguments = tally, sets[r, TALLIES], nothing, 0, nothing, nothing
        view_of(values)[r] = call_constant(constant, arguments)
