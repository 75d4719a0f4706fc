"""What a user can say about a data file, where its contents leave doubt."""

import json
import re
from dataclasses import dataclass, fields
from enum import Enum, auto
from typing import Any

from glmmsim.arguments import is_number
from glmmsim.errors import GlmmsimError
from glmmsim.reading.sniffing import marks_of

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", ".")


class Interface(Enum):
    """The way by which a file came in, which decides how a message spells an option."""

    COMMAND = auto()
    PYTHON = auto()
    STUDY = auto()

    def spell(self, option: str, value: Any = ...) -> str:
        if self is Interface.COMMAND:
            flag = f"--{option.replace('_', '-')}"
            word = ",".join(value) if isinstance(value, list) else str(value)
            return flag if value is ... else f"{flag} {repr(word) if ' ' in word else word}"
        written = "..." if value is ... else json.dumps(value, ensure_ascii=False)
        if self is Interface.PYTHON:
            return f"{option}={written}"
        return f"{option} = {written} in [data]"


@dataclass(frozen=True)
class FileOptions:
    """None leaves a choice to be made from the file."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    """Counted from 1."""
    sheet: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    """The values that mean a missing one, besides blanks and `MISSING`."""
    not_missing: tuple[str, ...] = ()
    """Those of `MISSING` that are real values in this file."""
    totals: str | None = None
    order: tuple[str, ...] = ()
    """An ordinal outcome's values, from low to high."""
    interface: Interface = Interface.PYTHON

    @property
    def missing_words(self) -> tuple[str, ...]:
        """The cells that are missing as they are spelt."""
        usual = () if self.missing == ("",) else MISSING
        return (*(word for word in usual if word not in self.not_missing), *self.missing)


OPTIONS = tuple(field.name for field in fields(FileOptions) if field.name != "interface")
_LIST_OF_NUMBERS = re.compile(r"-?[0-9.]+([,; ]+-?[0-9.]+)+")
_CHOICES = {"decimal": (".", ","), "totals": ("keep", "drop")}


def file_options(interface: Interface, /, **given: Any) -> FileOptions:
    """The options as any interface takes them, checked."""
    for name in given:
        if name not in OPTIONS:
            raise TypeError(f"Unexpected keyword argument {name!r}.")
    checked = {name: _checked(name, value) for name, value in given.items() if value is not None}
    return FileOptions(**checked, interface=interface)


def _checked(name: str, value: Any) -> Any:
    if name in ("missing", "not_missing", "order"):
        if name == "order" and isinstance(value, str):
            value = value.split(",")
        values = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(one, str) or is_number(one) for one in values):
            raise GlmmsimError(f"{name} takes a list of texts or numbers, not {value!r}.")
        words = tuple(str(one).strip() for one in values)
        for word in words:
            if name == "missing" and _LIST_OF_NUMBERS.fullmatch(word) and not marks_of(word):
                raise GlmmsimError(f"Give each missing value on its own, not as {word!r}.")
        return words
    if name == "header_row":
        if not (is_number(value) and value == int(value) >= 1):
            raise GlmmsimError(f"The header row is a number counted from 1, not {value!r}.")
        return int(value)
    if not isinstance(value, str):
        raise GlmmsimError(f"{name} takes text, not {value!r}.")
    if name == "separator":
        value = "\t" if value in ("tab", "\\t") else value
        if len(value) != 1 or value in '"\r\n':
            raise GlmmsimError(f"The separator is one character or 'tab', not {value!r}.")
    if name in _CHOICES and value not in _CHOICES[name]:
        raise GlmmsimError(f"{name} is {' or '.join(map(repr, _CHOICES[name]))}, not {value!r}.")
    return value
