"""Maximise one method's likelihood for data sets of one structure, and give each its status."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitting.benchmark import Solution, climb_ladder
from glmmsim.fitting.designs import Designs
from glmmsim.fitting.existence import Existence
from glmmsim.fitting.fits import Status
from glmmsim.fitting.identification import is_flat, status_of_data
from glmmsim.fitting.layout import Layout
from glmmsim.fitting.likelihood import Approximation, Likelihood
from glmmsim.fitting.maxima import put_maxima, take_maxima
from glmmsim.fitting.methods import FittingRule, Integration, Method
from glmmsim.fitting.packing import pack
from glmmsim.fitting.scales import Estimates, estimates_at, snap_to_boundary
from glmmsim.fitting.start import second_start, starting_values
from glmmsim.fitting.structures import Structure
from glmmsim.kernels import optimiser
from glmmsim.kernels.optimiser import Maxima

_STATUS_OF_OUTCOME = np.zeros(3, dtype=np.int64)
_STATUS_OF_OUTCOME[optimiser.ITERATION_LIMIT] = Status.ITERATION_LIMIT
_STATUS_OF_OUTCOME[optimiser.STUCK] = Status.NUMERICAL_ERROR
_CLEAR_GAIN = 1e-4


@dataclass(frozen=True)
class Solved:
    """One method's result. All but `maxima` and `numbers` have a row for each data set given."""

    solver: "Solver"
    method: Method
    status: Ints
    llf: Floats
    nodes: Ints
    change: Floats
    iterations: Ints
    estimates: Estimates
    maxima: Maxima
    """A row for each data set that converged."""
    numbers: Ints
    """The solver's number for each of those."""

    @property
    def converged(self) -> Flags:
        return self.status == Status.CONVERGED

    def approximation(self, nodes: int) -> Approximation:
        return _approximation(self.method, nodes)


def _approximation(method: Method, nodes: int) -> Approximation:
    kind = method.integration
    return Approximation(nodes, kind is not Integration.GH, kind is Integration.REML)


class Solver:
    def __init__(
        self,
        layout: Layout,
        structure: Structure,
        designs: Designs,
        rule: FittingRule,
        assess: Collection[str] | None,
    ) -> None:
        self.designs, self.rule = designs, rule
        packing = pack(layout, structure, designs)
        self.likelihood = Likelihood(layout, structure, packing)
        self._status = status_of_data(self.likelihood, designs, assess)
        hopeful = np.flatnonzero(self._status == Status.CONVERGED)
        self.start, self._scattered = starting_values(self.likelihood, hopeful)
        self._existence = Existence(self.likelihood, designs, self.start)
        self._status[hopeful] = self._existence.status(hopeful)

    def solve(self, method: Method, given: Ints, start: Floats | None = None) -> Solved:
        """Fit the data sets `given`, from the shared start unless there is one for each."""
        likelihood, layout = self.likelihood, self.likelihood.layout
        status = self._status[given]
        tried = np.flatnonzero(status == Status.CONVERGED)
        numbers = given[tried]
        solution = self.search(
            method, numbers, self.start[numbers] if start is None else start[tried]
        )
        maxima = solution.maxima
        if method.integration is Integration.REML:
            _use_generalised_least_squares(maxima, layout.coefficients)
        found = estimates_at(likelihood, numbers, maxima)
        status[tried] = self._judge(method, numbers, solution)

        converged, llf = status == Status.CONVERGED, maxima.value
        good = converged[tried]
        effort: list[np.ndarray] = [solution.nodes, solution.change, maxima.iterations]
        if not converged.all():
            llf, maxima = _spread(llf[good], converged, len(given)), take_maxima(maxima, good)
            effort = [_spread(values, tried, len(given)) for values in effort]
            found = Estimates(
                *(_spread(values[good], converged, len(given)) for values in vars(found).values())
            )
        self._mark_lost(given, found)
        nodes, change, iterations = effort
        return Solved(
            self, method, status, llf, nodes, change, iterations, found, maxima, numbers[good]
        )

    def search(self, method: Method, numbers: Ints, start: Floats) -> Solution:
        """Where the method's search ends. If an SD of 0 is in doubt, the better of two searches."""
        likelihood, solution = self.likelihood, self._maximise(method, numbers, start)
        if solution.maxima.theta[:, likelihood.layout.covariances].all():
            return solution
        maxima, sizes = solution.maxima, self.designs.rows[numbers % len(self.designs)]
        rows, start = second_start(
            likelihood, numbers, maxima.theta, self._scattered[numbers], sizes
        )
        if len(rows):
            own = numbers[rows]
            other = self._maximise(method, own, start)
            flat = is_flat(likelihood, own, other.maxima)
            sound = (other.maxima.outcome == optimiser.CONVERGED) & ~flat
            better = sound & (other.maxima.value > maxima.value[rows] + _CLEAR_GAIN)
            put_maxima(maxima, rows[better], take_maxima(other.maxima, better))
            solution.nodes[rows[better]] = other.nodes[better]
            solution.change[rows[better]] = other.change[better]
        return solution

    def _maximise(self, method: Method, numbers: Ints, start: Floats) -> Solution:
        likelihood = self.likelihood
        if method.integration is Integration.BENCHMARK:
            return climb_ladder(likelihood, self.rule, numbers, start, likelihood.structure.rungs)
        nodes = 1 if likelihood.structure.dimensions == 0 else method.nodes
        maxima = likelihood.maximise(_approximation(method, nodes), self.rule, numbers, start)
        snap_to_boundary(likelihood.layout, maxima, self.rule.tolerance)
        return Solution(maxima, np.full(len(numbers), nodes), np.full(len(numbers), np.nan))

    def _judge(self, method: Method, numbers: Ints, solution: Solution) -> Ints:
        maxima = solution.maxima
        status = _STATUS_OF_OUTCOME[maxima.outcome]
        missed = solution.change >= self.rule.benchmark_tolerance
        status[(maxima.outcome == optimiser.CONVERGED) & missed] = Status.UNVERIFIED
        flat = is_flat(self.likelihood, numbers, maxima)
        # A fixed grid cannot follow a Gamma's noise as it vanishes.
        gamma = self.likelihood.layout.model.family.dispersion == "shape"
        doubtful = flat | (gamma and method.integration is Integration.GH)
        if doubtful.any():
            # If the probe finds a maximum, then only this method's own objective is flat. REML's is
            # no approximation: it is flat where the fixed effects can stand in for the random ones.
            restricted = method.integration is Integration.REML
            status[flat] = Status.NOT_IDENTIFIED if restricted else Status.NUMERICAL_ERROR
            verdicts = self._existence.probe(numbers[doubtful])
            status[doubtful] = np.where(verdicts == Status.CONVERGED, status[doubtful], verdicts)
        return status

    def _mark_lost(self, given: Ints, estimates: Estimates) -> None:
        """A coefficient with no finite estimate is ±inf where it has a direction, else NaN."""
        layout, packing = self.likelihood.layout, self.likelihood.packing
        if not packing.lost.any():
            return
        lost, escape = np.zeros(estimates.values.shape, bool), np.zeros(estimates.values.shape)
        lost[:, : layout.coefficients] = packing.lost[given]
        escape[:, : layout.coefficients] = packing.escape[given]
        lost, escape = lost[:, layout.order], escape[:, layout.order]
        estimates.values[lost] = np.where(escape == 0, np.nan, np.copysign(np.inf, escape))[lost]
        estimates.covariance[lost[:, :, None] | lost[:, None, :]] = np.nan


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
    maxima.covariance[sound, :size, :size] = np.linalg.inv(maxima.information[sound, :size, :size])
