"""Delimited text, compressed or not, as a grid of cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glmmsim.arrays import Flags, Ints
from glmmsim.errors import GlmmsimError
from glmmsim.reading import sniffing
from glmmsim.reading.cell_grid import Grid, header_position, positions_to_load
from glmmsim.reading.options import FileOptions
from glmmsim.reading.wanted import Wanted

_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
# In order of preference. A table has too little prose to tell other code pages apart.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_CELLS_AT_ONCE = 1_000_000


def read_text(path: Path, options: FileOptions, wanted: Wanted, notes: list[str]) -> Grid:
    try:
        return _grid(path, options, wanted, notes)
    except UnicodeError:
        raise _undecodable(options) from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        detail = re.sub(r"^.*C error: |Expected \d+ fields in | saw \d+", "", str(error)).strip()
        cause = f"A row has too many cells or an unclosed quote ({detail.rstrip(',')})."
        raise GlmmsimError(cause) from None


def _grid(path: Path, options: FileOptions, wanted: Wanted, notes: list[str]) -> Grid:
    content = _DECOMPRESSORS.get(path.suffix.lower(), bytes)(path.read_bytes())
    file = _opened(content, options, notes)
    lines = list(islice(file, sniffing.SAMPLE_ROWS + (options.header_row or 0)))
    separator = options.separator or sniffing.find_separator(lines)
    sample = sniffing.split_rows(lines, separator)
    at = header_position(sample, options, wanted)
    header, body = sample[at], [row for row in sample[at + 1 :] if any(map(str.strip, row))]
    if "\0" in "".join(header):
        raise _undecodable(options)
    if _has_unnamed_row_names(header, body):
        header = ["", *header]
    width = max(map(len, sample)) + 1

    def chunks() -> Iterator[tuple[Ints, list[np.ndarray]]]:
        file.seek(0)
        for chunk in pd.read_csv(
            file, sep=separator, header=None, names=range(width), index_col=False, dtype=object,
            na_filter=False, skip_blank_lines=False, skipinitialspace=True,
            chunksize=max(_CELLS_AT_ONCE // width, len(sample)),
        ):  # fmt: skip
            yield chunk.index.to_numpy() + 1, [column.to_numpy() for _, column in chunk.items()]

    line_count = content.count(b"\n") or content.count(b"\r")
    parts: dict[int, list[pa.Array]] = {
        position: [] for position in positions_to_load(header, wanted, line_count)
    }
    numbers, overlong = [], []
    for rows, columns in chunks():
        loaded = {position: pa.array(columns[position], pa.string()) for position in parts}
        starts_blank = pc.equal(pc.utf8_trim_whitespace(loaded[0]), "")
        kept = (rows > at + 1) & ~_blank(columns[1:], starts_blank.to_numpy(zero_copy_only=False))
        for position, part in parts.items():
            part.append(loaded[position] if kept.all() else loaded[position].filter(kept))
        numbers.append(rows[kept])
        overlong.append(~_blank(columns[len(header) :], kept)[kept])
    if rows[-1] < line_count + (not content.rstrip(b"\0").endswith((b"\n", b"\r"))):
        _check_quotes(chunks(), separator, len(header), body)
    shown = sniffing.marks_shown(body, options.missing_words)
    return Grid(
        header,
        at + 1,
        np.concatenate(numbers),
        {position: pa.chunked_array(part) for position, part in parts.items()},
        partial(sniffing.settle_mark, separator=separator, shown=shown),
        overlong=np.concatenate(overlong),
    )


def _opened(content: bytes, options: FileOptions, notes: list[str]) -> io.TextIOWrapper:
    encoding = options.encoding
    if encoding is None:
        from charset_normalizer import from_bytes

        matches = from_bytes(
            content, cp_isolation=_ENCODINGS, threshold=np.inf, preemptive_behaviour=False
        )
        if not matches:
            raise _undecodable(options)
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
        if encoding == "cp1252":
            option = options.interface.spell("encoding")
            notes.append(f"Read the text as cp1252. If names look wrong, give {option}.")
    try:
        return io.TextIOWrapper(io.BytesIO(content.removeprefix(b"\xef\xbb\xbf")), encoding)
    except (LookupError, ValueError):
        raise GlmmsimError(f"Unknown encoding {encoding!r}.") from None


def _undecodable(options: FileOptions) -> GlmmsimError:
    return GlmmsimError(
        f"It is not text in {options.encoding or 'UTF-8, UTF-16 or cp1252'}. Save it as CSV UTF-8, "
        f"or name its encoding, as in {options.interface.spell('encoding', 'cp1250')}."
    )


def _check_quotes(
    chunks: Iterable[tuple[Ints, list[np.ndarray]]], separator: str, width: int, body: sniffing.Rows
) -> None:
    """Refuse a cell of several lines if they are rows of the table, between two stray quotes."""
    values = {cell.strip() for row in body for cell in row} - {""}
    for rows, columns in chunks:
        cells = (
            (row, place, cell)
            for place, column in enumerate(columns)
            for row, cell in enumerate(column)
            if "\n" in cell
        )
        for at, place, cell in cells:
            breaks = len(re.findall("\n+", cell))
            # A short note may list things, but the rest of a row cannot be wider than the table.
            if breaks <= 2 and place + cell.partition("\n")[0].count(separator) >= width:
                continue
            pieces = [piece.strip() for piece in re.split(f"[\n{re.escape(separator)}]", cell)]
            known = [piece in values or bool(sniffing.marks_of(piece)) for piece in pieces if piece]
            is_wide = cell.count(separator) >= (width - 1) * max(breaks / 2, 1)
            if is_wide and 3 * sum(known) >= len(known) > 0:
                lines = cell.count("\n")
                raise GlmmsimError(
                    f'A quote (") opens a cell in row {rows[at]}, and the next one closes it '
                    f"{lines:,} line{'s' * (lines > 1)} below, so the rows between would be lost. "
                    "Remove the two quotes."
                )


def _has_unnamed_row_names(header: Sequence[str], body: sniffing.Rows) -> bool:
    """R's write.table starts each row with its name, and leaves the header one cell short."""
    return (
        all(len(row) == len(header) + 1 for row in body)
        and any(row[-1].strip() for row in body)
        and len({row[0] for row in body}) == len(body)
    )


def _blank(columns: Sequence[np.ndarray], among: Flags) -> Flags:
    """Which of these rows hold nothing."""
    blank = np.flatnonzero(among)
    for column in columns:
        cells = column[blank]
        empty = cells == ""
        empty[~empty] = [cell.isspace() for cell in cells[~empty]]
        blank = blank[empty]
    return np.bincount(blank, minlength=len(among)) > 0
