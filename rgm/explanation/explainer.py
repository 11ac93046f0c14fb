"""`Explainer`, which computes the attributions of a model's output for the samples of some data."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError, suggest
from rgm.explanation.gates import CHOICE, OUTPUT, with_gates
from rgm.explanation.integration import Integral, integrate
from rgm.explanation.places import Position, columns_of, places_of, positions_of, texts_of
from rgm.explanation.result import Explanation, Part
from rgm.inference.decoding import Decoder
from rgm.inference.inputs import Data, open_source
from rgm.machine import RecurrentGradientMachine
from rgm.metrics.metric import unknown_id
from rgm.metrics.targets import targets_of
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Batching, Source
from rgm.readers.spelling import all_canonical
from rgm.spec.job import Job

ACCURACY = 0.02  # the share of the change by which attributions may miss it before that is warned of

log = logging.getLogger("rgm")


class Explainer:
    """Explains one of a model's outputs.

    Args:
        job: The model's job.
        machine: The model's machine.
        target: The output, by its key in a prediction. By default the first.
        label: The class to explain, or the column of an output that has no classes. By default the positive one of two
            classes, and else each sample's likeliest.
    """

    def __init__(self, job: Job, machine: RecurrentGradientMachine, target: str | None, label: Any) -> None:
        outputs = Decoder(job).outputs
        self._job, self._machine, self._name = job, machine, target or next(iter(outputs))
        if self._name not in outputs:
            raise ConfigError(f"the model has no output '{target}'. {suggest(self._name, outputs)}")
        self._output = outputs[self._name]
        self._has_classes = self._output.decoding not in ("numbers", "rows")
        kind = job.graph.layers[self._output.layer].type
        if kind.kind != "dense" or kind.scope.chain or self._output.decoding == "ctc":
            raise ConfigError(f"'{self._name}' is a path or a generated sequence, and only numbers can be explained")
        self._gated, self._column = with_gates(job.graph, self._output.layer), self._column_of(label)
        self._gated_machine = RecurrentGradientMachine(
            self._gated.graph, machine.parameters, threads=machine.threads, memory_budget=machine.memory_budget
        )
        for field, layer in self._gated.ungated.items():
            log.warning(
                f"What layer '{layer}' makes of the ids in '{field}' is not explained: the baseline has it too."
            )

    def one(self, data: Data, id: Any) -> Explanation:
        """Explain the sample that has this id. With None, the data must have only one."""
        source = self._open(data)
        number, batch = _find(source, id)
        integral, column = self._integrate(batch)
        found: dict[tuple[str, Position], Part] = {}  # two fields may read one column, each in its own way
        for name, by_column in self._by_column(batch, integral):
            texts, positions = texts_of(self._job, source, number, batch, name), positions_of(batch.fields[name])
            for at, (own, attributions) in enumerate(by_column.items()):
                for position, said, attribution in zip(positions, texts, attributions.tolist(), strict=True):
                    part = found.get((own, position), Part(own, position, said[at], 0.0))
                    found[own, position] = part._replace(attribution=part.attribution + attribution)
        label = self._output.labels[column] if self._has_classes else None
        name, places = batch.names(number)[0], places_of(self._job, source, number)
        return Explanation(name, self._name, label, integral.end, integral.start, list(found.values()), places)

    def fields(self, data: Data, max_samples: int) -> dict[str, float]:
        """By field, from the largest: the mean size of its attribution, over samples from all parts of the data."""
        source, totals, count = self._open(data), Counter[str](), 0
        for batch in _evenly_spaced(source, max_samples):
            moves = Counter[str]()
            for _, by_column in self._by_column(batch, self._integrate(batch)[0]):
                moves.update({name: float(each.sum()) for name, each in by_column.items()})
            totals.update({name: abs(move) for name, move in moves.items()})
            count += 1
        if not count:
            raise DataError("the data has no samples")
        return {name: total / count for name, total in totals.most_common()}

    def _by_column(self, batch: Batch, integral: Integral) -> Iterator[tuple[str, dict[str, Array]]]:
        """Each field, with the attribution of each of its rows by the column of the user's data."""
        rest = integral.parts
        for name in self._gated.gates:
            columns = columns_of(self._job, name)
            own, rest = np.split(rest, [len(batch.fields[name].rows) * len(columns)])
            rows = own.reshape(-1, len(columns))
            yield name, {column: rows[:, np.equal(columns, column)].sum(axis=1) for column in dict.fromkeys(columns)}

    def _open(self, data: Data) -> Source:
        return open_source(self._job, data, list(self._gated.gates), keep_order=True)

    def _column_of(self, label: Any) -> int | None:
        """The column to explain, or None for each sample's likeliest."""
        labels = self._output.labels
        if label is None:
            if not self._has_classes:
                return 0
            positives = (each.positive for each in targets_of(self._job) if each.head.layer == self._output.layer)
            return next(positives, None)
        spelt = [_spelling(each) for each in labels]
        if _spelling(label) not in spelt:
            raise ConfigError(f"'{self._name}' has no label '{label}'. {suggest(str(label), list(map(str, labels)))}")
        return labels.index(label) if label in labels else spelt.index(_spelling(label))

    def _integrate(self, batch: Batch) -> tuple[Integral, int]:
        """The attributions for a batch of one sample, and the column that they are for."""
        with batch.located():
            rows = self._machine.forward(batch.fields, [self._output.layer]).values[self._output.layer].array
        if not len(rows):
            raise DataError(f"{batch.origin(0)}: the sample has no steps, so there is no prediction to explain")
        if self._output.names and (unknown := unknown_id(self._output.names)) is not None:
            rows[:, unknown] = -np.inf
        column = int(rows[-1].argmax()) if self._column is None else self._column
        choice = np.eye(1, rows.shape[1], column, np.float32)
        integral = integrate(
            lambda points: self._probe(batch, choice, points), lambda each: self._decoded(each, choice)
        )
        change, total = integral.end - integral.start, integral.parts.sum()
        if abs(total - change) > ACCURACY * abs(change) + 1e-4 * abs(integral.end):
            log.warning(f"{batch.origin(0)}: the attributions add up to {total:.3g}, but the change is {change:.3g}.")
        return integral, column

    def _probe(self, batch: Batch, choice: Array, points: Array) -> tuple[Array, Array]:
        """The output, and its slope for each gate, with all gates at each of some points."""
        copies, gates = np.zeros(len(points), np.int64), self._gated.gates
        fading = {name: self._fading(name, len(batch.fields[name].rows)) for name in gates}
        fields = {name: batch.fields[name].take(copies) for name in gates} | {CHOICE: Ragged(choice[copies])}
        for name, gate in gates.items():
            opened = np.vstack([np.where(fading[name], point, 1) for point in points])
            fields[gate] = Ragged(opened, fields[name].offsets)
        result = self._gated_machine.backward(fields, [OUTPUT], gradients=gates.values(), training=False)
        slopes = []
        for name, gate in gates.items():
            rows = np.zeros_like(fields[gate].array) if (found := result.gradients[gate]) is None else found.array
            slopes.append(rows.reshape(len(points), fading[name].size) * fading[name].ravel())
        return result.values[OUTPUT].array[:, 0].astype(float), np.hstack(slopes).astype(float)

    def _fading(self, name: str, n_rows: int) -> Array:
        """Which of a field's gates fade, [n_rows, n_gates]. Every sample's first gap in time is 0, so that stays."""
        gate = self._gated.graph.inputs[self._gated.gates[name]]
        fading = np.ones((n_rows, gate.size), bool)
        field = self._job.encoding.fields.get(name) if self._job.encoding else None
        if field and field.kind == "time" and gate.depth and not field.target:
            fading[:1, 0] = False
        return fading

    def _decoded(self, outputs: Array, choice: Array) -> Array:
        """Some values of the chosen column, in the data's own unit."""
        if self._output.decoding != "numbers":
            return outputs
        rows = self._output.columns("", {self._output.layer: Ragged.trusted(outputs[:, None] * choice)})[""]
        return np.reshape(rows, (len(outputs), -1))[:, choice.argmax()]


def _evenly_spaced(source: Source, most: int) -> Iterator[Batch]:
    """At most `most` samples, each as a batch, from the whole source. Of one of unknown length, they are the first."""
    total = source.sample_count or most
    count = min(total, most)
    chosen = {at * total // count for at in range(count)}
    batches = islice(source.batches(Batching(1)), max(chosen) + 1)
    return (batch for number, batch in enumerate(batches) if number in chosen)


def _spelling(name: Any) -> str:
    """An id or a label as the readers compare it."""
    return all_canonical([str(name)])[0]


def _find(source: Source, id: Any) -> tuple[int, Batch]:
    """The number of the sample that has an id, and a batch of that alone."""
    samples = enumerate(source.batches(Batching(1)))
    named = ((at, batch) for at, batch in samples if _spelling(batch.names(at)[0]) == _spelling(id))
    found = list(islice(samples if id is None else named, 2))
    if not found:
        raise DataError("the data has no samples" if id is None else f"the data has no sample with the id '{id}'")
    if len(found) > 1 and id is None:
        raise DataError("the data has several samples, so say which to explain by its id")
    if len(found) > 1:
        raise DataError(f"the data has several samples with the id '{id}'. Give the one to explain alone.")
    return found[0]
