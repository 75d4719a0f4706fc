"""The one grammar of formulas and expressions, with R's precedence: text to a tree and back."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from glmmsim.errors import GlmmsimError
from glmmsim.formula.transforms import States

MOST_CHARACTERS = 10_000
MOST_NESTING = 50

_COMPARISON = 5
_BINARY = {
    "~": 1, "|": 2, "||": 2, "&": 3, "&&": 3,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARISON),
    "+": 6, "-": 6, "*": 7, "/": 7, "%%": 8, ":": 9, "^": 11,
}  # fmt: skip
_UNARY = {"!": 4, "+": 10, "-": 10}
_SPELLINGS = {"**": "^", "%": "%%"}
_PLAIN_NAME = r"(?:[^\W\d]|\.(?![0-9]))[\w.]*"
_TOKEN = re.compile(
    r"(?P<space>\s+)"
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    rf"|(?:(?:splines|stats|base)::)?(?P<name>{_PLAIN_NAME})"
    r"|`(?P<quoted>[^`]+)`"
    r"""|"(?P<text>[^"]*)"|'(?P<single>[^']*)'"""
    r"|(?P<sign>\|\||&&|[=!<>]=|\*\*|%%|%(?!\w+%)|[-+*/^:~|&!<>(),=])"
)
_HINTS = {
    "`": "It needs a name and a closing backtick.",
    '"': "It has no closing quote.",
    "'": "It has no closing quote.",
    "$": "Give the column's name alone.",
    "%": "Write a / b for nesting, and (x == 1) | (x == 2) for a set of values.",
}
MISPLACED_NAME = "'=' is not allowed here. Write '==' to compare."
_BACKTICKS = "A name that holds spaces or signs goes in backticks, as in `body mass`."


class Form(Enum):
    NUMBER = auto()
    TRUTH = auto()
    TEXT = auto()
    NAME = auto()
    CALL = auto()
    UNARY = auto()
    BINARY = auto()
    BRACKETS = auto()
    NAMED = auto()


@dataclass(frozen=True)
class Node:
    form: Form
    word: str
    """The literal, name, function, operator or argument's name."""
    position: int
    arguments: tuple["Node", ...] = ()
    height: int = 1

    def is_call(self, *functions: str) -> bool:
        return self.form is Form.CALL and self.word in functions

    def is_binary(self, *operators: str) -> bool:
        return self.form is Form.BINARY and self.word in operators

    @property
    def unbracketed(self) -> "Node":
        return self.arguments[0].unbracketed if self.form is Form.BRACKETS else self

    def __str__(self) -> str:
        """The text as R would print it, so that spelling never changes a parameter's name."""
        parts = [str(argument) for argument in self.arguments]
        match self.form:
            case Form.NAME:
                return quote_name(self.word)
            case Form.TEXT:
                return f"'{self.word}'" if '"' in self.word else f'"{self.word}"'
            case Form.CALL | Form.BRACKETS:
                return f"{self.word}({', '.join(parts)})"
            case Form.NAMED:
                return f"{self.word} = {parts[0]}"
            case Form.UNARY:
                return self.word + parts[0]
            case Form.BINARY:
                tight = self.word in ("^", "/", ":", "%%")
                return (self.word if tight else f" {self.word} ").join(parts)
        return self.word


def quote_name(name: str) -> str:
    """A column's or parameter's name as it is written in a formula."""
    plain = re.fullmatch(_PLAIN_NAME, name) and name not in ("TRUE", "FALSE", ".")
    return name if plain else f"`{name}`"


@dataclass(frozen=True)
class Source:
    """Text to be parsed, and how its faults are shown."""

    text: str
    kind: str
    states: States = ()
    """What its transforms have learned, which its expressions carry with them."""

    def fault(self, position: int, cause: str) -> GlmmsimError:
        first = max(0, position - 50)
        excerpt = "".join(c if c.isprintable() else " " for c in self.text[first : position + 25])
        excerpt += "..." * (len(self.text) > position + 25)
        pointer = " " * (position - first) + "^"
        return GlmmsimError(f"Cannot use the {self.kind}. {cause}\n    {excerpt}\n    {pointer}")

    def parse(self) -> Node:
        if len(self.text) > MOST_CHARACTERS:
            raise GlmmsimError(f"The {self.kind} is longer than {MOST_CHARACTERS:,} characters.")
        if not self.text.strip():
            raise GlmmsimError(f"The {self.kind} is empty.")
        return _Parser(self).whole()


class _Token(NamedTuple):
    kind: str
    word: str
    position: int


def _tokens(source: Source) -> list[_Token]:
    tokens: list[_Token] = []
    position = 0
    while position < len(source.text):
        found = _TOKEN.match(source.text, position)
        if not found:
            character = source.text[position]
            hint = _HINTS.get(character, _BACKTICKS)
            raise source.fault(position, f"{character!r} is not allowed here. {hint}")
        kind = str(found.lastgroup)
        if kind == "sign":
            tokens.append(_Token(kind, _SPELLINGS.get(found[kind], found[kind]), position))
        elif kind != "space":
            tokens.append(_Token(kind, found[kind], position))
        position = found.end()
    return [*tokens, _Token("end", "", len(source.text.rstrip()))]


def _branch(form: Form, word: str, position: int, *arguments: Node) -> Node:
    height = 1 + max((argument.height for argument in arguments), default=0)
    return Node(form, word, position, arguments, height)


class _Parser:
    """Precedence climbing."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.waiting = _tokens(source)[::-1]

    def whole(self) -> Node:
        tree = self.expression(0, 0)
        if self.waiting[-1].kind != "end":
            raise self.unexpected()
        return tree

    def expression(self, weakest: int, depth: int) -> Node:
        if depth > MOST_NESTING:
            cause = f"It is nested more than {MOST_NESTING} deep."
            raise self.source.fault(self.waiting[-1].position, cause)
        left = self.operand(depth)
        while (strength := _BINARY.get(self.next_sign(), 0)) > weakest:
            _, word, position = self.waiting.pop()
            if (
                strength == _COMPARISON
                and left.form is Form.BINARY
                and _BINARY[left.word] == strength
            ):
                cause = "Comparisons cannot be chained. Write a < x & x < b."
                raise self.source.fault(position, cause)
            right = self.expression(strength - (word == "^"), depth + 1)
            left = _branch(Form.BINARY, word, position, left, right)
        return left

    def operand(self, depth: int) -> Node:
        kind, word, position = self.waiting.pop()
        if kind == "number":
            return Node(Form.NUMBER, repr(float(word)).removesuffix(".0"), position)
        if kind in ("text", "single"):
            return Node(Form.TEXT, word, position)
        if kind == "name" and self.next_sign() == "(":
            arguments = self.arguments(self.waiting.pop().position, depth)
            return _branch(Form.CALL, word, position, *arguments)
        if kind == "name" and word in ("TRUE", "FALSE"):
            return Node(Form.TRUTH, word, position)
        if kind in ("name", "quoted"):
            return Node(Form.NAME, word, position)
        if word in _UNARY:
            return _branch(Form.UNARY, word, position, self.expression(_UNARY[word], depth + 1))
        if word == "(":
            inner = self.expression(0, depth + 1)
            self.close(position)
            return _branch(Form.BRACKETS, "", position, inner)
        place = "at its end" if kind == "end" else f"before {word!r}"
        raise self.source.fault(position, f"A name or a number is missing {place}.")

    def arguments(self, opened_at: int, depth: int) -> list[Node]:
        arguments = [] if self.next_sign() == ")" else [self.argument(depth + 1)]
        while self.next_sign() == ",":
            self.waiting.pop()
            arguments.append(self.argument(depth + 1))
        self.close(opened_at)
        return arguments

    def argument(self, depth: int) -> Node:
        if self.waiting[-1].kind != "name" or self.waiting[-2][:2] != ("sign", "="):
            return self.expression(0, depth)
        name, sign = self.waiting.pop(), self.waiting.pop()
        return _branch(Form.NAMED, name.word, sign.position, self.expression(0, depth))

    def close(self, opened_at: int) -> None:
        if self.waiting[-1].kind == "end":
            raise self.source.fault(opened_at, "This '(' is never closed.")
        if self.next_sign() != ")":
            raise self.unexpected()
        self.waiting.pop()

    def next_sign(self) -> str:
        return self.waiting[-1].word if self.waiting[-1].kind == "sign" else ""

    def unexpected(self) -> GlmmsimError:
        kind, word, position = self.waiting[-1]
        if (kind, word) == ("sign", "="):
            return self.source.fault(position, MISPLACED_NAME)
        if kind == "sign" and word != "(":
            return self.source.fault(position, f"This {word!r} does not belong here.")
        return self.source.fault(position, f"An operator is missing before {word!r}. {_BACKTICKS}")
