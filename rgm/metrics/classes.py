"""Precision, recall and their kin, for one label in each row or several."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rgm.builder import Builder
from rgm.graph.nodes import Graph
from rgm.metrics.metric import (
    THRESHOLD,
    Metric,
    Nodes,
    expect_label_sets,
    f1_score,
    label_pairs,
    predicted_class,
    ratio,
)
from rgm.ops.base import expect, require
from rgm.ragged.value import Array
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator


class _Counts(Metric):
    """For each class, the weight of the rows where it was predicted, where it was true, and where it was both."""

    def __init__(self, evaluator: Evaluator, graph: Graph) -> None:
        super().__init__(evaluator, graph)
        self.classes = graph.layers[self.layers.get("predicted", self.layers["input"])].width
        self.sums = np.zeros((3, self.classes))

    def micro(self, chosen: int | slice = slice(None)) -> tuple[float, float, float]:
        """Precision, recall and F1 over the rows of some classes."""
        predicted, true, both = (counts[chosen].sum() for counts in self.sums)
        precision, recall = ratio(both, predicted, 1.0), ratio(both, true, 1.0)
        return precision, recall, f1_score(precision, recall)

    def logged(self) -> dict[str, float]:
        if (positive := self.options.get("positive_label")) is not None:
            figures = (positive, *self.micro(positive))
            return dict(zip(("positive_label", "precision", "recall", "F1-score"), figures, strict=True))
        shares = np.divide(self.sums[2], self.sums[:2], out=np.ones((2, self.classes)), where=self.sums[:2] != 0)
        precision, recall = shares.mean(axis=1).tolist()
        return {
            "macro-average-precision": precision,
            "macro-average-recall": recall,
            "macro-average-F1-score": f1_score(precision, recall),
            "micro-average-precision": self.micro()[0],
        }


def _check_positive_label(options: Mapping[str, Any], classes: int) -> None:
    positive = options.get("positive_label", 0)
    require(0 <= positive < classes, f"positive_label must be from 0 to {classes - 1}, not {positive}")


class PrecisionRecall(_Counts):
    read = ("predicted", "label", "weight")
    derived = ("predicted",)

    @classmethod
    def choose(cls, nodes: Nodes) -> type[Metric]:
        return cls if nodes["label"].type.kind == "ids" else LabelSetPrecisionRecall

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        expect(nodes["label"].type, "ids", role="the label")
        predicted = predicted_class(builder, nodes["input"])
        _check_positive_label(options, predicted.width)
        return {"predicted": predicted}

    def add(self, result: Result) -> None:
        predicted, labels = (each.array for each in self.aligned(result, "predicted", "label"))
        self.require_below(labels, self.classes)
        weights = self.weights(result, "predicted") * (labels >= 0)
        counted = (predicted, weights), (labels, weights), (labels, weights * (predicted == labels))
        for counts, (ids, amounts) in zip(self.sums, counted, strict=True):
            counts += np.bincount(np.maximum(ids, 0), amounts, self.classes)


class _LabelSets(Metric):
    read = ("input", "label", "weight")

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        expect_label_sets(nodes)
        _check_positive_label(options, nodes["input"].width)
        return {}

    def decisions(self, result: Result) -> tuple[Array, Array, Array]:
        """Which classes were predicted and which were true, as [rows, classes], and the rows' weights."""
        scores, labels = self.aligned(result, "input", "label")
        true = np.zeros(scores.array.shape, bool)
        true[label_pairs(labels)] = True
        return scores.array >= self.options.get("threshold", THRESHOLD), true, self.weights(result, "input")


class LabelSetPrecisionRecall(_LabelSets, _Counts):
    def add(self, result: Result) -> None:
        predicted, true, weights = self.decisions(result)
        for counts, chosen in zip(self.sums, (predicted, true, predicted & true), strict=True):
            counts += np.einsum("r,rc->c", weights, chosen)  # not BLAS, whose threads would fight the machine's

    def logged(self) -> dict[str, float]:
        figures = super().logged()
        if "positive_label" not in self.options:
            _, figures["micro-average-recall"], figures["micro-average-F1-score"] = self.micro()
        return figures


class LabelSetError(_LabelSets):
    """The share of wrong decisions. Its `accuracy` is the share of rows that have none."""

    size = 6
    lower_is_better = True

    def add(self, result: Result) -> None:
        predicted, true, weights = self.decisions(result)
        wrong = (predicted != true).mean(axis=1)
        counts = (each.sum(axis=1) for each in (predicted, true, predicted & true))
        self.sums += [(weights * amounts).sum() for amounts in (1, wrong, wrong == 0, *counts)]

    def logged(self) -> dict[str, float]:
        return {self.name: ratio(self.sums[1], self.sums[0])}

    def report(self) -> dict[str, float]:
        return {**self.logged(), "accuracy": ratio(self.sums[2], self.sums[0])}


class LabelSetF1(LabelSetError):
    """F1 over all decisions together."""

    lower_is_better = False

    def logged(self) -> dict[str, float]:
        predicted, true, both = self.sums[3:]
        precision, recall = ratio(both, predicted), ratio(both, true)
        return {
            self.name: f1_score(precision, recall),
            f"{self.name}.precision": precision,
            f"{self.name}.recall": recall,
        }
