"""Evaluators that show each batch rather than score it. They write to the `rgm` log, or to a file."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from rgm import ops
from rgm.graph.builder import Builder
from rgm.machine.results import Result
from rgm.ops.base import expect, expect_value
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.training.evaluators.classes import LabelSetError
from rgm.training.evaluators.metric import Metric, Nodes, predicted_class
from rgm.training.printing_frames import records

_log = logging.getLogger("rgm")


def _show(lines: Iterable[str]) -> None:
    _log.info("%s", "\n".join(lines))


def _best(scores: Array, count: int) -> str:
    return "".join(f"{place} : {scores[place]:g}, " for place in np.argsort(-scores, kind="stable")[:count])


class ValuePrinter(Metric):
    read = ("input",)

    def add(self, result: Result) -> None:
        name = self.layers["input"]
        _show(records(name, result.values[name]))


class GradientPrinter(Metric):
    def add(self, result: Result) -> None:
        name = self.layers["input"]
        if name in result.gradients:  # a test has no backward run
            _show(records(name, result.gradients[name], gradient=True))


class MaxIdPrinter(Metric):
    read = ("input",)

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        expect(nodes["input"].type, "dense")
        return {}

    def add(self, result: Result) -> None:
        name, count = self.layers["input"], self.options["num_results"]
        _show([f"layer={name} row max id vector:", *(_best(row, count) for row in result.values[name].array)])


class MaxFramePrinter(Metric):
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


class ErrorPrinter(Metric):
    read = tallies = ("errors",)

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


class TextPrinter(Metric):
    read = ("input", "id")
