"""Named columns of data, and the pandas frame that users see them as."""

from typing import TYPE_CHECKING

from glmmsim.errors import GlmmsimError
from glmmsim.formula.values import Column, Columns, Factor

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Column", "Columns", "Factor", "RowError", "row_error", "to_frame"]


class RowError(GlmmsimError):
    """A bad value in one row. Whoever knows where the rows came from can say which that is."""

    cause: str
    row: int
    advice: str


def row_error(cause: str, row: int, advice: str = "") -> RowError:
    error = RowError(f"{cause}. {advice}".rstrip())
    error.cause, error.row, error.advice = cause, int(row), advice
    return error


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
