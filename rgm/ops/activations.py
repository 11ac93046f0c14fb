"""Activation functions: those of each element, and softmax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.activations import CODES, NAMES, activate, activate_backward
from rgm.kernels.functions import INFINITY, bounded_exp
from rgm.kernels.jit import inline, kernel, routine
from rgm.kernels.simd import deposit, dot, keep, lane_maximum, lane_sum, load, maximum, splat, store, stride
from rgm.kernels.sums import BLOCK
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Matrix
from rgm.ops.base import RowOp, expect, require
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor, call

SOFTMAX_FLOOR = -64.0  # as in the original trainer: no probability is ever 0, so its logarithm is finite

# The reference implementations, in plain numpy.
PLAIN: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-np.clip(x, -40, 13))),
    "relu": lambda x: np.maximum(x, 0),
    "brelu": lambda x: np.clip(x, 0, 24),
    "softrelu": lambda x: np.log1p(np.exp(np.clip(x, -40, 40))),
    "stanh": lambda x: 1.7159 * np.tanh(2 * x / 3),
    "exp": np.exp,
    "sqrt": np.sqrt,
    "reciprocal": lambda x: 1 / x,
    "softplus": lambda x: np.logaddexp(x, 0),
    "abs": np.abs,
    "square": np.square,
    "log": np.log,
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * np.exp(-np.logaddexp(-x, 0)),
    "sin": np.sin,
}

# The same in ONNX's operators. ONNX Runtime's own Sigmoid rounds small values to 0, whose logarithm is not finite.
ONNX: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "tanh": partial(call, "Tanh"),
    "sigmoid": lambda x: call("Reciprocal", call("Exp", -x.clip(-40, 13)) + 1),
    "relu": partial(call, "Relu"),
    "brelu": lambda x: x.clip(0, 24),
    "softrelu": lambda x: call("Softplus", x.clip(-40, 40)),
    "stanh": lambda x: call("Tanh", x * (2 / 3)) * 1.7159,
    "exp": partial(call, "Exp"),
    "sqrt": partial(call, "Sqrt"),
    "reciprocal": partial(call, "Reciprocal"),
    "softplus": partial(call, "Softplus"),
    "abs": partial(call, "Abs"),
    "square": lambda x: x * x,
    "log": partial(call, "Log"),
    "gelu": lambda x: x * 0.5 * (call("Tanh", (x + x * x * x * 0.044715) * np.sqrt(2 / np.pi)) + 1),
    "silu": lambda x: x * call("Sigmoid", x),
    "sin": partial(call, "Sin"),
}


def expect_fusable(*names: str) -> None:
    """Raise a `ConfigError` unless all `names` are activations whose slope follows from their output alone."""
    for name in names:
        require(name in NAMES, f"the activation here must be one of {', '.join(NAMES)}, not '{name}'")


class Activate(RowOp, stored_as="Activate"):
    """An activation function of each element of dense rows.

    Args:
        function: Its name, a key of `PLAIN`.
    """

    function: str
    runs_on_distinct_rows = True

    @property
    def reads_output(self) -> bool:
        return self.function in NAMES

    def infer(self, x: Type) -> Type:
        require(self.function in CODES, f"there is no activation '{self.function}'")
        expect(x, "dense")
        return x

    def rows(self, x: Array) -> Array:
        return PLAIN[self.function](x)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        (x,) = node.inputs
        out = emitter.overwriting(x) if self.reads_output else emitter.rows(node)
        emitter.call(activate_rows, node.space, out, emitter.value(x), node.width, CODES[self.function])
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        (x,) = node.inputs
        seen, code = emitter.value(node if self.reads_output else x), CODES[self.function]
        emitter.call(activate_rows_backward, node.space, *emitter.gradient(x), d_out, seen, node.width, code)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        return ONNX[self.function](x)


@kernel
def activate_rows(start: int, stop: int, out: Matrix, x: Matrix, width: int, function: int) -> None:
    if stride(out) == stride(x) == width:
        activate(function, out[start], x[start], (stop - start) * width)
    else:
        for row in range(start, stop):
            activate(function, out[row], x[row], width)


@kernel
def activate_rows_backward(
    start: int, stop: int, d_x: Matrix, accumulate: bool, d_out: Matrix, seen: Matrix, width: int, function: int
) -> None:
    """The gradient of `activate_rows`. `seen` is the output for a function in `NAMES`, and else the input."""
    if stride(d_x) == stride(d_out) == stride(seen) == width:
        activate_backward(function, d_x[start], accumulate, d_out[start], seen[start], (stop - start) * width)
    else:
        for row in range(start, stop):
            activate_backward(function, d_x[row], accumulate, d_out[row], seen[row], width)


def plain_softmax(x: Array) -> Array:
    """The reference softmax of each row of the matrix `x`."""
    grown = np.exp(np.maximum(x - x.max(axis=1, keepdims=True), SOFTMAX_FLOOR))
    return np.asarray(grown / grown.sum(axis=1, keepdims=True))


class Softmax(RowOp, stored_as="Softmax"):
    """Softmax over the columns of each dense row. A score counts as at most 64 below its row's largest."""

    reads_output = True

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        return x

    def rows(self, x: Array) -> Array:
        return plain_softmax(x)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out = emitter.overwriting(node.inputs[0])
        emitter.call(softmax, node.space, out, emitter.value(node.inputs[0]), node.width)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        (x,) = node.inputs
        emitter.call(softmax_backward, node.space, *emitter.gradient(x), d_out, emitter.value(node), node.width)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        return call("Softmax", call("Max", x, x.max(1, keepdims=True) + SOFTMAX_FLOOR), axis=1)


@inline
def row_maximum(x: Floats, width: int) -> float:
    """The largest of the `width` elements at `x`."""
    top, whole = splat(-INFINITY), width - width % LANES
    for column in range(0, whole, LANES):
        top = maximum(top, load(x + column))
    return lane_maximum(maximum(top, keep(load(x + whole), width - whole, -INFINITY)))


@routine
def softmax_row(out: Floats, x: Floats, width: int) -> None:
    """Softmax of the `width` elements at `x`, into `out`, which may be `x`."""
    top, whole = row_maximum(x, width), 0.0  # float64, since a softmax over a sequence may be very wide
    for first in range(0, width, BLOCK * LANES):
        total = splat(0.0)
        for column in range(first, min(first + BLOCK * LANES, width), LANES):
            grown = bounded_exp(maximum(load(x + column) - top, SOFTMAX_FLOOR))
            total += keep(grown, width - column, 0.0)
            store(out + column, grown, width - column)
        whole += lane_sum(total)
    share = 1.0 / splat(whole)
    for column in range(0, width, LANES):
        store(out + column, load(out + column) * share, width - column)


@kernel
def softmax(start: int, stop: int, out: Matrix, x: Matrix, width: int) -> None:
    for row in range(start, stop):
        softmax_row(out[row], x[row], width)


@kernel
def softmax_backward(
    start: int, stop: int, d_x: Matrix, accumulate: bool, d_out: Matrix, out: Matrix, width: int
) -> None:
    for row in range(start, stop):
        mean = dot(d_out[row], out[row], width)
        for column in range(0, width, LANES):
            change = load(out[row] + column) * (load(d_out[row] + column) - mean)
            deposit(d_x[row] + column, change, width - column, accumulate)
