"""Connectionist temporal classification: the cost of a label sequence that is not aligned with the input.

The states are the labels, with a blank before, between and after them. A lattice holds, for each token and state, the
logarithm of the probability of getting there. It is float64, since these grow with the length of the sequence.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rgm.errors import SampleError
from rgm.frames import checks, spaces
from rgm.frames.planner import FinishedPlan
from rgm.frames.spaces import Index, Use
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.functions import INFINITY
from rgm.kernels.jit import FAILED, inline, kernel, routine
from rgm.kernels.types import Doubles, Floats, Ints, Matrix
from rgm.ops.base import ONLY_TRAINS, Op, expect, expect_value, input_matrices, require, scratch
from rgm.ops.crf import is_labelled
from rgm.ops.gather import Known

FLOOR = 1e-30  # the least that a probability counts for, so that the gradient stays finite
NEGLIGIBLE = 1e-38  # a state with less probability is not followed back


class CtcCost(Op, stored_as="CtcCost"):
    """The CTC cost `-log P(labels)` over all rows of a sample or step, which gives one row.

    Inputs: a sequence of probabilities, and one of labels. Labels that need more rows than there are, or of which one
    is missing, give a cost and a gradient of zero.

    Args:
        blank: The class that stands for no label. The labels must not hold it.
        norm_by_times: Divide the gradient, but not the cost, by the number of rows.
    """

    blank: int
    norm_by_times: bool = False

    onnx_refusal = ONLY_TRAINS

    def with_true_gradient(self) -> Op:
        return replace(self, norm_by_times=False)

    def infer(self, probabilities: Type, labels: Type) -> Type:
        expect(probabilities, "dense")
        expect_value(probabilities, 1)
        expect(labels, "ids", role="the label")
        expect_value(labels, 1, "the label")
        last = probabilities.width - 1
        require(0 <= self.blank <= last, f"the blank must be a class from 0 to {last}, not {self.blank}")
        return replace(probabilities, width=1, depth=0)

    def reference(self, node: Node, at: Place) -> Any:
        probabilities, labels = input_matrices(node, at)
        if (labels < 0).any() or len(probabilities) < len(labels) + np.count_nonzero(labels[1:] == labels[:-1]):
            return np.zeros(1)
        states = np.full(2 * len(labels) + 1, self.blank)
        states[1::2] = labels
        alpha = np.where(np.arange(len(states)) == 0, 0.0, -np.inf)
        for row in np.log(np.maximum(probabilities, FLOOR)):
            before = alpha.copy()
            alpha[1:] = np.logaddexp(alpha[1:], before[:-1])
            alpha[2:] = np.logaddexp(alpha[2:], np.where(states[2:] != states[:-2], before[:-2], -np.inf))
            alpha += row[states]
        return np.array([-np.logaddexp.reduce(alpha[-2:])])

    def vectorise(self, flat: Vectoriser, node: Node, probabilities: Node, labels: Node) -> Node:
        labels = flat.below(labels, probabilities.width)
        if isinstance(labels.op, Known) and labels.width > self.blank:
            labels = replace(labels, plans=(self._without_blanks(labels, node.layer),))
        units = probabilities.space.levels[0]
        offsets = [spaces.unit_offsets(each.space) for each in (probabilities, labels)]
        cells = spaces.level(units, spaces.computed(units, Use.ANY, lattice_offsets, units.count, *offsets))
        return flat.node(self, (probabilities, labels), units, *offsets, spaces.identity(cells))

    def _without_blanks(self, labels: Node, user: str) -> Index:
        """The index of the labels' ids, with a check that none is the blank of the layer `user`."""
        (ids,) = labels.indexes

        def describe(plan: FinishedPlan, row: int) -> SampleError:
            sample, path = checks.locate(plan, ids.space, row)
            return SampleError(sample, f"'{labels.layer}'{path} is {self.blank}, which is the blank of '{user}'")

        return checks.checked(ids, describe, find_id, self.blank)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        out, lattice = emitter.rows(node), scratch(emitter, node.indexes[2].space, 2)
        emitter.saved[node] = (lattice,)
        emitter.call(ctc_cost, node.space, out, *self._operands(emitter, node))
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        d_x = emitter.holder.zeroed(node.inputs[0])
        emitter.call(ctc_backward, node.space, d_x, d_out, self.norm_by_times, *self._operands(emitter, node))

    def _operands(self, emitter: Emitter, node: Node) -> list[Any]:
        rows, labels, cells = node.indexes
        return [*emitter.saved[node], cells.space.offsets, rows, labels, *map(emitter.value, node.inputs), self.blank]


@kernel
def find_id(found: Ints, ids: Ints, count: int, unwanted: int) -> int:
    """Fail at the first row whose id is `unwanted`."""
    for row in range(count):
        if ids[row] == unwanted:
            found[0] = row
            return FAILED
    return 0


@kernel
def lattice_offsets(out: Ints, count: int, rows: Ints, labels: Ints) -> None:
    """Where each sample's lattice starts. It has a line before the first token, one for each, and a spare one."""
    out[0] = 0
    for sample in range(count):
        lines, states = rows[sample + 1] - rows[sample] + 2, 2 * (labels[sample + 1] - labels[sample]) + 1
        out[sample + 1] = out[sample] + lines * states


@inline
def _fits(labels: Ints, count: int, length: int) -> bool:
    """Whether `count` labels are all present and fit in `length` rows. A label that repeats needs a blank between."""
    needed = count
    for position in range(1, count):
        needed += labels[position] == labels[position - 1]
    return needed <= length and is_labelled(labels, 0, count)


@inline
def _earliest_source(state: int, labels: Ints) -> int:
    """The first state that leads to this one: the one before, or for a label a different label before that."""
    skips = state % 2 == 1 and state > 1 and labels[state // 2] != labels[state // 2 - 1]
    return max(state - 1 - skips, 0)


@inline
def _log_sum(out: Doubles, terms: Doubles, first: int, last: int) -> None:
    """out[0] = the log-sum-exp of the terms from `first` to `last`, inclusive."""
    best, rest = last, 0.0
    for at in range(first, last):
        if terms[at] > terms[best]:
            best = at
    for at in range(first, last + 1):
        if at != best and terms[at] != -INFINITY:
            rest += math.exp(terms[at] - terms[best])
    out[0] = terms[best] + math.log(1 + rest)


@routine
def _step_forward(line: Doubles, states: int, probabilities: Floats, labels: Ints, blank: int) -> None:
    """Fill a token's line of the lattice from the line before it."""
    of_blank = math.log(FLOOR if probabilities[blank] < FLOOR else probabilities[blank])
    for state in range(states):
        _log_sum(line + state, line - states, _earliest_source(state, labels), state)
        if state % 2:
            chance = probabilities[labels[state // 2]]
            line[state] += math.log(FLOOR if chance < FLOOR else chance)
        else:
            line[state] += of_blank


@kernel
def ctc_cost(
    start: int,
    stop: int,
    out: Matrix,
    lattices: Doubles,
    cells: Ints,
    rows: Ints,
    label_offsets: Ints,
    probabilities: Matrix,
    all_labels: Ints,
    blank: int,
) -> None:
    """The forward algorithm. `cells`, `rows` and `label_offsets` are offsets to lattices, tokens and labels."""
    for sample in range(start, stop):
        labels, count = all_labels + label_offsets[sample], label_offsets[sample + 1] - label_offsets[sample]
        out[sample][0] = 0.0
        if _fits(labels, count, rows[sample + 1] - rows[sample]):
            line, states = lattices + cells[sample], 2 * count + 1
            for state in range(states):
                line[state] = -INFINITY if state else 0.0
            for row in range(rows[sample], rows[sample + 1]):
                line += states
                _step_forward(line, states, probabilities[row], labels, blank)
            _log_sum(line + states, line, max(states - 2, 0), states - 1)
            out[sample][0] = -line[states]


@inline
def _distribute(marginals: Doubles, terms: Doubles, first: int, last: int) -> None:
    """Divide the probability of state `last` among up to three, in proportion to the exponentials of their terms."""
    middle = max(last - 1, first)
    top = max(terms[first], terms[middle], terms[last])
    own = math.exp(terms[last] - top)
    near = math.exp(terms[middle] - top) if middle < last else 0.0
    far = math.exp(terms[first] - top) if first < middle else 0.0
    share = marginals[last] / (own + near + far)
    marginals[last] = own * share
    marginals[middle] += near * share
    marginals[first] += far * share


@routine
def _step_back(marginals: Doubles, before: Doubles, states: int, labels: Ints) -> None:
    """Hand each state's probability back to its sources. They lie to its left, so this can be done in place."""
    for state in range(states):
        if marginals[state] < NEGLIGIBLE:
            marginals[state] = 0.0
        else:
            _distribute(marginals, before, _earliest_source(state, labels), state)


@kernel
def ctc_backward(
    start: int,
    stop: int,
    d_probabilities: Matrix,
    d_out: Matrix,
    by_times: bool,
    lattices: Doubles,
    cells: Ints,
    rows: Ints,
    label_offsets: Ints,
    probabilities: Matrix,
    all_labels: Ints,
    blank: int,
) -> None:
    """The gradient of `ctc_cost`. The spare line holds each state's probability at a token, given the labels."""
    for sample in range(start, stop):
        labels, count = all_labels + label_offsets[sample], label_offsets[sample + 1] - label_offsets[sample]
        length, states = rows[sample + 1] - rows[sample], 2 * count + 1
        if not length or not _fits(labels, count, length):
            continue
        factor = d_out[sample][0] / (length if by_times else 1)
        marginals = lattices + cells[sample + 1] - states
        line = marginals - states
        for state in range(states):
            marginals[state] = 1.0 if state == states - 1 else 0.0
        _distribute(marginals, line, max(states - 2, 0), states - 1)
        for row in range(rows[sample + 1] - 1, rows[sample] - 1, -1):
            for state in range(states):
                column = labels[state // 2] if state % 2 else blank
                d_probabilities[row][column] -= factor * marginals[state] / max(probabilities[row][column], FLOOR)
            line = line - states
            _step_back(marginals, line, states, labels)
