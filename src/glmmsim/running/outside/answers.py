"""What an outside fitter says of one data set."""

from dataclasses import dataclass, field

from glmmsim.arrays import Floats
from glmmsim.fitting.fits import Status


@dataclass(frozen=True)
class OutsideFit:
    status: Status
    """CONVERGED stands only if the estimates prove to be finite."""
    message: str = ""
    columns: dict[str, dict[str, float]] = field(default_factory=dict)
    """Such as `estimate` and `se`, each by parameter."""
    covariance: tuple[list[str], Floats] | None = None
    """Of the named parameters."""
    llf: float = float("nan")
    boundary: bool = False
    iterations: int = 0
    seconds: float = 0.0
    """The CPU time that the fitter took."""
