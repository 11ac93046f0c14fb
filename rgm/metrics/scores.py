"""All of a model's evaluators together."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError, DataError, SampleError, suggest
from rgm.graph.nodes import Graph, Node
from rgm.metrics import averages, classes, printers, ranking, sequences
from rgm.metrics.metric import Metric, Nodes, layers_read, tally_name
from rgm.ops.base import expect
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator

if TYPE_CHECKING:
    from rgm.readers.source import Batch

CTC_ROWS, CTC_LABEL = "#rows-", "#label-"
KINDS: dict[str, type[Metric]] = {
    "accuracy": averages.Accuracy,
    "auc": ranking.Auc,
    "chunk": sequences.Chunks,
    "classification_error": averages.ClassificationError,
    "classification_error_printer": printers.ErrorPrinter,
    "column_sum": averages.ColumnSum,
    "ctc_error": sequences.CtcError,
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


def add_tallies(builder: Builder, evaluator: Evaluator) -> None:
    """Check an evaluator against its layers, and add to the graph whatever the machine can compute for it."""
    kind, nodes = _resolve(evaluator, builder.layers)
    builder.layer = evaluator.name
    if "weight" in nodes:
        expect(nodes["weight"].type, "dense", 1, "the weight")
    for role, node in kind.prepare(builder, nodes, evaluator.options).items():
        builder.name(tally_name(evaluator, role), node)


def add_implied_accuracy(builder: Builder, evaluators: Iterable[Evaluator], costs: Sequence[str]) -> None:
    """Let a classifier report its accuracy, although no evaluator asks for it."""
    for each in evaluators:
        weighs_classes = "weight" in each.layers and _known_field(builder, builder.layers[each.layers["weight"]])
        if each.kind in ("accuracy", "multi_label_f1") or (each.kind == "classification_error" and not weighs_classes):
            return
    decoders = [node for node in builder.layers.values() if isinstance(node.op, ops.Mismatch)]
    for candidate in (*(builder.layers[name] for name in costs), *decoders):
        if nodes := _classified(candidate):
            if "weight" in nodes and (known := _known_field(builder, nodes["weight"])):
                nodes = {**nodes, "weight": builder.input(known)}
            for role, node in nodes.items():
                builder.name(f"#{role}", node)
            add_tallies(builder, _implied_accuracy(builder.layers))
            return


def add_ctc_watch(builder: Builder) -> None:
    """Name what tells whether the labels of each CTC cost fit their input."""
    for name, cost in list(builder.layers.items()):
        if isinstance(cost.op, ops.CtcCost) and not cost.type.scope.chain:
            builder.name(f"{CTC_ROWS}{name}", builder.add(ops.Columns(0, 1), cost.inputs[0]))
            builder.name(f"{CTC_LABEL}{name}", cost.inputs[1])


def _ctc_watches(graph: Graph) -> list[sequences.UnfitLabels]:
    names = (name for name in graph.costs if CTC_ROWS + name in graph.layers)
    roles = {name: {"input": CTC_ROWS + name, "label": CTC_LABEL + name} for name in names}
    return [sequences.UnfitLabels(Evaluator("ctc", name, layers), graph) for name, layers in roles.items()]


def _known_field(builder: Builder, weight: Node) -> str | None:
    """Beside a target's class weights, the readers give a field that says only which rows have a label."""
    name = weight.op.name if isinstance(weight.op, ops.Input) else ""
    known = name.removesuffix("_weight") + "_known"
    return known if name.endswith("_weight") and builder.inputs.get(known) == builder.inputs[name] else None


def _classified(cost: Node) -> Nodes:
    """The scores, label and weight of a cost that compares classes."""
    weight = {}
    while isinstance(cost.op, ops.Scale | ops.Affine | ops.ClipGradient):
        if isinstance(cost.op, ops.Scale) and not cost.inputs[1].is_weights:
            weight = {"weight": cost.inputs[1]}
        cost = cost.inputs[0]
    is_classifier = isinstance(cost.op, ops.CrossEntropy | ops.Mismatch)
    return {"input": cost.inputs[0], "label": cost.inputs[1], **weight} if is_classifier else {}


def _implied_accuracy(layers: Nodes) -> Evaluator:
    roles = {role: f"#{role}" for role in ("input", "label", "weight") if f"#{role}" in layers}
    return Evaluator("accuracy", "accuracy", roles)


class Scores:
    """Ask the machine for `values`, `totals` and `gradients`, and `add` each result once: printers print then."""

    def __init__(self, evaluators: Iterable[Evaluator], graph: Graph, *, training: bool = False) -> None:
        """`training` leaves out the evaluators that judge generated output."""
        metrics = (_resolve(each, graph.layers)[0](each, graph) for each in evaluators)
        self._logged = [metric for metric in metrics if metric.in_training or not training]
        self._metrics = list(self._logged)
        if "#input" in graph.layers:
            self._metrics.append(averages.Accuracy(_implied_accuracy(graph.layers), graph))
        self._watches = _ctc_watches(graph)
        self.values = _unique(each.layers.get(role) for each in (*self._metrics, *self._watches) for role in each.read)
        self.totals = _unique(each.layers.get(role) for each in self._metrics for role in each.summed)
        watching = (each for each in self._metrics if isinstance(each, printers.GradientPrinter))
        self.gradients = _unique(each.layers["input"] for each in watching)

    def add(self, batch: Batch, result: Result) -> None:
        try:
            for metric in self._metrics:
                metric.add(result)
        except SampleError as error:
            raise DataError(f"{batch.origin(error.sample)}: {error.problem}") from None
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
        """Every figure. One whose name is taken gets its evaluator's name in front, or else a number behind."""
        reports = [(metric.name, metric.report()) for metric in self._metrics]
        own = {name for name, figures in reports if name in figures}
        report: dict[str, float] = {}
        for name, figures in reports:
            for key, figure in figures.items():
                taken = key != name and (key in report or key in own)
                if not (taken and figures.get(name) == figure and name.endswith(key)):  # 'tag.accuracy' says it already
                    report[_free(f"{name}.{key}" if taken else key, report)] = figure
        return report

    def line(self) -> str:
        """What follows `Eval: ` in the original trainer's log."""
        figures = (each for metric in self._logged for each in metric.logged().items())
        return " ".join(
            f"{key}={figure:.0f}" if figure % 1 == 0 and figure < 2**53 else f"{key}={figure:g}"
            for key, figure in figures
        )


def _unique(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _free(name: str, taken: Mapping[str, float]) -> str:
    return next(each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2))) if each not in taken)
