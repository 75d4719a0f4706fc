"""Estimates from other software, as the records of a study."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmmsim import __version__
from glmmsim.analysis.external.outside_table import LABELS, NUMBERS, tidy_estimates
from glmmsim.arguments import is_number
from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.fitting.fits import Fits, Status
from glmmsim.fitting.inference.wald import wald_columns
from glmmsim.fitting.methods import Inference, Integration
from glmmsim.model.parameters import Kind
from glmmsim.records import (
    MemoryRecords,
    MethodInfo,
    MethodRecords,
    ScenarioInfo,
    ScenarioRecords,
    StudyInfo,
)

Truth = float | Mapping[str, float] | None
TITLE = "Estimates from other software"
_MOST_CELLS = 20_000


def records_from_table(
    table: Any,
    truth: Truth = None,
    reference: str | None = None,
    *,
    confidence: float = 0.95,
    title: str = TITLE,
    columns: Mapping[str, str] | None = None,
) -> MemoryRecords:
    """`truth` is a number, one for each parameter, or None to use the table's column `truth`.

    `columns` maps glmmsim's name for a column to the table's.
    """
    if not (is_number(confidence) and 0 < confidence < 1):
        raise GlmmsimError(f"The confidence level is a fraction such as 0.95, not {confidence!r}.")
    frame = tidy_estimates(table, columns or {})
    cells = frame.groupby(list(LABELS), observed=True)
    if cells.ngroups > _MOST_CELLS:
        raise GlmmsimError(
            f"The table has {cells.ngroups:,} combinations of scenario, method and parameter. "
            f"The limit is {_MOST_CELLS:,}."
        )
    paired = "replicate" in frame
    reference = _reference(reference, list(frame["method"].cat.categories), paired)
    if not paired:
        frame["replicate"] = cells.cumcount() + 1
    if truth is not None:
        frame["truth"] = _true_values(truth, frame["parameter"])
    scenarios = tuple(
        _scenario(number, str(label), rows, Inference(confidence=confidence), paired)
        for number, (label, rows) in enumerate(frame.groupby("scenario", observed=True), start=1)
    )
    info = StudyInfo(
        title=title,
        seed=None,
        replicates=max(len(method.fits) for one in scenarios for method in one.methods),
        rule=None,
        scenarios=tuple(scenario.info for scenario in scenarios),
        versions={"glmmsim": __version__, "numpy": np.__version__, "pandas": pd.__version__},
        reference=reference,
    )
    return MemoryRecords(info, scenarios)


def _reference(name: str | None, methods: list[str], paired: bool) -> str | None:
    if name is None:
        return next((m for m in methods if m.lower() == "benchmark" and paired), None)
    if str(name) not in methods:
        raise GlmmsimError(f"The table has no method {name!r}. {suggestion(str(name), methods)}")
    if not paired:
        raise GlmmsimError("Methods are compared by replicate: the table needs that column.")
    return str(name)


def _true_values(truth: Truth, parameter: pd.Series) -> Floats:
    names = list(parameter.cat.categories)
    if not isinstance(truth, Mapping) and len(names) > 1:
        raise GlmmsimError(
            f"The table has {len(names):,} parameters, so one true value is not enough. Give one "
            f"for each, such as {names[0]!r}, or a column 'truth'."
        )
    given = (
        {str(k): v for k, v in truth.items()} if isinstance(truth, Mapping) else {names[0]: truth}
    )
    for name, value in given.items():
        if name not in names:
            raise GlmmsimError(f"The table has no parameter {name!r}. {suggestion(name, names)}")
        if not is_number(value):
            raise GlmmsimError(f"A true value must be a finite number, not {value!r}.")
    return np.array([given.get(name, math.nan) for name in names], dtype=float)[parameter.cat.codes]


def _scenario(
    number: int, label: str, frame: pd.DataFrame, inference: Inference, paired: bool
) -> ScenarioRecords:
    methods = tuple(
        _method(str(name), rows, inference, model_key="" if paired else str(name))
        for name, rows in frame.groupby("method", observed=True)
    )
    info = ScenarioInfo(
        number=number,
        name="" if label == str(number) else label,
        varied={},
        content={},
        description={"Source": "A table of estimates, which does not say how its data were made."},
        methods=tuple(method.info for method in methods),
    )
    return ScenarioRecords(info, methods, np.unique(frame["replicate"]), features={})


def _kind(parameter: str) -> Kind:
    if parameter.startswith("sd("):
        return Kind.SD
    return Kind.CORRELATION if parameter.startswith("cor(") else Kind.FIXED


def _truth(name: str, values: Floats) -> float:
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) == 0:
        raise GlmmsimError(f"There is no true value for {name!r}. Give one, or a column 'truth'.")
    if len(distinct) > 1:
        raise GlmmsimError(
            f"{name!r} has more than one true value in a scenario, such as {distinct[0]} and "
            f"{distinct[-1]}. Add a column 'scenario' or 'parameter' that tells them apart."
        )
    return float(distinct[0])


def _method(name: str, frame: pd.DataFrame, inference: Inference, model_key: str) -> MethodRecords:
    replicate, row = np.unique(frame["replicate"], return_inverse=True)
    parameter = frame["parameter"].cat.remove_unused_categories()
    names, column = tuple(parameter.cat.categories), parameter.cat.codes.to_numpy()
    wide = {role: np.full((len(replicate), len(names)), np.nan) for role in NUMBERS}
    for role, values in wide.items():
        values[row, column] = frame[role].to_numpy()
    truths = tuple(map(_truth, names, wide.pop("truth").T))
    kinds = tuple(map(_kind, names))
    status, boundary = np.zeros(len(replicate), np.int64), np.zeros(len(replicate), bool)
    np.maximum.at(status, row, frame["status"].to_numpy())
    boundary[row[frame["boundary"].to_numpy()]] = True
    status[(status == Status.CONVERGED) & ~np.isfinite(wide["estimate"]).any(axis=1)] = Status.ERROR
    _add_wald(wide, kinds, inference.confidence)
    for values in wide.values():
        values[status != Status.CONVERGED] = np.nan
    unknown, none = np.full(len(replicate), np.nan), np.zeros(len(replicate), np.int64)
    outside = none + Integration.OUTSIDE
    fits = Fits(status, boundary, unknown, outside, none, none, unknown, none, **wide)
    info = MethodInfo(name, "outside", "", "", "", inference, names, kinds, truths, model_key)
    return MethodRecords(info, replicate, fits, seconds=math.nan)


def _add_wald(wide: dict[str, Floats], kinds: tuple[Kind, ...], confidence: float) -> None:
    """Limits and p-values from the SEs, where the table gives none of its own."""
    wide["df"][np.isnan(wide["df"])] = np.inf
    lower, upper, p_value = wald_columns(
        wide["estimate"], wide["se"], wide["df"], kinds, confidence
    )
    no_limits = np.isnan(wide["lower"]) & np.isnan(wide["upper"])
    np.copyto(wide["lower"], lower, where=no_limits)
    np.copyto(wide["upper"], upper, where=no_limits)
    np.copyto(wide["p_value"], p_value, where=np.isnan(wide["p_value"]))
