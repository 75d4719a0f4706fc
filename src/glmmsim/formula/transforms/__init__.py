"""The formula functions that learn from the data. A new one is a record and a line here."""

from glmmsim.formula.transforms.factors import CONTRAST, FACTOR, RELEVEL, Levels
from glmmsim.formula.transforms.polynomials import POLY
from glmmsim.formula.transforms.record import Sample, State, States, Transform
from glmmsim.formula.transforms.scaling import SCALE
from glmmsim.formula.transforms.splines import B_SPLINE, NATURAL_SPLINE

__all__ = ["TRANSFORMS", "Levels", "Sample", "State", "States", "Transform"]

TRANSFORMS = {
    "factor": FACTOR,
    "as.factor": FACTOR,
    "relevel": RELEVEL,
    "C": CONTRAST,
    "scale": SCALE,
    "poly": POLY,
    "ns": NATURAL_SPLINE,
    "bs": B_SPLINE,
}
