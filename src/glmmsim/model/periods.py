"""Where a factor's levels lie in time, for a correlation that decays with distance."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from glmmsim.errors import GlmmsimError, quoted
from glmmsim.formula.values import Factor

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
# In steps: what rounding in a label may leave, and the longest span.
_OFF_THE_GRID, _MOST_STEPS = 1e-4, 100_000


def numbers_in(levels: Sequence[str]) -> list[float] | None:
    """The levels as numbers, or the one number in which they differ, as "week 2" and "week 10"."""
    with suppress(ValueError):
        numbers = [float(level) for level in levels]
        return numbers if all(map(math.isfinite, numbers)) else None
    pieces = [_NUMBER.split(level) for level in levels]
    if len(set(map(len, pieces))) > 1:
        return None
    differing = [k for k, own in enumerate(zip(*pieces, strict=True)) if len(set(own)) > 1]
    if len(differing) != 1 or differing[0] % 2 == 0:
        return None
    return [float(own[differing[0]]) for own in pieces]


def check_order(label: str, column: Factor, is_declared: bool) -> None:
    """Refuse levels without numbers, unless the user ordered them and none inside lacks rows."""
    used = column.without_unused_levels().levels
    if len(used) < 3 or numbers_in(used) is not None:
        return
    if not is_declared:
        raise GlmmsimError(
            f"The periods of {label!r} are {quoted(used, 8)}, which do not say how far apart they "
            "are. Number them, or make the column a categorical with its levels in order of time."
        )
    inside = column.levels[column.levels.index(used[0]) : column.levels.index(used[-1])]
    if unused := [level for level in inside if level not in used]:
        raise GlmmsimError(
            f"No row is in {quoted(unused, 8)} of {label!r}. Number the periods, so that those on "
            "either side keep their distance."
        )


def periods_of(label: str, levels: Sequence[str]) -> list[int]:
    """Each level's number of steps after the earliest. A step is the shortest gap between two.

    Levels without numbers are one step apart, in their order.
    """
    if len(levels) < 2 or (numbers := numbers_in(levels)) is None:
        return list(range(len(levels)))
    with np.errstate(all="ignore"):
        steps = (np.array(numbers) - min(numbers)) / np.diff(np.sort(numbers)).min()
        on_grid = np.abs(steps - np.rint(steps)) < _OFF_THE_GRID
    if np.isfinite(steps).all() and steps.max() > _MOST_STEPS:
        raise GlmmsimError(
            f"The periods of {label!r} span over {_MOST_STEPS:,} times their shortest gap, which "
            "is the limit. Round them to a coarser grid."
        )
    if not on_grid.all():
        raise GlmmsimError(
            f"The periods of {label!r} are {quoted(levels, 8)}. A correlation that decays needs "
            "every gap to be a whole multiple of the shortest. Number the periods 1, 2, 3 and so "
            "on, skipping the number of any that is missing."
        )
    return [round(step) for step in steps.tolist()]
