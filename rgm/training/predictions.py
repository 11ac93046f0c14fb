"""From a model's outputs to one record for each sample, in the user's own terms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rgm import ops
from rgm.errors import ConfigError, SampleError, suggest
from rgm.graph.nodes import Graph, Node
from rgm.ragged import InputType, Ragged, Sparse
from rgm.ragged.value import Array
from rgm.readers.source import Batch
from rgm.training.evaluators.metric import is_internal
from rgm.training.job import Job
from rgm.training.printing import field_of, names_of

MANY_LABELS, LIKELIEST = 100, 10  # of more labels than the first, only the likeliest get their probabilities written
Columns = dict[str, list[Any]]  # by key, an item for each sample


def fields_of(graph: Graph, layers: Iterable[str]) -> set[str]:
    """The inputs that some layers depend on."""
    nodes = []
    for name in layers:
        if name not in graph.layers:
            known = (each for each in graph.layers if not is_internal(each))
            raise ConfigError(f"there is no layer '{name}'. {suggest(name, known)}")
        nodes.append(graph.layers[name])
    return {node.op.name for node in graph.needed_by(nodes) if isinstance(node.op, ops.Input)}


class Predictions:
    """Ask the machine for `layers`, which need the inputs `fields`, and give its values to `records`.

    A record holds the sample's `id`; each output, under the name of the field that it predicts or else its own;
    `NAME_probabilities` for a classifier, likeliest first; and under `layers` any others that were asked for.
    """

    def __init__(self, job: Job, layers: Sequence[str] = (), top: int | None = None) -> None:
        self.layers = tuple(dict.fromkeys([*job.graph.outputs, *layers]))
        self.fields = fields_of(job.graph, self.layers)
        self._extra = {layer: names_of(job.graph, layer, job.encoding) for layer in layers}
        self._outputs: dict[str, _Output] = {}
        for layer in job.graph.outputs:
            output = _Output(job, layer, top)
            self._outputs[layer if output.key in ("id", "layers", *self._outputs) else output.key] = output

    def records(self, batch: Batch, values: Mapping[str, Ragged], first: int = 0) -> list[dict[str, Any]]:
        """Samples that have no id of their own are numbered from `first`."""
        for layer in self.layers:
            _require_finite(layer, values[layer])
        columns: Columns = {"id": list(range(first, first + len(batch)) if batch.ids is None else batch.ids)}
        for key, output in self._outputs.items():
            columns |= output.columns(key, values)
        if self._extra:
            columns["layers"] = _by_sample({name: _plain(values[name], names) for name, names in self._extra.items()})
        return _by_sample(columns)


class _Output:
    """One output of a model, and what it stands for."""

    def __init__(self, job: Job, layer: str, top: int | None) -> None:
        graph, node, field = job.graph, job.graph.layers[layer], _predicted_field(job, layer)
        self.layer = layer
        self.key = field or layer
        self.encoding = job.encoding if field else None
        self.names = self.encoding.names(self.key) if self.encoding else None
        self.top = top or (LIKELIEST if node.width > MANY_LABELS else MANY_LABELS)
        target = graph.inputs[field] if field else InputType("ids", node.width)
        self.meaning = "itself"
        if node.type.kind == "dense" and target.size == node.width:
            if target.kind == "binary":
                self.meaning = "several classes"
            elif target.kind == "dense":
                self.meaning = "numbers"
            elif _is_distribution(graph, node):
                self.meaning = "one class"

    def columns(self, key: str, values: Mapping[str, Ragged]) -> Columns:
        value = values[self.layer]
        if self.meaning == "one class":
            chosen = _named(value.array.argmax(axis=1), self.names)
        elif self.meaning == "several classes":
            chosen = [_named(np.flatnonzero(row), self.names) for row in value.array >= 0.5]
        elif self.meaning == "numbers" and self.encoding:
            return {key: self.encoding.decode(self.key, value)}
        else:
            return {key: _plain(value, self.names)}
        return {key: value.nest(chosen), f"{key}_probabilities": value.nest(self._likeliest(value.array))}

    def _likeliest(self, rows: Array) -> list[dict[str, float]]:
        best = np.argsort(-rows, axis=1, kind="stable")[:, : self.top]
        labels = _named(best, self.names) if self.names else best.astype(str).tolist()
        chances = _shortest(np.take_along_axis(rows, best, axis=1))
        return [dict(zip(*pair, strict=True)) for pair in zip(labels, chances, strict=True)]


def _predicted_field(job: Job, layer: str) -> str | None:
    """The field that a cost or an evaluator compares an output with, or else the only target of its size."""
    graph, node = job.graph, job.graph.layers[layer]
    judges = [each.layers for each in job.evaluators if each.layers.get("input") == layer and "label" in each.layers]
    for each in (node, *(graph.layers[roles["label"]] for roles in judges)):
        if field := field_of(graph, each):
            return field
    if job.encoding is None:
        return None
    targets = [name for name, each in job.encoding.fields.items() if each.target and name in graph.inputs]
    fitting = [name for name in targets if graph.inputs[name].size == node.width]
    return fitting[0] if len(fitting) == 1 else None


def _is_distribution(graph: Graph, node: Node) -> bool:
    """Whether rows come from a softmax, or are what a classifier's cost takes for probabilities."""
    if any(isinstance(each.op, ops.CrossEntropy) and each.inputs[0] is node for each in graph.nodes):
        return True
    if isinstance(node.op, ops.Exit | ops.Edge | ops.Flatten | ops.Regroup | ops.ClipGradient):
        return _is_distribution(graph, next(each for each in node.inputs if each.type.kind == "dense"))
    return isinstance(node.op, ops.Softmax)


def _require_finite(layer: str, value: Ragged) -> None:
    if not isinstance(value.rows, Sparse) and value.rows.ndim == 2:
        broken = np.flatnonzero(~np.isfinite(value.rows).all(axis=1))
        if len(broken):
            sample = int(np.searchsorted(value.row_offsets(), broken[0], side="right")) - 1
            raise SampleError(sample, f"layer '{layer}' holds a NaN or an infinity")


def _plain(value: Ragged, names: Sequence[str] | None) -> list[Any]:
    if isinstance(value.rows, Sparse):
        return value.tolist()
    return value.nest(_named(value.rows, names) if value.rows.ndim == 1 else _shortest(value.rows))


def _named(ids: Array, names: Sequence[str] | None) -> Any:
    """Nested lists of names. An id that has none, such as the -1 of an empty sequence, stays a number."""
    if names is None:
        return ids.tolist()
    if ids.ndim > 1:
        return [_named(row, names) for row in ids]
    return [names[id] if 0 <= id < len(names) else id for id in ids.tolist()]


def _shortest(rows: Array) -> Any:
    """Lists of floats that are written with no more digits than float32 needs."""
    return rows.astype(str).astype(np.float64).tolist()


def _by_sample(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, items, strict=True)) for items in zip(*columns.values(), strict=True)]
