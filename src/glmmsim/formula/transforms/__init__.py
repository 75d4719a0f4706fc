"""The formula functions that learn from the data. A new one is a record and a line here."""

from glmmsim.formula.transforms.factors import FACTOR, Levels
from glmmsim.formula.transforms.record import Sample, State, States, Transform

__all__ = ["TRANSFORMS", "Levels", "Sample", "State", "States", "Transform"]

TRANSFORMS = {
    "factor": FACTOR,
    "as.factor": FACTOR,
}
