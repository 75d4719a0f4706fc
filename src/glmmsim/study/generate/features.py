"""Cheap traits of each replicate, to which a report relates failures and large discrepancies."""

import math

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.random.design_loops import tally
from glmmsim.model.batch import Batch
from glmmsim.model.coding import Coding
from glmmsim.model.columns import repeated
from glmmsim.model.families import Support
from glmmsim.study.generate.response import Effects

_MOST_COVARIATES = 3
_NAMES = {
    Support.EVENTS: ("events", "share of all-0 or all-1 clusters"),
    Support.COUNTS: ("events", "share of all-{lowest} clusters"),
    Support.CATEGORIES: ("mean category", "share of clusters all in one end category"),
}


def features_of(
    coding: Coding, batch: Batch, drawn: list[Effects], varying: set[str], rows_vary: bool
) -> dict[str, Floats]:
    """`varying` names the levels and variables that change with the replicate."""
    with np.errstate(all="ignore"):
        features = _response_features(coding, batch)
        for term, effects in zip(coding.model.terms, drawn, strict=True):
            counts = np.diff(effects.firsts)
            names = term.sd_names if term.is_series else term.effect_names
            for name, values in zip(names, effects.values, strict=False):
                squares = _sums(values * values, effects.firsts)
                squares -= _sums(values, effects.firsts) ** 2 / counts
                features[f"realised {name}"] = np.sqrt(np.maximum(squares, 0) / (counts - 1))
        if rows_vary:
            features["rows"] = np.diff(batch.starts).astype(np.float64)
        return features | _balance(coding, batch, varying)


def _response_features(coding: Coding, batch: Batch) -> dict[str, Floats]:
    model, starts = coding.model, batch.starts
    support, lowest = model.family.support, model.family.lowest
    if support not in _NAMES:
        return {"mean response": _sums(batch.response, starts) / np.diff(starts)}
    total_name, share_name = _NAMES[support]
    if model.terms and len(batch.response):
        if coding.formula.trials:
            highest = repeated(batch.trials, len(batch.response))
        else:
            top = {Support.EVENTS: 1.0, Support.COUNTS: math.inf}
            highest = np.array([top.get(support, len(model.categories) - 1.0)])
        totals, shares = np.empty((2, len(batch)))
        seen = np.zeros(batch.groups[0].max() + 1, dtype=np.int64)
        above = batch.response - lowest if lowest else batch.response
        tally(starts, above, highest, batch.groups[0], seen, totals, shares)
        totals += lowest * np.diff(starts)
    else:
        totals, shares = _sums(batch.response, starts), np.full(len(batch), np.nan)
    if support is Support.CATEGORIES:
        totals = 1 + totals / np.diff(starts)
    return {total_name: totals} | (
        {share_name.format(lowest=lowest): shares} if model.terms else {}
    )


def _balance(coding: Coding, batch: Batch, varying: set[str]) -> dict[str, Floats]:
    """The means of the first few random covariates, and how far the first two are confounded."""
    columns: dict[str, Floats] = {}
    for regressor, column in zip(coding.fixed, batch.fixed, strict=True):
        is_first_of_term = [piece.level for piece in regressor.pieces] in ([None], [1])
        if is_first_of_term and varying & regressor.variables and len(columns) < _MOST_COVARIATES:
            columns[regressor.name] = repeated(column, len(batch.response))

    def mean(values: Floats) -> Floats:
        return _sums(values, batch.starts) / np.diff(batch.starts)

    means = {name: mean(column) for name, column in columns.items()}
    features = {f"mean of {name}": values for name, values in means.items()}
    if len(columns) > 1:
        a, b = list(columns)[:2]
        ab, aa, bb = (
            mean(columns[i] * columns[j]) - means[i] * means[j] for i, j in ((a, b), (a, a), (b, b))
        )
        features[f"correlation of {a} and {b}"] = ab / np.sqrt(aa * bb)
    return features


def _sums(values: Floats, starts: Ints) -> Floats:
    sums = np.zeros(len(starts) - 1)
    filled = starts[:-1] < starts[1:]
    sums[filled] = np.add.reduceat(values, starts[:-1][filled])
    return sums
