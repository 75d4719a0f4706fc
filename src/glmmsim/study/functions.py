"""Tell one outside fitter from another, in a way that holds from one process to the next."""

from functools import partial
from types import CodeType
from typing import Any

_DEEPEST = 6


def name_of(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"


def identity_of(value: Any, depth: int = 0) -> Any:
    """Plain data that change with a function's code, defaults and bound settings.

    Other objects count only by their type, and the functions that it calls by name not at all.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    parts: list[Any] = []
    if isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, CodeType):
        parts = [value.co_code.hex(), value.co_consts, value.co_names]
    elif hasattr(value, "__code__"):
        # A list or dict in a closure is more often a record of calls than a setting.
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        settings = [cell for cell in cells if not isinstance(cell, list | dict)]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, settings]
    elif isinstance(value, dict):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, list | tuple):
        parts = list(value)
    elif callable(value) and not isinstance(value, type):
        fields = getattr(value, "__dict__", {}).items()
        parts = [getattr(type(value).__call__, "__code__", None)]
        parts += [item for item in fields if isinstance(item[1], str | int | float | tuple)]
    inner = [identity_of(part, depth + 1) for part in parts] if depth < _DEEPEST else []
    return [name_of(value), *inner]
