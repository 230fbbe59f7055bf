"""SIMD loads, stores and gathers between arrays and lanes or vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from shapekin.kernels.lanes.values import (
    FLOAT,
    INT,
    LANES,
    LANES_TYPE,
    VECTORS_TYPE,
    broadcast_scalar,
    call_llvm_intrinsic,
    define_intrinsic,
    make_index_vector,
    reduce_by_halves,
    unpack_components,
)

_ALIGNMENT = 4


@define_intrinsic
def load(_: Any, array: Any, *index: Any) -> Any:
    """Load sixteen consecutive elements from the C-contiguous float32 `array`.

    With one index per axis, `load(array, k, i)` returns array[k, i : i + 16] as lanes. With the
    second-to-last index omitted, `load(array, i)` returns array[:3, i : i + 16] as vectors.
    """

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointers, remaining = _get_row_pointers(context, builder, array, *arguments)
        slots = [cgutils.alloca_once(builder, LANES_TYPE.ir_type) for _ in pointers]
        with _branch_on_masking(context, builder, remaining) as (unmasked, masked):
            with unmasked:
                for pointer, slot in zip(pointers, slots, strict=True):
                    builder.store(builder.load(pointer, align=_ALIGNMENT), slot)
            with masked:
                for pointer, slot in zip(pointers, slots, strict=True):
                    builder.store(_load_masked(builder, pointer, remaining, FLOAT), slot)
        rows = [builder.load(slot) for slot in slots]
        return rows[0] if loaded_type == LANES_TYPE else cgutils.pack_array(builder, rows)

    loaded_type = _infer_loaded_type(array, index)
    return (loaded_type(array, _make_index_type(index)), emit_ir) if loaded_type else None


@define_intrinsic
def store(_: Any, value: Any, array: Any, *index: Any) -> Any:
    """Store the lanes or vectors `value` in the elements that `load(array, *index)` reads."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointers, remaining = _get_row_pointers(context, builder, array, *arguments[1:])
        rows = list(
            zip(unpack_components(context, builder, arguments[0], value), pointers, strict=False)
        )
        with _branch_on_masking(context, builder, remaining) as (unmasked, masked):
            with unmasked:
                for row, pointer in rows:
                    builder.store(row, pointer, align=_ALIGNMENT)
            with masked:
                name, mask = f"masked.store.v{LANES}f32.p0", _make_prefix_mask(builder, remaining)
                for row, pointer in rows:
                    call_llvm_intrinsic(
                        builder, name, ir.VoidType(), row, pointer, INT(_ALIGNMENT), mask
                    )

    is_supported = value == _infer_loaded_type(array, index)
    return (types.void(value, array, _make_index_type(index)), emit_ir) if is_supported else None


@define_intrinsic
def gather(_: Any, records: Any, table: Any, row: Any, start: Any) -> Any:
    """Return records[table[row, start : start + 16]]: columns 0-2 as vectors, column 3 as lanes.

    `records` is (n, 4) float32 and `table` is 2D uint32. Sixteen 4-element loads and a transpose
    are several times faster than the CPU's gather instruction.
    """

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = _get_record_pointer(context, builder, records, arguments[0])
        indices = _pad_indices(
            builder, *_get_element_pointer(context, builder, table, arguments[1], arguments[2:])
        )

        def load_records(lanes: range) -> Any:
            if half := len(lanes) // 2:
                halves = load_records(lanes[:half]), load_records(lanes[half:])
                return builder.shuffle_vector(*halves, make_index_vector(range(4 * len(lanes))))
            index = builder.load(builder.gep(indices, [INT(lanes[0])]))
            record = builder.gep(data, [builder.zext(index, ir.IntType(64))])
            return builder.load(record, align=_ALIGNMENT)

        *xyz, w = _transpose_blocks(builder, [load_records(range(n, LANES, 4)) for n in range(4)])
        return context.make_tuple(builder, result_type, [cgutils.pack_array(builder, xyz), w])

    result_type = types.Tuple([VECTORS_TYPE, LANES_TYPE])
    is_supported = _is_array(records, types.float32, 2) and _is_array(table, types.uint32, 2)
    return (result_type(records, table, types.intp, types.intp), emit_ir) if is_supported else None


@define_intrinsic
def add_totals(_: Any, three: Any, fourth: Any, records: Any, row: Any) -> Any:
    """Add horizontal sums to row `row` of the float32 array `records` (n, 4).

    The sum of the vectors `three` goes to columns 0-2, and that of the lanes `fourth` to column 3.
    """

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        terms = [*cgutils.unpack_tuple(builder, arguments[0], 3), arguments[1]]
        a, b, c, d = _transpose_blocks(builder, terms)
        sums = reduce_by_halves(builder, builder.fadd(builder.fadd(a, b), builder.fadd(c, d)), 4)
        pointer = builder.gep(
            _get_record_pointer(context, builder, records, arguments[2]), arguments[3:]
        )
        sums = builder.fadd(builder.load(pointer, align=_ALIGNMENT), sums)
        builder.store(sums, pointer, align=_ALIGNMENT)

    is_supported = _is_array(records, types.float32, 2)
    return (
        (types.void(VECTORS_TYPE, LANES_TYPE, records, types.intp), emit_ir)
        if is_supported
        else None
    )


@define_intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Prefetch the start of row `row` of the 2D `array` into the CPU cache."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        index = [arguments[1], arguments[1].type(0)]
        pointer = _get_element_pointer(context, builder, array, arguments[0], index)[0]
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        read_access, high_locality, data_cache = INT(0), INT(3), INT(1)
        call_llvm_intrinsic(
            builder, "prefetch.p0", ir.VoidType(), pointer, read_access, high_locality, data_cache
        )

    return types.void(array, types.intp), emit_ir


def _is_array(array_type: Any, dtype: Any, ndim: int) -> bool:
    expected = dtype, ndim, "C"
    return (
        isinstance(array_type, types.Array)
        and (array_type.dtype, array_type.ndim, array_type.layout) == expected
    )


def _infer_loaded_type(array: Any, index: Any) -> Any:
    if _is_array(array, types.float32, len(index)):
        return LANES_TYPE
    return VECTORS_TYPE if _is_array(array, types.float32, len(index) + 1) else None


def _make_index_type(index: Any) -> Any:
    return types.StarArgTuple([types.intp] * len(index))


def _get_element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any
) -> tuple[Any, Any]:
    """Return a pointer to array[index], and the number of elements from there to the row's end."""
    array = context.make_array(array_type)(context, builder, array)
    remaining = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return pointer, builder.trunc(remaining, INT)


def _get_row_pointers(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any
) -> tuple[list[Any], Any]:
    """Like `_get_element_pointer`, for one row, or three if `index` omits the second-last axis."""
    *outer, start = cgutils.unpack_tuple(builder, index)
    axes = [[]] if len(outer) + 1 == array_type.ndim else [[start.type(axis)] for axis in range(3)]
    addresses = [
        _get_element_pointer(context, builder, array_type, array, [*outer, *axis, start])
        for axis in axes
    ]
    pointer_type = LANES_TYPE.ir_type.as_pointer()
    return [builder.bitcast(pointer, pointer_type) for pointer, _ in addresses], addresses[0][1]


def _get_record_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(data, ir.VectorType(FLOAT, 4).as_pointer())


def _branch_on_masking(context: Any, builder: Any, remaining: Any) -> Any:
    """Return the branches for unmasked and masked access.

    With AVX-512, access is always masked: only there is a mask cheaper than testing `remaining`.
    """
    if "+avx512f" in context.codegen().magic_tuple()[2]:
        return builder.if_else(cgutils.false_bit)
    return builder.if_else(builder.icmp_signed(">=", remaining, INT(LANES)), likely=True)


def _make_prefix_mask(builder: Any, count: Any) -> Any:
    """Return a mask of the first `count` lanes."""
    return builder.icmp_signed(
        "<", make_index_vector(range(LANES)), broadcast_scalar(builder, count)
    )


def _load_masked(builder: Any, pointer: Any, count: Any, element: ir.Type) -> Any:
    vector, name = ir.VectorType(element, LANES), f"masked.load.v{LANES}{element.intrinsic_name}.p0"
    pointer, mask = builder.bitcast(pointer, vector.as_pointer()), _make_prefix_mask(builder, count)
    return call_llvm_intrinsic(builder, name, vector, pointer, INT(_ALIGNMENT), mask, vector(None))


def _pad_indices(builder: Any, indices: Any, remaining: Any) -> Any:
    """Return the pointer `indices`, or one to a zero-padded copy if `remaining` is below 16."""
    pointer_slot = cgutils.alloca_once_value(builder, indices)
    buffer = cgutils.alloca_once(builder, INT, LANES)
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", remaining, INT(LANES))):
        copy = _load_masked(builder, indices, remaining, INT)
        builder.store(copy, builder.bitcast(buffer, copy.type.as_pointer()), align=_ALIGNMENT)
        builder.store(buffer, pointer_slot)
    return builder.load(pointer_slot)


def _transpose_blocks(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose each 4 × 4 block of the four lanes values `rows`, which is fast on every CPU."""

    def shuffle_blocks(first: Any, second: Any, offsets: tuple[int, ...]) -> Any:
        order = [block + offset for block in range(0, LANES, 4) for offset in offsets]
        return builder.shuffle_vector(first, second, make_index_vector(order))

    halves = [
        [shuffle_blocks(rows[n], rows[n + 1], (k, LANES + k, k + 1, LANES + k + 1)) for n in (0, 2)]
        for k in (0, 2)
    ]
    return [
        shuffle_blocks(a, b, (k, k + 1, LANES + k, LANES + k + 1))
        for a, b in halves
        for k in (0, 2)
    ]
