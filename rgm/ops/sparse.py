"""Ops on sparse rows, which stay in the batch's own arrays: only their row numbers move through the graph."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import inline, kernel
from rgm.kernels.rows import clear, slot_of
from rgm.kernels.simd import present
from rgm.kernels.sums import add_term, add_to_row, settle
from rgm.kernels.types import Floats, Ints, Matrix, StoredIds
from rgm.ops.base import RowOp, compute, dense, expect, expect_below, expect_weights, scratch
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested, owners, pooled
from rgm.tracing.tensors import arange, call, full, scatter, where


def stored_rows(emitter: Emitter, rows: Node) -> list[Any]:
    """The row numbers of a sparse node, then its field's CSR starts, column ids and values. Ids have no such arrays."""
    if rows.type.kind == "ids":
        return [emitter.value(rows), None, None, None]
    return [emitter.value(rows), *(emitter.plan.field(rows.type.field, part) for part in ("starts", "rows", "values"))]


class SparseProduct(RowOp, stored_as="SparseProduct"):
    """The product of sparse rows of size n and weights [n, width]."""

    reads_rows_by_id = True

    def infer(self, x: Type, weights: Type) -> Type:
        expect(x, "sparse")
        expect_weights(weights, x.width)
        return dense(x, weights.width)

    def rows(self, x: Array, weights: Array) -> Array:
        return x @ weights

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        x, weights = node.inputs
        out, spilled = emitter.rows(node), scratch(emitter, node.space, node.width)
        operands = (emitter.value(weights), node.width, *stored_rows(emitter, x))
        emitter.call(sparse_product, node.space, out, spilled, *operands)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        x, weights = node.inputs
        d_weights = emitter.holder.sums(weights)
        emitter.call(sparse_product_backward, node.space, *d_weights, d_out, *stored_rows(emitter, x))

    def to_onnx(self, exporter: Exporter, node: Node, x: Nested, weights: Nested) -> Nested:
        ids, values, offsets = exporter.entries[node.inputs[0].type.field].take(x.rows)
        return Nested(pooled(weights.rows[ids] * values[:, None], offsets, node.width), x.offsets)


@kernel
def sparse_product(
    start: int,
    stop: int,
    out: Matrix,
    spilled: Matrix,
    weights: Matrix,
    width: int,
    rows: Ints,
    starts: Ints,
    ids: StoredIds,
    values: Floats,
) -> None:
    for row in range(start, stop):
        clear(out[row], width)
        if rows[row] >= 0:
            first, last = starts[rows[row]], starts[rows[row] + 1]
            for entry in range(first, last):
                add_term(out[row], spilled[start], entry - first + 1, weights[ids[entry]], values[entry], width)
            settle(out[row], spilled[start], last - first, width)


@kernel
def sparse_product_backward(
    start: int,
    stop: int,
    d_weights: Matrix,
    counts: Ints,
    spilled: Matrix,
    used: Ints,
    height: int,
    width: int,
    d_out: Matrix,
    rows: Ints,
    starts: Ints,
    ids: StoredIds,
    values: Floats,
) -> None:
    for row in range(start, stop):
        if rows[row] >= 0:
            for entry in range(starts[rows[row]], starts[rows[row] + 1]):
                slot = slot_of(d_weights, used, height, width, ids[entry])
                add_to_row(d_weights, counts, spilled, slot, d_out[row], values[entry], width)


class Densify(RowOp, stored_as="Densify"):
    """Sparse rows as dense ones, or ids as one-hot rows. A missing id gives zeros.

    Args:
        size: The width of the result.
        is_mask: Whether the result only selects among other values. It must then hold 0 or 1, even in an explanation.
    """

    size: int
    is_mask: bool = False

    def infer(self, x: Type) -> Type:
        if x.kind != "ids":
            expect(x, "sparse", self.size)
        return dense(x, self.size)

    def rows(self, x: Array) -> Array:
        return np.asarray(x if x.ndim == 2 else x[:, None] == np.arange(self.size), np.float64)

    def vectorise(self, flat: Vectoriser, node: Node, x: Node) -> Node:
        return super().vectorise(flat, node, flat.below(x, self.size))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, densify, self.size, *stored_rows(emitter, node.inputs[0]))

    def to_onnx(self, exporter: Exporter, node: Node, x: Nested) -> Nested:
        if node.inputs[0].type.kind == "ids":
            expect_below(exporter, node, x, self.size)
            return Nested(x.rows[:, None].equals(arange(self.size)).astype(np.float32), x.offsets)
        ids, values, offsets = exporter.entries[node.inputs[0].type.field].take(x.rows)
        cells = scatter(full([x.rows.count * self.size], 0), owners(offsets) * self.size + ids, values)
        return Nested(cells.reshape(-1, self.size), x.offsets)


@kernel
def densify(
    start: int, stop: int, out: Matrix, width: int, rows: Ints, starts: Ints, ids: StoredIds, values: Floats
) -> None:
    for row in range(start, stop):
        clear(out[row], width)
        if rows[row] >= 0 and present(starts):
            for entry in range(starts[rows[row]], starts[rows[row] + 1]):
                out[row][ids[entry]] += values[entry]
        elif rows[row] >= 0:
            out[row][rows[row]] = 1.0


class SetCrossEntropy(RowOp, stored_as="SetCrossEntropy"):
    """`-sum(y log p) / max(sum(y), 1)`, from probabilities and sparse labels: the mean of `-log p` over a set."""

    def infer(self, probabilities: Type, labels: Type) -> Type:
        expect(probabilities, "dense")
        expect(labels, "sparse", probabilities.width, "the label")
        return dense(probabilities, 1)

    def rows(self, probabilities: Array, labels: Array) -> Array:
        logs = np.log(np.where(labels, probabilities, 1))
        return np.asarray(-(labels * logs).sum(axis=1) / np.maximum(labels.sum(axis=1), 1))[:, None]

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        probabilities, labels = node.inputs
        return compute(emitter, set_cross_entropy, emitter.value(probabilities), *stored_rows(emitter, labels))

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        probabilities, labels = node.inputs
        seen = (d_out, emitter.value(probabilities), *stored_rows(emitter, labels))
        emitter.call(set_cross_entropy_backward, node.space, emitter.holder.zeroed(probabilities), *seen)

    def to_onnx(self, exporter: Exporter, node: Node, probabilities: Nested, labels: Nested) -> Nested:
        exporter.align(node, probabilities.offsets, labels.offsets)
        ids, values, offsets = exporter.entries[node.inputs[1].type.field].take(labels.rows)
        chances = probabilities.rows.reshape(-1)[owners(offsets) * node.inputs[0].width + ids]
        logs = call("Log", where(~values.equals(0), chances, 1))
        total, count = (pooled(each[:, None], offsets, 1) for each in (values * logs, values))
        return Nested(-total / count.clip(1), probabilities.offsets)


@inline
def _set_size(starts: Ints, values: Floats, row: int) -> float:
    """The sum of a sparse row's values, or 1 if that is less."""
    total = 0.0
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry]
    return max(total, 1.0)


@kernel
def set_cross_entropy(
    start: int, stop: int, out: Matrix, probabilities: Matrix, rows: Ints, starts: Ints, ids: StoredIds, values: Floats
) -> None:
    for row in range(start, stop):
        cost = 0.0
        if rows[row] >= 0:
            size = _set_size(starts, values, rows[row])
            for entry in range(starts[rows[row]], starts[rows[row] + 1]):
                if values[entry] != 0:  # a stored zero is no label, even where the probability is 0
                    cost -= values[entry] * math.log(probabilities[row][ids[entry]]) / size
        out[row][0] = cost


@kernel
def set_cross_entropy_backward(
    start: int,
    stop: int,
    d_x: Matrix,
    d_out: Matrix,
    probabilities: Matrix,
    rows: Ints,
    starts: Ints,
    ids: StoredIds,
    values: Floats,
) -> None:
    for row in range(start, stop):
        if rows[row] >= 0:
            share = d_out[row][0] / _set_size(starts, values, rows[row])
            for entry in range(starts[rows[row]], starts[rows[row] + 1]):
                if values[entry] != 0:
                    d_x[row][ids[entry]] -= share * values[entry] / probabilities[row][ids[entry]]
