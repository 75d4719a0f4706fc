"""`View`: a pointer with a row length, which is how kernels hold arrays.

`view[i]` is element i from the pointer and `view[i, j]` element j of row i. An element is a float,
an integer or `Lanes`. Views pass through callbacks in two registers and compile far faster than
arrays do. They are unchecked unless NUMBA_BOUNDSCHECK=1, when a stray access stops the process.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from glmmsim.kernels.runtime.compiling import CHECKS_BOUNDS
from glmmsim.kernels.runtime.lanes import DOUBLES, WIDTH, define, lanes

View: TypeAlias = Any

_WORD = 8
_integer = ir.IntType(64)


class ViewType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        self.words = WIDTH if element == lanes else 1
        super().__init__(f"View({element})")


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("start", types.voidptr), ("length", types.int64)]
        limits = [("low", types.voidptr), ("high", types.voidptr)] if CHECKS_BOUNDS else []
        super().__init__(manager, kind, members + limits)


floats_view, ints_view, lanes_view = (ViewType(k) for k in (types.float64, types.int64, lanes))


def advance(builder: Any, pointer: Any, count: Any, words: int) -> Any:
    return builder.gep(pointer, [builder.mul(count, _integer(_WORD * words))])


def build_view(context: Any, builder: Any, kind: Any, start: Any, length: Any, size: Any) -> Any:
    limits = [start, advance(builder, start, size, kind.words)] if CHECKS_BOUNDS else []
    return cgutils.make_anonymous_struct(
        builder, [start, length, *limits], context.get_value_type(kind)
    )


def _locate(builder: Any, kind: Any, view: Any, indices: list[Any]) -> Any:
    position = indices[-1]
    if len(indices) == 2:
        position = builder.add(builder.mul(indices[0], builder.extract_value(view, 1)), position)
    return advance(builder, builder.extract_value(view, 0), position, kind.words)


def stop_if(builder: Any, condition: Any) -> None:
    with builder.if_then(condition, likely=False):
        stop = ir.FunctionType(ir.VoidType(), [])
        builder.call(cgutils.get_or_insert_function(builder.module, stop, "llvm.trap"), [])


def _front(builder: Any, kind: Any, view: Any, count: Any) -> Any:
    """Where the first `count` elements start."""
    start = builder.extract_value(view, 0)
    if CHECKS_BOUNDS:
        stray = _outside(builder, view, start, advance(builder, start, count, kind.words))
        stop_if(builder, builder.and_(stray, builder.icmp_signed("!=", count, _integer(0))))
    return start


def _outside(builder: Any, view: Any, start: Any, stop: Any) -> Any:
    below = builder.icmp_unsigned("<", start, builder.extract_value(view, 2))
    above = builder.icmp_unsigned(">", stop, builder.extract_value(view, 3))
    return builder.or_(builder.or_(below, above), builder.icmp_unsigned(">", start, stop))


def _checked(context: Any, builder: Any, view: Any, place: Any, element: Any) -> Any:
    if CHECKS_BOUNDS:
        stop = advance(builder, place, _integer(1), ViewType(element).words)
        stop_if(builder, _outside(builder, view, place, stop))
    return builder.bitcast(place, context.get_value_type(element).as_pointer())


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, index = signature.args[:2]
    indices = cgutils.unpack_tuple(builder, values[1]) if index != types.int64 else [values[1]]
    place = _locate(builder, kind, values[0], indices)
    return _checked(context, builder, values[0], place, kind.element)


def _index(index: Any) -> Any:
    return types.UniTuple(types.int64, 2) if isinstance(index, types.BaseTuple) else types.int64


def _type_get(view: Any, index: Any) -> Any:
    return view.element(view, _index(index)) if isinstance(view, ViewType) else None


def _type_set(view: Any, index: Any, value: Any) -> Any:
    if not isinstance(view, ViewType):
        return None
    return types.none(view, _index(index), types.unliteral(value))


@define(operator.getitem, _type_get, (ViewType, types.Integer), (ViewType, types.UniTuple))
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_element(context, builder, signature, values), align=_WORD)


@define(
    operator.setitem,
    _type_set,
    (ViewType, types.Integer, types.Any),
    (ViewType, types.UniTuple, types.Any),
)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = context.cast(builder, values[2], signature.args[2], signature.args[0].element)
    builder.store(value, _element(context, builder, signature, values), align=_WORD)
    return context.get_dummy_value()


def _viewer(element: Any) -> Any:
    @intrinsic
    def view(_: Any, array: Any) -> Any:
        kind = ViewType(element or array.dtype)

        def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
            fields = context.make_array(array)(context, builder, values[0])
            words = reduce(
                builder.mul, cgutils.unpack_tuple(builder, fields.shape)[1:], _integer(1)
            )
            length = builder.sdiv(words, _integer(kind.words))
            start = builder.bitcast(fields.data, cgutils.voidptr_t)
            size = builder.sdiv(fields.nitems, _integer(kind.words))
            return build_view(context, builder, kind, start, length, size)

        return (kind(array), generate) if array.layout == "C" else None

    return view


view_of = _viewer(None)
"""A view of a C-ordered array of floats or integers, with rows along its first axis."""
lanes_of = _viewer(lanes)
"""The same for an array whose last axis is `WIDTH` long."""


@intrinsic
def part(_: Any, view: Any, row: Any, column: Any) -> Any:
    """The view that starts at `view[row, column]`."""

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.insert_value(values[0], _locate(builder, view, values[0], values[1:]), 0)

    return view(view, types.int64, types.int64), generate


@intrinsic
def reshaped(_: Any, view: Any, length: Any) -> Any:
    """The same memory with another row length."""

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.insert_value(values[0], values[1], 1)

    return view(view, types.int64), generate


@intrinsic
def row_length(_: Any, view: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_value(values[0], 1)

    return types.int64(view), generate


def _converter(kind: ViewType) -> Any:
    @intrinsic
    def convert(_: Any, view: Any) -> Any:
        def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
            words = builder.mul(builder.extract_value(values[0], 1), _integer(view.words))
            return builder.insert_value(values[0], builder.udiv(words, _integer(kind.words)), 1)

        return kind(view), generate

    return convert


as_floats, as_ints, as_lanes = map(_converter, (floats_view, ints_view, lanes_view))
"""The same memory and rows, as another kind of element."""


@intrinsic
def address_of(_: Any, view: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(values[0], 0), _integer)

    return types.int64(view), generate


def _lane(context: Any, builder: Any, values: Any) -> Any:
    view, row, column = values[:3]
    place = _locate(builder, lanes_view, view, [builder.udiv(row, _integer(WIDTH)), column])
    place = advance(builder, place, builder.urem(row, _integer(WIDTH)), 1)
    return _checked(context, builder, view, place, types.float64)


@intrinsic
def cell(_: Any, view: Any, row: Any, column: Any) -> Any:
    """One float of a table of lanes: lane `row % WIDTH` of `view[row // WIDTH, column]`."""

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load(_lane(context, builder, values))

    return types.float64(view, types.int64, types.int64), generate


@intrinsic
def set_cell(_: Any, view: Any, row: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        builder.store(values[3], _lane(context, builder, values))
        return context.get_dummy_value()

    return types.none(view, types.int64, types.int64, types.float64), generate


def _each_lane(
    context: Any, builder: Any, signature: Any, values: Any
) -> Iterator[tuple[Any, Any]]:
    """Each lane and its place. Positions are lanes of whole floats, or a view of integers."""
    kind, positions = signature.args[1], values[1]
    if kind == lanes:
        positions = builder.fptosi(positions, ir.VectorType(cgutils.int32_t, WIDTH))
    for lane in range(WIDTH):
        if kind == lanes:
            position = builder.extract_element(positions, cgutils.int32_t(lane))
            position = builder.sext(position, _integer)
        else:
            place = _locate(builder, kind, positions, [_integer(lane)])
            position = builder.load(_checked(context, builder, positions, place, types.int64))
        place = _locate(builder, floats_view, values[0], [position])
        yield cgutils.int32_t(lane), _checked(context, builder, values[0], place, types.float64)


@intrinsic
def gather(_: Any, view: Any, positions: Any) -> Any:
    """Lanes that hold the view's floats at each lane's position."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        gathered = DOUBLES(ir.Undefined)
        for lane, place in _each_lane(context, builder, signature, values):
            gathered = builder.insert_element(gathered, builder.load(place), lane)
        return gathered

    return lanes(view, positions), generate


@intrinsic
def scatter_add(_: Any, view: Any, positions: Any, amounts: Any) -> Any:
    """Add each lane's amount, in turn, to the view's float at that lane's position."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for lane, place in _each_lane(context, builder, signature, values):
            amount = builder.extract_element(values[2], lane)
            builder.store(builder.fadd(builder.load(place), amount), place)
        return context.get_dummy_value()

    return types.none(view, positions, amounts), generate


@intrinsic
def clear(_: Any, view: Any, count: Any) -> Any:
    """Set the first `count` elements to 0."""

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        size = builder.mul(values[1], _integer(_WORD * view.words))
        cgutils.memset(builder, _front(builder, view, *values), size, 0)
        return context.get_dummy_value()

    return types.none(view, types.int64), generate


@intrinsic
def copy(_: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        to, origin = (_front(builder, target, view, values[2]) for view in values[:2])
        cgutils.raw_memmove(builder, to, origin, values[2], _WORD * target.words)
        return context.get_dummy_value()

    return types.none(target, target, types.int64), generate
