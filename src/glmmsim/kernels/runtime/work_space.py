"""`Space`: the memory from which a kernel cuts its tables, since it cannot allocate.

A kernel makes all its cuts first. Given no memory it only measures them, and returns how many
floats they take; `with_work_space` then calls it again. So no size is worked out by hand. A cut
that does not fit stops the process, whether or not bounds are checked.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from glmmsim.arrays import Floats
from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.lanes import WIDTH
from glmmsim.kernels.runtime.views import (
    ViewType,
    advance,
    build_view,
    floats_view,
    ints_view,
    lanes_view,
    stop_if,
)

Space: TypeAlias = Any

NO_MEMORY = np.empty(0)
# A space that only measures starts with this many floats, and never gets to half of them.
_ENDLESS = 1 << 62
_integer = ir.IntType(64)


def aligned(count: int) -> Floats:
    """Uninitialised floats that start on a cache line, so that no lanes straddle two."""
    memory = np.empty(count + WIDTH)
    skip = -memory.__array_interface__["data"][0] % (8 * WIDTH) // 8
    return memory[skip : skip + count]


def with_work_space(kernel: Callable[..., int], *arguments: Any) -> None:
    """Call an entry point whose last argument is its memory."""
    kernel(*arguments, aligned(kernel(*arguments, NO_MEMORY)))


class _SpaceType(types.Type):
    def __init__(self) -> None:
        super().__init__("Space")


@register_model(_SpaceType)
class _SpaceModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("start", types.voidptr), ("left", types.int64)])


space_type = _SpaceType()


@intrinsic
def _space(_: Any, memory: Any, measuring: Any) -> Any:

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        fields = context.make_array(memory)(context, builder, values[0])
        start = builder.bitcast(fields.data, cgutils.voidptr_t)
        left = builder.select(values[1], _integer(_ENDLESS), fields.nitems)
        return cgutils.make_anonymous_struct(builder, [start, left])

    return space_type(memory, types.boolean), generate


@inlined
def space_of(memory: Floats) -> Space:
    """It only measures if the array is empty."""
    return _space(memory, len(memory) == 0)


@inlined
def measuring_space(memory: Floats) -> Space:
    return _space(memory, True)


@intrinsic
def measured(_: Any, space: Any) -> Any:
    """How many floats have been cut from a space that only measures, and a few more; or else 0."""

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        left = builder.extract_value(values[0], 1)
        measuring = builder.icmp_signed(">", left, _integer(_ENDLESS // 2))
        return builder.select(measuring, builder.sub(_integer(_ENDLESS + 1), left), _integer(0))

    return types.int64(space_type), generate


def _cutter(kind: ViewType) -> Any:
    @intrinsic
    def cut(_: Any, space: Any, rows: Any, length: Any) -> Any:
        result = types.Tuple([kind, space_type])

        def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
            start, left = cgutils.unpack_tuple(builder, values[0], 2)
            size = builder.mul(values[1], values[2])
            words = builder.add(builder.mul(size, _integer(kind.words)), _integer(WIDTH - 1))
            words = builder.and_(words, _integer(-WIDTH))
            stop_if(builder, builder.icmp_unsigned(">", words, left))
            rest = [advance(builder, start, words, 1), builder.sub(left, words)]
            table = build_view(context, builder, kind, start, values[2], size)
            parts = [table, cgutils.make_anonymous_struct(builder, rest)]
            return context.make_tuple(builder, result, parts)

        return result(space_type, types.int64, types.int64), generate

    return cut


take_floats, take_ints, take_lanes = map(_cutter, (floats_view, ints_view, lanes_view))
"""`view, space = take_floats(space, rows, length)` cuts a table from the front of work space."""
