"""Classification metrics: precision, recall, F1 and error, for one label in each row or for a set of labels."""

import math
from collections.abc import Sequence

import numpy as np

from rgm.builder import Builder
from rgm.metrics.metric import (
    THRESHOLD,
    Metric,
    Nodes,
    applying_classes,
    class_count,
    expect_label_sets,
    f1_score,
    label_pairs,
    predicted_class,
    ratio,
)
from rgm.ops.base import require
from rgm.ragged.value import Array
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator


class _ClassCounts(Metric):
    """Precision and recall by class. The sums are weighted counts, [3, classes]: predicted, true, and both.

    The logged figures follow the original trainer, for which 0/0 is 1, and macro F1 is that of the mean precision and
    the mean recall. `macro_f1` is the usual one: the mean F1 of the classes that are true or predicted anywhere.
    """

    def __init__(self, evaluator: Evaluator, layers: Nodes, names: Sequence[str] = ()) -> None:
        super().__init__(evaluator, layers, names)
        scores, positive = self.nodes["input"], self.options.get("positive_label", 0)
        self.classes = class_count(scores) if "predicted" in self.derived else scores.width
        require(0 <= positive < self.classes, f"positive_label must be from 0 to {self.classes - 1}, not {positive}")
        self.sums = np.zeros((3, self.classes))

    def micro(self, chosen: int | slice = slice(None)) -> tuple[float, float, float]:
        """Micro-averaged precision, recall and F1 over some classes. With nothing to count, each is 1."""
        predicted, true, both = (counts[chosen].sum() for counts in self.sums)
        precision, recall = ratio(both, predicted, 1.0), ratio(both, true, 1.0)
        return precision, recall, f1_score(precision, recall)

    def logged(self) -> dict[str, float]:
        figures = self.original_figures()
        if self.sums.any():
            return figures
        return {name: value if name == "positive_label" else math.nan for name, value in figures.items()}

    def report(self) -> dict[str, float]:
        usual = {} if "positive_label" in self.options else {"macro_f1": mean_of_existing(class_f1(*self.sums))}
        return self.logged() | usual

    def original_figures(self) -> dict[str, float]:
        """The figures as the original trainer defines and names them."""
        if (positive := self.options.get("positive_label")) is not None:
            precision, recall, f1 = self.micro(positive)
            return {"positive_label": positive, "precision": precision, "recall": recall, "F1-score": f1}
        shares = np.divide(self.sums[2], self.sums[:2], out=np.ones((2, self.classes)), where=self.sums[:2] != 0)
        precision, recall = shares.mean(axis=1).tolist()
        return {
            "macro-average-precision": precision,
            "macro-average-recall": recall,
            "macro-average-F1-score": f1_score(precision, recall),
            "micro-average-precision": self.micro()[0],
        }


class PrecisionRecall(_ClassCounts):
    """Precision, recall and F1 with one label in each row. Rows with a negative label are ignored."""

    read = ("predicted", "label", "weight")
    derived = ("predicted",)

    def prepare(self, builder: Builder) -> Nodes:
        return {"predicted": predicted_class(builder, self.nodes["input"])}

    def add(self, result: Result) -> None:
        predicted, labels = (each.array for each in self.aligned(result, "predicted", "label"))
        self.require_below(labels, self.classes)
        weights = self.weights(result, "predicted") * (labels >= 0)
        counted = (predicted, weights), (labels, weights), (labels, weights * (predicted == self.unmatched(labels)))
        for counts, (ids, amounts) in zip(self.sums, counted, strict=True):
            counts += np.bincount(np.maximum(ids, 0), amounts, self.classes)


class LabelSetMetric(Metric):
    """A multi-label metric. A class is predicted where its score reaches the threshold."""

    read = ("input", "label", "weight")

    def prepare(self, builder: Builder) -> Nodes:
        expect_label_sets(self.nodes)
        return {}

    def decisions(self, result: Result) -> tuple[Array, Array, Array]:
        """The predicted and the true classes as booleans, [n_rows, classes], and the rows' weights."""
        scores, labels = self.aligned(result, "input", "label")
        true = np.zeros(scores.array.shape, bool)
        true[label_pairs(labels)] = True
        predicted = applying_classes(scores.array, self.unknown, self.options.get("threshold", THRESHOLD))
        return predicted, true, self.weights(result, "input")


class LabelSetPrecisionRecall(LabelSetMetric, _ClassCounts):
    """Precision, recall and F1 with a set of labels in each row."""

    def add(self, result: Result) -> None:
        predicted, true, weights = self.decisions(result)
        for counts, chosen in zip(self.sums, (predicted, true, predicted & true), strict=True):
            counts += np.einsum("r,rc->c", weights, chosen)  # not BLAS, whose threads would fight the machine's

    def original_figures(self) -> dict[str, float]:
        figures = super().original_figures()
        if "positive_label" not in self.options:
            _, figures["micro-average-recall"], figures["micro-average-F1-score"] = self.micro()
        return figures


class LabelSetError(LabelSetMetric):
    """The Hamming loss: the share of wrong decisions. Its `accuracy` is the share of rows that have none.

    The sums are the weight of: all rows, wrong decisions, right rows, and the classes predicted, true and both.
    """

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
    """Micro-averaged F1, precision and recall, with a set of labels in each row."""

    lower_is_better = False

    def logged(self) -> dict[str, float]:
        predicted, true, both = self.sums[3:]
        return {
            self.name: ratio(2 * both, predicted + true),
            f"{self.name}.precision": ratio(both, predicted),
            f"{self.name}.recall": ratio(both, true),
        }


def class_f1(predicted: Array, true: Array, both: Array) -> Array:
    """The F1 of each class, from its counts. NaN for one that is neither predicted nor true anywhere."""
    return np.asarray(np.divide(2 * both, predicted + true, out=np.full(len(both), np.nan), where=predicted + true > 0))


def mean_of_existing(scores: Array) -> float:
    """The mean of the scores that are not NaN, or NaN if there are none."""
    return ratio(np.nansum(scores), int(np.count_nonzero(~np.isnan(scores))))
