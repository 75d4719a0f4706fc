"""The bases of R's `ns` and `bs`, as combinations of SciPy's B-splines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError
from glmmsim.formula.transforms.record import Sample, Transform
from glmmsim.formula.transforms.settings import (
    MOST_COLUMNS,
    MOST_DEGREE,
    check_distinct,
    flag,
    numbers,
    whole,
)

_CUBIC = 3
# R moves a quantile that falls on a boundary this share of the way to the next knot.
_INWARDS = 1 / 8


@dataclass(frozen=True)
class Spline:
    knots: tuple[float, ...]
    """The interior ones."""
    boundary: tuple[float, float]
    degree: int
    intercept: bool
    natural: bool
    """Whether it is straight beyond the boundary. Otherwise its end pieces carry on."""

    def apply(self, values: Floats) -> Floats:
        from scipy.interpolate import BSpline

        knots = np.sort([*self.boundary * (self.degree + 1), *self.knots])
        weights = np.eye(len(knots) - self.degree - 1)[:, int(not self.intercept) :]
        spline = BSpline(knots, weights, self.degree)
        if not self.natural:
            return spline(values).T
        # The combinations with no curvature at the boundary, in the rotation that R chooses.
        rotation = np.linalg.qr(spline(self.boundary, nu=2).T, mode="complete").Q
        spline = BSpline(knots, weights @ rotation[:, 2:], self.degree)
        inside = np.clip(values, *self.boundary)
        return spline(inside).T + spline(inside, nu=1).T * (values - inside)

    def __str__(self) -> str:
        low, high = self.boundary
        return "has knots at " + ", ".join(f"{knot:.6g}" for knot in (low, *self.knots, high))


def _spline(
    sample: Sample,
    natural: bool,
    degree: Any = _CUBIC,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    boundary_knots: Any = None,
) -> Spline:
    degree, intercept = whole("degree", degree, 1, MOST_DEGREE), flag("intercept", intercept)
    without_knots = (1 if natural else degree) + intercept
    if knots is not None:
        knots = numbers("knots", knots, "numbers, as in c(2, 5)")
        count = whole("the number of knots", len(knots), 1, MOST_COLUMNS - without_knots)
    else:
        count = 0 if df is None else whole("df", df, without_knots, MOST_COLUMNS) - without_knots
    check_distinct(sample, without_knots + count + (not intercept))
    if boundary_knots is None:
        low, high = float(sample.values.min()), float(sample.values.max())
    else:
        low, high = numbers("Boundary.knots", boundary_knots, "two numbers, as in c(0, 10)", 2)
        if low == high:
            raise GlmmsimError("The two 'Boundary.knots' must differ.")
    if knots is None:
        knots = _quantiles(sample, count, low, high) if count else []
    for knot in knots:
        if not low < knot < high:
            raise GlmmsimError(
                f"The knot {knot:g} must lie between the boundary knots, {low:g} and {high:g}."
            )
    return Spline(tuple(knots), (low, high), degree, intercept, natural)


def _quantiles(sample: Sample, count: int, low: float, high: float) -> list[float]:
    inside = sample.values[(low <= sample.values) & (sample.values <= high)]
    if not len(inside):
        raise GlmmsimError(f"No value of {sample.label!r} lies between the boundary knots.")
    knots = np.quantile(inside, np.arange(1, count + 1) / (count + 1))
    for end, nearest in ((low, np.min), (high, np.max)):
        on_end = knots == end
        if on_end.all():
            raise GlmmsimError(
                f"So many values of {sample.label!r} are {end:g} that every knot would lie there. "
                "Place them yourself, as in knots = c(2, 5)."
            )
        knots[on_end] += _INWARDS * (nearest(knots[~on_end]) - end)
    return knots.tolist()


NATURAL_SPLINE = Transform(
    lambda sample, **settings: _spline(sample, True, **settings),
    "ns(x, df = 3) or ns(x, knots = c(2, 5), Boundary.knots = c(0, 10))",
    ("df", "knots", "intercept", "Boundary.knots"),
)
B_SPLINE = Transform(
    lambda sample, **settings: _spline(sample, False, **settings),
    "bs(x, df = 5) or bs(x, knots = c(2, 5), degree = 3, Boundary.knots = c(0, 10))",
    ("df", "knots", "degree", "intercept", "Boundary.knots"),
)
