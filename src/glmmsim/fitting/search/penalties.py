"""Terms that a search adds to its objective."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.search.holding import LINEAR

_HOLDING = "search.holding"


class Penalty(NamedTuple):
    kernel: str
    """The module of `kernels` that holds its `penalty`."""
    tables: Floats
    """What that reads, for each data set searched. Rows have one entry more than θ."""
    in_coefficients: bool
    """Whether its Hessian, which it gives only in the coefficients, lies wholly there."""

    def take(self, rows: Ints) -> "Penalty":
        return self._replace(tables=self.tables[rows])


def holding_linear(forms: Floats, targets: Floats) -> Penalty:
    """−|forms·θ − targets|²/2."""
    tables = np.full((len(forms), 1 + forms.shape[1], forms.shape[2] + 1), float(LINEAR))
    tables[:, 1:, :-1], tables[:, 1:, -1] = forms, targets
    return Penalty(_HOLDING, tables, True)


def holding_curved(kind: int, forms: Floats, targets: Floats, stiffness: Floats) -> Penalty:
    """A variance or a correlation, from its three matrices in `forms`."""
    count, size = len(forms), forms.shape[-1]
    tables = np.zeros((count, 1 + 3 * size, size + 1))
    tables[:, 0, 0], tables[:, 1, size], tables[:, 2, size] = kind, targets, stiffness
    tables[:, 1:, :size] = forms.reshape(count, 3 * size, size)
    return Penalty(_HOLDING, tables, False)


def holding_cosine(place: int, size: int, targets: Floats, stiffness: Floats) -> Penalty:
    """The angle at this place in a θ of this size."""
    tables = np.zeros((len(targets), 1, size + 1))
    tables[:, 0, 0], tables[:, 0, 1], tables[:, 0, 2] = place, targets, stiffness
    return Penalty("covariances.holding", tables, False)


def stacked(penalties: Sequence[Penalty], numbers: Ints, count: int) -> Floats:
    """One table for each of `count` data sets, of which `numbers` are searched."""
    tables = np.concatenate([penalty.tables for penalty in penalties], axis=1)
    everyone = np.zeros((count, *tables.shape[1:]))
    everyone[numbers] = tables
    return everyone
