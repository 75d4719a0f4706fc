"""The sheet of a workbook that holds the data, as a grid of cells."""

import re
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula.values import label_of
from glmmsim.reading import sniffing
from glmmsim.reading.cell_grid import Grid, header_position, positions_to_load
from glmmsim.reading.options import FileOptions
from glmmsim.reading.wanted import Wanted

Sheet: TypeAlias = dict[int, dict[int, Any]]
"""The cells that hold something, by row and then column, both from 0."""
Merge: TypeAlias = tuple[tuple[int, int], tuple[int, int]]

_EXTENT = re.compile(rb'dimension ref="[A-Z]+[0-9]+:([A-Z]+)([0-9]+)"')
_CELL = re.compile(rb'<c r="([A-Z]+)([0-9]+)"')
_FEW_CELLS = 1_000_000


def read_workbook(path: Path, options: FileOptions, wanted: Wanted, notes: list[str]) -> Grid:
    """The named sheet, or else the first with the most wanted columns. Hidden sheets come last."""
    with CalamineWorkbook.from_path(path) as book:
        sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
        sheets.sort(key=lambda one: one.visible != SheetVisibleEnum.Visible)
        names = [one.name for one in sheets]
        if options.sheet is not None and options.sheet not in names:
            hint = suggestion(options.sheet, names)
            raise GlmmsimError(f"It has no sheet {options.sheet!r}. {hint}")
        sparse = _sparse_book(path) if _is_mostly_empty(path) else None
        best, faults = None, []
        for name in names if options.sheet is None else [options.sheet]:
            sheet = (
                _dense_sheet(book, name, path) if sparse is None else _sparse_sheet(sparse[name])
            )
            try:
                grid = _grid(sheet, options, wanted)
            except GlmmsimError as fault:
                faults.append(f"Sheet {name!r}: {fault}")
                continue
            count = wanted.count_in(grid.header)
            if best is None or count > best[0]:
                best = count, name, grid
            if count == len(wanted.names):
                break
    if best is None:
        raise GlmmsimError("\n".join(faults) or "It has no sheet of cells.")
    _, name, grid = best
    if len(names) > 1 and options.sheet is None:
        notes.append(
            f"Read the sheet {name!r}. Choose another with {options.interface.spell('sheet')}."
        )
    return grid


def _is_mostly_empty(path: Path) -> bool:
    """Whether a sheet spans more cells than it has bytes, as one stray cell can make it do.

    Calamine is much quicker than openpyxl, but holds the whole span in memory.
    """
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return False
    with zipfile.ZipFile(path) as archive:
        for entry in (one for one in archive.infolist() if "worksheets/" in one.filename):
            with archive.open(entry) as part:
                start = part.read(4096)
                # The format does not oblige a sheet to state its last cell.
                corners = _EXTENT.findall(start) or _CELL.findall(start + part.read())
            if corners:
                width = max(map(_column_number, {letters for letters, _ in corners}))
                if width * int(corners[-1][1]) > max(entry.file_size, _FEW_CELLS):
                    return True
    return False


def _column_number(letters: bytes) -> int:
    return sum(26**at * (letter - 64) for at, letter in enumerate(letters[::-1]))


def _sparse_book(path: Path) -> Any:
    import openpyxl

    # It warns of each feature that it would lose on saving.
    with warnings.catch_warnings(action="ignore"):
        return openpyxl.load_workbook(path, data_only=True, keep_links=False)


def _sparse_sheet(worksheet: Any) -> Sheet:
    sheet: Sheet = {}
    # Each public way to walk a sheet makes every cell in its span.
    for (row, column), cell in worksheet._cells.items():
        if cell.data_type != "e" and cell.value is not None and str(cell.value).strip():
            sheet.setdefault(row - 1, {})[column - 1] = cell.value
    merges = (
        ((one.min_row - 1, one.min_col - 1), (one.max_row - 1, one.max_col - 1))
        for one in worksheet.merged_cells.ranges
    )
    return _with_merges(sheet, merges)


def _dense_sheet(book: CalamineWorkbook, name: str, path: Path) -> Sheet:
    has_merges = path.suffix.lower() != ".ods"
    worksheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    sheet = {}
    for number, row in enumerate(worksheet.iter_rows()):
        if row.count("") < len(row):
            cells = {
                at: cell for at, cell in enumerate(row) if not isinstance(cell, str) or cell.strip()
            }
            if cells:
                sheet[number] = cells
    # The rows start at the first column in use.
    shift = worksheet.start[1] if worksheet.start else 0
    merges = worksheet.merged_cell_ranges if has_merges else []
    return _with_merges(sheet, (((top, left - shift), end) for (top, left), end in merges))


def _with_merges(sheet: Sheet, merges: Iterable[Merge]) -> Sheet:
    """A cell that is merged down several rows gives its value to each of them."""
    for (top, left), (bottom, _) in merges:
        if left in sheet.get(top, ()):
            for row in range(top + 1, bottom + 1):
                if row in sheet:
                    sheet[row][left] = sheet[top][left]
    return sheet


def _grid(sheet: Sheet, options: FileOptions, wanted: Wanted) -> Grid:
    top = [sheet.get(row, {}) for row in range(sniffing.SAMPLE_ROWS + (options.header_row or 0))]
    places = sorted({place for row in top for place in row})
    sample = [[_text(row.get(place, "")) for place in places] for row in top]
    at = header_position(sample, options, wanted)
    header = sample[at]
    named = {place for place, name in zip(places, header, strict=True) if name}
    numbers = sorted(row for row in sheet if row > at and not named.isdisjoint(sheet[row]))
    columns, stored = {}, {}
    for position in positions_to_load(header, wanted, len(numbers)):
        cells = [sheet[row].get(places[position], "") for row in numbers]
        columns[position] = pa.chunked_array([list(map(_text, cells))], pa.string())
        stored[position] = np.array([type(cell) in (int, float) for cell in cells], dtype=bool)
    # Numbers that are stored as such say nothing of the mark in those that were typed as text.
    typed = [
        [cell if isinstance(cell := row.get(place, ""), str) else "" for place in places]
        for row in top[at + 1 :]
    ]
    shown = sniffing.marks_shown(typed, options.missing_words)
    mark = shown.pop() if len(shown) == 1 else None
    return Grid(header, at + 1, np.array(numbers, np.int64) + 1, columns, lambda _: mark, stored)


def _text(cell: object) -> str:
    if isinstance(cell, float) and not cell.is_integer():
        return repr(cell)
    return label_of(cell) if isinstance(cell, float | int) else str(cell)
