"""Run a plan: find what is missing, hand it to workers, and keep what comes back."""

from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from glmmsim.errors import GlmmsimError
from glmmsim.fitting.methods import FittingRule, Method
from glmmsim.kernels.watching import on_compilation
from glmmsim.records import RecordSource, ScenarioRecords
from glmmsim.running.loop import run_chunk
from glmmsim.running.memory import MemoryKeeper
from glmmsim.running.outside.fitters import check_outside_methods
from glmmsim.running.outside.lme4 import lme4_versions
from glmmsim.running.progress import Progress
from glmmsim.running.tasks import Agenda, Outcome, Task, run_task
from glmmsim.running.versions import library_versions
from glmmsim.study.plan import Plan

_MOST_JOBS = 1024
_TASK_SECONDS = 0.25
# Workers take over a second to start, so on two cores they gain nothing for less work than this.
_SECONDS_WORTH_WORKERS = 3.0


class Keeper(Protocol):
    """Where records go: memory or a store."""

    def missing(self) -> list[Task]: ...

    def add(self, task: Task, chunks: list[ScenarioRecords]) -> None: ...

    def records(self) -> RecordSource: ...


class Workers(Protocol):
    task_seconds: float

    def size(self) -> int: ...

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...


def run_plan(
    plan: Plan,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> RecordSource:
    """Compute all that `out` lacks, or everything in memory.

    With no `jobs`, work starts in this process and moves to all cores once that would pay.
    """
    _check_jobs(jobs, scheduler)
    analyses = [analysis for scenario in plan.scenarios for analysis in scenario.analyses]
    check_outside_methods(analyses)
    listener = progress or Progress()
    with ExitStack() as stack:
        stack.enter_context(on_compilation(listener.compiling))
        cluster = None
        if scheduler is not None:
            from glmmsim.running.cluster import ClusterWorkers

            cluster = stack.enter_context(closing(ClusterWorkers(scheduler, listener.note)))
        versions = dict(library_versions())
        if any(isinstance(analysis.method, str) for analysis in analyses):
            versions |= cluster.submit(lme4_versions).result() if cluster else lme4_versions()

        keeper: Keeper
        if out is None:
            keeper = MemoryKeeper(plan, versions)
        else:
            from glmmsim.running.store.writing import open_store

            keeper = stack.enter_context(open_store(Path(out), plan, versions, listener.note))

        agenda = Agenda(keeper.missing())
        outcomes = (
            _run_on(cluster, agenda, plan.rule)
            if cluster
            else _run_locally(agenda, plan.rule, jobs, listener)
        )
        with closing(listener), closing(outcomes):
            listener.advance(0, agenda.total)
            for task, outcome in outcomes:
                keeper.add(task, outcome.chunks)
                agenda.finish(task, outcome)
                listener.advance(agenda.done, agenda.total)
        return keeper.records()


def _check_jobs(jobs: int | None, scheduler: Any) -> None:
    if jobs is None:
        return
    if scheduler is not None:
        raise GlmmsimError("Give jobs or a scheduler, not both: a cluster has its own workers.")
    if not isinstance(jobs, Integral) or not (1 <= jobs <= _MOST_JOBS or jobs == -1):
        raise GlmmsimError(
            f"jobs must be a whole number from 1 to {_MOST_JOBS}, or -1 for all cores, "
            f"not {jobs!r}."
        )


def _run_locally(
    agenda: Agenda, rule: FittingRule, jobs: int | None, progress: Progress
) -> Generator[tuple[Task, Outcome], None, None]:
    while agenda.waiting:
        if jobs in (None, -1) and agenda.seconds_left(_TASK_SECONDS) > _SECONDS_WORTH_WORKERS:
            from joblib import cpu_count

            jobs = cpu_count()
        if jobs is not None and jobs > 1:
            from glmmsim.running.workers import LocalWorkers

            _compile(agenda, rule)
            with closing(LocalWorkers(jobs, progress.note)) as workers:
                yield from _run_on(workers, agenda, rule)
        else:
            task = agenda.take(_TASK_SECONDS)
            yield task, run_task(task, rule)


def _compile(agenda: Agenda, rule: FittingRule) -> None:
    """Fit one replicate of each kind of model here, so that workers find its kernels cached."""
    seen = set()
    for task in agenda.waiting:
        ours = [analysis for analysis in task.analyses if isinstance(analysis.method, Method)]
        kind = tuple(
            (a.coding.model.family, a.coding.model.terms, a.method, a.info.inference.kind)
            for a in ours
        )
        if kind not in seen:
            seen.add(kind)
            run_chunk(task.scenario, task.replicates.start, 1, rule, ours)


def _run_on(
    workers: Workers, agenda: Agenda, rule: FittingRule
) -> Generator[tuple[Task, Outcome], None, None]:
    agenda.start_small()
    running: dict[Future[Outcome], Task] = {}
    while agenda.waiting or running:
        # A second task for each worker keeps it busy while this process writes.
        while agenda.waiting and len(running) < 2 * max(1, workers.size()):
            task = agenda.take(workers.task_seconds)
            running[workers.submit(run_task, task, rule)] = task
        finished, _ = wait(running, timeout=1.0, return_when=FIRST_COMPLETED)
        for future in finished:
            yield running.pop(future), future.result()
