"""Costs over many classes that score only a few for each row: hierarchical softmax, and noise-contrastive estimation.

The weights are tables with a row for each class or node, whose columns together span the input's. With `biased`, the
last table is one column of biases. A row with a missing label costs nothing.
"""

from __future__ import annotations

import math

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import inline, kernel
from rgm.kernels.rows import add_multiple, clear, fetch, slot_of
from rgm.kernels.simd import dot, present
from rgm.kernels.sums import add_to_row
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.base import ONLY_TRAINS, RowOp, dense, expect, expect_weights, require, scratch
from rgm.ragged.value import Array

LIMIT = 40.0  # of a node's score, as in the original trainer
MAX_NOISE_CLASSES = 2**24  # a random number has 24 bits
AHEAD = 8  # candidates lie all over a table, so each row is prefetched this many places early


class CandidateCost(RowOp):
    """A cost that scores only a few candidate rows of its tables for each input row.

    Inputs: dense rows, their labels, any that a subclass adds, and the tables. The result has width 1.

    Args:
        classes: The number of classes, from 2.
        biased: Whether the last table is a column of biases.
    """

    classes: int
    biased: bool
    reads_rows_by_id = True
    onnx_refusal = ONLY_TRAINS

    def count(self, node: Node) -> int:
        """The most candidates that a row of `node` has. Unused places hold -1."""
        raise NotImplementedError

    def choose(self, emitter: Emitter, node: Node, candidates: Rows) -> None:
        """Emit the instructions that choose the candidates.

        Args:
            emitter: What takes the instructions.
            node: The flat node.
            candidates: Where to write `count(node)` row numbers of the tables for each input row.
        """
        raise NotImplementedError

    def cost(self, emitter: Emitter, node: Node, out: Rows, scores: Rows, candidates: Rows) -> None:
        """Emit the instructions that compute the cost from the scores.

        Args:
            emitter: What takes the instructions.
            node: The flat node.
            out: Where to write the cost.
            scores: The candidates' scores, each of which is to be replaced by the cost's slope in it.
            candidates: What `choose` wrote.
        """
        raise NotImplementedError

    def _infer(self, x: Type, label: Type, tables: tuple[Type, ...], height: int) -> Type:
        expect(x, "dense")
        expect(label, "ids", role="the label")
        require(self.classes >= 2, f"there must be at least 2 classes, not {self.classes}")
        for table in tables:
            expect_weights(table, height)
        spans = sum(table.width for table in tables) == (x.width + 1 if self.biased else x.width)
        require(spans and (not self.biased or tables[-1].width == 1), f"its weights do not fit a size of {x.width}")
        return dense(x, 1)

    def _plain_scores(self, x: Array, tables: tuple[Array, ...], candidates: Array) -> Array:
        """The reference's scores of one input row for some rows of the tables."""
        return np.asarray(np.hstack(tables)[candidates] @ (np.append(x, 1.0) if self.biased else x))

    def vectorise(self, flat: Vectoriser, node: Node, x: Node, labels: Node, *others: Node) -> Node:
        return super().vectorise(flat, node, x, flat.below(labels, self.classes), *others)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        count, out = self.count(node), emitter.rows(node)
        scores, candidates = scratch(emitter, node.space, count), scratch(emitter, node.space, 2 * count)
        emitter.saved[node] = scores, candidates
        self.choose(emitter, node, candidates)
        for table, column, x in self._parts(emitter, node):
            weights = emitter.value(table)
            emitter.call(score_rows, node.space, scores, column > 0, candidates, count, x, weights, table.width)
        self.cost(emitter, node, out, scores, candidates)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        d_x = emitter.holder.zeroed(node.inputs[0]) if emitter.wants(node.inputs[0]) else None
        seen = (d_out, *emitter.saved[node], self.count(node))
        for table, column, x in self._parts(emitter, node):
            if d_x and column < node.inputs[0].width:
                emitter.call(add_table_rows, node.space, d_x + column, *seen, emitter.value(table), table.width)
            if emitter.wants(table):
                emitter.call(add_to_table, node.space, *emitter.holder.sums(table), *seen, x)

    def _parts(self, emitter: Emitter, node: Node) -> list[tuple[Node, int, Rows]]:
        """Each table, its first column, and what it multiplies."""
        x, parts, column = node.inputs[0], [], 0
        for table in (each for each in node.inputs if each.is_weights):
            parts.append((table, column, emitter.value(x) + column if column < x.width else emitter.constant([1.0])))
            column += table.width
        return parts


@inline
def _upcoming(chosen: Ints, place: int, count: int) -> int:
    """The row to prefetch while the candidate at `place` is read."""
    return max(chosen[min(place + AHEAD, count - 1)], 0)


@kernel
def score_rows(
    start: int,
    stop: int,
    scores: Matrix,
    accumulate: bool,
    candidates: Ints,
    count: int,
    x: Matrix,
    table: Matrix,
    width: int,
) -> None:
    """scores (+)= the dot product of each row of `x` with the table's row of each of its candidates."""
    for row in range(start, stop):
        if not accumulate:
            clear(scores[row], count)
        chosen = candidates + row * count
        for place in range(count):
            if chosen[place] >= 0:
                fetch(table[_upcoming(chosen, place, count)], width)
                scores[row][place] += dot(x[row], table[chosen[place]], width)


@kernel
def add_table_rows(
    start: int,
    stop: int,
    d_x: Matrix,
    d_out: Matrix,
    slopes: Matrix,
    candidates: Ints,
    count: int,
    table: Matrix,
    width: int,
) -> None:
    """The gradient of `score_rows` for `x`. `slopes` are those of a row's cost in its candidates' scores."""
    for row in range(start, stop):
        chosen = candidates + row * count
        for place in range(count):
            if chosen[place] >= 0:
                fetch(table[_upcoming(chosen, place, count)], width)
                add_multiple(d_x[row], table[chosen[place]], d_out[row][0] * slopes[row][place], width)


@kernel
def add_to_table(
    start: int,
    stop: int,
    d_table: Matrix,
    counts: Ints,
    spilled: Matrix,
    used: Ints,
    height: int,
    width: int,
    d_out: Matrix,
    slopes: Matrix,
    candidates: Ints,
    count: int,
    x: Matrix,
) -> None:
    """The gradient of `score_rows` for the table, of which the six operands after `stop` are the `Sums`."""
    for row in range(start, stop):
        chosen = candidates + row * count
        for place in range(count):
            if chosen[place] >= 0:
                later = _upcoming(chosen, place, count)
                fetch(d_table[used[1 + later] - 1 if present(used) else later], width)
                slot = slot_of(d_table, used, height, width, chosen[place])
                add_to_row(d_table, counts, spilled, slot, x[row], d_out[row][0] * slopes[row][place], width)


class TreeCost(CandidateCost, stored_as="TreeCost"):
    """Hierarchical softmax: a logistic cost at each node above the leaf `label + classes` of a binary heap.

    The tables have `classes - 1` rows, one for each inner node. The arguments are those of `CandidateCost`.
    """

    def infer(self, x: Type, label: Type, *tables: Type) -> Type:
        return self._infer(x, label, tables, self.classes - 1)

    def rows(self, x: Array, labels: Array, *tables: Array) -> Array:
        costs = np.zeros((len(x), 1))
        for row in np.flatnonzero(labels >= 0):
            leaf = int(labels[row]) + self.classes
            path = leaf >> np.arange(leaf.bit_length() - 1)
            scores = np.clip(self._plain_scores(x[row], tables, path // 2 - 1), -LIMIT, LIMIT)
            costs[row] = np.sum(np.logaddexp(0, scores) - path % 2 * scores)
        return costs

    def count(self, node: Node) -> int:
        return (self.classes - 1).bit_length()

    def choose(self, emitter: Emitter, node: Node, candidates: Rows) -> None:
        emitter.call(find_paths, node.space, candidates, self.count(node), emitter.value(node.inputs[1]), self.classes)

    def cost(self, emitter: Emitter, node: Node, out: Rows, scores: Rows, candidates: Rows) -> None:
        emitter.call(tree_cost, node.space, out, scores, emitter.value(node.inputs[1]), self.classes)


@kernel
def find_paths(start: int, stop: int, candidates: Ints, count: int, labels: Ints, classes: int) -> None:
    """List the inner nodes above each label's leaf, from its parent up, and then -1."""
    for row in range(start, stop):
        for place in range(count):
            candidates[row * count + place] = ((labels[row] + classes) >> (place + 1)) - 1 if labels[row] >= 0 else -1


@kernel
def tree_cost(start: int, stop: int, out: Matrix, scores: Matrix, labels: Ints, classes: int) -> None:
    """The sum of the logistic costs on each label's path. Each score is replaced by the cost's slope in it."""
    for row in range(start, stop):
        below, place, cost = labels[row] + classes, 0, 0.0
        while labels[row] >= 0 and below > 1:
            score, sign = scores[row][place], 1 - 2 * (below % 2)
            odds_against = math.exp(sign * (LIMIT if score > LIMIT else -LIMIT if score < -LIMIT else score))
            cost += math.log(1 + odds_against)
            scores[row][place] = sign * odds_against / (1 + odds_against)
            below, place = below // 2, place + 1
        out[row][0] = cost


class NoiseContrast(CandidateCost, stored_as="NoiseContrast"):
    """Noise-contrastive estimation: the cost of telling the label from k classes that are drawn as noise.

    The third input holds k numbers in [0, 1) for each row, which draw them. With o = sigmoid(score) and q = k P(class),
    the label costs -log(o / (o + q)), and each drawn class -log(q / (o + q)).

    Args:
        classes: The number of classes, which is that of the tables' rows.
        biased: Whether the last table is a column of biases.
        distribution: P(class) for each class. Empty means uniform.
    """

    distribution: tuple[float, ...] = ()

    def infer(self, x: Type, label: Type, chances: Type, *tables: Type) -> Type:
        expect(chances, "dense", role="the random numbers")
        require(self.classes <= MAX_NOISE_CLASSES, f"there can be at most {MAX_NOISE_CLASSES} classes")
        if given := self.distribution:
            require(len(given) == self.classes, f"the distribution has {len(given)} entries for {self.classes} classes")
            require(all(each >= 0 for each in given), "the distribution must have no negative entry")
            require(abs(sum(given) - 1) < 1e-3, f"the distribution must sum to 1, not {sum(given):g}")
        return self._infer(x, label, tables, self.classes)

    def _bounds(self) -> Array:
        """The cumulative distribution. A number draws the first class whose bound is above it."""
        reached = np.cumsum(self.distribution)
        return np.asarray(reached / reached[-1], np.float32)

    def rows(self, x: Array, labels: Array, chances: Array, *tables: Array) -> Array:
        drawn = np.searchsorted(self._bounds(), chances, "right") if self.distribution else chances * self.classes
        expected = chances.shape[1] * np.array(self.distribution or [1 / self.classes] * self.classes)
        costs = np.zeros((len(x), 1))
        for row in np.flatnonzero(labels >= 0):
            candidates = np.append(labels[row], drawn[row].clip(0, self.classes - 1).astype(np.int64))
            log_o = -np.logaddexp(0, -self._plain_scores(x[row], tables, candidates))
            o, q = np.exp(log_o), expected[candidates]
            costs[row] = np.log(o + q).sum() - log_o[0] - np.log(q[1:]).sum()
        return costs

    def count(self, node: Node) -> int:
        return 1 + node.inputs[2].width

    def choose(self, emitter: Emitter, node: Node, candidates: Rows) -> None:
        bounds = emitter.constant(self._bounds().tolist()) if self.distribution else None
        given = map(emitter.value, node.inputs[1:3])
        emitter.call(draw_noise, node.space, candidates, self.count(node), *given, bounds, self.classes)

    def cost(self, emitter: Emitter, node: Node, out: Rows, scores: Rows, candidates: Rows) -> None:
        distribution = emitter.constant(self.distribution) if self.distribution else None
        emitter.call(
            noise_contrast_cost, node.space, out, scores, candidates, self.count(node), distribution, self.classes
        )


@inline
def _class_of(chance: float, bounds: Floats, classes: int) -> int:
    """The class that a number in [0, 1) draws: by binary search in `bounds`, or uniformly if that is null."""
    if not present(bounds):
        if 0 <= chance < 1:
            return int(chance * classes)
        return classes - 1 if chance >= 1 else 0
    low, high = 0, classes - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if chance < bounds[middle] else (middle + 1, high)
    return low


@kernel
def draw_noise(
    start: int, stop: int, candidates: Ints, count: int, labels: Ints, chances: Matrix, bounds: Floats, classes: int
) -> None:
    """List each row's label, and then the classes that its random numbers draw."""
    for row in range(start, stop):
        candidates[row * count] = labels[row]
        for place in range(1, count):
            drawn = _class_of(chances[row][place - 1], bounds, classes)
            candidates[row * count + place] = drawn if labels[row] >= 0 else -1


@kernel
def noise_contrast_cost(
    start: int, stop: int, out: Matrix, scores: Matrix, candidates: Ints, count: int, distribution: Floats, classes: int
) -> None:
    """The cost of `NoiseContrast`. Each score is replaced by the cost's slope in it."""
    for row in range(start, stop):
        if candidates[row * count] < 0:
            out[row][0] = 0.0
            continue
        cost = 0.0
        for place in range(count):
            q = (count - 1) * (distribution[candidates[row * count + place]] if present(distribution) else 1 / classes)
            score = 1.0 * scores[row][place]  # in float64
            log_o = (score if score < 0 else 0.0) - math.log(1 + math.exp(-abs(score)))
            o = math.exp(log_o)
            if place:
                cost += math.log(1 + o / q)
                scores[row][place] = (1 - o) * o / (o + q)
            elif q > 0:  # a label that is never drawn cannot be taken for noise
                cost += math.log(o + q) - log_o
                scores[row][place] = (o - 1) * q / (o + q)
            else:
                scores[row][place] = 0.0
        out[row][0] = cost
