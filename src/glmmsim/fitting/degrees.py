"""Degrees of freedom for t and F tests of the coefficients."""

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.designs import Designs
from glmmsim.fitting.layout import Layout
from glmmsim.fitting.methods import FittingRule
from glmmsim.fitting.scales import coefficient_map
from glmmsim.fitting.solving import Solved
from glmmsim.model.families import Support
from glmmsim.model.parameters import INTERCEPT

_STAND_STILL = FittingRule(max_iterations=0)
# The step of Satterthwaite's central differences, in standard errors.
_STEP = 1e-3


def degrees_of_freedom(solved: Solved) -> Floats:
    """A row for each converged fit, and a column for each coefficient in the layout's order."""
    likelihood = solved.solver.likelihood
    if likelihood.layout.model.family.support is Support.REAL:
        return satterthwaite(solved, coefficient_map(likelihood, solved.numbers)[0])
    stands = likelihood.packing.stands[solved.numbers, : likelihood.layout.coefficients]
    return between_within(likelihood.layout, solved.solver.designs, solved.numbers, stands)


def between_within(layout: Layout, designs: Designs, numbers: Ints, stands: Flags) -> Floats:
    """The fewest clusters among the factors that a column belongs to, less their coefficients.

    A column belongs to a factor if, inside each cluster, it is constant or a multiple of one of
    the factor's random slopes: then only differences between clusters inform its coefficient. A
    column that belongs to none has the rows less the coefficients. Aliased columns do not count.
    """
    batch = designs.batch
    own = numbers if len(designs) > 1 else np.zeros(len(numbers), dtype=np.int64)
    residual = designs.rows[own] - stands.sum(axis=1)
    df = np.repeat(residual[:, None].astype(float), layout.coefficients, axis=1)
    fewest = np.full(df.shape, np.inf)
    for number, factor in enumerate(layout.factors):
        rows = layout.effect_rows[layout.factor_starts[number] : layout.factor_starts[number + 1]]
        slopes = [row for row, name in zip(rows, factor.effects, strict=True) if name != INTERCEPT]
        belongs = np.ones(df.shape, dtype=bool)
        for position, column in enumerate(batch.fixed, layout.thresholds):
            follows = designs.follows(factor, column)
            for row in slopes:
                follows |= designs.follows(factor, column, batch.effects[row])
            belongs[:, position] = follows[own]
        clusters = designs.levels(factor)[own, None]
        chosen = belongs & (clusters < fewest)
        # Of an ordinal model's thresholds, only their common location stands for the intercept.
        spent = (belongs & stands).sum(axis=1, keepdims=True) - max(layout.thresholds - 1, 0)
        df = np.where(chosen, clusters - spent, df)
        fewest = np.where(chosen, clusters, fewest)
    return np.where(df > 0, df, np.nan)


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
        step[:, size + which] = np.clip(_STEP * se[:, which], 1e-12, _STEP)
        above, below = variances(maxima.theta + step), variances(maxima.theta - step)
        slopes[:, :, which] = (above - below) / (2 * step[:, size + which, None])
        variance = (above + below) / 2
    assert variance is not None
    # Scaling Λ and σ alike scales V by the square, which gives its slope in log σ for nothing.
    along_root = (slopes * maxima.theta[:, None, size:]).sum(axis=2)
    slopes[:, :, -1] = 2 * variance - along_root
    return 2 * variance**2 / ((slopes @ covariance) * slopes).sum(axis=2)
