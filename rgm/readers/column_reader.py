"""Parsing the columns of one table, which may come in several files, with its rows still in their own order."""

import logging
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from operator import itemgetter

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.cell_reader import CellParsers, CellReader
from rgm.readers.field import Field
from rgm.readers.format import Format, Layout
from rgm.readers.joins import Lookup
from rgm.readers.keys import KeyReader, Keys
from rgm.readers.rows import CellError, Rows, bad_line, shown
from rgm.readers.table_inputs import Named, read_rows
from rgm.readers.times import TimeParser

log = logging.getLogger("rgm")


@dataclass
class Origins:
    """Where each row of a table came from.

    Args:
        files: The files' names, for messages.
        units: What each counts its rows in: 'line' or 'row'.
        starts: The number of each one's first row, counted over all of them from 0.
        lines: The place of each row in its file.
    """

    files: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    lines: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, row: int) -> str:
        """A row's place, as in 'train.csv, line 12'."""
        file = bisect_right(self.starts, row) - 1
        return f"{self.files[file]}, {self.units[file]} {self.lines[row]}"


@dataclass(frozen=True)
class Columns:
    """A table's parsed columns.

    Args:
        values: By field, indices into `words`, numbers or instants. After an item for each row comes a blank one.
        words: By field, the distinct words as the files spell them.
        nesting: By field, how many lists enclose a cell's values.
        dated: By field of times, whether it holds dates and not numbers. One that is all blank is left out.
        doubts: By field of times, the seconds to add to each if day and month are the other way round. Only a field
            whose files do not show the way is here.
        keys: The columns of ids.
        origins: The rows' places.
        layout: How the files spell numbers and dates, where they show it and agree.
    """

    values: Mapping[str, Ragged]
    words: Mapping[str, Sequence[str]]
    nesting: Mapping[str, int]
    dated: Mapping[str, bool]
    doubts: Mapping[str, Array]
    keys: Mapping[str, Keys]
    origins: Origins
    layout: Layout

    def __len__(self) -> int:
        return len(self.origins)


class OpenTable:
    """The chunks of some files in turn, with lookup tables joined. The first chunk shows what columns there are.

    Args:
        tables: The files or data frames.
        format: How they are laid out.
        wanted: The columns that may be read, or None for all.
        lookups: The lookup tables that are joined to nothing yet. Those that join this table are taken from the list.
        keep_empty: As for `read_rows`.
    """

    def __init__(
        self,
        tables: Sequence[Named],
        format: Format,
        wanted: Collection[str] | None,
        lookups: list[Lookup],
        keep_empty: bool = False,
    ) -> None:
        self.label = ", ".join(table.label for table in tables)
        if wanted is not None:
            wanted = [*wanted, *(name for lookup in lookups for name in ([lookup.key] if lookup.key else lookup.names))]
        self.labels, self.lookups = [table.label for table in tables], list[Lookup]()
        self._rest = (
            (file, rows) for file, table in enumerate(tables) for rows in read_rows(table, format, wanted, keep_empty)
        )
        self.first: Rows | None
        self._first_file, self.first = next(self._rest, (0, None))
        for lookup in list(lookups):
            if self.first is not None and lookup.attach(self.first, self.label):
                lookups.remove(lookup)
                self.lookups.append(lookup)
                self.first = self._joined(self._first_file, self.first, [lookup])

    def has(self, column: str) -> bool:
        """Whether the table has a column."""
        return self.first is not None and self.first.has(column)

    def chunks(self) -> Iterator[tuple[int, Rows]]:
        """Each chunk, after the number of its file."""
        if self.first is not None:
            yield self._first_file, self.first
        for file, rows in self._rest:
            yield file, self._joined(file, rows, self.lookups)
        for lookup in self.lookups:
            lookup.report()

    def _joined(self, file: int, rows: Rows, lookups: Sequence[Lookup]) -> Rows:
        try:
            for lookup in lookups:
                rows = lookup.joined(rows)
        except CellError as error:
            raise bad_line(self.labels[file], rows.lines[error.position], error.problem, rows.unit) from None
        return rows


class ColumnReader:
    """Parses some fields and some columns of ids from a table.

    Args:
        format: How its files are laid out.
        fields: The fields.
        keys: A reader for each column of ids.
        nesting: How many lists enclose a cell's values, for the fields where that is already known.
        usual: The training data's layout, or None if this is the training data.
    """

    def __init__(
        self,
        format: Format,
        fields: Sequence[Field],
        keys: Sequence[KeyReader],
        nesting: Mapping[str, int],
        usual: Layout | None,
    ) -> None:
        self.format, self.keys, self.usual = format, keys, usual or Layout()
        self.readers = [CellReader(each, nesting.get(each.name), fills_blanks=usual is not None) for each in fields]
        self.values, self.shifts, self.codes = store.ColumnStore(), store.ColumnStore(), store.ColumnStore()
        self.origins, self.lines, self.count = Origins(), store.GrowingArray(), 0
        self.parsers: list[CellParsers] = []  # of each file that has rows

    def read(self, table: OpenTable) -> Columns:
        """All of a table's rows."""
        filled = ((file, rows) for file, rows in table.chunks() if len(rows.lines))
        for file, chunks in groupby(filled, itemgetter(0)):
            self.parsers.append(CellParsers(self.format, self.usual))
            for _, rows in chunks:
                try:
                    self._add(rows, file, table.labels[file])
                except CellError as error:
                    raise bad_line(table.labels[file], rows.lines[error.position], error.problem, rows.unit) from None
            self._report_guesses(table.labels[file], self.parsers[-1])
        return self._finish()

    def _add(self, rows: Rows, file: int, label: str) -> None:
        parsers, origins = self.parsers[-1], self.origins
        if len(origins.files) < len(self.parsers):
            origins.files.append(label)
            origins.units.append(rows.unit)
            origins.starts.append(self.count)
        numeric = (name for each in self.readers if not each.field.has_words for name in each.field.columns)
        own = (name for name in numeric if rows.has(name) and not rows.lookup_column(name))
        parsers.numbers.settle(chain.from_iterable(map(rows.head, own)), rows.delimiter)
        self.codes.append({key.column: key.read(rows, file) for key in self.keys})
        for reader in self.readers:
            self._append(reader.field, reader.read(rows, parsers))
        self.lines.append(np.asarray(rows.lines, np.int64))
        self.count += len(rows.lines)

    def _append(self, field: Field, value: Ragged) -> None:
        if field.kind == "time":
            self.shifts.append({field.name: Ragged.trusted(value.array[:, 2].astype(np.int32))})
            value = Ragged.trusted(np.column_stack([value.array[:, 0], value.array[:, 1]]), value.offsets)
        self.values.append({field.name: value})

    def _report_guesses(self, label: str, parsers: CellParsers) -> None:
        """Warn of what was assumed in reading one file, or refuse it if nothing supports the assumption."""
        if parsers.numbers.assumed:
            message = "%s: numbers such as %s read two ways. The decimal mark is a comma, as in the training data."
            log.warning(message, label, shown(parsers.numbers.assumed))
        for column, times in parsers.times.items():
            if times.lacks_years:
                log.warning("%s: column %r: the dates have no year, so all are taken to be in one.", label, column)
            if self.format.day_first is None and (doubt := times.doubt_about_years()):
                doubt = f"{label}: column {column!r}: {doubt}"
                if self.usual.day_first is None:
                    raise DataError(f"{doubt}. Write years in four digits, or, if the year is last, set day_first.")
                log.warning("%s. It is read last; write years in four digits if that is wrong.", doubt)

    def _finish(self) -> Columns:
        for reader in self.readers:
            self._append(reader.field, reader.blank())
        values, shifts, codes = self.values.finish(), self.shifts.finish(), self.codes.finish()
        origins = replace(self.origins, lines=self.lines.finish()) if self.count else self.origins
        dated, doubts = dict[str, bool](), dict[str, Array]()
        for each in (reader.field for reader in self.readers if reader.field.kind == "time"):
            parsers = [file.times_of(each.columns[0]) for file in self.parsers]
            if len(kinds := {parser.holds_dates for parser in parsers} - {None}) > 1:
                raise DataError(f"column {each.columns[0]!r} has dates in some of {', '.join(origins.files)} only")
            if kinds:
                dated[each.name] = True in kinds
            if self._settle_days(values[each.name], shifts[each.name].array, parsers):
                doubts[each.name] = shifts[each.name].array
        no_codes = Ragged.trusted(np.zeros(0, np.int32))
        orders = {parser.day_first for file in self.parsers for parser in file.times.values()} - {None}
        has_commas = {file.numbers.decimal for file in self.parsers} - {None} == {","} and not self.format.decimal
        return Columns(
            values,
            {reader.field.name: list(reader.words) for reader in self.readers},
            {reader.field.name: reader.nesting or 0 for reader in self.readers},
            dated,
            doubts,
            {key.column: key.keys(codes.get(key.column, no_codes).array) for key in self.keys},
            origins,
            Layout(orders.pop() if len(orders) == 1 else None, "," if has_commas else None),
        )

    def _settle_days(self, times: Ragged, shifts: Array, parsers: Sequence[TimeParser]) -> bool:
        """Put the day first where each file shows that, or else as in training. Returns whether any doubt is left.

        The shifts then lead to the other reading, and are 0 where there is none.
        """
        rows = [*self.origins.starts, self.count]
        bounds = times.row_offsets()[rows].tolist() if times.depth else rows
        in_doubt = False
        for parser, first, last in zip(parsers, bounds, bounds[1:], strict=False):
            day_first = self.usual.day_first if parser.day_first is None else parser.day_first
            for start, stop in store.blocks(last - first, times, shifts):
                if (shift := shifts[first + start : first + stop]).any():
                    if day_first:
                        times.array[first + start : first + stop, 0] += shift
                        shift *= -1
                    if parser.day_first is None:
                        in_doubt = True
                    else:
                        shift[:] = 0
        return in_doubt
