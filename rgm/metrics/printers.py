"""Evaluators that show each batch rather than score it. They write to the `rgm` log, or to a file."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.debug.printing import matrix_lines
from rgm.errors import DataError, SampleError
from rgm.files import replacing
from rgm.metrics.classes import LabelSetMetric
from rgm.metrics.metric import Metric, Nodes, predicted_class
from rgm.metrics.result_file import format_results
from rgm.ops.base import expect, expect_value
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime.results import Result


def _log_lines(lines: Iterable[str]) -> None:
    logging.getLogger("rgm").info("%s", "\n".join(lines))


def _top_scores(scores: Array, count: int) -> str:
    return "".join(f"{place} : {scores[place]:g}, " for place in np.argsort(-scores, kind="stable")[:count])


class _BatchPrinter(Metric):
    """An evaluator that shows each batch, and reports no figure."""

    is_printer = True


class ValuePrinter(_BatchPrinter):
    """Logs a layer's values."""

    read = ("input",)

    def add(self, result: Result) -> None:
        name = self.layers["input"]
        _log_lines(matrix_lines(name, result.values[name]))


class GradientPrinter(_BatchPrinter):
    """Logs a layer's gradient, in batches that have a backward pass."""

    def add(self, result: Result) -> None:
        name = self.layers["input"]
        if name in result.gradients:
            _log_lines(matrix_lines(name, result.gradients[name], gradient=True))


class MaxIdPrinter(_BatchPrinter):
    """Logs the best columns of each row, with their scores."""

    read = ("input",)

    def prepare(self, builder: Builder) -> Nodes:
        expect(self.nodes["input"].type, "dense")
        return {}

    def add(self, result: Result) -> None:
        name, count = self.layers["input"], self.options["num_results"]
        _log_lines(
            [f"layer={name} row max id vector:", *(_top_scores(row, count) for row in result.values[name].array)]
        )


class MaxFramePrinter(_BatchPrinter):
    """Logs the best steps of each sequence of single scores."""

    read = ("input",)

    def prepare(self, builder: Builder) -> Nodes:
        given = self.nodes["input"].type
        expect(given, "dense", 1)
        expect_value(given, 0 if given.scope.chain else 1)
        return {}

    def add(self, result: Result) -> None:
        name, count = self.layers["input"], self.options["num_results"]
        scores = result.values[name]
        sequences = (scores.array[start:stop, 0] for start, stop in pairwise(scores.row_offsets()))
        lines = (f"{_top_scores(each, count)}total {len(each)} frames" for each in sequences)
        _log_lines([f"layer={name} sequence max frames:", *lines])


class ErrorPrinter(_BatchPrinter):
    """Logs whether each row is misclassified."""

    read = derived = ("errors",)

    def prepare(self, builder: Builder) -> Nodes:
        predicted = predicted_class(builder, self.nodes["input"], self.options["threshold"])
        return {"errors": builder.add(ops.Mismatch(), predicted, self.nodes["label"])}

    def add(self, result: Result) -> None:
        errors = result.values[self.layers["errors"]]
        _log_errors(self.name, errors.array[:, 0], errors)


class LabelSetErrorPrinter(LabelSetMetric, _BatchPrinter):
    """Logs the share of wrong decisions in each row, where a row has a set of labels."""

    size = 6  # always zeros, but checkpoints hold them

    def add(self, result: Result) -> None:
        predicted, true, _ = self.decisions(result)
        _log_errors(self.name, (predicted != true).mean(axis=1), result.values[self.layers["input"]])


def _log_errors(name: str, errors: Array, like: Ragged) -> None:
    lines = [f"Printer={name} Classification Error:", *(f"{error:g} " for error in errors)]
    if like.depth:
        lines += [f"Printer={name} sequence pos vector:", f"[{' '.join(map(str, like.row_offsets()))} ]"]
    _log_lines(lines)


class TextPrinter(_BatchPrinter):
    """Writes ids, or their words, to a result file. The first pass replaces the file, and later ones append."""

    read = ("input", "scores", "id")
    _file: Path | None = None  # where the next batch goes, once there has been one
    _pass: ExitStack

    @contextmanager
    def whole_pass(self) -> Iterator[None]:
        with ExitStack() as self._pass:
            yield
        if self._file:  # the temporary file has become the result file
            self._file = Path(self.options["result_file"])

    def prepare(self, builder: Builder) -> Nodes:
        expect(self.nodes["input"].type, "ids")
        if "id" in self.nodes:
            expect(self.nodes["id"].type, "ids", role="id_input")
        return {}

    @cached_property
    def _words(self) -> list[str] | None:
        if "dict_file" not in self.options:
            return None
        # Bytes pass through to the result unchanged, whatever their encoding.
        with open(self.options["dict_file"], encoding="utf-8-sig", errors="surrogateescape") as file:
            words = [line.removesuffix("\n") for line in file]
        if any("\0" in word for word in words):
            raise DataError(f"{self.options['dict_file']} holds a NUL, as UTF-16 does. Save it as UTF-8.")
        return words

    def add(self, result: Result) -> None:
        ids, scores, labels = (result.values.get(self.layers.get(role, "")) for role in self.read)
        assert ids is not None
        if self._words is not None and ids.array.max(initial=-1) >= len(self._words):
            path, count = self.options["dict_file"], len(self._words)
            raise DataError(f"{path} has {count} lines, so it has no word for the id {ids.array.max()}")
        numbers = None if labels is None else _first_of_each(labels)
        text = format_results(ids, scores, numbers, self._words, self.options["delimited"])
        if self._file is None:
            self._file = self._pass.enter_context(replacing(Path(self.options["result_file"])))
        with self._file.open("ab") as stream:
            stream.write(text.encode(errors="surrogateescape"))


def _first_of_each(ids: Ragged) -> list[int]:
    """The first id of each sample."""
    starts = ids.row_offsets()
    if len(empty := np.flatnonzero(np.diff(starts) == 0)):
        raise SampleError(int(empty[0]), "id_input is empty")
    return list(ids.array[starts[:-1]].tolist())
