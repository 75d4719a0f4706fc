"""R's `poly`, of one variable."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError
from glmmsim.formula.transforms.record import Sample, Transform
from glmmsim.formula.transforms.settings import MOST_DEGREE, check_distinct, flag, whole

_ORTHOGONAL_WITHIN = 1e-6


@dataclass(frozen=True)
class Powers:
    degree: int

    def apply(self, values: Floats) -> Floats:
        return np.array([values**power for power in range(1, self.degree + 1)])

    def __str__(self) -> str:
        return "gives plain powers"


@dataclass(frozen=True)
class OrthogonalPolynomials:
    """With p₀ = 1 and u = x − centre, bₖ pₖ₊₁ = (u − aₖ) pₖ − bₖ₋₁ pₖ₋₁ (Stieltjes's recurrence).

    Each pₖ has a mean square of 1, and R's column is pₖ / √rows.
    """

    centre: float
    steps: tuple[tuple[float, float], ...]
    """Each aₖ and bₖ."""
    rows: float

    def apply(self, values: Floats) -> Floats:
        centred = values - self.centre
        columns, last_norm = [np.zeros_like(values), np.ones_like(values)], 0.0
        for shift, norm in self.steps:
            columns.append(((centred - shift) * columns[-1] - last_norm * columns[-2]) / norm)
            last_norm = norm
        return np.array(columns[2:]) / math.sqrt(self.rows)

    def __str__(self) -> str:
        return (
            f"has columns of length 1 over {self.rows:,.0f} rows, so the same coefficient is a "
            "smaller effect where it learns from more rows"
        )


def orthogonal_polynomials(sample: Sample, degree: int) -> OrthogonalPolynomials:
    centre = float(sample.values.mean())
    centred = sample.values - centre
    before, current, norm = np.zeros_like(centred), np.ones_like(centred), 0.0
    steps = []
    for _ in range(degree):
        shift = float(np.mean(centred * current**2))
        following = (centred - shift) * current - norm * before
        norm = math.sqrt(np.mean(following**2))
        before, current = current, following / norm
        steps.append((shift, norm))
    state = OrthogonalPolynomials(centre, tuple(steps), sample.rows)
    columns = state.apply(sample.values)
    products = columns @ columns.T * (sample.rows / len(centred))
    if not abs(products - np.eye(degree)).max() < _ORTHOGONAL_WITHIN:
        raise GlmmsimError(
            f"The degree is too high for the spread of {sample.label!r}: rounding error would "
            "swamp the columns. Lower it, or take logs of a skewed variable."
        )
    return state


def _poly(sample: Sample, degree: Any = 1, raw: Any = False) -> Powers | OrthogonalPolynomials:
    degree = whole("degree", degree, 1, MOST_DEGREE)
    check_distinct(sample, degree + 1)
    return Powers(degree) if flag("raw", raw) else orthogonal_polynomials(sample, degree)


POLY = Transform(_poly, "poly(x, degree, raw = FALSE), of one variable", ("degree", "raw"))
