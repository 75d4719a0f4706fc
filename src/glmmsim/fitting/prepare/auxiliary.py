"""The columns of `zero` and `dispersion`, and the rows' weights, as `predictors` reads them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Flags, Floats
from glmmsim.fitting.prepare.designs import Designs
from glmmsim.kernels.data.packed import FIRST_TALLY, TALLIES, Packed
from glmmsim.kernels.families.constants import OFTEN, TALLIED_RESPONSE, TALLIED_TRIALS
from glmmsim.kernels.families.predictors import FIRST_TALLIED, TALLIED_ZEROS
from glmmsim.model.batch import Batch
from glmmsim.model.columns import repeated
from glmmsim.model.groups import cluster_ranks
from glmmsim.model.parameters import Model

_INVOLVED = 1e-6


class Auxiliary(NamedTuple):
    """For each data set, over the coefficients of `Model.zero` and then of `Model.dispersion`."""

    basis: Floats
    """The model's coefficients are this times the standardised ones."""
    level: Floats
    """The standardised coefficients that come nearest to giving every row 1."""
    aliased: Flags
    """The model's coefficients that the design cannot tell apart."""
    origin: Floats
    """The model's coefficients where the standardised ones are 0."""

    @property
    def free(self) -> Flags:
        return np.asarray(self.basis.any(axis=1))


def standardised(model: Model, designs: Designs) -> tuple[Batch, Auxiliary]:
    """Each part's columns become orthonormal, so that its search depends on no units."""
    batch, count = designs.batch, model.dispersion_rows.stop
    basis, level = np.zeros((len(designs), count, count)), np.zeros((len(designs), count))
    aliased, columns = np.zeros(level.shape, dtype=bool), batch.auxiliary.copy()
    rows = np.maximum(designs.rows, 1)[:, None]
    for part in (model.zero_rows, model.dispersion_rows):
        if not len(own := batch.auxiliary[part]):
            continue
        whitening, table = designs.whitening(own), designs.padded(own)
        basis[:, part, part] = whitening * np.sqrt(rows)[:, :, None]
        turned = basis[:, part, part].transpose(0, 2, 1) @ table
        columns[part], level[:, part] = designs.unpadded(turned), turned.sum(axis=2) / rows
        # This is the identity, but for the coefficients that are not estimable.
        recovered = basis[:, part, part] @ (turned @ table.transpose(0, 2, 1)) / rows[:, :, None]
        aliased[:, part] = np.abs(recovered.diagonal(0, 1, 2) - 1) > _INVOLVED
    each = designs.of(np.arange(len(batch)))
    return replace(batch, auxiliary=columns), Auxiliary(
        basis[each], level[each], aliased[each], np.zeros((len(each), count))
    )


def counted(model: Model, batch: Batch) -> tuple[Floats, Floats]:
    """The response from the family's lowest, and the trials. A hurdle's zeros have neither."""
    lowest = model.family.lowest
    if model.is_hurdle:
        return np.maximum(batch.response - lowest, 0.0), (batch.response > 0).astype(float)
    return batch.response - lowest if lowest else batch.response, batch.trials


def with_tally(model: Model, batch: Batch, packed: Packed) -> Packed:
    """One row for each distinct response and columns, with the weights added up."""
    length, count = len(batch.response), model.dispersion_rows.stop
    response, trials = (repeated(values, length) for values in counted(model, batch))
    columns = [repeated(column, length) for column in batch.auxiliary]
    weights = columns.pop() if model.weighted else np.ones(length)
    ranks = cluster_ranks([response, trials, *columns], batch.starts)
    owner = np.repeat(np.arange(len(batch)), np.diff(batch.starts))
    sizes = np.zeros(len(batch), dtype=np.int64)
    np.maximum.at(sizes, owner, ranks + 1)
    packed.sets[:, FIRST_TALLY], packed.sets[:, TALLIES] = np.cumsum(sizes) - sizes, sizes
    places, tally = (
        packed.sets[owner, FIRST_TALLY] + ranks,
        np.zeros((sizes.sum(), FIRST_TALLIED + count)),
    )
    tally[places, TALLIED_RESPONSE], tally[places, TALLIED_TRIALS] = response, trials
    tally[places, FIRST_TALLIED:] = np.reshape(columns, (count, length)).T
    tally[:, OFTEN] = np.bincount(places, weights * (trials > 0))
    tally[:, TALLIED_ZEROS] = np.bincount(places, weights * (trials == 0))
    return packed._replace(tally=tally)
