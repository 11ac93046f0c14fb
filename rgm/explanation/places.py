"""Mapping the rows of a sample's fields back to the user's data: their positions, ids, times and texts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.nested import leaves
from rgm.readers.dataset import Dataset
from rgm.readers.source import Batch, Source
from rgm.spec.job import Job

Position = tuple[int, ...]  # an item's place at each level of nesting, from the outermost


@dataclass(frozen=True)
class Places:
    """The names of the places in one sample.

    Attributes:
        levels: How many of the outer levels are groups of a table's rows, or None where the data has no such rows.
        keys: For the position of each such group and row, the columns that name it: its ids, its time, and for a row
            its number in the table, as `row`.
        types: The DuckDB type of each of those columns, where its table has types.
        order: Those of them that order the rows.
    """

    levels: int | None
    keys: Mapping[Position, Mapping[str, Any]]
    types: Mapping[str, str | None]
    order: Sequence[str] = ()


def positions_of(value: Ragged, depth: int | None = None) -> list[Position]:
    """The position of each row of a value that holds one sample, or with `depth` of each item of that level."""
    found: list[Position] = [()]
    for offsets in value.offsets[:depth]:
        found = [
            (*outer, at) for outer, length in zip(found, np.diff(offsets).tolist(), strict=True) for at in range(length)
        ]
    return found


def places_of(job: Job, source: Source, number: int) -> Places:
    """The places in the sample that is a source's `number`-th, from 0."""
    if not (isinstance(source, Dataset) and source.corpus.steps and job.encoding and job.encoding.format.is_tabular):
        return Places(None, {}, {})
    steps = source.corpus.steps
    format, events = job.encoding.format, steps.rows.take(source.samples[number : number + 1])
    keys, row_name = dict[Position, dict[str, Any]](), "row_" if "row" in steps.keys else "row"
    for level in range(1, events.depth + 1):
        firsts = events.array[events.row_offsets(level)[:-1]]
        names = [name for name in (*format.groups[1 : level + 1], *format.order_by) if name in steps.keys]
        columns = {name: steps.keys[name].take(firsts).tolist() for name in names}
        if level == events.depth:
            columns[row_name] = firsts.tolist()
        for at, position in enumerate(positions_of(events, level)):
            keys[position] = {name: cells[at] for name, cells in columns.items()}
    types = {name: each.type for name, each in steps.keys.items()} | {row_name: "BIGINT"}
    return Places(events.depth, keys, types, format.order_by)


def columns_of(job: Job, name: str) -> list[str]:
    """For each of the gates on a row of a field, the column of the user's data that it fades."""
    kind, field = job.graph.inputs[name], job.encoding.fields.get(name) if job.encoding else None
    return list(islice(cycle(field.columns if field else [name]), kind.size if kind.kind == "dense" else 1))


def texts_of(job: Job, source: Source, number: int, batch: Batch, name: str) -> list[list[str]]:
    """The text of each row of a field in each column, for a source's `number`-th sample, which is alone in `batch`."""
    value, field = batch.fields[name], job.encoding.fields.get(name) if job.encoding else None
    if job.encoding is None or field is None:
        return [[_text(row)] for row in value.rows.tolist()]
    if field.kind == "time" or (field.scale_by and not isinstance(source, Dataset)):  # a time names its event
        return [[""]] * len(value.rows)
    if field.kind == "numbers" and isinstance(source, Dataset):
        rows = source.corpus.columns[name].take(source.samples[number : number + 1]).rows.tolist()
    else:
        rows = leaves(batch.tokens(name) or [], value.depth + 1)
        if len(rows) != len(value.rows):  # marks were added, or the words are not kept
            rows = leaves(job.encoding.decode(name, value), value.depth + 1)
    return [list(map(_text, row)) if len(field.columns) > 1 else [_text(row)] for row in rows]


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_text, value))
    if value == "" or value != value:
        return "blank"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
