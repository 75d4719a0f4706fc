"""Text files and spreadsheets as grids of cells, and the table that lies in a grid."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook

from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula import Formula
from glmmsim.formula.values import label_of
from glmmsim.reading import layout
from glmmsim.reading.cells import typed_column, without_missing
from glmmsim.reading.frames import FILE_ROW, NOTES
from glmmsim.reading.options import FileOptions

_CELLS_AT_ONCE = 1_000_000
_TOTAL = re.compile(r"(?i:(grand )?totals?|sum):?")


def read_text(path: Path, options: FileOptions, formula: Formula | None) -> pd.DataFrame:
    with path.open(encoding=options.encoding) as file:
        lines = list(islice(file, layout.SAMPLE_ROWS + (options.header_row or 0)))
        separator = options.separator or layout.find_separator(lines)
        sample = layout.split_rows(lines, separator)
        at = _header_position(sample, options, formula)
        header, body = sample[at], [row for row in sample[at + 1 :] if any(map(str.strip, row))]
        if _has_unnamed_row_names(header, body):
            header = ["", *header]
        shown = layout.marks_shown(body, options.missing)
        width = max(map(len, sample)) + 1
        file.seek(0)
        chunks = pd.read_csv(
            file, sep=separator, header=None, names=range(width), index_col=False, dtype=object,
            na_filter=False, skip_blank_lines=False, skipinitialspace=True,
            chunksize=max(_CELLS_AT_ONCE // width, len(sample)),
        )  # fmt: skip
        settle = partial(layout.settle_mark, separator=separator, shown=shown)
        grids = (chunk.to_numpy() for chunk in chunks)
        return _table(grids, header, at, options, formula, options.decimal or ".,", settle)


def read_spreadsheet(path: Path, options: FileOptions, formula: Formula | None) -> pd.DataFrame:
    """The named sheet, or else the first that has the formula's columns."""
    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise GlmmsimError(
                f"It has no sheet {options.sheet!r}. {suggestion(options.sheet, names)}"
            )
        faults = []
        for name in names if options.sheet is None else [options.sheet]:
            grid = _sheet_cells(book, name, has_merges=path.suffix.lower() != ".ods")
            try:
                sample = grid[: layout.SAMPLE_ROWS + (options.header_row or 0)]
                at = _header_position(sample, options, formula)
                column_positions(grid[at], formula)
            except GlmmsimError as fault:
                faults.append(f"Sheet {name!r}: {fault}")
                continue
            # A sheet's own numbers were written above with a point.
            cells = [np.array(grid, dtype=object)]
            table = _table(cells, grid[at], at, options, formula, ".,", _point_or_open)
            if len(names) > 1 and options.sheet is None:
                table.attrs[NOTES].append(f"Read the sheet {name!r}. Choose another with --sheet.")
            return table
    raise GlmmsimError("\n".join(faults))


def column_positions(header: Sequence[str], formula: Formula | None) -> dict[str, int]:
    """Where each of the formula's columns is, or else each column that has a name.

    Letter case counts only where it tells two columns apart.
    """
    names = [layout.tidy(cell) for cell in header]
    if formula is None:
        counts = Counter(names)
        repeated = [name for name in counts if name and counts[name] > 1]
        if repeated:
            raise GlmmsimError(f"More than one column is named {repeated[0]!r}.")
        return {name: position for position, name in enumerate(names) if name}
    positions = {}
    for wanted in formula.variables:
        name = layout.tidy(wanted)
        found = [at for at, other in enumerate(names) if other == name] or [
            at
            for at, other in enumerate(names)
            if other.casefold() == name.casefold() and other not in formula.variables
        ]
        if not found:
            raise GlmmsimError(
                f"Unknown column {wanted!r}. {suggestion(name, filter(None, names))}"
            )
        if len(found) > 1:
            raise GlmmsimError(f"More than one column is named {wanted!r}.")
        positions[wanted] = found[0]
    return positions


def _sheet_cells(book: CalamineWorkbook, name: str, has_merges: bool) -> list[list[str]]:
    """A cell that is merged down several rows gives its value to each of them."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    grid = [[_cell_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or ()) if has_merges else ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _point_or_open(example: str) -> str | None:
    return "." if "." in example else None


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and not cell.is_integer():
        return repr(cell)
    return label_of(cell) if isinstance(cell, float | int) else str(cell)


def _header_position(sample: layout.Rows, options: FileOptions, formula: Formula | None) -> int:
    if not any(cell.strip() for row in sample for cell in row):
        raise GlmmsimError("It is empty.")
    if options.header_row is not None:
        if options.header_row > len(sample):
            raise GlmmsimError(f"It has no row {options.header_row} to take the header from.")
        return options.header_row - 1
    at = layout.find_header(sample, formula.variables if formula else (), options.missing)
    if all(layout.marks_of(cell.strip()) for cell in sample[at] if cell.strip()):
        raise GlmmsimError("It has no row of column names. Add one, or give --header-row.")
    return at


def _has_unnamed_row_names(header: Sequence[str], body: layout.Rows) -> bool:
    """R's write.table starts each row with its name, and leaves the header one cell short."""
    return (
        all(len(row) == len(header) + 1 for row in body)
        and any(row[-1].strip() for row in body)
        and len({row[0] for row in body}) == len(body)
    )


def _table(
    grids: Iterable[np.ndarray],
    header: Sequence[str],
    at: int,
    options: FileOptions,
    formula: Formula | None,
    marks: str,
    settle: Callable[[str], str | None],
) -> pd.DataFrame:
    positions = column_positions(header, formula)
    parts: dict[str, list[pa.Array]] = {name: [] for name in positions}
    numbers, first = [], 1
    tails: list[np.ndarray] = []
    for grid in grids:
        rows = np.arange(first, first + len(grid))
        first += len(grid)
        kept = (rows > at + 1) & ~_blank(grid)
        overlong = kept & ~_blank(grid[:, len(header) :])
        if overlong.any():
            raise GlmmsimError(
                f"Row {rows[overlong][0]} has more cells than the header in row {at + 1}. Put text "
                "that holds the separator in quotes, or give --separator or --header-row."
            )
        for name, position in positions.items():
            parts[name].append(pa.array(grid[kept, position], pa.string()))
        numbers.append(rows[kept])
        tails.append(grid[np.flatnonzero(kept)[-layout.SAMPLE_ROWS :]])
    index, notes = np.concatenate(numbers), []
    tail = np.concatenate(tails[-2:])
    # Where other rows say "Total" too, it is one of a column's values.
    if _totals_in(tail[-1:]) and not _totals_in(tail[:-1]):
        index, notes = index[:-1], [f"Left out row {index[-1]}, which holds totals."]
    if not len(index):
        raise GlmmsimError(f"It has no rows below the header in row {at + 1}.")

    def settle_or_refuse(name: str, example: str) -> str | None:
        mark = settle(example)
        if mark is None and formula is not None:
            raise GlmmsimError(
                f"In column {name!r}, {example!r} could have a decimal mark or a thousands mark. "
                "Give the decimal mark with --decimal . or --decimal ,"
            )
        return mark

    ids = set(formula.group_variables) - set(formula.predictor_variables) if formula else set()
    columns = {}
    for name in positions:
        cells = without_missing(pa.chunked_array(parts.pop(name))[: len(index)], options.missing)
        columns[name] = typed_column(cells, marks, partial(settle_or_refuse, name), name in ids)
    table = pd.DataFrame(columns, copy=False).set_axis(pd.Index(index, name=FILE_ROW))
    table.attrs[NOTES] = notes
    return table


def _blank(grid: np.ndarray) -> np.ndarray:
    """Which rows hold nothing. Most are ruled out by their first cell."""
    blank = np.ones(len(grid), dtype=bool)
    for column in grid.T:
        written = np.flatnonzero(blank & (column != ""))
        blank[written] = np.fromiter(map(str.isspace, column[written]), bool, len(written))
    return blank


def _totals_in(grid: np.ndarray) -> int:
    return sum(bool(_TOTAL.fullmatch(cell.strip())) for cell in grid.flat)
