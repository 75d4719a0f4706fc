"""What a user can ask of a fit: its method, its convergence rule and its inference."""

import re
from dataclasses import dataclass
from enum import IntEnum

from glmmsim.arguments import check_choice, check_fraction, check_whole, is_number
from glmmsim.errors import GlmmsimError, suggestion

MOST_NODES = 20_000
INFERENCES = ("wald", "t", "lrt", "profile")


class Integration(IntEnum):
    AUTO = 0
    LAPLACE = 1
    GH = 2
    AGQ = 3
    BENCHMARK = 4
    REML = 5
    OUTSIDE = 6
    """Fitted by other software."""


@dataclass(frozen=True)
class Method:
    integration: Integration
    nodes: int = 1
    tolerated: float = 0.0
    """The accuracy, in standard errors, that will do where the benchmark's own is out of reach."""

    def __str__(self) -> str:
        name = self.integration.name.lower()
        has_nodes = self.integration in (Integration.GH, Integration.AGQ)
        return f"{name}:{self.nodes}" if has_nodes else name


def parse_method(text: str) -> Method:
    name = str(text).strip().lower()
    if name in ("auto", "laplace", "benchmark", "reml"):
        return Method(Integration[name.upper()])
    quadrature = re.fullmatch(r"(gh|agq) *: *([0-9]{1,9})", name)
    if name.startswith("lme4"):
        raise GlmmsimError(
            f"Method {text!r} is not one of glmmsim's own. A study can run R's lme4, as 'lme4:1'."
        )
    if not quadrature:
        hint = suggestion(name, ("laplace", "gh:K", "agq:K", "benchmark", "auto", "reml"))
        count = " K is a number of nodes, as in 'agq:5'." if ":K" in hint else ""
        raise GlmmsimError(f"Unknown method {text!r}. {hint}{count}")
    method = Method(Integration[quadrature[1].upper()], int(quadrature[2]))
    # One fixed node lies at 0, where the likelihood does not depend on the SD.
    fewest = 2 if method.integration is Integration.GH else 1
    if not fewest <= method.nodes <= MOST_NODES:
        raise GlmmsimError(f"Method {text!r} needs from {fewest} to {MOST_NODES:,} nodes.")
    return method


@dataclass(frozen=True)
class FittingRule:
    """The convergence rule, set in advance and shared by all methods."""

    tolerance: float = 1e-6
    """The longest Newton step that may remain, in standard errors."""
    max_iterations: int = 500
    benchmark_tolerance: float = 1e-6
    """The most that the next rung may change the log likelihood, and each estimate in standard
    errors."""

    def __post_init__(self) -> None:
        check_fraction("tolerance", self.tolerance)
        check_whole("max_iterations", self.max_iterations, 0, 10**9)
        check_fraction("benchmark_tolerance", self.benchmark_tolerance)


@dataclass(frozen=True)
class Inference:
    kind: str = "wald"
    """One of `INFERENCES`."""
    confidence: float = 0.95
    df: float | None = None
    """Replaces the rule for the degrees of freedom of `t` and `lrt`."""

    def __post_init__(self) -> None:
        check_choice("inference", self.kind, INFERENCES)
        check_fraction("A confidence level", self.confidence)
        if self.df is not None and not (is_number(self.df) and self.df > 0):
            raise GlmmsimError(f"Degrees of freedom are a number above 0, not {self.df!r}.")
