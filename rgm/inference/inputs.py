"""Opening a caller's data for a model: columns of nested lists or arrays, records, or files."""

import os
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rgm.errors import DataError, SampleError
from rgm.ragged import Ragged
from rgm.readers.id_lines import IdLines
from rgm.readers.samples import Samples, origin
from rgm.readers.source import Batch, Batching, Source
from rgm.runtime import feed
from rgm.spec.job import Job


@dataclass(frozen=True)
class FileNames:
    """Several files as data, where a plain list would be taken for records. `-` is standard input."""

    paths: Sequence[str]


Columns = Mapping[str, Any]  # by field: nested lists, an array or a `Ragged`, with an item for each sample
Records = Sequence[Any]
Data = Columns | Records | str | os.PathLike[str] | FileNames | Source


def batches_to_predict(job: Job, data: Any, wanted: Collection[str], batching: Batching) -> Iterable[Batch]:
    """The data's batches, in order. Samples in memory that fit into one are not cut, which keeps a small call quick."""
    source = open_source(job, data, wanted)
    if isinstance(source, Samples) and not batching.tokens and 0 < source.sample_count <= (batching.size or 0):
        return [Batch(source.fields, origin)]
    return source.batches(batching)


def one_sample(job: Job, data: Any, wanted: Collection[str]) -> Columns | None:
    """The fields of data that is plainly one sample, for the machine's fast path. None for any other data."""
    if type(data) is dict:
        return data if all(type(data.get(name)) is list and len(data[name]) == 1 for name in wanted) else None
    if type(data) is not list or len(data) != 1:
        return None
    return encode(job, data, wanted)


def is_in_memory(data: object) -> bool:
    """Whether data holds its samples itself, and is not a source or the names of files."""
    return isinstance(data, dict | list) or not (
        isinstance(data, str | os.PathLike | FileNames) or hasattr(data, "batches")
    )


def open_source(job: Job, data: Any, wanted: Collection[str], *, shuffle: bool = False) -> Source:
    """Open any kind of `Data` as a source that has at least the wanted fields."""
    if is_in_memory(data):
        fields = encode(job, data, wanted)
        return Samples({name: job.graph.inputs[name] for name in fields}, fields, shuffle)
    if isinstance(data, FileNames):
        return open_files(job, data.paths, wanted, shuffle=shuffle)
    if not isinstance(data, str | os.PathLike):
        source: Source = data
        return source
    if job.encoding is None and (shuffle or ".jsonl" not in Path(data).suffixes):
        raise DataError(f"this model has no readers, so it cannot read '{data}'. Give it lists or arrays by field.")
    return open_files(job, [os.fspath(data)], wanted, shuffle=shuffle)


def open_files(job: Job, paths: Sequence[str], wanted: Collection[str], *, shuffle: bool = False) -> Source:
    """Open files for at least the wanted fields. A model with no readers takes JSON Lines of ids."""
    if job.encoding is None:
        return IdLines(paths, {name: kind for name, kind in job.graph.inputs.items() if name in wanted})
    return job.encoding.open(paths, shuffle=shuffle, targets=_has_targets(job, wanted))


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
