"""Maximise one method's likelihood for data sets of one structure, and give each its status."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.estimators.benchmark import SearchResult, climb_ladder
from glmmsim.fitting.existence.identification import Identification, is_flat
from glmmsim.fitting.existence.unbounded import Existence
from glmmsim.fitting.fits import Status
from glmmsim.fitting.methods import MOST_NODES, FittingRule, Method
from glmmsim.fitting.prepare.designs import Designs
from glmmsim.fitting.prepare.packing import Packing, pack
from glmmsim.fitting.prepare.structures import Structure
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.fitting.search.likelihood import Approximation, Likelihood
from glmmsim.fitting.search.maxima import take_maxima
from glmmsim.fitting.search.natural_scale import (
    Estimates,
    covariance_holding,
    estimates_at,
    snap_to_boundary,
)
from glmmsim.fitting.search.restarts import (
    across_the_boundary,
    has_run_away,
    second_start,
    thinly_seen,
)
from glmmsim.fitting.search.start import starting_values
from glmmsim.kernels.search import optimiser
from glmmsim.kernels.search.optimiser import Maxima
from glmmsim.model.families import Support

_STATUS_OF_OUTCOME = np.zeros(3, dtype=np.int64)
_STATUS_OF_OUTCOME[optimiser.ITERATION_LIMIT] = Status.ITERATION_LIMIT
_STATUS_OF_OUTCOME[optimiser.STUCK] = Status.NUMERICAL_ERROR
_CLEAR_GAIN = 1e-4


@dataclass(frozen=True)
class Solved:
    """One method's result. All but `maxima` have a row for each data set given."""

    solver: "Solver"
    method: Method
    given: Ints
    """The solver's number for each data set."""
    status: Ints
    search_status: Ints
    """The status apart from any parameters that do not exist: CONVERGED if the rest were found."""
    missing: Flags
    """Those parameters."""
    llf: Floats
    nodes: Ints
    change: Floats
    iterations: Ints
    estimates: Estimates
    maxima: Maxima
    """A row for each data set that `reached` its supremum."""

    @property
    def likelihood(self) -> Likelihood:
        return self.solver.likelihood

    @property
    def layout(self) -> ThetaLayout:
        return self.likelihood.layout

    @property
    def structure(self) -> Structure:
        return self.likelihood.structure

    @property
    def packing(self) -> Packing:
        return self.likelihood.packing

    @property
    def designs(self) -> Designs:
        return self.solver.designs

    @cached_property
    def reached(self) -> Flags:
        return self.search_status == Status.CONVERGED

    @cached_property
    def numbers(self) -> Ints:
        """The solver's number for each of `maxima`."""
        return self.given[self.reached]

    def approximation(self, nodes: int) -> Approximation:
        return _approximation(self.method, nodes)


def _approximation(method: Method, nodes: int) -> Approximation:
    return Approximation(nodes, method.estimator.adaptive, method.estimator.restricted)


class Solver:
    def __init__(
        self,
        layout: ThetaLayout,
        structure: Structure,
        designs: Designs,
        rule: FittingRule,
        assess: Collection[str] | None,
    ) -> None:
        self.designs, self.rule, self._assess = designs, rule, assess
        packing = pack(layout, structure, designs)
        self.likelihood = Likelihood(layout, structure, packing)
        self.identification = Identification(self.likelihood, designs)
        self._status = Status.NOT_IDENTIFIED * self.identification.hopeless.astype(np.int64)
        hopeful = np.flatnonzero((self._status == Status.CONVERGED) & ~packing.empty)
        start = starting_values(self.likelihood, hopeful)
        self.start, self._scattered = start.theta, start.scattered
        self._thin = thinly_seen(layout, start)
        self.existence = Existence(self.likelihood, designs, self.start)
        self._status[hopeful] = self.existence.status(hopeful)

    def solve(self, method: Method, given: Ints, start: Floats | None = None) -> Solved:
        """Fit the data sets `given`, from the shared start unless there is one for each."""
        likelihood, layout = self.likelihood, self.likelihood.layout
        restricted = method.estimator.restricted
        missing, searched = self.identification.missing(given, restricted), self._status[given]
        tried = np.flatnonzero(searched == Status.CONVERGED)
        numbers = given[tried]
        solution = self.search(
            method, numbers, self.start[numbers] if start is None else start[tried]
        )
        maxima = solution.maxima
        if restricted:
            _use_generalised_least_squares(maxima, layout.coefficients)
        found = estimates_at(likelihood, numbers, maxima)
        searched[tried] = self._judge(method, numbers, solution)
        failed = numbers[searched[tried] != Status.CONVERGED]
        # A design's quick tests can miss a ridge, which a failed search then gives away.
        if len(failed) and self.identification.examine(failed, restricted):
            return self.solve(method, given, start)

        reached, llf = searched == Status.CONVERGED, maxima.value
        effort: list[np.ndarray] = [solution.nodes, solution.change, maxima.iterations]
        if not reached.all():
            good = reached[tried]
            llf, maxima = _spread(llf[good], reached, len(given)), take_maxima(maxima, good)
            effort = [_spread(values, tried, len(given)) for values in effort]
            found = Estimates(
                *(_spread(values[good], reached, len(given)) for values in vars(found).values())
            )
        status = self.identification.status(given, missing, self._assess)
        status = np.where(status == Status.CONVERGED, searched, status)
        if missing.any():
            self._leave_out(given, missing, found)
        nodes, change, iterations = effort
        return Solved(
            self, method, given, status, searched, missing, llf, nodes, change, iterations, found,
            maxima,
        )  # fmt: skip

    def search(self, method: Method, numbers: Ints, start: Floats) -> SearchResult:
        """Where the method's search ends: the highest maximum found, if there may be several."""
        likelihood, solution = self.likelihood, self._maximise(method, numbers, start)
        maxima = solution.maxima
        if not maxima.theta[:, likelihood.layout.covariances].all():
            scattered, sizes = self._scattered[numbers], self.designs.rows[self.designs.of(numbers)]
            doubted, again = second_start(likelihood, numbers, maxima.theta, scattered, sizes)
            self._improve(method, numbers, solution, doubted, again)
        rows = np.flatnonzero(self._thin[numbers].any(axis=1))
        while len(rows):
            # The benchmark's rough searches need only know that it has many nodes.
            nodes = MOST_NODES if method.estimator.climbs else method.nodes
            own = _approximation(method, 1 if likelihood.structure.dimensions == 0 else nodes)
            thin = self._thin[numbers[rows]]
            places = across_the_boundary(
                likelihood,
                own,
                numbers[rows],
                take_maxima(maxima, rows),
                start[rows],
                thin,
                method.estimator.climbs,
            )
            moved = [self._improve(method, numbers, solution, rows[at], to) for at, to in places]
            rows = np.unique(np.concatenate([rows[:0], *moved]))
        return solution

    def _improve(
        self, method: Method, numbers: Ints, solution: SearchResult, rows: Ints, start: Floats
    ) -> Ints:
        """Search again for some rows, and return those that reach a higher maximum."""
        if not len(rows):
            return rows
        other = self._maximise(method, numbers[rows], start)
        flat = is_flat(self.likelihood, numbers[rows], other.maxima)
        sound = (other.maxima.outcome == optimiser.CONVERGED) & ~flat
        if not method.estimator.climbs:
            sound &= ~has_run_away(self.likelihood.layout, other.maxima.theta)
        better = sound & (other.maxima.value > solution.maxima.value[rows] + _CLEAR_GAIN)
        solution.put(rows[better], other, better)
        return rows[better]

    def _maximise(self, method: Method, numbers: Ints, start: Floats) -> SearchResult:
        likelihood = self.likelihood
        if method.estimator.climbs:
            rungs, tolerated = likelihood.structure.rungs, method.tolerated
            return climb_ladder(likelihood, self.rule, numbers, start, rungs, tolerated=tolerated)
        nodes = 1 if likelihood.structure.dimensions == 0 else method.nodes
        maxima = likelihood.maximise(_approximation(method, nodes), self.rule, numbers, start)
        snap_to_boundary(likelihood.layout, maxima, self.rule.tolerance)
        return SearchResult(
            maxima, *(np.full(len(numbers), value) for value in (nodes, np.nan, True))
        )

    def _judge(self, method: Method, numbers: Ints, solution: SearchResult) -> Ints:
        maxima = solution.maxima
        status = _STATUS_OF_OUTCOME[maxima.outcome]
        status[(maxima.outcome == optimiser.CONVERGED) & ~solution.verified] = Status.UNVERIFIED
        flat = is_flat(self.likelihood, numbers, maxima)
        # A fixed grid cannot follow a Gamma's noise as it vanishes.
        gamma = self.likelihood.layout.model.family.support is Support.POSITIVE
        doubtful = flat | (gamma and not method.estimator.adaptive)
        if doubtful.any():
            # If the probe finds a maximum, then only this method's own objective is flat. REML's is
            # no approximation: it is flat where the fixed effects can stand in for the random ones.
            restricted = method.estimator.restricted
            status[flat] = Status.NOT_IDENTIFIED if restricted else Status.NUMERICAL_ERROR
            verdicts = self.existence.probe(numbers[doubtful])
            status[doubtful] = np.where(verdicts == Status.CONVERGED, status[doubtful], verdicts)
        return status

    def _leave_out(self, given: Ints, missing: Flags, estimates: Estimates) -> None:
        """A parameter with no finite estimate is ±inf where it has a direction, else NaN."""
        layout, values = self.likelihood.layout, estimates.values
        escape = np.zeros(values.shape)
        escape[:, : layout.coefficients] = self.likelihood.packing.escape[given]
        escape = escape[:, layout.order]
        values[missing] = np.where(escape == 0, np.nan, np.copysign(np.inf, escape))[missing]
        estimates.covariance[missing[:, :, None] | missing[:, None, :]] = np.nan
        # Where a ridge ends Λ is singular, which says nothing about the data.
        on_ridge = (missing & (layout.order >= layout.coefficients)).any(axis=1)
        on_edge = np.isnan(estimates.se) & ~missing & ~np.isnan(values)
        estimates.boundary[on_ridge] &= on_edge[on_ridge].any(axis=1)


def _spread(values: np.ndarray, rows: Ints | Flags, count: int) -> np.ndarray:
    """An array of `count` rows with `values` in some, and NaN, 0 or False in the others."""
    missing = np.nan if values.dtype.kind == "f" else 0
    spread = np.full((count, *values.shape[1:]), missing, dtype=values.dtype)
    spread[rows] = values
    return spread


def _use_generalised_least_squares(maxima: Maxima, size: int) -> None:
    """REML's coefficients have the covariance (X′V⁻¹X)⁻¹, apart from the variances'."""
    sound = maxima.outcome == optimiser.CONVERGED
    maxima.covariance[:, :size, size:] = maxima.covariance[:, size:, :size] = 0.0
    maxima.covariance[sound, :size, :size] = covariance_holding(
        maxima.information[sound, :size, :size], maxima.free[sound, :size] == 0
    )
