"""A formula with its factor levels fixed, which turns any columns into the same model's arrays."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula import Expression, Formula, evaluate, parse_formula
from glmmsim.formula.evaluation import as_numbers, column_named
from glmmsim.formula.terms import term_label
from glmmsim.formula.values import as_factor, label_of
from glmmsim.model.batch import Batch
from glmmsim.model.columns import Column, Columns, Factor, repeated, row_error, values_of
from glmmsim.model.families import Family, Support
from glmmsim.model.groups import cluster_ranks, serves_as_codes
from glmmsim.model.matrices import Regressor, fill_matrix, regressors_of
from glmmsim.model.parameters import Model, RandomTerm

MOST_EFFECTS = 50
MOST_CATEGORIES = 200

Levels = tuple[str, ...] | None


class Design(NamedTuple):
    """All of a `Batch` that is known before the response.

    The arrays may share memory with each other and with the columns, so nothing writes to them.
    """

    trials: Floats
    offset: Floats
    fixed: Floats
    effects: Floats
    groups: Ints


@dataclass(frozen=True)
class Coding:
    model: Model
    formula: Formula
    levels: tuple[Levels, ...]
    """For each of `formula.covariates`. None where it is numeric."""
    fixed: tuple[Regressor, ...]
    effects: tuple[Regressor, ...]
    ids_are_codes: tuple[bool, ...]
    """For each random term, whether its grouping column needs no renumbering."""

    @property
    def coefficients_by_term(self) -> dict[str, tuple[str, ...]]:
        """The fixed effects of each term, such as `arm` or `arm:time`."""
        return {
            term_label(term): tuple(r.name for r in self.fixed if r.term == term)
            for term in self.formula.fixed.terms
        }

    def design(self, columns: Columns, starts: Ints | None = None) -> Design:
        """`starts` divides stacked data sets, so that each numbers its clusters on its own."""
        formula = self.formula
        used = formula.design_variables
        lengths = [len(column_named(name, columns)) for name in used]
        rows = max(lengths or [len(column) for column in columns.values()], default=0)
        if any(length != rows for length in lengths):
            columns = {name: repeated(columns[name], rows) for name in used}
        if starts is not None and starts[-1] != rows:
            starts = None
        offset, fixed, effects = self.predictors(columns, rows)
        if formula.trials:
            trials = np.empty(rows)
            trials[:] = _finite(formula.trials, columns)
        else:
            trials = fixed[0] if self.fixed and not self.fixed[0].pieces else np.ones(rows)
        terms = []
        for part, direct in zip(formula.random, self.ids_are_codes, strict=True):
            ids = [_cluster_ids(variable.expression, columns) for variable in part.group]
            as_given = direct and serves_as_codes(ids[0])
            terms.append(values_of(ids[0]) if as_given else cluster_ranks(ids, starts))
        groups = terms[0][None] if len(terms) == 1 else np.reshape(terms, (len(terms), rows))
        return Design(trials, offset, fixed, effects, np.require(groups, np.int64, ["C", "W"]))

    def predictors(self, columns: Columns, rows: int) -> tuple[Floats, Floats, Floats]:
        """The offset, and the fixed and random effects' columns."""
        offset = np.zeros(rows)
        for expression in self.formula.offsets:
            offset += _finite(expression, columns)
        values = [
            _finite(variable.expression, columns)
            if levels is None
            else _level_codes(variable.expression, columns, levels)
            for variable, levels in zip(self.formula.covariates, self.levels, strict=True)
        ]
        fixed = fill_matrix(self.fixed, values, rows)
        if self.effects == self.fixed[: len(self.effects)]:
            return offset, fixed, fixed[: len(self.effects)]
        return offset, fixed, fill_matrix(self.effects, values, rows)

    def response(self, columns: Columns) -> Floats:
        if self.model.family.support is Support.CATEGORIES:
            codes = _level_codes(self.formula.response, columns, self.model.categories)
            return codes.astype(np.float64)
        return np.require(_finite(self.formula.response, columns), np.float64, ["C", "W"])

    def batch(self, columns: Columns, starts: Ints) -> Batch:
        """Design columns as long as one data set, beside a stacked response, are shared by all."""
        names = self.formula.response.names
        stacked = {name: repeated(column_named(name, columns), starts[-1]) for name in names}
        design = self.design(columns if self.formula.design_variables else stacked, starts)
        return Batch(starts, self.response(stacked), *design)


def code_model(formula: str, family: Family, columns: Columns, renumber: bool = False) -> Coding:
    """Fix a model's names from sample columns, among which the response need not be.

    A `Factor` keeps all its declared levels, and `factor(x)` has the values in the sample. So do
    an ordinal response's categories. With `renumber`, cluster codes never have gaps.
    """
    parsed = parse_formula(formula)
    levels = []
    for variable in parsed.covariates:
        value = evaluate(variable.expression, columns)
        categorical = variable.categorical or isinstance(value, Factor)
        levels.append(as_factor(value).levels if categorical else None)
    categories: tuple[str, ...] = ()
    if family.support is Support.CATEGORIES and set(parsed.response.names) <= set(columns):
        categories = as_factor(evaluate(parsed.response, columns)).levels
    ids_are_codes = []
    for part in parsed.random:
        ids = [evaluate(variable.expression, columns) for variable in part.group]
        ids_are_codes.append(not renumber and len(ids) == 1 and serves_as_codes(ids[0]))
    return _coding(formula, family, tuple(levels), categories, tuple(ids_are_codes))


@lru_cache(maxsize=64)
def _coding(
    text: str,
    family: Family,
    levels: tuple[Levels, ...],
    categories: tuple[str, ...],
    ids_are_codes: tuple[bool, ...],
) -> Coding:
    formula = parse_formula(text)
    if formula.trials and family.support is not Support.EVENTS:
        raise GlmmsimError(f"cbind() is for the binomial family, and this one is {family.name}.")
    if len(categories) > MOST_CATEGORIES:
        raise GlmmsimError(
            f"The ordinal response {formula.response.label!r} has {len(categories):,} categories. "
            f"The limit is {MOST_CATEGORIES}."
        )
    levels_of = dict(zip(formula.covariates, levels, strict=True))
    for variable, names in levels_of.items():
        if names is not None and len(names) < 2:
            raise GlmmsimError(
                f"The factor {variable.expression.label!r} has only the level "
                f"{', '.join(map(repr, names))}, so it has no effect to estimate."
            )
    if family.support is Support.CATEGORIES:
        # The thresholds span the constant, whatever the formula says.
        fixed = regressors_of(replace(formula.fixed, intercept=True), levels_of)[1:]
    else:
        fixed = regressors_of(formula.fixed, levels_of)
    effects = [regressors_of(part.effects, levels_of) for part in formula.random]
    seen: Counter[tuple[str, str]] = Counter()
    terms = tuple(
        RandomTerm(part.group_name, _effect_names(part.group_name, own, seen), part.correlated)
        for part, own in zip(formula.random, effects, strict=True)
    )
    model = Model(formula.text, family, tuple(r.name for r in fixed), terms, categories)
    _check_parameters(model)
    stacked = tuple(regressor for regressors in effects for regressor in regressors)
    return Coding(model, formula, levels, tuple(fixed), stacked, ids_are_codes)


def _effect_names(
    group: str, effects: list[Regressor], seen: Counter[tuple[str, str]]
) -> tuple[str, ...]:
    """An effect that an earlier term gave the same group is numbered, as in `Intercept.1`."""
    names = tuple(f"{r.name}.{n}" if (n := seen[group, r.name]) else r.name for r in effects)
    seen.update((group, regressor.name) for regressor in effects)
    return names


def _check_parameters(model: Model) -> None:
    names = list(model.fixed)
    for term in model.terms:
        if len(term.effects) > MOST_EFFECTS:
            raise GlmmsimError(
                f"The random term for {term.group!r} has {len(term.effects):,} effects. "
                f"The limit is {MOST_EFFECTS}."
            )
        names += term.sd_names + term.correlation_names
    names += replace(model, fixed=(), terms=()).parameters
    for name, count in Counter(names).items():
        if count > 1:
            raise GlmmsimError(
                f"The model has two parameters named {name!r}. Rename the column, or remove one "
                "of the terms."
            )


def _finite(expression: Expression, columns: Columns) -> np.ndarray:
    """Numbers or flags, in whichever type they have."""
    values = evaluate(expression, columns)
    if isinstance(values, Factor):
        return as_numbers(values, expression.label)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        state = "undefined" if np.isnan(values.flat[row]) else "infinite"
        inputs = [
            f"{name!r} is {label_of(column[row])}"
            for name in expression.names
            if name != expression.name and not isinstance(column := columns[name], Factor)
        ]
        where = f" where {' and '.join(inputs)}" if inputs else ""
        raise row_error(f"{expression.label!r} is {state}{where}", row)
    return values


def _cluster_ids(expression: Expression, columns: Columns) -> Column:
    ids = evaluate(expression, columns)
    return ids if isinstance(ids, Factor) or ids.dtype.kind != "f" else _finite(expression, columns)


def _level_codes(expression: Expression, columns: Columns, levels: tuple[str, ...]) -> Ints:
    factor = as_factor(evaluate(expression, columns))
    codes = factor.codes_in(levels)
    if len(codes) and codes.min() < 0:
        row = int(codes.argmin())
        if factor.codes[row] < 0:
            raise row_error(f"{expression.label!r} is undefined", row)
        level = factor.levels[factor.codes[row]]
        cause = f"The model has no level {level!r} of {expression.label!r}"
        raise row_error(cause, row, suggestion(level, levels))
    return codes
