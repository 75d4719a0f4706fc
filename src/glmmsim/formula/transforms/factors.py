"""The transforms whose state is a factor's levels, and the contrasts that code them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula.transforms.polynomials import orthogonal_polynomials
from glmmsim.formula.transforms.record import Sample, Transform
from glmmsim.formula.transforms.settings import MOST_DEGREE, whole
from glmmsim.formula.values import Column, Factor, as_factor


class Contrast(NamedTuple):
    names: Callable[[tuple[str, ...]], tuple[str, ...]]
    """Of its columns, from the levels."""
    column: Callable[[Floats, int], Floats]
    """Column k, from the levels' positions 0, 1, ..."""


def _trend_names(levels: tuple[str, ...]) -> tuple[str, ...]:
    return ("L", "Q", "C", *(f"^{k}" for k in range(4, len(levels))))[: len(levels) - 1]


def _trend(positions: Floats, k: int) -> Floats:
    state = orthogonal_polynomials(Sample(positions, "the levels", len(positions)), k + 1)
    return state.apply(positions)[k]


CONTRASTS = {
    "sum": Contrast(lambda levels: levels[:-1], lambda at, k: 1.0 * (at == k) - (at == at[-1])),
    "helmert": Contrast(lambda levels: levels[1:], lambda at, k: at * (at == k + 1) - (at <= k)),
    "poly": Contrast(_trend_names, _trend),
}


@dataclass(frozen=True)
class Levels:
    names: tuple[str, ...]
    """The reference first."""
    contrast: str | None = None
    """One of `CONTRASTS`, or None for treatment contrasts, which are indicators."""

    def apply(self, values: Column) -> Factor:
        """A value that is none of the levels is missing."""
        return Factor(as_factor(values).codes_in(self.names), self.names)

    @property
    def contrast_names(self) -> tuple[str, ...]:
        return CONTRASTS[str(self.contrast)].names(self.names)

    def contrast_column(self, k: int) -> Floats:
        """Its value at each level."""
        return CONTRASTS[str(self.contrast)].column(np.arange(len(self.names), dtype=float), k)


def _factor(sample: Sample) -> Levels:
    return Levels(as_factor(sample.values).levels)


def _relevel(sample: Sample, ref: Any = None) -> Levels:
    names = _factor(sample).names
    if ref is None:
        raise GlmmsimError(f"Name the reference, as in relevel({sample.label}, {names[-1]!r}).")
    if not isinstance(ref, str):
        try:
            ref = names[whole("ref", ref, 1, len(names)) - 1]
        except GlmmsimError as error:
            advice = "As in R, a number is a level's position, and its name goes in quotes."
            raise GlmmsimError(f"{error} {advice}") from None
    if ref not in names:
        raise GlmmsimError(f"{sample.label!r} has no level {ref!r}. {suggestion(ref, names)}")
    return Levels((ref, *(name for name in names if name != ref)))


def _contrast(sample: Sample, contr: Any = "treatment") -> Levels:
    names, contrast = _factor(sample).names, str(contr).removeprefix("contr.")
    if contrast not in (choices := ["treatment", *CONTRASTS]):
        raise GlmmsimError(f"Unknown contrasts {contr!r}. {suggestion(contrast, choices)}")
    if contrast == "poly" and len(names) > MOST_DEGREE + 1:
        raise GlmmsimError(f"Polynomial contrasts serve at most {MOST_DEGREE + 1} levels.")
    return Levels(names, contrast if contrast in CONTRASTS else None)


FACTOR = Transform(_factor, "factor(x)", categorical=True)
RELEVEL = Transform(_relevel, 'relevel(x, ref = "level")', ("ref",), categorical=True)
CONTRAST = Transform(_contrast, "C(x, sum)", ("contr",), categorical=True)
