"""Random bits as a function of a key and a counter, and uniform and normal numbers from them.

Nothing here has a state, so a draw cannot depend on which draws came before it. The mixing
function is that of SplitMix64 (Steele, Lea and Flood 2014).
"""

import math

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.kernels.runtime.compiling import inlined, inner

Bits = np.uint64
_GOLDEN = Bits(0x9E3779B97F4A7C15)


@inlined
def _mix(bits: Bits) -> Bits:
    bits = (bits ^ (bits >> Bits(30))) * Bits(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> Bits(27))) * Bits(0x94D049BB133111EB)
    return bits ^ (bits >> Bits(31))


@inlined
def keyed(start: Bits, mask: Bits, counter: int) -> Bits:
    """Word `counter` of the sequence that has the 128-bit key (`start`, `mask`)."""
    return _mix((start + Bits(counter) * _GOLDEN) ^ mask)


@inlined
def branch(bits: Bits, counter: int) -> Bits:
    """Fresh bits, for each counter from 1, where one draw needs more than one word."""
    return keyed(bits, Bits(0), counter)


@inlined
def uniform(bits: Bits) -> float:
    """The leading 52 bits as a number strictly between 0 and 1."""
    return (np.int64(bits >> Bits(12)) + 0.5) * 2.0**-52


_TAIL = 3.6541528853610088


def _layer_edges() -> Floats:
    """The right edges of 256 layers of equal area under exp(−x²/2). The first holds the tail."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    for _ in range(254):
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()


@inlined
def _candidate(bits: Bits) -> tuple[float, np.int64]:
    layer = np.int64(bits & Bits(255))
    return (2.0 * uniform(bits) - 1.0) * _EDGES[layer], layer


@inlined
def normal(bits: Bits) -> float:
    """A standard normal number, by the ziggurat of Marsaglia and Tsang (2000)."""
    x, layer = _candidate(bits)
    return x if abs(x) < _EDGES[layer + 1] else _normal_by_rejection(bits)


@inner
def _normal_by_rejection(bits: Bits) -> float:
    """Only one draw in 70 needs this, so it stays out of the loops that draw."""
    while True:
        x, layer = _candidate(bits)
        outer, core = _EDGES[layer], _EDGES[layer + 1]
        if abs(x) < core:
            return x
        if layer == 0:
            while True:
                beyond = -math.log(uniform(branch(bits, 1))) / _TAIL
                if -2.0 * math.log(uniform(branch(bits, 2))) > beyond * beyond:
                    return math.copysign(_TAIL + beyond, x)
                bits = branch(bits, 3)
        floor, roof = math.exp(-0.5 * outer * outer), math.exp(-0.5 * core * core)
        if floor + uniform(branch(bits, 1)) * (roof - floor) < math.exp(-0.5 * x * x):
            return x
        bits = branch(bits, 3)
