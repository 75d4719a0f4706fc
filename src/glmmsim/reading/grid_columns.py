"""One column of a grid, before its type is known, with what tells its rows of data from others."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from glmmsim.arrays import Floats, Ints
from glmmsim.reading.cells import Cells, Notation, holds_numbers, numbers_among
from glmmsim.reading.sniffing import has_digit

SAMPLE = 2000
# Sums and squares of larger numbers would overflow.
_LARGEST = 1e150


@dataclass(frozen=True)
class GridColumn:
    cells: Cells
    """Null where a value is missing."""
    notation: Notation
    is_used: bool
    is_label: bool

    def at(self, rows: Ints) -> "GridColumn":
        stored = self.notation.stored
        notation = self.notation._replace(stored=None if stored is None else stored[rows])
        return replace(self, cells=self.cells.take(rows), notation=notation)

    def cell(self, row: int) -> str | None:
        return self.cells[int(row)].as_py()

    def is_unique(self, cell: str) -> bool:
        return all(
            pc.sum(pc.equal(part, cell), min_count=0).as_py() <= 1
            for part in (self.cells[-SAMPLE:], self.cells)
        )

    @cached_property
    def is_numeric(self) -> bool:
        return holds_numbers(self.cells)

    @property
    def is_amount(self) -> bool:
        return self.is_numeric and not self.is_label

    @cached_property
    def numbers(self) -> Floats:
        """NaN for a word or a blank."""
        numbers = numbers_among(self.cells, self.notation)
        return np.where(np.abs(numbers) < _LARGEST, numbers, np.nan)

    @cached_property
    def sample(self) -> Floats:
        """Sorted."""
        numbers = self.numbers[:: 1 + len(self.cells) // SAMPLE]
        return np.sort(numbers[~np.isnan(numbers)])

    @cached_property
    def step(self) -> float:
        """The last digit to which most of its numbers are written."""
        steps = np.sort(last_digits(self.sample))
        return float(steps[len(steps) // 2]) if len(steps) else 1.0

    @cached_property
    def labels_repeat(self) -> bool:
        counts = pc.value_counts(self.cells[:SAMPLE]).field("counts").to_numpy()
        return bool(4 * (counts == 1).sum() <= counts.sum())

    @cached_property
    def labels_are_numbered(self) -> bool:
        first = self.cells[:50].drop_null().to_pylist()
        return 4 * sum(map(has_digit, first)) > 3 * len(first)


def last_digits(values: Floats) -> Floats:
    """The place of each number's last decimal, from 1 down to 1e-9."""
    scaled = values[:, None] * 10.0 ** np.arange(9)
    is_whole = np.abs(scaled - np.rint(scaled)) <= 1e-13 * np.abs(scaled)
    return 10.0 ** -np.where(is_whole.any(axis=1), is_whole.argmax(axis=1), 9)
