"""Ops that rearrange the columns of each row."""

from __future__ import annotations

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import kernel
from rgm.kernels.rows import add_rows, put
from rgm.kernels.simd import deposit, keep, lane_sum, load, splat
from rgm.kernels.target import LANES
from rgm.kernels.types import Matrix
from rgm.ops.base import RowOp, compute, dense, expect, require
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor, call, concatenate


class Columns(RowOp, stored_as="Columns"):
    """A slice of the columns of dense rows, taken without a copy.

    Args:
        offset: The first column.
        size: The number of columns.
    """

    offset: int
    size: int
    is_view = True

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        last = self.offset + self.size
        require(self.offset >= 0 and last <= x.width, f"columns {self.offset} to {last} are not within size {x.width}")
        return dense(x, self.size)

    def rows(self, x: Array) -> Array:
        return x[:, self.offset : self.offset + self.size]

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return emitter.value(node.inputs[0]) + self.offset

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        d_x = emitter.holder.zeroed(node.inputs[0]) + self.offset
        emitter.call(add_rows, node.space, d_x, True, d_out, self.size, 1.0, 0.0)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        return x[:, self.offset : self.offset + self.size]


class Concat(RowOp, stored_as="Concat"):
    """The concatenation of the columns of one or more dense inputs."""

    def infer(self, first: Type, *others: Type) -> Type:
        for part in (first, *others):
            expect(part, "dense", role="each input")
        return dense(first, first.width + sum(other.width for other in others))

    def rows(self, *parts: Array) -> Array:
        return np.hstack(parts)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out = at = emitter.rows(node)
        for part in node.inputs:
            emitter.call(add_rows, node.space, at, False, emitter.value(part), part.width, 1.0, 0.0)
            at += part.width
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        for part in node.inputs:
            emitter.share(part, d_out)
            d_out += part.width

    def onnx_rows(self, node: Node, *parts: Tensor) -> Tensor:
        return concatenate(parts, axis=1)


class Repeat(RowOp, stored_as="Repeat"):
    """The columns of each row, repeated: [a, b] twice is [a, b, a, b].

    Args:
        times: The number of copies.
        each: Repeat each column in place instead, to [a, a, b, b].
    """

    times: int
    each: bool = False

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        return dense(x, x.width * self.times)

    def rows(self, x: Array) -> Array:
        return np.repeat(x, self.times, axis=1) if self.each else np.tile(x, self.times)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        (x,) = node.inputs
        return compute(emitter, repeat_columns, False, emitter.value(x), x.width, self.times, self.each)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        (x,) = node.inputs
        emitter.call(reduce_columns, node.space, *emitter.gradient(x), d_out, x.width, self.times, self.each)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        return call("Tile", x[:, :, None] if self.each else x[:, None], [1, 1, self.times]).reshape(-1, node.width)


class Reduce(RowOp, stored_as="Fold"):
    """Sums of the columns of each row, the transpose of `Repeat`: [a, b, c, d] to size 2 is [a + c, b + d].

    Args:
        size: The width of the result, which must divide that of the input.
        each: Sum adjacent columns instead, to [a + b, c + d].
    """

    size: int
    each: bool = False

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        require(self.size > 0 and x.width % self.size == 0, f"size {x.width} is not a multiple of {self.size}")
        return dense(x, self.size)

    def rows(self, x: Array) -> Array:
        times = x.shape[1] // self.size
        if self.each:
            return np.asarray(x.reshape(-1, self.size, times).sum(axis=2))
        return np.asarray(x.reshape(-1, times, self.size).sum(axis=1))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        (x,) = node.inputs
        return compute(emitter, reduce_columns, False, emitter.value(x), self.size, x.width // self.size, self.each)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        (x,) = node.inputs
        times = x.width // self.size
        emitter.call(repeat_columns, node.space, *emitter.gradient(x), d_out, self.size, times, self.each)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        times = node.inputs[0].width // self.size
        return x.reshape(-1, self.size, times).sum(2) if self.each else x.reshape(-1, times, self.size).sum(1)


@kernel
def repeat_columns(
    start: int, stop: int, out: Matrix, accumulate: bool, x: Matrix, width: int, times: int, each: bool
) -> None:
    for row in range(start, stop):
        if each or width == 1:
            for column in range(width):
                for at in range(0, times, LANES):
                    deposit(out[row] + column * times + at, splat(x[row][column]), times - at, accumulate)
        else:
            for copy in range(times):
                put(out[row] + copy * width, accumulate, x[row], width)


@kernel
def reduce_columns(
    start: int, stop: int, out: Matrix, accumulate: bool, x: Matrix, width: int, times: int, each: bool
) -> None:
    for row in range(start, stop):
        if each or width == 1:
            for column in range(width):
                total = splat(0.0)
                for at in range(0, times, LANES):
                    total += keep(load(x[row] + column * times + at), times - at, 0.0)
                out[row][column] = out[row][column] + lane_sum(total) if accumulate else lane_sum(total)
        else:
            for copy in range(times):
                put(out[row], accumulate or copy > 0, x[row] + copy * width, width)
