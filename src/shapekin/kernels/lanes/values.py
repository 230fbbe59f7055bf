"""The Numba types for lanes, vectors and masks, and their arithmetic."""

from collections.abc import Callable, Sequence
from itertools import product
from operator import add, gt, iadd, imul, isub, lt, mul, sub, truediv
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

INT, FLOAT = ir.IntType(32), ir.FloatType()
_FLOAT_VECTOR = ir.VectorType(FLOAT, LANES)
_FASTMATH_FLAGS = ("reassoc", "contract", "nsz")


class SimdType(types.Type):
    def __init__(self, name: str, ir_type: ir.Type) -> None:
        super().__init__(name)
        self.ir_type: Any = ir_type


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: SimdType) -> None:
        super().__init__(manager, numba_type, numba_type.ir_type)


LANES_TYPE = SimdType("lanes", _FLOAT_VECTOR)
VECTORS_TYPE = SimdType("vectors", ir.ArrayType(_FLOAT_VECTOR, 3))
_MASK_TYPE = SimdType("mask", ir.VectorType(ir.IntType(1), LANES))


def define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Apply Numba's `intrinsic`. `definition` maps argument types to a signature and an emitter."""
    return intrinsic(definition)


def make_index_vector(values: Sequence[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(INT, len(values)), list(values))


def broadcast_scalar(builder: Any, value: Any, lane_count: int = LANES) -> Any:
    singleton = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(singleton, singleton, make_index_vector([0] * lane_count))


def unpack_components(
    context: Any, builder: Any, value: Any, numba_type: Any, lane_count: int = LANES
) -> list[Any]:
    """Return the x, y and z lanes of `value`. Any value but vectors is repeated three times."""
    if numba_type == VECTORS_TYPE:
        return cgutils.unpack_tuple(builder, value, 3)
    if not isinstance(numba_type, SimdType):
        scalar = context.cast(builder, value, numba_type, types.float32)
        value = broadcast_scalar(builder, scalar, lane_count)
    return [value] * 3


def call_llvm_intrinsic(builder: Any, name: str, result_type: ir.Type, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic `llvm.{name}`."""
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments
    )


def _add_overload(
    functions: Sequence[Any],
    emit_ir: Callable[..., Any],
    result_type: SimdType = LANES_TYPE,
    operand_type: SimdType = LANES_TYPE,
) -> None:
    """Overload the binary `functions` for `operand_type`, with itself and with scalars.

    A function that gives lanes also applies to each component of vectors.
    """
    accepted_types = [operand_type, VECTORS_TYPE] if result_type == LANES_TYPE else [operand_type]

    def infer_type(first: Any, second: Any) -> Any:
        simd_types = {t for t in (first, second) if not isinstance(t, types.Number)}
        if not simd_types or not simd_types.issubset(accepted_types):
            return None
        return VECTORS_TYPE if VECTORS_TYPE in simd_types else result_type

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        lane_count = operand_type.ir_type.count
        first, second = (unpack_components(context, builder, *pair, lane_count) for pair in pairs)
        if signature.return_type != VECTORS_TYPE:
            return emit_ir(builder, first[0], second[0])
        return cgutils.pack_array(
            builder, list(map(emit_ir, [builder] * 3, first, second, strict=True))
        )

    for function in functions:
        type_callable(function)(lambda _: infer_type)
        for operand_types in list(product((*accepted_types, types.Number), repeat=2))[:-1]:
            lower_builtin(function, *operand_types)(lower_call)


def add_arithmetic(simd_type: SimdType, flags: Sequence[str]) -> None:
    """Overload + - * for `simd_type`, with the LLVM fast-math `flags`."""
    for functions, emit_ir in (
        ([add, iadd], lambda builder, a, b: builder.fadd(a, b, flags=flags)),
        ([sub, isub], lambda builder, a, b: builder.fsub(a, b, flags=flags)),
        ([mul, imul], lambda builder, a, b: builder.fmul(a, b, flags=flags)),
    ):
        _add_overload(functions, emit_ir, simd_type, simd_type)


add_arithmetic(LANES_TYPE, _FASTMATH_FLAGS)
_add_overload([truediv], lambda builder, a, b: builder.fdiv(a, b))
_add_overload([lt], lambda builder, a, b: builder.fcmp_ordered("<", a, b), _MASK_TYPE)
_add_overload([gt], lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK_TYPE)
_add_overload([min], lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_add_overload([max], lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@define_intrinsic
def filled(_: Any, number: Any) -> Any:
    """Return lanes with the scalar `number` broadcast to all sixteen."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return unpack_components(context, builder, arguments[0], number)[0]

    return LANES_TYPE(number), emit_ir


@define_intrinsic
def vectors(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Return vectors with components `x`, `y` and `z`, each a scalar or lanes."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pairs = zip(arguments, (x, y, z), strict=True)
        return cgutils.pack_array(
            builder, [unpack_components(context, builder, *p)[0] for p in pairs]
        )

    return VECTORS_TYPE(x, y, z), emit_ir


@define_intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    """Return the dot products of the vectors `first` and `second`, as lanes."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, value, 3) for value in arguments), strict=True)
        x, y, z = (builder.fmul(*pair, flags=_FASTMATH_FLAGS) for pair in pairs)
        return builder.fadd(builder.fadd(x, y, flags=_FASTMATH_FLAGS), z, flags=_FASTMATH_FLAGS)

    return LANES_TYPE(VECTORS_TYPE, VECTORS_TYPE), emit_ir


@define_intrinsic
def root(_: Any, squares: Any) -> Any:
    """Return the element-wise square root of the lanes `squares`."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return call_llvm_intrinsic(builder, f"sqrt.v{LANES}f32", _FLOAT_VECTOR, arguments[0])

    return LANES_TYPE(LANES_TYPE), emit_ir


@define_intrinsic
def total(_: Any, terms: Any) -> Any:
    """Return the horizontal sum of the lanes `terms`, as a float32."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.extract_element(reduce_by_halves(builder, arguments[0], 1), INT(0))

    return types.float32(LANES_TYPE), emit_ir


def reduce_by_halves(builder: Any, value: Any, count: int) -> Any:
    """Add the two halves of the LLVM vector `value` repeatedly, until `count` elements remain."""
    while (half := value.type.count // 2) >= count:
        parts = (make_index_vector(range(start, start + half)) for start in (0, half))
        value = builder.fadd(*(builder.shuffle_vector(value, value, part) for part in parts))
    return value


@define_intrinsic
def only_where(_: Any, truth: Any, value: Any) -> Any:
    """Return `value` where `truth` is true, and 0 elsewhere.

    `truth` is a mask and `value` lanes, or `truth` is a bool and `value` a scalar.
    """

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(*arguments, arguments[1].type(None))

    return value(truth, value), emit_ir


@define_intrinsic
def bits(_: Any, truth: Any) -> Any:
    """Return the mask `truth` as an integer, in which bit i is lane i."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_MASK_TYPE), emit_ir
