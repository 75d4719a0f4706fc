"""A transform learns a state from the fitted data once, and that state then codes any rows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from glmmsim.arrays import Floats


class State(Hashable, Protocol):
    def apply(self, values: Any) -> Any:
        """A `Factor`, one column, or several with the shape (columns, rows), numbered from 1.

        A row's result depends on that row alone. A study's description quotes the state's `str`.
        """


States: TypeAlias = tuple[tuple[str, State], ...]
"""Each with the text of the call that learned it."""


class Sample(NamedTuple):
    """What a transform learns from."""

    values: Any
    """Its first argument: one column of finite numbers, or for a categorical transform any."""
    label: str
    rows: float
    """How many rows one data set has. A study's sample may stack several."""


class Transform(NamedTuple):
    learn: Callable[..., State]
    """Takes a `Sample`, and the settings given as keywords: `a_b` for R's `A.b`."""
    usage: str
    settings: tuple[str, ...] = ()
    """R's names for the arguments after the first, in R's order."""
    categorical: bool = False
    """Whether its state is `Levels`. It can then only be a whole term, or inside one like it."""
    by_column: bool = False
    """Whether it takes several columns, each as if it were alone."""


@dataclass(frozen=True)
class EachColumn:
    states: tuple[State, ...]

    def apply(self, values: Floats) -> Floats:
        return np.array([state.apply(own) for state, own in zip(self.states, values, strict=True)])

    def __str__(self) -> str:
        return "; ".join(f"{state} in column {k}" for k, state in enumerate(self.states, 1))
