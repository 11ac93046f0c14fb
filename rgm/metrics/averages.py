"""Weighted means over rows. The machine computes and sums them, so a batch costs Python two additions."""

import logging
import math
from typing import ClassVar

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.metrics.metric import THRESHOLD, Mean, Nodes, best_class, predicted_class, ratio
from rgm.ops.base import expect
from rgm.runtime.results import Result

_LARGEST_EXPONENT = 700.0  # beyond it, a float64 overflows


class _GraphMean(Mean):
    """A weighted mean of an amount that the graph computes for each row."""

    summed: ClassVar[tuple[str, ...]] = ("amount", "weight")
    derived = ("amount",)

    def amount(self, builder: Builder) -> Node:
        """Build the node that holds each row's amount."""
        raise NotImplementedError

    def prepare(self, builder: Builder) -> Nodes:
        amount = self.amount(builder)
        return {"amount": builder.add(ops.Scale(), amount, self.nodes["weight"]) if "weight" in self.nodes else amount}

    def add(self, result: Result) -> None:
        amount, weight = result.totals[self.layers["amount"]], self.layers.get("weight")
        self.sums[0] += amount.sum
        self.sums[1] += result.totals[weight].sum if weight else amount.rows


class Sum(_GraphMean):
    """The sum of all values, over the number of rows."""

    lower_is_better = True

    def amount(self, builder: Builder) -> Node:
        expect(self.nodes["input"].type, "dense")
        return self.nodes["input"]


class IdSum(Mean):
    """`Sum` for a layer of ids, which the machine does not total."""

    read = ("input", "weight")
    lower_is_better = True

    def add(self, result: Result) -> None:
        weights = self.weights(result, "input")
        self.sums += ((weights * result.values[self.layers["input"]].array).sum(), weights.sum())


class ColumnSum(_GraphMean):
    """The mean of the last column."""

    lower_is_better = True

    def amount(self, builder: Builder) -> Node:
        return builder.add(ops.Columns(self.nodes["input"].width - 1, 1), self.nodes["input"])


class ClassificationError(_GraphMean):
    """The share of rows whose predicted class is not the label. It reports the accuracy too."""

    lower_is_better = True

    def amount(self, builder: Builder) -> Node:
        scores, threshold = self.nodes["input"], self.options.get("threshold", THRESHOLD)
        if threshold != THRESHOLD and scores.width > 1:
            logging.getLogger("rgm").warning(
                "The threshold on '%s' has no effect: with one label for each row, the best class is the answer.",
                scores.layer,
            )
        return builder.add(ops.Mismatch(), predicted_class(builder, scores, threshold), self.nodes["label"])

    @property
    def accuracy(self) -> float:
        errors, total = self.sums
        return ratio(total - errors, total)

    def report(self) -> dict[str, float]:
        return {**self.logged(), "accuracy": self.accuracy}


class Accuracy(ClassificationError):
    """The share of rows whose predicted class is the label."""

    lower_is_better = False

    def logged(self) -> dict[str, float]:
        return {self.name: self.accuracy}


class KnownClassError(ClassificationError):
    """`ClassificationError` among classes that include `<unk>`, which the graph's own argmax would predict."""

    read = ("input", "label", "weight")
    summed = ()

    def add(self, result: Result) -> None:
        output, labels = (each.array for each in self.aligned(result, "input", "label"))
        weights = self.weights(result, "input")
        self.sums += (weights[best_class(output, self.unknown) != self.unmatched(labels)].sum(), weights.sum())


class KnownClassAccuracy(KnownClassError, Accuracy):
    """`Accuracy` among classes that include `<unk>`."""


class Perplexity(_GraphMean):
    """The exponential of the mean cross-entropy."""

    lower_is_better = True

    def amount(self, builder: Builder) -> Node:
        return builder.add(ops.CrossEntropy(), self.nodes["input"], self.nodes["label"])

    def logged(self) -> dict[str, float]:
        return {self.name: math.exp(min(self.mean, _LARGEST_EXPONENT))}


class MeanAbsoluteError(_GraphMean):
    """The mean absolute error of an element, times the option `scale`, which restores the data's units."""

    function = "abs"
    lower_is_better = True

    def amount(self, builder: Builder) -> Node:
        output, label = self.nodes["input"], self.nodes["label"]
        expect(output.type, "dense")
        expect(label.type, "dense", output.width, "the label")
        difference = builder.add(ops.Add(), output, builder.add(ops.Affine(-1.0), label))
        return builder.add(ops.Activate(self.function), difference)

    @property
    def error(self) -> float:
        return self.mean / self.nodes["input"].width

    def logged(self) -> dict[str, float]:
        return {self.name: self.error * self.options.get("scale", 1.0)}


class RootMeanSquareError(MeanAbsoluteError):
    """The root of the mean squared error of an element, times the option `scale`."""

    function = "square"

    @property
    def error(self) -> float:
        return math.sqrt(super().error)
