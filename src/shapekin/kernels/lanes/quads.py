"""A SIMD value of four float32, for 3-vectors that are gathered one at a time along a graph.

A *quad* holds (x, y, z, 0). It supports + - * with quads and scalars, and `quad[k]` for a constant
k. Arrays of quads are C-contiguous float32, with a last axis of length 4. No index is checked.
"""

from collections.abc import Sequence
from operator import getitem
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from shapekin.kernels.lanes.values import (
    FLOAT,
    INT,
    SimdType,
    add_arithmetic,
    define_intrinsic,
    make_index_vector,
)

type Quad = Any

_VECTOR = ir.VectorType(FLOAT, 4)
_FLAGS = ("contract", "nsz")
_QUAD = SimdType("quad", _VECTOR)

add_arithmetic(_QUAD, _FLAGS)


def _shuffle_lanes(builder: Any, value: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(value, value, make_index_vector(lanes))


@type_callable(getitem)
def _type_getitem(_: Any) -> Any:
    return lambda quad, lane: types.float32 if quad == _QUAD else None


@lower_builtin(getitem, _QUAD, types.Integer)
def _lower_getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_element(*arguments)


@define_intrinsic
def make_quad(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Return the quad (x, y, z, 0)."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = _VECTOR(None)
        for lane, value in enumerate(arguments):
            result = builder.insert_element(result, value, INT(lane))
        return result

    return _QUAD(types.float32, types.float32, types.float32), emit_ir


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    data = cgutils.create_struct_proxy(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row], source_etype=_VECTOR)


def _is_quad_array(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@define_intrinsic
def load_quad(_: Any, array: Any, row: Any) -> Any:
    """Return `array.reshape(-1, 4)[row]`."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, array, *arguments), typ=_VECTOR, align=4)

    return (_QUAD(array, types.intp), emit_ir) if _is_quad_array(array) else None


@define_intrinsic
def store_quad(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Set `array.reshape(-1, 4)[row]` to `value`."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, array, *arguments[:2]), align=4)

    return (types.void(array, types.intp, _QUAD), emit_ir) if _is_quad_array(array) else None


@define_intrinsic
def accumulate_quad(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Add `value` to `array.reshape(-1, 4)[row]`."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, *arguments[:2])
        total = builder.fadd(
            builder.load(pointer, typ=_VECTOR, align=4), arguments[2], flags=_FLAGS
        )
        builder.store(total, pointer, align=4)

    return (types.void(array, types.intp, _QUAD), emit_ir) if _is_quad_array(array) else None


@define_intrinsic
def sum_lanes(_: Any, quad: Any) -> Any:
    """Return the sum of the four lanes of `quad`, as a float32."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pairs = builder.fadd(arguments[0], _shuffle_lanes(builder, arguments[0], [2, 3, 2, 3]))
        return builder.fadd(*(builder.extract_element(pairs, INT(lane)) for lane in (0, 1)))

    return types.float32(_QUAD), emit_ir


@define_intrinsic
def cross_product(_: Any, first: Any, second: Any) -> Any:
    """Return the cross product of two quads."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        a, b = arguments
        a_next, b_next = (_shuffle_lanes(builder, value, [1, 2, 0, 3]) for value in arguments)
        rotated = builder.fsub(builder.fmul(a, b_next), builder.fmul(a_next, b))
        return _shuffle_lanes(builder, rotated, [1, 2, 0, 3])

    return _QUAD(_QUAD, _QUAD), emit_ir
