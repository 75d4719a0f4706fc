"""Degrees of freedom for t and F tests of the coefficients."""

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.designs import Designs
from glmmsim.fitting.estimable import without_separated_rows
from glmmsim.fitting.layout import Layout
from glmmsim.fitting.methods import FittingRule
from glmmsim.fitting.packing import Packing
from glmmsim.fitting.scales import coefficient_map
from glmmsim.fitting.solving import Solved
from glmmsim.model.families import Support

_STAND_STILL = FittingRule(max_iterations=0)
# The step of Satterthwaite's central differences, in standard errors; and that of an entry of θ
# that has none.
_STEP, _HELD_STEP = 1e-3, 1e-5
# Shares of a sum of squares: what rounding leaves of a column, and of a combination of columns.
_ABSORBED, _DEPENDENT = 1e-22, 1e-13
_INVOLVED = 1e-10


def degrees_of_freedom(solved: Solved) -> Floats:
    """A row for each data set given, and a column for each coefficient in the layout's order.

    Separated rows say nothing about a finite coefficient, and count only for the infinite ones.
    """
    likelihood, designs, given = solved.solver.likelihood, solved.solver.designs, solved.given
    layout, packing = likelihood.layout, likelihood.packing
    if layout.model.family.support is Support.REAL:
        df = np.full((len(given), layout.coefficients), np.nan)
        df[solved.reached] = satterthwaite(solved, coefficient_map(likelihood, solved.numbers)[0])
        return df
    df = between_within(layout, designs, given, _ranks(layout, packing.whole, given))
    if (rows := packing.separated[given] & ~packing.empty[given]).any():
        numbers = given[rows]
        rest = without_separated_rows(layout, packing, designs, numbers)
        own = between_within(layout, rest, np.arange(len(rest)), _ranks(layout, packing, numbers))
        df[rows] = np.where(packing.lost[numbers], df[rows], own)
    return df


def _ranks(layout: Layout, packing: Packing, numbers: Ints) -> Ints:
    """Of an ordinal model's thresholds, only their common location stands for the intercept."""
    stands = packing.stands[numbers, : layout.coefficients]
    return stands[:, layout.thresholds :].sum(axis=1) + stands[:, : layout.thresholds].any(axis=1)


def between_within(
    layout: Layout, designs: Designs, numbers: Ints, ranks: Ints | None = None
) -> Floats:
    """The fewest clusters among the factors that a coefficient belongs to, less what they spend.

    A coefficient belongs to a factor if it could not be estimated were that factor's effects
    fixed: then only differences between clusters inform it. The factor spends the rank that the
    fixed effects would lose, and has only the clusters in which some effect's column is not 0. A
    coefficient that belongs to none has the rows less the rank, which is full unless told.
    """
    batch, own = designs.batch, designs.of(numbers)
    columns = batch.fixed
    if layout.thresholds:
        columns = np.vstack([np.ones(len(batch.offset)), columns])
    ranks = np.full(len(numbers), len(columns)) if ranks is None else ranks
    df = np.repeat((designs.rows[own] - ranks)[:, None].astype(float), len(columns), axis=1)
    fewest = np.full(df.shape, np.inf)
    for number in range(len(layout.factors)):
        clusters, within, belongs = (a[own] for a in _absorb(layout, designs, number, columns))
        chosen = belongs & (clusters[:, None] < fewest)
        df = np.where(chosen, (clusters - ranks + within)[:, None], df)
        fewest = np.where(chosen, clusters[:, None], fewest)
    if layout.thresholds:
        df = np.hstack([df[:, :1].repeat(layout.thresholds - 1, axis=1), df])
    return np.where(df > 0, df, np.nan)


def _absorb(
    layout: Layout, designs: Designs, number: int, columns: Floats
) -> tuple[Ints, Ints, Flags]:
    """With one factor's effects fixed: its clusters, the rank left, and the coefficients lost."""
    factor, effects = layout.factors[number], designs.batch.effects[layout.rows_of(number)]
    clusters, left = designs.clusters(factor), np.vstack([effects, columns])
    carried = np.zeros((len(designs), designs.codes), dtype=bool)
    for position, effect in enumerate(effects):
        # Gram-Schmidt inside every cluster at once.
        axis = left[position]
        square = designs.by_cluster(factor, axis * axis)
        stands = square > (_ABSORBED * designs.by_cluster(factor, effect**2) if position else 0)
        inverse = np.divide(stands, square, out=np.zeros(square.shape), where=stands)
        carried |= stands
        for column in left[position + 1 :]:
            column -= (designs.by_cluster(factor, axis * column) * inverse).ravel()[clusters] * axis
    table = designs.padded(left[len(effects) :])
    gram = table @ table.transpose(0, 2, 1)
    squares, whole = gram.diagonal(0, 1, 2), designs.padded(columns)
    stands = squares > _ABSORBED * np.einsum("dcr,dcr->dc", whole, whole)
    scale = stands / np.sqrt(np.maximum(squares, 1e-300))
    sizes, axes = np.linalg.eigh(gram * scale[:, :, None] * scale[:, None, :])
    lost = (np.square(axes) * (sizes < _DEPENDENT)[:, None, :]).sum(axis=2) > _INVOLVED
    return carried.sum(axis=1), (sizes >= _DEPENDENT).sum(axis=1), lost


@np.errstate(all="ignore")
def satterthwaite(solved: Solved, contrasts: Floats) -> Floats:
    """2V²/(g′Ag) for each contrast of the standardised coefficients: shape (fits, contrasts).

    V is the contrast's variance given the variance parameters, g its gradient in them, and A their
    covariance.
    """
    likelihood, maxima, numbers = solved.solver.likelihood, solved.maxima, solved.numbers
    size = likelihood.layout.coefficients
    free = likelihood.free[numbers]
    free[:, size:] = 0

    def variances(theta: Floats) -> Floats:
        given = likelihood.maximise(
            solved.approximation(1), _STAND_STILL, numbers, theta, free=free
        )
        return ((contrasts @ given.covariance[:, :size, :size]) * contrasts).sum(axis=2)

    covariance = maxima.covariance[:, size:, size:]
    se = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    slopes = np.zeros((*contrasts.shape[:2], se.shape[1]))
    variance = None if likelihood.layout.factors else variances(maxima.theta)
    for which in range(se.shape[1] - 1):
        step = np.zeros(maxima.theta.shape)
        own = se[:, which]
        step[:, size + which] = np.where(own > 0, np.clip(_STEP * own, 1e-12, _STEP), _HELD_STEP)
        above, below = variances(maxima.theta + step), variances(maxima.theta - step)
        slopes[:, :, which] = (above - below) / (2 * step[:, size + which, None])
        variance = (above + below) / 2
    assert variance is not None
    # Scaling Λ and σ alike scales V by the square, which gives its slope in log σ for nothing.
    along_root = (slopes * maxima.theta[:, None, size:]).sum(axis=2)
    slopes[:, :, -1] = 2 * variance - along_root
    return 2 * variance**2 / ((slopes @ covariance) * slopes).sum(axis=2)
