"""Whether the true likelihood has a maximum. Every method gets the same answer."""

from collections.abc import Collection

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.benchmark import climb_ladder
from glmmsim.fitting.designs import Designs, variances_show
from glmmsim.fitting.fits import Status
from glmmsim.fitting.likelihood import Approximation, Likelihood
from glmmsim.fitting.methods import FittingRule
from glmmsim.fitting.scales import latent_sd
from glmmsim.kernels import ordering
from glmmsim.kernels import standardise as standard
from glmmsim.kernels.optimiser import CONVERGED
from glmmsim.model.parameters import INTERCEPT

# The verdict must not depend on a study's convergence rule.
_PROBE = FittingRule(max_iterations=100, benchmark_tolerance=1e-4)
# In SDs of the link's own latent residual: a fit beyond the first prompts a look at the true
# likelihood, and one that stays beyond the second has run away.
SUSPECT_SD, _RUNAWAY_SD = 2.5, 6.0


def status_of_data(
    likelihood: Likelihood, designs: Designs, assess: Collection[str] | None
) -> Ints:
    """CONVERGED for each data set whose assessed coefficients and variances can be estimated."""
    layout, packing = likelihood.layout, likelihood.packing
    size = layout.coefficients
    assessed = np.zeros(layout.size, dtype=bool)
    assessed[layout.order] = [assess is None or name in assess for name in layout.model.parameters]
    status = np.full(len(packing.totals), Status.CONVERGED, dtype=np.int64)
    basis = packing.basis[:, size:, size:]
    visible = packing.stands[:, size:].all(axis=1) & (packing.unit > 0)
    if designs.batch.weights is None:  # With weights, one cluster can stand for many.
        # Separated rows may have left some data sets of a shared design with a useless basis.
        own = basis[[visible.argmax()]] if len(designs) < len(basis) else basis
        visible &= variances_show(designs, layout, own)
    status[~visible] = Status.NOT_IDENTIFIED
    emptied = packing.totals[:, standard.TOTAL_COUNT] == 0
    separated = (packing.lost & assessed[:size]).any(axis=1) | (
        ~visible & packing.escape.any(axis=1)
    )
    status[separated | emptied] = Status.SEPARATION
    aliased = (packing.aliased & assessed[:size]).any(axis=1) | (designs.rows == 0)
    status[aliased | (packing.categories[:, 1:-1] == 0).any(axis=1)] = Status.NOT_IDENTIFIED
    return status


def unbounded_variance(likelihood: Likelihood, numbers: Ints, start: Floats) -> Flags:
    """For each of `numbers`: whether the likelihood is highest at an infinite intercept SD."""
    layout, packing = likelihood.layout, likelihood.packing
    unbounded, ordered = np.zeros((2, len(numbers)), dtype=bool)
    if not layout.model.family.latent_variance:
        return unbounded
    memory = np.empty(ordering.memory_for(packing.most_clusters, layout.coefficients))
    verdicts = np.empty(len(packing.totals), dtype=np.int64)
    for number, factor in enumerate(layout.factors):
        if INTERCEPT in factor.effects:
            ordering.find_order(packing.packed, number, verdicts, memory)
            unbounded |= verdicts[numbers] == ordering.PURE
            ordered |= verdicts[numbers] == ordering.ORDERED
    ordered &= ~unbounded
    if not ordered.any():
        return unbounded
    doubtful = numbers[ordered]
    if likelihood.structure.kernel != "intercept":
        unbounded[ordered] = runs_away(likelihood, doubtful, start)
        return unbounded
    best = climb_ladder(likelihood, _PROBE, doubtful, start[doubtful])
    # A finite maximum counts only if it beats the limit by more than its own uncertainty.
    found = best.maxima.outcome == CONVERGED
    targets = np.where(found, best.maxima.value - 10 * best.change - 1e-9, -1e300)
    reaches = np.empty(len(doubtful), dtype=np.int64)
    ordering.limit_reaches(packing.packed, doubtful, np.fmax(targets, -1e300), reaches, memory)
    unbounded[ordered] = reaches
    return unbounded


def runs_away(likelihood: Likelihood, numbers: Ints, start: Floats) -> Flags:
    """Whether the best approximation there is sends the SD far past any that data can show.

    With several effects the limit at infinity has no simple form, so this stands in for it.
    """
    layout = likelihood.layout
    assert layout.model.family.latent_variance
    limit = _RUNAWAY_SD * np.sqrt(layout.model.family.latent_variance)
    if likelihood.structure.dimensions is None:
        found = likelihood.maximise(Approximation(), _PROBE, numbers, start[numbers])
        return latent_sd(layout, found.theta) > limit
    best = climb_ladder(likelihood, _PROBE, numbers, start[numbers], limit)
    return (latent_sd(layout, best.maxima.theta) > limit) & ~(
        best.change < _PROBE.benchmark_tolerance
    )
