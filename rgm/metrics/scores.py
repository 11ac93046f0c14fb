"""All of a model's evaluators together."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rgm.builder import Builder
from rgm.errors import ConfigError, suggest
from rgm.graph.nodes import Graph
from rgm.metrics import averages, classes, printers, ranking, sequences
from rgm.metrics.metric import Metric, Nodes, derived_name, layers_read
from rgm.ops.base import expect
from rgm.readers.source import Batch
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator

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


def _resolve(evaluator: Evaluator, layers: Nodes) -> tuple[type[Metric], Nodes]:
    if evaluator.kind not in KINDS:
        raise ConfigError(f"there is no kind of evaluator '{evaluator.kind}'. {suggest(evaluator.kind, KINDS)}")
    for name in evaluator.layers.values():
        if name not in layers:
            raise ConfigError(f"evaluator '{evaluator.name}' reads no known layer '{name}'. {suggest(name, layers)}")
    nodes = {role: layers[name] for role, name in layers_read(evaluator, layers).items()}
    return KINDS[evaluator.kind].choose(nodes), nodes


def add_derived_layers(builder: Builder, evaluator: Evaluator) -> None:
    """Check an evaluator against its layers, and add to the graph whatever the machine can compute for it."""
    kind, nodes = _resolve(evaluator, builder.layers)
    builder.layer = evaluator.name
    if "weight" in nodes:
        expect(nodes["weight"].type, "dense", 1, "the weight")
    for role, node in kind.prepare(builder, nodes, evaluator.options).items():
        builder.name(derived_name(evaluator, role), node)


class Figure(NamedTuple):
    """One reported number, and whether lower is better."""

    value: float
    is_loss: bool


class Scores:
    """Ask the machine for `values`, `totals` and `gradients`, and `add` each result once: printers print then."""

    def __init__(self, evaluators: Iterable[Evaluator], graph: Graph, *, training: bool = False) -> None:
        """`training` leaves out the evaluators that judge generated output."""
        built = [(each, _resolve(each, graph.layers)[0](each, graph)) for each in evaluators]
        used = [(each, metric) for each, metric in built if metric.in_training or not training]
        self._logged = [metric for each, metric in used if not each.implied]
        self._watches = [metric for _, metric in used if isinstance(metric, sequences.UnfitLabels)]
        self._metrics = [metric for _, metric in used if metric not in self._watches]
        self.values = _unique(each.layers.get(role) for each in (*self._metrics, *self._watches) for role in each.read)
        self.totals = _unique(each.layers.get(role) for each in self._metrics for role in each.summed)
        self.has_printer = any(metric.is_printer for metric in self._metrics)
        watching = (each for each in self._metrics if isinstance(each, printers.GradientPrinter))
        self.gradients = _unique(each.layers["input"] for each in watching)

    def add(self, batch: Batch, result: Result) -> None:
        with batch.located():
            for metric in self._metrics:
                metric.add(result)
        for sample, problem in filter(None, (each.first_unfit(result) for each in self._watches)):
            self._watches = []  # once is enough
            message = "%s: %s. Such samples cost 0 and teach nothing."
            logging.getLogger("rgm").warning(message, batch.origin(sample), problem)

    def merge(self, other: Scores) -> None:
        for ours, theirs in zip(self._metrics, other._metrics, strict=True):
            ours.merge(theirs)

    def clear(self) -> None:
        """Start again from nothing. A result file goes on where it was."""
        for metric in self._metrics:
            metric.clear()

    def state(self) -> list[Any]:
        """Lists of numbers, which JSON can hold."""
        return [metric.state() for metric in self._metrics]

    def restore(self, state: Sequence[Any]) -> None:
        try:
            for metric, saved in zip(self._metrics, state, strict=True):
                metric.restore(saved)
        except (ValueError, TypeError, IndexError):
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
                if taken and report.get(metric.name) == value and metric.name.endswith(key):
                    continue  # 'tag.accuracy' says it already
                name = f"{metric.name}.{key}" if taken else key
                figures[_free(name, figures)] = Figure(value, metric.is_loss(key))
        return figures

    def line(self) -> str:
        """What follows `Eval: ` in the original trainer's log."""
        figures = (each for metric in self._logged for each in metric.logged().items())
        return " ".join(
            f"{key}={figure:.0f}" if figure % 1 == 0 and figure < 2**53 else f"{key}={figure:g}"
            for key, figure in figures
        )


def _unique(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _free(name: str, taken: Mapping[str, Figure]) -> str:
    return next(each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2))) if each not in taken)
