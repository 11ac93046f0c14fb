"""Encoding Python records straight into a batch, with none of a file's bookkeeping."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rgm.errors import DataError, SampleError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.cell_reader import CellParsers, CellReader, nesting_of
from rgm.readers.checks import label_problem, refuses_blank, require_same_times
from rgm.readers.corpus_reader import CorpusReader, Related
from rgm.readers.field import Field
from rgm.readers.field_encoder import BLANK, UNSEEN, FieldEncoder
from rgm.readers.format import Format, Layout
from rgm.readers.keys import as_id
from rgm.readers.labels import LabelReader
from rgm.readers.rows import CellError, Chunk, shown
from rgm.readers.tables.frames import library_of
from rgm.readers.times import settled

log = logging.getLogger("rgm")


class Encoded(NamedTuple):
    """The model's inputs for some records, the samples' own ids if they have any, and any targets' labels."""

    fields: dict[str, Ragged]
    ids: Sequence[Any] | None
    labels: Mapping[str, Ragged] | None = None


def encode_records(
    records: Sequence[Any], format: Format, usual: Layout, encoders: Sequence[FieldEncoder], strict: bool
) -> Encoded:
    """Encode some records. Unless `strict`, targets that the first record lacks are passed over."""
    if library_of(records) and getattr(records, "ndim", 2) == 2:
        raise DataError("expected a list of records, found a data frame. Give its rows, as from to_dict('records').")
    if isinstance(records, str | Mapping) or not hasattr(records, "__len__"):
        raise DataError(f"expected a list of records, found {shown(records)}")
    if len(records) and isinstance(records[0], str) and not format.groups:
        texts = [encoder.field for encoder in encoders if not encoder.field.target]
        if len({field.columns for field in texts}) == 1 and all(field.split for field in texts):
            records = [{texts[0].columns[0]: text} for text in records]
    rows, first = Chunk(range(1, len(records) + 1), records), Chunk([1], records[:1])
    encoders = [each for each in encoders if strict or not each.field.target or first.has(each.field.columns[0])]
    is_grouped_table = len(records) and format.groups and format.is_tabular
    if is_grouped_table and (format.cutoff or _are_flat_rows(first, format, usual, encoders)):
        nesting = {name: depth for encoder in encoders for name, depth in encoder.nesting.items()}
        corpus = CorpusReader(format, [each.field for each in encoders], nesting, usual).read([records], Related())
        columns, words, dated = corpus.columns, corpus.words, corpus.dated
        ids = corpus.ids.tolist() if corpus.ids else None
    else:
        reader = _SampleReader(rows, format, usual)
        for encoder in encoders:
            reader.read(encoder)
        columns, words, dated, ids = reader.columns, reader.words, reader.dated, _ids(records, format)
    batch: dict[str, Ragged] = {}
    for encoder in encoders:
        require_same_times(dated, encoder)
        batch |= encoder.encode(columns, _checked(encoder, columns[encoder.field.name], words))
    targets = {each.field.name: LabelReader(each, words) for each in encoders if each.field.target}
    return Encoded(batch, ids, {name: reader.read(columns[name]) for name, reader in targets.items()})


def _are_flat_rows(first: Chunk, format: Format, usual: Layout, encoders: Sequence[FieldEncoder]) -> bool:
    """Whether the first record is one row of a file, and not a whole sample with a list for each column."""
    nesting = {column: encoder.fit.nesting for encoder in encoders for column in encoder.field.columns}
    inputs = [column for encoder in encoders if not encoder.field.target for column in encoder.field.columns]
    if usual.events or usual.joins:  # then a row may lack columns, and reading it says which table has them
        inputs = list(filter(first.has, inputs))
    names = [*format.group_columns, *inputs]
    return all(first.has(name) and nesting_of(first.column(name)) <= nesting.get(name, 0) for name in names)


def _ids(records: Sequence[Any], format: Format) -> list[Any] | None:
    """The id of each record that is a sample, if the first has one."""
    name = format.id_column
    firsts = [_first_rows(record, 0) for record in records]
    if not firsts or not isinstance(firsts[0], dict) or name not in firsts[0]:
        return None
    return [as_id(_first_rows(row.get(name), 0)) if isinstance(row, dict) else None for row in firsts]


class _SampleReader:
    """Parses records that are each a sample, into `columns`, `words` and `dated` as a corpus has them."""

    def __init__(self, rows: Chunk, format: Format, usual: Layout) -> None:
        self.rows, self.format, self.usual, self.parsers = rows, format, usual, CellParsers(format, usual)
        self.columns: dict[str, Ragged] = {}
        self.words: dict[str, Sequence[str]] = {}
        self.dated: dict[str, bool] = {}

    def read(self, encoder: FieldEncoder) -> None:
        for field in filter(None, (encoder.field, encoder.field.companion)):
            self.columns[field.name] = self._read(field, encoder.nesting[field.name], encoder.group_levels)

    def _read(self, field: Field, nesting: int, kept: int) -> Ragged:
        rows, gathers = self.rows, field.gathers_rows(nesting)
        if field.per and not gathers and len(rows.rows) and isinstance(rows.rows[0], list | tuple):
            rows = Chunk(rows.lines, [_first_rows(sample, kept) for sample in rows.rows])
        reader = CellReader(field, len(self.format.groups) if gathers else kept + nesting, kept, fills_blanks=True)
        try:
            value = reader.read(rows, self.parsers)
        except CellError as error:
            raise SampleError(error.position, error.problem) from None
        self.words[field.name] = list(reader.words)
        if gathers:
            return Ragged.trusted(value.rows, (*value.offsets[:kept], value.row_offsets(kept)))
        return self._instants(field, value) if field.kind == "time" else value

    def _instants(self, field: Field, value: Ragged) -> Ragged:
        parser = self.parsers.times_of(field.columns[0])
        day_first = self.usual.day_first if parser.day_first is None else parser.day_first
        if day_first is None and len(doubtful := np.flatnonzero(value.array[:, 2])):
            problem = f"field '{field.name}' may be day/month or month/day. Write dates as 2024-01-31."
            raise SampleError(value.sample_of(doubtful[0]), problem)
        if parser.holds_dates is not None:
            self.dated[field.name] = parser.holds_dates
        return Ragged.trusted(settled(value.array, day_first), value.offsets)


def _first_rows(rows: Any, kept_levels: int) -> Any:
    """In a sample that is nested lists of rows, the first row of each group."""
    if not isinstance(rows, list | tuple) or not rows:
        return rows
    return [_first_rows(group, kept_levels - 1) for group in rows] if kept_levels else _first_rows(rows[0], 0)


def _checked(encoder: FieldEncoder, value: Ragged, words: Mapping[str, Sequence[str]]) -> Array | None:
    """What `look_up` gives. A blank or unseen label that the field cannot take is a `SampleError`."""
    field, ids = encoder.field, encoder.look_up(words)
    if not field.has_words:
        if not field.optional and (count := np.count_nonzero(np.isnan(value.array))):
            message = "Field '%s' is blank, so it takes the training data's average. Such cells: %d."
            log.warning(message, field.name, count)
    elif field.target and ids is not None:
        bad = ((ids == BLANK) & refuses_blank(encoder)) | ((ids == UNSEEN) & (not field.next_step))
        if len(rows := np.flatnonzero(bad[value.array])):
            word = value.array[rows[0]]
            raise SampleError(value.sample_of(rows[0]), label_problem(encoder, ids[word], words[field.name][word]))
    return ids
