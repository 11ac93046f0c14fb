"""The base classes of metrics, and the helpers that several kinds share."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Self

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.errors import DataError, SampleError
from rgm.graph.nodes import Node
from rgm.ops.base import expect
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array
from rgm.readers.fitted_state import UNKNOWN
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator

Nodes = Mapping[str, Node]
THRESHOLD = 0.5


def derived_name(evaluator: Evaluator, role: str) -> str:
    """The name of a layer that a metric adds to the graph. Checkpoints store it.

    It is a hash of what the evaluator reads, since two evaluators may have one name.
    """
    identity = json.dumps([evaluator.kind, dict(evaluator.layers), dict(evaluator.options)], sort_keys=True)
    return f"#{role}-{zlib.crc32(identity.encode()):08x}"


def layers_read(evaluator: Evaluator, layers: Nodes) -> dict[str, str]:
    """The name of the layer in each of an evaluator's roles.

    A decoder with a label has both ids and errors, and a sum over it reads the errors.
    """
    name, at, groups = evaluator.layers["input"].partition("@")
    errors = f"{name}.error{at}{groups}"
    is_summed = evaluator.kind in ("sum", "column_sum") and errors in layers
    return {**evaluator.layers, "input": errors} if is_summed else dict(evaluator.layers)


class Metric:
    """The running state of one evaluator. It is an array of sums, so batches and ranks merge by adding.

    A role is the part that a layer plays for the evaluator, such as `input`, `label` or `weight`.

    Args:
        evaluator: The evaluator, as the config states it.
        layers: The model's layers, by name.
        names: The words that the label's ids stand for, where the model has readers.

    Attributes:
        unknown: The id of `<unk>` among those, or None. It is never predicted, so such a label is a miss.
        layers: The name of the layer in each role, derived ones included.
        nodes: The node in each role that the config states.
        read: The roles whose rows `add` needs.
        summed: The roles of which `add` needs only the total.
        derived: The roles whose layers `prepare` adds to the graph.
        size: The number of sums.
        in_training: Whether it runs on training batches too.
        is_printer: Whether it shows each batch, and so needs all ranks' results together.
        lower_is_better: The direction of its main figure.
    """

    read: ClassVar[tuple[str, ...]] = ()
    summed: ClassVar[tuple[str, ...]] = ()
    derived: ClassVar[tuple[str, ...]] = ()
    size: ClassVar[int] = 0
    in_training: ClassVar[bool] = True
    is_printer: ClassVar[bool] = False
    lower_is_better: ClassVar[bool] = False

    def __init__(self, evaluator: Evaluator, layers: Nodes, names: Sequence[str] = ()) -> None:
        self.name, self.options = evaluator.name, evaluator.options
        self.names, self.unknown = names, unknown_id(names)
        self.layers = layers_read(evaluator, layers)
        self.nodes = {role: layers[name] for role, name in self.layers.items()}
        self.layers |= {role: derived_name(evaluator, role) for role in self.derived}
        self.sums: Array = np.zeros(self.size)

    def prepare(self, builder: Builder) -> Nodes:
        """Check the types of `nodes`, and build the node of each `derived` role."""
        return {}

    def add(self, result: Result) -> None:
        """Accumulate the result of one batch."""
        raise NotImplementedError

    def whole_pass(self) -> AbstractContextManager[object]:
        """A context around the batches of a pass. A file that they write replaces another only if it ends well."""
        return nullcontext()

    def logged(self) -> dict[str, float]:
        """The figures that the training log shows, by name."""
        return {}

    def report(self) -> dict[str, float]:
        """All figures, by name. They include the logged ones."""
        return self.logged()

    def is_loss(self, figure: str) -> bool:
        """Whether lower is better for one of the reported figures. An error rate also reports an accuracy."""
        return self.lower_is_better and (figure == self.name or figure != "accuracy")

    def merge(self, other: Self) -> None:
        """Add the state of another metric of the same evaluator."""
        self.sums += other.sums

    def clear(self) -> None:
        self.sums.fill(0)

    def state(self) -> list[Any]:
        """The state as lists of numbers, which `restore` takes."""
        return list(self.sums.tolist())

    def restore(self, state: list[Any]) -> None:
        self.sums[:] = np.array(state, np.float64).reshape(self.sums.shape)

    def aligned(self, result: Result, *roles: str) -> list[Ragged]:
        """The values in some roles. Raises `SampleError` unless each sample has equally many rows in all."""
        values = [result.values[self.layers[role]] for role in roles]
        for role, other in zip(roles[1:], values[1:], strict=True):
            ours, theirs = values[0].row_offsets(), other.row_offsets()
            if len(unequal := np.flatnonzero(ours != theirs)):
                sample = int(unequal[0]) - 1
                found = f"{np.diff(ours)[sample]} rows of input, but {np.diff(theirs)[sample]} of {role}"
                raise SampleError(sample, f"evaluator '{self.name}' has {found} ('{self.layers[role]}')")
        return values

    def weights(self, result: Result, like: str) -> Array:
        """The weight of each row in the role `like`, [n_rows]. It is 1 unless the evaluator has a weight layer."""
        if "weight" not in self.layers:
            return np.ones(len(result.values[self.layers[like]].rows))
        return self.aligned(result, like, "weight")[1].array[:, 0].astype(np.float64)

    def unmatched(self, labels: Array) -> Array:
        """Labels in which `<unk>` is replaced by an id that no prediction equals."""
        return labels if self.unknown is None else np.where(labels == self.unknown, np.int32(-2), labels)

    def require_below(self, labels: Array, limit: int) -> None:
        """Raise a `DataError` if any label is `limit` or more."""
        if labels.max(initial=-1) >= limit:
            raise DataError(f"evaluator '{self.name}' knows {limit} classes, but meets the id {labels.max()}")


class Mean(Metric):
    """A weighted mean. Its two sums are the numerator and the denominator."""

    size = 2

    @property
    def mean(self) -> float:
        return ratio(*self.sums)

    def logged(self) -> dict[str, float]:
        return {self.name: self.mean}


def ratio(part: float, whole: float, otherwise: float = math.nan) -> float:
    """`part / whole`, or `otherwise` if the whole is 0. A score that does not exist is NaN."""
    return float(part / whole) if whole else otherwise


def f1_score(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall, 0.0)


def unknown_id(names: Sequence[str]) -> int | None:
    """The id of `<unk>` in a vocabulary, or None if it has none."""
    return names.index(UNKNOWN) if UNKNOWN in names else None


def best_class(output: Array, unknown: int | None) -> Array:
    """The predicted id of each row of scores: the first of its best columns, other than `unknown`. Ids are kept."""
    if output.ndim == 1:
        return output
    best = output.argmax(axis=1)
    if unknown is not None and output.shape[1] > 1 and len(rows := np.flatnonzero(best == unknown)):
        others = np.delete(output[rows], unknown, axis=1).argmax(axis=1)
        best[rows] = others + (others >= unknown)
    return np.asarray(best)


def applying_classes(scores: Array, unknown: int | None, threshold: float = THRESHOLD) -> Array:
    """The predicted set of each row of scores, as a mask of the columns that reach the threshold, but not `unknown`."""
    applies = scores >= threshold
    if unknown is not None:
        applies[:, unknown] = False
    return applies


def predicted_class(builder: Builder, scores: Node, threshold: float = THRESHOLD) -> Node:
    """The predicted id of each row: the argmax, or for one column whether it is above the threshold.

    A layer of ids is returned as it is.
    """
    if scores.type.kind == "ids":
        return scores
    expect(scores.type, "dense")
    if scores.width == 1:
        scores = builder.add(ops.Concat(), builder.add(ops.Affine(0.0, threshold), scores), scores)
    return builder.add(ops.MaxId(), scores)


def class_count(scores: Node) -> int:
    """The number of classes among which `predicted_class` chooses."""
    return max(scores.width, 2) if scores.type.kind == "dense" else scores.width


def expect_label_sets(nodes: Nodes) -> None:
    """Raise a `ConfigError` unless the input is dense scores and the label is multi-hot rows of that width."""
    scores, label = nodes["input"].type, nodes["label"].type
    expect(scores, "dense")
    expect(label, "sparse" if label.kind == "sparse" else "dense", scores.width, "a label of several classes")


def label_pairs(labels: Ragged) -> tuple[Array, Array]:
    """The row and the class of each positive label, as two int64 arrays, from ids, sparse rows or multi-hot rows."""
    if isinstance(labels.rows, Sparse):
        rows = np.repeat(np.arange(len(labels.rows)), np.diff(labels.rows.offsets))
        applies = labels.rows.values > THRESHOLD
        return rows[applies], labels.rows.ids[applies].astype(np.int64)
    if labels.rows.ndim == 1:
        rows = np.flatnonzero(labels.rows >= 0)
        return rows, labels.rows[rows].astype(np.int64)
    rows, classes = np.nonzero(labels.rows > THRESHOLD)
    return np.ascontiguousarray(rows), np.ascontiguousarray(classes)
