"""The sampled softmax, which trains a softmax over very many items on a few of them for each row."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.functions import INFINITY
from rgm.kernels.jit import inline, kernel
from rgm.kernels.rows import clear
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.activations import plain_softmax, softmax_row
from rgm.ops.arithmetic import scale_rows
from rgm.ops.base import Op, expect, require
from rgm.ops.candidates import CandidateCost
from rgm.ops.items import MAX_ITEMS, count_items, find_item, plain_items
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested

UNUSED, REPEATED = -1, -2  # a label that is earlier item j is the candidate REPEATED - j, and is scored in j's place


class SampledSoftmaxCost(CandidateCost, stored_as="SampledSoftmaxCost"):
    """The mean of `-log p` over a row's labels, under a softmax whose denominator is estimated from a sample.

    Inputs: dense rows, the labels as an item list, a number in [0, 1), an item list of earlier items, a term to add to
    the score of each of those, and the tables. The labels and the earlier items count exactly.

    The others are drawn by systematic sampling: each class has some tickets, and the random number picks `draws` of all
    tickets at even distances. A drawn class's score is lowered by the logarithm of how often it is expected to be
    drawn, so the estimate is unbiased.

    Args:
        classes: The number of classes, which is that of the tables' rows.
        biased: Whether the last table is a column of biases.
        draws: How many tickets are drawn for each row.
        tickets: How many each class has, from 1.
    """

    draws: int
    tickets: tuple[int, ...]
    constant_inputs = (1, 2, 3)

    def infer(self, x: Type, labels: Type, chance: Type, earlier: Type, terms: Type, *tables: Type) -> Type:
        expect(labels, "dense", role="the list of labels")
        expect(chance, "dense", 1, "the random number")
        expect(earlier, "dense", role="the list of earlier items")
        expect(terms, "dense", earlier.width, "their terms")
        require(self.classes <= MAX_ITEMS, f"there can be at most {MAX_ITEMS} items")
        require(0 < self.draws <= MAX_ITEMS, f"it can draw from 1 to {MAX_ITEMS} items, not {self.draws}")
        given = len(self.tickets)
        require(given == self.classes, f"there are {given} frequencies for {self.classes} items")
        require(all(each > 0 for each in self.tickets), "each item needs a ticket")
        require(sum(self.tickets) <= 16 * self.classes, "there can be at most 16 tickets for each item, on average")
        return self._infer(x, Type("ids", self.classes), tables, self.classes)

    def __str__(self) -> str:
        """The attributes without `tickets`, which has an entry for each class."""
        return f"SampledSoftmaxCost(classes={self.classes}, biased={self.biased}, draws={self.draws})"

    @cached_property
    def _ticket_classes(self) -> Array:
        """The class of each ticket."""
        return np.repeat(np.arange(self.classes), self.tickets)

    @cached_property
    def _corrections(self) -> Array:
        """For each class, minus the logarithm of its expected number of draws."""
        return np.asarray(np.log(len(self._ticket_classes) / (self.draws * np.array(self.tickets))))

    def rows(self, x: Array, labels: Array, chances: Array, earlier: Array, terms: Array, *tables: Array) -> Array:
        costs, total = np.zeros((len(x), 1)), len(self._ticket_classes)
        for row, (chance,) in enumerate(chances):
            wanted, own = plain_items(labels[row], self.classes), plain_items(earlier[row], self.classes)
            if not len(wanted):
                continue
            exact = np.append(own, np.setdiff1d(wanted, own))
            first = int(chance * total) if 0 <= chance < 1 else 0
            drawn = self._ticket_classes[(np.arange(self.draws) * total + first) // self.draws]
            drawn = drawn[~np.isin(drawn, exact)]
            scores = self._plain_scores(x[row], tables, np.append(exact, drawn))
            scores[: len(own)] += terms[row, : len(own)]
            scores[len(exact) :] += self._corrections[drawn]
            costs[row] = -np.log(plain_softmax(scores[None])[0, : len(exact)][np.isin(exact, wanted)]).mean()
        return costs

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        # `CandidateCost` would check the labels as ids, but these are an item list.
        return super(CandidateCost, self).vectorise(flat, node, *inputs)

    def count(self, node: Node) -> int:
        return node.inputs[1].width + node.inputs[3].width + self.draws

    def choose(self, emitter: Emitter, node: Node, candidates: Rows) -> None:
        _, labels, chance, earlier = node.inputs[:4]
        lists = (emitter.value(labels), labels.width, emitter.value(earlier), earlier.width, self.classes)
        ticket_classes = self._ticket_classes.tolist()
        sampling = (emitter.value(chance), emitter.constant(ticket_classes), len(ticket_classes), self.draws)
        emitter.call(choose_items, node.space, candidates, *lists, *sampling)

    def cost(self, emitter: Emitter, node: Node, out: Rows, scores: Rows, candidates: Rows) -> None:
        labels, terms = node.inputs[1], node.inputs[4]
        added = (emitter.value(terms), emitter.constant(self._corrections.tolist()))
        emitter.call(sampled_cost, node.space, out, scores, candidates, labels.width, terms.width, self.draws, *added)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        super().backward(emitter, node, d_out)
        if emitter.wants(terms := node.inputs[4]):
            slopes = emitter.saved[node][0] + node.inputs[1].width
            emitter.call(scale_rows, node.space, *emitter.gradient(terms), slopes, d_out, terms.width)


@kernel
def choose_items(
    start: int,
    stop: int,
    candidates: Ints,
    labels: Matrix,
    most_labels: int,
    earlier: Matrix,
    most_earlier: int,
    classes: int,
    chances: Matrix,
    ticket_classes: Floats,
    total: int,
    draws: int,
) -> None:
    """Each row's labels, earlier items and draws, in that order. A row with no label has no candidates."""
    exact = most_labels + most_earlier
    for row in range(start, stop):
        chosen, wanted = candidates + row * (exact + draws), count_items(labels[row], most_labels, classes)
        for place in range(exact + draws):
            chosen[place] = UNUSED
        if not wanted:
            continue
        own = count_items(earlier[row], most_earlier, classes)
        for place in range(own):
            chosen[most_labels + place] = int(earlier[row][place]) - 1
        for place in range(wanted):
            found = find_item(earlier[row], own, labels[row][place])
            chosen[place] = REPEATED - found if found < own else int(labels[row][place]) - 1
        drawn = chosen + exact
        first = int(1.0 * chances[row][0] * total) if 0 <= chances[row][0] < 1 else 0  # in float64
        for draw in range(draws):
            drawn[draw] = int(ticket_classes[(draw * total + first) // draws])
        for place in range(exact):
            item = chosen[place]
            if item >= 0:
                for draw in range(draws):
                    if drawn[draw] == item:
                        drawn[draw] = UNUSED


@inline
def _place_of_label(chosen: Ints, place: int, most_labels: int) -> int:
    """The candidate as which a label is scored: itself, or the earlier item that it repeats."""
    return place if chosen[place] >= 0 else most_labels + REPEATED - chosen[place]


@kernel
def sampled_cost(
    start: int,
    stop: int,
    out: Matrix,
    scores: Matrix,
    candidates: Ints,
    most_labels: int,
    most_earlier: int,
    draws: int,
    terms: Matrix,
    corrections: Floats,
) -> None:
    """The cost of `SampledSoftmaxCost`. Each score is replaced by the cost's slope in it."""
    exact = most_labels + most_earlier
    for row in range(start, stop):
        chosen, own = candidates + row * (exact + draws), scores[row]
        wanted, cost = 0, 0.0
        while wanted < most_labels and chosen[wanted] != UNUSED:
            wanted += 1
        for place in range(exact + draws):
            if chosen[place] < 0:
                own[place] = -INFINITY
            elif place >= most_labels:
                own[place] += corrections[chosen[place]] if place >= exact else terms[row][place - most_labels]
        if wanted:
            softmax_row(own, own, exact + draws)
        else:
            clear(own, exact + draws)
        for place in range(wanted):
            cost -= math.log(own[_place_of_label(chosen, place, most_labels)]) / wanted
        for place in range(wanted):
            own[_place_of_label(chosen, place, most_labels)] -= 1 / wanted
        out[row][0] = cost


class IfTraining(Op, stored_as="IfTraining"):
    """The first input in training, and else the second. The other is not computed."""

    is_stepwise = True

    def infer(self, training: Type, testing: Type) -> Type:
        expect(training, "dense")
        require(training == testing, f"its inputs must have one type, not {training} and {testing}")
        return training

    def reference(self, node: Node, at: Place) -> Any:
        return at(node.inputs[0 if at.training else 1])

    def vectorise(self, flat: Vectoriser, node: Node, training: Node, testing: Node) -> Node:
        return training if flat.training else testing

    def onnx_inputs(self, node: Node) -> tuple[Node, ...]:
        return node.inputs[1:]

    def to_onnx(self, exporter: Exporter, node: Node, testing: Nested) -> Nested:
        return testing
