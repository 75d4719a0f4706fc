"""The kinds of column that expressions read and return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Factor:
    """A categorical column. Its first level is the reference."""

    codes: Ints
    """Each row's position in `levels`, or -1 where it is missing."""
    levels: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Flags | slice) -> "Factor":
        return type(self)(self.codes[rows], self.levels)

    def codes_in(self, levels: Sequence[str]) -> Ints:
        """Each row's position in other levels, or -1 where it is not among them."""
        if levels == self.levels:
            return self.codes
        position = {level: index for index, level in enumerate(levels)}
        return np.array([position.get(level, -1) for level in self.levels] + [-1])[self.codes]

    def without_unused_levels(self) -> "Factor":
        used = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return self
        levels = tuple(self.levels[index] for index in np.flatnonzero(used))
        return type(self)(np.append(np.cumsum(used) - 1, -1)[self.codes], levels)


Column: TypeAlias = Floats | Ints | Flags | Factor
Columns: TypeAlias = Mapping[str, Column]


def label_of(value: float | np.generic) -> str:
    """A number as the name of a level: 2 and 2.0 are both "2"."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | np.integer):
        return str(value)
    number = float(value)
    return str(int(number)) if number.is_integer() and abs(number) < 1e18 else f"{number:.15g}"


def as_factor(column: Column) -> Factor:
    """A column's distinct values as levels, numbers in numerical order.

    Of several columns, each distinct row is a level.
    """
    if isinstance(column, Factor):
        return column
    if column.ndim > 1:
        points, codes = np.unique(column, axis=1, return_inverse=True)
        return Factor(codes.ravel(), tuple(f"({', '.join(map(label_of, p))})" for p in points.T))
    if column.dtype.kind == "f" and np.isnan(column).any():
        present = ~np.isnan(column)
        known = as_factor(column[present])
        codes = np.full(len(column), -1)
        codes[present] = known.codes
        return Factor(codes, known.levels)
    values, codes = distinct(column)
    labels = tuple(map(label_of, values.tolist()))
    # As in R, numbers that agree to 15 digits are one level.
    levels = tuple(dict.fromkeys(labels))
    return Factor(Factor(codes, labels).codes_in(levels), levels)


def distinct(numbers: Floats | Ints | Flags) -> tuple[np.ndarray, Ints]:
    """The sorted distinct values and each row's position among them.

    Whole numbers in a narrow range, as ids and visits are, need no sort.
    """
    if len(numbers):
        low, high = numbers.min().item(), numbers.max().item()
        if high - low <= 8 * len(numbers) + 1024 and abs(low) < 2**52:
            whole = numbers.astype(np.int64, copy=False)
            if numbers.dtype.kind != "f" or (whole == numbers).all():
                shifted = whole - int(low)
                present = np.bincount(shifted).nonzero()[0]
                position = np.empty(int(high - low) + 1, dtype=np.int64)
                position[present] = np.arange(len(present))
                return (present + int(low)).astype(numbers.dtype), position[shifted]
    return np.unique(numbers, return_inverse=True)
