"""`Tensor`, an expression of ONNX operators that is written as NumPy code is, and the functions that make one.

Expressions are values, and belong to no graph. `rgm.onnx.writing` writes those that an output needs: equal ones once,
and each outside every loop that it does not depend on. Operators are those of opset 18.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Operand = Any  # a `Tensor`, or a number or an array, which becomes a constant
_END = 2**63 - 1


@dataclass(frozen=True)
class Call:
    """An operator applied to tensors. Calls are equal if they are the same expression.

    Args:
        operator: ONNX's name for it, or "Input" for an input of the file, or "Variable" for one of a loop's body.
        inputs: Its inputs, with None for an optional one that is left out.
        attributes: Its attributes.
        loops: The numbers of the loops whose variables it depends on. An inner loop has a higher number.
        outputs: How many outputs it has.
        digest: A hash of the whole expression.
    """

    operator: str = field(compare=False)
    inputs: tuple[Tensor | None, ...] = field(compare=False, repr=False)
    attributes: Mapping[str, Any] = field(compare=False, repr=False)
    loops: frozenset[int] = field(default=frozenset(), compare=False)
    outputs: int = field(default=1, compare=False)
    digest: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        inputs = [each and (each.call.digest, each.output) for each in self.inputs]
        digest = hashlib.blake2b(repr((self.operator, inputs, self.outputs)).encode())
        for name, value in self.attributes.items():
            is_array = isinstance(value, np.ndarray)
            digest.update(repr((name, (value.dtype, value.shape) if is_array else value)).encode())
            if is_array:
                digest.update(repr(value.tolist()).encode() if value.dtype == object else value.tobytes())
        object.__setattr__(self, "digest", digest.digest())


@dataclass(frozen=True)
class Tensor:
    """One output of a call. Its type is known, and its shape is not.

    Arithmetic, `<`, `>`, `&`, `|`, `~`, `@` and indexing are NumPy's, but `/` of whole numbers rounds towards 0.
    `==` compares expressions; `equals` compares elements.
    """

    call: Call
    dtype: np.dtype[Any]
    output: int = 0

    def __add__(self, other: Operand) -> Tensor:
        return call("Add", self, self.alike(other))

    def __sub__(self, other: Operand) -> Tensor:
        return call("Sub", self, self.alike(other))

    def __mul__(self, other: Operand) -> Tensor:
        return call("Mul", self, self.alike(other))

    def __truediv__(self, other: Operand) -> Tensor:
        return call("Div", self, self.alike(other))

    def __mod__(self, other: Operand) -> Tensor:
        return call("Mod", self, self.alike(other))

    def __matmul__(self, other: Operand) -> Tensor:
        return call("MatMul", self, self.alike(other))

    def __neg__(self) -> Tensor:
        return call("Neg", self)

    def __lt__(self, other: Operand) -> Tensor:
        return call("Less", self, self.alike(other), dtype=bool)

    def __le__(self, other: Operand) -> Tensor:
        return call("LessOrEqual", self, self.alike(other), dtype=bool)

    def __gt__(self, other: Operand) -> Tensor:
        return call("Greater", self, self.alike(other), dtype=bool)

    def __ge__(self, other: Operand) -> Tensor:
        return call("GreaterOrEqual", self, self.alike(other), dtype=bool)

    def __and__(self, other: Operand) -> Tensor:
        return call("And", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return call("Or", self, other)

    def __invert__(self) -> Tensor:
        return call("Not", self)

    def __getitem__(self, key: Any) -> Tensor:
        """Index by a slice with no step, a number, a tensor of indices or None on each axis."""
        result, axis = self, 0
        for item in key if isinstance(key, tuple) else (key,):
            if item is None:
                result = call("Unsqueeze", result, [axis])
            elif not isinstance(item, slice):
                result = call("Gather", result, item, axis=axis)
            elif item != slice(None):
                stop = _END if item.stop is None else item.stop
                result = call("Slice", result, vector(item.start or 0), vector(stop), [axis])
            if not isinstance(item, int):  # a number removes its axis
                axis += 1
        return result

    __iter__ = None  # or Python would index it without end

    def alike(self, other: Operand) -> Tensor:
        """An operand as a tensor. A constant takes this one's type."""
        return other if isinstance(other, Tensor) else constant(other, self.dtype)

    def equals(self, other: Operand) -> Tensor:
        """Whether each element equals that of `other`."""
        return call("Equal", self, self.alike(other), dtype=bool)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The elements in another type."""
        return self if self.dtype == dtype else call("Cast", self, dtype=dtype, to=np.dtype(dtype))

    def reshape(self, *shape: Operand) -> Tensor:
        """The elements in another shape, of numbers or scalar tensors. -1 needs the others to be above 0."""
        return call("Reshape", self, vector(*shape), allowzero=1)

    def transpose(self, *axes: int) -> Tensor:
        """The axes in another order."""
        return call("Transpose", self, perm=axes)

    def clip(self, low: float | None = None, high: float | None = None) -> Tensor:
        """The elements, held to some bounds."""
        return call("Clip", self, *(None if each is None else self.alike(each) for each in (low, high)))

    def sum(self, axis: int, keepdims: bool = False) -> Tensor:
        """The sums along an axis. Of booleans, the counts."""
        return call("ReduceSum", self._counted(), [axis], keepdims=int(keepdims))

    def cumsum(self, axis: int = 0) -> Tensor:
        """The running sums along an axis. Of booleans, the running counts."""
        return call("CumSum", self._counted(), axis)

    def max(self, axis: int, keepdims: bool = False) -> Tensor:
        """The greatest elements along an axis, which must not be empty."""
        return call("ReduceMax", self, [axis], keepdims=int(keepdims))

    def argmax(self, axis: int) -> Tensor:
        """The places of the first greatest elements along an axis."""
        return call("ArgMax", self, dtype=np.int64, axis=axis, keepdims=0)

    def any(self) -> Tensor:
        """Whether any of these booleans is true, as a scalar."""
        return self.reshape(-1).sum(0) > 0

    @property
    def shape(self) -> Tensor:
        """The lengths of its axes, as a vector."""
        return call("Shape", self, dtype=np.int64)

    @property
    def count(self) -> Tensor:
        """The length of its first axis, as a scalar."""
        return self.shape[0]

    def _counted(self) -> Tensor:
        return self.astype(np.int64) if self.dtype == bool else self


def call(operator: str, *inputs: Operand, dtype: DTypeLike | None = None, **attributes: Any) -> Tensor:
    """The first output of any ONNX operator.

    Args:
        operator: Its name, as in "Tanh".
        inputs: Its inputs, with None for one that is left out.
        dtype: The type of the result. By default that of the first input.
        attributes: Its attributes.
    """
    made = new_call(operator, inputs, attributes)
    first = made.inputs[0] if made.inputs else None
    return Tensor(made, first.dtype if first and dtype is None else np.dtype(dtype))


def new_call(operator: str, inputs: Sequence[Operand], attributes: Mapping[str, Any], outputs: int = 1) -> Call:
    """A call with any number of outputs. The arguments are those of `Call`, but inputs may be constants."""
    tensors = tuple(each if each is None or isinstance(each, Tensor) else constant(each) for each in inputs)
    loops = frozenset[int]().union(*(each.call.loops for each in tensors if each))
    return Call(operator, tensors, attributes, loops, outputs)


def constant(value: Any, dtype: DTypeLike | None = None) -> Tensor:
    """A number or an array as a tensor."""
    array = np.asarray(value, dtype)
    return call("Constant", dtype=array.dtype, value=array)


def vector(*scalars: Operand) -> Tensor:
    """An int64 vector of whole numbers and scalar tensors."""
    if not any(isinstance(each, Tensor) for each in scalars):
        return constant(scalars, np.int64)
    return concatenate([each[None] if isinstance(each, Tensor) else vector(each) for each in scalars])


def arange(count: Operand) -> Tensor:
    """The int64 numbers from 0 to before `count`."""
    return call("Range", 0, count, 1)


def full(shape: Sequence[Operand], value: float, dtype: DTypeLike = np.float32) -> Tensor:
    """A tensor that has one value throughout."""
    return call("ConstantOfShape", vector(*shape), dtype=dtype, value=np.array([value], dtype))


def broadcast(x: Tensor, *shape: Operand) -> Tensor:
    """`x`, repeated to a shape of numbers and scalar tensors."""
    return call("Expand", x, vector(*shape))


def concatenate(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    """Some tensors or constants, one after another along an axis."""
    first = next(each for each in parts if isinstance(each, Tensor))
    return call("Concat", *map(first.alike, parts), axis=axis) if len(parts) > 1 else first


def split(x: Tensor, parts: int, axis: int) -> list[Tensor]:
    """`x` in equal parts along an axis."""
    made = new_call("Split", [x], {"axis": axis, "num_outputs": parts}, parts)
    return [Tensor(made, x.dtype, output) for output in range(parts)]


def where(condition: Tensor, chosen: Tensor, otherwise: Operand) -> Tensor:
    """The elements of `chosen` where a condition holds, and elsewhere those of `otherwise`."""
    return call("Where", condition, chosen, chosen.alike(otherwise), dtype=chosen.dtype)


def maximum(x: Tensor, other: Operand) -> Tensor:
    """The greater of each two elements."""
    return call("Max", x, x.alike(other))


def is_nan(x: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return call("IsNaN", x, dtype=bool)


def largest(x: Tensor, count: Operand) -> Tensor:
    """The columns of the `count` greatest elements in each row of a matrix, in order. Ties keep theirs."""
    padded = call("Pad", x, [0, 0, 1, 0])  # some releases of ONNX Runtime crash on no rows
    return Tensor(new_call("TopK", [padded, vector(count)], {}, 2), np.dtype(np.int64), 1)[:-1]


def take_along_axis(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """As in NumPy, but `places` is not broadcast."""
    return call("GatherElements", x, places, axis=axis)


def scatter(x: Tensor, places: Tensor, values: Operand, axis: int = 0, reduction: str = "add") -> Tensor:
    """`x`, with `values` combined into it at `places` along an axis, by "add" or "max". Those two have one shape."""
    return call("ScatterElements", x, places, values, axis=axis, reduction=reduction)


def failure_if(is_wrong: Tensor, problem: str) -> Tensor:
    """The scalar 0, whose computation fails if any of some booleans is true.

    ONNX cannot assert. So this reads beyond a vector's end, in a node whose name, which runtimes report, is `problem`.
    """
    return call("Gather", [0], is_wrong.any().astype(np.int64), name=problem)


def guarded(x: Tensor, check: Tensor) -> Tensor:
    """`x`, made to depend on a check so that a runtime must run it: a result of `failure_if`, or a sum of them."""
    return call("Reshape", x, check + x.shape, allowzero=1)
