"""Self-attention in blocks, with an online softmax, so that no score is kept for every pair of rows.

A block of scores has a row for each key and a column for each query. The softmax then runs down the lanes of vectors.
A name that ends in `_t` is that of a transpose.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.blocks import MAX_HEAD_SIZE, matmul, matmul_transposed, scale_row, transposed
from rgm.kernels.functions import INFINITY, exp
from rgm.kernels.jit import inline, kernel, routine
from rgm.kernels.memory import WORKSPACE
from rgm.kernels.product import rows_from
from rgm.kernels.simd import fma, keep, load, matrix, maximum, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.base import Op, dense, expect, input_matrices, require, scratch
from rgm.tracing.loops import Step, joining_loop
from rgm.tracing.nested import Nested
from rgm.tracing.tensors import Tensor, arange, call, concatenate, where

QUERIES, KEYS = 64, 96  # in a block

# The blocks of the workspace, each with a column for each query.
STATISTICS, SCORES, D_SCORES, QUERIES_T, D_OUT_T = range(5)
assert KEYS <= MAX_HEAD_SIZE and 5 * MAX_HEAD_SIZE * QUERIES < WORKSPACE


class SelfAttention(Op, stored_as="SelfAttention"):
    """Attention within a sequence of depth 1: `softmax(q @ k.T / sqrt(head size)) @ v` for each head.

    The input's rows are [3n]: the queries of all heads, then their keys, then their values. The result's are [n].

    Args:
        heads: The number of heads.
        causal: Whether a row attends only to itself and the rows before it.
    """

    heads: int
    causal: bool
    reads_output = True

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        require(x.depth == 1, f"attention needs a sequence of depth 1, not {x}")
        is_even = self.heads > 0 and x.width % (3 * self.heads) == 0
        require(is_even, f"size {x.width} does not divide into queries, keys and values for {self.heads} heads")
        require(x.width // (3 * self.heads) <= MAX_HEAD_SIZE, f"a head's size is limited to {MAX_HEAD_SIZE}")
        return dense(x, x.width // 3)

    def lookahead(self, node: Node) -> tuple[int, float]:
        return node.type.levels - 1, 0 if self.causal else math.inf

    def reference(self, node: Node, at: Place) -> Any:
        (x,) = input_matrices(node, at)
        size = node.width // self.heads
        queries, keys, values = x.reshape(len(x), 3, self.heads, size).transpose(1, 2, 0, 3)
        scores = queries @ keys.swapaxes(1, 2) / math.sqrt(size)
        if self.causal:
            scores = np.where(np.tri(len(x), dtype=bool), scores, -np.inf)
        weights = np.exp(scores - scores.max(axis=2, keepdims=True, initial=-np.inf))
        weights /= weights.sum(axis=2, keepdims=True)
        return list((weights @ values).swapaxes(0, 1).reshape(len(x), node.width))

    def vectorise(self, flat: Vectoriser, node: Node, x: Node) -> Node:
        return flat.node(self, [x], x.space)

    def _operands(self, emitter: Emitter, node: Node) -> list[Any]:
        sequences = node.space.levels[0], node.space.offsets
        form = self.heads, node.width // self.heads, self.causal
        return [*sequences, emitter.value(node.inputs[0]), *form, emitter.workspace, *emitter.saved[node]]

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out = emitter.rows(node)
        emitter.saved[node] = out, scratch(emitter, node.space, self.heads), scratch(emitter, node.space, self.heads)
        emitter.call(attend, *self._operands(emitter, node))
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.call(attend_backward, *self._operands(emitter, node), d_out, emitter.holder.zeroed(node.inputs[0]))

    def to_onnx(self, exporter: Exporter, node: Node, x: Nested) -> Nested:
        size, offsets = node.width // self.heads, x.offsets[-1]
        # Empty sequences are left out, and one of a single row is added, so that no product has an empty side.
        bounds = call("Unique", concatenate([offsets, offsets[-1:] + 1]))
        projected = concatenate([x.rows, np.zeros((1, 3 * node.width))])

        def attend_one(sequence: Tensor) -> Step:  # one at a time, since padding would square the longest for all
            rows = projected[bounds[sequence] : bounds[sequence + 1]]
            parts = rows.reshape(-1, 3, self.heads, size).transpose(1, 2, 0, 3)
            scores = (parts[0] / math.sqrt(size)) @ parts[1].transpose(0, 2, 1)
            if self.causal:
                scores = where(arange(rows.count) <= arange(rows.count)[:, None], scores, -math.inf)
            attended = call("Softmax", scores, axis=2) @ parts[2]
            return Step(joined=[attended.transpose(1, 0, 2).reshape(-1, node.width)])

        return Nested(joining_loop(bounds.count - 1, [], attend_one).joined[0][:-1], x.offsets)


@inline
def _block(workspace: Floats, number: int) -> Matrix:
    """One of the blocks of the workspace."""
    return matrix(workspace + number * MAX_HEAD_SIZE * QUERIES, QUERIES)


@routine
def _transpose_queries(workspace: Floats, queries: Matrix, count: int, size: int) -> Matrix:
    """The transpose of some queries, over the square root of their size."""
    q_t = transposed(_block(workspace, QUERIES_T)[0], queries, count, size)
    for row in range(size):
        scale_row(q_t[row], q_t[row], 1 / math.sqrt(size), count)
    return q_t


@inline
def _hide_future(scores: Matrix, keys: int, lead: int) -> None:
    """Mask each key for the queries before it. The block's first key comes `lead` rows after its first query."""
    for key in range(max(1 - lead, 0), keys):
        for lane in range(0, key + lead, LANES):
            store(scores[key] + lane, keep(splat(-INFINITY), key + lead - lane, load(scores[key] + lane)), LANES)


@routine
def _update_softmax(scores: Matrix, keys: int, count: int, maxima: Floats, totals: Floats, rescales: Floats) -> None:
    """Turn scores into exp(score - maximum). Update each query's maximum, total and factor for its past terms."""
    for lane in range(0, count, LANES):
        largest = load(maxima + lane)
        for key in range(keys):
            largest = maximum(largest, load(scores[key] + lane))
        rescale, total = exp(load(maxima + lane) - largest), splat(0.0)
        for key in range(keys):
            term = exp(load(scores[key] + lane) - largest)
            store(scores[key] + lane, term, LANES)
            total += term
        store(maxima + lane, largest, LANES)
        store(totals + lane, fma(load(totals + lane), rescale, total), LANES)
        store(rescales + lane, rescale, LANES)


@kernel
def attend(
    start: int,
    stop: int,
    offsets: Ints,
    x: Matrix,
    heads: int,
    size: int,
    causal: bool,
    workspace: Floats,
    out: Matrix,
    saved_maxima: Matrix,
    saved_inverses: Matrix,
) -> None:
    """Self-attention within each sequence. `size` is that of one head.

    Each softmax saves its maximum, and the inverse of its total. One number, `maximum + log(total)`, would do for both,
    but a large maximum would round the other term away.
    """
    scores, statistics = _block(workspace, SCORES), _block(workspace, STATISTICS)
    maxima, totals, rescales = statistics[0], statistics[1], statistics[2]
    for sequence in range(start, stop):
        first, end = offsets[sequence], offsets[sequence + 1]
        for head in range(heads):
            q, k, v = x + head * size, x + (heads + head) * size, x + (2 * heads + head) * size
            for row in range(first, end, QUERIES):
                count, y = min(QUERIES, end - row), rows_from(out, row, head * size)
                q_t = _transpose_queries(workspace, rows_from(q, row, 0), count, size)
                seen = row + count if causal else end
                for lane in range(0, count, LANES):
                    store(maxima + lane, -INFINITY, LANES)
                    store(totals + lane, 0.0, LANES)
                for key in range(first, seen, KEYS):
                    keys = min(KEYS, seen - key)
                    matmul(scores, False, rows_from(k, key, 0), q_t, keys, size, count)
                    if causal:
                        _hide_future(scores, keys, key - row)
                    _update_softmax(scores, keys, count, maxima, totals, rescales)
                    if key > first:
                        for query in range(count):
                            scale_row(y[query], y[query], rescales[query], size)
                    matmul_transposed(y, key > first, scores, rows_from(v, key, 0), count, keys, size)
                for query in range(count):
                    saved_maxima[row + query][head] = maxima[query]
                    inverse = saved_inverses[row + query][head] = 1 / totals[query]
                    scale_row(y[query], y[query], inverse, size)


@inline
def _column_dots(out: Floats, a: Matrix, b: Matrix, rows: int, count: int) -> None:
    """The dot product of each column of `a` with that of `b`, rounded just as `matmul` would round it."""
    for lane in range(0, count, LANES):
        total = splat(0.0)
        for row in range(rows):
            total = fma(load(a[row] + lane), load(b[row] + lane), total)
        store(out + lane, total, LANES)


@routine
def _softmax_backward(
    scores: Matrix,
    d_scores: Matrix,
    keys: int,
    count: int,
    maxima: Floats,
    inverses: Floats,
    means: Floats,
    scale: float,
) -> None:
    """Turn scores into weights, and the weights' gradients into those of `q @ k.T`, which is `scores / scale`."""
    for key in range(keys):
        for lane in range(0, count, LANES):
            weight = exp(load(scores[key] + lane) - load(maxima + lane)) * load(inverses + lane)
            store(scores[key] + lane, weight, LANES)
            store(d_scores[key] + lane, scale * weight * (load(d_scores[key] + lane) - load(means + lane)), LANES)


@kernel
def attend_backward(
    start: int,
    stop: int,
    offsets: Ints,
    x: Matrix,
    heads: int,
    size: int,
    causal: bool,
    workspace: Floats,
    out: Matrix,
    saved_maxima: Matrix,
    saved_inverses: Matrix,
    d_out: Matrix,
    d_x: Matrix,
) -> None:
    """The gradient of `attend`, added to `d_x`. It computes each block of scores again."""
    scores, d_scores, statistics = _block(workspace, SCORES), _block(workspace, D_SCORES), _block(workspace, STATISTICS)
    maxima, inverses, means = statistics[0], statistics[1], statistics[2]
    for sequence in range(start, stop):
        first, end = offsets[sequence], offsets[sequence + 1]
        for head in range(heads):
            k, v = x + (heads + head) * size, x + (2 * heads + head) * size
            d_k, d_v = d_x + (heads + head) * size, d_x + (2 * heads + head) * size
            for row in range(first, end, QUERIES):
                count, d_y = min(QUERIES, end - row), rows_from(d_out, row, head * size)
                q, d_q = rows_from(x, row, head * size), rows_from(d_x, row, head * size)
                q_t = _transpose_queries(workspace, q, count, size)
                seen = row + count if causal else end
                d_y_t = transposed(_block(workspace, D_OUT_T)[0], d_y, count, size)
                # Where one key has all the weight, its d_score and the mean must cancel to the last bit.
                y_t = transposed(scores[0], rows_from(out, row, head * size), count, size)
                _column_dots(means, y_t, d_y_t, size, count)
                for query in range(count):
                    maxima[query], inverses[query] = saved_maxima[row + query][head], saved_inverses[row + query][head]
                for key in range(first, seen, KEYS):
                    keys = min(KEYS, seen - key)
                    matmul(scores, False, rows_from(k, key, 0), q_t, keys, size, count)
                    if causal:
                        _hide_future(scores, keys, key - row)
                    matmul(d_scores, False, rows_from(v, key, 0), d_y_t, keys, size, count)
                    _softmax_backward(scores, d_scores, keys, count, maxima, inverses, means, 1 / math.sqrt(size))
                    matmul(rows_from(d_v, key, 0), True, scores, d_y, keys, count, size)
                    matmul(rows_from(d_k, key, 0), True, d_scores, q, keys, count, size)
                    matmul_transposed(d_q, True, d_scores, rows_from(k, key, 0), count, keys, size)
