"""Read typed values out of a study's tables, and gather every fault on the way.

A value with a fault is replaced by a harmless one, so that the checks that follow can still run.
"""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from glmmsim.arguments import is_number
from glmmsim.errors import GlmmsimError, nearest, suggestion
from glmmsim.formula import Expression, parse_expression
from glmmsim.study.file.size_limits import MOST_FAULTS_SHOWN

_LONGEST_SHOWN = 60
# Alone, or in the text of an expression. A whole number is exact, however long.
_LONG_NUMBER = re.compile(r"(?<![\w.])(?=[\d.]{14})\d+\.\d\d+(?:e[+-]?\d+)?")


class Faults:
    def __init__(self) -> None:
        self.messages: list[str] = []
        self.questions: list[str] = []
        """Requests for true values. They stop a run, but not a data set or a limit."""

    def __len__(self) -> int:
        return len(self.messages)

    def add(self, path: str, message: str) -> None:
        self.messages.append(f"{path}: {message}" if path else message)

    @contextmanager
    def at(self, path: str) -> Iterator[None]:
        """Record a `GlmmsimError` under this key, and carry on after the block."""
        try:
            yield
        except GlmmsimError as error:
            self.add(path, str(error))


class KeyReader:
    """One table of a study. `path` is its dotted key."""

    def __init__(
        self, entries: Any, path: str, faults: Faults, known: Collection[str] | None = None
    ) -> None:
        self.path, self.faults = path, faults
        self.entries: dict[str, Any] = dict(entries) if isinstance(entries, Mapping) else {}
        self.is_table = isinstance(entries, Mapping)
        if not self.is_table:
            holding = f" with the keys {', '.join(known)}" if known else ""
            faults.add(path, f"Expected a table{holding}, not {shown(entries)}.")
        if known is not None:
            self.keep_only(known)

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def keep_only(self, known: Collection[str]) -> None:
        """Report other keys. A misspelt one is then read as the key that it is nearest to."""
        for key in self.unknown_keys(known):
            self.fault(key, f"Unknown key. {suggestion(key, known)}")
            if meant := nearest(key, known):
                self.entries.setdefault(meant, self.entries[key])
        self.entries = {key: value for key, value in self.entries.items() if key in known}

    def unknown_keys(self, known: Collection[str]) -> list[str]:
        """As many as are worth a message each. The rest are counted in one."""
        unknown = [key for key in self.entries if key not in known]
        if len(unknown) > MOST_FAULTS_SHOWN:
            self.faults.add(self.path, f"There are {len(unknown):,} unknown keys.")
        return unknown[:MOST_FAULTS_SHOWN]

    def path_of(self, key: str) -> str:
        plain = (
            key if re.fullmatch(r"[\w-]{1,80}", key) else json.dumps(key[:200], ensure_ascii=False)
        )
        return f"{self.path}.{plain}" if self.path else plain

    def fault(self, key: str, message: str) -> None:
        self.faults.add(self.path_of(key), message)

    def has_fault_in(self, key: str) -> bool:
        path = self.path_of(key)
        return any(message.startswith((f"{path}:", f"{path}.")) for message in self.faults.messages)

    def expected(self, key: str, what: str) -> None:
        self.fault(key, f"Expected {what}, not {shown(self.entries[key])}.")

    def require(self, key: str, example: str) -> bool:
        if key not in self and self.is_table:
            self.fault(key, f"This key is missing. For example: {key} = {example}")
        return key in self

    def table(self, key: str, known: Collection[str] | None = None) -> "KeyReader":
        return KeyReader(self.entries.get(key, {}), self.path_of(key), self.faults, known)

    def number(
        self, key: str, default: float, low: float = -math.inf, high: float = math.inf
    ) -> float:
        if key in self:
            if is_number(value := self.entries[key]) and low <= value <= high:
                return float(value) + 0.0  # -0.0 becomes 0.0
            self.expected(key, f"a number{_range(low, high)}")
        return default

    def between(self, key: str, default: float, low: float, high: float = math.inf) -> float:
        """A number that equals neither of its limits."""
        if key in self:
            if is_number(value := self.entries[key]) and low < value < high:
                return float(value)
            below = f" and below {high:g}" if high < math.inf else ""
            self.expected(key, f"a number above {low:g}{below}")
        return default

    def whole(self, key: str, default: int, low: int, high: float = math.inf) -> int:
        if key in self:
            if is_whole(value := self.entries[key], low, high):
                return int(value)
            self.expected(key, f"a whole number{_range(low, high)}")
        return default

    def flag(self, key: str) -> bool:
        if not isinstance(self.entries.get(key, False), bool):
            self.expected(key, "true or false")
        return self.entries.get(key) is True

    def text(self, key: str) -> str | None:
        if key in self:
            if isinstance(self.entries[key], str):
                return str(self.entries[key])
            self.expected(key, "text in quotes")
        return None

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        chosen = self.text(key)
        if chosen is not None and chosen not in choices:
            self.fault(key, f"Unknown choice {shown(chosen)}. {suggestion(chosen, choices)}")
            return default
        return chosen or default

    def names(self, key: str, known: Collection[str] | None, noun: str) -> tuple[str, ...]:
        """One name or a list of names, less those that are not known."""
        value = self.entries.get(key, [])
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            self.expected(key, f"a {noun}'s name in quotes, or a list of them")
            return ()
        known = names if known is None else known
        self.check_names(key, names, known, noun)
        return tuple(dict.fromkeys(name for name in names if name in known))

    def check_names(
        self, key: str, names: Collection[str], known: Collection[str], noun: str, advice: str = ""
    ) -> bool:
        unknown = [name for name in names if name not in known]
        for name in unknown[:20]:
            self.fault(key, f"Unknown {noun} {shown(name)}. {suggestion(name, known)}{advice}")
        return not unknown

    def expression(self, key: str, default: float, known: Collection[str] | None) -> Expression:
        """A number, or an expression of the variables that are known."""
        value = self.entries.get(key, default)
        if isinstance(value, str):
            with self.faults.at(self.path_of(key)):
                parsed = parse_expression(value)
                if known is None or self.check_names(key, parsed.names, known, "variable"):
                    return parsed
        elif is_number(value):
            default = value
        else:
            self.expected(key, "a number, or an expression in quotes")
        return parse_expression(repr(float(default) + 0.0).removesuffix(".0"))


def is_whole(value: Any, low: float, high: float) -> bool:
    return is_number(value) and value == int(value) and low <= value <= high


def shown(value: Any) -> str:
    """A value as a message quotes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | list | dict):
        return f"a {type(value).__name__}"
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def digest(content: Any) -> str:
    """128 bits that stand for plain data, whatever the order of its tables' keys.

    Numbers count to 12 digits. The last bits of a computed one, such as log 0.8, depend on the
    system, and must decide neither the random numbers nor whether a store can be resumed.
    """
    text = json.dumps(content, sort_keys=True)
    rounded = _LONG_NUMBER.sub(lambda number: repr(float(f"{float(number[0]):.12g}")), text)
    return hashlib.sha256(rounded.encode()).hexdigest()[:32]


def _range(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:,.12g} to {high:,.12g}"
    return f" of at least {low:g}" if low > -math.inf else ""
