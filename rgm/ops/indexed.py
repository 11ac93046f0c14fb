"""Ops fused with a gather, whose rows are then never written out. The `localise` pass makes them."""

from __future__ import annotations

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node
from rgm.kernels.jit import kernel
from rgm.kernels.rows import clear, gather_rows
from rgm.kernels.simd import dot, present
from rgm.kernels.sums import add_term, add_to_row, settle
from rgm.kernels.types import Ints, Matrix
from rgm.ops.base import Op, scratch


class AddGathered(Op):
    """A sum fused with the gather of its second term: `first + second[index]`."""

    local_inputs = slice(1)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, source = emitter.claim(node.inputs[0]), emitter.value(node.inputs[1])
        emitter.call(gather_rows, node.space, out, True, node.width, source, node.indexes[0], None, None)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        first, second = node.inputs
        emitter.share(first, d_out)
        if emitter.wants(second):
            emitter.holder.add_rows(second, d_out, node.indexes[0])


class WeightedSum(Op):
    """The last step of attention: each sequence's sum of `x[index] * weights`. Its plans are offsets and index."""

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, spilled = emitter.rows(node), scratch(emitter, node.space, node.width)
        emitter.call(weighted_sum, node.space, *node.plans, *map(emitter.value, node.inputs), node.width, out, spilled)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        x, weights = node.inputs
        d_x = emitter.holder.sums(x)[:3] if emitter.wants(x) else (None, None, None)
        d_weights = emitter.gradient(weights) if emitter.wants(weights) else (None, False)
        operands = (*node.plans, *map(emitter.value, node.inputs), node.width, d_out, *d_x, *d_weights)
        emitter.call(weighted_sum_backward, node.space, *operands)


@kernel
def weighted_sum(
    start: int,
    stop: int,
    offsets: Ints,
    index: Ints,
    x: Matrix,
    weights: Matrix,
    width: int,
    out: Matrix,
    spilled: Matrix,
) -> None:
    for sequence in range(start, stop):
        clear(out[sequence], width)
        count = 0
        for row in range(offsets[sequence], offsets[sequence + 1]):
            if index[row] >= 0:
                count += 1
                add_term(out[sequence], spilled[start], count, x[index[row]], weights[row][0], width)
        settle(out[sequence], spilled[start], count, width)


@kernel
def weighted_sum_backward(
    start: int,
    stop: int,
    offsets: Ints,
    index: Ints,
    x: Matrix,
    weights: Matrix,
    width: int,
    d_out: Matrix,
    d_x: Matrix,
    counts: Ints,
    spilled: Matrix,
    d_weights: Matrix,
    accumulate: bool,
) -> None:
    for sequence in range(start, stop):
        for row in range(offsets[sequence], offsets[sequence + 1]):
            if present(d_x) and index[row] >= 0:
                add_to_row(d_x, counts, spilled, index[row], d_out[sequence], weights[row][0], width)
            if present(d_weights):
                change = dot(d_out[sequence], x[index[row]], width) if index[row] >= 0 else 0.0
                d_weights[row][0] = d_weights[row][0] + change if accumulate else change
