"""Whether one model is a special case of another, judged by their columns and not their names."""

from collections.abc import Iterator

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.fitted.single import SingleFit
from glmmsim.model.groups import by_group

_NEGLIGIBLE = 1e-8


def why_not_nested(small: SingleFit, large: SingleFit) -> str:
    """Empty if `large` can reproduce every distribution of `small`. They have the same rows."""
    ours, theirs = small.model.family, large.model.family
    if ours != theirs and (ours.name not in theirs.reduces_to or ours.link != theirs.link):
        return "their families or links differ"
    inner, outer = small.observed.batch, large.observed.batch
    # An ordinal model's thresholds span the constant.
    constant = [np.ones(len(outer.offset))] * bool(large.model.categories)
    columns = np.vstack([outer.fixed, *constant])
    if not spans(columns, inner.fixed):
        return "the first has a fixed effect that the second cannot reproduce"
    same_offset = np.allclose(inner.offset, outer.offset, rtol=1e-12, atol=0)
    if not (same_offset or spans(columns, (inner.offset - outer.offset)[None])):
        return "their offsets differ"
    if small.model.is_hurdle != large.model.is_hurdle:
        return "only one has a hurdle"
    for part, ours_part, theirs_part in zip(
        ("zero", "dispersion"), _parts(small), _parts(large), strict=True
    ):
        if len(ours_part) and not (len(theirs_part) and spans(theirs_part, ours_part)):
            return f"the second lacks a term of the first's `{part}`"
    for group, clusters, effects in _blocks(small):
        if not any(
            _same_clusters(clusters, others) and spans(wider, effects)
            for _, others, wider in _blocks(large)
        ):
            return f"the second lacks a random effect or a correlation of {group!r}"
    return ""


def _parts(fit: SingleFit) -> tuple[Floats, Floats]:
    """The columns of `zero` and of `dispersion`."""
    model, columns = fit.model, fit.observed.batch.auxiliary
    zero, rest = np.split(columns, [len(model.zero)])
    return zero, np.ones((1, columns.shape[1])) if model.one_dispersion else rest[
        : len(model.dispersion)
    ]


def spans(columns: Floats, others: Floats) -> bool:
    """Whether each row of `others` is a combination of the rows of `columns`."""
    columns, others = (_unit(matrix).T for matrix in (columns, others))
    left = others - columns @ np.linalg.lstsq(columns, others)[0]
    return bool((np.linalg.norm(left, axis=0) < _NEGLIGIBLE).all())


def _unit(matrix: Floats) -> Floats:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-300)


def _blocks(fit: SingleFit) -> Iterator[tuple[str, Ints, Floats]]:
    """Each set of effects that has a free covariance matrix, with its clusters."""
    batch, first = fit.observed.batch, 0
    for term, clusters in zip(fit.model.terms, batch.groups, strict=True):
        effects = batch.effects[first : first + len(term.effects)]
        first += len(term.effects)
        for block in term.covariance.blocks(len(effects)):
            yield term.group, clusters, effects[block]


def _same_clusters(ours: Ints, theirs: Ints) -> bool:
    return bool(ours.max() == theirs.max()) and by_group(theirs, ours) is not None
