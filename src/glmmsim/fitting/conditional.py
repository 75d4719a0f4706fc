"""Each row at its random effects' conditional modes, for a batch and any parameters."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.fitting.prepare.auxiliary import counted
from glmmsim.fitting.prepare.patterns import with_patterns
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.fitting.search.rules import row_rule
from glmmsim.kernels.data import packed as columns
from glmmsim.kernels.likelihood.sparse import conditional
from glmmsim.kernels.runtime.lanes import WIDTH
from glmmsim.kernels.runtime.work_space import aligned, with_work_space
from glmmsim.model.batch import Batch
from glmmsim.threads import one_thread


class Conditional(NamedTuple):
    """Stacked like the response. The predictor is NaN where a search failed."""

    predictor: Floats
    scores: Floats
    """ℓ′ in the predictor."""
    information: Floats
    """−ℓ″."""
    modes: Floats
    """A row for each of the layout's effects, if they were asked for."""
    variances: Floats


class Rows:
    """A batch whose rows are packed as they come, with none merged. Each set has its own design."""

    def __init__(self, layout: ThetaLayout, batch: Batch, same_groups: bool = False) -> None:
        self._layout, sizes = layout, np.diff(batch.starts)
        slots = -(-sizes // WIDTH)
        first = np.cumsum(slots) - slots
        places = np.arange(batch.starts[-1]) + np.repeat(first * WIDTH - batch.starts[:-1], sizes)
        self._slot, self._lane = np.divmod(places, WIDTH)
        effects = batch.effects[layout.effect_rows]
        # The search for the modes expects effects of a size near 1.
        self._scales = np.abs(effects).max(axis=1, initial=1e-100)
        groups = [batch.groups[factor.term] for factor in layout.factors]
        width = columns.FIRST_FIXED + layout.effects + len(groups) + len(batch.auxiliary)
        table = aligned(int(slots.sum()) * width * WIDTH).reshape(-1, width, WIDTH)
        table[:] = 0.0
        response, trials = counted(layout.model, batch)
        table[self._slot, columns.RESPONSE, self._lane] = response
        table[self._slot, columns.COUNT, self._lane] = trials
        for column, values in enumerate(
            [*effects / self._scales[:, None], *groups, *batch.auxiliary]
        ):
            table[self._slot, columns.FIRST_FIXED + column, self._lane] = values
        sets = np.zeros((len(batch), columns.FIRST_LEVELS + len(groups)), dtype=np.int64)
        sets[:, columns.FIRST_SLOT], sets[:, columns.BLOCKS] = first, 1
        sets[:, columns.FIRST_BLOCK] = 2 * np.arange(len(batch))
        for number, codes in enumerate(groups):
            largest = np.maximum.reduceat(codes, batch.starts[:-1][sizes > 0])
            sets[sizes > 0, columns.FIRST_LEVELS + number] = largest + 1
        self._packed = columns.Packed(
            table, np.column_stack([0 * slots, slots]).ravel(), sets, np.empty((0, 0)),
            np.zeros(len(batch)), np.empty(0, np.int64), layout.cells, layout.factor_starts, 0,
            len(batch.auxiliary),
        )  # fmt: skip
        self._packed = with_patterns(self._packed, same_groups)

    def at(
        self,
        numbers: Ints,
        rows: Ints | slice,
        fixed: Floats,
        root: Floats,
        auxiliary: Floats,
        effects: bool = False,
    ) -> Conditional:
        """For the data sets `numbers`, with these `rows` of the stack and their offset + x′β.

        `root` has each one's Λ. It and `auxiliary` are for the batch's own columns.
        """
        layout, packed, slot, lane = self._layout, self._packed, self._slot[rows], self._lane[rows]
        packed.rows[slot, columns.OFFSET, lane] = fixed
        entries = (root * self._scales[:, None])[:, layout.cells[:, 0], layout.cells[:, 1]]
        theta = np.ascontiguousarray(np.hstack([entries, auxiliary]))
        first, count = conditional.FIRST_MODE, layout.effects * effects
        found = aligned(len(packed.rows) * (first + 2 * count) * WIDTH)
        found = found.reshape(len(packed.rows), -1, WIDTH)
        found[:, first:] = 0.0
        rule = row_rule(layout, sparse=True)
        with one_thread() if rule.potrf else nullcontext():
            with_work_space(conditional.at_modes, packed, rule, numbers, theta, found)
        own, scales = found[slot, :, lane].T, self._scales[:count, None]
        return Conditional(
            own[conditional.PREDICTOR], own[conditional.SCORE], own[conditional.INFORMATION],
            own[first : first + count] / scales, own[first + count :] / scales**2,
        )  # fmt: skip
