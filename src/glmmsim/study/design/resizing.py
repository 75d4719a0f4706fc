"""A pilot's rows, grown or shrunk by whole groups."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Ints
from glmmsim.errors import GlmmsimError
from glmmsim.formula.values import distinct, label_of
from glmmsim.model.columns import Column, Factor
from glmmsim.model.groups import by_group, cluster_ranks
from glmmsim.study.file.size_limits import MOST_CELLS, MOST_ROWS

# Months written as years to two decimals are still evenly spaced.
_SPACING_TOLERANCE = 0.1


class Roles(NamedTuple):
    """The parts that columns play in a study."""

    generating: Collection[str]
    analysed: Collection[str]
    groupings: Collection[str]
    covariates: Collection[str]


def resized(columns: dict[str, Column], name: str, count: int, roles: Roles) -> dict[str, Column]:
    """A systematic sample of the groups, sorted by their traits, which keeps their balance.

    A covariate's groups stay in the order of its values, and take values that continue them.
    """
    groups = cluster_ranks([columns[name]])
    sizes = np.bincount(groups)
    if count == len(sizes):
        return columns
    order, values = np.arange(len(sizes)), np.arange(count) + 1
    if count > len(sizes):
        _check_none_follows(columns, name, groups, roles)
    if name in roles.covariates:
        values = _continued(name, columns[name], count)
    if name in roles.groupings or name not in roles.covariates:
        order = _balanced_order(columns, name, groups, roles)
    chosen = np.sort(order[(2 * np.arange(count) + 1) * len(sizes) // (2 * count)])
    total = int(sizes[chosen].sum())
    if total > MOST_ROWS or total * len(columns) > MOST_CELLS:
        raise GlmmsimError(
            f"A data set would have {total:,} rows of {len(columns)} columns. The limits are "
            f"{MOST_ROWS:,} rows and {MOST_CELLS:,} values."
        )
    copy = np.repeat(np.arange(count), sizes[chosen])
    shifts = np.cumsum(sizes)[chosen] - np.cumsum(sizes[chosen])
    rows = np.argsort(groups, kind="stable")[np.arange(total) + shifts[copy]]
    result = {other: column[rows] for other, column in columns.items()} | {name: values[copy]}
    for other in sorted(columns.keys() & set(roles.groupings) - {name}):
        if by_group(groups, cluster_ranks([columns[other]])) is not None:
            if other in roles.covariates:
                raise GlmmsimError(
                    f"Resizing {name!r} gives new ids to {other!r}, which is also a covariate. "
                    "Give the ids a column of their own."
                )
            result[other] = cluster_ranks([copy, result[other]]) + 1
    return result


def _check_none_follows(columns: dict[str, Column], name: str, groups: Ints, roles: Roles) -> None:
    """A copied cluster keeps its traits, but a new visit cannot keep an old one's time."""
    if name in roles.groupings:
        return
    for other in sorted(columns.keys() & set(roles.covariates) - {name}):
        ranks = by_group(cluster_ranks([columns[other]]), groups)
        if ranks is None or not ranks.any():
            continue
        # Such as the arm of a clinic that has no random effect.
        is_trait = name not in roles.covariates and 2 * ranks.max() < len(ranks)
        if not is_trait:
            raise GlmmsimError(
                f"{other!r} follows from {name!r}, and would not continue with it. Resize "
                f"{other!r} itself, or work it out in the formula or in [variables]."
            )


def _continued(name: str, column: Column, count: int) -> np.ndarray:
    """`count` values from the column's least, at its own spacing."""
    refusal = f"{name!r} is a covariate, so resizing it must continue its values, but"
    advice = "Resize a grouping column, or add the rows to the data."
    if isinstance(column, Factor) or column.dtype.kind == "b":
        raise GlmmsimError(f"{refusal} they are not numbers. {advice}")
    values = distinct(column)[0]
    step = (values[-1] - values[0]) / max(len(values) - 1, 1)
    even = values[0] + step * np.arange(max(count, len(values)))
    is_whole = not (values % 1).any()
    tolerance = 0 if is_whole else _SPACING_TOLERANCE * step
    if len(values) < 2 or not np.abs(even[: len(values)] - values).max() <= tolerance:
        listed = ", ".join(map(label_of, values[:6].tolist())) + ", ..." * (len(values) > 6)
        raise GlmmsimError(f"{refusal} they are not evenly spaced: {listed}. {advice}")
    return np.concatenate([values, even[len(values) :].astype(values.dtype)])[:count]


def _balanced_order(columns: dict[str, Column], name: str, groups: Ints, roles: Roles) -> Ints:
    generating = columns.keys() & set(roles.generating) - {name}
    strata, scores = _traits(columns, generating, groups)
    # An arm that a null model leaves out still keeps its share, as far as the model's terms allow.
    others, _ = _traits(columns, columns.keys() & set(roles.analysed) - {*generating, name}, groups)
    return np.lexsort([*strata, *others[:1], np.bincount(groups), *scores, *others[1:]][::-1])


def _traits(
    columns: dict[str, Column], names: Collection[str], groups: Ints
) -> tuple[list[Ints], list[Ints]]:
    """Each group's rank in the columns that vary only between groups: coarse ones, then fine."""
    ranks = (by_group(cluster_ranks([columns[name]]), groups) for name in sorted(names))
    traits = sorted((trait for trait in ranks if trait is not None and trait.any()), key=np.max)
    coarse = [trait for trait in traits if 2 * (trait.max() + 1) <= len(trait)]
    return coarse, traits[len(coarse) :]
