"""Data as Python code holds it: columns of nested lists or arrays, records, or the names of files."""

from __future__ import annotations

import os
import reprlib
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from rgm.errors import DataError, SampleError
from rgm.ragged import InputType, Ragged
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Batching, Source
from rgm.readers.store import runs
from rgm.runtime import feed
from rgm.spec.job import Job

Columns = Mapping[str, Any]  # by field: nested lists, an array or a `Ragged`, with an item for each sample
Records = Sequence[Any]
Data = Columns | Records | str | os.PathLike[str] | Source
_AT_ONCE = 64
_PREDICTING = Batching(_AT_ONCE)


@dataclass(frozen=True, eq=False)
class Samples:
    """A `Source` in memory."""

    input_types: Mapping[str, InputType]
    fields: Mapping[str, Ragged]
    shuffle: bool = False

    @property
    def sample_count(self) -> int:
        return len(next(iter(self.fields.values())))

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        order = np.arange(self.sample_count)
        if self.shuffle:
            np.random.default_rng([batching.seed % 2**64, pass_number]).shuffle(order)
        sizes = np.max([np.diff(value.row_offsets()) for value in self.fields.values()], axis=0)
        for start, stop in runs(sizes[order], batching.tokens or sys.maxsize // 2, batching.size):
            chosen = order[start:stop]
            yield Batch({name: _some(value, chosen) for name, value in self.fields.items()}, partial(_origin, chosen))


def _some(value: Ragged, samples: Array) -> Ragged:
    """A sample that is a batch by itself may be very long, so it is not copied."""
    return value.slice(samples[0], samples[0] + 1) if len(samples) == 1 else value.take(samples)


def origin(sample: int) -> str:
    return f"sample {sample + 1}"


def _origin(samples: Array, place: int) -> str:
    return origin(samples[place])


def in_order(job: Job, data: Any, wanted: Collection[str]) -> Iterable[Batch]:
    """Batches to predict. A few samples are one batch as they stand, which keeps the wait for a lone one short."""
    if not is_in_memory(data):
        return open_source(job, data, wanted).batches(_PREDICTING)
    batch = Batch(encode(job, data, wanted), origin)
    return (batch,) if 0 < len(batch) <= _AT_ONCE else Samples(job.graph.inputs, batch.fields).batches(_PREDICTING)


def is_one_sample(data: object, wanted: Collection[str]) -> TypeGuard[Columns]:
    return type(data) is dict and all(type(data.get(name)) is list and len(data[name]) == 1 for name in wanted)


def is_in_memory(data: object) -> bool:
    return isinstance(data, dict | list) or not (isinstance(data, str | os.PathLike) or hasattr(data, "batches"))


def open_source(job: Job, data: Any, wanted: Collection[str], *, shuffle: bool = False) -> Source:
    """Any kind of `Data`, with at least the wanted fields."""
    if is_in_memory(data):
        fields = encode(job, data, wanted)
        return Samples({name: job.graph.inputs[name] for name in fields}, fields, shuffle)
    if not isinstance(data, str | os.PathLike):
        source: Source = data
        return source
    if job.encoding is None:
        raise DataError(f"this model has no readers, so it cannot read '{data}'. Give it lists or arrays by field.")
    return job.encoding.open(data, shuffle=shuffle, targets=_has_targets(job, wanted))


def encode(job: Job, data: Any, wanted: Collection[str]) -> dict[str, Ragged]:
    """The wanted fields, checked. A mapping holds the model's own ids and numbers, and a list holds records."""
    if not isinstance(data, Mapping):
        return feed.checked(_columns(job, data, wanted), job.graph.inputs, list(wanted))
    try:
        for name in wanted:
            if name in data and not hasattr(data[name], "__len__"):
                raise DataError(f"field '{name}' needs an item for each sample, but is {reprlib.repr(data[name])}")
        return feed.checked(data, job.graph.inputs, list(wanted))
    except DataError as error:
        if job.encoding is None:
            raise
        raise DataError(
            f"{error} (A dict holds ids and numbers by field. For one raw record, pass [record].)"
        ) from None


def _columns(job: Job, records: Any, wanted: Collection[str]) -> Columns:
    if not isinstance(records, Sequence):
        raise DataError(f"data is a dict of fields, a list of records or a file's name, not {reprlib.repr(records)}")
    if job.encoding is not None:
        return job.encoding.encode(records, targets=_has_targets(job, wanted))
    for number, record in enumerate(records):
        if not isinstance(record, Mapping) or not all(name in record for name in wanted):
            raise SampleError(
                number, f"expected a dict with {', '.join(map(repr, wanted))}, not {reprlib.repr(record)}"
            )
    return {name: [record[name] for record in records] for name in wanted}


def _has_targets(job: Job, wanted: Collection[str]) -> bool:
    fields = job.encoding.fields if job.encoding else {}
    return any(name not in fields or fields[name].target for name in wanted)
