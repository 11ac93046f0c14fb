"""The types that kernels are written in, as numba sees them and as a type checker does.

Kernels take bare pointers: numba's arrays cost a reference count at every call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from rgm.kernels.target import LANES


class _Pointer(Protocol):
    """A pointer, which moves by whole elements."""

    def __add__(self, count: int) -> Self: ...
    def __sub__(self, count: int) -> Self: ...


class Floats(_Pointer, Protocol):
    """A pointer to float32."""

    def __getitem__(self, index: int) -> float: ...
    def __setitem__(self, index: int, value: float) -> None: ...


class Doubles(Floats, Protocol):
    """A pointer to float64."""


class Ints(_Pointer, Protocol):
    """A pointer to int64, the type of every id, index and offset inside the machine."""

    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...


class StoredIds(Ints, Protocol):
    """A pointer to int32, the type of ids in a batch."""


class Matrix(Protocol):
    """Rows of float32, a stride apart. With stride 0, one row stands for all. `matrix + n` skips n columns."""

    def __getitem__(self, row: int) -> Floats: ...
    def __add__(self, columns: int) -> Matrix: ...


class Vector(Protocol):
    """LANES float32 in a register. A number beside a vector is repeated in each lane."""

    def __add__(self, other: Vector | float) -> Vector: ...
    def __sub__(self, other: Vector | float) -> Vector: ...
    def __mul__(self, other: Vector | float) -> Vector: ...
    def __truediv__(self, other: Vector | float) -> Vector: ...
    def __radd__(self, other: float) -> Vector: ...
    def __rsub__(self, other: float) -> Vector: ...
    def __rmul__(self, other: float) -> Vector: ...
    def __rtruediv__(self, other: float) -> Vector: ...


WORD = ir.IntType(64)
LANE = ir.IntType(32)
VECTOR = ir.VectorType(ir.FloatType(), LANES)
MATRIX = ir.LiteralStructType([ir.FloatType().as_pointer(), WORD])


def _declare(name: str, layout: Any) -> Any:
    """A new numba type that is held as the LLVM type `layout`."""
    kind = type(name, (types.Type,), {})
    register_model(kind)(lambda manager, declared: models.PrimitiveModel(manager, declared, layout))
    return kind(name)


vector_type, matrix_type = _declare("Vector", VECTOR), _declare("Matrix", MATRIX)

NUMBA_TYPES: dict[str, Any] = {
    "None": types.void,
    "bool": types.boolean,
    "int": types.int64,
    "float": types.float32,
    "Floats": types.CPointer(types.float32),
    "Doubles": types.CPointer(types.float64),
    "Ints": types.CPointer(types.int64),
    "StoredIds": types.CPointer(types.int32),
    "Matrix": matrix_type,
    "Vector": vector_type,
}


def repeat(builder: Any, scalar: Any) -> Any:
    """IR for a scalar in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, LANE(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(LANE, LANES), None))


def convert(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    """IR for numba's cast, extended from numbers to vectors."""
    if wanted == vector_type and given != vector_type:
        return repeat(builder, context.cast(builder, value, given, types.float32))
    return context.cast(builder, value, given, wanted)


def row_of(builder: Any, matrix: Any, row: Any) -> Any:
    """IR for `matrix[row]`."""
    return builder.gep(builder.extract_value(matrix, 0), [builder.mul(row, builder.extract_value(matrix, 1))])


def _operator(symbol: Any, left: Any, right: Any, result: Any, build: Callable[[Any, Any, Any], Any]) -> None:
    """Define an operator on two classes of numba types. With no `result`, it gives the type of its left side."""

    def infer(first: Any, second: Any) -> Any:
        return (result or first) if isinstance(first, left) and isinstance(second, right) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = (vector_type, vector_type) if result == vector_type else (signature.args[0], types.int64)
        return build(builder, *(convert(context, builder, *each) for each in zip(values, signature.args, wanted)))  # noqa: B905

    type_callable(symbol)(lambda context: infer)
    lower_builtin(symbol, left, right)(lower)


def _skip_columns(builder: Any, matrix: Any, columns: Any) -> Any:
    return builder.insert_value(matrix, builder.gep(builder.extract_value(matrix, 0), [columns]), 0)


def _define_operators() -> None:
    vector, matrix = type(vector_type), type(matrix_type)
    for name, instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
        for symbol in (getattr(operator, name), getattr(operator, f"i{name}")):
            for left, right in ((vector, vector), (vector, types.Number), (types.Number, vector)):
                _operator(symbol, left, right, vector_type, getattr(ir.IRBuilder, instruction))
    for symbol in (operator.add, operator.iadd):
        _operator(symbol, types.CPointer, types.Integer, None, lambda builder, at, count: builder.gep(at, [count]))
    _operator(operator.sub, types.CPointer, types.Integer, None, lambda b, at, count: b.gep(at, [b.neg(count)]))
    _operator(operator.add, matrix, types.Integer, None, _skip_columns)
    _operator(operator.getitem, matrix, types.Integer, NUMBA_TYPES["Floats"], row_of)


_define_operators()
