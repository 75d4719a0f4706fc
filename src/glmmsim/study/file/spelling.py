"""The faults that show without any data, for a scenario whose other faults leave it with none."""

import re
from collections.abc import Mapping, Sequence

from glmmsim.arguments import is_number
from glmmsim.formula import Expression
from glmmsim.model.families import FAMILIES
from glmmsim.study.file.key_reader import KeyReader
from glmmsim.study.file.requests import Request
from glmmsim.study.truth.conversions import parameter_of

# The parameters' names that hold no variable's name.
_OWN_WORDS = {"Intercept", "residual", "threshold"} | {
    family.dispersion.name for family in FAMILIES if family.dispersion
}


def check_spelling(
    study: KeyReader, requests: Sequence[Request], estimands: Mapping[str, Expression]
) -> None:
    """Report only the names that no repair of the other faults could make right."""
    truth = study.table("truth")
    for key, value in truth.entries.items():
        if not is_number(value) and not truth.has_fault_in(key):
            truth.expected(key, "a number")
    formulas = [request.model.formula for request in requests if request.model.formula]
    if len(formulas) < len(requests):
        return
    columns = [*study.table("levels"), *study.table("variables")]
    if "levels" in study and "data" not in study:
        _check_formulas(study, requests, columns)
    known = [*map(parameter_of, truth), *estimands]
    known += [name for request in requests for name in request.estimands]
    variables = [name for formula in formulas for name in formula.variables]
    words = _OWN_WORDS | _words(" ".join([*known, *columns, *variables])) - {"sd", "cor"}
    for name, estimand in estimands.items():
        if not study.table("estimands").has_fault_in(name):
            strange = [part for part in estimand.names if not _words(part) & words]
            study.table("estimands").check_names(name, strange, known, "parameter")
    strange = [
        name for name in study.names("assess", None, "parameter") if not _words(name) & words
    ]
    study.check_names("assess", strange, known, "parameter")


def _check_formulas(study: KeyReader, requests: Sequence[Request], columns: list[str]) -> None:
    """The methods' own formulas, whose predictors must be levels or variables."""
    for request in requests:
        formula, reported = request.model.formula, request.entry.has_fault_in("formula")
        if formula and "formula" in request.entry and not reported:
            used = formula.explanatory_variables
            request.model.check_variables(study.faults, columns, used)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w.]+", text))
