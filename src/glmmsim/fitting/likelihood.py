"""A batch's likelihood under one structure, and the call that maximises it."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.grids import hermite_grid
from glmmsim.fitting.layout import Layout
from glmmsim.fitting.methods import FittingRule
from glmmsim.fitting.packing import Packing, aligned
from glmmsim.fitting.patterns import lapack, one_thread, with_patterns
from glmmsim.fitting.pivoting import entries_for, pivoted, unpivoted
from glmmsim.fitting.structures import Structure
from glmmsim.kernels import constants, densities, optimiser, sweep
from glmmsim.kernels import standardise as standard
from glmmsim.kernels.compiling import callback
from glmmsim.kernels.optimiser import Maxima
from glmmsim.kernels.problem import OBJECTIVE, Rule
from glmmsim.kernels.rows import FIRST_LEVELS
from glmmsim.kernels.tether import LINEAR
from glmmsim.model.families import Support

_NO_TETHERS = np.empty((0, 0, 0))
# A search with correlated effects has stalled after this many steps, and two for each entry of Λ.
_PATIENCE = 16


@dataclass(frozen=True)
class Approximation:
    """Which function of θ to maximise."""

    nodes: int = 1
    adaptive: bool = True
    restricted: bool = False


def take_maxima(maxima: Maxima, rows: Ints | Flags) -> Maxima:
    return Maxima._make(array[rows] for array in maxima)


def put_maxima(maxima: Maxima, rows: Ints | Flags, found: Maxima) -> None:
    for array, values in zip(maxima, found, strict=True):
        array[rows] = values


@cache
def _objective(kernel: str) -> int:
    module = import_module(f"glmmsim.kernels.{kernel}")
    return int(callback(getattr(module, f"{kernel}_objective"), OBJECTIVE).address)


@cache
def sweep_address(density: str) -> int:
    return int(callback(sweep.sweep, sweep.SWEEP, density=getattr(densities, density)).address)


@cache
def _constant(family: str) -> int:
    return int(callback(getattr(constants, family), constants.CONSTANT).address)


class Likelihood:
    def __init__(self, layout: Layout, structure: Structure, packing: Packing) -> None:
        self.layout, self.structure = layout, structure
        family = layout.model.family
        if structure.sparse:
            packing = replace(packing, packed=with_patterns(packing))
        self.packing = packing
        self._memory = aligned(4096)
        self._shift = np.zeros(len(packing.totals))
        gaussian = family.support is Support.REAL
        self._constant_varies = not gaussian and bool(family.dispersion or layout.thresholds)
        if not (gaussian or self._constant_varies):
            constants.steady_constants(packing.packed, _constant(family.name), self._shift)
        self.free = np.ones((len(packing.totals), layout.size), dtype=np.int64)
        self.free[:, : layout.coefficients] = packing.stands[:, : layout.coefficients]

    def rule(self, structure: Structure, approximation: Approximation) -> Rule:
        """It holds addresses, which mean nothing to another process, so it is never kept."""
        family = self.layout.model.family
        # Only several factors leave a dense tail, and SciPy is slow to import.
        potrf, potri = lapack()[0] if structure.sparse and len(self.layout.factors) > 1 else (0, 0)
        return Rule(
            _objective(structure.kernel),
            0 if family.support is Support.REAL else sweep_address(family.density),
            _constant(family.name) if self._constant_varies else 0,
            potrf,
            potri,
            hermite_grid(approximation.nodes),
            approximation.adaptive,
            approximation.restricted,
            0,
            _NO_TETHERS,
        )

    def maximise(
        self,
        approximation: Approximation,
        fitting: FittingRule,
        numbers: Ints,
        start: Floats,
        information: Floats | None = None,
        free: Ints | None = None,
        tethers: Floats | None = None,
    ) -> Maxima:
        """Maximise for the data sets `numbers`. The other arrays have a row for each of those.

        `information` is a guess at minus the Hessian. `tethers` are as `kernels.tether` says.
        """
        rule, exact = self.rule(self.structure, approximation), self.structure.exact(self.layout)
        if tethers is not None:
            everyone = np.zeros((len(self.free), *tethers.shape[1:]))
            everyone[numbers] = tethers
            address = _objective("tether")
            rule = rule._replace(objective=address, untethered=rule.objective, tethers=everyone)
            if (tethers[:, 0, 0] != LINEAR).any():
                exact = min(exact, self.layout.coefficients)
        free = self.free[numbers] if free is None else free
        if (
            information is None
            and tethers is None
            and self.layout.model.family.support is Support.REAL
        ):
            information = self._gaussian_information(numbers, start)
        # A tether is tied to Λ's own entries, and a fixed grid's value depends on them.
        may_pivot = len(self.layout.pairs) and approximation.adaptive and tethers is None
        patience = _PATIENCE + 2 * len(self.layout.entries) if may_pivot else fitting.max_iterations
        first = replace(fitting, max_iterations=min(patience, fitting.max_iterations))
        packed = self.packing.packed
        maxima = self.climb(packed, rule, exact, first, numbers, start, free, information)
        if patience < fitting.max_iterations:
            stalled = np.flatnonzero(maxima.outcome == optimiser.ITERATION_LIMIT)
            if len(stalled):
                rest = replace(fitting, max_iterations=(fitting.max_iterations - patience) // 2)
                found = self._climb_pivoted(
                    rule, exact, rest, numbers[stalled], take_maxima(maxima, stalled)
                )
                put_maxima(maxima, stalled, found)
        maxima.value[:] += self._shift[numbers]
        if self.layout.model.family.support is Support.REAL:
            maxima.value[:] += self._gaussian_constant(approximation)[numbers]
        return maxima

    def _climb_pivoted(
        self, rule: Rule, exact: int, fitting: FittingRule, numbers: Ints, stalled: Maxima
    ) -> Maxima:
        """Go on with the effects in a better order, and finish in their own."""
        layout, packed, free = self.layout, self.packing.packed, stalled.free
        crosses, theta = pivoted(layout, stalled.theta)
        for kind in np.unique(crosses, axis=0):
            rows, entries = (crosses == kind).all(axis=1), entries_for(layout, kind)
            turned = packed._replace(entries=entries)
            found = self.climb(turned, rule, exact, fitting, numbers[rows], theta[rows], free[rows])
            theta[rows] = unpivoted(layout, entries, found.theta)
            stalled.iterations[rows] += found.iterations
        maxima = self.climb(packed, rule, exact, fitting, numbers, theta, free)
        maxima.iterations[:] += stalled.iterations
        return maxima

    def climb(
        self,
        packed: optimiser.Packed,
        rule: Rule,
        exact: int,
        fitting: FittingRule,
        numbers: Ints,
        start: Floats,
        free: Ints,
        information: Floats | None = None,
    ) -> Maxima:
        count, size = start.shape
        search = optimiser.Search(
            exact,
            exact > 0 and size - exact <= 1,
            information is not None,
            float(fitting.tolerance),
            int(fitting.max_iterations),
        )
        maxima = Maxima(
            np.array(start, order="C"),
            np.ascontiguousarray(free),
            np.empty(count),
            np.empty((count, size, size)) if information is None else information.copy(),
            np.empty((count, size, size)),
            np.empty(count, dtype=np.int64),
            np.empty(count, dtype=np.int64),
        )
        with one_thread() if rule.potrf else nullcontext():
            while needed := optimiser.maximise(packed, rule, search, numbers, maxima, self._memory):
                self._memory = aligned(needed)
        return maxima

    def _gaussian_information(self, numbers: Ints, theta: Floats) -> Floats:
        """A guess at the variances' information: that of equal clusters and independent effects."""
        layout, packing = self.layout, self.packing
        rows = packing.totals[numbers, standard.TOTAL_COUNT, None]
        levels = packing.packed.sets[numbers, FIRST_LEVELS:]
        clusters = np.repeat(levels, np.diff(layout.factor_starts), axis=1)
        signal = (layout.root(theta) ** 2).sum(axis=2)
        spread = signal + np.exp(2 * theta[:, -1:]) * clusters / rows
        share, (row, column) = np.maximum(signal / spread, 0.1), layout.entries.T
        diagonal = np.ones(theta.shape)
        diagonal[:, layout.covariances] = (
            (1 + layout.on_diagonal) * (clusters / spread)[:, row] * share[:, column]
        )
        diagonal[:, -1] = 2 * np.maximum(
            rows[:, 0] - (clusters * share * (2 - share)).sum(axis=1), 1
        )
        return diagonal[:, :, None] * np.eye(layout.size)

    def _gaussian_constant(self, approximation: Approximation) -> Floats:
        """A Gaussian constant, with what standardising took from it and from REML's log|X′V⁻¹X|."""
        packing = self.packing
        log_unit = np.log(np.maximum(packing.unit, 1e-300))
        change = -packing.totals[:, standard.TOTAL_COUNT] * (log_unit + 0.5 * np.log(2 * np.pi))
        if approximation.restricted:
            scales = packing.summary[:, : self.layout.coefficients, standard.SCALE]
            logs = log_unit[:, None] - np.log(np.maximum(scales, 1e-300))
            change += np.where(scales > 0, logs, 0.0).sum(axis=1)
        return change
