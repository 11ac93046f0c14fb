"""Classification: cross-entropy, argmax, top-k and the error of a prediction."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.functions import INFINITY
from rgm.kernels.jit import inline, kernel
from rgm.kernels.simd import deposit, if_less, keep, lane_maximum, lane_sum, load, splat
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.activations import row_maximum
from rgm.ops.base import RowOp, compute, dense, expect, require
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor, call, take_along_axis, where


class CrossEntropy(RowOp, stored_as="CrossEntropy"):
    """`-log p[label]`, from probabilities and labels. A missing label, as of an empty sequence, costs nothing."""

    def infer(self, probabilities: Type, label: Type) -> Type:
        expect(probabilities, "dense")
        expect(label, "ids", role="the label")
        return dense(probabilities, 1)

    def rows(self, probabilities: Array, labels: Array) -> Array:
        return -np.log(np.where(labels >= 0, probabilities[np.arange(len(labels)), labels], 1))[:, None]

    def vectorise(self, flat: Vectoriser, node: Node, probabilities: Node, labels: Node) -> Node:
        return super().vectorise(flat, node, probabilities, flat.below(labels, probabilities.width))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, cross_entropy, *map(emitter.value, node.inputs[:2]))

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        d_probabilities = emitter.holder.zeroed(node.inputs[0])
        emitter.call(cross_entropy_backward, node.space, d_probabilities, d_out, *map(emitter.value, node.inputs))

    def onnx_rows(self, node: Node, probabilities: Tensor, labels: Tensor) -> Tensor:
        chances = take_along_axis(probabilities, labels[:, None], 1)
        return -call("Log", where(labels[:, None] >= 0, chances, 1))


class SoftmaxCrossEntropy(CrossEntropy):
    """`CrossEntropy` fused with the softmax before it, whose own input is the third. The `fuse` pass makes it.

    The gradient `p - onehot` goes straight to that input, with no division.
    """

    constant_inputs = (0,)
    unread_inputs = (2,)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        probabilities, labels, scores = node.inputs
        operands = (d_out, emitter.value(probabilities), emitter.value(labels), scores.width)
        emitter.call(softmax_cross_entropy_backward, node.space, *emitter.gradient(scores), *operands)


@kernel
def cross_entropy(start: int, stop: int, out: Matrix, probabilities: Matrix, labels: Ints) -> None:
    for row in range(start, stop):
        out[row][0] = -math.log(probabilities[row][labels[row]]) if labels[row] >= 0 else 0.0


@kernel
def cross_entropy_backward(
    start: int, stop: int, d_x: Matrix, d_out: Matrix, probabilities: Matrix, labels: Ints
) -> None:
    for row in range(start, stop):
        if labels[row] >= 0:
            d_x[row][labels[row]] -= d_out[row][0] / probabilities[row][labels[row]]


@kernel
def softmax_cross_entropy_backward(
    start: int, stop: int, d_x: Matrix, accumulate: bool, d_out: Matrix, probabilities: Matrix, labels: Ints, width: int
) -> None:
    for row in range(start, stop):
        weight = d_out[row][0] if labels[row] >= 0 else 0.0
        for column in range(0, width, LANES):
            deposit(d_x[row] + column, load(probabilities[row] + column) * weight, width - column, accumulate)
        d_x[row][max(labels[row], 0)] -= weight


class MaxId(RowOp, stored_as="MaxId"):
    """Argmax: the column of each row's first maximum, as an id."""

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        return replace(x, kind="ids")

    def rows(self, x: Array) -> Array:
        return np.asarray(x.argmax(axis=1))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, max_id, emitter.value(node.inputs[0]), node.width)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        return x.argmax(1)


@inline
def first_at_least(x: Floats, width: int, least: float) -> int:
    """The first of the `width` columns at `x` that is not below `least`, or else the last."""
    column = 0
    while column + LANES < width and lane_sum(if_less(load(x + column), least, 0.0, 1.0)) == 0:
        column += LANES
    while column < width - 1 and x[column] < least:
        column += 1
    return column


@kernel
def max_id(start: int, stop: int, out: Ints, x: Matrix, width: int) -> None:
    for row in range(start, stop):
        out[row] = first_at_least(x[row], width, row_maximum(x[row], width))


class TopK(RowOp):
    """Each row's largest values in falling order, ties by column, and then their columns. Prediction adds it.

    A row that is not all finite gives NaN.

    Args:
        count: How many to keep. The input has at least so many columns, and at most `WIDEST`.
    """

    count: int
    WIDEST: ClassVar[int] = 2**24  # float32 holds every column up to this

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        require(0 < self.count <= x.width <= self.WIDEST, f"{self} cannot take {x}")
        return dense(x, 2 * self.count)

    def rows(self, x: Array) -> Array:
        columns = np.argsort(-x, axis=1, kind="stable")[:, : self.count]
        return np.hstack([np.take_along_axis(x, columns, axis=1), columns])

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, top_k, self.count, emitter.value(node.inputs[0]), node.inputs[0].width)


@kernel
def top_k(start: int, stop: int, out: Matrix, count: int, x: Matrix, width: int) -> None:
    for row in range(start, stop):
        values, columns, faults = out[row], out[row] + count, splat(0.0)
        for place in range(count):
            values[place], columns[place] = -INFINITY, 0.0
        for first in range(0, width, LANES):
            some = load(x[row] + first)
            faults += keep(some, width - first, 0.0) * 0.0  # NaN once any value is not finite
            if lane_maximum(keep(some, width - first, -INFINITY)) > values[count - 1]:
                for column in range(first, min(first + LANES, width)):
                    _insert(values, columns, count, x[row][column], column)
        values[0] += lane_sum(faults)


@inline
def _insert(values: Floats, columns: Floats, count: int, value: float, column: int) -> None:
    """Put a value into a falling list of fixed length, after any that equal it."""
    place = count
    while place and value > values[place - 1]:
        if place < count:
            values[place], columns[place] = values[place - 1], columns[place - 1]
        place -= 1
    if place < count:
        values[place], columns[place] = value, column


class Mismatch(RowOp, stored_as="Mismatch"):
    """The 0-1 error of two inputs of ids: a row with 1 where they differ, and 0 where they agree."""

    def infer(self, first: Type, second: Type) -> Type:
        expect(first, "ids")
        expect(second, "ids", role="the label")
        return dense(first, 1)

    def rows(self, first: Array, second: Array) -> Array:
        return np.asarray(first != second, np.float64)[:, None]

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, mismatch, *map(emitter.value, node.inputs))

    def onnx_rows(self, node: Node, first: Tensor, second: Tensor) -> Tensor:
        return (~first.equals(second)).astype(np.float32)[:, None]


@kernel
def mismatch(start: int, stop: int, out: Matrix, first: Ints, second: Ints) -> None:
    for row in range(start, stop):
        out[row][0] = first[row] != second[row]
