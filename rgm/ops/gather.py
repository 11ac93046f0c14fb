"""Gathers, which take rows by index. In a flat graph they are all that is left of groups, memories and embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import kernel
from rgm.kernels.quantized import gather_quantized
from rgm.kernels.rows import gather_rows
from rgm.kernels.simd import present
from rgm.kernels.sums import scatter_rows
from rgm.kernels.types import Ints
from rgm.ops.base import Op, RowOp, compute, dense, expect, expect_below, rows_or_blank
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested


class Known(Op):
    """Ids that the plan computes, so that they need no instruction. They are the node's only index."""

    is_view = True

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return Rows(emitter.plan.get(node.indexes[0]), 1)


class Gather(Op):
    """Rows by index, from one or two sources with an index each.

    A row comes from the first source whose index has no gap there. With none, it is zeros, or the missing id.
    """

    local_inputs = slice(0)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        if node.inputs and (table := emitter.quantized(node.inputs[0])):
            return compute(emitter, gather_quantized, node.indexes[0], *table.operands)
        sources = zip(emitter.source_values(node), node.indexes, strict=True)
        operands: list[Any] = [each for pair in sources for each in pair]
        operands += [None] * (4 - len(operands))
        if node.type.kind == "dense":
            return compute(emitter, gather_rows, False, node.width, *operands)
        return compute(emitter, gather_ids, *operands)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        for source, index in zip(node.inputs, node.indexes, strict=False):  # a memory has one more index
            if emitter.wants(source):
                emitter.holder.add_rows(source, d_out, index)


class CarriedValue(Gather):
    """A memory in a flat graph: a gather from its boot value, if any, and last from the node that it remembers."""

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        super().backward(emitter, node, d_out)
        emitter.holder.add_to_previous_step(node, d_out)


@kernel
def gather_ids(start: int, stop: int, out: Ints, ids: Ints, index: Ints, other: Ints, second: Ints) -> None:
    for row in range(start, stop):
        if index[row] >= 0:
            out[row] = ids[index[row]]
        else:
            out[row] = other[second[row]] if present(second) and second[row] >= 0 else -1


class Lookup(RowOp, stored_as="Lookup"):
    """An embedding: a table's row for each id. A missing id (an empty sequence's) gives zeros."""

    reads_rows_by_id = True
    quantized_inputs = (1,)

    def infer(self, ids: Type, table: Type) -> Type:
        expect(ids, "ids")
        expect(table, "weights", role="the table")
        return dense(ids, table.width)

    def rows(self, ids: Array, table: Array) -> Array:
        return np.where(ids[:, None] >= 0, table[ids], 0.0)

    def vectorise(self, flat: Vectoriser, node: Node, ids: Node, table: Node) -> Node:
        ids = flat.below(ids, table.type.height)
        if isinstance(ids.op, Known):
            return flat.gather([table], ids.indexes)
        return flat.node(self, (ids, table), ids.space)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        ids, table = map(emitter.value, node.inputs)
        if held := emitter.quantized(node.inputs[1]):
            return compute(emitter, gather_quantized, ids, *held.operands)
        return compute(emitter, gather_rows, False, node.width, table, ids, None, None)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        ids, table = node.inputs
        emitter.call(scatter_rows, node.space, *emitter.holder.sums(table), d_out, emitter.value(ids))

    def to_onnx(self, exporter: Exporter, node: Node, ids: Nested, table: Nested) -> Nested:
        expect_below(exporter, node, ids, node.inputs[1].type.height)
        return Nested(rows_or_blank(table.rows, node.type, ids.rows), ids.offsets)
