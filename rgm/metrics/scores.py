"""The kinds of evaluator, and the collection of a model's metrics."""

from __future__ import annotations

import logging
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from rgm.builder import Builder
from rgm.errors import ConfigError, suggest
from rgm.graph.nodes import Graph
from rgm.metrics import averages, classes, printers, ranking, sequences
from rgm.metrics.metric import Metric, Nodes, layers_read, unknown_id
from rgm.ops.base import expect
from rgm.readers.source import Batch
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator
from rgm.spec.options import as_names

KINDS: dict[str, type[Metric]] = {
    "accuracy": averages.Accuracy,
    "auc": ranking.Auc,
    "chunk": sequences.Chunks,
    "classification_error": averages.ClassificationError,
    "classification_error_printer": printers.ErrorPrinter,
    "column_sum": averages.ColumnSum,
    "ctc_error": sequences.CtcError,
    "ctc_fit": sequences.UnfitLabels,
    "gradient_printer": printers.GradientPrinter,
    "mae": averages.MeanAbsoluteError,
    "maxframe_printer": printers.MaxFramePrinter,
    "maxid_printer": printers.MaxIdPrinter,
    "multi_label_f1": classes.LabelSetF1,
    "perplexity": averages.Perplexity,
    "pnpair": ranking.ConcordantPairs,
    "precision_recall": classes.PrecisionRecall,
    "recall_at_k": ranking.RecallAtK,
    "rmse": averages.RootMeanSquareError,
    "seqtext_printer": printers.TextPrinter,
    "sequence_error": sequences.SequenceError,
    "sum": averages.Sum,
    "value_printer": printers.ValuePrinter,
}
_FOR_LABEL_SETS: dict[type[Metric], type[Metric]] = {
    averages.ClassificationError: classes.LabelSetError,
    classes.PrecisionRecall: classes.LabelSetPrecisionRecall,
    printers.ErrorPrinter: printers.LabelSetErrorPrinter,
}
_FOR_UNKNOWN_WORDS: dict[type[Metric], type[Metric]] = {
    averages.Accuracy: averages.KnownClassAccuracy,
    averages.ClassificationError: averages.KnownClassError,
}

Names = Callable[[str], Sequence[str] | None]


def _new_metric(evaluator: Evaluator, layers: Nodes, names_of: Names | None = None) -> Metric:
    """The metric for an evaluator. Its class depends on the kind, and for some kinds on its layers and labels."""
    if evaluator.kind not in KINDS:
        raise ConfigError(f"there is no kind of evaluator '{evaluator.kind}'. {suggest(evaluator.kind, KINDS)}")
    for name in evaluator.layers.values():
        if name not in layers:
            raise ConfigError(f"evaluator '{evaluator.name}' reads no known layer '{name}'. {suggest(name, layers)}")
    kind, names = KINDS[evaluator.kind], layers_read(evaluator, layers)
    words = (names_of(names["label"]) if names_of and "label" in names else None) or ()
    if kind in _FOR_LABEL_SETS and layers[names["label"]].type.kind != "ids":
        kind = _FOR_LABEL_SETS[kind]
    elif kind in _FOR_UNKNOWN_WORDS and unknown_id(words) is not None and layers[names["input"]].width == len(words):
        kind = _FOR_UNKNOWN_WORDS[kind]
    elif kind is averages.Sum and layers[names["input"]].type.kind == "ids":
        kind = averages.IdSum
    return kind(evaluator, layers, words)


def _runs_in_training(evaluator: Evaluator, metric: Metric) -> bool:
    return metric.in_training and bool(evaluator.options.get("in_training", True))


def add_derived_layers(builder: Builder, evaluator: Evaluator) -> None:
    """Check an evaluator against its layers, and add the layers that compute its metric in the graph."""
    metric = _new_metric(evaluator, builder.layers)
    builder.layer = evaluator.name
    if "weight" in metric.nodes:
        expect(metric.nodes["weight"].type, "dense", 1, "the weight")
    for role, node in metric.prepare(builder).items():
        builder.name(metric.layers[role], node)


class Figure(NamedTuple):
    """One reported number, and whether lower is better."""

    value: float
    is_loss: bool


class Scores:
    """The running state of all of a model's evaluators. Give `add` each batch's result once.

    Args:
        evaluators: The evaluators.
        graph: The model's graph, with their derived layers.
        training: Whether to leave out the evaluators that judge generated output.
        names: Gives the words that a layer's ids stand for, as `Job.names` does.

    Attributes:
        values: The layers whose values a result must hold.
        totals: Those whose totals it must hold.
        gradients: Those whose gradients it should hold.
        has_printer: Whether any evaluator shows each batch.
    """

    def __init__(
        self, evaluators: Iterable[Evaluator], graph: Graph, *, training: bool = False, names: Names | None = None
    ) -> None:
        built = [(each, _new_metric(each, graph.layers, names)) for each in evaluators]
        used = [(each, metric) for each, metric in built if not training or _runs_in_training(each, metric)]
        self._logged = [metric for each, metric in used if not each.implied]
        self._label_checks = [metric for _, metric in used if isinstance(metric, sequences.UnfitLabels)]
        self._metrics = [metric for _, metric in used if metric not in self._label_checks]
        readers = (*self._metrics, *self._label_checks)
        self.values = as_names(each.layers[role] for each in readers for role in each.read if role in each.layers)
        self.totals = as_names(
            each.layers[role] for each in self._metrics for role in each.summed if role in each.layers
        )
        self.has_printer = any(metric.is_printer for metric in self._metrics)
        self.gradients = as_names(
            each.layers["input"] for each in self._metrics if isinstance(each, printers.GradientPrinter)
        )

    def add(self, batch: Batch, result: Result) -> None:
        """Accumulate a batch's result. Printers print now."""
        with batch.located():
            for metric in self._metrics:
                metric.add(result)
        for check in self._label_checks:
            if unfit := check.first_unfit(result):
                self._label_checks = []  # warn of one batch only
                message = "%s: %s. Such samples cost 0 and teach nothing."
                logging.getLogger("rgm").warning(message, batch.origin(unfit[0]), unfit[1])

    @contextmanager
    def whole_pass(self) -> Iterator[None]:
        """A context around the batches of a pass. Result files replace earlier ones only if it ends well."""
        with ExitStack() as stack:
            for metric in self._metrics:
                stack.enter_context(metric.whole_pass())
            yield

    def merge(self, other: Scores) -> None:
        """Add the state of another collection of the same evaluators."""
        for ours, theirs in zip(self._metrics, other._metrics, strict=True):
            ours.merge(theirs)

    def clear(self) -> None:
        """Reset every metric. A result file goes on where it was."""
        for metric in self._metrics:
            metric.clear()

    def state(self) -> list[Any]:
        """Each metric's state, as lists of numbers that JSON can hold."""
        return [metric.state() for metric in self._metrics]

    def restore(self, state: Sequence[Any]) -> None:
        """Take up a saved `state`. Raises `ConfigError` if it is of other evaluators."""
        try:
            for metric, saved in zip(self._metrics, state, strict=True):
                metric.restore(saved)
        except (ValueError, TypeError, LookupError, OverflowError):
            raise ConfigError("the saved scores do not belong to this model's evaluators") from None

    def report(self) -> dict[str, float]:
        """Every figure, by name."""
        return {name: figure.value for name, figure in self.figures().items()}

    def figures(self) -> dict[str, Figure]:
        """Every figure with its direction. A name that is taken gets its evaluator's in front, or a number behind."""
        reports = [(metric, metric.report()) for metric in self._metrics]
        main = {metric.name for metric, report in reports if metric.name in report}
        figures: dict[str, Figure] = {}
        for metric, report in reports:
            for key, value in report.items():
                taken = key != metric.name and (key in figures or key in main)
                is_repeat = metric.name in report and np.array_equal(report[metric.name], value, equal_nan=True)
                if taken and is_repeat and metric.name.endswith(key):
                    continue  # 'tag.accuracy' says it already
                name = f"{metric.name}.{key}" if taken else key
                figures[_unused_name(name, figures)] = Figure(value, metric.is_loss(key))
        return figures

    def logged(self) -> list[tuple[str, float]]:
        """The figures that the original trainer's log shows, with their names."""
        return [each for metric in self._logged for each in metric.logged().items()]

    def line(self) -> str:
        """The logged figures as text."""
        return log_line(self.logged())


def log_line(figures: Iterable[tuple[str, float]]) -> str:
    """Named figures as they follow `Eval: ` in the original trainer's log."""
    return " ".join(
        f"{key}={figure:.0f}" if figure % 1 == 0 and figure < 2**53 else f"{key}={figure:g}" for key, figure in figures
    )


def _unused_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return next(each for each in chain([name], numbered) if each not in taken)
