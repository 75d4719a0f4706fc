"""The tables of paired differences between estimators. They carry no verdict and no rank."""

from collections.abc import Callable, Sequence

from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.findings import Topic
from glmmsim.analysis.measures.discrepancy import Discrepancy
from glmmsim.analysis.verdicts import furthest
from glmmsim.analysis.wording import figure, with_error
from glmmsim.report.render.table import Column, Table, grouped, tabulate

_NOTE = (
    "On the same data, where both fits converged. In SEs: the root mean square difference over the "
    "reference's median standard error, or over the SD of its estimates if it has none. Neither "
    "estimator is taken to be right."
)


def _shown(text: Callable[[Discrepancy], str]) -> Callable[[Discrepancy], str]:
    """Two estimators can coincide, as REML and ML do for a balanced design's coefficients."""
    return lambda one: "0" if one.below_resolution else text(one)


def differences_table(
    records: Sequence[Discrepancy], heading: Callable[[Discrepancy], str]
) -> Table:
    columns: list[Column[Discrepancy]] = [
        Column("Method", lambda one: one.method, is_text=True),
        Column("Mean", _shown(lambda one: with_error(one.mean))),
        Column("Root mean square", _shown(lambda one: with_error(one.rmse))),
        Column("Largest", _shown(lambda one: figure(one.max_abs.value, 2))),
        Column("In SEs", _shown(lambda one: figure(one.in_se.value, 2))),
        Column("Pairs", lambda one: f"{one.rmse.n:,}"),
    ]
    note = f"{_NOTE} Monte Carlo SEs are in brackets."
    return tabulate(Topic.AGREEMENT, records, columns, heading, note)


def differences_overview(evidence: Evidence) -> Table:
    groups = grouped(evidence.differences, lambda one: (one.method, one.parameter)).values()
    columns: list[Column[Discrepancy]] = [
        Column("Method", lambda one: one.method, is_text=True),
        Column("Furthest, in SEs", _shown(lambda one: figure(one.in_se.value, 2))),
        Column("Scenario", lambda one: "" if one.below_resolution else str(one.scenario)),
    ]
    return tabulate(
        Topic.AGREEMENT,
        [furthest(evidence, own) for own in groups],
        columns,
        lambda one: f"{one.parameter}, against {one.reference}",
        _NOTE,
    )
