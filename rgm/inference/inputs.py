"""Opening a caller's data for a model: columns of nested lists or arrays, records, data frames, or files."""

import os
import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rgm.errors import DataError, SampleError
from rgm.readers.corpus_reader import Related
from rgm.readers.id_lines import IdLines
from rgm.readers.memory_source import Samples
from rgm.readers.record_encoder import Encoded
from rgm.readers.rows import Chunk
from rgm.readers.source import Source
from rgm.readers.table_inputs import Tables, is_table, listed
from rgm.runtime import feed
from rgm.spec.job import Job


@dataclass(frozen=True)
class TableData:
    """Files or data frames as data, with the tables that come with them. A plain list would be records."""

    tables: Tables
    related: Related = field(default_factory=Related)


Columns = Mapping[str, Any]  # by field: nested lists, an array or a `Ragged`, with an item for each sample
Records = Sequence[Any]
Data = Any  # `Columns`, `Records`, a path, a data frame, `TableData` or a `Source`


def with_related(data: Data, events: Tables, join: Tables) -> Data:
    """Some data with its events and lookup tables, if it has any."""
    if not (related := Related(events, join)):
        return data
    if data is None:
        raise DataError("events and join come with the data that the same call is given, and this call has none")
    return replace(data, related=related) if isinstance(data, TableData) else TableData(data, related)


def tables_of(job: Job, data: Data) -> tuple[list[Any], list[Any]]:
    """The files or data frames that hold some data's samples, and those that hold its events."""
    if not (is_table(data) or isinstance(data, TableData)):
        return [], []
    given = data if isinstance(data, TableData) else TableData(data)
    samples, events = listed(given.tables), listed(given.related.otherwise(job.related).events)
    return [each.data for each in samples], [each.data for each in events]


def one_sample(job: Job, data: Data, wanted: Collection[str]) -> Encoded | None:
    """Data that is plainly one sample, for the machine's fast path. None for any other data."""
    if type(data) is dict:
        for name in wanted:
            if type(data.get(name)) is not list or len(data[name]) != 1:
                return None
        return Encoded(data, None)
    return encode(job, data, wanted) if type(data) is list and len(data) == 1 and is_in_memory(job, data) else None


def is_in_memory(job: Job, data: Data) -> bool:
    """Whether some data is `Columns` or `Records` that need no other table."""
    if isinstance(data, list) and job.related and job.encoding and data and isinstance(data[0], Mapping):
        inputs = (each.columns[0] for each in job.encoding.fields.values() if not each.target)
        return not job.encoding.format.cutoff and all(map(Chunk([1], data[:1]).has, inputs))
    return isinstance(data, dict | list) or not (
        is_table(data) or isinstance(data, TableData) or hasattr(data, "batches")
    )


def open_source(
    job: Job, data: Data, wanted: Collection[str], *, shuffle: bool = False, keep_order: bool = False
) -> Source:
    """Any kind of `Data`, with at least the wanted fields. `keep_order` is as for `Encoding.read`."""
    if is_in_memory(job, data):
        fields, ids, labels = encode(job, data, wanted)
        return Samples({name: job.graph.inputs[name] for name in fields}, fields, shuffle, ids, labels)
    if not (is_table(data) or isinstance(data, TableData | list)):
        source: Source = data
        return source
    given = data if isinstance(data, TableData) else TableData(data)
    if job.encoding is not None:
        related = given.related.otherwise(job.related)
        return job.encoding.read(given.tables, related, _has_targets(job, wanted), shuffle, keep_order)
    tables = listed(given.tables)
    are_files = not given.related and all(isinstance(each.data, str | os.PathLike) for each in tables)
    if not are_files or shuffle or (given is not data and ".jsonl" not in Path(data).suffixes):
        raise DataError(
            f"this model has no readers, so it cannot read '{tables[0].label}'. Give it lists or arrays by field."
        )
    return IdLines(
        [each.data for each in tables], {name: kind for name, kind in job.graph.inputs.items() if name in wanted}
    )


def encode(job: Job, data: Data, wanted: Collection[str]) -> Encoded:
    """The wanted fields, checked. A mapping holds the model's own ids and numbers, and a list holds records."""
    if not isinstance(data, Mapping):
        encoded = _encode_records(job, data, wanted)
        return encoded._replace(fields=feed.checked(encoded.fields, job.graph.inputs, list(wanted)))
    try:
        for name in wanted:
            if name in data and not hasattr(data[name], "__len__"):
                raise DataError(f"field '{name}' needs an item for each sample, but is {reprlib.repr(data[name])}")
        return Encoded(feed.checked(data, job.graph.inputs, list(wanted)), None)
    except DataError as error:
        if job.encoding is None:
            raise
        raise DataError(
            f"{error} (A dict holds ids and numbers by field. For one raw record, pass [record].)"
        ) from None


def _encode_records(job: Job, records: Any, wanted: Collection[str]) -> Encoded:
    if not isinstance(records, Sequence):
        if len(getattr(records, "shape", ())) != 1:  # an array or a series of texts
            kinds = "a dict of fields, a list of records, a data frame or a file's name"
            raise DataError(f"data is {kinds}, not a {type(records).__name__}")
        records = list(records)
    if job.encoding is not None:
        return job.encoding.encode_with_ids(records, _has_targets(job, wanted))
    for number, record in enumerate(records):
        if not isinstance(record, Mapping) or not all(name in record for name in wanted):
            raise SampleError(
                number, f"expected a dict with {', '.join(map(repr, wanted))}, not {reprlib.repr(record)}"
            )
    has_ids = "id" not in job.graph.inputs and bool(records) and "id" in records[0]
    ids = [record.get("id") for record in records] if has_ids else None
    fields: dict[str, Any] = {name: [record[name] for record in records] for name in wanted}
    return Encoded(fields, ids)


def _has_targets(job: Job, wanted: Collection[str]) -> bool:
    fields = job.encoding.fields if job.encoding else {}
    return any(name not in fields or fields[name].target for name in wanted)
