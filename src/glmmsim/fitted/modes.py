"""The random effects' conditional modes and SDs, given a fit's estimates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.errors import GlmmsimError
from glmmsim.fitted.single import SingleFit
from glmmsim.fitting.conditional import Rows
from glmmsim.fitting.existence.estimable import row_forms, values_of
from glmmsim.fitting.search.natural_scale import effect_map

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
    """With b = Λu, they maximise Σℓ(η + ZΛu) − u′u/2, and have the variance ΛH⁻¹Λ′ there."""
    solved, batch = fit.solved, fit.observed.batch
    layout, theta, unit = solved.layout, solved.maxima.theta, solved.packing.unit[0]
    fixed, rows = fixed_predictors(fit, batch.offset, batch.fixed), np.arange(len(batch.trials))
    eta, response = fixed[0], batch.response
    if layout.thresholds:
        # A category is an event at the threshold below it, and none at the one above.
        fixed, category = (
            np.pad(fixed, ((1, 1), (0, 0)), constant_values=np.inf),
            response.astype(int),
        )
        eta = np.concatenate([fixed[category, rows], fixed[category + 1, rows]])
        response, rows = np.repeat([1.0, 0.0], len(rows)), np.tile(rows, 2)
    # A separated row is certain, whatever its effects.
    kept = np.isfinite(eta)
    response = np.where(
        kept, response / unit, 0 if layout.model.is_hurdle else layout.model.family.lowest
    )
    batch, auxiliary = batch.rows(rows, np.array([0, len(rows)])), solved.auxiliary_coefficients
    if gaps := layout.model.gaps:
        # Each event's 1/gap is known, so one column with a coefficient of 1 gives it.
        lower, upper = np.split(np.where(kept, eta, np.nan), 2)
        columns, auxiliary = np.zeros((gaps, len(rows))), np.ones((1, gaps))
        columns[0, : len(lower)] = np.nan_to_num(1 / (lower - upper))
        batch = replace(batch, auxiliary=np.vstack([columns, batch.auxiliary]))
    found = Rows(layout, replace(batch, response=response, trials=batch.trials * kept)).at(
        np.zeros(1, dtype=np.int64),
        slice(None),
        np.where(kept, eta / unit, 0.0),
        effect_map(solved.likelihood, solved.numbers) @ layout.root(theta) / unit,
        auxiliary,
        effects=True,
    )
    if np.isnan(found.predictor).any():
        raise GlmmsimError("The search for the random effects' modes did not converge.")
    values, sds = {}, {}
    for number, factor in enumerate(layout.factors):
        own, codes = slice(*layout.factor_starts[number : number + 2]), batch.groups[factor.term]
        any_row = np.zeros(codes.max() + 1, dtype=np.int64)
        any_row[codes] = np.arange(len(codes))
        values[factor.name] = unit * found.modes[own, any_row].T
        sds[factor.name] = unit * np.sqrt(np.abs(found.variances[own, any_row].T))
    scores, information = (np.bincount(rows, one) for one in (found.scores, found.information))
    return Modes(values, sds, scores / unit, information / unit**2)
