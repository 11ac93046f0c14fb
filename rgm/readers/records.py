"""Encoding Python records straight into a batch, with none of a file's bookkeeping."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rgm.errors import DataError, SampleError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.cells import CellReader, nesting_of
from rgm.readers.corpus import CorpusReader
from rgm.readers.field_encoder import BLANK, UNSEEN, FieldEncoder
from rgm.readers.format import Format
from rgm.readers.labels import label_problem, refuses_blank
from rgm.readers.numbers import NumberParser
from rgm.readers.rows import CellError, Chunk, shown


def encode_records(
    records: Sequence[Any], format: Format, encoders: Sequence[FieldEncoder], strict: bool
) -> dict[str, Ragged]:
    """The model's inputs for some records. Unless `strict`, targets that the first record lacks are passed over."""
    if isinstance(records, str | Mapping) or not hasattr(records, "__len__"):
        raise DataError(f"expected a list of records, found {shown(records)}")
    if len(records) and isinstance(records[0], str) and not format.groups:
        texts = [encoder.field for encoder in encoders if not encoder.field.target]
        if len({field.columns for field in texts}) == 1 and all(field.split for field in texts):
            records = [{texts[0].columns[0]: text} for text in records]
    rows, first = Chunk(range(1, len(records) + 1), records), Chunk([1], records[:1])
    encoders = [each for each in encoders if strict or not each.field.target or first.has(each.field.columns[0])]
    fields = [encoder.field for encoder in encoders]
    inputs = {column for field in fields if not field.target for column in field.columns}
    if len(records) and format.group_by and _are_flat_rows(first, [*format.group_by, *inputs], encoders):
        reader = CorpusReader(format, fields, {encoder.field.name: encoder.fit.nesting for encoder in encoders})
        reader.add("the records", [rows])
        corpus = reader.finish()
        read = [(corpus.columns[field.name], corpus.words[field.name]) for field in fields]
    else:
        read = [_read_samples(rows, format, encoder) for encoder in encoders]
    batch: dict[str, Ragged] = {}
    for encoder, (value, words) in zip(encoders, read, strict=True):
        batch |= encoder.encode(value, _checked_ids(encoder, value, words) if encoder.fit.names else None)
    return batch


def _are_flat_rows(first: Chunk, columns: Sequence[str], encoders: Sequence[FieldEncoder]) -> bool:
    """Whether the first record is one row of a file, and not a whole sample with a list for each column."""
    nesting = {column: encoder.fit.nesting for encoder in encoders for column in encoder.field.columns}
    return all(first.has(name) and nesting_of(first.column(name)) <= nesting.get(name, 0) for name in columns)


def _read_samples(rows: Chunk, format: Format, encoder: FieldEncoder) -> tuple[Ragged, list[str]]:
    """One field of records that are each a sample, and the words that its values index."""
    kept, gathers = encoder.group_levels, encoder.field.gathers_rows(encoder.fit.nesting)
    if encoder.field.per and not gathers and len(rows.rows) and isinstance(rows.rows[0], list | tuple):
        rows = Chunk(rows.lines, [_first_rows(sample, kept) for sample in rows.rows])
    reader = CellReader(encoder.field, len(format.groups) if gathers else kept + encoder.fit.nesting, kept)
    try:
        value = reader.read(rows, NumberParser(format.decimal))
    except CellError as error:
        raise SampleError(error.position, error.problem) from None
    if gathers:
        value = Ragged.trusted(value.rows, (*value.offsets[:kept], value.row_offsets(kept)))
    return value, list(reader.words)


def _first_rows(rows: Any, kept_levels: int) -> Any:
    """In a sample that is nested lists of rows, the first row of each group."""
    if not isinstance(rows, list | tuple) or not rows:
        return rows
    return [_first_rows(group, kept_levels - 1) for group in rows] if kept_levels else _first_rows(rows[0], 0)


def _checked_ids(encoder: FieldEncoder, value: Ragged, words: Sequence[str]) -> Array:
    """The ids of the words. A blank or unseen label that the field cannot take is a `SampleError`."""
    ids = encoder.look_up(words)
    if encoder.field.target:
        bad = (ids == BLANK) & refuses_blank(encoder) | (ids == UNSEEN) & (not encoder.field.next_step)
        if len(rows := np.flatnonzero(bad[value.array])):
            word = value.array[rows[0]]
            raise SampleError(value.sample_of(rows[0]), label_problem(encoder, ids[word], words[word]))
    return ids
