"""A pandas or polars frame, or a dict, as named columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from glmmsim.arrays import Flags, Ints
from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula.values import as_factor, label_of
from glmmsim.model.columns import Column, Factor
from glmmsim.reading.options import Interface
from glmmsim.reading.sniffing import tidy

FILE_ROW = "row of the file"
"""The name of an index that holds a file's row numbers."""
NOTES = "glmmsim notes"
"""The key in a frame's `attrs` for what its reader chose or left out."""
INTERFACE = "glmmsim interface"
"""The key there for the way by which its file came in."""

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")


class Text(Factor):
    """A factor whose levels nobody declared: they are its values, sorted by code point."""


class Times(Factor):
    """Dates or durations, which can label clusters and levels but have no unit as numbers."""


def names_in(data: Any) -> Any:
    """The keys of its columns."""
    is_polars = _is_polars(data) and hasattr(data, "get_column")
    if not (is_polars or isinstance(data, pd.DataFrame | Mapping)):
        kind = type(data).__name__
        raise GlmmsimError(f"The data must be a pandas or polars DataFrame or a dict, not {kind}.")
    return data.columns if is_polars else data.keys()


def columns_of(data: Any, names: Iterable[str] | None = None) -> dict[str, Column]:
    """The named columns, or all. A missing number is NaN, and a missing level has the code -1."""
    keys = names_in(data)
    columns = {}
    for name in keys if names is None else names:
        if name not in keys:
            raise GlmmsimError(f"Unknown column {name!r}. {suggestion(name, map(str, keys))}")
        values = data[name]
        if isinstance(values, pd.DataFrame):
            raise GlmmsimError(f"More than one column is named {name!r}.")
        columns[str(name)] = _column(values, name)
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
        raise GlmmsimError(f"The columns differ in their numbers of rows: {lengths}.")
    return columns


def missing_in(column: Column) -> Flags | None:
    """None where nothing is missing."""
    if isinstance(column, Factor):
        missing = column.codes < 0
    elif column.dtype.kind == "f":
        missing = np.isnan(column)
    else:
        return None
    return missing if missing.any() else None


def interface_of(data: Any) -> Interface | None:
    """None unless the data were read from a file."""
    return data.attrs.get(INTERFACE) if isinstance(data, pd.DataFrame) else None


def notes_of(data: Any) -> tuple[str, ...]:
    return data.attrs.get(NOTES, ()) if isinstance(data, pd.DataFrame) else ()


def row_name(data: Any, position: int) -> str:
    if isinstance(data, pd.DataFrame) and data.index.name == FILE_ROW:
        return f"row {data.index[position]} of the file"
    label = data.index[position] if isinstance(data, pd.DataFrame) else position
    return f"row {position + 1} (index {label})"


def _is_polars(data: Any) -> bool:
    return type(data).__module__.startswith("polars.")


def _column(values: Any, name: str) -> Column:
    if isinstance(values, Factor):
        return values
    if _is_polars(values):
        values = _from_polars(values)
    elif isinstance(values, list | tuple | range | np.ma.MaskedArray):
        # NumPy alone would turn None into an object, and NaN beside text into "nan".
        values = pd.Series(values)
    dtype = getattr(values, "dtype", None)
    if dtype is None or values.ndim != 1:
        raise GlmmsimError(f"Column {name!r} must hold one value for each row.")
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return _numbers(values.to_numpy() if isinstance(values, pd.Series) else np.asarray(values))
    if isinstance(dtype, pd.CategoricalDtype):
        declared = values.array if isinstance(values, pd.Series | pd.Index) else values
        labels = [_label(level) for level in declared.categories.tolist()]
        return _factor(Factor, declared.codes, labels, dict.fromkeys(labels))
    if isinstance(values, pd.Series):
        values = values.to_numpy() if dtype == np.object_ else values.array
    try:
        codes, uniques = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise GlmmsimError(f"Column {name!r} must hold numbers, text or categories.") from None
    return _from_distinct(codes, list(uniques) if dtype.kind in "mM" else uniques.tolist())


def _from_polars(series: Any) -> Any:
    kind = type(series.dtype).__name__
    if kind == "Enum":
        codes = series.to_physical().cast(int).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, series.dtype.categories.to_list())
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return series.to_numpy()
    # A polars Categorical declares no order.
    arrow = (series.cast(str) if kind == "Categorical" else series).to_arrow()
    return pd.arrays.ArrowExtensionArray(arrow)


def _numbers(values: np.ndarray) -> Column:
    if values.dtype.kind == "b":
        return values
    if values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
        return as_factor(values)
    if values.dtype.kind == "f":
        return values.astype(np.float64, copy=False)
    return values.astype(np.int64, copy=False)


def _from_distinct(codes: Ints, values: list[Any]) -> Column:
    kind = infer_dtype(values)
    long_ids = kind == "integer" and max(map(abs, values)) > 2**53
    if kind in _NUMBERS and not long_ids:
        if kind in ("integer", "boolean") and codes.min() >= 0:
            return _numbers(np.array(values))[codes]
        return np.array([*values, np.nan], dtype=np.float64)[codes]
    labels = [_label(value) for value in values]
    return _factor(Times if kind in _TIMES else Text, codes, labels, sorted(set(labels)))


def _label(value: Any) -> str:
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, int | float | np.number | np.bool_):
        return label_of(value)
    return tidy(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))


def _factor(kind: type[Factor], codes: Ints, labels: list[str], order: Iterable[str]) -> Factor:
    """Blank labels are missing, and equal ones are one level."""
    levels = tuple(filter(None, order))
    return kind(Factor(codes.astype(np.int64, copy=False), tuple(labels)).codes_in(levels), levels)
