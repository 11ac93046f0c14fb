"""Surveying the tables: reading their first rows into columns, with the readers that training uses."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np

from rgm.errors import DataError, suggest
from rgm.layers.config.drafting.choices import with_flag
from rgm.layers.config.drafting.columns import Column
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers import Field, Format
from rgm.readers.cell_reader import CellParsers, CellReader
from rgm.readers.column_reader import OpenTable
from rgm.readers.corpus_reader import Related
from rgm.readers.format import Layout
from rgm.readers.joins import read_lookups
from rgm.readers.numbers import as_number, is_blank
from rgm.readers.rows import CHUNK_ROWS, Absent, CellError, Rows
from rgm.readers.table_inputs import Tables, listed
from rgm.readers.times import is_time, settled
from rgm.readers.written_lists import holds_written_lists, written_list

_MOST_ROWS = 1_000_000  # of each table
_MOST_CELLS = 8_000_000
_MOST_CHARACTERS = 60_000_000
_TIMES_TRIED = 200  # cells, from which a column is taken for times
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}")  # starts a time, even one that cannot be read


@dataclass(frozen=True)
class Survey:
    """The columns of the training data.

    Attributes:
        columns: Those of the table of samples and then those of any events, with lookup tables joined.
        is_complete: Whether they hold every row.
    """

    columns: Sequence[Column]
    is_complete: bool

    def exact_name(self, name: str) -> str:
        """The name of a column: as it is given, or the only one that matches apart from case and JSON path."""
        names = dict.fromkeys(column.name for column in self.columns)
        alike = [each for each in names if name.strip().lower() in (each.lower(), each.lower().rpartition(".")[2])]
        if name not in names and len(alike) != 1:
            raise DataError(f"there is no column '{name}'. {suggest(name, names)}")
        return name if name in names else alike[0]


def survey(data: Tables, related: Related, format: Format, whole: bool = False) -> Survey:
    """Read the start of each table, or with `whole` all of it."""
    others = replace(format, columns=()) if format.is_tabular else format
    with _silence():  # fitting reads the tables again, and reports on all of their rows
        lookups = read_lookups(related.join, others, {})
        samples = _survey_table(OpenTable(listed(data), format, None, lookups), format, whole)
        if related.events is None:
            return samples
        events = _survey_table(OpenTable(listed(related.events, "events"), others, None, lookups), others, whole)
    for column in samples.columns:
        column.is_attribute = True
    return Survey([*samples.columns, *events.columns], samples.is_complete and events.is_complete)


@contextmanager
def _silence() -> Iterator[None]:
    log = logging.getLogger("rgm")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def _survey_table(table: OpenTable, format: Format, whole: bool) -> Survey:
    collectors: dict[str, _Collector] = {}
    count, is_complete, parsers = 0, True, CellParsers(format, Layout())
    for _, rows in table.chunks():
        taken = len(rows.lines)
        if not whole:
            room = min(_MOST_ROWS, _MOST_CELLS // max(len(rows.names()), 1)) - count
            if room <= 0 or sum(each.characters for each in collectors.values()) > _MOST_CHARACTERS:
                is_complete = False
                break
            taken = min(taken, max(room, CHUNK_ROWS))
            is_complete = taken == len(rows.lines)
        for name in _paths_in(rows) if taken else ():
            collectors.setdefault(name, _Collector(name, parsers)).add(rows, count, taken)
        count += taken
    if not collectors:
        raise DataError(f"{table.label}: it holds no records")
    columns = [collector.finish(count) for collector in collectors.values()]
    return Survey(_without_duplicates(columns, table.first.names() if table.first else ()), is_complete)


def _without_duplicates(columns: Sequence[Column], header: Sequence[str]) -> list[Column]:
    """Of a JSON path and those that continue it, the ones that can be read. A text may come in parts."""
    parents = {column.name.rpartition(".")[0] for column in columns if column.name not in header}
    texts = tuple(f"{each.name}." for each in columns if each.name in parents and each.distinct and not each.problem)
    kept = [each for each in columns if each.name not in parents or each.problem or f"{each.name}." in texts]
    return [each for each in kept if not each.name.startswith(texts)]


def _paths_in(rows: Rows) -> list[str]:
    """The names of the columns, with a dotted path for each value within JSON objects."""
    names, paths = list(rows.names()), dict[str, None]()
    for name in names:
        if name or names.count(name) == 1:
            cells = rows.head(name)
            paths |= dict.fromkeys(_paths(cells, name) if {dict, list} & set(map(type, cells)) else [name])
    return list(paths)


def _paths(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _paths(item, f"{name}.{key}")
    elif isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value)):
        for item in value:
            yield from _paths(item, name)
    elif not isinstance(value, Absent):
        yield name


class _Collector:
    """Gathers one column from chunks of rows. A table gives each of a chunk's distinct cells once."""

    def __init__(self, name: str, parsers: CellParsers) -> None:
        self.name, self.parsers = name, parsers
        self.cells: list[Any] = [None]  # the first is for the rows of chunks that lack the column
        self.parts: list[tuple[int, Array]] = []
        self.characters = 0
        self.has_written_lists = False
        self.times: list[Array] | None = None
        self.problem = ""

    def add(self, rows: Rows, start: int, count: int) -> None:
        """Take the first `count` of some rows, which follow `start` others."""
        if not self.parts:
            head = rows.head(self.name)
            self.has_written_lists = holds_written_lists(head)
            self.times = [] if _look_like_times(head, self.parsers.format.date_format) else None
        chosen = np.arange(count) if count < len(rows.lines) else None
        self.parts.append((start, rows.parse(self.name, self._numbered, chosen).array[:count]))
        if self.times is not None:
            try:
                read = CellReader(Field("#", "time", (self.name,), optional=True)).read(rows, self.parsers)
                self.times.append(read.slice(0, count).array)
            except CellError as error:
                cause = with_flag(error.problem.partition(f"{self.name!r}: ")[2]).rstrip(".")
                self.times, self.problem = None, f"{rows.unit} {rows.lines[error.position]}: {cause}"

    def _numbered(self, cells: Sequence[Any]) -> Ragged:
        self.cells += map(written_list, cells) if self.has_written_lists else cells
        self.characters += len(str(cells[::16])) * 16  # an estimate will do
        return Ragged.trusted(np.arange(len(self.cells) - len(cells), len(self.cells)))

    def finish(self, count: int) -> Column:
        """The column, in a table of `count` rows."""
        rows = np.zeros(count, np.int64)
        for start, part in self.parts:
            rows[start : start + len(part)] = part
        column = Column.of(self.name, self.cells, rows)
        if self.times and len(times := np.concatenate(self.times)) == len(column.codes):
            column.instants = settled(times, self.parsers.times_of(self.name).day_first).sum(axis=1)
        if self.problem:
            column.kind, column.problem = "time", self.problem
        return column


def _look_like_times(cells: list[Any], date_format: str | None) -> bool:
    """Whether most of some cells, or of the values in their lists, seem to be dates or times."""
    cells = cells[:_TIMES_TRIED]
    while list in set(map(type, cells)):
        cells = [item for cell in cells if type(cell) is list for item in cell][:_TIMES_TRIED]
    filled = [str(cell).strip() for cell in cells if not (isinstance(cell, Absent) or is_blank(cell))]
    return 2 * sum(_looks_like_time(text, date_format) for text in filled) > len(filled)


def _looks_like_time(text: str, date_format: str | None) -> bool:
    if as_number(text) is not None or not re.search(r"\d", text):
        return False
    with suppress(ValueError, re.error):
        return bool(datetime.strptime(text, date_format or "%Y-%m-%d"))
    return is_time(text) or bool(len(text) < 50 and _DATE.match(text) and re.search(r"\d:\d\d", text))
