"""Checks that transforms share, of their settings and of the values that they learn from."""

import math
from typing import Any

import numpy as np

from glmmsim.errors import GlmmsimError
from glmmsim.formula.transforms.record import Sample
from glmmsim.formula.values import label_of

MOST_DEGREE = 20
MOST_COLUMNS = 100


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise _fault(name, "TRUE or FALSE", value)
    return value


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not (isinstance(value, int | float) and least <= value <= most and value % 1 == 0):
        raise _fault(name, f"a whole number from {least} to {most}", value)
    return int(value)


def numbers(name: str, value: Any, wanted: str, count: int | None = None) -> list[float]:
    """In ascending order."""
    values = value if isinstance(value, list) else [value]
    finite = all(isinstance(one, float) and math.isfinite(one) for one in values)
    if not finite or count not in (None, len(values)):
        raise _fault(name, wanted, value)
    return sorted(values)


def check_distinct(sample: Sample, needed: int) -> None:
    count = len(np.unique(sample.values))
    if count == 1:
        raise GlmmsimError(f"{sample.label!r} is constant: always {label_of(sample.values[0])}.")
    if count < needed:
        raise GlmmsimError(
            f"It needs at least {needed} distinct values of {sample.label!r}, which has {count}."
        )


def _fault(name: str, wanted: str, value: Any) -> GlmmsimError:
    if isinstance(value, list):
        value = f"c({', '.join(map(label_of, value))})"
    else:
        value = repr(value) if isinstance(value, str) else label_of(value)
    return GlmmsimError(f"{name!r} must be {wanted}, not {value}.")
