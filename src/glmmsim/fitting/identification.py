"""Whether the data can show a model's parameters: before any search, and where one has ended."""

from collections.abc import Collection

import numpy as np

from glmmsim.arrays import Flags, Ints
from glmmsim.fitting.designs import Designs, variances_show
from glmmsim.fitting.fits import Status
from glmmsim.fitting.likelihood import Likelihood
from glmmsim.kernels import standardise as standard
from glmmsim.kernels.optimiser import CONVERGED, Maxima
from glmmsim.kernels.rows import FIRST_LEVELS
from glmmsim.model.families import Support
from glmmsim.model.parameters import INTERCEPT

# The likelihood is flat in an SD whose standard error, in the linear predictor, is above this.
_FLAT = 100.0
# Likewise in the log of a Gaussian or Gamma dispersion.
_VAGUE = 10.0
# Gaussian or Gamma noise is gone if a search stalls below the first, or ends below the last. Below
# the second, rounding can pass for a maximum where the effects may fit every row.
_VANISHING, _ROUNDED, _VANISHED = 2e-3, 5e-4, 1e-5


def status_of_data(
    likelihood: Likelihood, designs: Designs, assess: Collection[str] | None
) -> Ints:
    """CONVERGED for each data set whose assessed coefficients and variances can be estimated."""
    layout, packing = likelihood.layout, likelihood.packing
    size = layout.coefficients
    status = np.full(len(packing.totals), Status.CONVERGED, dtype=np.int64)
    basis = packing.basis[:, size:, size:]
    visible = packing.stands[:, size:].all(axis=1) & (packing.unit > 0)
    if designs.batch.weights is None:  # With weights, one cluster can stand for many.
        # Separated rows may have left some data sets of a shared design with a useless basis.
        own = basis[[visible.argmax()]] if len(designs) < len(basis) else basis
        visible &= variances_show(designs, layout, own)
    status[~visible] = Status.NOT_IDENTIFIED
    status[packing.totals[:, standard.TOTAL_COUNT] == 0] = Status.SEPARATION
    if packing.lost.any():
        assessed = np.zeros(layout.size, dtype=bool)
        names = layout.model.parameters
        assessed[layout.order] = [assess is None or name in assess for name in names]
        status[(packing.lost & assessed[:size]).any(axis=1)] = Status.SEPARATION
        status[~visible & packing.escape.any(axis=1)] = Status.SEPARATION
        status[(packing.aliased & assessed[:size]).any(axis=1)] = Status.NOT_IDENTIFIED
    unseen = (packing.categories[:, 1:-1] == 0).any(axis=1)
    status[unseen | (designs.rows == 0)] = Status.NOT_IDENTIFIED
    return status


def may_fit_exactly(likelihood: Likelihood, numbers: Ints) -> Flags:
    """Whether a Gaussian or Gamma model has as many coefficients and random effects as rows."""
    layout, packing = likelihood.layout, likelihood.packing
    clusters = packing.packed.sets[numbers, FIRST_LEVELS:]
    unknowns = clusters @ np.diff(layout.factor_starts) + layout.coefficients
    # All intercepts span the same constant.
    sets = [layout.model.fixed, *(factor.effects for factor in layout.factors)]
    unknowns -= max(sum(INTERCEPT in names for names in sets) - 1, 0)
    continuous = layout.model.family.support in (Support.REAL, Support.POSITIVE)
    return (unknowns >= packing.totals[numbers, standard.TOTAL_COUNT]) & continuous


@np.errstate(all="ignore")
def is_flat(likelihood: Likelihood, numbers: Ints, maxima: Maxima) -> Flags:
    """Whether a search ended on a ridge, or with the effects fitting every row exactly."""
    layout, converged = likelihood.layout, maxima.outcome == CONVERGED
    support, block = layout.model.family.support, layout.covariances
    # Each standardised effect's SD, whose SE does not depend on where a covariate has its 0.
    rows = maxima.theta[:, None, block] * (
        layout.entries[:, 0] == np.arange(layout.effects)[:, None]
    )
    spread = (rows @ maxima.covariance[:, block, block] * rows).sum(axis=2)
    flat = converged & (np.abs(spread) > _FLAT**2 * (rows * rows).sum(axis=2)).any(axis=1)
    if support in (Support.REAL, Support.POSITIVE):
        log_noise = maxima.theta[:, -1] * (1.0 if support is Support.REAL else -0.5)
        vague = maxima.covariance[:, -1, -1] > _VAGUE**2
        rounds = may_fit_exactly(likelihood, numbers)
        least = np.where(converged, np.where(rounds, _ROUNDED, _VANISHED), _VANISHING)
        flat |= (converged & vague) | (log_noise < np.log(least))
    return flat
