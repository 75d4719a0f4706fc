"""The algebra of a formula's terms, as R defines it."""

from dataclasses import dataclass
from typing import TypeAlias

from glmmsim.formula.expressions import Expression, check_settings, checked_expression
from glmmsim.formula.syntax import Form, Node, Source
from glmmsim.formula.transforms import TRANSFORMS

MOST_TERMS = 1000

_Product: TypeAlias = frozenset[int]


@dataclass(frozen=True)
class Variable:
    """A column, or a function of columns, that terms are products of."""

    expression: Expression
    wrappers: tuple[Node, ...]
    """The calls around the expression that make it a factor, innermost first."""

    @property
    def categorical(self) -> bool:
        return bool(self.wrappers)

    @property
    def in_factor(self) -> bool:
        """Whether the user vouched for its values as levels, by writing factor()."""
        return any(call.is_call("factor", "as.factor") for call in self.wrappers)

    @property
    def underlying(self) -> Expression:
        """What its transforms of numbers start from, in units that the user knows."""
        calls = self.expression.transforms
        return Expression(calls[0].arguments[0]) if calls and not self.wrappers else self.expression


Term: TypeAlias = tuple[Variable, ...]


@dataclass(frozen=True)
class Terms:
    intercept: bool
    terms: tuple[Term, ...]
    """Main effects first, then interactions of two, and so on."""

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for term in self.terms for variable in term))


def term_label(term: Term) -> str:
    return ":".join(variable.expression.label for variable in term)


def summands(node: Node) -> list[tuple[bool, Node]]:
    """The parts of a sum, each with whether it is added rather than taken away."""
    parts = []
    while node.is_binary("+", "-"):
        parts.append((node.word == "+", node.arguments[1]))
        node = node.arguments[0]
    return [(True, node), *reversed(parts)]


def expand(parts: list[tuple[bool, Node]], source: Source) -> Terms:
    expander = _Expander(source)
    products = sorted(expander.total(parts, kept=True), key=len)
    terms = [tuple(expander.variables[i] for i in sorted(product)) for product in products]
    return Terms(expander.intercept, tuple(terms))


def is_random(node: Node) -> bool:
    return node.unbracketed.is_binary("|", "||")


class _Expander:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.intercept = True
        self.variables: list[Variable] = []
        self.position_of: dict[str, int] = {}

    def total(self, parts: list[tuple[bool, Node]], kept: bool) -> list[_Product]:
        """`kept` is false inside what is being taken away, where 0 and 1 swap meanings."""
        total: dict[_Product, None] = {}
        for added, node in parts:
            for product in self.products(node, kept == added):
                if added:
                    total[product] = None
                else:
                    total.pop(product, None)
            self.check_count(len(total), node)
        return list(total)

    def products(self, node: Node, kept: bool) -> list[_Product]:
        if is_random(node):
            cause = "A random term stands alone in brackets and is added, as in y ~ x + (1 | g)."
            raise self.source.fault(node.position, cause)
        match node.form, node.word:
            case Form.NUMBER, _ if float(node.word) in (0, 1):
                self.intercept = (float(node.word) == 1) == kept
                return []
            case Form.BRACKETS, _:
                return self.products(node.arguments[0], kept)
            case Form.UNARY, "+" | "-":
                return self.total([(node.word == "+", node.arguments[0])], kept)
            case Form.BINARY, "+" | "-":
                return self.total(summands(node), kept)
            case Form.BINARY, ":" | "*" | "/":
                return self.combine(node, kept)
            case Form.BINARY, "^":
                return self.power(node, kept)
            case Form.NAME, ".":
                raise self.source.fault(node.position, "List the columns in place of '.'.")
            case Form.NAME | Form.CALL, _:
                return [frozenset([self.variable(node)])]
            case Form.TEXT, _:
                cause = "Quotes make text. A column's name goes in backticks, as in `body mass`."
            case Form.BINARY, "~":
                cause = "A formula has only one '~'."
            case _:
                cause = "Arithmetic and comparisons in a term go inside I(), as in I(x > 2)."
        raise self.source.fault(node.position, cause)

    def combine(self, node: Node, kept: bool) -> list[_Product]:
        left, right = (self.products(side, kept) for side in node.arguments)
        if not left or not right:
            raise self.source.fault(node.position, f"{node.word!r} needs a term on each side.")
        if node.word == ":":
            return self.interact(left, right, node)
        if node.word == "*":
            products = [*left, *right, *self.interact(left, right, node)]
        else:
            products = [*left, *self.interact([frozenset().union(*left)], right, node)]
        return list(dict.fromkeys(products))

    def power(self, node: Node, kept: bool) -> list[_Product]:
        base, order = self.products(node.arguments[0], kept), node.arguments[1]
        if len(base) < 2:
            cause = "In a formula '^' crosses terms, as in (a + b)^2. For a square write I(x^2)."
            raise self.source.fault(node.position, cause)
        if order.form is not Form.NUMBER or not order.word.isdigit() or float(order.word) < 1:
            raise self.source.fault(order.position, "The order of interactions is a whole number.")
        products = base
        for _ in range(int(min(float(order.word), len(base))) - 1):
            products = self.interact(base, products, node)
        return products

    def interact(self, left: list[_Product], right: list[_Product], node: Node) -> list[_Product]:
        products: dict[_Product, None] = {}
        for first in left:
            products.update(dict.fromkeys(first | second for second in right))
            self.check_count(len(products), node)
        return list(products)

    def check_count(self, count: int, node: Node) -> None:
        if count > MOST_TERMS:
            raise self.source.fault(node.position, f"It has more than {MOST_TERMS:,} terms.")

    def variable(self, node: Node) -> int:
        inner, wrappers = node, []
        while inner.is_call(*TRANSFORMS) and TRANSFORMS[inner.word].categorical:
            check_settings(inner, self.source)
            wrappers.append(inner)
            inner = inner.arguments[0]
        expression = checked_expression(inner, self.source)
        if not expression.names:
            raise self.source.fault(node.position, "This term uses no column.")
        key = str(node).replace("as.factor(", "factor(")
        if key not in self.position_of:
            self.position_of[key] = len(self.variables)
            self.variables.append(Variable(expression, tuple(reversed(wrappers))))
        return self.position_of[key]
