"""Element-wise arithmetic. One row of weights may stand in for the rows of any input but the first."""

from __future__ import annotations

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import kernel
from rgm.kernels.rows import add_rows
from rgm.kernels.simd import deposit, dot, load, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Matrix
from rgm.ops.base import RowOp, compute, expect, expect_rows
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor


class Add(RowOp, stored_as="Add"):
    """The element-wise sum of one or more inputs of equal width."""

    runs_on_distinct_rows = True

    def infer(self, first: Type, *others: Type) -> Type:
        expect(first, "dense", role="each input")
        for other in others:
            expect_rows(other, first.width)
        return first

    def rows(self, *terms: Array) -> Array:
        return np.asarray(sum(terms))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        terms = list(node.inputs)
        first = next(filter(emitter.may_overwrite, terms), terms[0])
        terms.remove(first)
        if not terms:
            return emitter.claim(first)
        out, held = emitter.overwriting(first), emitter.value(first)
        for term in terms:
            emitter.call(add_pair, node.space, out, held, emitter.value(term), node.width)
            held = out
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        for term in node.inputs:
            emitter.share(term, d_out)

    def onnx_rows(self, node: Node, first: Tensor, *others: Tensor) -> Tensor:
        return sum(others, first)


@kernel
def add_pair(start: int, stop: int, out: Matrix, a: Matrix, b: Matrix, width: int) -> None:
    for row in range(start, stop):
        for column in range(0, width, LANES):
            store(out[row] + column, load(a[row] + column) + load(b[row] + column), width - column)


class Affine(RowOp, stored_as="Affine"):
    """`slope * x + intercept`, element by element.

    Args:
        slope: A fixed factor.
        intercept: A fixed term.
    """

    slope: float = 1.0
    intercept: float = 0.0
    runs_on_distinct_rows = True

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        return x

    def rows(self, x: Array) -> Array:
        return self.slope * x + self.intercept

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, x = emitter.overwriting(node.inputs[0]), emitter.value(node.inputs[0])
        emitter.call(add_rows, node.space, out, False, x, node.width, self.slope, self.intercept)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.call(add_rows, node.space, *emitter.gradient(node.inputs[0]), d_out, node.width, self.slope, 0.0)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        scaled = x if self.slope == 1 else x * self.slope
        return scaled + self.intercept if self.intercept else scaled


class Multiply(RowOp, stored_as="Multiply"):
    """The element-wise product of two inputs of equal width."""

    def infer(self, a: Type, b: Type) -> Type:
        expect(a, "dense", role="each input")
        expect_rows(b, a.width)
        return a

    def rows(self, a: Array, b: Array) -> Array:
        return a * b

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, multiply_rows, False, *map(emitter.value, node.inputs), node.width)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        for factor, other in (node.inputs, node.inputs[::-1]):
            if emitter.wants(factor):
                d_factor = emitter.gradient(factor)
                emitter.call(multiply_rows, node.space, *d_factor, d_out, emitter.value(other), node.width)

    def onnx_rows(self, node: Node, a: Tensor, b: Tensor) -> Tensor:
        return a * b


@kernel
def multiply_rows(start: int, stop: int, out: Matrix, accumulate: bool, a: Matrix, b: Matrix, width: int) -> None:
    for row in range(start, stop):
        for column in range(0, width, LANES):
            deposit(out[row] + column, load(a[row] + column) * load(b[row] + column), width - column, accumulate)


class Scale(RowOp, stored_as="Scale"):
    """Each row of the first input times a scalar, which is that row of the second input, of width 1."""

    def infer(self, x: Type, factor: Type) -> Type:
        expect(x, "dense")
        expect_rows(factor, 1, "the weight")
        return x

    def rows(self, x: Array, factor: Array) -> Array:
        return x * factor

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, scale_rows, False, *map(emitter.value, node.inputs), node.width)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        x, factor = node.inputs
        if emitter.wants(x):
            emitter.call(scale_rows, node.space, *emitter.gradient(x), d_out, emitter.value(factor), node.width)
        if emitter.wants(factor):
            emitter.call(dot_rows, node.space, *emitter.gradient(factor), d_out, emitter.value(x), node.width)

    def onnx_rows(self, node: Node, x: Tensor, factor: Tensor) -> Tensor:
        return x * factor


@kernel
def scale_rows(start: int, stop: int, out: Matrix, accumulate: bool, x: Matrix, factors: Matrix, width: int) -> None:
    for row in range(start, stop):
        factor = factors[row][0]
        for column in range(0, width, LANES):
            deposit(out[row] + column, load(x[row] + column) * factor, width - column, accumulate)


@kernel
def dot_rows(start: int, stop: int, out: Matrix, accumulate: bool, a: Matrix, b: Matrix, width: int) -> None:
    for row in range(start, stop):
        product = dot(a[row], b[row], width)
        out[row][0] = out[row][0] + product if accumulate else product
