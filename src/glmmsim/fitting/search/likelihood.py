"""A batch's likelihood under one structure, and the call that maximises it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.methods import FittingRule, Method
from glmmsim.fitting.prepare.packing import Packing
from glmmsim.fitting.prepare.patterns import with_patterns
from glmmsim.fitting.prepare.structures import Structure
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.fitting.search import gaussian
from glmmsim.fitting.search.hermite import hermite_grid
from glmmsim.fitting.search.interruptible import maximise
from glmmsim.fitting.search.penalties import Penalty, stacked
from glmmsim.fitting.search.pivoting import climb_with_pivoting
from glmmsim.fitting.search.ridges import Ridges
from glmmsim.kernels.families import constants, sweep
from glmmsim.kernels.likelihood.problem import OBJECTIVE, PENALTY, Rule
from glmmsim.kernels.linalg import sparse_cholesky
from glmmsim.kernels.runtime.compiling import callback
from glmmsim.kernels.runtime.work_space import aligned
from glmmsim.kernels.search import optimiser
from glmmsim.kernels.search.optimiser import Maxima
from glmmsim.model.families import Family, Support
from glmmsim.threads import one_thread

_NO_ROWS, _NO_TABLES = np.empty((0, 0), dtype=np.int64), np.empty((0, 0, 0))


@dataclass(frozen=True)
class Approximation:
    """Which function of θ to maximise."""

    nodes: int = 1
    adaptive: bool = True
    restricted: bool = False


def approximation_of(method: Method, nodes: int) -> Approximation:
    return Approximation(nodes, method.estimator.adaptive, method.estimator.restricted)


@cache
def _objective(kernel: str) -> int:
    return int(callback(import_module(f"glmmsim.kernels.{kernel}").objective, OBJECTIVE).address)


@cache
def _penalty(kernel: str) -> int:
    return int(callback(import_module(f"glmmsim.kernels.{kernel}").penalty, PENALTY).address)


@cache
def sweep_address(family: Family) -> int:
    density = getattr(_kernels_of(family.name), f"{family.link}_density")
    dispersed = bool(family.dispersion)
    return int(callback(sweep.sweep, sweep.SWEEP, density=density, dispersed=dispersed).address)


@cache
def _constant(family: str) -> int:
    return int(callback(_kernels_of(family).constant, constants.CONSTANT).address)


def _kernels_of(family: str) -> ModuleType:
    return import_module(f"glmmsim.kernels.families.{family}")


def row_rule(layout: ThetaLayout, sparse: bool, sweeps: bool = True) -> Rule:
    """A rule with no objective: all that is needed to read the rows, and to factorise."""
    family = layout.model.family
    # Only several factors leave a dense tail, and SciPy is slow to import.
    dense_tail = sparse and len(layout.factors) > 1
    potrf, potri = sparse_cholesky.lapack_addresses() if dense_tail else (0, 0)
    return Rule(
        0, sweep_address(family) if sweeps else 0, 0, potrf, potri, hermite_grid(1), True, False,
        family.is_concave, layout.size - layout.auxiliary.start, 0, _NO_ROWS, _NO_ROWS,
        _NO_TABLES,
    )  # fmt: skip


class Likelihood:
    def __init__(self, layout: ThetaLayout, structure: Structure, packing: Packing) -> None:
        self.layout, self.structure = layout, structure
        family = layout.model.family
        if structure.sparse:
            packing = replace(packing, packed=with_patterns(packing.packed, packing.same_rows))
        self.packing = packing
        self._memory: Floats | None = None
        self._shift = np.zeros(len(packing.totals))
        self._closed_form = family.support is Support.REAL
        self._constant_varies = not self._closed_form and bool(
            family.dispersion or layout.thresholds
        )
        if self._closed_form:
            self._shift = gaussian.constant(packing)
        elif not self._constant_varies:
            constants.steady_constants(packing.packed, _constant(family.name), self._shift)
        self.free = np.ones((len(packing.totals), layout.size), dtype=np.int64)
        self.free[:, : layout.coefficients] = packing.independent[:, : layout.coefficients]
        self.free[packing.empty] = 0
        self.ridges: dict[bool, Ridges] = {}
        """Those that are known, of the restricted likelihood and of the full one."""

    def rule(self, structure: Structure, approximation: Approximation) -> Rule:
        """It holds addresses, which mean nothing to another process, so it is never kept."""
        family, sparse = self.layout.model.family, structure.sparse
        rule = row_rule(self.layout, sparse, not self._closed_form)._replace(
            objective=_objective(structure.kernel),
            constant=_constant(family.name) if self._constant_varies else 0,
            grid=hermite_grid(approximation.nodes),
            adaptive=approximation.adaptive,
            restricted=approximation.restricted,
        )
        if not self.layout.mapped or structure is not self.structure:
            return rule
        mapping = _objective("covariances.mapping")
        return rule._replace(objective=mapping, unmapped=rule.objective, maps=self.layout.maps())

    def maximise(
        self,
        approximation: Approximation,
        fitting: FittingRule,
        numbers: Ints,
        start: Floats,
        information: Floats | None = None,
        free: Ints | None = None,
        penalties: Sequence[Penalty] = (),
    ) -> Maxima:
        """Maximise for the data sets `numbers`. The other arrays have a row for each of those.

        `information` is a guess at minus the Hessian.
        """
        rule, exact = self.rule(self.structure, approximation), self.structure.exact(self.layout)
        if penalties:
            lengths = [penalty.tables.shape[1] for penalty in penalties]
            addresses = [_penalty(penalty.kernel) for penalty in penalties]
            listed = np.column_stack([addresses, np.cumsum(lengths) - lengths, lengths])
            tables = stacked(penalties, numbers, len(self.free))
            rule = rule._replace(penalties=listed, penalty_tables=tables)
            if not all(penalty.in_coefficients for penalty in penalties):
                exact = min(exact, self.layout.coefficients)
        free = self.free[numbers] if free is None else free
        if self._closed_form and information is None and not penalties and fitting.max_iterations:
            information = gaussian.information(self.layout, self.packing, numbers, start)

        def search(own: Ints, theta: Floats, moving: Ints, guess: Floats | None) -> Maxima:
            def climb(
                entries: Ints, rows: Ints | slice, theta: Floats, steps: int, guess: Floats | None
            ) -> Maxima:
                packed = self.packing.packed._replace(entries=entries)
                limits = fitting.tolerance, steps
                return self.climb(
                    packed, rule, exact, limits, own[rows], theta, moving[rows], guess
                )

            # A penalty is tied to Λ's own entries, and a fixed grid's value depends on them.
            movable = approximation.adaptive and not (penalties or self.layout.mapped)
            if len(self.layout.pairs) and movable:
                return climb_with_pivoting(self.layout, climb, theta, fitting.max_iterations, guess)
            return climb(self.layout.cells, slice(None), theta, fitting.max_iterations, guess)

        def search_holding(rows: Ints, theta: Floats, held: Flags) -> Maxima:
            guess = None
            if information is not None:
                apart = held[:, :, None] | held[:, None, :]
                guess = np.where(apart, np.eye(self.layout.size), information[rows])
            return search(numbers[rows], theta, free[rows] * ~held, guess)

        if ridges := self.ridges.get(approximation.restricted):
            maxima = ridges.climb(numbers, start, search_holding)
        else:
            maxima = search(numbers, start, free, information)
        maxima.value[:] += self._shift[numbers]
        if approximation.restricted:
            maxima.value[:] += gaussian.restriction_constant(self.packing, numbers)
        return maxima

    def explore(
        self,
        approximation: Approximation,
        limits: tuple[float, int],
        numbers: Ints,
        start: Floats,
        guess: Floats,
    ) -> Maxima:
        """A rough search that vouches for no maximum. Its values lack the constants."""
        rule, exact = self.rule(self.structure, approximation), self.structure.exact(self.layout)
        packed, free = self.packing.packed, self.free[numbers]
        return self.climb(packed, rule, exact, limits, numbers, start, free, guess, certifies=False)

    def gradient(self, approximation: Approximation, numbers: Ints, theta: Floats) -> Floats:
        guess = np.tile(np.eye(self.layout.size), (len(numbers), 1, 1))
        return self.explore(approximation, (0.0, 0), numbers, theta, guess).gradient

    def climb(
        self,
        packed: optimiser.Packed,
        rule: Rule,
        exact: int,
        limits: tuple[float, int],
        numbers: Ints,
        start: Floats,
        free: Ints,
        information: Floats | None = None,
        certifies: bool = True,
    ) -> Maxima:
        """One search, within the `limits` of a tolerance and a number of steps."""
        count, size = start.shape
        search = optimiser.SearchSettings(
            exact,
            exact > 0 and size - exact <= 1,
            information is not None,
            certifies,
            float(limits[0]),
            int(limits[1]),
            np.zeros(2, dtype=np.int64),
        )
        maxima = Maxima(
            np.array(start, order="C"),
            np.ascontiguousarray(free),
            np.empty(count),
            np.empty((count, size)),
            np.empty((count, size, size)) if information is None else information.copy(),
            np.empty((count, size, size)),
            np.empty(count, dtype=np.int64),
            np.empty(count, dtype=np.int64),
        )
        # An interrupted search runs on for a while, and must not share its memory with the next.
        memory, self._memory = self._memory, None
        memory, dimensions = aligned(4096) if memory is None else memory, self.structure.dimensions
        with one_thread() if rule.potrf else nullcontext():
            while needed := maximise(packed, rule, search, numbers, maxima, memory, dimensions):
                memory = aligned(needed)
        self._memory = memory
        return maxima
