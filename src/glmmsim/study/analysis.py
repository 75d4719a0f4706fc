"""One entry of `methods`: a model, a way to fit it, and what is reported of each fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from glmmsim.arrays import Floats
from glmmsim.fitting.fits import Fits
from glmmsim.fitting.methods import Method
from glmmsim.records import MethodInfo


@dataclass(frozen=True)
class Analysis:
    info: MethodInfo
    coding: Any
    method: Method | str | Callable[..., Any]
    assess: tuple[str, ...] | None
    key: str

    def report(self, fits: Fits, covariance: Floats) -> Fits:
        raise NotImplementedError
