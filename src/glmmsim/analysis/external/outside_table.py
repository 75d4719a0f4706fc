"""A table of estimates from other software, checked and put under glmmsim's column names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.fitting.fits import Status
from glmmsim.formula.values import as_factor
from glmmsim.model.columns import Column, Factor, RowError, row_error
from glmmsim.reading.frames import Text, columns_of, interface_of, missing_in, names_in, row_name
from glmmsim.reading.labels import check_spellings, stray_word
from glmmsim.reading.options import Interface
from glmmsim.reading.sniffing import marks_of
from glmmsim.reading.wanted import Wanted

LABELS = {"scenario": "1", "method": "estimator", "parameter": "theta"}
"""The columns that name things, with the name to use where the column is absent."""
NUMBERS = ("estimate", "se", "df", "lower", "upper", "p_value", "truth")
_ROLES = (*LABELS, "replicate", *NUMBERS, "converged", "status", "boundary")
# The names that R's broom gives.
_OTHER_NAMES = {
    "parameter": "term",
    "se": "std.error",
    "lower": "conf.low",
    "upper": "conf.high",
    "p_value": "p.value",
}
_FLAG_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def wanted_columns(renamed: Mapping[str, str]) -> Wanted:
    """What to ask of a file. `renamed` maps glmmsim's name for a column to the file's."""
    spellings = {
        role: [renamed[role]] if role in renamed else [role, _OTHER_NAMES.get(role, role)]
        for role in _ROLES
    }
    names = tuple(dict.fromkeys(name for role in _ROLES for name in spellings[role]))
    labels = frozenset(name for role in (*LABELS, "replicate") for name in spellings[role])
    return Wanted(names, labels)


def tidy_estimates(table: Any, renamed: Mapping[str, str]) -> pd.DataFrame:
    """The labels as categories, and `NUMBERS`, `status` and `boundary`; `replicate` if given."""
    columns = _by_role(table, renamed)
    rows = len(columns["estimate"])
    if rows == 0:
        raise GlmmsimError("The table of estimates has no rows.")
    try:
        tidy: dict[str, Any] = {role: _labels(role, columns.get(role), rows) for role in LABELS}
        tidy |= {r: _numbers(r, columns.get(r), rows, interface_of(table)) for r in NUMBERS}
        _check_ranges(tidy)
        tidy["status"] = _statuses(columns, np.isfinite(tidy["estimate"]))
        tidy["boundary"] = "boundary" in columns and _flags("boundary", columns["boundary"])
        if "replicate" in columns:
            tidy["replicate"] = _replicates(columns["replicate"])
        frame = pd.DataFrame(tidy, copy=False)
        _check_unique(frame)
    except RowError as error:
        message = f"{error.cause} in {row_name(table, error.row)}. {error.advice}"
        raise GlmmsimError(message.rstrip()) from None
    return frame


def _by_role(table: Any, renamed: Mapping[str, str]) -> dict[str, Column]:
    present = list(map(str, names_in(table)))
    for role in renamed:
        if role not in _ROLES:
            raise GlmmsimError(f"A column cannot stand for {role!r}. {suggestion(role, _ROLES)}")
    free = [name for name in present if name not in renamed.values()]
    names = dict(renamed)
    for role in _ROLES:
        for spelling in (role, _OTHER_NAMES.get(role)):
            matches = [name for name in free if name.strip().lower() == spelling]
            if len(matches) > 1 and role not in names:
                raise GlmmsimError(f"More than one column is named {spelling!r}.")
            if matches:
                names.setdefault(role, matches[0])
    if "estimate" not in names:
        is_command = interface_of(table) is Interface.COMMAND
        option = "--column estimate=NAME" if is_command else "columns={'estimate': NAME}"
        raise GlmmsimError(
            f"The table has no column 'estimate'. {suggestion('estimate', present)} Rename that "
            f"column, or give {option}."
        )
    columns = columns_of(table, names.values())
    return {role: columns[name] for role, name in names.items()}


def _require(wrong: Flags | None, cause: str, advice: str = "") -> None:
    if wrong is not None and wrong.any():
        raise row_error(cause, int(wrong.argmax()), advice)


def _labels(role: str, column: Column | None, rows: int) -> pd.Categorical:
    """In declared or sorted order, so that the order of the rows decides nothing."""
    if column is None:
        return pd.Categorical.from_codes(np.zeros(rows, dtype=np.int8), [LABELS[role]])
    _require(missing_in(column), f"The {role} is missing")
    factor = as_factor(column)
    if isinstance(factor, Text):
        try:
            check_spellings(role, factor)
        except RowError as error:
            raise row_error(error.cause, error.row, "Spell them alike, or rename one.") from None
    return pd.Categorical.from_codes(factor.codes, list(factor.levels)).remove_unused_categories()


def _numbers(role: str, column: Column | None, rows: int, interface: Interface | None) -> Floats:
    if column is None:
        return np.full(rows, np.nan)
    if not isinstance(column, Factor):
        return column.astype(float)
    if all(map(marks_of, column.levels)):
        raise GlmmsimError(f"Column {role!r} holds numbers as text. Convert it to numbers.")
    raise stray_word(role, column, interface)


def _check_ranges(tidy: dict[str, Any]) -> None:
    _require(tidy["se"] < 0, "The standard error is negative")
    _require(tidy["df"] <= 0, "The degrees of freedom are not positive")
    _require(tidy["lower"] > tidy["upper"], "The lower limit is above the upper one")
    _require((tidy["p_value"] < 0) | (tidy["p_value"] > 1), "The p-value is not from 0 to 1")


def _decoded(role: str, column: Column, meanings: Mapping[str, int], advice: str) -> Ints:
    """-1 where a cell is empty."""
    factor = as_factor(column)
    for code, level in enumerate(factor.levels):
        if level.lower() not in meanings:
            _require(factor.codes == code, f"Column {role!r} has {level!r}", advice)
    return np.array([*(meanings.get(level.lower(), -1) for level in factor.levels), -1])[
        factor.codes
    ]


def _flags(role: str, column: Column) -> Flags:
    return _decoded(role, column, _FLAG_WORDS, "Use true or false, yes or no, 1 or 0.") == 1


def _statuses(columns: dict[str, Column], has_estimate: Flags) -> Ints:
    """Column `converged` decides where there is one, and otherwise glmmsim's own `status`."""
    if "converged" in columns:
        unknown = missing_in(columns["converged"])
        cause = "Column 'converged' is empty beside an estimate"
        _require(None if unknown is None else unknown & has_estimate, cause)
        return np.where(_flags("converged", columns["converged"]), Status.CONVERGED, Status.ERROR)
    if "status" not in columns:
        return np.full(len(has_estimate), Status.CONVERGED)
    known = {str(status): status for status in Status}
    advice = f"Use {', '.join(known)}, or add a column 'converged' of true and false."
    statuses = _decoded("status", columns["status"], known, advice)
    _require((statuses < 0) & has_estimate, "Column 'status' is empty beside an estimate")
    return np.where(statuses < 0, Status.ERROR, statuses)


def _replicates(column: Column) -> Ints:
    """Whole numbers stand as they are. Other labels are numbered from 1, in sorted order."""
    _require(missing_in(column), "The replicate is missing")
    if not isinstance(column, Factor) and (np.abs(column) < 2**53).all() and not (column % 1).any():
        return column.astype(np.int64)
    return as_factor(column).codes + 1


def _check_unique(frame: pd.DataFrame) -> None:
    if "replicate" in frame:
        _require(
            frame.duplicated([*LABELS, "replicate"]).to_numpy(),
            "A replicate has a second estimate of one parameter by one method",
            "If another column tells them apart, name it 'method', 'parameter' or 'scenario'.",
        )
