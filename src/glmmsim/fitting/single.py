"""One model fitted to one user's data set: what every later question starts from."""

from typing import Any

from glmmsim.errors import GlmmsimError
from glmmsim.fitting.causes import cause_of
from glmmsim.fitting.engine import Fitter
from glmmsim.fitting.fits import Status
from glmmsim.fitting.methods import FittingRule, Inference, Method
from glmmsim.model.parameters import Model
from glmmsim.reading.observed import Observed


class SingleFit:
    def __init__(
        self,
        observed: Observed,
        asked: Method,
        inference: Inference,
        rule: FittingRule,
        index: Any = None,
    ) -> None:
        """`index` is that of the user's pandas frame, with the rows that were left out."""
        self.observed, self.asked, self.inference, self.rule = observed, asked, inference, rule
        self._index = index
        self.fitter = Fitter(observed.coding.model, observed.batch, rule)
        self.fitted = self.fitter.fit(asked, inference)
        self.fits, self.solved = self.fitted.fits, self.fitted.parts[0][1]

    @property
    def model(self) -> Model:
        return self.observed.coding.model

    @property
    def estimates(self) -> dict[str, float]:
        return dict(zip(self.model.parameters, self.fits.estimate[0].tolist(), strict=True))

    @property
    def status(self) -> str:
        return str(Status(self.fits.status[0]))

    @property
    def converged(self) -> bool:
        return bool(self.fits.converged[0])

    @property
    def boundary(self) -> bool:
        """Whether the maximum has an SD of 0, a correlation of ±1 or an infinite NB2 size."""
        return bool(self.fits.boundary[0])

    @property
    def cause(self) -> str:
        """Why the fit failed. Empty if it converged."""
        return cause_of(self.solved)

    @property
    def method(self) -> str:
        """The method that was used, and so what `auto` chose."""
        return str(self.solved.method)

    @property
    def is_exact(self) -> bool:
        """Whether the likelihood has no integral to approximate."""
        return self.solved.solver.likelihood.structure.dimensions == 0

    @property
    def row_labels(self) -> Any:
        """A pandas index of the rows used."""
        import pandas as pd

        observed = self.observed
        every = pd.RangeIndex(observed.rows + observed.dropped)
        every = every if self._index is None else self._index
        return every if observed.kept is None else every[observed.kept]

    def require_converged(self, wanted: str) -> None:
        if not self.converged:
            raise GlmmsimError(
                f"The fit of {self.model.formula!r} failed ({self.status}), so it has no {wanted}. "
                f"{self.cause}"
            )
