"""Keep a run's records in memory."""

from glmmsim.errors import GlmmsimError
from glmmsim.records import PARAMETER_FIELDS, MemoryRecords, ScenarioRecords, StudyInfo
from glmmsim.running.collecting import FIT_FIELDS, Collector
from glmmsim.running.tasks import Task
from glmmsim.study.plan import Plan

_MOST_GIGABYTES = 16


class MemoryKeeper:
    def __init__(self, plan: Plan, versions: dict[str, str]) -> None:
        self._plan, self._versions = plan, versions
        infos = [scenario.info for scenario in plan.scenarios]
        numbers = sum(
            len(FIT_FIELDS) + len(PARAMETER_FIELDS) * len(method.parameters)
            for info in infos
            for method in info.methods
        )
        gigabytes = 8e-9 * numbers * plan.replicates
        if gigabytes > _MOST_GIGABYTES:
            raise GlmmsimError(
                f"These results would take {gigabytes:,.0f} GB, and the limit for a run in memory "
                f"is {_MOST_GIGABYTES} GB. Store them in a folder with `out`."
            )
        self._collectors = {info.number: Collector(info, plan.replicates) for info in infos}

    def missing(self) -> list[Task]:
        replicates = range(1, self._plan.replicates + 1)
        return [Task(scenario, scenario.analyses, replicates) for scenario in self._plan.scenarios]

    def add(self, task: Task, chunks: list[ScenarioRecords]) -> None:
        collector = self._collectors[task.scenario.info.number]
        for chunk in chunks:
            collector.add_features(chunk.replicate, chunk.features)
            for method in chunk.methods:
                collector.add_fits(method)

    def records(self) -> MemoryRecords:
        plan = self._plan
        scenarios = tuple(collector.records() for collector in self._collectors.values())
        infos = tuple(scenario.info for scenario in scenarios)
        info = StudyInfo(
            plan.title, plan.seed, plan.replicates, plan.rule, infos, self._versions,
            plan.study_file,
        )  # fmt: skip
        return MemoryRecords(info, scenarios)
