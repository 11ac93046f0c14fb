"""Ranking metrics: the area under the ROC curve, concordant pairs, and recall at k."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.kernels.jit import kernel
from rgm.kernels.types import Ints, Matrix
from rgm.metrics.metric import Mean, Metric, Nodes, expect_label_sets, label_pairs, ratio
from rgm.ops.base import expect, require
from rgm.ragged.value import Array
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator

NEVER = 2**62  # the rank of a class that is not ranked at all
_AUC_UNIT = 2**24 - 1  # checkpoints hold the scores of an unfinished pass times this
_PARTS_BETWEEN_COMPACTIONS = 256


class _TableMetric(Metric):
    """A metric whose state is a growing table in place of sums. A row's score is its last column."""

    derived = ("score",)
    columns: ClassVar[int]
    _parts: list[Array]

    def __init__(self, evaluator: Evaluator, layers: Nodes, names: Sequence[str] = ()) -> None:
        super().__init__(evaluator, layers, names)
        self.clear()

    def prepare(self, builder: Builder) -> Nodes:
        label = self.nodes["label"].type
        one_number = label.kind == "ids" or (label.kind, label.width) == ("dense", 1)
        require(one_number, f"the label must be an id or one number, but is {label}")
        if "info" in self.nodes:
            expect(self.nodes["info"].type, "ids", role="info")
        return {"score": builder.add(ops.Columns(self.nodes["input"].width - 1, 1), self.nodes["input"])}

    def compact(self, table: Array) -> Array:
        """An equivalent table that may be shorter."""
        return table

    def table(self) -> Array:
        """All that was appended, compacted, as [columns, n_rows]."""
        self._parts = [self.compact(np.hstack(self._parts))]
        return self._parts[0]

    def append(self, part: Array) -> None:
        self._parts.append(part)
        if len(self._parts) > _PARTS_BETWEEN_COMPACTIONS:
            self.table()

    def merge(self, other: Self) -> None:
        self.append(other.table())

    def clear(self) -> None:
        self._parts = [np.zeros((self.columns, 0))]

    def state(self) -> list[Any]:
        return list(self.table().tolist())

    def restore(self, state: list[Any]) -> None:
        self._parts = [np.array(state, np.float64).reshape(self.columns, len(state[0]))]


class Auc(_TableMetric):
    """The area under the ROC curve. The table has each distinct score, with its negative and its positive weight."""

    read = ("score", "label", "weight")
    columns = 3

    def add(self, result: Result) -> None:
        scores, labels = (each.array.ravel() for each in self.aligned(result, "score", "label"))
        units, weights = scores.astype(np.float64) * _AUC_UNIT, self.weights(result, "score")
        self.append(np.array([units, weights * (labels == 0), weights * (labels > 0)]))

    def compact(self, table: Array) -> Array:
        scores, places = np.unique(table[0], return_inverse=True)
        return np.array([scores, np.bincount(places, table[1]), np.bincount(places, table[2])])

    def logged(self) -> dict[str, float]:
        _, negative, positive = self.table()
        return {self.name: roc_area(negative, positive)}


class ConcordantPairs(_TableMetric):
    """The ratio of concordant to discordant pairs, among rows of one query. Tied scores count as neither.

    A pair weighs the mean of its rows' weights. A query's rows may come in any batches.
    """

    read = ("score", "label", "info", "weight")
    columns = 4

    def add(self, result: Result) -> None:
        columns = [each.array.ravel() for each in self.aligned(result, "score", "label", "info")]
        self.append(np.array([*columns, self.weights(result, "score")]))

    def logged(self) -> dict[str, float]:
        table = self.table()
        scores, labels, queries, weights = table[:, np.lexsort((table[0], table[2]))]
        runs = np.cumsum((np.diff(scores, prepend=0) != 0) | (np.diff(queries, prepend=0) != 0))
        first, last = np.searchsorted(queries, queries), np.searchsorted(queries, queries, side="right")
        below, above = (first, np.searchsorted(runs, runs)), (np.searchsorted(runs, runs, side="right"), last)
        pairs = np.zeros(2)
        for label in np.unique(labels)[1:]:
            lower, rows = labels < label, np.flatnonzero(labels == label)
            counts, masses = (np.append(0, np.cumsum(each)) for each in (lower, lower * weights))
            for side, (starts, stops) in enumerate((below, above)):
                start, stop = starts[rows], stops[rows]
                pairs[side] += (weights[rows] * (counts[stop] - counts[start]) + masses[stop] - masses[start]).sum() / 2
        concordant, discordant = pairs.tolist()
        return {self.name: ratio(concordant, discordant, otherwise=concordant or math.nan)}


class RecallAtK(Mean):
    """The share of a row's labels that are among its k best classes, averaged over the rows that have labels."""

    read = ("input", "label", "weight")

    def prepare(self, builder: Builder) -> Nodes:
        expect(self.nodes["input"].type, "dense")
        if self.nodes["label"].type.kind != "ids":
            expect_label_sets(self.nodes)
        return {}

    def add(self, result: Result) -> None:
        scores, labels = self.aligned(result, "input", "label")
        (count, width), (rows, classes) = scores.array.shape, label_pairs(labels)
        self.require_below(classes, width)
        ranks = class_ranks(scores.array, rows, classes, self.unknown)
        wanted, found = np.bincount(rows, None, count), np.bincount(rows, ranks < self.options["k"], count)
        weights = self.weights(result, "input") * (wanted > 0)
        self.sums += ((weights * found / np.maximum(wanted, 1)).sum(), weights.sum())


def roc_area(negative: Array, positive: Array) -> float:
    """The area under the ROC curve, from the weight of each class at each distinct score, in rising order."""
    beaten = np.cumsum(negative) - negative / 2
    return ratio((positive * beaten).sum(), positive.sum() * negative.sum())


def class_ranks(scores: Array, rows: Array, classes: Array, unknown: int | None) -> Array:
    """The rank from 0 of each given class within its row's scores, without sorting. The column `unknown` is skipped.

    Of equal scores, the lower id is first. A class that has no score, or NaN for one, has the rank `NEVER`.
    """
    ranks = np.empty(len(rows), np.int64)
    rank_classes(ranks, scores, scores.shape[1], rows, classes, len(rows), -1 if unknown is None else unknown)
    return ranks


@kernel
def rank_classes(ranks: Ints, scores: Matrix, width: int, rows: Ints, classes: Ints, count: int, skipped: int) -> None:
    """The loop of `class_ranks`. `skipped` is -1 where no column is."""
    for pair in range(count):
        row, own, rank = scores[rows[pair]], classes[pair], 0
        if own == skipped or own >= width or math.isnan(row[own]):
            ranks[pair] = NEVER
            continue
        score = row[own]
        for column in range(own):
            rank += row[column] >= score
        for column in range(own + 1, width):
            rank += row[column] > score
        if skipped >= 0:
            rank -= row[skipped] >= score if skipped < own else row[skipped] > score
        ranks[pair] = rank
