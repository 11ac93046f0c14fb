"""Vector primitives.

Rows have any width. A load always takes a whole vector, so every buffer is followed by `SLACK` readable bytes; a store
or a reduction is told how many elements remain, and leaves the lanes beyond them alone.
"""

# mypy: no-warn-return-any
from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from rgm.kernels.jit import Builder, inline, primitive
from rgm.kernels.target import HAS_AVX512, IS_X86, LANES
from rgm.kernels.types import LANE, MATRIX, VECTOR, WORD, Floats, Matrix, Vector, repeat

LANE_BITS = ir.VectorType(LANE, LANES)


def call(builder: Builder, name: str, result: Any, *arguments: Any) -> Any:
    """IR that calls an LLVM intrinsic or a C function."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def emit_load(builder: Builder, at: Any) -> Any:
    return builder.load(builder.bitcast(at, VECTOR.as_pointer()), align=4)


def emit_fma(builder: Builder, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, c)


def _live_lanes(builder: Builder, remaining: Any) -> Any:
    count = repeat(builder, builder.trunc(remaining, LANE))
    return builder.icmp_signed("<", ir.Constant(LANE_BITS, list(range(LANES))), count)


def emit_store(builder: Builder, at: Any, value: Any, remaining: Any = None) -> None:
    """IR that stores the first `remaining` lanes of a vector, or with None all of them."""
    pointer = builder.bitcast(at, VECTOR.as_pointer())
    if remaining is None:
        builder.store(value, pointer, align=4)
        return
    # A branch, because masked stores are slow on AMD even when the mask is full.
    with builder.if_else(builder.icmp_signed(">=", remaining, WORD(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(value, pointer, align=4)
        with part:
            mask = _live_lanes(builder, remaining)
            call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, pointer, LANE(4), mask)


def emit_present(builder: Builder, pointer: Any) -> Any:
    return cgutils.is_not_null(builder, builder.extract_value(pointer, 0) if pointer.type == MATRIX else pointer)


@primitive
def load(builder: Builder, at: Floats) -> Vector:
    """A whole vector from any address, aligned or not."""
    return emit_load(builder, at)


@primitive
def store(builder: Builder, at: Floats, value: Vector | float, remaining: int) -> None:
    """Store the first `remaining` lanes, or all if there are no more than that."""
    emit_store(builder, at, value, remaining)


@inline
def deposit(at: Floats, value: Vector, remaining: int, accumulate: bool) -> None:
    """Store, or add to what is there: the first gradient to arrive writes, and later ones add."""
    store(at, load(at) + value if accumulate else value, remaining)


@primitive
def splat(builder: Builder, number: float) -> Vector:
    """A vector with the number in every lane."""
    return repeat(builder, number)


@primitive
def fma(builder: Builder, a: Vector | float, b: Vector | float, c: Vector | float) -> Vector:
    """a * b + c."""
    return emit_fma(builder, a, b, c)


@primitive
def sqrt(builder: Builder, x: Vector) -> Vector:
    return call(builder, f"llvm.sqrt.v{LANES}f32", VECTOR, x)


@primitive
def quick_sqrt(builder: Builder, x: Vector) -> Vector:
    """An approximate square root, within a relative 3e-7 for finite x from 1e-30 up, and within 1e-19 below that.

    On x86 it is an estimate and one Newton step, which leave the divider free.
    """
    if not IS_X86 or LANES not in (8, 16) or (LANES == 16) != HAS_AVX512:
        return call(builder, f"llvm.sqrt.v{LANES}f32", VECTOR, x)
    normal = builder.fadd(x, VECTOR(2.0**-126))
    if HAS_AVX512:
        inverse = call(builder, "llvm.x86.avx512.rsqrt14.ps.512", VECTOR, normal, VECTOR(None), ir.IntType(16)(-1))
    else:
        inverse = call(builder, "llvm.x86.avx.rsqrt.ps.256", VECTOR, normal)
    root = builder.fmul(x, inverse)
    return emit_fma(builder, emit_fma(builder, builder.fneg(root), root, x), builder.fmul(inverse, VECTOR(0.5)), root)


@primitive
def absolute(builder: Builder, x: Vector) -> Vector:
    return call(builder, f"llvm.fabs.v{LANES}f32", VECTOR, x)


@primitive
def if_less(
    builder: Builder, a: Vector | float, b: Vector | float, then: Vector | float, otherwise: Vector | float
) -> Vector:
    """`then if a < b else otherwise` in each lane, so a NaN gives `otherwise`."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@inline
def maximum(x: Vector, floor: Vector | float) -> Vector:
    """The greater in each lane. A NaN in `x` is kept."""
    return if_less(x, floor, floor, x)


@inline
def minimum(x: Vector, ceiling: Vector | float) -> Vector:
    """The lesser in each lane. A NaN in `x` is kept."""
    return if_less(ceiling, x, ceiling, x)


@primitive
def keep(builder: Builder, value: Vector, remaining: int, filler: Vector | float) -> Vector:
    """`value` in the first `remaining` lanes, and `filler` in the rest."""
    return builder.select(_live_lanes(builder, remaining), value, filler)


def _reduce(builder: Builder, value: Any, combine: Any) -> Any:
    """IR that combines all lanes into one number, by halves."""
    half = LANES // 2
    while half:
        order = ir.Constant(LANE_BITS, [lane ^ half for lane in range(LANES)])
        value, half = combine(value, builder.shuffle_vector(value, value, order)), half // 2
    return builder.extract_element(value, LANE(0))


@primitive
def lane_sum(builder: Builder, value: Vector) -> float:
    return _reduce(builder, value, builder.fadd)


@primitive
def lane_maximum(builder: Builder, value: Vector) -> float:
    return _reduce(builder, value, lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


@primitive
def present(builder: Builder, pointer: Any) -> bool:
    """Whether an optional pointer or matrix was given."""
    return emit_present(builder, pointer)


@primitive
def matrix(builder: Builder, first: Floats, stride: int) -> Matrix:
    """The matrix whose rows start at `first`, `stride` floats apart."""
    return builder.insert_value(builder.insert_value(MATRIX(ir.Undefined), first, 0), stride, 1)


@primitive
def null_matrix(builder: Builder) -> Matrix:
    """An optional matrix that is not `present`."""
    return MATRIX(None)


@primitive
def stride(builder: Builder, rows: Matrix) -> int:
    """The distance between a matrix's rows, in floats."""
    return builder.extract_value(rows, 1)


@primitive
def prefetch(builder: Builder, at: Floats) -> None:
    emit_prefetch(builder, at)


def emit_prefetch(builder: Builder, at: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(at, cgutils.voidptr_t), LANE(0), LANE(3), LANE(1))


@inline
def dot(a: Floats, b: Floats, count: int) -> float:
    """The dot product of a[:count] and b[:count]."""
    total, whole = splat(0.0), count - count % LANES
    for column in range(0, whole, LANES):
        total += load(a + column) * load(b + column)
    if whole < count:
        total += keep(load(a + whole) * load(b + whole), count - whole, 0.0)
    return lane_sum(total)
