"""Why a fit failed, in the terms of its own data."""

import numpy as np

from glmmsim.fitting.fits import STATUS_MEANINGS, Status
from glmmsim.fitting.methods import Integration
from glmmsim.fitting.solving import Solved
from glmmsim.model.families import Support

_MOST_NAMED = 12


def cause_of(solved: Solved) -> str:
    """Sentences on the failure of a fit to a single data set; empty if it converged."""
    status = Status(solved.status[0])
    if status is Status.CONVERGED:
        return ""
    explain = {
        Status.SEPARATION: _separation,
        Status.NOT_IDENTIFIED: _not_identified,
        Status.UNBOUNDED_VARIANCE: _unbounded_variance,
        Status.UNVERIFIED: _unverified,
        Status.NUMERICAL_ERROR: _numerical_error,
    }.get(status)
    meaning = STATUS_MEANINGS[status]
    return explain(solved) if explain else f"{meaning[0].upper()}{meaning[1:]}."


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _coefficients(solved: Solved, flags: np.ndarray) -> list[str]:
    layout = solved.solver.likelihood.layout
    places = zip(layout.model.parameters, layout.order.tolist(), strict=True)
    return [name for name, place in places if place < layout.coefficients and flags[0, place]]


def _separation(solved: Solved) -> str:
    model, batch = solved.solver.likelihood.layout.model, solved.solver.designs.batch
    values = dict(zip(model.parameters, solved.estimates.values[0].tolist(), strict=True))
    names = [
        f"{name} ({values[name]:+})" if np.isinf(values[name]) else name
        for name in _coefficients(solved, solved.solver.likelihood.packing.lost)
    ]
    if not batch.response.any():
        reason = "The response has no events"
    elif model.family.support is Support.EVENTS and (batch.response == batch.trials).all():
        reason = "Every trial is an event"
    else:
        reason = "The covariates predict some outcomes exactly"
    return f"{reason}, so these coefficients have no finite estimate: {_listed(names)}."


def _not_identified(solved: Solved) -> str:
    layout, packing = solved.solver.likelihood.layout, solved.solver.likelihood.packing
    model, designs = layout.model, solved.solver.designs
    if aliased := _coefficients(solved, packing.aliased):
        if len(aliased) == 1:
            return f"The column of {aliased[0]} is 0 in every row, so it has no coefficient."
        return (
            f"These columns are aliased, as one is a combination of the rest: {_listed(aliased)}. "
            "Leave one out."
        )
    counts = zip(model.categories, packing.categories[0].tolist(), strict=True)
    if empty := [category for category, count in counts if not count]:
        return f"No response is in the category {_listed(empty)}, so its thresholds coincide."
    if not packing.unit[0]:
        return "The fixed effects fit the response exactly, so no variance is left to estimate."
    for factor in layout.factors:
        sizes = designs.by_cluster(factor, designs.batch.trials)[0]
        if np.count_nonzero(sizes) < 2:
            return f"{factor.name!r} has one cluster, which cannot show a variance."
        if sizes.max() <= 1 and model.family.support is not Support.COUNTS:
            return (
                f"Each cluster of {factor.name!r} has one observation, so its variance cannot be "
                "told from the response's own."
            )
    return (
        "These data cannot tell the variance parameters apart. Look for a random slope whose "
        "covariate does not vary within clusters, two grouping factors that are the same, a "
        "grouping factor that is also a fixed effect, or as many random effects as rows."
    )


def _unbounded_variance(solved: Solved) -> str:
    return (
        "The likelihood rises for ever with a random effect's SD: every cluster has a single "
        "outcome, or the covariates and effects put the outcomes inside each cluster in perfect "
        "order. A finite estimate from other software is an artefact of its approximation."
    )


def _numerical_error(solved: Solved) -> str:
    advice = (
        "a simpler model"
        if solved.method.integration is Integration.BENCHMARK
        else "more nodes, or 'auto'"
    )
    return (
        f"The likelihood as '{solved.method}' approximates it is flat here, or could not be raised "
        f"any further. Try {advice}."
    )


def _unverified(solved: Solved) -> str:
    nodes = solved.nodes[0]
    return (
        f"At its limit of {nodes} nodes, the benchmark's last step still changed the fit by "
        f"{solved.change[0]:.2g}. Method 'agq:{nodes}' gives that fit, without the guarantee."
    )
