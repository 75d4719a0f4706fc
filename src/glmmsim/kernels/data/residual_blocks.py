"""Pack Gaussian rows by the blocks of their residual covariance R.

A block is a subject's rows, or one row where residuals are independent. Blocks of one *kind* have
the same clusters, visits and dispersion columns, and so the same covariance. With uₐ the
standardised [W, Z] at a block's visit a, a kind with enough members keeps only its moments
Mₐᵦ = Σ (uₐuᵦ′ + uᵦuₐ′) for a > b, and Mₐₐ = Σ uₐuₐ′. Any other keeps its rows.

A data set's record is a header and then its kinds. A kind is a header, a row of traits for each
visit, and then its moments or rows. Rows as long as u are padded to whole lanes.
"""

import math
from typing import NamedTuple

from glmmsim.arrays import Floats, Ints
from glmmsim.kernels.data.gaussian_sums import Columns, number_cells
from glmmsim.kernels.linalg.sparse_pattern import pair
from glmmsim.kernels.runtime.compiling import entry, inlined, inner
from glmmsim.kernels.runtime.lanes import WIDTH, splat
from glmmsim.kernels.runtime.views import (
    View,
    as_floats,
    as_ints,
    as_lanes,
    clear,
    copy,
    part,
    reshaped,
    view_of,
)
from glmmsim.kernels.runtime.work_space import (
    measured,
    space_of,
    take_floats,
    take_ints,
    take_lanes,
)

STRUCTURES = ("", "ar1", "cs", "us")
INDEPENDENT, AUTOREGRESSIVE, EXCHANGEABLE, UNSTRUCTURED = range(4)
# A data set's header. LONGEST is the most rows of a block.
KINDS, STRUCTURE, DISPERSIONS, LONGEST, LOG_UNIT, HEADER = range(6)
# A kind's header.
VISITS, MEMBERS, CELL, SUMMED, KIND_HEADER = range(5)
# A row's traits. Its log SD is that of the dispersion columns, plus SHORTFALL times LOG_UNIT.
POSITION, SHORTFALL, FIRST_COLUMN = range(3)

# Beside random effects, the least standardised log SD, and how hard the likelihood resists there.
LOWEST, STIFFNESS = math.log(3e-4), 100.0
# Moments may take this many times the memory of their rows, and serve up to so many visits.
MOST_GROWTH, MOST_SUMMED = 4, 24
_SCATTER = 0x9E3779B97F4A7C1
# The rows of the table of lists.
_START, _NEXT, _FIRST, _LAST, _COUNT, _LISTS = range(6)


class Blocks(NamedTuple):
    """Each array is stacked like the design."""

    order: Ints
    """A data set's rows, from 0, by subject and then by visit."""
    opens: Ints
    """In that order, 1 for the first row of a block."""
    traits: Floats
    """In that order, a row for each."""
    structure: int


@inlined
def lanes_for(columns: int) -> int:
    return (columns + WIDTH - 1) // WIDTH


@inlined
def length_of(kind: View, traits: int, columns: int) -> int:
    visits = int(kind[VISITS])
    lines = pair(visits, 0) * columns if kind[SUMMED] else visits * int(kind[MEMBERS])
    return KIND_HEADER + visits * traits + lines * lanes_for(columns) * WIDTH


@inner
def _find_kinds(
    opens: View, bits: View, width: int, cells: View, rows: int, lists: View, table: View
) -> int:
    """Link the blocks of each kind, and return the number of kinds.

    `bits` holds `width` traits for each row, and `cells` each row's cell.
    """
    blocks = kinds = mask = 0
    for i in range(rows):
        lists[_START, blocks] = i
        blocks += opens[i]
    lists[_START, blocks] = rows
    while mask < 2 * blocks:
        mask = 2 * mask + 1
    clear(table, mask + 1)
    for block in range(blocks):
        start, visits = lists[_START, block], lists[_START, block + 1] - lists[_START, block]
        place = cells[start] * _SCATTER
        for j in range(visits * width):
            place = (place ^ (place >> 29) ^ bits[start, j]) * _SCATTER
        place = ((place ^ (place >> 32)) * _SCATTER >> 24) & mask
        while table[place]:
            known = lists[_FIRST, table[place] - 1]
            other = lists[_START, known]
            same = lists[_START, known + 1] - other == visits and cells[other] == cells[start]
            for j in range(visits * width if same else 0):
                same &= bits[other, j] == bits[start, j]
            if same:
                break
            place = (place + 1) & mask
        if not table[place]:
            lists[_FIRST, kinds], lists[_LAST, kinds], lists[_COUNT, kinds] = block, block, 0
            kinds += 1
            table[place] = kinds
        kind = table[place] - 1
        lists[_NEXT, lists[_LAST, kind]], lists[_LAST, kind] = block, block
        lists[_COUNT, kind] += 1
    return kinds


@inner
def _add_moments(rows: View, visits: int, columns: int, moments: View) -> None:
    values = as_floats(rows)
    for a in range(visits):
        for b in range(a + 1):
            own, mirrored = part(moments, pair(a, b) * columns, 0), 1.0 * (a != b)
            for g in range(lanes_for(columns)):
                one, other = rows[a, g] * mirrored, rows[b, g]
                for c in range(columns):
                    own[c, g] += values[a, c] * other + values[b, c] * one


@inner
def _write_kind(
    lists: View, number: int, rows: View, columns: int, traits: View, width: int, cells: View,
    kind: View,
) -> None:  # fmt: skip
    block, members = lists[_FIRST, number], lists[_COUNT, number]
    start, groups = lists[_START, block], lanes_for(columns)
    visits = lists[_START, block + 1] - start
    summed = visits <= MOST_SUMMED and (visits + 1) * columns <= 2 * MOST_GROWTH * members
    summed &= members > 1
    kind[VISITS], kind[MEMBERS], kind[CELL], kind[SUMMED] = visits, members, cells[start], summed
    copy(part(kind, 0, KIND_HEADER), part(traits, start, 0), visits * width)
    body = reshaped(as_lanes(part(kind, 0, KIND_HEADER + visits * width)), groups)
    clear(body, pair(visits, 0) * columns * groups * summed)
    for member in range(members):
        own = part(rows, lists[_START, block], 0)
        if summed:
            _add_moments(own, visits, columns, body)
        else:
            copy(part(body, member * visits, 0), own, visits * groups)
        block = lists[_NEXT, block]


@entry
def pack_blocks(
    data: Columns, blocks: Blocks, longest: int, basis: Floats, units: Floats, records: Floats,
    starts: Ints, residuals: Floats, memory: Floats,
) -> int:  # fmt: skip
    """Write each data set's record, from `starts[0]` on, and set the other `starts`.

    `basis` is that of [W, Z]. `residuals` gets W's last column, in the blocks' order.
    """
    fixed, columns, factors = len(data.fixed), basis.shape[1], len(data.terms)
    groups, width = lanes_for(columns), blocks.traits.shape[1]
    table, space = take_lanes(space_of(memory), longest, groups)
    turned, space = take_lanes(space, columns, groups)
    raw, space = take_floats(space, 1, columns)
    clusters, space = take_ints(space, factors + 3, longest + WIDTH)
    lists, space = take_ints(space, _LISTS, longest + 1)
    number, space = take_ints(space, 1, max(data.codes, 4 * longest + 4))
    if measured(space):
        return measured(space)
    clear(turned, columns * groups)
    ends, cells = view_of(data.starts), part(clusters, factors + 1, 0)
    for r in range(len(units)):
        rows = ends[r + 1] - ends[r]
        first = ends[r] if len(data.offset) == len(data.response) else 0
        order, traits = (
            part(view_of(blocks.order), 0, first),
            part(view_of(blocks.traits), first, 0),
        )
        codes, levels = part(view_of(data.groups), 0, first), part(clusters, factors + 2, 0)
        number_cells(
            codes, view_of(data.terms), factors, rows, data.codes, number, clusters, levels
        )
        for c in range(columns):
            for k in range(columns):
                as_floats(turned)[k, c] = view_of(basis)[r, c * columns + k]
        for i in range(rows):
            row = first + order[i]
            cells[i] = clusters[factors, order[i]] if factors else 0
            for c in range(fixed):
                raw[c] = view_of(data.fixed)[c, row]
            raw[fixed] = view_of(data.offset)[row] - view_of(data.response)[ends[r] + order[i]]
            for e in range(columns - fixed - 1):
                raw[fixed + 1 + e] = view_of(data.effects)[view_of(data.effect_rows)[e], row]
            for g in range(groups):
                sums = splat(0.0)
                for k in range(columns):
                    sums += raw[k] * turned[k, g]
                table[i, g] = sums
            view_of(residuals)[ends[r] + i] = as_floats(table)[i, fixed]
        opens = part(view_of(blocks.opens), 0, first)
        kinds = _find_kinds(opens, as_ints(traits), width, cells, rows, lists, number)
        header, length = part(view_of(records), 0, view_of(starts)[r]), HEADER
        header[KINDS], header[STRUCTURE], header[LONGEST] = kinds, blocks.structure, 1.0
        header[DISPERSIONS] = width - FIRST_COLUMN
        header[LOG_UNIT] = math.log(max(view_of(units)[r], 1e-300))
        for k in range(kinds):
            kind = part(header, 0, length)
            _write_kind(lists, k, table, columns, traits, width, cells, kind)
            header[LONGEST] = max(header[LONGEST], kind[VISITS])
            length += length_of(kind, width, columns)
        view_of(starts)[r + 1] = view_of(starts)[r] + length
    return 0
