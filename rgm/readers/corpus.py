"""Parsing files into samples that hold their own words and numbers, before any vocabulary or scaling."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array, locate, offsets_of
from rgm.readers import grouping
from rgm.readers.batching import runs, token_counts
from rgm.readers.cells import CellReader, as_texts, numbered, numbering
from rgm.readers.events import RowGrouper
from rgm.readers.field import Field
from rgm.readers.format import Format
from rgm.readers.numbers import NumberParser
from rgm.readers.order import OrderKeyParser
from rgm.readers.rows import CellError, Chunk, bad_line
from rgm.readers.store import ColumnStore

log = logging.getLogger("rgm")


@dataclass(frozen=True)
class Corpus:
    """The parsed samples of some files, not yet encoded.

    Args:
        columns: By field, indices into `words`, or float64 numbers.
        words: By field, the distinct words as the files spell them.
        nesting: By field, how many lists enclose a cell's values.
        files: The files' names, for messages.
        places: The file's index and the line of each sample, [n_samples, 2].
        lines: Where rows are grouped, the file and line of each, nested as the rows are.
        ids: Each sample's id, as the bytes of its JSON, or None if no sample has one.
        day_first: Whether dates have the day first, where the files show it and agree.
    """

    columns: Mapping[str, Ragged]
    words: Mapping[str, Sequence[str]]
    nesting: Mapping[str, int]
    files: Sequence[str]
    places: Array
    lines: Ragged | None
    ids: Ragged | None
    day_first: bool | None

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def token_counts(self) -> Array:
        """The rows of each sample's longest field, [n_samples]."""
        return token_counts(self.columns)

    def blocks(self) -> Iterator[tuple[int, int]]:
        """(start, stop) ranges of samples, each small enough to hold in memory."""
        cells = sum(np.diff(value.row_offsets()) * value.array[:1].size for value in self.columns.values())
        return runs(np.asarray(cells) + 1, 4 * grouping.BLOCK)

    def origin(self, sample: int) -> str:
        """A sample's file and line, as in 'train.csv, line 12'."""
        return self._place(self.places[sample])

    def origin_of_row(self, name: str, row: int, group_levels: int) -> str:
        """The file and line of a row of a field, whose outer `group_levels` levels are groups of the file's rows."""
        row, _ = locate(self.columns[name].offsets[group_levels:], row)
        if self.lines is None:
            return self.origin(row)
        return self._place(self.lines.array[self.lines.row_offsets(group_levels)[row]])

    def id(self, sample: int) -> Any:
        return None if self.ids is None else json.loads(self.ids.slice(sample, sample + 1).array.tobytes())

    def _place(self, place: Array) -> str:
        return f"{self.files[place[0]]}, line {place[1]}"


def wanted_columns(format: Format, fields: Iterable[Field]) -> list[str]:
    """The columns that are read, for grouping, for ordering and for the fields."""
    return [*format.group_by, *format.order_by, *(column for field in fields for column in field.columns)]


def _packed(ids: Sequence[Any]) -> Ragged:
    """Ids of any type, as one sequence of JSON bytes each."""
    texts = [b"null" if name is None else json.dumps(name).encode() for name in ids]
    return Ragged.trusted(np.frombuffer(b"".join(texts), np.uint8), [offsets_of(list(map(len, texts)))])


class CorpusReader:
    """Builds a `Corpus` from files in turn. Rows with the same ids join one sample, even from different files.

    Args:
        format: The format of the files.
        fields: The fields to read.
        nesting: How many lists enclose a cell's values, for the fields where that is already known.
    """

    def __init__(self, format: Format, fields: Sequence[Field], nesting: Mapping[str, int]) -> None:
        self.format = format
        self.readers = {field.name: CellReader(field, nesting.get(field.name)) for field in fields}
        self.numeric = [name for field in fields if field.kind == "numbers" for name in field.columns]
        self.numeric += format.order_by
        self.files: list[str] = []
        self.day_first: list[list[bool | None]] = []  # for each file and order column
        self.doubtful_years: list[str] = []  # a message for each such column
        self.cells, self.about_rows, self.about_samples = ColumnStore(), ColumnStore(), ColumnStore()
        self.group_ids = [numbering() for _ in format.groups]
        self.has_ids = False

    def add(self, label: str, chunks: Iterable[Chunk]) -> None:
        """Parse the rows of one file, which messages call `label`."""
        self.files.append(label)
        numbers = NumberParser(self.format.decimal)
        orders = {name: OrderKeyParser(numbers, self.format.day_first) for name in self.format.order_by}
        for rows in chunks:
            try:
                self._add(rows, numbers, orders)
            except CellError as error:
                raise bad_line(label, rows.lines[error.position], error.problem) from None
        self.day_first.append([order.day_first for order in orders.values()])
        for name, order in orders.items():
            if self.format.day_first is None and (date := order.seems_year_first()):
                self.doubtful_years.append(f"{label}: column '{name}': dates such as {date} may have the year first")

    def _add(self, rows: Chunk, numbers: NumberParser, orders: Mapping[str, OrderKeyParser]) -> None:
        numeric = (rows.column(name) for name in self.numeric if rows.has(name))
        numbers.settle(chain.from_iterable(numeric), rows.delimiter)
        count = len(rows.lines)
        about = {"places": np.column_stack([np.full(count, len(self.files) - 1), rows.lines])}
        firsts: Iterable[int] = range(count)
        if self.format.groups:
            known = len(self.group_ids[0])
            about["groups"] = np.column_stack([self._groups(rows, level) for level in range(len(self.group_ids))])
            keys = [_in_column(rows, name, order.keys) for name, order in orders.items()]
            about["keys"] = np.stack(keys, axis=1) if keys else np.zeros((count, 0, 2))
            samples, first_rows = np.unique(about["groups"][:, 0], return_index=True)
            firsts = first_rows[samples >= known].tolist()
        self.cells.append({name: reader.read(rows, numbers) for name, reader in self.readers.items()})
        self.about_rows.append({name: Ragged.trusted(values) for name, values in about.items()})
        self.about_samples.append({"ids": _packed(self._ids(rows, firsts))})

    def _groups(self, rows: Chunk, level: int) -> Array:
        """The number of each row's group at one level."""
        name = self.format.groups[level]
        if self.format.has_sentences:  # each file counts its own
            return numbered([(len(self.files), number) for number in rows.column(name)], self.group_ids[level])
        return _in_column(rows, name, lambda cells: numbered(_group_names(cells), self.group_ids[level]))

    def _ids(self, rows: Chunk, chosen: Iterable[int]) -> list[Any]:
        """The sample ids that some rows of a chunk give, with None where there is none."""
        format = self.format
        name = f"{format.sample}_id" if format.has_sentences else format.id or next(iter(format.group_by), "id")
        cells = rows.column(name) if rows.has(name) else [None] * len(rows.lines)
        ids = [cell.strip() if isinstance(cell, str) else cell for cell in map(cells.__getitem__, chosen)]
        ids = [name if isinstance(name, str | int | float) and name == name else None for name in ids]
        self.has_ids |= any(name is not None for name in ids)
        return ids

    def _doubt_years(self, usual_day_first: bool | None) -> None:
        """Refuse dates that may have the year first, or only warn if the training data showed how to read them."""
        for doubt in self.doubtful_years:
            if usual_day_first is None:
                raise DataError(f"{doubt}. Write years in four digits, or, if the year is last, set day_first.")
            log.warning("%s. It is read last; write years in four digits if that is wrong.", doubt)

    def finish(self, day_first: bool | None = None) -> Corpus:
        """Group the rows into samples. `day_first` is that of the training data, for files that do not show theirs."""
        columns, about = self.cells.finish(), {name: value.array for name, value in self.about_rows.finish().items()}
        if not columns:
            raise DataError(f"there are no samples in {', '.join(self.files)}")
        words = {name: list(reader.words) for name, reader in self.readers.items()}
        nesting = {name: reader.nesting or 0 for name, reader in self.readers.items()}
        places, lines = about["places"], None
        if self.format.groups:
            self._doubt_years(day_first)
            grouper = RowGrouper(self.format, self.files, self.day_first, day_first, **about)
            fields = [reader.field for reader in self.readers.values()]
            columns, lines = grouper.grouped(fields, columns, words, nesting)
            places = lines.array[lines.row_offsets()[:-1]]
        ids = self.about_samples.finish()["ids"] if self.has_ids else None
        shown = set(chain.from_iterable(self.day_first)) - {None}
        return Corpus(columns, words, nesting, self.files, places, lines, ids, shown.pop() if len(shown) == 1 else None)


def _group_names(cells: Sequence[Any]) -> list[str]:
    names = [name.strip() for name in as_texts(cells)]
    if "" in names:
        raise CellError(names.index(""), "the id is blank, so the row belongs to no sample")
    return names


def _in_column(rows: Chunk, name: str, read: Callable[[Sequence[Any]], Array]) -> Array:
    cells = rows.column(name)
    try:
        return read(cells)
    except CellError as error:
        raise CellError(error.position, f"column '{name}': {error.problem}") from None
