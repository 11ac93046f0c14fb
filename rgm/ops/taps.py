"""Ops that leave values as they are, and watch or change what passes through."""

from __future__ import annotations

from dataclasses import dataclass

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


@dataclass(frozen=True)
class ClipGradient(RowOp, stored_as="ClipGradient"):
    """Error clipping: the whole gradient that reaches this node is held to [-limit, limit]."""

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


@kernel
def clip_rows(start: int, stop: int, out: Matrix, accumulate: bool, x: Matrix, width: int, limit: float) -> None:
    for row in range(start, stop):
        for column in range(0, width, LANES):
            clipped = minimum(maximum(load(x[row] + column), -limit), limit)
            deposit(out[row] + column, clipped, width - column, accumulate)


@dataclass(frozen=True)
class Output(Op):
    """Keeps a value for the caller."""

    name: str

    def forward(self, emitter: Emitter, node: Node) -> None:
        emitter.results.values[self.name] = emitter.result(emitter.value(node.inputs[0]), node.type, node.space)


@dataclass(frozen=True)
class Observe(Op):
    """Keeps the gradient of a value for the caller. Its index leads from the caller's order to the value's rows."""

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


@dataclass(frozen=True)
class SumAll(Op):
    """The sum of all of a value, in float64. Backward starts at those that are costs."""

    name: str
    is_cost: bool

    @property
    def starts_backward(self) -> bool:
        return self.is_cost

    def forward(self, emitter: Emitter, node: Node) -> None:
        total = emitter.number()
        emitter.call(sum_all, node.space, total.address, emitter.value(node.inputs[0]), node.width)
        emitter.results.totals[self.name] = total, emitter.plan.get(node.space.count)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.share(node.inputs[0], emitter.constant([1.0] * node.width))


@kernel
def sum_all(start: int, stop: int, total: Doubles, x: Matrix, width: int) -> None:
    for row in range(start, stop):
        for column in range(width):
            total[0] += x[row][column]
