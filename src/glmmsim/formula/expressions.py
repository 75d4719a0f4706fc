"""Expressions: trees that hold only known operators and functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from glmmsim.errors import suggestion
from glmmsim.formula.functions import ELEMENTWISE, FUNCTIONS, SEQUENTIAL
from glmmsim.formula.syntax import Form, Node, Source

MOST_HEIGHT = 100

_ADVICE = {
    "factor": "factor() can only be a whole term of a formula.",
    "offset": "offset() can only be added to a formula's fixed part.",
    "cbind": "cbind() can only be a formula's response.",
}


@dataclass(frozen=True)
class Expression:
    tree: Node

    @cached_property
    def text(self) -> str:
        return str(self.tree)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads, in order of first use."""
        return tuple(dict.fromkeys(n.word for n in _walk(self.tree) if n.form is Form.NAME))

    @cached_property
    def name(self) -> str | None:
        """The column that it is, if it is nothing more."""
        bare = self.tree.unbracketed
        return bare.word if bare.form is Form.NAME else None

    @cached_property
    def numeric_names(self) -> tuple[str, ...]:
        """The columns that it does arithmetic on, which cannot be text."""
        operands = [
            argument.unbracketed
            for node in _walk(self.tree)
            if node.is_call(*ELEMENTWISE)
            or (node.form in (Form.UNARY, Form.BINARY) and node.word not in ("==", "!="))
            for argument in node.arguments
        ]
        return tuple(dict.fromkeys(node.word for node in operands if node.form is Form.NAME))

    @cached_property
    def value_names(self) -> tuple[str, ...]:
        """Its columns, but for those that only say which rows belong together."""
        calls = (node for node in _walk(self.tree) if node.is_call(*SEQUENTIAL))
        groups = {id(group.unbracketed) for call in calls for group in call.arguments[1:2]}
        names = (n.word for n in _walk(self.tree) if n.form is Form.NAME and id(n) not in groups)
        return tuple(dict.fromkeys(names))

    @cached_property
    def looks_back(self) -> bool:
        """Whether a row's value depends on earlier rows."""
        return any(node.is_call(*SEQUENTIAL) for node in _walk(self.tree))

    @cached_property
    def label(self) -> str:
        """What results and messages call it."""
        return self.name or self.text


def parse_expression(text: str) -> Expression:
    source = Source(str(text), "expression")
    return checked_expression(source.parse(), source)


def checked_expression(tree: Node, source: Source) -> Expression:
    check_height(tree, source)
    for node in _walk(tree):
        if node.is_binary("~", ":"):
            raise source.fault(node.position, f"{node.word!r} has no meaning in arithmetic.")
        if node.form is Form.CALL:
            _check_call(node, source)
    return Expression(tree)


def check_height(tree: Node, source: Source) -> None:
    if tree.height > MOST_HEIGHT:
        raise source.fault(tree.position, f"It chains more than {MOST_HEIGHT} operations.")


def _check_call(call: Node, source: Source) -> None:
    function = FUNCTIONS.get(call.word)
    if function is None:
        unknown = f"Unknown function {call.word!r}. {suggestion(call.word, FUNCTIONS)}"
        raise source.fault(call.position, _ADVICE.get(call.word, unknown))
    if not function.fewest <= len(call.arguments) <= function.most:
        raise source.fault(call.position, f"Write {function.usage}.")
    if call.word in SEQUENTIAL and source.kind == "formula":
        cause = (
            f"{call.word}() depends on which rows are left out, so it cannot be in a formula. "
            "Make it a column of the data, or one of a study's [variables]."
        )
        raise source.fault(call.position, cause)


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for argument in node.arguments:
        yield from _walk(argument)
