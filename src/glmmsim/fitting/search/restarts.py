"""Where a search may have ended at a lesser maximum, and the start that could lead higher."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.existence.unbounded import RUNAWAY_SD
from glmmsim.fitting.prepare.theta_layout import MappedTerm, ThetaLayout
from glmmsim.fitting.search.faces import lacks_residual
from glmmsim.fitting.search.likelihood import Likelihood
from glmmsim.fitting.search.natural_scale import latent_sd
from glmmsim.fitting.search.rules import Approximation
from glmmsim.fitting.search.saturation import is_saturated
from glmmsim.fitting.search.start import Start, noise_on_link
from glmmsim.kernels.data.packed import FIRST_LEVELS
from glmmsim.kernels.search.optimiser import CONVERGED, Maxima
from glmmsim.model.families import Support

# With no more rows than this, the coefficients can hide the clusters' spread from any moment.
_FEW_ROWS = 30
# A maximum is in doubt while a diagonal entry of Λ lies within this many standard errors of 0,
# unless every effect has so many effective clusters that the likelihood is concave in ΛΛ′.
_NEAR_SINGULAR, _MANY_CLUSTERS = 2.5, 32
# Rough searches: their tolerance in standard errors, and their most steps.
_ROUGHLY = 0.03, 30
# How many singular starts there are, by the number of Λ's columns that they leave alone.
_DIRECTIONS = 6, 4
# A rough end is elsewhere if ΛΛ′ differs by this share. It is then worth a full search if it is
# lower by no more than the first margin, or the second where it had fewer nodes.
_APART, _MARGINS = 0.1, (0.02, 0.3)
# A column of Λ that is 0 stays so. This much lets a search leave the boundary.
_NUDGE = 0.03
# A mapped term's parameter is clear of its boundary at this many standard errors.
_CLEAR = 4.0
# The angles of its other starts, and how often they recur with another pattern of SDs.
_ANGLES, _NEAR_ANGLES, _PATTERNS = (0.25, 1.35, 1.8, 2.9), (0.02, 1.5, 3.12), 2
# The share of its usual start that makes an SD small.
_LIFT = 0.3
_MOST_FULL_SEARCHES = 2


def thinly_seen(layout: ThetaLayout, start: Start) -> Flags:
    """For each data set and factor, whether it has few clusters for free random slopes."""
    if all(factor.is_intercept for factor in layout.factors):
        return np.zeros((len(start.theta), len(layout.factors)), dtype=bool)
    few = start.clusters < _MANY_CLUSTERS
    for term in layout.mapped:
        few[:, term.rows] = False
    return np.logical_or.reduceat(few, layout.factor_starts[:-1], 1)


def across_the_boundary(
    likelihood: Likelihood,
    own: Approximation,
    numbers: Ints,
    maxima: Maxima,
    first: Floats,
    thin: Flags,
    verifies: bool,
) -> Iterator[tuple[Ints, Floats]]:
    """Which of these maxima with random slopes may have a higher one, and where to look, in turn.

    The singular covariances form a curved surface, on which few clusters can leave several maxima.
    Rough searches start around it, and from the fit itself for comparison. `first` is the start
    that led to the fit, and `thin` is from `thinly_seen`.
    """
    layout, doubted = likelihood.layout, _in_doubt(likelihood, numbers, maxima, thin)
    if not len(rows := np.flatnonzero(doubted.any(axis=1))):
        return
    starts = _starts(layout, maxima.theta[rows], first[rows], doubted[rows])
    known = maxima.information[rows]
    guesses = _information(likelihood, numbers[rows], known, starts, doubted[rows])
    rough = replace(own, nodes=min(own.nodes, 7 if layout.effects < 3 else 3))
    everyone = np.tile(numbers[rows], len(starts))
    found = likelihood.explore(rough, _ROUGHLY, everyone, *map(np.concatenate, (starts, guesses)))

    root, shape = layout.root(found.theta), (len(starts), len(rows), -1)
    spread, gains = (root @ root.transpose(0, 2, 1)).reshape(shape), found.value.reshape(shape[:2])
    gains = gains - gains[0]
    worth = gains > np.where(_apart(spread, spread[0]), -_MARGINS[rough != own], _ROUGHLY[0] ** 2)
    # Only a method that verifies itself can tell a true maximum far out from an artefact.
    trusted = verifies & (found.outcome == CONVERGED).reshape(shape[:2]) & (gains > 0)
    worth &= trusted | ~has_run_away(layout, found.theta).reshape(shape[:2])
    while worth.any():
        best = np.where(worth, gains, -np.inf).argmax(axis=0), np.arange(len(rows))
        yield rows[worth[best]], found.theta.reshape(shape)[best][worth[best]]
        # Fewer nodes can rank two places wrongly, so each gets its own full search.
        worth &= _apart(spread, spread[best]) & (rough != own)


def at_other_correlations(
    likelihood: Likelihood, own: Approximation, numbers: Ints, maxima: Maxima, first: Floats
) -> Iterator[tuple[Ints, Floats, bool]]:
    """Which fits with mapped terms to search again, from where, and whether a tie should win.

    A correlation can have a maximum at each sign and at each end, and at an SD of 0 a search feels
    no pull towards any of them. Every fit has a rough search from the other sign, and one that is
    not sharply determined has several. Last, a term that adds nothing is given an SD of 0.
    `maxima` is read afresh each time, and `first` is the start that led to it.
    """
    layout, everyone = likelihood.layout, np.arange(len(numbers))
    for term in layout.mapped:
        vague, lowest = everyone[_is_vague(layout, term, maxima)], term.term.lowest_correlation
        positive = np.cos(maxima.theta[:, term.angle]) > math.cos(term.angle_of(0.0))
        mirrored = first.copy()
        mirrored[:, term.angle] = np.where(positive, term.angle_of(0.6 * lowest), term.first_angle)
        starts = [mirrored, *_spread_starts(layout, term, first[vague], maxima.theta[vague])]
        owners = np.concatenate([everyone, *[vague] * (len(starts) - 1)])
        guess = np.tile(np.eye(layout.size), (len(numbers), 1, 1))
        ends = likelihood.explore(own, (0.0, 0), numbers, maxima.theta, guess).value
        found = likelihood.explore(own, _ROUGHLY, numbers[owners], np.concatenate(starts), None)
        failed = (maxima.outcome != CONVERGED)[owners]
        gains = np.where(np.isnan(ends[owners]), found.value, found.value - ends[owners])
        # One that has run out of steps may yet go higher.
        least = np.where(found.outcome == CONVERGED, _ROUGHLY[0] ** 2, -_MARGINS[1])
        worth = np.isfinite(found.value) & ((gains > least) | failed)
        worth &= ~has_run_away(layout, found.theta)
        for _ in range(_MOST_FULL_SEARCHES):
            ranked = np.flatnonzero(worth)[np.argsort(-gains[worth], kind="stable")]
            best = ranked[np.unique(owners[ranked], return_index=True)[1]]
            worth[best] = False
            yield owners[best], found.theta[best], False
        vague = everyone[_is_vague(layout, term, maxima) & maxima.theta[:, term.scales].any(axis=1)]
        without = first[vague]
        without[:, term.scales] = 0.0
        yield vague, without, True


def _is_vague(layout: ThetaLayout, term: MappedTerm, maxima: Maxima) -> Flags:
    """Whether the search failed, or one of the term's parameters may be on its boundary."""
    own = slice(term.scales.start, term.angle + 1)
    distances = (maxima.theta - layout.edges(maxima.theta))[:, own]
    clear = distances**2 > _CLEAR**2 * maxima.covariance.diagonal(0, 1, 2)[:, own]
    return ~(clear.all(axis=1) & (maxima.outcome == CONVERGED)) | lacks_residual(
        layout, maxima.theta
    )


def _spread_starts(
    layout: ThetaLayout, term: MappedTerm, first: Floats, fit: Floats
) -> Iterator[Floats]:
    """Correlations across their range, with the term both larger and smaller than its rivals."""
    count, dispersion = term.scales.stop - term.scales.start, layout.model.one_dispersion
    rest = slice(layout.coefficients, None)
    # The fit itself, just off its boundaries. A small SD feels the pull of its own correlation.
    near = np.where(np.isfinite(fit).all(axis=1, keepdims=True), fit, first)
    near[:, rest] += _LIFT * ((near == 0) * first)[:, rest]
    gone = lacks_residual(layout, fit)
    near[gone, layout.auxiliary] = first[gone, layout.auxiliary]
    for angle in _NEAR_ANGLES:
        near = near.copy()
        near[:, term.angle] = angle
        yield near
    for angle in _ANGLES:
        start = first.copy()
        start[:, layout.covariances] *= np.where(layout.is_mapped, 1.0, _LIFT)
        start[:, term.angle] = angle
        if abs(math.cos(angle)) < 0.5:
            # Near independence, the term competes with the rows' own scatter.
            start[:, term.scales] *= 2 ** (1 / term.power)
            if dispersion and dispersion.can_vanish:
                start[:, layout.phi] *= _LIFT
            elif dispersion:
                start[:, layout.phi] -= 2 / dispersion.power
        yield start
    for number, angle in enumerate(_ANGLES * _PATTERNS * (count > 1)):
        start = first.copy()
        start[:, term.angle] = angle
        start[:, term.scales] *= np.random.default_rng(number).choice([_LIFT, 1.3], count)
        yield start


def _apart(covariances: Floats, other: Floats) -> Flags:
    distance, size = (np.linalg.norm(one, axis=-1) for one in (covariances - other, other))
    return distance > _APART * (size + _NUDGE**2)


def has_run_away(layout: ThetaLayout, theta: Floats) -> Flags:
    """Whether the SD is so large that an approximation's maximum there is its own artefact."""
    link_sd = math.sqrt(layout.model.family.latent_variance or math.inf)
    return latent_sd(layout, theta) > RUNAWAY_SD * link_sd


def _in_doubt(likelihood: Likelihood, numbers: Ints, maxima: Maxima, thin: Flags) -> Flags:
    """The entries of Λ that belong to a thinly seen factor, and a nearly singular one."""
    layout = likelihood.layout
    places = layout.coefficients + np.flatnonzero(layout.on_diagonal)
    near, rows = np.zeros((len(numbers), layout.effects), dtype=bool), layout.scaled_rows
    variances = maxima.covariance[:, places, places]
    near[:, rows] = maxima.theta[:, places] ** 2 <= _NEAR_SINGULAR**2 * variances
    near[:, layout.entries[layout.is_mapped, 0]] = False
    factors = np.logical_or.reduceat(near, layout.factor_starts[:-1], axis=1) & thin
    factors[(maxima.outcome != CONVERGED) | likelihood.packing.empty[numbers]] = False
    owners = np.searchsorted(layout.factor_starts, layout.entries[:, 0], "right") - 1
    return factors[:, owners] & ~layout.is_mapped


def _noise(layout: ThetaLayout, theta: Floats) -> Floats:
    """The size of an effect that matters beside a row's own variation."""
    gaussian = layout.model.family.support is Support.REAL
    return np.exp(theta[..., [layout.phi]]) if gaussian else np.ones((*theta.shape[:-1], 1))


def _starts(layout: ThetaLayout, theta: Floats, first: Floats, doubted: Flags) -> Floats:
    """The fit, then one rank less, one more, and singular covariances in evenly spread directions.

    Every other one of those is far out, with the other parameters as they began.
    """
    block, (rows, columns) = layout.covariances, layout.entries.T
    entries, noise = theta[:, block], _noise(layout, theta)
    size = np.linalg.norm(entries * doubted, axis=1, keepdims=True)
    near, far = np.maximum(size, noise / 2), 3 * np.maximum(size, noise)
    outside = first.copy()
    if layout.model.family.support is Support.REAL:
        outside[:, layout.phi] -= 0.7

    weights = np.square(entries * doubted) @ (columns[:, None] == np.arange(layout.effects))
    lightest = np.where(weights > 0, weights, np.inf).argmin(axis=1, keepdims=True)
    diagonal = np.where(layout.on_diagonal & doubted, np.abs(entries), np.inf)
    lift = np.copysign(near / 2, entries) * (diagonal == diagonal.min(axis=1, keepdims=True))
    pairs = [(theta, one) for one in (entries, entries * (columns != lightest), entries + lift)]
    depths = columns - np.array([columns[rows == row].min() for row in rows])
    within = rows - layout.factor_starts[np.searchsorted(layout.factor_starts, rows, "right") - 1]
    for kept, count in enumerate(_DIRECTIONS[: max(depths.max(), 1)]):
        for k, direction in enumerate(_directions(within.max() + 1 - kept, count)):
            root = direction[within - kept] * (depths == kept) + _NUDGE * layout.on_diagonal
            others, scale = (outside, far) if k % 2 and not kept else (theta, near)
            pairs.append((others, np.where(depths < kept, entries, scale * root)))
    starts = np.array([others for others, _ in pairs])
    starts[:, :, block] = [np.where(doubted, own, entries) for _, own in pairs]
    return starts


@cache
def _directions(dimensions: int, count: int) -> Floats:
    """Unit vectors, evenly spread in their first two coordinates and scattered in the rest."""
    angles = np.pi * (np.arange(count) + 0.25) / count
    rest = np.random.default_rng(0).normal(0, 0.7, (count, dimensions))
    vectors = np.column_stack([np.cos(angles), np.sin(angles), rest])[:, :dimensions]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _information(
    likelihood: Likelihood, numbers: Ints, known: Floats, starts: Floats, doubted: Flags
) -> Floats:
    """A guess for each start: the fit's own, but where in doubt that of effects seen exactly."""
    layout, block = likelihood.layout, likelihood.layout.covariances
    clusters = likelihood.packing.packed.sets[numbers, FIRST_LEVELS:].min(axis=1, keepdims=True)
    variance = np.square(starts[:, :, block] * doubted).sum(axis=2, keepdims=True)
    exact = 3 * clusters / np.maximum(variance, _noise(layout, starts) ** 2 / 4)
    diagonal = np.tile(np.abs(known.diagonal(0, 1, 2)), (len(starts), 1, 1))
    diagonal[:, :, block] = np.where(doubted, exact, diagonal[:, :, block])
    guesses = diagonal[..., None] * np.eye(layout.size)
    guesses[..., : block.start, : block.start] = known[:, : block.start, : block.start]
    return guesses


def second_start(
    likelihood: Likelihood, numbers: Ints, theta: Floats, scattered: Flags, rows: Ints
) -> tuple[Ints, Floats]:
    """Which of these maxima are at an SD of 0 that may hide a higher one, and where to look."""
    layout, family = likelihood.layout, likelihood.layout.model.family
    singular = (theta[:, layout.covariances][:, layout.on_diagonal] == 0).any(axis=1)
    zero = np.abs(layout.root(theta)).sum(axis=2) == 0
    hiding = (zero & (scattered | (rows[:, None] <= _FEW_ROWS))).any(axis=1)
    start = theta.copy()
    raised = zero[:, layout.entries[:, 0]] & layout.on_diagonal
    if family.support is Support.REAL:
        start[:, layout.covariances] += raised * np.exp(theta[:, [layout.phi]])
        start[:, layout.phi] -= 1.5
    else:
        start[:, layout.covariances] += raised * 2.0
    if layout.model.one_dispersion and family.support is not Support.REAL:
        absorbed = singular & (theta[:, layout.phi] != 0)
        start[absorbed] = _from_dispersion(likelihood, numbers[absorbed], theta[absorbed])
        hiding |= absorbed
    return np.flatnonzero(hiding), start[hiding]


def traded_starts(
    likelihood: Likelihood, numbers: Ints, maxima: Maxima, first: Start
) -> Iterator[tuple[Ints, Floats]]:
    """Which maxima may lose to another share of the spread between effects and dispersion.

    A density that is not concave lets the dispersion pass a whole cluster off as outlying rows.
    The starts give it some spread if it has none, then all, then little, then that of the SDs
    that may be 0.
    """
    layout, family = likelihood.layout, likelihood.layout.model.family
    dispersion = layout.model.one_dispersion
    if family.is_concave or not dispersion:
        return
    block, phi, theta = layout.covariances, layout.phi, maxima.theta
    moves, on_link = likelihood.free[numbers, phi] > 0, noise_on_link(likelihood)[numbers]
    few = (first.clusters[numbers] < _MANY_CLUSTERS).any(axis=1) | (not layout.factors)
    vanished = np.flatnonzero(few & moves & (theta[:, phi] == 0))
    raised = theta[vanished]
    raised[:, phi] = on_link[vanished] ** -0.5
    yield vanished, raised
    if first.glm is None or layout.mapped:
        return
    near = theta**2 <= _NEAR_SINGULAR**2 * maxima.covariance.diagonal(0, 1, 2)
    doubted = (near[:, block] & layout.on_diagonal).any(axis=1)
    if dispersion.can_vanish:
        doubted |= near[:, phi] | is_saturated(layout, theta)
    if not len(rows := np.flatnonzero(doubted & few & moves)):
        return
    own, faint = numbers[rows], near[rows, block]
    pooled, partly = _NUDGE * first.theta[own], theta[rows]
    pooled[:, : block.start], pooled[:, block.stop :] = np.split(first.glm[own], [block.start], 1)
    yield rows, pooled
    yield rows, _from_dispersion(likelihood, own, pooled)
    if dispersion.can_vanish:
        calm = first.theta[own]
        calm[:, phi] *= _NUDGE
        yield rows, calm
    freed = np.square(partly[:, block] * faint).sum(axis=1) / on_link[rows]
    partly[:, block] *= np.where(faint, _NUDGE, 1.0)
    with np.errstate(all="ignore"):
        partly[:, phi] = dispersion.phi_of(dispersion.noise(partly[:, phi]) + 2 * freed)[0]
    yield rows[freed > 0], partly[freed > 0]


def _from_dispersion(likelihood: Likelihood, numbers: Ints, theta: Floats) -> Floats:
    """A start that gives the effects the spread that `theta` gave to the dispersion.

    The two can stand in for each other, and with few clusters each may have its own maximum.
    """
    layout, start = likelihood.layout, theta.copy()
    dispersion = layout.model.one_dispersion
    assert dispersion
    on_link = noise_on_link(likelihood)[numbers]
    inverse_shape = (on_link * dispersion.noise(theta[:, layout.phi]))[:, None]
    # About the SD of the log of a gamma variable.
    sd = np.minimum(np.sqrt(inverse_shape * (1 + inverse_shape)), 6.0)
    level = likelihood.packing.level[numbers]
    if layout.model.family.link == "log":
        start[:, : layout.coefficients] -= np.minimum(sd / 2, 1.0) * sd * level
    start[:, layout.covariances] = sd * layout.on_diagonal / np.sqrt(layout.shares.sum())
    for term in layout.mapped:
        start[:, term.angle] = term.first_angle
    if dispersion.can_vanish:
        start[:, layout.phi] = 0.2 * np.minimum(sd[:, 0], 1.0) / np.sqrt(on_link)
    else:
        log_noise = np.minimum(dispersion.power * theta[:, layout.phi], 0.0)
        start[:, layout.phi] = (log_noise - 2.0) / dispersion.power
    return start
