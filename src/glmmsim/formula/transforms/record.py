"""A transform learns a state from the fitted data once, and that state then codes any rows."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, TypeAlias


class State(Hashable, Protocol):
    def apply(self, values: Any) -> Any:
        """A `Factor`, one column, or several with the shape (columns, rows), numbered from 1.

        A row's result depends on that row alone.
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
