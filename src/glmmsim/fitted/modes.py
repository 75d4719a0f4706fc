"""The random effects' conditional modes and SDs, given a fit's estimates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.errors import GlmmsimError
from glmmsim.fitted.elimination import eliminate
from glmmsim.fitted.single import SingleFit
from glmmsim.fitting.existence.estimable import row_forms, values_of
from glmmsim.fitting.search.likelihood import sweep_address
from glmmsim.fitting.search.natural_scale import effect_map
from glmmsim.kernels.data.packed import COUNT, FIRST_FIXED, OFFSET, RESPONSE
from glmmsim.kernels.families import derivatives
from glmmsim.kernels.runtime.lanes import WIDTH
from glmmsim.kernels.runtime.work_space import aligned, with_work_space

_MOST_STEPS = 1000
# Squared lengths of a Newton step, in conditional SDs: one that is safe to take whole, and one
# after which only rounding error is left.
_SAFE, _LAST = 1e-4, 1e-10
_UNMOVED = 1e-5


@dataclass(frozen=True)
class Grouping:
    """One grouping factor, with the effects of all of its terms."""

    name: str
    effects: tuple[str, ...]
    term: int
    """The row of `Batch.groups` that has its clusters."""
    rows: Ints
    """The rows of `Batch.effects` that its effects multiply."""
    labels: tuple[str, ...]
    root: Floats
    """Λ, such that a cluster's effects have the covariance ΛΛ′."""
    mixing: Floats
    """From the standardised effects to the model's."""
    drift: Floats
    """How the standardised covariance can change unseen. It is 0 if the data determine it."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.labels), len(self.effects)


@dataclass(frozen=True)
class Modes:
    values: dict[str, Floats]
    """By grouping factor, with a row for each cluster and a column for each effect."""
    sds: dict[str, Floats]
    scores: Floats
    """Each row's ℓ′ in the linear predictor, at the modes."""
    information: Floats
    """Each row's −ℓ″."""


def groupings_of(fit: SingleFit) -> list[Grouping]:
    """In the order of the formula."""
    likelihood = fit.solved.likelihood
    layout = likelihood.layout
    mixing = effect_map(likelihood, fit.solved.numbers)
    root = (mixing @ layout.root(fit.solved.maxima.theta))[0]
    restricted = fit.solved.method.estimator.restricted
    ridges, groupings = likelihood.ridges.get(restricted), []
    drift = ridges.drift(0) if ridges else np.zeros(root.shape)
    for number, factor in enumerate(layout.factors):
        own = slice(*layout.factor_starts[number : number + 2])
        rows, labels = layout.effect_rows[own], fit.observed.cluster_labels[factor.term]
        blocks = (matrix[own, own] for matrix in (root, mixing[0], drift))
        groupings.append(Grouping(factor.name, factor.effects, factor.term, rows, labels, *blocks))
    return sorted(groupings, key=lambda grouping: grouping.term)


def undetermined(
    fit: SingleFit, targets: Iterable[tuple[Grouping, Floats, Ints]], averages: bool
) -> Flags:
    """Which sums Σ t′b, with columns t and a cluster's code for each factor, drift along a ridge.

    A cluster's modes are ΣZ′ℓ′, and the rows' scores ℓ′ do not change along it. For a negative code
    the effects are 0, and only with `averages` does their variance t′Σt matter.
    """
    batch, mode, variance, reach, size = fit.observed.batch, 0.0, 0.0, 0.0, 0.0
    for grouping, columns, codes in targets:
        t, own = (grouping.mixing.T @ z for z in (columns, batch.effects[grouping.rows]))
        seen, image = codes >= 0, grouping.drift @ t
        if seen.any():
            terms, clusters = own * fit.modes.scores, batch.groups[grouping.term]
            sums = np.array([np.bincount(clusters, term) for term in terms])
            sizes = np.bincount(clusters, np.linalg.norm(terms, axis=0))
            mode += seen * (image * sums[:, codes * seen]).sum(axis=0)
            reach += seen * np.linalg.norm(t, axis=0) * sizes[codes * seen]
        variance += (~seen & averages) * (image * t).sum(axis=0)
        size += np.square(t).sum(axis=0)
    return np.asarray((np.abs(mode) > _UNMOVED * reach) | (np.abs(variance) > _UNMOVED * size))


def fixed_predictors(fit: SingleFit, offset: Floats, fixed: Floats) -> Floats:
    """offset + x′β, less each threshold in turn if there are any: shape (thresholds or 1, rows).

    It is infinite for a separated row, and NaN where the data do not determine it.
    """
    layout = fit.solved.layout
    return offset + np.array([values_of(fit.solved, one) for one in row_forms(layout, fixed)])


def conditional_modes(fit: SingleFit) -> Modes:
    """With b = Λu, maximise Σℓ(η + ZΛu) − u′u/2 by Newton's method. It is concave in u.

    The conditional variance of b is ΛH⁻¹Λ′, where H = I + Λ′Z′diag(−ℓ″)ZΛ at the maximum.
    """
    density = _Density(fit)
    value, scores, information = density.at(np.zeros(fit.observed.rows))
    groupings = sorted(groupings_of(fit), key=lambda grouping: -len(grouping.labels))
    if not groupings:
        return Modes({}, {}, scores, information)
    shapes = [grouping.shape for grouping in groupings]
    loads = sparse.hstack([_loads(fit, grouping) for grouping in groupings], format="csr")
    transposed, u = loads.T.tocsr(), np.zeros(loads.shape[1])
    length = math.inf
    for _ in range(_MOST_STEPS):
        weighted = transposed @ (sparse.diags_array(information) @ loads)
        curvature = eliminate(weighted + sparse.eye_array(len(u), format="csr"), shapes)
        if length < _LAST:
            break
        gradient = transposed @ scores - u
        step, before = curvature.solve(gradient), value
        length = step @ gradient
        while True:
            value, scores, information = density.at(loads @ (u + step))
            if not step @ gradient > _SAFE or (value - before).sum() > step @ (u + step / 2):
                break
            step /= 2
        u += step
    if not length < _SAFE:
        raise GlmmsimError("The search for the random effects' modes did not converge.")

    blocks = [sparse.kron(sparse.eye_array(len(one.labels)), one.root) for one in groupings]
    root = sparse.csr_array(sparse.block_diag(blocks))
    ends = np.cumsum([clusters * width for clusters, width in shapes])

    def by_factor(stacked: Floats) -> dict[str, Floats]:
        parts = zip(groupings, np.split(stacked, ends[:-1]), strict=True)
        return {grouping.name: part.reshape(grouping.shape) for grouping, part in parts}

    sds = np.sqrt(curvature.variances(root))
    return Modes(by_factor(root @ u), by_factor(sds), scores, information)


def _loads(fit: SingleFit, grouping: Grouping) -> sparse.csr_array:
    """One factor's columns of ZΛ."""
    batch, (clusters, width) = fit.observed.batch, grouping.shape
    values = batch.effects[grouping.rows].T @ grouping.root
    columns = batch.groups[grouping.term][:, None] * width + np.arange(width)
    parts = values.ravel(), columns.ravel(), np.arange(len(values) + 1) * width
    return sparse.csr_array(parts, shape=(len(values), clusters * width))


class _Density:
    """The fitted density of each row, as a function of what the effects add to its predictor."""

    def __init__(self, fit: SingleFit) -> None:
        family, batch = fit.model.family, fit.observed.batch
        self._sweep, self._phi = sweep_address(family), 0.0
        if family.dispersion:
            unit = fit.solved.packing.unit[0]
            self._phi = float(fit.solved.maxima.theta[0, -1] + math.log(unit))
        fixed = fixed_predictors(fit, batch.offset, batch.fixed)
        parts = [(batch.response - family.lowest, batch.trials, fixed[0])]
        if fit.model.thresholds:
            # A category is an event at the threshold below it, and none at the one above.
            fixed = np.pad(fixed, ((1, 1), (0, 0)), constant_values=np.inf)
            category, rows = batch.response.astype(np.int64), np.arange(len(batch.trials))
            ones = batch.trials
            parts = [
                (ones, ones, fixed[category, rows]),
                (0 * ones, ones, fixed[category + 1, rows]),
            ]
        # A separated row is certain, whatever its effects.
        self._parts = [
            [np.where(np.isfinite(part[2]), values, 0.0) for values in part] for part in parts
        ]

    def at(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """ℓ up to a constant, ℓ′ and −ℓ″."""
        slots = -(-len(eta) // WIDTH)
        rows, found = (aligned(slots * n * WIDTH).reshape(slots, n, -1) for n in (FIRST_FIXED, 3))
        total = np.zeros(found.shape)
        for response, count, fixed in self._parts:
            for column, values in ((RESPONSE, response), (COUNT, count), (OFFSET, fixed + eta)):
                rows[:, column] = np.pad(values, (0, -len(eta) % WIDTH)).reshape(slots, WIDTH)
            with_work_space(derivatives.row_derivatives, self._sweep, rows, self._phi, found)
            total += found
        value, first, second = total.transpose(1, 0, 2).reshape(3, -1)[:, : len(eta)]
        return value, first, -second
