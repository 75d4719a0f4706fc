"""A data file of any supported kind, as a pandas frame. Every interface reads through here."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula.values import as_factor
from glmmsim.reading import typed_files
from glmmsim.reading.cell_grid import Grid, table_in
from glmmsim.reading.frames import INTERFACE, NOTES, columns_of, row_name
from glmmsim.reading.options import FileOptions, Interface, file_options
from glmmsim.reading.sniffing import tidy
from glmmsim.reading.text_files import read_text
from glmmsim.reading.typed_columns import frame_of
from glmmsim.reading.wanted import Wanted
from glmmsim.reading.workbooks import read_workbook

_READERS: dict[str, Callable[[Path, FileOptions, Wanted, list[str]], Any]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), typed_files.read_parquet),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), typed_files.read_feather),
    **dict.fromkeys(typed_files.READSTAT, typed_files.read_statistical),
    **dict.fromkeys((".rds", ".rda", ".rdata"), typed_files.read_r),
}
_UNSUPPORTED = (".json", ".zip", ".numbers")


def read_table(
    path: str | os.PathLike[str], options: FileOptions | None = None, wanted: Wanted | None = None
) -> pd.DataFrame:
    """Wanted columns come under the caller's spelling of their names.

    The index of a text file or spreadsheet is each row's number as a spreadsheet shows it.
    """
    path, options, wanted = Path(path), options or FileOptions(), wanted or Wanted()
    notes: list[str] = []
    try:
        content = _load(path, options, wanted, notes)
        if isinstance(content, Grid):
            table = table_in(content, options, wanted, notes)
        else:
            table = frame_of(content, options, wanted, notes)
    except GlmmsimError as error:
        raise GlmmsimError(f"Cannot read {str(path)!r}. {error}") from None
    if options.order:
        table = _with_ordered_outcome(table, wanted.outcome, options.order)
    table.attrs = {NOTES: tuple(notes), INTERFACE: options.interface}
    return table


def table_from(source: Any, wanted: Wanted, given: Mapping[str, Any]) -> Any:
    """The data of a Python call: a file, read with the call's options, or else a frame as it is."""
    options = file_options(Interface.PYTHON, **given)
    if isinstance(source, str | os.PathLike):
        return read_table(source, options, wanted)
    if options != FileOptions():
        raise GlmmsimError(f"{' and '.join(given)} can only be given with the path of a file.")
    return source


def _load(
    path: Path, options: FileOptions, wanted: Wanted, notes: list[str]
) -> Grid | typed_files.Columns:
    suffix = path.suffix.lower()
    try:
        if not path.is_file():
            raise GlmmsimError("It is not a file." if path.exists() else "There is no such file.")
        if suffix in _UNSUPPORTED:
            raise GlmmsimError("Save its table as CSV, Excel or Parquet.")
        return _READERS.get(suffix, read_text)(path, options, wanted, notes)
    except (GlmmsimError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise GlmmsimError(f"{error.strerror}.") from None
        # Each library has many exceptions for a damaged file, and documents none of them.
        raise GlmmsimError(f"It is damaged, or not a {suffix or 'text'} file: {error}") from error


def _with_ordered_outcome(
    table: pd.DataFrame, name: str | None, order: tuple[str, ...]
) -> pd.DataFrame:
    levels = tuple(map(tidy, order))
    if name not in table or name is None or len(set(levels)) < len(levels):
        raise GlmmsimError("An order needs an outcome that is one column, and each value once.")
    outcome = as_factor(columns_of(table, [name])[name])
    codes = outcome.codes_in(levels)
    if (unlisted := (codes < 0) & (outcome.codes >= 0)).any():
        row = int(unlisted.argmax())
        value = outcome.levels[outcome.codes[row]]
        raise GlmmsimError(
            f"The order lacks {value!r}, which {name!r} has in {row_name(table, row)}. "
            + suggestion(value, levels)
        )
    return table.assign(**{name: pd.Categorical.from_codes(codes, levels, ordered=True)})
