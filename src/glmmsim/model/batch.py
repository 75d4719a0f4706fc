"""Many data sets for one model, as the arrays that compiled code takes."""

from dataclasses import dataclass

from glmmsim.arrays import Floats, Ints


@dataclass(frozen=True)
class Batch:
    """Data sets stacked one after another. All arrays are C-ordered, writable and finite.

    The design (`trials` to `groups`) is stacked like the response, or else is as long as one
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
    weights: Floats | None = None
    """How many times each row's cluster counts, stacked like the response. Only for a model with
    at most one grouping factor, and not Gaussian."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shares_design(self) -> bool:
        return len(self.offset) != len(self.response)
