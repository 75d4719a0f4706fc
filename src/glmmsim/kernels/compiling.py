"""The decorators that every kernel is compiled with, and a cache that cannot go stale.

Numba's cache watches only the file that defines a function, and two closures from one factory
can share a symbol. So an entry point's name carries its variant and a digest of the source of
every kernel module that it can reach.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# No "nnan" or "ninf": they would delete the checks for NaN and infinity.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It cannot allocate, so it counts no references."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)(function)


def inlined(function: Function) -> Function:
    """Like `inner`, for a function so small or so hot that a call would cost more than its work."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False, forceinline=True)(function)


def entry(function: Function, allocates: bool = False, **parts: Any) -> Function:
    """Compile, on first use and through the disk cache, a function that Python calls.

    Each of `parts`, a kernel or an integer, replaces the global of that name and so makes a variant
    of the function. (Numba never finds a closure over a kernel in its cache.) Only an entry point
    that `allocates` can create arrays; it takes longer to compile.
    """
    kernels = [function, *(part for part in parts.values() if callable(part))]
    digest = _digest(frozenset(kernel.__module__ for kernel in kernels))
    labels = [getattr(part, "__name__", str(part)) for part in parts.values()]
    namespace = function.__globals__ | parts if parts else function.__globals__
    variant = FunctionType(function.__code__, namespace)
    variant.__qualname__ = "_".join([function.__name__, *labels, digest])
    variant.__doc__ = function.__doc__
    options = {**_OPTIONS, "_nrt": allocates, "nogil": True}
    try:
        return numba.njit(**options, cache=True)(variant)
    except RuntimeError:  # Numba found no folder that it can write to.
        return numba.njit(**options)(variant)


@cache
def _digest(modules: frozenset[str]) -> str:
    reached: dict[str, bytes] = {}
    waiting = [module.rpartition(".")[2] for module in modules]
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached[name] = Path(__file__).with_name(f"{name}.py").read_bytes()
            waiting += re.findall(r"from glmmsim\.kernels\.(\w+) import", reached[name].decode())
    return hashlib.sha256(b"".join(reached[name] for name in sorted(reached))).hexdigest()[:12]
