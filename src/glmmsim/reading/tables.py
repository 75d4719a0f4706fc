"""A data file of any supported kind, as a pandas frame."""

import csv
import os
import re
import warnings
from pathlib import Path

import pandas as pd

from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula import Formula
from glmmsim.formula.values import as_factor
from glmmsim.reading.frames import columns_of, row_name
from glmmsim.reading.grids import column_positions, read_spreadsheet, read_text
from glmmsim.reading.layout import tidy
from glmmsim.reading.options import FileOptions

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNSUPPORTED = (".rds", ".rda", ".rdata", ".sav", ".sas7bdat", ".json", ".zip", ".gz", ".numbers")


def read_table(
    path: str | os.PathLike[str], options: FileOptions | None = None, formula: Formula | None = None
) -> pd.DataFrame:
    """With a formula, only its columns are read, under its spelling of their names.

    The index of a text file or spreadsheet is each row's number as a spreadsheet shows it.
    """
    path, options = Path(path), options or FileOptions()
    try:
        return _read(path, options, formula)
    except GlmmsimError as error:
        cause = str(error)
    except OSError as error:
        cause = f"{error.strerror or error}."
    except UnicodeError:
        cause = (
            f"It is not {options.encoding.removesuffix('-sig').upper()} text. Save it as "
            "CSV UTF-8, or give --encoding: cp1252 for Excel's plain CSV, utf-16 for Unicode text."
        )
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        detail = re.sub(r"^.*C error: |Expected \d+ fields in | saw \d+", "", str(error)).strip()
        cause = f"A row has too many cells or an unclosed quote ({detail.rstrip(',')})."
    raise GlmmsimError(f"Cannot read {str(path)!r}. {cause}")


def with_ordered_outcome(table: pd.DataFrame, formula: Formula, order: list[str]) -> pd.DataFrame:
    """The table with its outcome's values declared, from low to high."""
    name, levels = formula.response.name, tuple(map(tidy, order))
    if name is None or len(set(levels)) < len(levels):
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


def _read(path: Path, options: FileOptions, formula: Formula | None) -> pd.DataFrame:
    if not path.is_file():
        raise GlmmsimError("It is not a file." if path.exists() else "There is no such file.")
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise GlmmsimError("Save it as CSV, TSV, Excel, Parquet or Stata.")
    reader = _BINARY_READERS.get(suffix)
    if reader is None:
        try:
            "".encode(options.encoding)
        except LookupError:
            raise GlmmsimError(f"Unknown encoding {options.encoding!r}.") from None
        return read_text(path, options, formula)
    try:
        return reader(path, options, formula)
    except (GlmmsimError, MemoryError, PermissionError):
        raise
    except Exception as error:
        # Each library has many exceptions for a damaged file, and documents none of them.
        raise GlmmsimError(f"It is damaged, or not a {suffix} file: {error}") from error


def _read_parquet(path: Path, options: FileOptions, formula: Formula | None) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        header = file.schema_arrow.names
        positions = column_positions(header, formula)
        table = file.read([header[position] for position in positions.values()])
    # Nullable integers, so that a gap does not turn long ids into floats.
    columns = {
        name: table[header[position]].to_pandas(integer_object_nulls=True)
        for name, position in positions.items()
    }
    return pd.DataFrame(columns, copy=False)


def _read_stata(path: Path, options: FileOptions, formula: Formula | None) -> pd.DataFrame:
    with pd.read_stata(path, iterator=True) as file:
        header = list(file.variable_labels())
    positions = column_positions(header, formula)
    with warnings.catch_warnings(action="ignore", category=UnicodeWarning):
        table = pd.read_stata(path, columns=[header[position] for position in positions.values()])
    for name, column in table.items():
        # Labels on only some values, as 99 = "refused", do not make a column categorical.
        if column.dtype == "category" and column.cat.categories.inferred_type != "string":
            table[name] = column.astype(object)
    return table.set_axis(list(positions), axis="columns")


_BINARY_READERS = {
    **dict.fromkeys(_SPREADSHEETS, read_spreadsheet),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    ".dta": _read_stata,
}
