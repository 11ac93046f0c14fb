"""A linear-chain conditional random field over all rows of a sample: its cost, and its best path.

The weights are [n + 2, n]: start scores, end scores, then transitions [from, to]. The kernels work with logarithms,
shifted at each token so that the largest is 0; so neither a long sequence nor a forbidden transition loses precision.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rgm.frames import spaces
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.functions import INFINITY, bounded_exp, log
from rgm.kernels.jit import inline, kernel, routine
from rgm.kernels.rows import put
from rgm.kernels.simd import deposit, fma, keep, lane_sum, load, maximum, minimum, present, splat, store
from rgm.kernels.sums import count_shared
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix, Vector
from rgm.ops.activations import row_maximum
from rgm.ops.base import ONLY_TRAINS, Op, expect, expect_value, expect_weights, input_matrices, matrix_of, refill
from rgm.tracing.loops import Step, loop
from rgm.tracing.nested import Nested, Padding
from rgm.tracing.tensors import Tensor, arange, broadcast, full, where

START, END, TRANSITIONS = range(3)  # rows of the weights


def _expect_chain(scores: Type, weights: Type) -> None:
    expect(scores, "dense")
    expect_value(scores, 1)
    expect_weights(weights, TRANSITIONS + scores.width, scores.width)


class CrfCost(Op, stored_as="CrfCost"):
    """The negative log-likelihood of a sequence's labels, `log Z - score(labels)`: one row for each sample or step.

    Inputs: scores [n], their labels, and the weights. A sequence that is empty, or has a missing label, costs nothing.
    """

    onnx_refusal = ONLY_TRAINS

    def infer(self, scores: Type, labels: Type, weights: Type) -> Type:
        _expect_chain(scores, weights)
        expect(labels, "ids", role="the label")
        expect_value(labels, 1, "the label")
        return replace(scores, width=1, depth=0)

    def reference(self, node: Node, at: Place) -> Any:
        scores, labels, weights = input_matrices(node, at)
        if not len(labels) or labels.min() < 0:
            return np.zeros(1)
        alpha = weights[START] + scores[0]
        for row in scores[1:]:
            alpha = np.logaddexp.reduce(alpha[:, None] + weights[TRANSITIONS:]) + row
        wanted = scores[np.arange(len(labels)), labels].sum() + weights[TRANSITIONS + labels[:-1], labels[1:]].sum()
        wanted += weights[START, labels[0]] + weights[END, labels[-1]]
        return np.array([np.logaddexp.reduce(alpha + weights[END]) - wanted])

    def vectorise(self, flat: Vectoriser, node: Node, scores: Node, labels: Node, weights: Node) -> Node:
        flat.align(scores, labels)
        inputs = [scores, flat.below(labels, scores.width), weights]
        return flat.node(self, inputs, scores.space.levels[0], spaces.unit_offsets(scores.space))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, scores = emitter.rows(node), node.inputs[0]
        saved = emitter.saved[node] = emitter.rows(scores), emitter.rows(scores)
        emitter.call(crf_cost, node.space, node.plans[0], out, *saved, *map(emitter.value, node.inputs), scores.width)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        scores, labels, weights = node.inputs
        d_scores = emitter.holder.zeroed(scores) if emitter.wants(scores) else None
        d_weights = emitter.holder.sums(weights)[:3] if emitter.wants(weights) else (None, None, None)
        seen = (*emitter.saved[node], emitter.value(labels), emitter.value(weights), scores.width)
        emitter.call(crf_cost_backward, node.space, node.plans[0], d_scores, *d_weights, d_out, *seen)


@inline
def _probability(logarithm: Vector) -> Vector:
    return bounded_exp(minimum(maximum(logarithm, -87.0), 0.0))


@inline
def _best_arrival(alpha: Floats, transitions: Matrix, size: int) -> Vector:
    """For a vector of tags, the score of the best path into each, from the token before."""
    best = splat(-INFINITY)
    for source in range(size):
        best = maximum(load(transitions[TRANSITIONS + source]) + alpha[source], best)
    return best


@inline
def _total_arrival(alpha: Floats, transitions: Matrix, size: int) -> Vector:
    """For a vector of tags, the log-sum-exp of all paths into each, from the token before."""
    best, total = _best_arrival(alpha, transitions, size), splat(0.0)
    for source in range(size):
        total += _probability(load(transitions[TRANSITIONS + source]) + alpha[source] - best)
    return best + log(total)


@inline
def _add_and_shift(out: Floats, first: Floats, second: Floats, size: int) -> float:
    """out = first + second, less the largest such sum, which is returned."""
    for column in range(0, size, LANES):
        store(out + column, load(first + column) + load(second + column), size - column)
    top = row_maximum(out, size)
    for column in range(0, size, LANES):
        store(out + column, load(out + column) - top, size - column)
    return top


@inline
def is_labelled(labels: Ints, first: int, last: int) -> bool:
    """Whether none of `labels[first:last]` is missing."""
    missing = 0
    for row in range(first, last):
        missing += labels[row] < 0
    return missing == 0


@inline
def _normalise(alpha: Floats, size: int) -> float:
    """Turn shifted logarithms into probabilities, and return the sum that they were divided by."""
    total = splat(0.0)
    for column in range(0, size, LANES):
        total += keep(_probability(load(alpha + column)), size - column, 0.0)
    for column in range(0, size, LANES):
        store(alpha + column, _probability(load(alpha + column)) / lane_sum(total), size - column)
    return lane_sum(total)


@kernel
def crf_cost(
    start: int,
    stop: int,
    offsets: Ints,
    out: Matrix,
    arrival: Matrix,
    alpha: Matrix,
    scores: Matrix,
    labels: Ints,
    weights: Matrix,
    size: int,
) -> None:
    """The forward algorithm. `arrival` is the log-sum of the paths into each tag, and `alpha` adds the tag's score.

    The last row of `alpha` is left as the marginal probabilities of the tags.
    """
    for sequence in range(start, stop):
        first, last, cost = offsets[sequence], offsets[sequence + 1], 0.0
        if first < last and is_labelled(labels, first, last):
            put(arrival[first], False, weights[START], size)
            for row in range(first, last):
                if row > first:
                    for column in range(0, size, LANES):
                        paths = _total_arrival(alpha[row - 1], weights + column, size)
                        store(arrival[row] + column, paths, size - column)
                cost += _add_and_shift(alpha[row], arrival[row], scores[row], size)
                cost -= scores[row][labels[row]]
                cost -= weights[TRANSITIONS + labels[row - 1] if row > first else START][labels[row]]
            cost += _add_and_shift(alpha[last - 1], alpha[last - 1], weights[END], size)
            cost += math.log(_normalise(alpha[last - 1], size)) - weights[END][labels[last - 1]]
        out[sequence][0] = cost


@inline
def _add_error(gradient: Floats, marginals: Floats, label: int, factor: float, size: int) -> None:
    """gradient += factor * (marginals - onehot(label))."""
    for column in range(0, size, LANES):
        deposit(gradient + column, load(marginals + column) * factor, size - column, True)
    gradient[label] -= factor


@routine
def _step_back(
    alpha: Floats, d_weights: Matrix, factor: float, marginals: Floats, arrival: Floats, weights: Matrix, size: int
) -> None:
    """From the probabilities of the tags at a token, find those of each transition, and of the tags before."""
    whole = 0.0
    for source in range(size):
        total, transitions = splat(0.0), weights[TRANSITIONS + source]
        for column in range(0, size, LANES):
            share = _probability(load(transitions + column) + alpha[source] - load(arrival + column))
            taken = keep(share * load(marginals + column), size - column, 0.0)
            total += taken
            if present(d_weights):
                at = d_weights[TRANSITIONS + source] + column
                store(at, fma(taken, factor, load(at)), size - column)
        alpha[source] = lane_sum(total)
        whole += alpha[source]
    for column in range(0, size, LANES):  # or else rounding would add up along the sequence
        store(alpha + column, load(alpha + column) / whole, size - column)


@kernel
def crf_cost_backward(
    start: int,
    stop: int,
    offsets: Ints,
    d_scores: Matrix,
    d_weights: Matrix,
    counts: Ints,
    spilled: Matrix,
    d_out: Matrix,
    arrival: Matrix,
    alpha: Matrix,
    labels: Ints,
    weights: Matrix,
    size: int,
) -> None:
    """The gradient of `crf_cost`. From the last, each row of `alpha` becomes the marginals of its token's tags."""
    for sequence in range(start, stop):
        first, last, factor = offsets[sequence], offsets[sequence + 1], d_out[sequence][0]
        if first == last or not is_labelled(labels, first, last):
            continue
        for row in range(last - 1, first - 1, -1):
            if present(d_scores):
                _add_error(d_scores[row], alpha[row], labels[row], factor, size)
            if row > first:
                _step_back(alpha[row - 1], d_weights, factor, alpha[row], arrival[row], weights, size)
                if present(d_weights):
                    d_weights[TRANSITIONS + labels[row - 1]][labels[row]] -= factor
            if present(d_weights):
                count_shared(d_weights, counts, spilled, TRANSITIONS + size, size, 2)
        if present(d_weights):
            _add_error(d_weights[START], alpha[first], labels[first], factor, size)
            _add_error(d_weights[END], alpha[last - 1], labels[last - 1], factor, size)


class Viterbi(Op, stored_as="Viterbi"):
    """Viterbi decoding: each row's tag on the path with the highest score. Inputs: scores [n] and the weights."""

    def infer(self, scores: Type, weights: Type) -> Type:
        _expect_chain(scores, weights)
        return replace(scores, kind="ids")

    def lookahead(self, node: Node) -> tuple[int, float]:
        return len(node.type.scope.chain), math.inf  # one path runs through all levels of its input

    def reference(self, node: Node, at: Place) -> Any:
        scores, weights = map(at, node.inputs)
        alpha: list[Any] = []
        for row in matrix_of(scores, node.inputs[0].type):
            arrival = (alpha[-1][:, None] + weights[TRANSITIONS:]).max(axis=0) if alpha else weights[START]
            alpha.append(row + arrival)
        path: list[int] = []
        for row in reversed(alpha):
            path.append(int(np.argmax(row + (weights[TRANSITIONS:, path[-1]] if path else weights[END]))))
        return refill(scores, node.type.depth, reversed(path))

    def vectorise(self, flat: Vectoriser, node: Node, scores: Node, weights: Node) -> Node:
        return flat.node(self, [scores, weights], scores.space, spaces.unit_offsets(scores.space))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, alpha = emitter.rows(node), emitter.rows(node.inputs[0])
        units = node.space.levels[0]
        emitter.call(viterbi, units, node.plans[0], out, alpha, *map(emitter.value, node.inputs), node.width)
        return out

    def to_onnx(self, exporter: Exporter, node: Node, scores: Nested, weights: Nested) -> Nested:
        sequences, transitions = Padding(scores.sequences(node.type.depth)), weights.rows[TRANSITIONS:]
        block, last = sequences.pad(scores.rows, node.width), sequences.steps - 1

        def advance(position: Tensor, arrival: Tensor) -> Step:
            alpha = arrival + block[position]
            alpha = alpha - alpha.max(1, keepdims=True)
            return Step([(alpha[:, :, None] + transitions).max(1)], [alpha])

        (alphas,) = loop(sequences.steps, [broadcast(weights.rows[START], sequences.count, 1)], advance).stacked

        def retrace(count: Tensor, following: Tensor) -> Step:
            goes_on = (sequences.lengths - 1 > last - count)[:, None]
            onward = where(goes_on, transitions.transpose(1, 0)[following], weights.rows[END])
            tags = (alphas[last - count] + onward).argmax(1)
            return Step([tags], [tags])

        (backwards,) = loop(sequences.steps, [full([sequences.count], 0, np.int64)], retrace).stacked
        return Nested(sequences.unpad(backwards[last - arange(sequences.steps)]), scores.offsets)


@kernel
def viterbi(
    start: int, stop: int, offsets: Ints, out: Ints, alpha: Matrix, scores: Matrix, weights: Matrix, size: int
) -> None:
    """The best paths. Backtracking recomputes each predecessor, which is cheaper than storing those of all tags."""
    for sequence in range(start, stop):
        first, last = offsets[sequence], offsets[sequence + 1]
        for row in range(first, last):
            if row > first:
                for column in range(0, size, LANES):
                    store(alpha[row] + column, _best_arrival(alpha[row - 1], weights + column, size), size - column)
            _add_and_shift(alpha[row], alpha[row] if row > first else weights[START], scores[row], size)
        for row in range(last - 1, first - 1, -1):
            out[row], best = 0, -INFINITY
            for tag in range(size):
                onward = weights[TRANSITIONS + tag][out[row + 1]] if row < last - 1 else weights[END][tag]
                if alpha[row][tag] + onward > best:
                    out[row], best = tag, alpha[row][tag] + onward
