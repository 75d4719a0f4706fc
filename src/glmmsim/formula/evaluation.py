"""An expression's value on columns, by walking its tree. Nothing is run as code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula.expressions import Expression, settings_of
from glmmsim.formula.functions import ELEMENTWISE, SEQUENTIAL
from glmmsim.formula.syntax import Form, Node
from glmmsim.formula.transforms import TRANSFORMS, Sample, State
from glmmsim.formula.transforms.record import EachColumn
from glmmsim.formula.values import Factor, distinct, label_of

_ARITHMETIC = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod,
}  # fmt: skip
_TESTS = {
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal, "&": np.logical_and, "&&": np.logical_and, "|": np.logical_or,
    "||": np.logical_or,
}  # fmt: skip


def evaluate(expression: Expression, columns: Mapping[str, Any], starts: Ints | None = None) -> Any:
    """An array of numbers or flags, or a `Factor` where the value is text.

    Columns and scalars broadcast as in NumPy. An undefined value, such as log(-1), is NaN, and so
    is a comparison with one. `starts` divides stacked data sets, which `cumsum` and `lag` never
    cross. A transform may give several columns, with the shape (columns, rows).
    """
    if expression.name is not None:
        return column_named(expression.name, columns)
    try:
        with np.errstate(all="ignore"):
            return _Evaluator(columns, starts, dict(expression.states)).value(expression.tree)
    except ValueError as error:
        if isinstance(error, GlmmsimError) or "broadcast" not in str(error):
            raise
        raise GlmmsimError(f"The parts of {expression.text!r} differ in size.") from None


def learn(call: Node, values: Any, rows: float | None = None) -> State:
    """A transform's state, from the values of its first argument.

    `rows` is the size of one data set, if the values may be those of several.
    """
    transform, label = TRANSFORMS[call.word], Expression(call.arguments[0]).label
    if transform.by_column and isinstance(values, np.ndarray) and values.ndim > 1:
        return EachColumn(tuple(learn(call, column, rows) for column in values))
    try:
        with np.errstate(all="ignore"):
            if not transform.categorical:
                values = one_column(as_numbers(values, label), label)
                values = values[np.isfinite(values)]
                if not len(values):
                    raise GlmmsimError(f"{label!r} has no finite value.")
            settings = {
                name.lower().replace(".", "_"): _setting(node)
                for name, node in (settings_of(call) or {}).items()
            }
            return transform.learn(Sample(values, label, rows or len(values)), **settings)
    except GlmmsimError as error:
        raise GlmmsimError(f"Cannot use {call}. {error}") from None


def _setting(node: Node) -> Any:
    """A word, a flag, a number or a list of numbers."""
    if node.form is Form.NAME:
        return {"T": True, "F": False}.get(node.word, node.word)
    if node.form is Form.TEXT:
        return node.word
    return np.asarray(evaluate(Expression(node), {})).tolist()


def one_column(value: Any, label: str) -> Any:
    if (value.codes if isinstance(value, Factor) else value).ndim > 1:
        raise GlmmsimError(f"{label!r} has {len(value)} columns where one is needed.")
    return value


def column_named(name: str, columns: Mapping[str, Any]) -> Any:
    if name not in columns:
        raise GlmmsimError(f"Unknown column {name!r}. {suggestion(name, columns)}")
    return columns[name]


def as_numbers(value: Any, label: object) -> Floats:
    if isinstance(value, Factor):
        example = f", such as {value.levels[0]!r}," if value.levels else ""
        raise GlmmsimError(f"{str(label)!r} holds text{example} where numbers are needed.")
    return np.asarray(value, dtype=np.float64)


@dataclass
class _Evaluator:
    columns: Mapping[str, Any]
    starts: Ints | None
    states: Mapping[str, State]

    def value(self, node: Node) -> Any:
        match node.form:
            case Form.NUMBER:
                return np.float64(node.word)
            case Form.TRUTH:
                return np.bool_(node.word == "TRUE")
            case Form.TEXT:
                return Factor(np.zeros((), dtype=np.int64), (node.word,))
            case Form.NAME:
                return column_named(node.word, self.columns)
            case Form.UNARY:
                operand = self.numbers(node.arguments[0])
                if node.word == "!":
                    return _unless_undefined(operand == 0, operand)
                return -operand if node.word == "-" else operand
            case Form.BINARY if node.word in _ARITHMETIC:
                return _ARITHMETIC[node.word](*map(self.numbers, node.arguments))
            case Form.BINARY:
                return self.test(node)
            case Form.CALL if node.word in ELEMENTWISE:
                return ELEMENTWISE[node.word].apply(*map(self.numbers, node.arguments))
            case Form.CALL if node.word in SEQUENTIAL:
                return self.along_groups(node)
            case Form.CALL if node.word == "ifelse":
                return self.choose(node)
            case Form.CALL if node.word in TRANSFORMS:
                value = self.states[str(node)].apply(self.numbers(node.arguments[0]))
                return value[0] if value.shape[:-1] == (1,) else value
            case Form.CALL if node.word == "c":
                return np.hstack([self.numbers(argument) for argument in node.arguments])
        return self.value(node.arguments[0])

    def numbers(self, node: Node) -> Floats:
        value = self.value(node)
        return as_numbers(value, node)

    def test(self, node: Node) -> Any:
        left, right = map(self.value, node.arguments)
        if isinstance(left, Factor) or isinstance(right, Factor):
            return _compare_text(node, left, right)
        return _unless_undefined(_TESTS[node.word](left, right), left, right)

    def choose(self, node: Node) -> Any:
        condition = self.numbers(node.arguments[0])
        yes, no = map(self.value, node.arguments[1:])
        if isinstance(yes, Factor) != isinstance(no, Factor):
            raise GlmmsimError(f"{str(node)!r} mixes text with numbers.")
        if not isinstance(yes, Factor):
            return _unless_undefined(np.where(condition != 0, yes, no), condition)
        levels = tuple(sorted({*yes.levels, *no.levels}))
        codes = np.where(condition != 0, yes.codes_in(levels), no.codes_in(levels))
        return Factor(np.where(np.isnan(condition), -1, codes), levels)

    def along_groups(self, node: Node) -> Floats:
        values = self.numbers(node.arguments[0])
        group = self.value(node.arguments[1]) if len(node.arguments) > 1 else 0
        group = group.codes if isinstance(group, Factor) else group
        values, group, *first = np.broadcast_arrays(
            values, group, *map(self.numbers, node.arguments[2:])
        )
        if values.ndim != 1:
            raise GlmmsimError(f"{str(node)!r} needs a column of rows to run along.")
        key = distinct(group)[1]
        if self.starts is not None and len(key):
            sizes = np.diff(self.starts)
            key = key + np.repeat(np.arange(len(sizes)) * (key.max() + 1), sizes)
        order = slice(None) if (key[1:] >= key[:-1]).all() else np.argsort(key, kind="stable")
        begins = np.flatnonzero(np.diff(key[order], prepend=-1))
        result = np.empty(len(values))
        result[order] = SEQUENTIAL[node.word].apply(
            values[order], begins, *(column[order] for column in first)
        )
        return result


def _unless_undefined(result: Any, *operands: Any) -> Any:
    for operand in operands:
        if np.asarray(operand).dtype.kind == "f" and (undefined := np.isnan(operand)).any():
            result = np.where(undefined, np.nan, result)
    return result


def _compare_text(node: Node, left: Any, right: Any) -> Any:
    if node.word not in ("==", "!="):
        raise GlmmsimError(f"In {str(node)!r}, text can only be compared with == or !=.")
    sides = list(zip((left, right), node.arguments, strict=True))
    if not isinstance(left, Factor) or (left.codes.ndim == 0 and isinstance(right, Factor)):
        sides.reverse()
    (column, written), (other, _) = sides
    if not isinstance(other, Factor):
        if np.ndim(other):
            raise GlmmsimError(f"{str(node)!r} compares text with a column of numbers.")
        other = Factor(np.zeros((), dtype=np.int64), (label_of(np.asarray(other).item()),))
    if other.codes.ndim == 0 and column.codes.ndim:
        wanted = other.levels[int(other.codes)]
        if wanted not in column.levels:
            hint = suggestion(wanted, column.levels)
            raise GlmmsimError(f"{str(written)!r} never has the value {wanted!r}. {hint}")
    result = _TESTS[node.word](column.codes, other.codes_in(column.levels))
    missing = (column.codes < 0) | (other.codes < 0)
    return np.where(missing, np.nan, result) if missing.any() else result
