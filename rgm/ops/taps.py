"""Ops that leave values unchanged: they hand them to the caller, or observe or clip their gradients."""

from __future__ import annotations

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import kernel
from rgm.kernels.rows import gather_rows
from rgm.kernels.simd import deposit, load, maximum, minimum
from rgm.kernels.target import LANES
from rgm.kernels.types import Doubles, Matrix
from rgm.ops.base import Op, RowOp, expect, require
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor


class ClipGradient(RowOp, stored_as="ClipGradient"):
    """Error clipping: the identity, whose whole gradient is clipped, element by element.

    Args:
        limit: The gradient is held to [-limit, limit].
    """

    limit: float
    is_view = True
    moves_rows = True

    def with_true_gradient(self) -> Op:
        return ClipGradient(np.inf)

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        require(self.limit > 0, f"a clipping threshold must be above 0, not {self.limit}")
        return x

    def rows(self, x: Array) -> Array:
        return x

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return emitter.value(node.inputs[0])

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.call(clip_rows, node.space, *emitter.gradient(node.inputs[0]), d_out, node.width, self.limit)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        return x


@kernel
def clip_rows(start: int, stop: int, out: Matrix, accumulate: bool, x: Matrix, width: int, limit: float) -> None:
    for row in range(start, stop):
        for column in range(0, width, LANES):
            clipped = minimum(maximum(load(x[row] + column), -limit), limit)
            deposit(out[row] + column, clipped, width - column, accumulate)


class Output(Op):
    """A sink that keeps its input's value for the caller.

    Args:
        name: The layer.
    """

    name: str

    def forward(self, emitter: Emitter, node: Node) -> None:
        emitter.results.values[self.name] = emitter.result(emitter.value(node.inputs[0]), node.type, node.space)


class Observe(Op):
    """The identity, whose gradient is kept for the caller. Its index leads from the caller's order to its own rows.

    Args:
        names: The layers under which the gradient is kept.
    """

    names: tuple[str, ...]
    is_view = True

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return emitter.value(node.inputs[0])

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        (index,) = node.indexes
        with emitter.after_loops():
            ordered = emitter.rows(node, index.space)
            emitter.call(gather_rows, index.space, ordered, False, node.width, d_out, index, None, None)
            for name in self.names:
                emitter.results.gradients[name] = emitter.result(ordered, node.type, index.space)
        emitter.share(node.inputs[0], d_out)


class SumAll(Op):
    """A sink that gives the caller the sum of all elements of its input, in float64, and the number of rows.

    Args:
        name: The layer.
        is_cost: Whether the backward pass starts here.
    """

    name: str
    is_cost: bool

    @property
    def starts_backward(self) -> bool:
        return self.is_cost

    def forward(self, emitter: Emitter, node: Node) -> None:
        total = emitter.plan.number()
        emitter.call(sum_all, node.space, total.address, emitter.value(node.inputs[0]), node.width)
        emitter.results.totals[self.name] = total, emitter.plan.get(node.space.count)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.share(node.inputs[0], emitter.constant([1.0] * node.width))


@kernel
def sum_all(start: int, stop: int, total: Doubles, x: Matrix, width: int) -> None:
    for row in range(start, stop):
        for column in range(width):
            total[0] += x[row][column]
