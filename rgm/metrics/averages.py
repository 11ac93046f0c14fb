"""Weighted means over rows. The machine computes and sums them, so a batch costs Python two additions."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from typing import Any

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.metrics.classes import LabelSetError
from rgm.metrics.metric import THRESHOLD, Metric, Nodes, predicted_class, ratio
from rgm.ops.base import expect
from rgm.runtime.results import Result

_LARGEST_EXPONENT = 700.0  # beyond it, a float64 overflows


class Average(Metric):
    summed = ("amount", "weight")
    derived = ("amount",)
    size = 2

    @classmethod
    def amount(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Node:
        """What each row contributes."""
        raise NotImplementedError

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        amount = cls.amount(builder, nodes, options)
        return {"amount": builder.add(ops.Scale(), amount, nodes["weight"]) if "weight" in nodes else amount}

    def add(self, result: Result) -> None:
        amount, weight = result.totals[self.layers["amount"]], self.layers.get("weight")
        self.sums[0] += amount.sum
        self.sums[1] += result.totals[weight].sum if weight else amount.rows

    @property
    def mean(self) -> float:
        return ratio(*self.sums)

    def logged(self) -> dict[str, float]:
        return {self.name: self.mean}


class Sum(Average):
    lower_is_better = True

    @classmethod
    def choose(cls, nodes: Nodes) -> type[Metric]:
        return IdSum if nodes["input"].type.kind == "ids" else cls

    @classmethod
    def amount(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Node:
        expect(nodes["input"].type, "dense")
        return nodes["input"]


class IdSum(Metric):
    read = ("input", "weight")
    lower_is_better = True
    size = 2

    def add(self, result: Result) -> None:
        weights = self.weights(result, "input")
        self.sums += ((weights * result.values[self.layers["input"]].array).sum(), weights.sum())

    def logged(self) -> dict[str, float]:
        return {self.name: ratio(*self.sums)}


class ColumnSum(Average):
    lower_is_better = True

    @classmethod
    def amount(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Node:
        return builder.add(ops.Columns(nodes["input"].width - 1, 1), nodes["input"])


class Accuracy(Average):
    @classmethod
    def amount(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Node:
        predicted = predicted_class(builder, nodes["input"], options.get("threshold", THRESHOLD))
        return builder.add(ops.Mismatch(), predicted, nodes["label"])

    @property
    def accuracy(self) -> float:
        return ratio(self.sums[1] - self.sums[0], self.sums[1])

    def logged(self) -> dict[str, float]:
        return {self.name: self.accuracy}

    def report(self) -> dict[str, float]:
        return {**self.logged(), "accuracy": self.accuracy}


class ClassificationError(Accuracy):
    lower_is_better = True

    @classmethod
    def choose(cls, nodes: Nodes) -> type[Metric]:
        return cls if nodes["label"].type.kind == "ids" else LabelSetError

    @classmethod
    def amount(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Node:
        if options.get("threshold", THRESHOLD) != THRESHOLD and nodes["input"].width > 1:
            logging.getLogger("rgm").warning(
                "The threshold on '%s' has no effect: with one label for each row, the best class is the answer.",
                nodes["input"].layer,
            )
        return super().amount(builder, nodes, options)

    def logged(self) -> dict[str, float]:
        return {self.name: self.mean}


class Perplexity(Average):
    lower_is_better = True

    @classmethod
    def amount(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Node:
        return builder.add(ops.CrossEntropy(), nodes["input"], nodes["label"])

    def logged(self) -> dict[str, float]:
        return {self.name: math.exp(min(self.mean, _LARGEST_EXPONENT))}


class MeanAbsoluteError(Average):
    """`scale` turns a difference back into the units of the data."""

    function = "abs"
    lower_is_better = True

    @classmethod
    def amount(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Node:
        output, label = nodes["input"], nodes["label"]
        expect(output.type, "dense")
        expect(label.type, "dense", output.width, "the label")
        difference = builder.add(ops.Add(), output, builder.add(ops.Affine(-1.0), label))
        return builder.add(ops.Activate(cls.function), difference)

    @property
    def mean(self) -> float:
        return super().mean / self.graph.layers[self.layers["input"]].width

    def logged(self) -> dict[str, float]:
        return {self.name: self.mean * self.options.get("scale", 1.0)}


class RootMeanSquareError(MeanAbsoluteError):
    function = "square"

    @property
    def mean(self) -> float:
        return math.sqrt(super().mean)
