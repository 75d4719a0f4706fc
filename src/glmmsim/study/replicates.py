"""A chunk of generated data sets."""

from dataclasses import dataclass
from typing import Any

from glmmsim.arrays import Floats, Ints
from glmmsim.model.batch import Batch


@dataclass(frozen=True)
class Replicates:
    columns: Any
    starts: Ints
    features: dict[str, Floats]

    def frame(self, index: int) -> Any:
        raise NotImplementedError

    def batch(self, coding: Any) -> Batch:
        raise NotImplementedError
