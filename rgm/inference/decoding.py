"""From a model's outputs to one record for each sample, in the user's own terms."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rgm import ops
from rgm.debug.printing import field_of, names_of
from rgm.errors import ConfigError, SampleError, suggest
from rgm.graph.nodes import Graph, Node
from rgm.inference.digits import likeliest, shortest
from rgm.metrics.metric import is_internal
from rgm.metrics.result_file import scores_layer
from rgm.ragged import InputType, Ragged, Sparse
from rgm.ragged.value import Array, offsets_of
from rgm.spec.job import Job

MANY_LABELS, LIKELIEST = 100, 10  # of more labels than the first, only the likeliest get their probabilities written
Values = Mapping[str, Ragged]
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
    `NAME_probabilities` for a classifier, likeliest first; `NAME_candidates` and `NAME_scores` for a beam; and under
    `layers` any others that were asked for.
    """

    def __init__(self, job: Job, layers: Sequence[str] = (), top: int | None = None) -> None:
        scores = filter(None, (scores_layer(job.graph, layer) for layer in job.graph.outputs))
        self.layers = tuple(dict.fromkeys([*job.graph.outputs, *scores, *layers]))
        self.fields = fields_of(job.graph, self.layers)
        self._extra = {layer: names_of(job.graph, layer, job.encoding) for layer in layers}
        self._outputs: dict[str, _Output] = {}
        for layer in job.graph.outputs:
            output = _Output(job, layer, top)
            self._outputs[layer if output.key in ("id", "layers", *self._outputs) else output.key] = output

    def records(self, ids: Iterable[Any], values: Values) -> list[dict[str, Any]]:
        for layer in self.layers:
            _require_finite(layer, values[layer])
        columns: Columns = {"id": list(ids)}
        for key, output in self._outputs.items():
            columns |= output.columns(key, values)
        if self._extra:
            columns["layers"] = _by_sample({name: _plain(values[name], names) for name, names in self._extra.items()})
        return _by_sample(columns)


class _Output:
    """One output of a model. `columns` is the method that suits what it stands for."""

    def __init__(self, job: Job, layer: str, top: int | None) -> None:
        graph, node, field = job.graph, job.graph.layers[layer], _predicted_field(job, layer)
        self.layer = layer
        self.scores = scores_layer(graph, layer)
        self.key = field or layer
        self.encoding = job.encoding if field else None
        self.names = self.encoding.names(self.key) if self.encoding else None
        self._width = node.width
        self.top = top or (LIKELIEST if node.width > MANY_LABELS else MANY_LABELS)
        self.columns = self._itself
        target, origin = graph.inputs[field] if field else InputType("ids", node.width), _origin(node)
        if origin.op == ops.Generated() and isinstance(search := origin.inputs[0].op, ops.Search):
            self.end_id = search.eos_id
            self.columns = self._ranked if self.scores else self._generated
        elif _is_judged_by(ops.CtcCost, graph, node):
            self.columns = self._aligned
        elif node.type.kind == "dense" and target.size == node.width:
            if target.kind == "binary":
                self.columns = self._several_classes
            elif target.kind == "dense":
                self.columns = self._numbers
            elif isinstance(origin.op, ops.Softmax) or _is_judged_by(ops.CrossEntropy, graph, node):
                self.columns = self._one_class

    @cached_property
    def _labels(self) -> list[Any]:
        """The key of each column's probability."""
        return list(_named(np.arange(self._width), self.names) if self.names else map(str, range(self._width)))

    def _itself(self, key: str, values: Values) -> Columns:
        return {key: _plain(values[self.layer], self.names)}

    def _numbers(self, key: str, values: Values) -> Columns:
        return {key: self.encoding.decode(self.key, values[self.layer])} if self.encoding else self._itself(key, values)

    def _one_class(self, key: str, values: Values) -> Columns:
        value = values[self.layer]
        best, probabilities = self._likeliest(value)
        labels = self._labels if self.names else range(self._width)
        return {key: value.nest([labels[ids[0]] for ids in best]), f"{key}_probabilities": probabilities}

    def _several_classes(self, key: str, values: Values) -> Columns:
        value = values[self.layer]
        chosen = [_named(np.flatnonzero(row), self.names) for row in value.array >= 0.5]
        return {key: value.nest(chosen), f"{key}_probabilities": self._likeliest(value)[1]}

    def _likeliest(self, value: Ragged) -> tuple[list[list[int]], list[Any]]:
        """The best columns of each row, and nested as the value is, their probabilities by label."""
        best, chances = likeliest(value.array, self.top)
        label = self._labels.__getitem__
        rows = [dict(zip(map(label, ids), row, strict=True)) for ids, row in zip(best, chances, strict=True)]
        return best, value.nest(rows)

    def _aligned(self, key: str, values: Values) -> Columns:
        """The best path of a CTC model, without repeats and blanks."""
        value = values[self.layer]
        path, blank, starts = value.array.argmax(axis=1), value.array.shape[1] - 1, value.offsets[-1]
        is_new = np.diff(path, prepend=-1) != 0
        is_new[starts[starts < len(path)]] = True
        return {key: _plain(_only(Ragged(path, value.offsets), is_new & (path != blank)), self.names)}

    def _generated(self, key: str, values: Values) -> Columns:
        value = values[self.layer]
        return {key: _plain(_only(value, value.array != self.end_id), self.names)}

    def _ranked(self, key: str, values: Values) -> Columns:
        assert self.scores is not None
        results, scores = self._generated(key, values)[key], values[self.scores]
        return {
            key: [each[0] if each else [] for each in results],
            f"{key}_candidates": results,
            f"{key}_scores": scores.nest(shortest(scores.array[:, 0])),
        }


def _predicted_field(job: Job, layer: str) -> str | None:
    """The field that a cost or an evaluator compares an output with, or else the only target that fits it."""
    graph, node = job.graph, job.graph.layers[layer]
    judges = [each.layers for each in job.evaluators if each.layers.get("input") == layer and "label" in each.layers]
    for each in (node, *(graph.layers[roles["label"]] for roles in judges)):
        if field := field_of(graph, each):
            return field
    if job.encoding is None:
        return None
    costs = [name for name in graph.costs if node in graph.needed_by([graph.layers[name]])]
    judged = fields_of(graph, costs) if costs else graph.inputs
    sizes = (node.width, node.width - _is_judged_by(ops.CtcCost, graph, node))
    targets = [each for name, each in job.encoding.fields.items() if each.target and name in judged]
    fitting = [each for each in targets if graph.inputs[each.name].size in sizes]
    if len(fitting) > 1:  # a decoder is fed its own target again, shifted by a start mark
        fitting = [each for each in fitting if each.marks != "start"]
    return fitting[0].name if len(fitting) == 1 else None


def _origin(node: Node) -> Node:
    """The node that computed the rows that this one only moves."""
    while isinstance(node.op, ops.Exit | ops.FirstOrLast | ops.Flatten | ops.Regroup | ops.ClipGradient):
        node = next(each for each in node.inputs if each.type.kind != "steps")
    return node


def _is_judged_by(cost: type[ops.Op], graph: Graph, node: Node) -> bool:
    return any(isinstance(each.op, cost) and each.inputs[0] is node for each in graph.nodes)


def _only(value: Ragged, kept: Array) -> Ragged:
    """Sequences without some of their rows."""
    return Ragged.trusted(value.array[kept], [*value.offsets[:-1], offsets_of(kept)[value.offsets[-1]]])


def _require_finite(layer: str, value: Ragged) -> None:
    if (
        not isinstance(value.rows, Sparse)
        and value.rows.ndim == 2
        and not math.isfinite(np.vdot(value.rows, value.rows))
    ):
        broken = np.flatnonzero(~np.isfinite(value.rows).all(axis=1))
        if len(broken):
            sample = int(np.searchsorted(value.row_offsets(), broken[0], side="right")) - 1
            raise SampleError(sample, f"layer '{layer}' holds a NaN or an infinity")


def _plain(value: Ragged, names: Sequence[str] | None) -> list[Any]:
    if isinstance(value.rows, Sparse):
        return value.tolist()
    return value.nest(_named(value.rows, names) if value.rows.ndim == 1 else shortest(value.rows))


def _named(ids: Array, names: Sequence[str] | None) -> Any:
    """Nested lists of names. An id that has none, such as the -1 of an empty sequence, stays a number."""
    if names is None:
        return ids.tolist()
    if ids.ndim > 1:
        return [_named(row, names) for row in ids]
    return [names[id] if 0 <= id < len(names) else id for id in ids.tolist()]


def _by_sample(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, items, strict=True)) for items in zip(*columns.values(), strict=True)]
