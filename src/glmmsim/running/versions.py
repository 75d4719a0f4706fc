"""What produced a set of results."""

import platform
from functools import cache
from importlib.metadata import version

from glmmsim import __version__

NUMERICS = 4
"""Raise this with any change that gives a replicate other data, or moves a fit by more than its
tolerance. A store is never extended, and a remote worker never used, across two values."""


@cache
def library_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "pandas", "pyarrow")}
    return {"glmmsim": __version__, "python": platform.python_version(), **libraries}
