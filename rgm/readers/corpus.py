"""Files parsed once into samples, with their own words and numbers, before any vocabulary or scaling."""

from __future__ import annotations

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
from rgm.ragged.value import Array, offsets_of
from rgm.readers import grouping
from rgm.readers.batching import runs, token_counts
from rgm.readers.cells import CellReader, as_texts, lexicon, numbered
from rgm.readers.events import Events
from rgm.readers.field import Field
from rgm.readers.format import Format
from rgm.readers.numbers import Numbers
from rgm.readers.order import Order
from rgm.readers.rows import CellError, Rows, bad_line
from rgm.readers.store import Columns, Store

log = logging.getLogger("rgm")


@dataclass(frozen=True)
class Corpus:
    """`columns` hold places in `words`, or float64 numbers. `places` is each sample's file and line."""

    columns: Columns
    words: Mapping[str, Sequence[str]]
    nesting: Mapping[str, int]  # of lists in each field's cells
    files: Sequence[str]
    places: Array
    lines: Ragged | None  # of each sample's rows, where rows are grouped, nested as they are
    ids: Ragged | None  # as the bytes of JSON
    day_first: bool | None  # where the files show it, and agree

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def sizes(self) -> Array:
        """The rows of each sample's longest field."""
        return token_counts(self.columns)

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Runs of samples that fit in memory."""
        cells = sum(np.diff(value.row_offsets()) * value.array[:1].size for value in self.columns.values())
        return runs(np.asarray(cells) + 1, 4 * grouping.BLOCK)

    def origin(self, sample: int) -> str:
        return self._place(self.places[sample])

    def origin_of_row(self, name: str, row: int, group_levels: int) -> str:
        """Where a row of a column came from. Its outer `group_levels` levels are groups of the file's rows."""
        offsets = self.columns[name].offsets
        for level in reversed(offsets[group_levels:]):
            row = int(np.searchsorted(level, row, side="right")) - 1
        if self.lines is None:
            return self.origin(row)
        return self._place(self.lines.array[self.lines.row_offsets(group_levels)[row]])

    def id(self, sample: int) -> Any:
        return None if self.ids is None else json.loads(self.ids.slice(sample, sample + 1).array.tobytes())

    def _place(self, place: Array) -> str:
        return f"{self.files[place[0]]}, line {place[1]}"


def wanted_columns(format: Format, fields: Iterable[Field]) -> list[str]:
    return [*format.group_by, *format.order_by, *(column for field in fields for column in field.columns)]


def _packed(ids: Sequence[Any]) -> Ragged:
    texts = [b"null" if name is None else json.dumps(name).encode() for name in ids]
    return Ragged.trusted(np.frombuffer(b"".join(texts), np.uint8), [offsets_of(list(map(len, texts)))])


class CorpusReader:
    """Takes files one after another. Rows with the same ids join one sample, even from different files."""

    def __init__(self, format: Format, fields: Sequence[Field], nesting: Mapping[str, int]) -> None:
        self.format = format
        self.readers = {field.name: CellReader(field, nesting.get(field.name)) for field in fields}
        self.numeric = [name for field in fields if field.kind == "numbers" for name in field.columns]
        self.numeric += format.order_by
        self.files: list[str] = []
        self.day_first: list[list[bool | None]] = []  # for each file and order column
        self.doubtful_years: list[str] = []  # a message for each such column
        self.cells, self.about_rows, self.about_samples = Store(), Store(), Store()
        self.group_ids = [lexicon() for _ in format.groups]
        self.has_ids = False

    def add(self, label: str, chunks: Iterable[Rows]) -> None:
        self.files.append(label)
        numbers = Numbers(self.format.decimal)
        orders = {name: Order(numbers, self.format.day_first) for name in self.format.order_by}
        for rows in chunks:
            try:
                self._add(rows, numbers, orders)
            except CellError as error:
                raise bad_line(label, rows.lines[error.position], error.problem) from None
        self.day_first.append([order.day_first for order in orders.values()])
        for name, order in orders.items():
            if self.format.day_first is None and (date := order.seems_year_first()):
                self.doubtful_years.append(f"{label}: column '{name}': dates such as {date} may have the year first")

    def _add(self, rows: Rows, numbers: Numbers, orders: Mapping[str, Order]) -> None:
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

    def _groups(self, rows: Rows, level: int) -> Array:
        name = self.format.groups[level]
        if self.format.has_sentences:  # each file counts its own
            return numbered([(len(self.files), number) for number in rows.column(name)], self.group_ids[level])
        return _in_column(rows, name, lambda cells: numbered(_group_names(cells), self.group_ids[level]))

    def _ids(self, rows: Rows, chosen: Iterable[int]) -> list[Any]:
        format = self.format
        name = f"{format.sample}_id" if format.has_sentences else format.id or next(iter(format.group_by), "id")
        cells = rows.column(name) if rows.has(name) else [None] * len(rows.lines)
        ids = [cell.strip() if isinstance(cell, str) else cell for cell in map(cells.__getitem__, chosen)]
        ids = [name if isinstance(name, str | int | float) and name == name else None for name in ids]
        self.has_ids |= any(name is not None for name in ids)
        return ids

    def _doubt_years(self, usual_day_first: bool | None) -> None:
        for doubt in self.doubtful_years:
            if usual_day_first is None:
                raise DataError(f"{doubt}. Write years in four digits, or, if the year is last, set day_first.")
            log.warning("%s. It is read last; write years in four digits if that is wrong.", doubt)

    def finish(self, day_first: bool | None = None) -> Corpus:
        """`day_first` is the training data's habit, for files that do not show their own."""
        columns, about = self.cells.finish(), {name: value.array for name, value in self.about_rows.finish().items()}
        if not columns:
            raise DataError(f"there are no samples in {', '.join(self.files)}")
        words = {name: list(reader.words) for name, reader in self.readers.items()}
        nesting = {name: reader.nesting or 0 for name, reader in self.readers.items()}
        places, lines = about["places"], None
        if self.format.groups:
            self._doubt_years(day_first)
            events = Events(self.format, self.files, self.day_first, day_first, **about)
            fields = [reader.field for reader in self.readers.values()]
            columns, lines = events.grouped(fields, columns, words, nesting)
            places = lines.array[lines.row_offsets()[:-1]]
        ids = self.about_samples.finish()["ids"] if self.has_ids else None
        shown = set(chain.from_iterable(self.day_first)) - {None}
        return Corpus(columns, words, nesting, self.files, places, lines, ids, shown.pop() if len(shown) == 1 else None)


def _group_names(cells: Sequence[Any]) -> list[str]:
    names = [name.strip() for name in as_texts(cells)]
    if "" in names:
        raise CellError(names.index(""), "the id is blank, so the row belongs to no sample")
    return names


def _in_column(rows: Rows, name: str, read: Callable[[Sequence[Any]], Array]) -> Array:
    cells = rows.column(name)
    try:
        return read(cells)
    except CellError as error:
        raise CellError(error.position, f"column '{name}': {error.problem}") from None
