"""Linear forms in the coefficients, where the data determine only some of them."""

from collections.abc import Iterator

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.designs import Designs
from glmmsim.fitting.layout import Layout
from glmmsim.fitting.packing import INVOLVED, Packing
from glmmsim.fitting.scales import coefficient_map, estimates_at
from glmmsim.fitting.solving import Solved
from glmmsim.kernels import standardise as standard

# In the linear predictor: as good as infinite for every link.
_FAR = 40.0


def values_of(solved: Solved, forms: Floats) -> Floats:
    """a′β for each row a of `forms`, from a fit to one data set: finite, ±inf, or else NaN.

    β is in the layout's order. A form can have a value although its coefficients have none, as the
    fitted value of any row has.
    """
    packing = solved.solver.likelihood.packing
    values = forms @ _particular(solved)
    if not packing.lost.any():
        return values
    free, aliased = (_undetermined(one, forms) for one in (packing, packing.whole))
    values[free] = np.nan
    if packing.separation and (rows := free & ~aliased).any():
        size = forms.shape[1]
        distinct, which = np.unique(forms[rows], axis=0, return_inverse=True)
        standardised = distinct @ packing.whole.basis[0, :size, :size].T
        signs = packing.separation.signs(np.zeros(len(distinct), np.int64), standardised)
        values[rows] = np.where(signs == 0, np.nan, np.copysign(np.inf, signs))[which.ravel()]
    return values


def representative(solved: Solved) -> Floats:
    """Values of all parameters that give one data set's fitted distribution, in the model's order.

    Those without an estimate are one choice among many, which puts separated rows far out.
    """
    likelihood = solved.solver.likelihood
    layout, packing = likelihood.layout, likelihood.packing
    coefficients, size = _particular(solved), layout.coefficients
    if packing.separation:
        heading = packing.separation.direction[0] @ packing.whole.basis[0, :size, :size]
        every = row_forms(layout, solved.solver.designs.batch.fixed)
        forms = np.vstack([one[_undetermined(packing, one)] for one in every])
        pace, behind = np.abs(forms @ heading), np.abs(forms @ coefficients)
        moving = pace > 1e-12 * pace.max()
        coefficients += heading * ((_FAR + behind[moving]) / pace[moving]).max()
    values = estimates_at(likelihood, solved.numbers, solved.maxima).values[0]
    values[layout.order < size] = coefficients[layout.order[layout.order < size]]
    return values


def row_forms(layout: Layout, fixed: Floats) -> Iterator[Floats]:
    """The rows' x′β; or in an ordinal model, x′β less each threshold in turn."""
    if not layout.thresholds:
        yield fixed.T
    for cut in -np.eye(layout.thresholds):
        yield np.hstack([np.tile(cut, (fixed.shape[1], 1)), fixed.T])


def _particular(solved: Solved) -> Floats:
    """One of the maxima of the rows that are not separated."""
    matrix, origin = coefficient_map(solved.solver.likelihood, solved.numbers)
    return matrix[0] @ solved.maxima.theta[0, : matrix.shape[1]] + origin[0]


def _undetermined(packing: Packing, forms: Floats) -> Flags:
    size = forms.shape[1]
    vanishing = packing.basis[0, :size, :size][~packing.stands[0, :size]]
    scales = np.abs(vanishing) @ packing.summary[0, :size, standard.SIZE]
    reach = scales + np.abs(forms) @ np.abs(vanishing).T
    return (np.abs(forms @ vanishing.T) > INVOLVED * reach).any(axis=1)


def separated_rows(layout: Layout, packing: Packing, designs: Designs, numbers: Ints) -> Flags:
    """For the stacked rows of the data sets `numbers`, which `designs` holds alone."""
    batch, size, thresholds = designs.batch, layout.coefficients, layout.thresholds
    # Any one combination of the directions that the other rows leave free moves them all.
    weights = ~packing.stands[numbers, :size] * np.random.default_rng(0).uniform(1, 2, size)
    sizes = packing.whole.summary[numbers, :size, standard.SIZE]
    directions = packing.basis[numbers, :size, :size]
    weights /= np.maximum((np.abs(directions) * sizes[:, None, :]).sum(axis=2), 1e-300)
    direction = (np.minimum(weights, 1e100)[:, :, None] * directions).sum(axis=1)
    owner = np.repeat(np.arange(len(numbers)), designs.rows)
    moves = (direction[owner, thresholds:].T * batch.fixed).sum(axis=0)
    if not thresholds:
        return np.abs(moves) > INVOLVED
    cuts = np.pad(direction[:, :thresholds], ((0, 0), (1, 1)), constant_values=np.inf)
    sides = batch.response.astype(np.int64) + np.arange(2)[:, None]
    return (np.abs(moves - cuts[owner, sides]) > INVOLVED).all(axis=0)


def without_separated_rows(
    layout: Layout, packing: Packing, designs: Designs, numbers: Ints
) -> Designs:
    own = designs.only(numbers)
    kept = np.flatnonzero(~separated_rows(layout, packing, own, numbers))
    return Designs(own.batch.rows(kept, np.searchsorted(kept, own.batch.starts)))
