"""Named columns of data, and the pandas frame that users see them as."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from glmmsim.errors import GlmmsimError
from glmmsim.formula.values import Column, Columns, Factor

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "Column", "Columns", "Factor", "RowError", "repeated", "row_error", "to_frame", "transformed",
    "values_of",
]  # fmt: skip


class RowError(GlmmsimError):
    """A bad value in one row. Whoever knows where the rows came from can say which that is."""

    cause: str
    row: int
    advice: str


def row_error(cause: str, row: int, advice: str = "") -> RowError:
    error = RowError(f"{cause}. {advice}".rstrip())
    error.cause, error.row, error.advice = cause, int(row), advice
    return error


def values_of(column: Column) -> np.ndarray:
    return column.codes if isinstance(column, Factor) else column


def repeated(column: Any, length: int) -> Any:
    """One data set's column, as often as fills this length."""
    if len(column) == length:
        return column
    return transformed(column, lambda values: np.tile(values, length // len(values)))


def transformed(column: Column, change: Callable[[np.ndarray], np.ndarray]) -> Column:
    """With its values rearranged. A factor keeps its levels."""
    if isinstance(column, Factor):
        return Factor(change(column.codes), column.levels)
    return change(column)


def to_frame(columns: Columns) -> "pd.DataFrame":
    """Factors become categorical columns that keep their level order."""
    import pandas as pd

    return pd.DataFrame(
        {
            name: pd.Categorical.from_codes(column.codes, list(column.levels))
            if isinstance(column, Factor)
            else column
            for name, column in columns.items()
        }
    )
