"""Other fits of the user's model, and how far each lies from a reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmmsim.analysis.wording import figure, listed
from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.fitted.single import SingleFit
from glmmsim.fitting.engine import Fitter
from glmmsim.fitting.fits import Fits, Status
from glmmsim.fitting.methods import Inference
from glmmsim.model.parameters import Kind, Model

LARGE = 1.0
"""In SEs: the move that a user should hear of."""
TIMES_USUAL = 10
_ROWS_AT_ONCE = 400_000


@dataclass(frozen=True)
class Refits:
    model: Model
    reference: Fits
    """One fit."""
    labels: Sequence[str]
    fits: Fits

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def moves(self) -> Floats:
        """Each estimate less the reference's, in the reference's SEs. NaN for a failed fit.

        Where the reference lies on a boundary, the other fit's SE stands in. NB2's size is measured
        by its reciprocal, in which the Poisson limit is a finite distance away.
        """
        (origin, unit), (values, se) = map(self._measured, (self.reference, self.fits))
        correlations = np.array([kind is Kind.CORRELATION for kind in self.model.kinds.values()])
        # From a correlation of 1 to one of −1, neither fit has an SE.
        unit = np.where(np.isfinite(unit), unit, np.where(correlations & np.isnan(se), 1.0, se))
        with np.errstate(all="ignore"):
            moves = np.where(values == origin, 0.0, (values - origin) / unit)
            moves[self.failed[:, None] | ~np.isfinite(values + origin)] = np.nan
        return moves

    @cached_property
    def failed(self) -> Flags:
        """With no estimates, or with separation where the reference has an estimate.

        A refit that only lacks the rows of some level or category is as good as any other.
        """
        return ~self.fits.has_estimates | self._separated.any(axis=1)

    @cached_property
    def _separated(self) -> Flags:
        fixed = np.array([name in self.model.fixed for name in self.model.parameters])
        return np.isinf(self.fits.estimate) & np.isfinite(self.reference.estimate) & fixed

    def failure(self, number: int) -> str:
        """What a change does that `failed`, to end a sentence."""
        if not self.fits.has_estimates[number]:
            return f"makes the fit fail ({self.status(number)})"
        names = np.array(self.model.parameters)[self._separated[number]].tolist()
        return f"sends {listed(names)} to infinity (separation)"

    @cached_property
    def sizes(self) -> Floats:
        """Of the moves, with 0 where there is none to measure."""
        return np.nan_to_num(np.abs(self.moves))

    @cached_property
    def largest(self) -> Floats:
        return self.sizes.max(axis=1)

    def beyond_chance(self, share: Floats | float, clusters: int) -> Flags:
        """The large moves that chance seldom gives when this share of sound data is changed.

        The usual move is √(share / (1 − share)) SEs, and the largest of many has a long tail. To an
        SD, one row can be worth a cluster. A correlation swings freely beside a small SD.
        """
        kinds = np.array(list(self.model.kinds.values()))
        shares = np.maximum(np.reshape(share, (-1, 1)), (kinds == Kind.SD) / clusters)
        limits = np.maximum(TIMES_USUAL * np.sqrt(shares / np.maximum(1 - shares, 1e-9)), LARGE)
        return (self.sizes >= limits) & (kinds != Kind.CORRELATION)

    def status(self, number: int) -> str:
        return str(Status(self.fits.status[number]))

    def change(self, number: int, column: int | None = None) -> str:
        """`x from 0.52 to 0.31 (1.4 SEs)`, for the estimate that moves most unless told."""
        column = int(self.sizes[number].argmax()) if column is None else column
        old, new = self.reference.estimate[0, column], self.fits.estimate[number, column]
        return (
            f"{self.model.parameters[column]} from {figure(old)} to {figure(new)} "
            f"({in_ses(self.sizes[number, column])})"
        )

    def _measured(self, fits: Fits) -> tuple[Floats, Floats]:
        values, se = fits.estimate.copy(), fits.se.copy()
        # A parameter whose boundary is at infinity moves on the scale of its inverse.
        if (own := self.model.one_dispersion) and own.can_vanish and own.power < 0:
            shifted = values[:, -1] + own.saturates  # 0 is then a boundary too.
            values[:, -1], se[:, -1] = -1 / shifted, se[:, -1] / shifted**2
        return values, se


def in_ses(size: float) -> str:
    return "under 0.001 SEs" if size < 0.001 else f"{figure(size, 2)} SEs"


def refit(fit: SingleFit, labels: Sequence[str], responses: Callable[[Ints], Floats]) -> Refits:
    """Fit many versions of the data as batches, each from its own usual start.

    `responses` gives a row for each version numbered, with NaN for the data rows that it lacks.
    """
    batch, parts = fit.observed.batch, []
    # Tests that need refits of their own would multiply the work.
    inference = Inference() if fit.inference.rule.refits else fit.inference
    step = max(_ROWS_AT_ONCE // fit.observed.rows, 1)
    for first in range(0, len(labels), step):
        versions = responses(np.arange(first, min(first + step, len(labels))))
        kept = ~np.isnan(versions)
        starts = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
        stack = replace(batch.rows(np.nonzero(kept)[1], starts), response=versions[kept])
        parts.append(Fitter(fit.model, stack, fit.rule).fit(fit.solved.method, inference).fits)
    fits = Fits.concatenate(parts)
    if inference != fit.inference:
        fits = replace(fits, p_value=np.full(fits.p_value.shape, np.nan))
    return Refits(fit.model, fit.fits, labels, fits)
