"""A simulation's figures with their Monte Carlo error, and what can be claimed from them."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Floats

_NORMAL = NormalDist()
Z_95 = _NORMAL.inv_cdf(0.975)
FEWEST_JUDGED = 30
"""With fewer fits, a Monte Carlo SE is itself too uncertain to rest a claim on."""


class Measure(NamedTuple):
    """A figure, its Monte Carlo SE, its denominator and its 95% Monte Carlo limits."""

    value: float = math.nan
    mcse: float = math.nan
    n: int = 0
    lower: float = math.nan
    upper: float = math.nan


def with_limits(value: float, mcse: float, n: int, least: float = -math.inf) -> Measure:
    """Normal limits, kept above the `least` value that the figure can take."""
    return Measure(value, mcse, n, max(value - Z_95 * mcse, least), value + Z_95 * mcse)


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def mean_of(values: Floats, least: float = -math.inf) -> Measure:
    n = len(values)
    if n == 0:
        return Measure()
    mean = float(values.sum()) / n
    deviations = values - mean
    squares = float(np.square(deviations, out=deviations).sum())
    return with_limits(mean, math.sqrt(ratio(squares, n * (n - 1))), n, least)


def median_of(values: Floats) -> Measure:
    """The median, with McKean and Schrader's SE from the order statistics around it."""
    n = len(values)
    if n == 0:
        return Measure()
    if n == 1:
        return Measure(float(values[0]), n=1)
    outside = max(round((n + 1) / 2 - Z_95 * math.sqrt(n) / 2), 1) - 1
    # Only the values between the limits need sorting. NumPy is quick with one cut at a time.
    rest = np.partition(values, outside)[outside:]
    rest.partition(n - 2 * outside - 1)
    middle = np.sort(rest[: n - 2 * outside])
    median = (float(middle[(len(middle) - 1) // 2]) + float(middle[len(middle) // 2])) / 2
    lower, upper = float(middle[0]), float(middle[-1])
    return Measure(median, (upper - lower) / (2 * Z_95), n, lower, upper)


def root_of(mean_square: Measure) -> Measure:
    """The root of a mean square, by the delta method."""
    root = math.sqrt(mean_square.value)
    mcse = mean_square.mcse / (2 * root) if root else mean_square.mcse
    return with_limits(root, mcse, mean_square.n, least=0.0)


def wilson_limits(count: float, n: int, z: float = Z_95) -> tuple[float, float]:
    """Limits for a rate that keep their width at 0% and 100%, where its SE is 0."""
    centre = (count + z * z / 2) / (n + z * z)
    half_width = z * math.sqrt(count * (n - count) / n + z * z / 4) / (n + z * z)
    return (centre - half_width if count else 0.0), (centre + half_width if count < n else 1.0)


def rate_of(count: int | np.integer, n: int) -> Measure:
    if n == 0:
        return Measure()
    rate = int(count) / n
    return Measure(rate, math.sqrt(rate * (1 - rate) / n), n, *wilson_limits(int(count), n))


def critical_z(comparisons: int) -> float:
    """Bonferroni's cut-off: a 5% chance of any false alarm among so many comparisons."""
    return _NORMAL.inv_cdf(1 - 0.025 / max(comparisons, 1))


def rate_z(rate: Measure, expected: float) -> float:
    """How far a rate lies from `expected`, as a normal deviate that never overstates it.

    The signed root of the binomial deviance, taken one count nearer to `expected`, bounds the
    exact tail (Zubkov and Serov 2013). The usual z overstates it for rates near 0 or 1.
    """
    gap = rate.value - expected
    if not abs(gap) * rate.n > 1:
        return 0.0
    p = rate.value - math.copysign(1 / rate.n, gap)
    divergence = p * math.log(p / expected) + (1 - p) * math.log((1 - p) / (1 - expected))
    return math.copysign(math.sqrt(max(2 * rate.n * divergence, 0.0)), gap)


def replicates_to_settle(replicates: int, z: float, needed_z: float) -> float:
    """The replicates that give a 4 in 5 chance of `needed_z`, if the gap seen at `z` is real."""
    return replicates * ((needed_z + _NORMAL.inv_cdf(0.8)) / z) ** 2 if z else math.inf


def can_judge(converged: int, attempted: int) -> bool:
    """Where most fits fail, the rest are too selected to speak for the design."""
    return converged >= FEWEST_JUDGED and 2 * converged >= attempted
