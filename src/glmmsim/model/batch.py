"""Many data sets for one model, as the arrays that compiled code takes."""

from dataclasses import dataclass

import numpy as np

from glmmsim.arrays import Floats, Ints


@dataclass(frozen=True)
class Batch:
    """Data sets stacked one after another. All arrays are C-ordered, writable and finite.

    The design (`trials` to `auxiliary`) is stacked like the response, or else is as long as one
    data set and serves them all. Rows may come in any order, and a data set may have none.
    """

    starts: Ints
    """Data set r is rows `starts[r]:starts[r + 1]`."""
    response: Floats
    """Events for a binomial model; the category's position, from 0, for an ordinal one."""
    trials: Floats
    """1 outside the binomial family."""
    offset: Floats
    fixed: Floats
    """One row for each of `Model.fixed`: shape (fixed effects, rows)."""
    effects: Floats
    """The random terms' columns, term after term: shape (effects, rows)."""
    groups: Ints
    """Each term's cluster: shape (terms, rows). Small codes from 0, which may have gaps."""
    auxiliary: Floats
    """A row for each of `Model.zero` and `Model.dispersion`, any `Model.residual_rows`, and then
    any weights of the rows."""
    weights: Floats | None = None
    """How many times each row's cluster counts, stacked like the response. Only for a model with
    at most one grouping factor, whose family sums responses."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shares_design(self) -> bool:
        return len(self.offset) != len(self.response)

    def rows(self, index: Ints, starts: Ints) -> "Batch":
        """Some rows of the stack, divided into data sets anew. Each has its own design."""
        own = index % len(self.offset) if self.shares_design else index
        return Batch(
            starts,
            self.response[index],
            self.trials[own],
            self.offset[own],
            self.fixed.take(own, axis=1),
            self.effects.take(own, axis=1),
            self.groups.take(own, axis=1),
            self.auxiliary.take(own, axis=1),
            None if self.weights is None else self.weights[index],
        )

    def rows_of(self, numbers: Ints) -> tuple[Ints, Ints]:
        """Where some of the data sets have their rows, and the `starts` of those alone."""
        sizes = np.diff(self.starts)[numbers]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        return np.arange(starts[-1]) + np.repeat(self.starts[numbers] - starts[:-1], sizes), starts

    def take(self, numbers: Ints) -> "Batch":
        """Some of the data sets, each with its own design."""
        return self.rows(*self.rows_of(numbers))
