"""Evaluators that show each batch rather than score it. They write to the `rgm` log, or to a file."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.debug.printing import matrix_lines
from rgm.errors import DataError, SampleError
from rgm.graph.nodes import Graph
from rgm.metrics.classes import LabelSetError
from rgm.metrics.metric import Metric, Nodes, predicted_class
from rgm.metrics.result_file import format_results
from rgm.ops.base import expect, expect_value
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator

_log = logging.getLogger("rgm")


def _show(lines: Iterable[str]) -> None:
    _log.info("%s", "\n".join(lines))


def _best(scores: Array, count: int) -> str:
    return "".join(f"{place} : {scores[place]:g}, " for place in np.argsort(-scores, kind="stable")[:count])


class _Printer(Metric):
    is_printer = True


class ValuePrinter(_Printer):
    read = ("input",)

    def add(self, result: Result) -> None:
        name = self.layers["input"]
        _show(matrix_lines(name, result.values[name]))


class GradientPrinter(_Printer):
    def add(self, result: Result) -> None:
        name = self.layers["input"]
        if name in result.gradients:  # a test has no backward run
            _show(matrix_lines(name, result.gradients[name], gradient=True))


class MaxIdPrinter(_Printer):
    read = ("input",)

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        expect(nodes["input"].type, "dense")
        return {}

    def add(self, result: Result) -> None:
        name, count = self.layers["input"], self.options["num_results"]
        _show([f"layer={name} row max id vector:", *(_best(row, count) for row in result.values[name].array)])


class MaxFramePrinter(_Printer):
    read = ("input",)

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        given = nodes["input"].type
        expect(given, "dense", 1)
        expect_value(given, 0 if given.scope.chain else 1)
        return {}

    def add(self, result: Result) -> None:
        name, count = self.layers["input"], self.options["num_results"]
        scores = result.values[name]
        sequences = (scores.array[start:stop, 0] for start, stop in pairwise(scores.row_offsets()))
        lines = (f"{_best(each, count)}total {len(each)} frames" for each in sequences)
        _show([f"layer={name} sequence max frames:", *lines])


class ErrorPrinter(_Printer):
    read = derived = ("errors",)

    @classmethod
    def choose(cls, nodes: Nodes) -> type[Metric]:
        return cls if nodes["label"].type.kind == "ids" else LabelSetErrorPrinter

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        predicted = predicted_class(builder, nodes["input"], options["threshold"])
        return {"errors": builder.add(ops.Mismatch(), predicted, nodes["label"])}

    def add(self, result: Result) -> None:
        errors = result.values[self.layers["errors"]]
        _show_errors(self.name, errors.array[:, 0], errors)


class LabelSetErrorPrinter(LabelSetError):
    is_printer = True

    def add(self, result: Result) -> None:
        predicted, true, _ = self.decisions(result)
        _show_errors(self.name, (predicted != true).mean(axis=1), result.values[self.layers["input"]])

    def logged(self) -> dict[str, float]:
        return {}

    def report(self) -> dict[str, float]:
        return {}


def _show_errors(name: str, errors: Array, like: Ragged) -> None:
    lines = [f"Printer={name} Classification Error:", *(f"{error:g} " for error in errors)]
    if like.depth:
        lines += [f"Printer={name} sequence pos vector:", f"[{' '.join(map(str, like.row_offsets()))} ]"]
    _show(lines)


class TextPrinter(_Printer):
    """The first batch replaces the result file, and later ones are added to it."""

    read = ("input", "scores", "id")

    def __init__(self, evaluator: Evaluator, graph: Graph) -> None:
        super().__init__(evaluator, graph)
        self._mode = "w"

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        expect(nodes["input"].type, "ids")
        if "id" in nodes:
            expect(nodes["id"].type, "ids", role="id_input")
        return {}

    @cached_property
    def _words(self) -> list[str] | None:
        if "dict_file" not in self.options:
            return None
        # Bytes pass through to the result unchanged, whatever their encoding.
        with open(self.options["dict_file"], encoding="utf-8-sig", errors="surrogateescape") as file:
            return [line.removesuffix("\n") for line in file]

    def add(self, result: Result) -> None:
        ids, scores, labels = (result.values.get(self.layers.get(role, "")) for role in self.read)
        assert ids is not None
        if self._words is not None and ids.array.max(initial=-1) >= len(self._words):
            path, count = self.options["dict_file"], len(self._words)
            raise DataError(f"{path} has {count} lines, so it has no word for the id {ids.array.max()}")
        numbers = None if labels is None else _first_of_each(labels)
        text = format_results(ids, scores, numbers, self._words, self.options["delimited"])
        with open(self.options["result_file"], self._mode, encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
        self._mode = "a"


def _first_of_each(ids: Ragged) -> list[int]:
    starts = ids.row_offsets()
    if len(empty := np.flatnonzero(np.diff(starts) == 0)):
        raise SampleError(int(empty[0]), "id_input is empty")
    return list(ids.array[starts[:-1]].tolist())
