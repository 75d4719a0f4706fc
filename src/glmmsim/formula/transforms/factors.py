"""The transforms whose state is a factor's levels."""

from dataclasses import dataclass

from glmmsim.formula.transforms.record import Sample, Transform
from glmmsim.formula.values import Column, Factor, as_factor


@dataclass(frozen=True)
class Levels:
    names: tuple[str, ...]
    """The reference first."""

    def apply(self, values: Column) -> Factor:
        """A value that is none of the levels is missing."""
        return Factor(as_factor(values).codes_in(self.names), self.names)


def _factor(sample: Sample) -> Levels:
    return Levels(as_factor(sample.values).levels)


FACTOR = Transform(_factor, "factor(x)", categorical=True)
