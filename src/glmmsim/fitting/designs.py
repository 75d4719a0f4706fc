"""What the designs of a batch show before any response is read: nesting, and identification."""

from functools import cached_property

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.layout import Factor, Layout
from glmmsim.model.batch import Batch
from glmmsim.model.families import Support
from glmmsim.model.parameters import INTERCEPT

# The smallest eigenvalue of a Gram matrix with a unit diagonal that still counts as positive.
_INDEPENDENT = 1e-10
_END_ROWS, _WORTH_SAMPLING = 32, 20_000


class Designs:
    """A batch's designs. Each answer has one entry, if they are shared, or one for each."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.starts = batch.starts[:2] if batch.shares_design else batch.starts
        self.rows = np.diff(self.starts)
        self.codes = int(batch.groups.max(initial=0)) + 1
        self._clusters: dict[int, Ints] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, numbers: Ints) -> "Designs":
        """Some data sets of a batch that does not share its design."""
        rows = np.flatnonzero(np.repeat(np.isin(np.arange(len(self)), numbers), self.rows))
        return self._of_rows(rows, np.concatenate([[0], np.cumsum(self.rows[numbers])]))

    @cached_property
    def same_groups(self) -> bool:
        """Whether all data sets have their rows in the same clusters."""
        return self._repeats(self.batch.groups)

    def _repeats(self, columns: Floats | Ints) -> bool:
        rows = self.rows[0]
        if len(self) == 1 or (self.rows != rows).any():
            return len(self) == 1
        return bool((columns[..., rows:] == columns[..., :-rows]).all())

    @cached_property
    def _groupings(self) -> "Designs":
        """These designs, or the first where that says all there is about their clusters."""
        if len(self) == 1 or not (self.same_groups and self._repeats(self.batch.trials)):
            return self
        return self._of_rows(np.arange(self.rows[0]), self.starts[:2])

    @cached_property
    def sample(self) -> "Designs | None":
        """The first and last rows of each design, where that saves time.

        What a part of a design can tell apart, so can the whole; and most parts can.
        """
        if self.rows.min() < 4 * _END_ROWS or self.starts[-1] < _WORTH_SAMPLING:
            return None
        ends = np.column_stack([self.starts[:-1], self.starts[1:] - _END_ROWS])
        rows = (ends[:, :, None] + np.arange(_END_ROWS)).ravel()
        return self._of_rows(rows, np.arange(len(self) + 1) * 2 * _END_ROWS)

    def _of_rows(self, rows: Ints, starts: Ints) -> "Designs":
        whole = self.batch
        return Designs(
            Batch(
                starts,
                whole.response[rows],
                whole.trials[rows],
                whole.offset[rows],
                whole.fixed.take(rows, axis=1),
                whole.effects.take(rows, axis=1),
                whole.groups.take(rows, axis=1),
                None if whole.weights is None else whole.weights[rows],
            )
        )

    @cached_property
    def _first_code(self) -> Ints:
        return np.repeat(np.arange(len(self)) * self.codes, self.rows)

    def clusters(self, factor: Factor) -> Ints:
        """Each row's cluster, numbered across all the designs."""
        if factor.term not in self._clusters:
            own = self.batch.groups[factor.term]
            self._clusters[factor.term] = own + self._first_code if len(self) > 1 else own
        return self._clusters[factor.term]

    def by_cluster(self, factor: Factor, values: Floats | None = None) -> Floats:
        """Sums, or numbers of rows, with a row for each design and a column for each code."""
        sums = np.bincount(self.clusters(factor), values, len(self) * self.codes)
        return np.asarray(sums, dtype=float).reshape(len(self), self.codes)

    def levels(self, factor: Factor) -> Ints:
        return np.resize(np.count_nonzero(self._groupings.by_cluster(factor), axis=1), len(self))

    def sizes(self, factor: Factor) -> Floats:
        """Each cluster's trials, with one row if that serves all designs."""
        return self._groupings.by_cluster(factor, self._groupings.batch.trials)

    def by_design(self, values: Floats | Flags) -> Floats:
        sums = np.zeros(len(self))
        filled = self.rows > 0
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled], dtype=float)
        return sums

    def follows(self, factor: Factor, column: Floats | Ints, along: Floats | None = None) -> Flags:
        """Whether `column` is constant within clusters, or else a multiple of `along` in each."""
        clusters = self.clusters(factor)
        multiple = np.zeros(len(self) * self.codes, dtype=column.dtype)
        if along is None:
            multiple[clusters] = column
            return self.by_design(multiple[clusters] != column) == 0
        moving = along != 0
        multiple[clusters[moving]] = column[moving] / along[moving]
        return (
            self.by_design(np.abs(multiple[clusters] * along - column) > 1e-14 * np.abs(column))
            == 0
        )

    def nests(self, inner: Factor, outer: Factor) -> Flags:
        if self.sample is not None and not (nests := self.sample.nests(inner, outer)).any():
            return nests
        groupings = self._groupings
        return np.resize(groupings.follows(inner, groupings.batch.groups[outer.term]), len(self))


def variances_show(designs: Designs, layout: Layout, basis: Floats) -> Flags:
    """Whether different covariance parameters give the data different distributions.

    `basis` standardises each design's random-effect columns.
    """
    if (
        designs.sample is not None
        and (shown := variances_show(designs.sample, layout, basis)).all()
    ):
        return shown
    shown = np.ones(len(designs), dtype=bool)
    for number, factor in enumerate(layout.factors):
        sizes = designs.sizes(factor)
        shown &= np.count_nonzero(sizes, axis=1) > 1
        if not factor.is_intercept:
            shown &= _covariances_show(designs, layout, number, basis)
        elif layout.model.family.support is not Support.COUNTS:
            shown &= sizes.max(axis=1) > 1
        for other in layout.factors[:number]:
            if INTERCEPT in factor.effects and INTERCEPT in other.effects:
                twins = designs.nests(factor, other)
                if twins.any():
                    shown &= ~(twins & designs.nests(other, factor))
    return shown


def _covariances_show(designs: Designs, layout: Layout, number: int, basis: Floats) -> Flags:
    """Whether the matrices ∂(ZΣZ′)/∂Σₐᵦ of one factor are linearly independent.

    Their diagonals do not count for a single trial, whose mean fixes its variance. In a Gaussian
    model the residual's identity matrix joins them.
    """
    factor, support = layout.factors[number], layout.model.family.support
    first, stop = layout.factor_starts[number : number + 2]
    raw = designs.batch.effects[layout.effect_rows[first:stop]]
    z = {
        a: sum(
            np.repeat(basis[:, a, b], designs.rows) * raw[b - first]
            for b in range(a, stop)
            if basis[:, a, b].any()
        )
        for a in range(first, stop)
    }
    products = {(a, b): z[a] * z[b] for a in z for b in z if b <= a}
    trials = designs.batch.trials
    sums = {pair: designs.by_cluster(factor, trials * value) for pair, value in products.items()}
    sums |= {(b, a): value for (a, b), value in sums.items()}
    free = [(a, b) for a, b in layout.entries.tolist() if first <= a < stop]
    gaussian = support is Support.REAL
    gram = np.zeros((len(designs), len(free) + gaussian, len(free) + gaussian))
    scale = np.ones(gram.shape[:2])
    for i, (a, b) in enumerate(free):
        for j, (c, d) in enumerate(free[: i + 1]):
            gram[:, i, j] = (sums[a, c] * sums[b, d] + sums[a, d] * sums[b, c]).sum(axis=1) / 2
            scale[:, i] = gram[:, i, j]
            if support in (Support.EVENTS, Support.CATEGORIES):
                gram[:, i, j] -= designs.by_design(trials * products[a, b] * products[c, d])
        if gaussian:
            gram[:, -1, i] = sums[a, b].sum(axis=1)
    if gaussian:
        gram[:, -1, -1] = scale[:, -1] = designs.rows
    root = np.sqrt(np.maximum(scale, 1e-100))
    return np.linalg.eigvalsh(gram / root[:, :, None] / root[:, None, :])[:, 0] > _INDEPENDENT
