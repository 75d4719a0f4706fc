"""The table that lies in a grid of cells, whether from a text file or from a sheet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from glmmsim.arrays import Flags, Ints
from glmmsim.errors import GlmmsimError
from glmmsim.reading import sniffing
from glmmsim.reading.cells import (
    Cells,
    Notation,
    numeric_codes,
    typed_column,
    without_numbers,
    without_unit,
    without_words,
)
from glmmsim.reading.frames import FILE_ROW
from glmmsim.reading.grid_columns import GridColumn
from glmmsim.reading.options import FileOptions
from glmmsim.reading.totals import count_footnotes, find_totals
from glmmsim.reading.wanted import Wanted

_MOST_COLUMNS_WATCHED, _MOST_CELLS_WATCHED = 30, 1_000_000
_MOST_ROWS_LISTED = 4


@dataclass
class Grid:
    """The rows below the header that are not blank."""

    header: Sequence[str]
    header_row: int
    rows: Ints
    """Their numbers, as a spreadsheet shows them."""
    columns: dict[int, Cells]
    """By position: those of `positions_to_load`."""
    settle: Callable[[str], str | None]
    stored: dict[int, Flags] = field(default_factory=dict)
    overlong: Flags | None = None
    """The rows that have more cells than the header."""


def header_position(sample: sniffing.Rows, options: FileOptions, wanted: Wanted) -> int:
    if not any(cell.strip() for row in sample for cell in row):
        raise GlmmsimError("It is empty.")
    if options.header_row is not None:
        if options.header_row > len(sample):
            raise GlmmsimError(f"It has no row {options.header_row} to take the header from.")
        return options.header_row - 1
    at = sniffing.find_header(sample, wanted.names, options.missing_words)
    if all(sniffing.marks_of(cell.strip()) for cell in sample[at] if cell.strip()):
        option = options.interface.spell("header_row")
        raise GlmmsimError(f"It has no row of column names. Add one, or give {option}.")
    return at


def positions_to_load(header: Sequence[str], wanted: Wanted, rows: int) -> list[int]:
    """The wanted columns, and the first of the others, which help to tell totals from data."""
    watched = min(len(header), _MOST_COLUMNS_WATCHED, 1 + _MOST_CELLS_WATCHED // (rows + 1))
    return sorted({*wanted.positions(header).values(), *range(watched)})


def table_in(grid: Grid, options: FileOptions, wanted: Wanted, notes: list[str]) -> pd.DataFrame:
    positions = wanted.positions(grid.header)
    used = {at for name, at in positions.items() if name in wanted.names or not wanted.names}
    labels = {at for name, at in positions.items() if name in wanted.labels}
    columns = {
        at: GridColumn(
            without_words(grid.columns.pop(at), options.missing_words),
            Notation(options.decimal or ".,", grid.settle, grid.stored.get(at)),
            is_used=at in used,
            is_label=at in labels,
        )
        for at in list(grid.columns)
    }
    rows = grid.rows

    def watched() -> list[GridColumn]:
        return [one for at, one in columns.items() if one.is_used or at < _MOST_COLUMNS_WATCHED]

    def leave_out(unwanted: Ints, what: str) -> None:
        nonlocal rows
        if len(unwanted):
            notes.append(f"Left out {what} in {_listed(rows[unwanted])}.")
            kept = np.delete(np.arange(len(rows)), unwanted)
            rows = rows[kept]
            columns.update({at: column.at(kept) for at, column in columns.items()})

    def leave_out_totals(may_ask: bool) -> None:
        while options.totals != "keep" and (totals := find_totals(watched())):
            if not (totals.is_certain or may_ask):
                return
            if not totals.is_certain and options.totals is None:
                spell = partial(options.interface.spell, "totals")
                raise GlmmsimError(
                    f"The numbers in {_listed(rows[totals.rows])} may be totals or means of other "
                    f"rows. If they are, give {spell('drop')}. If they are data, {spell('keep')}."
                )
            leave_out(totals.rows, "the totals or means")

    leave_out(np.arange(len(rows) - count_footnotes(watched()), len(rows)), "the text")
    if grid.overlong is not None and len(overlong := rows[grid.overlong[: len(rows)]]):
        spell = options.interface.spell
        raise GlmmsimError(
            f"Row {overlong[0]} has more cells than the header in row {grid.header_row}. Put text "
            f"that holds the separator in quotes, or give {spell('separator')} or "
            f"{spell('header_row')}."
        )
    for name, at in positions.items():
        if at in used - labels and (found := without_unit(columns[at].cells)):
            columns[at] = replace(columns[at], cells=found[0])
            notes.append(f"Column {name!r} is read as numbers, in {found[1]!r}.")
    if len(codes := numeric_codes(options.missing)):
        # A spreadsheet's sum may count the codes or not.
        leave_out_totals(may_ask=False)
        for at, column in columns.items():
            cells = without_numbers(column.cells, codes, column.notation)
            columns[at] = replace(column, cells=cells)
    leave_out_totals(may_ask=True)
    if not len(rows):
        raise GlmmsimError(f"It has no rows below the header in row {grid.header_row}.")

    typed = {}
    for name, at in positions.items():
        column, notation = columns[at], columns[at].notation
        if name in wanted.names and not column.is_label:
            notation = notation._replace(settle=partial(_settle_or_refuse, grid, options, name))
        holds_labels = column.is_label or not column.is_used
        typed[name], remark = typed_column(column.cells, notation, holds_labels)
        if remark and column.is_used:
            notes.append(f"Column {name!r} {remark}.")
    return pd.DataFrame(typed, copy=False).set_axis(pd.Index(rows, name=FILE_ROW))


def _settle_or_refuse(grid: Grid, options: FileOptions, name: str, example: str) -> str:
    if mark := grid.settle(example):
        return mark
    point, comma = (options.interface.spell("decimal", mark) for mark in ".,")
    raise GlmmsimError(
        f"In column {name!r}, {example!r} could have a decimal mark or a thousands mark. "
        f"Give the decimal mark with {point} or {comma}"
    )


def _listed(rows: Ints) -> str:
    if len(rows) > _MOST_ROWS_LISTED:
        return f"{len(rows):,} rows ({rows[0]}, {rows[1]}, ..., {rows[-1]})"
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}"
