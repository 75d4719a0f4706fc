"""Answer a question about power for every scenario of a study."""

from dataclasses import dataclass

from glmmsim.errors import GlmmsimError
from glmmsim.running.runner import Runner
from glmmsim.study.grid import points_of, same_key
from glmmsim.study.keys import Faults, Table
from glmmsim.study.plan import Plan
from glmmsim.study.truth import parameter_of
from glmmsim.workflows.power.estimates import Estimate, estimate
from glmmsim.workflows.power.hypothesis import Question, Trial, trials_of
from glmmsim.workflows.power.solving import Goal, Solution, Solver
from glmmsim.workflows.power.tallies import Simulator


@dataclass(frozen=True)
class Answer:
    plan: Plan
    question: Question
    estimates: list[Estimate]
    """For each scenario and method. After a search, at each solution."""
    solutions: list[Solution]
    versions: dict[str, str]

    @property
    def hardest(self) -> Solution | None:
        """The one that serves every scenario, or else one that has no value."""
        return max(self.solutions, key=lambda one: (not one.crossing, one.x), default=None)


def answer(plan: Plan, question: Question, goal: Goal | None, runner: Runner) -> Answer:
    if goal:
        for key, value in plan.scenarios[0].info.varied.items():
            if same_key(key, goal.key) or goal.key in (f"{key}.mean", key.removesuffix(".mean")):
                plan = plan.changed({key: value})
    simulator = Simulator(plan, runner)
    if goal is None:
        trials = [trial for scenario in plan.scenarios for trial in trials_of(scenario, question)]
        _check_effects_are_stated(plan, trials)
        estimates = estimate(simulator, trials, plan.replicates)
        return Answer(plan, question, estimates, [], simulator.versions)
    solvers = [Solver(plan, scenario.info.number, question, goal) for scenario in plan.scenarios]
    if not goal.key.startswith("truth."):
        _check_effects_are_stated(plan, [solver.start for solver in solvers])
    solutions = [solver.solve(simulator) for solver in solvers]
    return Answer(
        plan, question, [one.estimate for one in solutions], solutions, simulator.versions
    )


def _check_effects_are_stated(plan: Plan, trials: list[Trial]) -> None:
    """Power at a pilot's own estimate only restates the pilot's p-value."""
    points = points_of(Table(plan.source, "", Faults()))
    for trial in trials:
        stated = set(
            map(parameter_of, points[trial.scenario.info.number - 1].keys.get("truth", ()))
        )
        for name in trial.effect:
            if name not in stated:
                raise GlmmsimError(
                    f"The true value of {name!r} is the pilot's estimate, {trial.effect[name]:.3g}, "
                    "which is too uncertain to plan on. State the smallest effect that matters in "
                    "[truth]."
                )
