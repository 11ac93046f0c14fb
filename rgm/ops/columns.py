"""Ops that rearrange the columns of each row."""

from __future__ import annotations

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Columns(RowOp, stored_as="Columns"):
    """`size` columns from `offset` on."""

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


@dataclass(frozen=True)
class Concat(RowOp, stored_as="Concat"):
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


@dataclass(frozen=True)
class Repeat(RowOp, stored_as="Repeat"):
    """[a, b] twice is [a, b, a, b], or with `each` [a, a, b, b]."""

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


@dataclass(frozen=True)
class Reduce(RowOp, stored_as="Fold"):
    """Sum down to `size` columns: [a, b, c, d] to two is [a + c, b + d], or with `each` [a + b, c + d]."""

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
