"""Terms to the rows of a model matrix, by the rules of R's `model.matrix`."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError
from glmmsim.formula.terms import Term, Terms, Variable, term_label
from glmmsim.model.parameters import INTERCEPT

MOST_COLUMNS = 2000
MOST_CELLS = 1_000_000_000


class Piece(NamedTuple):
    """A covariate's values, or the indicator of one of its levels."""

    covariate: int
    level: int | None


class Regressor(NamedTuple):
    """One column of a model matrix: the product of its pieces, of which an intercept has none."""

    name: str
    pieces: tuple[Piece, ...]
    term: Term

    @property
    def variables(self) -> set[str]:
        """The data's columns that it is made from."""
        return {name for variable in self.term for name in variable.expression.names}


def regressors_of(
    terms: Terms, levels: Mapping[Variable, tuple[str, ...] | None]
) -> list[Regressor]:
    """`levels` holds every covariate in order, with None for a numeric one.

    A factor loses its first level in a term whose other variables all lie within an earlier term.
    Without an intercept, the first factor to appear keeps every level.
    """
    position = {variable: index for index, variable in enumerate(levels)}
    regressors = [Regressor(INTERCEPT, (), ())] if terms.intercept else []
    earlier: list[set[int]] = [set()]
    spans_constant = terms.intercept
    for term in terms.terms:
        members = {position[variable] for variable in term}
        choices: list[list[tuple[str, Piece]]] = []
        for variable in term:
            index, label, names = position[variable], variable.expression.label, levels[variable]
            if names is None:
                choices.append([(label, Piece(index, None))])
                continue
            others = members - {index}
            first = int(spans_constant and any(others <= margin for margin in earlier))
            spans_constant = True
            choices.append(
                [(f"{label}[{names[k]}]", Piece(index, k)) for k in range(first, len(names))]
            )
        if len(regressors) + prod(map(len, choices)) > MOST_COLUMNS:
            raise GlmmsimError(
                f"{term_label(term)!r} takes the model past {MOST_COLUMNS:,} coefficients. "
                "A factor with so many levels is usually a grouping factor, as in (1 | g)."
            )
        # The first variable's levels change fastest.
        for choice in product(*reversed(choices)):
            labels, pieces = zip(*reversed(choice), strict=True)
            regressors.append(Regressor(":".join(labels), pieces, term))
        earlier.append(members)
    return regressors


def fill_matrix(regressors: Sequence[Regressor], values: Sequence[np.ndarray], rows: int) -> Floats:
    """Shape (regressors, rows), from each covariate's numbers or level codes."""
    if len(regressors) * rows > MOST_CELLS:
        raise GlmmsimError(
            f"{len(regressors):,} coefficients by {rows:,} rows is past the limit of "
            f"{MOST_CELLS:,} numbers in a model matrix."
        )
    matrix = np.empty((len(regressors), rows))
    for out, (name, pieces, _) in zip(matrix, regressors, strict=True):
        parts = (values[i] if level is None else values[i] == level for i, level in pieces)
        out[:] = next(parts, 1.0)
        for part in parts:
            try:
                with np.errstate(over="raise"):
                    out *= part
            except FloatingPointError:
                raise GlmmsimError(
                    f"The product {name!r} overflows. Rescale its columns."
                ) from None
    return matrix
