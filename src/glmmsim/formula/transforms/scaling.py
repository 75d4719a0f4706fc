"""R's `scale`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError
from glmmsim.formula.transforms.record import Sample, Transform
from glmmsim.formula.transforms.settings import check_distinct, numbers


@dataclass(frozen=True)
class Scaling:
    centre: float
    scale: float

    def apply(self, values: Floats) -> Floats:
        return (values - self.centre) / self.scale

    def __str__(self) -> str:
        return f"subtracts {self.centre:.6g} and divides by {self.scale:.6g}"


def _scale(sample: Sample, center: Any = True, scale: Any = True) -> Scaling:
    values = sample.values
    if isinstance(center, bool):
        center = float(values.mean()) if center else 0.0
    [center] = numbers("center", center, "TRUE, FALSE or one number", 1)
    if scale is True:
        check_distinct(sample, 2)
        # As in R, this is the SD only where the centre is the mean.
        scale = math.sqrt(np.square(values - center).sum() / (len(values) - 1))
    [scale] = numbers("scale", 1.0 if scale is False else scale, "TRUE, FALSE or one number", 1)
    if scale == 0:
        raise GlmmsimError("'scale' cannot be 0. To centre only, write scale = FALSE.")
    return Scaling(center, scale)


SCALE = Transform(
    _scale, "scale(x, center = TRUE, scale = TRUE)", ("center", "scale"), by_column=True
)
