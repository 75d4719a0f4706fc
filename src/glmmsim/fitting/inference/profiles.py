"""Profile likelihoods: refits with a parameter held, through `kernels.search.holding`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.errors import quoted
from glmmsim.fitting.fits import Fits
from glmmsim.fitting.inference.saturated import least_phi
from glmmsim.fitting.prepare.theta_layout import MappedTerm
from glmmsim.fitting.search.faces import lacks_residual
from glmmsim.fitting.search.maxima import put_maxima, take_maxima
from glmmsim.fitting.search.natural_scale import coefficient_map, covariance_holding, effect_map
from glmmsim.fitting.search.penalties import Penalty, holding_cosine, holding_curved, holding_linear
from glmmsim.fitting.search.residual_scale import residual_forms, residual_values
from glmmsim.fitting.search.saturation import is_saturated
from glmmsim.fitting.solved import Solved
from glmmsim.kernels.search.holding import LINEAR, QUADRATIC, RATIO
from glmmsim.kernels.search.optimiser import CONVERGED, Maxima

# Stiffness ρ in squared standard errors. A linear penalty can be so stiff that it holds exactly.
# A curved one would make Newton's method creep, so it is aimed off by the profile's slope.
_STRAIGHT, _CURVED = 1e8, 300.0
# A profile that needs more than the first of these is far from quadratic.
_USUAL_STEPS, _MOST_STEPS = 6, 80
# Of the signed root of the likelihood ratio. One more Newton step then squares the error.
_CLOSE_ENOUGH = 1e-4
# Each sampled refit has its own proposal, and so a little noise of its own.
_CLOSE_IF_SAMPLED = 5e-3
_LEAST_INFORMATION = 0.1
# A profile never falls to the cut-off if it has not, this many SEs and standardised units out.
_ENDLESS = 300.0
# Nor if it has not where the rows' scatter is a thousandth of its estimate: digits run out there.
_NO_SCATTER = np.log(1000.0)
# An outcome beside the optimiser's: no sharp maximum, but two starts end this close in height.
_LEVEL, _SAME_HEIGHT = -1, 1e-5

_Marks: TypeAlias = tuple[Floats, Floats, Floats, float]
"""The estimate, the furthest value known to be inside, the aim and the bound."""


def _refit(
    solved: Solved,
    rows: Ints,
    known: Floats,
    penalty: Penalty,
    guess: tuple[Floats, Floats] | None = None,
) -> Maxima:
    """Climb from `known`, or from a `guess` at the maximum and its information.

    A profile needs only the height of a maximum. On a level ridge, or where rounding hides the
    gradient, the optimiser cannot vouch for that, but a second climb to the same height can.
    """
    found = _climb(solved, rows, guess[0] if guess else known, penalty, guess[1] if guess else None)
    for shrinkage in (0.98, 0.95):
        failed = np.flatnonzero(~_is_sound(found))
        if not len(failed):
            break
        start = np.where(np.isnan(found.value[:, None]), known, shrinkage * found.theta)[failed]
        other = _climb(solved, rows[failed], start, penalty.take(failed), None)
        gain = other.value - found.value[failed]
        other.outcome[(np.abs(gain) < _SAME_HEIGHT) & (other.outcome != CONVERGED)] = _LEVEL
        better = np.isfinite(other.value) & ~(gain <= -_SAME_HEIGHT)
        put_maxima(found, failed[better], take_maxima(other, better))
    return found


def _is_sound(maxima: Maxima) -> Flags:
    return (maxima.outcome == CONVERGED) | (maxima.outcome == _LEVEL)


def _climb(
    solved: Solved, rows: Ints, start: Floats, penalty: Penalty, information: Floats | None
) -> Maxima:
    """Maximise each of `rows` of the fits again, penalised, by the function that it maximised."""
    prepared, grids = solved.prepared, np.column_stack([solved.nodes, solved.points])
    grids = grids[solved.reached][rows]
    numbers = solved.numbers[rows]
    # 0 is stationary, so a parameter that was on its boundary starts afresh.
    fresh = prepared.start[numbers]
    fresh[:, : solved.layout.coefficients] = 0.0
    start = start + fresh * (start == solved.layout.edges(start))
    found = take_maxima(solved.maxima, rows)
    for grid in np.unique(grids, axis=0).tolist():
        own = np.flatnonzero((grids == grid).all(axis=1))
        guess = None if information is None else information[own]
        approximation = solved.approximation(*grid)
        maxima = solved.likelihood.maximise(
            approximation,
            prepared.rule,
            numbers[own],
            start[own],
            guess,
            penalties=[penalty.take(own)],
            certifies=not approximation.points,
        )
        put_maxima(found, own, maxima)
    return found


def _refit_linear(
    solved: Solved, rows: Ints, theta: Floats, forms: Floats, targets: Floats
) -> tuple[Maxima, Floats]:
    """Hold `forms`·θ at `targets`, from near `theta`. Also returns the profile's slopes."""
    maxima = solved.maxima
    images = forms @ maxima.covariance[rows]
    covariance = images @ forms.transpose(0, 2, 1)
    misses = targets - (forms * theta[:, None, :]).sum(axis=2)
    start = theta + (np.linalg.solve(covariance, misses[:, :, None]) * images).sum(axis=1)
    stiffness = np.sqrt(_STRAIGHT / np.diagonal(covariance, axis1=1, axis2=2))
    scaled = forms * stiffness[:, :, None]
    penalty = holding_linear(scaled, targets * stiffness)
    information = maxima.information[rows] + scaled.transpose(0, 2, 1) @ scaled
    found = _refit(solved, rows, theta, penalty, (start, information))
    return found, stiffness**2 * ((forms * found.theta[:, None, :]).sum(axis=2) - targets)


def _coefficient_forms(solved: Solved, places: list[int]) -> tuple[Floats, Floats]:
    """a and b such that each of these coefficients is a′θ + b."""
    layout, size, auxiliary = solved.layout, solved.layout.coefficients, solved.packing.auxiliary
    forms, origin = np.zeros(solved.maxima.covariance.shape), np.zeros(solved.maxima.theta.shape)
    forms[:, :size, :size], origin[:, :size] = coefficient_map(solved.likelihood, solved.numbers)
    if auxiliary:
        forms[:, layout.modelled, layout.modelled] = auxiliary.basis[solved.numbers]
        origin[:, layout.modelled] = auxiliary.origin[solved.numbers]
    return forms[:, places], origin[:, places]


def _estimable(solved: Solved, places: list[int]) -> Ints:
    columns = np.isin(solved.layout.order, places)
    return np.flatnonzero(~solved.missing[solved.reached][:, columns].any(axis=1))


def _with_short_steps(solved: Solved) -> Solved:
    """An auxiliary coefficient at infinity has a vast variance, by which no refit could steer."""
    block, maxima = solved.layout.modelled, solved.maxima
    if block.start == block.stop:
        return solved
    information = maxima.information.copy()
    information[:, block, block] += _LEAST_INFORMATION * np.eye(block.stop - block.start)
    covariance = covariance_holding(information, maxima.free == 0)
    at_end = solved.estimates.boundary[solved.reached, None, None]
    covariance = np.where(at_end & (maxima.covariance != 0), covariance, maxima.covariance)
    return replace(solved, maxima=maxima._replace(covariance=covariance))


def loss_when_held(solved: Solved, places: list[int]) -> Floats:
    """The log likelihood lost by holding some coefficients at 0, for each of the maxima.

    `places` are in the layout's order. It is NaN unless they are finite and the refit succeeds.
    """
    solved = _with_short_steps(solved)
    rows, (forms, origin) = _estimable(solved, places), _coefficient_forms(solved, places)
    held, _ = _refit_linear(solved, rows, solved.maxima.theta[rows], forms[rows], -origin[rows])
    loss = np.full(len(solved.numbers), np.nan)
    loss[rows] = np.where(_is_sound(held), solved.maxima.value[rows] - held.value, np.nan)
    return loss


@dataclass(frozen=True)
class _Quantity:
    """The x whose profile is followed: a′θ, the root of θ′Cθ, a correlation or a cosine."""

    kind: int
    forms: Floats
    """For each fit, the row a, or the matrices C, A and B."""
    reach: tuple[float, float] = (np.inf, np.inf)
    """The distance from the estimate, down and up, that is as good as the end of its range."""
    angle: int | None = None
    """The place in θ of the angle whose cosine it is. It then counts as a RATIO."""

    @property
    def bounds(self) -> tuple[float, float]:
        return {LINEAR: (-np.inf, np.inf), QUADRATIC: (0.0, np.inf), RATIO: (-1.0, 1.0)}[self.kind]

    def at(self, rows: Ints, theta: Floats) -> Floats:
        if self.angle is not None:
            return np.cos(theta[:, self.angle])
        if self.kind == LINEAR:
            return (self.forms[rows, 0] * theta).sum(axis=1)
        values = (self.forms[rows] * theta[:, None, :, None] * theta[:, None, None, :]).sum(
            axis=(2, 3)
        )
        if self.kind == QUADRATIC:
            return np.sqrt(np.abs(values[:, 0]))
        return np.clip(values[:, 0] / np.sqrt(values[:, 1] * values[:, 2]), -1, 1)

    @cached_property
    def unit(self) -> Floats:
        """About how far it moves when θ moves by 1."""
        squares = (
            self.forms[:, 0] ** 2 if self.kind == LINEAR else self.forms[:, 0].diagonal(0, 1, 2)
        )
        return np.sqrt(np.abs(squares).sum(axis=1))

    def spread(self, maxima: Maxima) -> Floats:
        """Roughly its standard error, on a boundary too."""
        if self.kind == RATIO:
            return np.full(len(maxima.theta), 0.1)
        if self.kind == LINEAR:
            return np.sqrt((self.forms @ maxima.covariance * self.forms).sum(axis=(1, 2)))
        information = np.abs(np.diagonal(maxima.information, axis1=1, axis2=2))
        weights = np.diagonal(self.forms[:, 0], axis1=1, axis2=2)
        return np.sqrt((weights / np.maximum(information, 1.0)).sum(axis=1))


def _among_residuals(solved: Solved, place: int) -> int | None:
    block = solved.layout.predictors.get("residual")
    return place - block.start if block and place >= block.start else None


def _quantity(solved: Solved, place: int) -> _Quantity:
    likelihood = solved.likelihood
    layout, count = likelihood.layout, len(solved.numbers)
    size, position = layout.size, place - layout.coefficients
    if position < 0 or layout.modelled.start <= place < layout.modelled.stop:
        return _Quantity(LINEAR, _coefficient_forms(solved, [place])[0])
    if (own := _among_residuals(solved, place)) is not None:
        form = np.tile(residual_forms(layout)[own], (count, 1, 1))
        upward = np.inf if own < len(layout.model.visit_sds) else _NO_SCATTER
        return _Quantity(LINEAR, form, (_NO_SCATTER, upward))
    forms = np.zeros((count, 3, size, size))
    if (dispersion := layout.model.one_dispersion) and place == layout.phi:
        forms[:, 0, place, place] = 1.0
        if dispersion.can_vanish:
            return _Quantity(QUADRATIC, forms)
        silent = 2 * _NO_SCATTER / abs(dispersion.power)
        reach = (np.inf, silent) if dispersion.power < 0 else (silent, np.inf)
        return _Quantity(LINEAR, forms[:, :1, place], reach)
    mixing = effect_map(likelihood, solved.numbers)[:, :, layout.entries[:, 0]]
    same_column = layout.entries[:, 1, None] == layout.entries[:, 1]
    sds = len(layout.sd_rows)
    is_sd = position < sds
    i, j = layout.sd_rows[[position] * 2] if is_sd else layout.pairs[position - sds]
    for which, (a, b) in enumerate([(i, j), (i, i), (j, j)]):
        outer = mixing[:, a, :, None] * mixing[:, b, None, :] * same_column
        forms[:, which, layout.covariances, layout.covariances] = (
            outer + outer.transpose(0, 2, 1)
        ) / 2
    return _Quantity(QUADRATIC if is_sd else RATIO, forms)


def _mapped_limits(solved: Solved, term: MappedTerm, place: int, critical: float) -> Floats:
    """Follow the term's own parameter in θ, which rises and falls with the model's."""
    layout, rows = solved.layout, _estimable(solved, [place])
    limits, sds = np.full((2, len(solved.numbers)), np.nan), layout.places_of(term)[0].tolist()
    effect = sds.index(place) if place in sds else 0
    forms, own = np.zeros((len(solved.numbers), 3, layout.size, layout.size)), term.scales.start
    forms[:, 0, own + effect, own + effect] = 1.0
    quantity = _Quantity(QUADRATIC, forms)
    if place not in sds:
        # An SD of 0 goes with any correlation.
        vanishes = term.is_idle(solved.maxima.theta[rows] == 0)
        if len(sds) == 1:
            vanishes |= _follow(solved, quantity, rows, 0, critical) == 0
        limits[:, rows[vanishes]], rows = [[-1.0], [1.0]], rows[~vanishes]
        quantity = _Quantity(RATIO, forms, angle=term.angle)
    for side in range(2):
        limits[side, rows] = _follow(solved, quantity, rows, side, critical)
    if place not in sds:
        return term.correlation(limits)
    row = term.rows.start + effect
    return effect_map(solved.likelihood, solved.numbers)[:, row, row] * limits**term.power


@np.errstate(all="ignore")
def profile_limits(solved: Solved, place: int, critical: float) -> tuple[Floats, Floats]:
    """Where the root of the likelihood ratio reaches `critical`, for each of the maxima.

    `place` is among the layout's coefficients, SDs, correlations and dispersion. A limit is the
    end of the parameter's range if the profile never falls that far, and NaN if refits fail.
    """
    for term in solved.layout.mapped:
        if place in np.append(*solved.layout.places_of(term)):
            lower, upper = _mapped_limits(solved, term, place, critical)
            return lower, upper
    solved = _with_short_steps(solved)
    likelihood, quantity = solved.likelihood, _quantity(solved, place)
    layout, rows = likelihood.layout, _estimable(solved, [place])
    limits = np.full((2, len(solved.numbers)), np.nan)
    gone, silent = lacks_residual(layout, solved.maxima.theta), int(np.argmin(quantity.reach))
    if gone.any() and (gone := gone & (place == layout.phi)).any():
        # Its log was held, and needs a standard error to set the steps.
        covariance = solved.maxima.covariance.copy()
        covariance[gone, place, place], limits[silent, gone] = 1.0, quantity.bounds[silent]
        solved = replace(solved, maxima=solved.maxima._replace(covariance=covariance))
    if (ended := is_saturated(layout, solved.maxima.theta[rows])).any() and place == layout.phi:
        limits[0, rows[ended]] = least_phi(solved, rows[ended], critical)
        limits[1, rows[ended]], rows = np.inf, rows[~ended]
    if quantity.kind == RATIO:
        # An SD of 0 goes with any correlation.
        effects = layout.pairs[place - layout.coefficients - len(layout.sd_rows)]
        pair = np.searchsorted(layout.sd_rows, effects) + layout.coefficients
        lowest = [_follow(solved, _quantity(solved, sd), rows, 0, critical) for sd in pair.tolist()]
        vanishes = (lowest[0] == 0) | (lowest[1] == 0)
        limits[:, rows[vanishes]], rows = [[-1.0], [1.0]], rows[~vanishes]
    estimates = solved.estimates.values[solved.reached, layout.order.tolist().index(place)]
    for side in range(2):
        own = rows[~gone[rows]] if side == silent else rows
        if layout.modelled.start <= place < layout.modelled.stop:
            open_ended = np.isnan(estimates[own]) | (estimates[own] == quantity.bounds[side])
            limits[side, own[open_ended]], own = quantity.bounds[side], own[~open_ended]
        limits[side, own] = _follow(solved, quantity, own, side, critical)
    if place < layout.coefficients or layout.modelled.start <= place < layout.modelled.stop:
        limits += _coefficient_forms(solved, [place])[1][:, 0]
    elif (at := _among_residuals(solved, place)) is not None:
        each = limits[:, :, None].repeat(at + 1, axis=2)
        limits = residual_values(layout, each, likelihood.packing.unit[solved.numbers])[0][..., at]
    elif (dispersion := layout.model.one_dispersion) and place == layout.phi:
        limits = dispersion.natural(limits, likelihood.packing.unit[solved.numbers])[0]
        limits = limits[::-1] if dispersion.can_vanish and dispersion.power < 0 else limits
    return limits[0], limits[1]


def why_missing(fits: Fits, parameters: Sequence[str]) -> str:
    """What to tell the user of one fit with profile limits. Empty if each estimate has both."""
    lacking = (np.isnan(fits.lower[0]) | np.isnan(fits.upper[0])) & np.isfinite(fits.estimate[0])
    if not lacking.any():
        return ""
    return (
        f"A profile limit is missing for {quoted(np.array(parameters)[lacking].tolist(), 8)}: on "
        "the way to it the refits find no maximum. The likelihood there rises without end, as when "
        "random effects can fit every row exactly, or is too extreme to compute. The data say too "
        "little for this model, so try fewer random effects."
    )


def _follow(solved: Solved, quantity: _Quantity, rows: Ints, side: int, critical: float) -> Floats:
    """Newton's method on the root of the likelihood ratio, in distances from the estimate.

    Each refit starts from the furthest point known to be `inside` the interval. `outside` is the
    nearest that seemed not to be, when the inside had got as far as `anchor`.
    """
    sign, bound, reach = 2 * side - 1, quantity.bounds[side], quantity.reach[side]
    live, theta = np.arange(len(rows)), solved.maxima.theta[rows]
    centre, spread = quantity.at(rows, theta), quantity.spread(solved.maxima)[rows]
    inside, anchor, slope = np.zeros((3, len(rows)))
    outside, distance = np.full(len(rows), np.inf), critical * spread
    going = np.abs(bound - centre) > 1e-9 * spread
    limits = np.where(going, np.nan, bound)
    for step in range(_MOST_STEPS):
        fixed: tuple[Any, ...] = live, rows, centre, spread
        live, rows, centre, spread = (a[going] for a in fixed)
        moving = theta, inside, outside, anchor, slope, distance.clip(max=1.01 * reach)
        theta, inside, outside, anchor, slope, distance = (a[going] for a in moving)
        if not len(live):
            break
        marks = centre, centre + sign * inside, centre + sign * distance, bound
        starts = [theta]
        for term in solved.layout.mapped:
            # Away from the estimate, a correlation of the other sign can be higher.
            if term.angle != quantity.angle:
                starts.append(theta.copy())
                starts[-1][:, term.angle] = np.pi - theta[:, term.angle]
        if step >= _USUAL_STEPS:
            starts += [solved.maxima.theta[rows], solved.prepared.start[solved.numbers[rows]]]
        held, height, slope = _highest(solved, quantity, rows, starts, marks, slope)
        room = np.abs(bound - centre)
        value, sound = quantity.at(rows, held.theta), _is_sound(held)
        reached = sign * (value - centre)
        root = np.sqrt(2 * np.maximum(solved.maxima.value[rows] - height, 0))
        rate = -sign * slope * (2 * value if quantity.kind == QUADRATIC else 1) / root
        # A linear penalty is so stiff that only a sharp maximum shows the slope.
        sloped = held.outcome == CONVERGED if quantity.kind == LINEAR else sound
        newton = np.where(sloped, reached + (critical - root) / rate, np.nan)

        # Any point this high shows that its value is inside, whether or not it is a maximum.
        within = root < critical
        theta = np.where(within[:, None], held.theta, theta)
        inside = np.where(within, np.fmax(inside, reached), inside)
        beyond = np.where(sound, reached, np.minimum(distance, room))
        outside = np.where(within, outside, np.fmin(outside, beyond))
        outside[within & (inside > outside * (1 - 1e-6))] = np.inf
        anchor = np.where(within, anchor, inside)
        if solved.layout.mapped and quantity.kind == QUADRATIC and side:
            # An SD held at 0 has no standard error to aim by. Far outside, the pull is too weak.
            collapsed = within & sound & (reached < distance / 10)
            outside[collapsed], newton[collapsed] = np.fmin(outside, distance)[collapsed], np.nan

        close = np.where(solved.points[solved.reached][rows], _CLOSE_IF_SAMPLED, _CLOSE_ENOUGH)
        found = sound & (np.abs(root - critical) < close)
        # Rounding may prevent that, and leave the limit pinned between two refits. But a profile
        # cannot jump: if the outer one is much too low, it has missed the maximum.
        pinned = ~within & (outside < (1 + close) * inside)
        endless = np.minimum(_ENDLESS * np.maximum(spread, quantity.unit[rows]), reach)
        ended = inside > np.minimum(room * (1 - _CLOSE_ENOUGH), endless)
        best = np.where(found & (np.abs(newton - reached) < 0.01 * reached), newton, reached)
        answered = found | (pinned & sound & (root < critical + 0.01 + 10 * close))
        limits[live[ended]] = bound
        limits[live[answered]] = np.clip(centre + sign * best, *quantity.bounds)[answered]

        furthest = np.where(np.isinf(outside), 4 * np.maximum(inside, distance), outside)
        usable = (root < 3 * critical) & (newton > inside) & (newton < furthest)
        # A low point may be a lesser maximum. It is tried again once the inside is much nearer.
        again = np.isinf(outside) | (outside - inside < 0.2 * (outside - anchor))
        following = np.where(usable, newton, np.where(again, furthest, (inside + outside) / 2))
        near = (np.abs(root - critical) < 0.5 * critical) | (np.abs(following / distance - 1) < 0.1)
        distance, slope, going = following, np.where(near, slope, 0.0), ~(found | ended | pinned)
    return limits


def _highest(
    solved: Solved,
    quantity: _Quantity,
    rows: Ints,
    starts: list[Floats],
    marks: _Marks,
    slope: Floats,
) -> tuple[Maxima, Floats, Floats]:
    """The best refit near an aim, of one from each start. Returns as `_refit_curved` does."""

    def refit(start: Floats) -> tuple[Maxima, Floats, Floats]:
        if quantity.kind != LINEAR:
            return _refit_curved(solved, quantity, rows, start, marks, slope)
        held, slopes = _refit_linear(solved, rows, start, quantity.forms[rows], marks[2][:, None])
        return held, held.value, slopes[:, 0]

    held, height, found_slope = refit(starts[0])
    for other, other_height, other_slope in map(refit, starts[1:]):
        margin = np.where(_is_sound(held) | ~_is_sound(other), _SAME_HEIGHT, -_SAME_HEIGHT)
        better = other.value > np.nan_to_num(held.value, nan=-np.inf) + margin
        put_maxima(held, better, take_maxima(other, better))
        height[better], found_slope[better] = other_height[better], other_slope[better]
    return held, height, found_slope


def _refit_curved(
    solved: Solved,
    quantity: _Quantity,
    rows: Ints,
    start: Floats,
    marks: _Marks,
    slope: Floats,
) -> tuple[Maxima, Floats, Floats]:
    """Refit near an aim. Returns the maxima, their log likelihoods and the profile's slope in c.

    An aim past the bound pulls the fit onto it.
    """
    power = 2 if quantity.kind == QUADRATIC else 1
    past = (marks[2] - marks[3]) * (marks[0] - marks[3]) <= 0
    centre, nearest, aim, bound = (np.power(mark, power) for mark in marks)
    scale = np.where(
        past, np.abs(bound - nearest), np.minimum(np.abs(aim - centre), np.abs(bound - aim))
    )
    stiffness = _CURVED / scale**2
    target = np.where(past, bound + 0.1 * (bound - nearest), aim - slope / stiffness)
    if quantity.angle is None:
        penalty = holding_curved(quantity.kind, quantity.forms[rows], target, stiffness)
    else:
        penalty = holding_cosine(quantity.angle, start.shape[1], target, stiffness)
    held = _refit(solved, rows, start, penalty)
    slack = quantity.at(rows, held.theta) ** power - target
    height = held.value + stiffness * slack**2 / 2
    return held, height, np.nan_to_num(stiffness * slack)
