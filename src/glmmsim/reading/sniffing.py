"""Finding a table's separator, header row and decimal mark from its first rows."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

Rows = Sequence[Sequence[str]]

SAMPLE_ROWS = 200

_SPACES = " \u00a0\u202f\u2009'’"
THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
"""The marks that can divide thousands, beside each decimal mark."""

NUMBER = {
    mark: rf"[-+−]?(?:(?:[0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    rf"|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+(?:[{mark}][0-9]*)?|(?i:inf|infinity))"
    for mark, between in THOUSANDS.items()
}
_NUMBER = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
_LONGEST_NUMBER = 64

AMOUNT = (
    r"(?P<sign>[-+−]?)(?P<before>(?:[A-Z]{0,2}[$€£¥₹₩]|USD|EUR|GBP|CHF)?)[ \xa0]?"
    rf"(?P<number>[-+−]?[.,]?[0-9](?:[0-9.,{_SPACES}]*[0-9])?)[{_SPACES[:4]}]*"
    r"(?P<after>(?:[^-+0-9.,\s][^0-9]{0,19}(?:m[23])?|m[23])?)"
)
"""A number with any currency or unit, such as -$1,200 or 42.6 kg/m2."""
MOST_CODES = 12
"""Up to this many numbers, or amounts, may well be a factor's levels."""


def marks_of(cell: str) -> set[str]:
    """The decimal marks under which a cell is a number."""
    if len(cell) > _LONGEST_NUMBER:
        return set()
    return {mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)}


def has_digit(cell: str) -> bool:
    return bool(re.search("[0-9]", cell))


def tidy(text: str) -> str:
    """Text without the differences that nobody can see."""
    return unicodedata.normalize("NFC", text.strip())


def split_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def find_separator(lines: Sequence[str]) -> str:
    """The one that gives the most rows of one width. A comma loses ties: it may be a decimal."""

    def even_rows(separator: str) -> int:
        widths = Counter(len(row) for row in split_rows(lines, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    best = max("\t;,|", key=even_rows)
    return " " if even_rows(best) == 0 < even_rows(" ") else best


def find_header(rows: Rows, wanted: Collection[str], missing: Collection[str]) -> int:
    """The first row that holds the most of the wanted names, and then the most words."""
    names = {tidy(name).casefold() for name in wanted}

    def merit(position: int) -> tuple[int, int]:
        cells = [tidy(cell) for cell in rows[position]]
        found = len(names.intersection(cell.casefold() for cell in cells))
        words = [bool(cell) and cell not in missing and not marks_of(cell) for cell in cells]
        # R and pandas write no name above their row names.
        over_row_names = len(cells) > 2 and not cells[0] and all(words[1:])
        return (found if found >= min(2, len(names)) else 0), sum(words) + over_row_names

    return max(range(len(rows)), key=merit)


def marks_shown(rows: Rows, missing: Collection[str]) -> set[str]:
    """The decimal marks of the columns that can be read in only one way."""
    possible: dict[int, set[str]] = {}
    for row in rows:
        for position, cell in enumerate(map(str.strip, row)):
            if cell and cell not in missing:
                possible[position] = possible.get(position, {".", ","}) & marks_of(cell)
    return {mark for marks in possible.values() if len(marks) == 1 for mark in marks}


def settle_mark(example: str, separator: str, shown: set[str]) -> str | None:
    """The decimal mark for a column like 1.234 or 1,234, or None if the file leaves it open."""
    usual = "," if separator == ";" else "."
    if usual in example:
        return usual if usual in shown or not shown else None
    return next(iter(shown)) if len(shown) == 1 else None
