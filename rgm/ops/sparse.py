"""Ops on sparse rows, which stay in the batch's own arrays: only their row numbers move through the graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import kernel
from rgm.kernels.rows import clear, slot_of
from rgm.kernels.simd import present
from rgm.kernels.sums import add_term, add_to_row, settle
from rgm.kernels.types import Floats, Ints, Matrix, StoredIds
from rgm.ops.base import RowOp, dense, expect, expect_weights, scratch
from rgm.ragged.value import Array


def _stored(emitter: Emitter, rows: Node) -> list[Any]:
    """The row numbers of a sparse node, then its field's CSR arrays: starts, column ids and values."""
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
        out, spilled, (x, weights) = emitter.rows(node), scratch(emitter, node.space, node.width), node.inputs
        emitter.call(sparse_product, node.space, out, spilled, emitter.value(weights), node.width, *_stored(emitter, x))
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        x, weights = node.inputs
        emitter.call(sparse_product_backward, node.space, *emitter.holder.sums(weights), d_out, *_stored(emitter, x))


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
    """

    size: int

    def infer(self, x: Type) -> Type:
        if x.kind != "ids":
            expect(x, "sparse", self.size)
        return dense(x, self.size)

    def rows(self, x: Array) -> Array:
        return np.asarray(x if x.ndim == 2 else x[:, None] == np.arange(self.size), np.float64)

    def vectorise(self, flat: Vectoriser, node: Node, x: Node) -> Node:
        return super().vectorise(flat, node, flat.below(x, self.size))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, (x,) = emitter.rows(node), node.inputs
        stored = _stored(emitter, x) if x.type.kind == "sparse" else [emitter.value(x), None, None, None]
        emitter.call(densify, node.space, out, self.size, *stored)
        return out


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
