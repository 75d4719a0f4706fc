"""Whether the true likelihood has a maximum. Every method gets the same answer."""

import math
from collections.abc import Collection

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.benchmark import climb_ladder
from glmmsim.fitting.designs import Designs, variances_show
from glmmsim.fitting.fits import Status
from glmmsim.fitting.likelihood import Approximation, Likelihood
from glmmsim.fitting.methods import FittingRule, Integration, Method
from glmmsim.fitting.scales import Estimates, estimates_at, latent_sd, standardised_root
from glmmsim.fitting.structures import ONE_INTERCEPT
from glmmsim.kernels import orderable, ordering
from glmmsim.kernels import standardise as standard
from glmmsim.kernels.optimiser import CONVERGED, Maxima
from glmmsim.kernels.rows import FIRST_LEVELS
from glmmsim.model.families import Support
from glmmsim.model.parameters import INTERCEPT

# The verdict must not depend on a study's convergence rule.
_PROBE = FittingRule(benchmark_tolerance=1e-4)
_ROUGH_PROBE = FittingRule(tolerance=1e-3, max_iterations=50, benchmark_tolerance=1e-4)
# In SDs of the link's own latent residual: a fit beyond the first prompts a look at the true
# likelihood, and one that stays beyond the second has run away. No data can show the third.
_SUSPECT_SD, _RUNAWAY_SD, _ABSURD_SD = 2.5, 6.0, 30.0
# A modest SD that more nodes move by less than this share is going nowhere.
_STEADY = 0.03
_SETTLED = 0.01
_PROBED_RUNGS = 6
# Shares of the runaway SD: of a column of Λ that is part of it, and of a row that it moves.
_PART, _MOVED = 0.4, 0.02
# The likelihood is flat in an SD whose standard error, in the linear predictor, is above this.
_FLAT = 100.0
# Likewise in the log of a Gaussian or Gamma dispersion.
_VAGUE = 10.0
# Gaussian or Gamma noise is gone if a search stalls below the first, or ends below the second.
_VANISHING, _VANISHED = 2e-3, 1e-5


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


def status_of_variances(
    likelihood: Likelihood, designs: Designs, numbers: Ints, start: Floats
) -> Ints:
    """For each of `numbers`: CONVERGED, unless its variances have no maximum.

    Cheap tests clear ordinary data. Only the data sets that they leave in doubt are fitted.
    """
    layout = likelihood.layout
    family = layout.model.family
    status = np.full(len(numbers), Status.CONVERGED, dtype=np.int64)
    if not layout.factors:
        return status
    if not family.latent_variance:
        clusters = likelihood.packing.packed.sets[numbers, FIRST_LEVELS:]
        unknowns = clusters @ np.diff(layout.factor_starts) + layout.coefficients
        rows = np.broadcast_to(designs.rows, len(start))[numbers]
        doubtful = (unknowns >= rows) & (family.support in (Support.REAL, Support.POSITIVE))
    else:
        pure, doubtful = _orderings(likelihood, numbers)
        status[pure] = Status.UNBOUNDED_VARIANCE
        if likelihood.structure != ONE_INTERCEPT:
            doubtful = _orderable(likelihood, numbers)
        doubtful &= ~pure
    if not doubtful.any():
        return status
    if likelihood.structure == ONE_INTERCEPT and family.latent_variance:
        unbounded = _limit_is_highest(likelihood, numbers[doubtful], start)
        status[doubtful] = np.where(unbounded, Status.UNBOUNDED_VARIANCE, Status.CONVERGED)
    else:
        status[doubtful] = probe(likelihood, numbers[doubtful], start)
    return status


def _orderings(likelihood: Likelihood, numbers: Ints) -> tuple[Flags, Flags]:
    """Whether some factor's clusters each have one outcome, and whether a direction orders them."""
    layout, packing = likelihood.layout, likelihood.packing
    pure, ordered = np.zeros((2, len(numbers)), dtype=bool)
    memory = np.empty(ordering.memory_for(packing.most_clusters, layout.coefficients))
    verdicts = np.empty(len(packing.totals), dtype=np.int64)
    for number, factor in enumerate(layout.factors):
        if INTERCEPT in factor.effects:
            ordering.find_order(packing.packed, number, verdicts, memory)
            pure |= verdicts[numbers] == ordering.PURE
            ordered |= verdicts[numbers] == ordering.ORDERED
    return pure, ordered


def _orderable(likelihood: Likelihood, numbers: Ints, roots: Floats | None = None) -> Flags:
    """Whether the effects could predict every row; or those in `roots` the rows that they move."""
    layout, packing = likelihood.layout, likelihood.packing
    least = 0.0 if roots is None else _MOVED
    roots = np.tile(np.eye(layout.effects), (len(numbers), 1, 1)) if roots is None else roots
    sizes = packing.most_slots, packing.most_clusters, layout.coefficients, layout.effects
    found, memory = np.empty(len(numbers), dtype=np.int64), np.empty(orderable.memory_for(*sizes))
    orderable.find_orderable(packing.packed, numbers, roots, least, found, memory)
    return found.astype(bool)


def _limit_is_highest(likelihood: Likelihood, numbers: Ints, start: Floats) -> Flags:
    """Whether a random intercept's likelihood at an infinite SD reaches the benchmark's maximum."""
    packing, rungs = likelihood.packing, likelihood.structure.rungs[:-2]
    absurd = _ABSURD_SD * _link_sd(likelihood)
    best = climb_ladder(
        likelihood,
        _ROUGH_PROBE,
        numbers,
        start[numbers],
        rungs,
        lambda a, b: np.minimum(a, b) > absurd,
    )
    # At a vast SD quadrature can overstate the likelihood by far more than a rung changes it. So a
    # finite maximum counts only if it has settled, and clearly beats the limit.
    settled = (best.change < _SETTLED) & (latent_sd(likelihood.layout, best.maxima.theta) < absurd)
    targets = np.where(settled, best.maxima.value - 10 * best.change - 1e-6, -1e300)
    # At an SD of 0 every rule is exact.
    origin, free = start[numbers], likelihood.free[numbers]
    origin[:, likelihood.layout.covariances] = free[:, likelihood.layout.covariances] = 0
    without = likelihood.maximise(Approximation(), _PROBE, numbers, origin, free=free)
    targets = np.fmax(targets, without.value - 1e-6)
    reaches = np.empty(len(numbers), dtype=np.int64)
    memory = np.empty(ordering.memory_for(packing.most_clusters, likelihood.layout.coefficients))
    ordering.limit_reaches(packing.packed, numbers, targets, reaches, memory)
    return reaches.astype(bool)


def probe(likelihood: Likelihood, numbers: Ints, start: Floats) -> Ints:
    """A verdict from the best approximation that is affordable, where there is no exact test.

    The variance is unbounded if more nodes leave the SD far past any that data can show, and the
    rows that it moves could all be predicted exactly.
    """
    layout, structure, link_sd = likelihood.layout, likelihood.structure, _link_sd(likelihood)

    def seen_enough(below: Floats, above: Floats) -> Flags:
        steady = (np.abs(above - below) <= _STEADY * above) & (above < _SUSPECT_SD * link_sd)
        return steady | (np.minimum(below, above) > 2 * _RUNAWAY_SD * link_sd)

    rungs = structure.rungs[:_PROBED_RUNGS] if structure.dimensions and link_sd else (1,)
    rule = _ROUGH_PROBE if len(rungs) > 1 else _PROBE
    best = climb_ladder(likelihood, rule, numbers, start[numbers], rungs, seen_enough)
    flat = is_flat(likelihood, numbers, best.maxima, estimates_at(likelihood, numbers, best.maxima))
    status = np.where(flat, Status.NOT_IDENTIFIED, Status.CONVERGED)
    if link_sd and structure != ONE_INTERCEPT:
        sd = latent_sd(layout, best.maxima.theta)
        verified = (len(rungs) > 1) & (best.change < rule.benchmark_tolerance) & ~flat
        far = np.flatnonzero((sd > _RUNAWAY_SD * link_sd) & ~verified)
        roots = standardised_root(layout, best.maxima.theta[far]) / sd[far, None, None]
        roots *= np.linalg.norm(roots, axis=1, keepdims=True) > _PART
        in_part = _orderable(likelihood, numbers[far], roots)
        status[far[in_part | _orderable(likelihood, numbers[far])]] = Status.UNBOUNDED_VARIANCE
    return status


def _link_sd(likelihood: Likelihood) -> float:
    """0 for a family whose variances cannot be unbounded."""
    return math.sqrt(likelihood.layout.model.family.latent_variance or 0.0)


def is_flat(likelihood: Likelihood, numbers: Ints, maxima: Maxima, found: Estimates) -> Flags:
    """Whether a search ended on a ridge, or with the effects fitting every row exactly."""
    layout, packing = likelihood.layout, likelihood.packing
    support, size = layout.model.family.support, layout.coefficients
    converged, se = maxima.outcome == CONVERGED, np.empty(maxima.theta.shape)
    se[:, layout.order] = found.se
    scales = packing.summary[numbers, size:, standard.SCALE] / packing.unit[numbers, None]
    flat = converged & (se[:, size : size + layout.effects] * scales > _FLAT).any(axis=1)
    if support in (Support.REAL, Support.POSITIVE):
        log_noise = maxima.theta[:, -1] * (1.0 if support is Support.REAL else -0.5)
        vague = maxima.covariance[:, -1, -1] > _VAGUE**2
        flat |= np.where(converged, vague, log_noise < np.log(_VANISHING))
        flat |= log_noise < np.log(_VANISHED)
    return flat


def is_suspect(likelihood: Likelihood, method: Method, maxima: Maxima) -> Flags:
    """Whether the probe should judge a fit: its SD is large, or it could miss vanishing noise."""
    if likelihood.layout.model.family.support is Support.POSITIVE:
        return np.full(len(maxima.theta), method.integration is Integration.GH)
    if not _link_sd(likelihood) or likelihood.structure == ONE_INTERCEPT:
        return np.zeros(len(maxima.theta), dtype=bool)
    return latent_sd(likelihood.layout, maxima.theta) > _SUSPECT_SD * _link_sd(likelihood)
