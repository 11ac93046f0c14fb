"""Pooling and softmax across the rows of a sequence."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from rgm.frames import spaces
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import inline, kernel
from rgm.kernels.rows import clear, put
from rgm.kernels.simd import deposit, if_less, load, maximum, minimum, store
from rgm.kernels.sums import add_term, settle
from rgm.kernels.target import LANES
from rgm.kernels.types import Ints, Matrix
from rgm.ops.activations import SOFTMAX_FLOOR, plain_softmax, softmax_row
from rgm.ops.base import Op, expect, map_level, matrix_of, refill, require, scratch
from rgm.ops.sequences import without_levels
from rgm.tracing.nested import Nested, lengths_of, owners, pooled
from rgm.tracing.tensors import call, where

POOLINGS = ("max", "sum", "average", "sqrt")
MAXIMUM, SUM, AVERAGE, SQRT = range(len(POOLINGS))


class Pool(Op, stored_as="Pool"):
    """Sequence pooling: one row from all rows of each sequence. An empty sequence gives zeros.

    Args:
        method: "max", "sum", "average", or "sqrt" for the sum over the square root of the length.
        levels: How many of the innermost levels are pooled away.
    """

    method: Literal["max", "sum", "average", "sqrt"]
    levels: int
    is_stepwise = True
    local_inputs = slice(None)

    @property
    def reads_output(self) -> bool:
        return self.method == "max"

    def infer(self, sequence: Type) -> Type:
        require(self.method in POOLINGS, f"there is no pooling '{self.method}'")
        expect(sequence, "dense")
        return without_levels(sequence, self.levels)

    def lookahead(self, node: Node) -> tuple[int, float]:
        return node.type.levels, math.inf

    def reference(self, node: Node, at: Place) -> Any:
        def pool(sequence: Any) -> Any:
            rows = matrix_of(sequence, node.type, self.levels)
            if self.method == "max" and len(rows):
                return rows.max(axis=0)
            return rows.sum(axis=0) / max(len(rows), 1) ** {"average": 1, "sqrt": 0.5}.get(self.method, 0)

        return map_level(pool, at(node.inputs[0]), node.type.depth)

    def vectorise(self, flat: Vectoriser, node: Node, sequence: Node) -> Node:
        outer = sequence.space.levels[node.type.depth]
        return flat.node(self, [sequence], outer, spaces.offsets_from(sequence.space, outer))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, x = emitter.rows(node), emitter.value(node.inputs[0])
        operands = (node.space, node.plans[0], out, x, node.width)
        if self.method == "max":
            emitter.call(max_pool, *operands)
        else:
            emitter.call(sum_pool, *operands, POOLINGS.index(self.method), scratch(emitter, node.space, node.width))
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        operands = (node.space, node.plans[0], *emitter.gradient(node.inputs[0]), d_out, node.width)
        if self.method == "max":
            emitter.call(max_pool_backward, *operands, emitter.value(node.inputs[0]), emitter.value(node))
        else:
            emitter.call(sum_pool_backward, *operands, POOLINGS.index(self.method))

    def to_onnx(self, exporter: Exporter, node: Node, sequence: Nested) -> Nested:
        offsets = sequence.sequences(self.levels)
        rows = pooled(sequence.rows, offsets, node.width, "max" if self.method == "max" else "add")
        lengths = lengths_of(offsets).astype(np.float32)[:, None]
        if self.method == "max":
            rows = where(lengths > 0, rows, 0)
        elif self.method != "sum":
            rows = rows / (call("Sqrt", lengths) if self.method == "sqrt" else lengths).clip(1)
        return Nested(rows, sequence.above(self.levels))


@inline
def _row_weight(method: int, length: int) -> float:
    if method == AVERAGE:
        return 1 / max(length, 1)
    return 1 / math.sqrt(max(length, 1)) if method == SQRT else 1


@kernel
def sum_pool(
    start: int, stop: int, offsets: Ints, out: Matrix, x: Matrix, width: int, method: int, spilled: Matrix
) -> None:
    for sequence in range(start, stop):
        first, length = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        clear(out[sequence], width)
        weight = _row_weight(method, length)
        for position in range(length):
            add_term(out[sequence], spilled[start], position + 1, x[first + position], weight, width)
        settle(out[sequence], spilled[start], length, width)


@kernel
def max_pool(start: int, stop: int, offsets: Ints, out: Matrix, x: Matrix, width: int) -> None:
    for sequence in range(start, stop):
        first, last = offsets[sequence], offsets[sequence + 1]
        if first < last:
            put(out[sequence], False, x[first], width)
        else:
            clear(out[sequence], width)
        for row in range(first + 1, last):
            for column in range(0, width, LANES):
                value, held = load(x[row] + column), load(out[sequence] + column)
                value = maximum(value, held) + 0.0 * minimum(maximum(held, -1.0), 1.0)  # a NaN that is held stays
                store(out[sequence] + column, value, width - column)


@kernel
def sum_pool_backward(
    start: int, stop: int, offsets: Ints, d_x: Matrix, accumulate: bool, d_out: Matrix, width: int, method: int
) -> None:
    for sequence in range(start, stop):
        weight = _row_weight(method, offsets[sequence + 1] - offsets[sequence])
        for row in range(offsets[sequence], offsets[sequence + 1]):
            for column in range(0, width, LANES):
                deposit(d_x[row] + column, load(d_out[sequence] + column) * weight, width - column, accumulate)


@kernel
def max_pool_backward(
    start: int,
    stop: int,
    offsets: Ints,
    d_x: Matrix,
    accumulate: bool,
    d_out: Matrix,
    width: int,
    x: Matrix,
    out: Matrix,
) -> None:
    """The gradient of max pooling, all of which goes to the first row that reaches the maximum."""
    for sequence in range(start, stop):
        for column in range(0, width, LANES):
            left, top = load(d_out[sequence] + column), load(out[sequence] + column)
            for row in range(offsets[sequence], offsets[sequence + 1]):
                value = load(x[row] + column)
                deposit(d_x[row] + column, if_less(value, top, 0.0, left), width - column, accumulate)
                left = if_less(value, top, left, 0.0)


class SequenceSoftmax(Op, stored_as="SequenceSoftmax"):
    """Softmax across the rows of each sequence, which have width 1, as for attention weights.

    Args:
        levels: How many of the innermost levels make up one sequence.
    """

    levels: int

    reads_output = True
    is_stepwise = True

    def infer(self, sequence: Type) -> Type:
        expect(sequence, "dense", 1, "the input of a sequence softmax")
        without_levels(sequence, self.levels)
        return sequence

    def lookahead(self, node: Node) -> tuple[int, float]:
        return node.type.levels - self.levels, math.inf

    def reference(self, node: Node, at: Place) -> Any:
        def normalise(sequence: Any) -> Any:
            scores = matrix_of(sequence, node.type, self.levels)
            return refill(sequence, self.levels, iter(plain_softmax(scores.T).T)) if len(scores) else sequence

        return map_level(normalise, at(node.inputs[0]), node.type.depth - self.levels)

    def vectorise(self, flat: Vectoriser, node: Node, sequence: Node) -> Node:
        space = sequence.space
        return flat.node(self, [sequence], space, spaces.offsets_from(space, space.levels[-1 - self.levels]))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out = emitter.claim(node.inputs[0])  # a buffer of width 1 has its rows side by side
        emitter.call(sequence_softmax, node.space.levels[-1 - self.levels], node.plans[0], out)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        outer, gradient = node.space.levels[-1 - self.levels], emitter.gradient(node.inputs[0])
        emitter.call(sequence_softmax_backward, outer, node.plans[0], *gradient, d_out, emitter.value(node))

    def to_onnx(self, exporter: Exporter, node: Node, sequence: Nested) -> Nested:
        offsets = sequence.sequences(self.levels)
        tops = pooled(sequence.rows, offsets, 1, "max")[owners(offsets)]
        grown = call("Exp", (sequence.rows - tops).clip(SOFTMAX_FLOOR))
        return Nested(grown / pooled(grown, offsets, 1)[owners(offsets)], sequence.offsets)


@kernel
def sequence_softmax(start: int, stop: int, offsets: Ints, scores: Matrix) -> None:
    for sequence in range(start, stop):
        first = scores[offsets[sequence]]
        softmax_row(first, first, offsets[sequence + 1] - offsets[sequence])


@kernel
def sequence_softmax_backward(
    start: int, stop: int, offsets: Ints, d_x: Matrix, accumulate: bool, d_out: Matrix, out: Matrix
) -> None:
    for sequence in range(start, stop):
        mean = 0.0  # in float64
        for row in range(offsets[sequence], offsets[sequence + 1]):
            mean += d_out[row][0] * out[row][0]
        for row in range(offsets[sequence], offsets[sequence + 1]):
            d_x[row][0] = out[row][0] * (d_out[row][0] - mean) + (d_x[row][0] if accumulate else 0.0)
