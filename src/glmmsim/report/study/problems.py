"""The tables on where a study goes wrong."""

import shlex
from collections import Counter
from collections.abc import Collection
from functools import partial

from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.findings.failures import causes_of, meaning
from glmmsim.analysis.problem_replicates import LARGEST_SHARE, Case, Contrast, ProblemKind
from glmmsim.analysis.wording import counted, figure, level
from glmmsim.fitting.fits import Status
from glmmsim.report.render.table import Column, Table, flag_if, grouped, tabulate

_MOST_CASES = 6
_MOST_MESSAGES = 10
_LONGEST_MESSAGE = 400
_HEADERS = {
    ProblemKind.FAILURE: "Failed",
    ProblemKind.BOUNDARY: "On a boundary",
    ProblemKind.DISCREPANCY: "Largest discrepancies",
}


def replay_command(evidence: Evidence, case: Case) -> str:
    path = evidence.study.study_file
    if evidence.is_outside:
        return ""
    if path is None:
        return f"study.dataset(replicate={case.replicate}, scenario={case.scenario})"
    scenario = f" --scenario {case.scenario}" if evidence.is_grid else ""
    quoted = shlex.quote(f"./{path}" if path.startswith("-") else path)
    return f"glmmsim dataset {quoted} --replicate {case.replicate}{scenario}"


def features_table(evidence: Evidence, scenario: int) -> Table:
    contrasts = [c for one in evidence.troubles if one.scenario == scenario for c in one.contrasts]

    def cell(problem: ProblemKind, row: list[Contrast]) -> str:
        for one in row:
            if one.problem is problem:
                text = f"{figure(one.affected)} against {figure(one.others)}"
                return flag_if(abs(one.z) > evidence.clear_contrast, text)
        return ""

    counts = {one.problem: one.count for one in contrasts}
    columns: list[Column[list[Contrast]]] = [
        Column("Feature", lambda row: row[0].feature.replace("_", " "), is_text=True),
        *(
            Column(f"{_HEADERS[problem]} (n = {count:,})", partial(cell, problem))
            for problem, count in counts.items()
        ),
    ]
    return tabulate(
        "What sets the hard replicates apart",
        grouped(contrasts, lambda one: one.feature).values(),
        columns,
        note="The mean of each feature in the replicates where any method had the problem, against "
        "the others that could have had it. The largest discrepancies are the top "
        f"{level(LARGEST_SHARE)}. A marked difference is beyond chance, by a rank test that allows "
        "for the number of comparisons.",
    )


def cases_table(evidence: Evidence, scenarios: Collection[int]) -> Table:
    cases = [case for one in evidence.troubles if one.scenario in scenarios for case in one.cases]
    by_problem = grouped(cases, lambda case: case.problem)
    by_status = grouped(by_problem.get(ProblemKind.FAILURE, []), lambda case: case.status)
    shown = [case for alike in by_status.values() for case in alike[:2]]
    distant = sorted(by_problem.get(ProblemKind.DISCREPANCY, []), key=lambda case: -case.in_se)
    shown += distant[:_MOST_CASES] + by_problem.get(ProblemKind.BOUNDARY, [])[:1]

    def problem(case: Case) -> str:
        if case.problem is ProblemKind.FAILURE:
            return f"failed: {case.status}"
        if case.problem is ProblemKind.BOUNDARY:
            return "converged on a boundary"
        values = f"{figure(case.estimate)} against {figure(case.reference)}"
        return f"{case.parameter} is {values}, {figure(case.in_se, 2)} SEs apart"

    def scenario(case: Case) -> str:
        return str(case.scenario) if len(scenarios) > 1 else ""

    columns: list[Column[Case]] = [
        Column("Method", lambda case: case.method, is_text=True),
        Column("Scenario", scenario),
        Column("Replicate", lambda case: str(case.replicate)),
        Column("What happened", problem, is_text=True),
        Column("Replay", partial(replay_command, evidence), is_text=True, is_code=True),
    ]
    note = "Where there are any: the first failures of each kind, the largest differences from the "
    note += "reference, and the first boundary fit."
    if not evidence.is_outside:
        note += " Each command gives the data that were fitted."
    return tabulate("The worst replicates", shown, columns, note=note)


def causes_table(evidence: Evidence) -> Table:
    columns: list[Column[tuple[Status, int]]] = [
        Column("Status", lambda cause: str(cause[0]), is_text=True),
        Column("Fits", lambda cause: f"{cause[1]:,}"),
        Column("Meaning", lambda cause: meaning(evidence, cause[0]), is_text=True),
    ]
    return tabulate("Why fits failed", causes_of(evidence.convergence), columns)


def messages_table(evidence: Evidence) -> Table:
    counts: Counter[tuple[str, str]] = Counter()
    for effort in evidence.efforts:
        counts.update({(effort.method, text): count for text, count in effort.messages.items()})
    columns: list[Column[tuple[tuple[str, str], int]]] = [
        Column("Method", lambda item: item[0][0], is_text=True),
        Column("Fits", lambda item: f"{item[1]:,}"),
        Column("Message", lambda item: item[0][1][:_LONGEST_MESSAGE], is_text=True),
    ]
    note = f"{counted(counts.total(), 'fit')} had a message; results.fits holds them all."
    title = "The commonest errors and warnings of outside fitters"
    return tabulate(title, counts.most_common(_MOST_MESSAGES), columns, note=note)
