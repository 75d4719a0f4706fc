"""Linear algebra on one thread. More would change the order of its sums, and slow small ones."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
"""The environment of a new process. Apple's Accelerate can be limited in no other way."""


def one_thread() -> AbstractContextManager[Any]:
    """Limit the libraries loaded so far: from this call to the end of its `with`, if it has one."""
    return _libraries(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _libraries(_modules: int) -> ThreadpoolController:
    """The search is slow, and only an import can bring a new library."""
    return ThreadpoolController().select(user_api="blas")
