"""The report's plots, one at a time, as Matplotlib figures."""

from matplotlib.figure import Figure

from glmmsim.analysis.summary import Summary
from glmmsim.analysis.verdicts import Grade, furthest, size
from glmmsim.arguments import check_choice
from glmmsim.errors import GlmmsimError
from glmmsim.model.parameters import Kind
from glmmsim.records import check_scenario_number
from glmmsim.report.render.figures import figure_of
from glmmsim.report.study.scenario_plots import ScenarioPlots
from glmmsim.report.study.trends import trends

_NEEDS = {
    "estimates": "converged fits",
    "differences": "a method that differs from a benchmark or reference of the same model",
    "measures": "converged fits that have this measure",
    "zip": "converged fits with intervals",
    "time": "a benchmark, and another way to evaluate the same likelihood",
    "trends": "several scenarios with enough converged fits",
}
_MOST_PARAMETERS = 6


def plot(
    summary: Summary,
    kind: str,
    *,
    scenario: int | None = None,
    parameter: str | None = None,
    measure: str | None = None,
) -> Figure:
    """`scenario` defaults to the hardest one. `measure` is for `measures` and `trends`."""
    check_choice("plot", kind, list(_NEEDS))
    if parameter is not None:
        check_choice("parameter", parameter, [one.parameter for one in summary.performance])
    if measure is not None:
        check_choice("measure", measure, [m for p in summary.performance[:1] for m in p.measures])
    if scenario is not None:
        check_scenario_number(scenario, len(summary.scenarios))
    if measure is not None and kind not in ("measures", "trends"):
        raise GlmmsimError(f"The plot {kind!r} takes no measure; 'measures' and 'trends' do.")
    if kind == "trends":
        chart = trends(summary, parameter, measure)
    else:
        scenario = scenario or hardest_scenario(
            summary, numerically=kind in ("differences", "time")
        )
        parameters = [parameter] if parameter else plotted_parameters(summary, scenario)
        plots = ScenarioPlots(summary, scenario, parameters)
        draw = plots.paired if kind == "differences" else getattr(plots, kind)
        chart = plots.measures(measure) if kind == "measures" else draw()
    if not chart:
        raise GlmmsimError(f"The plot {kind!r} needs {_NEEDS[kind]}.")
    return figure_of(chart)


def hardest_scenario(summary: Summary, numerically: bool) -> int:
    """The one with the largest numerical error, or else the lowest coverage, or else the first."""
    errors = [v.largest for v in summary.verdicts.values() if v.grade is not Grade.TOO_FEW]
    if numerically and errors:
        return max(errors, key=size).scenario
    if numerically and summary.differences:
        return furthest_scenario(summary)
    cells = [one for one in summary.performance if one.can_judge("coverage")]
    if cells:
        return min(cells, key=lambda one: one["coverage"].value - one.confidence).scenario
    return summary.study.scenarios[0].number


def furthest_scenario(summary: Summary) -> int:
    """The one in which two estimators differ most, or else the first."""
    if not summary.differences:
        return summary.study.scenarios[0].number
    return furthest(summary, summary.differences).scenario


def plotted_parameters(summary: Summary, scenario: int) -> list[str]:
    """All of a few. Of many, the first effects and the first variance parameters."""
    kinds = {one.parameter: one.kind for one in summary.performance if one.scenario == scenario}
    others = [name for name, kind in kinds.items() if kind is not Kind.FIXED]
    fixed = [name for name in kinds if name not in others]
    kept = fixed[: max(_MOST_PARAMETERS // 2, _MOST_PARAMETERS - len(others))]
    return [*kept, *others][:_MOST_PARAMETERS]
