"""A Gaussian model's weights, dispersion and correlated residuals, as the kernels read them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.errors import GlmmsimError
from glmmsim.fitting.prepare import auxiliary
from glmmsim.fitting.prepare.auxiliary import Auxiliary
from glmmsim.fitting.prepare.designs import Designs
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.kernels.data import residual_blocks as blocks
from glmmsim.kernels.data.gaussian_sums import Columns
from glmmsim.kernels.data.packed import FIRST_LEVELS, FIRST_PATTERN, FIRST_TALLY, TALLIES, Packed
from glmmsim.kernels.runtime.lanes import WIDTH
from glmmsim.kernels.runtime.work_space import with_work_space
from glmmsim.model.batch import Batch
from glmmsim.model.columns import repeated
from glmmsim.model.families import Support
from glmmsim.model.parameters import Model
from glmmsim.model.residuals import Residual, Series, series_of

# A start's correlation matrix has no eigenvalue below this.
_LEAST_START = 0.02
# Keeps the log of a squared residual, whose mean is 1, away from −∞.
_FLOOR = 0.05


class Noise(NamedTuple):
    """What a search needs to know of the residuals, with a row for each data set."""

    start: Floats
    """Of the auxiliary parameters, from the residuals of least squares."""
    longest: Ints
    """The most rows of a subject."""
    doubtful: Flags
    """Whether the design may hide a parameter."""
    columns: Floats
    """The standardised columns of the log SD, for each design: (designs, columns, rows)."""


def weighted(model: Model, batch: Batch) -> Batch:
    """Times the root of its precision, a row has the residual variance of any other."""
    if not model.weighted:
        return batch
    root = np.sqrt(batch.auxiliary[-1])
    return replace(
        batch,
        response=batch.response * repeated(root, len(batch.response)),
        offset=batch.offset * root,
        fixed=batch.fixed * root,
        effects=batch.effects * root,
    )


def check_residuals(model: Model, designs: Designs) -> None:
    """Refuse random terms that the model's residuals cannot go with."""
    plain = not (
        model.models_residuals or (model.weighted and model.family.support is Support.REAL)
    )
    if not plain and any(term.is_series for term in model.terms):
        raise GlmmsimError(
            "In a Gaussian model, an ar1 term with so many periods cannot go with `weights`, "
            "`dispersion` or `residual`. Group its periods or, with one row in each, give the "
            "correlation to the residuals: residual='ar1(period | g)'."
        )
    if not (model.residual and model.terms):
        return
    series = series_of(designs.batch.auxiliary[model.residual_rows], designs.starts)
    for term, groups in zip(model.terms, designs.batch.groups, strict=True):
        if (np.diff(groups[series.order]) != 0)[~series.opens[1:]].any():
            raise GlmmsimError(
                f"Residuals that are correlated within {model.residual.subject!r} need each of its "
                f"clusters to lie in one cluster of {term.group!r}, and some lie in several. If "
                f"its labels repeat there, write {term.group}:{model.residual.subject} for it."
            )


def with_blocks(
    layout: ThetaLayout,
    designs: Designs,
    data: Columns,
    packed: Packed,
    basis: Floats,
    unit: Floats,
) -> tuple[Packed, Auxiliary | None, Noise]:
    """Add each data set's blocks to the tally. `data` and `basis` are those of `add_up`."""
    model, batch, residual = layout.model, designs.batch, layout.model.residual
    rows, each = np.arange(len(batch.offset)), designs.of(np.arange(len(batch)))
    series = Series(rows, np.ones(len(rows), dtype=bool), 0 * rows)
    if residual:
        series = series_of(batch.auxiliary[model.residual_rows], designs.starts)
    columns, shortfall, modelled = _log_sd_columns(model, designs, unit)
    columns = columns[:, series.order]
    traits = np.column_stack([series.positions, shortfall[series.order], *columns])
    own = blocks.Blocks(
        series.order - np.repeat(designs.starts[:-1], designs.rows),
        series.opens.astype(np.int64),
        np.ascontiguousarray(traits),
        blocks.STRUCTURES.index(residual.structure if residual else ""),
    )
    # Memory that is never written costs nothing.
    each_row = blocks.KIND_HEADER + traits.shape[1] + blocks.MOST_GROWTH * (basis.shape[1] + WIDTH)
    starts, errors = np.full(len(batch) + 1, len(packed.tally)), np.empty(len(batch.response))
    tally = np.empty(len(packed.tally) + len(batch) * blocks.HEADER + len(errors) * each_row)
    tally[: len(packed.tally)] = packed.tally[:, 0]
    longest = int(designs.rows.max())
    with_work_space(blocks.pack_blocks, data, own, longest, basis, unit, tally, starts, errors)
    packed.sets[:, TALLIES] = starts[:-1] - packed.sets[:, FIRST_TALLY]
    packed.sets[:, FIRST_PATTERN] = 0

    table = designs.padded(columns)
    sizes = np.diff(batch.starts)
    errors = np.nan_to_num(errors)
    start = np.zeros((len(batch), layout.size - layout.auxiliary.start))
    logs = np.zeros((len(batch), longest, 1))
    logs[np.arange(longest) < sizes[:, None], 0] = np.log(errors**2 + _FLOOR) / 2
    if model.dispersion:
        start[:, 1 : len(columns)] = (table @ logs)[:, 1:, 0] / np.maximum(sizes, 1)[:, None]
    doubtful = np.zeros(len(batch), dtype=bool)
    most = tally[starts[:-1] + blocks.LONGEST].astype(np.int64)
    if residual:
        stacked = Series(rows, *(repeated(one, len(errors)) for one in series[1:]))
        doubtful = _start_correlations(residual, stacked, errors, sizes, start) | (most < 2)
        subjects = designs.by_design(series.opens)[each, None]
        if residual.structure != "ar1" or len(residual.levels) <= 4:
            doubtful |= (packed.sets[:, FIRST_LEVELS:] == subjects).any(axis=1)
    noise = Noise(start, most, doubtful, table)
    return packed._replace(tally=tally[: starts[-1], None]), modelled, noise


def visit_basis(visits: int) -> Floats:
    """Under `us` the log SDs are this times θ: the first visit's, and the others' excess."""
    basis = np.eye(visits)
    basis[:, 0] = 1.0
    return basis


def _log_sd_columns(
    model: Model, designs: Designs, unit: Floats
) -> tuple[Floats, Floats, Auxiliary | None]:
    """Columns of which the first is the constant, or the nearest to it; and what that lacks."""
    batch, residual = designs.batch, model.residual
    nothing = np.zeros(len(batch.offset))
    if residual and residual.sd_names:
        visits = batch.auxiliary[model.residual_rows][1].astype(np.int64)
        return visit_basis(len(residual.levels)).T[:, visits], nothing, None
    if not model.dispersion:
        return nothing[None] + 1, nothing, None
    found = auxiliary.standardised(model, designs)[1]
    # Any aliased columns come first. Reversed, a reflection of the first leaves them alone.
    basis, level = found.basis[:, :, ::-1], found.level[:, ::-1]
    length = np.linalg.norm(level, axis=1, keepdims=True)
    sign = np.copysign(1.0, level[:, :1])
    normal = level + sign * np.maximum(length, 1e-100) * np.eye(level.shape[1])[0]
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    basis = -sign[:, :, None] * (basis - 2 * (basis @ normal[:, :, None]) * normal[:, None, :])
    # Row by row, so that equal rows stay equal to the last bit.
    columns = np.zeros((len(model.dispersion), len(nothing)))
    for weights, raw in zip(
        basis[: len(designs)].transpose(1, 2, 0), batch.auxiliary, strict=False
    ):
        columns += np.repeat(weights, designs.rows, axis=1) * raw
    shortfall = columns[0] * np.repeat(length[: len(designs), 0], designs.rows) - 1
    origin = basis[:, :, 0] * length * np.log(np.maximum(unit, 1e-300))[:, None]
    level = length * np.eye(level.shape[1])[0]
    return columns, shortfall, Auxiliary(basis, level, found.aliased, origin)


@np.errstate(all="ignore")
def _start_correlations(
    residual: Residual, series: Series, errors: Floats, sizes: Ints, start: Floats
) -> Flags:
    """Fill `start` from moments. Returns where no subject has some pair of `us` visits."""
    count, subjects = len(sizes), series.subjects
    owners = np.repeat(np.arange(count), sizes)

    def sums(values: np.ndarray) -> Floats:
        return np.asarray(np.bincount(owners, values, count), dtype=float)

    if not residual.sd_names:
        if residual.structure == "cs":
            others = np.bincount(subjects)[subjects] - 1
            rho = sums(errors * (np.bincount(subjects, errors)[subjects] - errors))
            rho = np.maximum(rho / sums(errors**2 * others), 0.0)
        else:
            follows, before = ~series.opens, np.roll(errors, 1)
            rho = 2 * sums(follows * errors * before) / sums(follows * (errors**2 + before**2))
            gap = sums(follows * series.gaps) / sums(follows)
            # Over even gaps the sign does not show, and 0 is stationary.
            rho = np.where(gap > 1.5, np.maximum(rho, _LEAST_START) ** (1 / gap), rho)
        start[:, -1] = np.arctanh(np.clip(np.nan_to_num(rho), -0.9, 1 - _LEAST_START))
        return np.zeros(count, dtype=bool)
    visits, firsts = len(residual.levels), np.cumsum(sums(series.opens)).astype(np.int64)
    subjects -= np.append(0, firsts)[owners]
    values, seen = np.zeros((2, count, visits, subjects.max(initial=0) + 1))
    values[owners, series.positions, subjects], seen[owners, series.positions, subjects] = errors, 1
    squares, both = (one @ seen.transpose(0, 2, 1) for one in (values**2, seen))
    log_sds = np.log((squares.diagonal(0, 1, 2) + _FLOOR) / (both.diagonal(0, 1, 2) + _FLOOR)) / 2
    start[:, :visits] = log_sds - log_sds[:, :1] * (np.arange(visits) > 0)
    matrix = values @ values.transpose(0, 2, 1) / np.sqrt(squares * squares.transpose(0, 2, 1))
    rho = np.nan_to_num(matrix[:, *residual.pairs], posinf=0, neginf=0)
    least = np.minimum(np.linalg.eigvalsh(residual.matrices(rho))[:, :1], _LEAST_START)
    start[:, visits:] = np.arctanh(rho * (1 - _LEAST_START) / (1 - least))
    return np.asarray((both == 0).any(axis=(1, 2)))
