"""Portable SIMD intrinsics for kernels: vectors of 16 float32 lanes.

numba auto-vectorizes simple loops, but keeps their accumulators in memory. A `Vector` is an LLVM vector
value, which stays in registers. Arithmetic operators broadcast a scalar operand to every lane.
These functions can be called only from kernels, and do no bounds checking.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import config
from numba.core.base import BaseContext
from numba.core.cgutils import get_or_insert_function
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from skspeaker._jit import kernel

#: The annotation for a SIMD vector, which exists only in compiled code and has no Python type.
type Vector = Any

LANES = 16
_CONFIGURED_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_CPU_FEATURES = get_host_cpu_features() if _CONFIGURED_FEATURES is None else _CONFIGURED_FEATURES
#: Rows per `matmul` tile. Without AVX-512, eight accumulators would not fit in the registers.
TILE_ROWS = 8 if "+avx512f" in _CPU_FEATURES else 6
_FLOAT_VECTOR, _INT_VECTOR = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("skspeaker.vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: _Vector) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


_VECTOR = _Vector()


def _broadcast_arguments(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> Iterator[ir.Value]:
    """Yield the arguments as vectors, broadcasting scalars to every lane."""
    for numba_type, value in zip(signature.args, values, strict=True):
        if numba_type != _VECTOR:
            first = builder.insert_element(
                _FLOAT_VECTOR(None),
                context.cast(builder, value, numba_type, types.float32),
                _INT_VECTOR.element(0),
            )
            value = builder.shuffle_vector(first, first, _INT_VECTOR(None))
        yield value


def _make_codegen(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Wrap ``emit(builder, *vectors)`` in the signature of a numba code generator."""
    return lambda context, builder, signature, values: emit(
        builder, *_broadcast_arguments(context, builder, signature, values)
    )


def _make_unary_intrinsic(emit: Callable[..., ir.Value], return_type: types.Type = _VECTOR) -> Callable:
    return intrinsic(lambda _, a: (return_type(a), _make_codegen(emit)))


def _make_binary_intrinsic(emit: Callable[..., ir.Value], return_type: types.Type = _VECTOR) -> Callable:
    return intrinsic(lambda _, a, b: (return_type(a, b), _make_codegen(emit)))


def _overload_operator(symbol: Callable, instruction: str) -> None:
    """Overload a Python operator with the LLVM `instruction` when either operand is a vector."""
    apply = _make_binary_intrinsic(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None)


def _emit_reduction(builder: ir.IRBuilder, combine: Callable, vector: ir.Value) -> ir.Value:
    """Reduce the lanes to a scalar by a butterfly of `combine` operations."""
    for step in (8, 4, 2, 1):
        shuffled = builder.shuffle_vector(vector, vector, _INT_VECTOR([lane ^ step for lane in range(LANES)]))
        vector = combine(builder, vector, shuffled)
    return builder.extract_element(vector, _INT_VECTOR.element(0))


def _emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_round(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    function = get_or_insert_function(
        builder.module, ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR]), f"llvm.rint.v{LANES}f32"
    )
    return builder.call(function, [a])


def _emit_exp2(builder: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    """Compute ``2**exponent`` for integer-valued lanes, by writing the IEEE 754 exponent field."""
    return builder.bitcast(
        builder.shl(builder.add(builder.fptosi(exponent, _INT_VECTOR), _INT_VECTOR(127)), _INT_VECTOR(23)),
        _FLOAT_VECTOR,
    )


def _emit_nearest_exponent(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    """Compute the integers `e` for which ``a / 2**e`` is between ``sqrt(1/2)`` and ``sqrt(2)``."""
    bits = builder.sub(builder.bitcast(a, _INT_VECTOR), _INT_VECTOR(int(np.float32(0.5**0.5).view(np.int32))))
    return builder.sitofp(builder.ashr(bits, _INT_VECTOR(23)), _FLOAT_VECTOR)


def _emit_first_equal(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    mask = builder.bitcast(builder.fcmp_ordered("==", a, b), ir.IntType(LANES))
    return builder.zext(builder.cttz(mask, ir.IntType(1)(0)), ir.IntType(64))


for _symbol, _instruction in [
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    _overload_operator(_symbol, _instruction)

fill = _make_unary_intrinsic(lambda builder, a: a)
maximum = _make_binary_intrinsic(_emit_maximum)
minimum = _make_binary_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
reduce_max = _make_unary_intrinsic(
    lambda builder, a: _emit_reduction(builder, _emit_maximum, a), types.float32
)
reduce_sum = _make_unary_intrinsic(
    lambda builder, a: _emit_reduction(builder, ir.IRBuilder.fadd, a), types.float32
)
#: The index of the first lane that equals a scalar, or `LANES` if none does.
find_first_equal = _make_binary_intrinsic(_emit_first_equal, types.int64)
_round, _exp2, _extract_exponent = (
    _make_unary_intrinsic(_emit_round),
    _make_unary_intrinsic(_emit_exp2),
    _make_unary_intrinsic(_emit_nearest_exponent),
)


def _emit_pointer(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, index: ir.Value
) -> ir.Value:
    """Compute a pointer to the vector that starts at ``array.flat[index]``."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOAT_VECTOR.as_pointer())


def _is_contiguous_float32(array_type: types.Array) -> bool:
    return array_type.dtype == types.float32 and array_type.layout == "C"


def _load(_: object, array: types.Array, index: types.Integer) -> tuple[Signature, Callable] | None:
    """Load the vector that starts at ``array.flat[index]``."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_emit_pointer(context, builder, array, *values), align=4)

    return (_VECTOR(array, types.intp), emit) if _is_contiguous_float32(array) else None


def _store(
    _: object, array: types.Array, index: types.Integer, vector: _Vector
) -> tuple[Signature, Callable] | None:
    """Store `vector` starting at ``array.flat[index]``."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]) -> None:
        *array_and_index, lanes = values
        builder.store(lanes, _emit_pointer(context, builder, array, *array_and_index), align=4)

    return (types.void(array, types.intp, _VECTOR), emit) if _is_contiguous_float32(array) else None


load: Callable = intrinsic(_load)
store: Callable = intrinsic(_store)


@kernel
def exp(x: Vector) -> Vector:
    """Return ``exp(max(x, -60))`` for lanes below 80, with a relative error of about 1e-6."""
    power = maximum(x, -60) * (1 / np.log(2))
    exponent = _round(power)
    r = (power - exponent) * np.log(2)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _exp2(exponent)


@kernel
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive lanes, with an error of about 1e-7."""
    exponent = _extract_exponent(x)
    mantissa = x * _exp2(0 - exponent)
    s = (mantissa - 1) / (mantissa + 1)
    return exponent * np.log(2) + s * (2 + s * s * (2 / 3 + s * s * (2 / 5 + s * s * (2 / 7))))


@kernel
def round_up_to_lanes(count: int) -> int:
    """Return the smallest multiple of `LANES` that is at least `count`."""
    return -(-count // LANES) * LANES


@kernel
def matmul(A: np.ndarray, B: np.ndarray, out: np.ndarray) -> None:
    """Write ``A @ B`` to ``out[:len(A)]``. ``B.shape[1]`` must be a multiple of `LANES`.

    For small matrices, this avoids the packing and locking overhead of BLAS.
    """
    last, width = len(A) - 1, B.shape[1]
    for r0 in range(0, len(A), TILE_ROWS):
        # Row indices are clamped, so a partial tile recomputes the last row.
        r1, r2, r3, r4 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last), min(r0 + 4, last)
        r5, r6, r7 = min(r0 + 5, last), min(r0 + 6, last), min(r0 + 7, last)
        a0, a1, a2, a3, a4, a5, a6, a7 = A[r0], A[r1], A[r2], A[r3], A[r4], A[r5], A[r6], A[r7]
        for column in range(0, width, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = fill(0)
            for k in range(A.shape[1]):
                b = load(B, k * width + column)
                s0, s1, s2, s3 = s0 + a0[k] * b, s1 + a1[k] * b, s2 + a2[k] * b, s3 + a3[k] * b
                s4, s5, s6, s7 = s4 + a4[k] * b, s5 + a5[k] * b, s6 + a6[k] * b, s7 + a7[k] * b
            store(out, r0 * width + column, s0)
            store(out, r1 * width + column, s1)
            store(out, r2 * width + column, s2)
            store(out, r3 * width + column, s3)
            store(out, r4 * width + column, s4)
            store(out, r5 * width + column, s5)
            if TILE_ROWS == 8:  # otherwise the compiler eliminates s6 and s7
                store(out, r6 * width + column, s6)
                store(out, r7 * width + column, s7)


@kernel
def allocate_aligned(n_rows: int, width: int) -> np.ndarray:
    """Return a float32 matrix of zeros that is aligned to a 64-byte cache line."""
    buffer = np.zeros(n_rows * width + LANES, np.float32)
    start = -np.int64(buffer.ctypes.data // 4) % LANES
    return buffer[start : start + n_rows * width].reshape(n_rows, width)
