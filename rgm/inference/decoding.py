"""From a model's outputs to one record for each sample, in the user's own terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np

from rgm.errors import SampleError
from rgm.inference.digits import likeliest, shortest
from rgm.metrics.metric import applying_classes, unknown_id
from rgm.metrics.sequences import collapse_ctc, keep_rows
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array
from rgm.spec.heads import Head
from rgm.spec.job import Job
from rgm.spec.options import as_names

MANY_LABELS, LIKELIEST = 100, 10  # of more labels than the first, only the likeliest get their probabilities written
Record = dict[str, Any]
Values = Mapping[str, Ragged]


@dataclass(slots=True)
class Probabilities:
    """A column of each row's probabilities by label. It stays in arrays, since JSON can be written without any dict.

    Args:
        labels: The label of each id.
        ids: Each row's likeliest ids, [n_rows, n_listed].
        chances: Their probabilities, in the same shape.
        nesting: A value whose rows are nested as these are.
    """

    labels: Sequence[Any]
    ids: Array
    chances: Array
    nesting: Ragged

    def __iter__(self) -> Iterator[Any]:
        """An item for each sample: a dict, or nested lists of them."""
        # A list for each row would keep the garbage collector busy.
        pairs = zip(map(self.labels.__getitem__, self.ids.ravel().tolist()), self.chances.ravel().tolist(), strict=True)
        count, listed = self.ids.shape
        rows = [dict(pairs)] if count == 1 else list(map(dict, map(islice, repeat(pairs, count), repeat(listed))))
        return iter(self.nesting.nest(rows))


Decoded = dict[str, Any]  # by key, a column with an item for each sample: a list, or `Probabilities`


class Decoder:
    """Turns a batch's outputs into one record for each sample, as the model's heads say.

    A record holds the sample's `id`; each output, under the name of the field that it predicts or else its own;
    `NAME_probabilities` for a classifier, likeliest first; `NAME_candidates` and `NAME_scores` for a beam; and under
    `layers` any others that were asked for.

    Args:
        job: The model's job.
        layers: Other layers whose values each record should hold.
        top: How many of the likeliest labels get their probabilities written. By default all, or 10 of more than 100.
        last: Whether to give only each sample's last step. A sample with none then has None.

    Attributes:
        layers: The layers whose values `records` needs.
        fields: The inputs that those depend on.
        outputs: The decoder of each output, by its key in a record.
        extra: The other layers, each with the names of its ids if it has any.
    """

    def __init__(self, job: Job, layers: Sequence[str] = (), top: int | None = None, last: bool = False) -> None:
        heads = [job.heads[layer] for layer in job.graph.outputs]
        scores = [head.scores for head in heads if head.scores]
        self.graph, self.last = job.graph, last
        self.layers = as_names([*job.graph.outputs, *scores, *layers])
        self.fields = job.graph.inputs_needed_by(self.layers)
        self.extra = {layer: job.names(layer) for layer in layers}
        self.outputs: dict[str, HeadDecoder] = {}
        taken = ("id", "layers", *(["cutoff"] if job.encoding and job.encoding.format.cutoff else []))
        for head in heads:
            is_free = head.field not in (*taken, *self.outputs)
            self.outputs[head.field if head.field and is_free else head.layer] = HeadDecoder(job, head, top)
        self._steps = {name: job.graph.layers[name].type.levels for name in self.layers}
        for head in heads:
            if head.decoding in ("ctc", "generated"):  # the innermost levels are the prediction, and not steps
                self._steps[head.layer] -= 2 if head.scores else 1
            if head.scores:
                self._steps[head.scores] = self._steps[head.layer]

    def levels(self, layer: str) -> int:
        """How many levels of steps enclose a layer's predictions in a record."""
        return 0 if self.last else self._steps[layer]

    @property
    def step_levels(self) -> int:
        """The levels of steps that all outputs have."""
        return min(map(self.levels, [*(each.layer for each in self.outputs.values()), *self.extra]), default=0)

    def records(self, ids: Iterable[Any], values: Values) -> list[Record]:
        """Make each sample's record. Raises `SampleError` for a value that is not finite."""
        return by_sample(self.columns(ids, values))

    def columns(self, ids: Iterable[Any], values: Values) -> Decoded:
        """What `records` holds, with a column for each key."""
        for layer in self.layers:
            _require_finite(layer, values[layer])
        columns: Decoded = {"id": list(ids)}
        for key, output in self.outputs.items():
            columns |= self._decoded(output.columns, key, values, output.layer, output.scores)
        if self.extra:
            extra: Decoded = {}
            for name in self.extra:
                extra |= self._decoded(self._plain, name, values, name)
            columns["layers"] = by_sample(extra)
        return columns

    def _plain(self, layer: str, values: Values) -> Decoded:
        return {layer: _to_lists(values[layer], self.extra[layer])}

    def _decoded(
        self, decode: Callable[[str, Values], Decoded], key: str, values: Values, layer: str, scores: str | None = None
    ) -> Decoded:
        """Decode a layer: all of it, or with `last` the last step of each sample."""
        if not (self.last and (levels := self._steps[layer])):
            return decode(key, values)
        starts = Ragged.trusted(values[layer].rows, values[layer].offsets[:levels]).row_offsets()
        has_steps = np.diff(starts) > 0
        steps = {
            name: Ragged.trusted(values[name].rows, values[name].offsets[levels:]) for name in (layer, scores) if name
        }
        columns = decode(key, {name: value.take(starts[1:][has_steps] - 1) for name, value in steps.items()})
        places = np.where(has_steps, np.cumsum(has_steps), 0).tolist()
        return {name: list(map([None, *items].__getitem__, places)) for name, items in columns.items()}


class HeadDecoder:
    """Decodes one head. `columns(key, values)` is the method for the head's kind of decoding.

    `<unk>` is never predicted. Only where all probabilities are written by default does it follow the others, so that
    they sum to 1.

    Attributes:
        layer, scores, decoding: Those of the head.
        names: The labels or words of its field, if that has any.
        top: How many labels get their probabilities written.
        ranked: How many must be ranked for that.
        is_scalar: Whether a row becomes one number, and not a list of them.
    """

    def __init__(self, job: Job, head: Head, top: int | None) -> None:
        self._head, self._encoding = head, job.encoding
        self.layer, self.scores, self.decoding = head.layer, head.scores, head.decoding
        self.names = job.encoding.names(head.field) if job.encoding and head.field else None
        self._width = job.graph.layers[head.layer].width
        self.top = top or (LIKELIEST if self._width > MANY_LABELS else MANY_LABELS)
        self._unknown = unknown_id(self.names) if self.names and self._width > 1 else None
        self.ranked = self.top + (self._unknown is not None)
        self._lists_unknown = top is None and self._width <= MANY_LABELS
        field = job.encoding.fields.get(head.field or "") if job.encoding else None
        self.is_scalar = head.decoding == "numbers" and self._width == 1 and field is not None and not field.size
        self.columns = {
            "rows": self._rows,
            "class": self._class,
            "classes": self._classes,
            "ranked": self._ranked,
            "numbers": self._numbers,
            "ctc": self._ctc,
            "generated": self._generated,
        }[head.decoding]

    @cached_property
    def labels(self) -> list[Any]:
        """The key of each column's probability."""
        return list(_named(np.arange(self._width), self.names) if self.names else map(str, range(self._width)))

    @property
    def listed(self) -> list[Any]:
        """The labels whose probabilities may be written."""
        return [each for id, each in enumerate(self.labels) if id != self._unknown or self._lists_unknown]

    def _rows(self, key: str, values: Values) -> Decoded:
        return {key: _to_lists(values[self.layer], self.names)}

    def _numbers(self, key: str, values: Values) -> Decoded:
        if self._encoding and self._head.field:
            return {key: self._encoding.decode(self._head.field, values[self.layer])}
        return self._rows(key, values)

    def _class(self, key: str, values: Values) -> Decoded:
        value = values[self.layer]
        best, labels = self._likeliest(value), self.labels if self.names else range(self._width)
        return {key: value.nest([labels[id] for id in best.ids[:, 0].tolist()]), f"{key}_probabilities": best}

    def _classes(self, key: str, values: Values) -> Decoded:
        value = values[self.layer]
        chosen = [_named(np.flatnonzero(row), self.names) for row in applying_classes(value.array, self._unknown)]
        return {key: value.nest(chosen), f"{key}_probabilities": self._likeliest(value)}

    def _ranked(self, key: str, values: Values) -> Decoded:
        value = values[self.layer]
        best = self._likeliest(value)
        chosen = [[self.labels[id] for id in ids if id != self._unknown] for ids in best.ids[:, :LIKELIEST].tolist()]
        return {key: value.nest(chosen), f"{key}_probabilities": best}

    def _likeliest(self, value: Ragged) -> Probabilities:
        """The best columns of each row, with their probabilities."""
        if isinstance(listed := value.rows, Sparse):  # see `Shortlists`
            _, chances = likeliest(listed.values.reshape(-1, self.ranked), self.ranked)
            best = listed.ids.reshape(-1, self.ranked)
        else:
            best, chances = likeliest(listed, self.ranked)
        if self._unknown is not None:
            unknown_last = np.argsort(best == self._unknown, axis=1, kind="stable")
            order = unknown_last if self._lists_unknown else unknown_last[:, :-1]
            best, chances = np.take_along_axis(best, order, 1), np.take_along_axis(chances, order, 1)
        return Probabilities(self.labels, best, chances, value)

    def _ctc(self, key: str, values: Values) -> Decoded:
        value = values[self.layer]
        path = Ragged(value.array.argmax(axis=1), value.offsets)
        return {key: _to_lists(collapse_ctc(path, blank=self._width - 1), self.names)}

    def _generated(self, key: str, values: Values) -> Decoded:
        value = values[self.layer]
        results = _to_lists(keep_rows(value, value.array != self._head.end_id), self.names)
        if self.scores is None:
            return {key: results}
        scores = values[self.scores]
        return {
            key: [each[0] if each else [] for each in results],
            f"{key}_candidates": results,
            f"{key}_scores": scores.nest(shortest(scores.array[:, 0])),
        }


def _require_finite(layer: str, value: Ragged) -> None:
    rows = value.rows
    numbers = rows.values if isinstance(rows, Sparse) else rows
    if numbers.dtype.kind != "f" or math.isfinite(np.vdot(numbers, numbers)):
        return
    if len(broken := np.nonzero(~np.isfinite(numbers))[0]):  # the quick test may only have overflowed
        row = np.searchsorted(rows.offsets, broken[0], side="right") - 1 if isinstance(rows, Sparse) else broken[0]
        raise SampleError(value.sample_of(int(row)), f"layer '{layer}' holds a NaN or an infinity")


def _to_lists(value: Ragged, names: Sequence[str] | None) -> list[Any]:
    """A value as nested lists, with names for ids and with floats in their shortest form."""
    if isinstance(value.rows, Sparse):
        return value.tolist()
    return value.nest(_named(value.rows, names) if value.rows.ndim == 1 else shortest(value.rows))


def _named(ids: Array, names: Sequence[str] | None) -> Any:
    """Ids as nested lists of names. An id that has none, such as the -1 of an empty sequence, stays a number."""
    if names is None:
        return ids.tolist()
    if ids.ndim > 1:
        return [_named(row, names) for row in ids]
    return [names[id] if 0 <= id < len(names) else id for id in ids.tolist()]


def by_sample(columns: Decoded) -> list[Record]:
    """The record of each sample."""
    if len(columns.get("id", ())) == 1:  # a lone prediction would notice the iterators
        return [{key: item for key, (item,) in columns.items()}]
    return list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))
