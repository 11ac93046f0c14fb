"""What every evaluator is: some nodes in the graph, and a state that adds up over batches."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.errors import DataError, SampleError
from rgm.graph.nodes import Graph, Node
from rgm.ops.base import expect
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator

Nodes = Mapping[str, Node]
THRESHOLD = 0.5


def derived_name(evaluator: Evaluator, role: str) -> str:
    """Checkpoints store these names. Evaluators may share a name, so it is what they read that tells them apart."""
    identity = json.dumps([evaluator.kind, dict(evaluator.layers), dict(evaluator.options)], sort_keys=True)
    return f"#{role}-{zlib.crc32(identity.encode()):08x}"


def layers_read(evaluator: Evaluator, layers: Nodes) -> dict[str, str]:
    """By role. A decoder that knows its label has two faces, ids and errors, and it is the errors that are summed."""
    name, at, groups = evaluator.layers["input"].partition("@")
    errors = f"{name}.error{at}{groups}"
    is_summed = evaluator.kind in ("sum", "column_sum") and errors in layers
    return {**evaluator.layers, **({"input": errors} if is_summed else {})}


class Metric:
    """Its state is a vector of sums, so that batches, periods and processes merge by adding."""

    read: ClassVar[tuple[str, ...]] = ()  # the roles of which it needs the rows
    summed: ClassVar[tuple[str, ...]] = ()  # those of which the machine's sum will do
    derived: ClassVar[tuple[str, ...]] = ()  # those that `prepare` adds
    size: ClassVar[int] = 0
    in_training: ClassVar[bool] = True
    is_printer: ClassVar[bool] = False
    lower_is_better: ClassVar[bool] = False

    def __init__(self, evaluator: Evaluator, graph: Graph) -> None:
        self.name, self.options, self.graph = evaluator.name, evaluator.options, graph
        self.layers = layers_read(evaluator, graph.layers)
        self.layers |= {role: derived_name(evaluator, role) for role in self.derived}
        self.sums: Array = np.zeros(self.size)

    @classmethod
    def choose(cls, nodes: Nodes) -> type[Metric]:
        """The class that serves inputs of these types."""
        return cls

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        """Check the inputs' types, and build the `derived`."""
        return {}

    def add(self, result: Result) -> None:
        raise NotImplementedError

    def logged(self) -> dict[str, float]:
        """The figures of a log line."""
        return {}

    def report(self) -> dict[str, float]:
        return self.logged()

    def is_loss(self, figure: str) -> bool:
        """Whether lower is better for one of the reported figures. An error rate also reports an accuracy."""
        return self.lower_is_better and (figure == self.name or figure != "accuracy")

    def merge(self, other: Self) -> None:
        self.sums += other.sums

    def clear(self) -> None:
        self.sums.fill(0)

    def state(self) -> list[Any]:
        return list(self.sums.tolist())

    def restore(self, state: list[Any]) -> None:
        self.sums[:] = state

    def aligned(self, result: Result, *roles: str) -> list[Ragged]:
        """The values in these roles, which must have equally many rows in each sample."""
        first, *others = values = [result.values[self.layers[role]] for role in roles]
        for role, other in zip(roles[1:], others, strict=True):
            ours, theirs = first.row_offsets(), other.row_offsets()
            if len(unequal := np.flatnonzero(ours != theirs)):
                sample = int(unequal[0]) - 1
                found = f"{np.diff(ours)[sample]} rows of input, but {np.diff(theirs)[sample]} of {role}"
                raise SampleError(sample, f"evaluator '{self.name}' has {found} ('{self.layers[role]}')")
        return values

    def weights(self, result: Result, like: str) -> Array:
        """A weight for each row of a role: 1, unless the evaluator was given a layer of weights."""
        if "weight" not in self.layers:
            return np.ones(len(result.values[self.layers[like]].rows))
        return self.aligned(result, like, "weight")[1].array[:, 0].astype(np.float64)

    def require_below(self, labels: Array, limit: int) -> None:
        if labels.max(initial=-1) >= limit:
            raise DataError(f"evaluator '{self.name}' knows {limit} classes, but meets the id {labels.max()}")


def ratio(part: float, whole: float, otherwise: float = 0.0) -> float:
    return float(part / whole) if whole else otherwise


def f1_score(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall)


def predicted_class(builder: Builder, scores: Node, threshold: float = THRESHOLD) -> Node:
    """Ids as they are, the best column, or whether a lone column is above the threshold."""
    if scores.type.kind == "ids":
        return scores
    expect(scores.type, "dense")
    if scores.width == 1:
        scores = builder.add(ops.Concat(), builder.add(ops.Affine(0.0, threshold), scores), scores)
    return builder.add(ops.MaxId(), scores)


def expect_label_sets(nodes: Nodes) -> None:
    """Scores for each class, and a label that says of each class whether it applies."""
    scores, label = nodes["input"].type, nodes["label"].type
    expect(scores, "dense")
    expect(label, "sparse" if label.kind == "sparse" else "dense", scores.width, "a label of several classes")


def label_pairs(labels: Ragged) -> tuple[Array, Array]:
    """The row and the class of each label that applies, from ids, sparse rows or rows of 0 and 1."""
    if isinstance(labels.rows, Sparse):
        rows = np.repeat(np.arange(len(labels.rows)), np.diff(labels.rows.offsets))
        applies = labels.rows.values > THRESHOLD
        return rows[applies], labels.rows.ids[applies].astype(np.int64)
    if labels.rows.ndim == 1:
        rows = np.flatnonzero(labels.rows >= 0)
        return rows, labels.rows[rows].astype(np.int64)
    rows, classes = np.nonzero(labels.rows > THRESHOLD)
    return np.ascontiguousarray(rows), np.ascontiguousarray(classes)
