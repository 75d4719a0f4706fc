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
        return self.follows(inner, self.batch.groups[outer.term])


def variances_show(designs: Designs, layout: Layout, basis: Floats) -> Flags:
    """Whether different covariance parameters give the data different distributions.

    `basis` standardises each design's random-effect columns.
    """
    shown = np.ones(len(designs), dtype=bool)
    for number, factor in enumerate(layout.factors):
        sizes = designs.by_cluster(factor, designs.batch.trials)
        shown &= np.count_nonzero(sizes, axis=1) > 1
        if not factor.is_intercept:
            shown &= _covariances_show(designs, layout, number, basis)
        elif layout.model.family.support not in (Support.COUNTS, Support.POSITIVE):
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
