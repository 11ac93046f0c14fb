"""Joining lookup tables, such as one of products, to the rows that hold their keys."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.cell_reader import as_texts, key_texts
from rgm.readers.format import Format
from rgm.readers.rows import CellError, Parse, Rows, find_column, matches, shown
from rgm.readers.table_inputs import Named, Tables, listed, read_rows, records_of

log = logging.getLogger("rgm")


class Lookup:
    """A lookup table, held in memory. Once it is attached to another table by a key, it adds its columns to that.

    Args:
        table: The lookup table.
        format: How files are laid out.
        key: The column of the other table that holds its ids. By default, the column that the two share.
    """

    def __init__(self, table: Named, format: Format, key: str | None = None) -> None:
        self.label, self.key, self.delimiter = table.label, key, ""
        self.places: list[str] = []
        records: list[dict[str, Any]] = []
        for rows in read_rows(table, format):
            records += records_of(rows)
            self.delimiter = rows.delimiter
            self.places += [f"{rows.unit} {line}" for line in rows.lines]
        if not records:
            raise DataError(f"cannot join {self.label}: it has no rows")
        self.names = list(dict.fromkeys(name for record in records for name in record))
        # The last cell of each column is for an id that has no row.
        self.columns = [[*(record.get(name) for record in records), None] for name in self.names]
        self.added: list[str] = []
        self._index: dict[str, int] = {}
        self._repeated: set[str] = set()
        self._met: dict[str, int] = {}  # the rows that have each id with no row here, or with several

    def attach(self, rows: Rows, label: str) -> bool:
        """Join to the table that starts with these rows, if it has the key. Returns whether it has."""
        shared = [name for name in self.names if name and rows.has(name)]
        if not (rows.has(self.key) if self.key else shared):
            return False
        if self.key is None and len(shared) > 1 and shared[0] != self.names[0]:
            problem = f"{self.label} and {label} share the columns {', '.join(map(repr, shared))}"
            raise DataError(f"{problem}. Name the one to join on, as in --join COLUMN=FILE.")
        self.key = self.key or shared[0]
        own = (matches(self.key, self.names) or matches("id", self.names) or [0])[0]
        try:
            ids = key_texts(self.columns[own][:-1])
        except CellError as error:
            raise DataError(f"{self.label}, {self.places[error.position]}: {error.problem}") from None
        for position, name in enumerate(ids):
            if name and self._index.setdefault(name, position) != position:
                self._repeated.add(name)
        self.added = [name for name in self.names if name and name not in (self.names[own], *shared)]
        log.info("%s is joined by its column %r to %r of %s.", self.label, self.names[own], self.key, label)
        if hidden := ", ".join(repr(name) for name in shared if name != self.names[own]):
            log.warning("Columns that %s has too are read from there, and not from %s: %s.", label, self.label, hidden)
        return True

    def joined(self, rows: Rows) -> Rows:
        """Some rows with this table's columns added. An id with no row gets blanks, and one with several the first."""
        assert self.key is not None
        ids: list[str] = []

        def number(cells: Sequence[Any]) -> Ragged:
            ids.extend(key_texts(as_texts(cells, blank_if_absent=True)))
            return Ragged.trusted(np.arange(len(ids) - len(cells), len(ids)))

        codes = rows.parse(self.key, number).array if len(rows.lines) else np.zeros(0, int)
        for name, count in zip(ids, np.bincount(codes).tolist(), strict=True):
            if name not in self._index or name in self._repeated:
                self._met[name] = self._met.get(name, 0) + count
        return _JoinedRows(rows, self, np.array([self._index.get(name, len(self.places)) for name in ids], int)[codes])

    def report(self) -> None:
        """Warn of the ids that matched no row, or several."""
        unmatched = {name: count for name, count in self._met.items() if name not in self._repeated}
        repeated = {name: count for name, count in self._met.items() if name in self._repeated}
        for met, what in (
            (unmatched, "no row in %s, so its columns are blank"),
            (repeated, "several rows in %s, of which the first is used"),
        ):
            if met:
                message = f"Ids in %r that match {what}: %d, such as %s, in %d rows."
                log.warning(message, self.key, self.label, len(met), shown(next(iter(met))), sum(met.values()))


def read_lookups(
    join: Tables | Mapping[str, Tables], format: Format, known: Mapping[str, Sequence[str]]
) -> list[Lookup]:
    """The lookup tables of a `join` argument. `known` has the columns that each key added in training."""
    keyed = join.items() if isinstance(join, Mapping) else [(None, join)]
    lookups = [Lookup(table, format, key or None) for key, tables in keyed for table in listed(tables, "lookup table")]
    for lookup in lookups:
        fitting = [key for key, added in known.items() if all(matches(name, lookup.names) for name in added)]
        lookup.key = lookup.key or next(iter(fitting), None)
    return lookups


@dataclass(frozen=True)
class _JoinedRows(Rows):
    """Some rows with the columns of a lookup table, whose row for each of them is in `matched`."""

    rows: Rows
    lookup: Lookup
    matched: Array

    @property
    def lines(self) -> Sequence[int] | Array:
        return self.rows.lines

    @property
    def unit(self) -> str:
        return self.rows.unit

    @property
    def header(self) -> Sequence[str]:
        return [*self.rows.names(), *self.lookup.added]

    @property
    def delimiter(self) -> str:
        return self.rows.delimiter

    def has(self, name: str) -> bool:
        return self.rows.has(name) or self._is_added(name)

    def column(self, name: str) -> list[Any]:
        return self._cells(name, self.matched) if self._is_added(name) else self.rows.column(name)

    def head(self, name: str) -> list[Any]:
        return self._cells(name, np.unique(self.matched)) if self._is_added(name) else self.rows.head(name)

    def parse(self, name: str, parse: Parse, chosen: Array | None = None, reader: object = None) -> Ragged:
        if not self._is_added(name):
            return self.rows.parse(name, parse, chosen, reader)
        used, firsts, codes = np.unique(self.matched, return_index=True, return_inverse=True)
        try:
            return parse(self._cells(name, used)).take(codes)
        except CellError as error:
            label, places, row = self.lookup.label, self.lookup.places, used[error.position]
            source = f"From {label}, {places[row]}" if row < len(places) else f"No row of {label} has its id"
            raise CellError(int(firsts[error.position]), f"{error.problem} ({source}.)") from None

    def lookup_column(self, name: str) -> tuple[Sequence[Any], str] | None:
        if not self._is_added(name):
            return self.rows.lookup_column(name)
        return self.lookup.columns[find_column(name, self.lookup.names)], self.lookup.delimiter

    def type_of(self, name: str) -> str | None:
        return None if self._is_added(name) else self.rows.type_of(name)

    def plain_numbers(self, name: str, decimal: str | None, exact: bool = False) -> Array | None:
        return None if self._is_added(name) else self.rows.plain_numbers(name, decimal, exact)

    def plain_times(self, name: str, patterns: Sequence[str]) -> Array | None:
        return None if self._is_added(name) else self.rows.plain_times(name, patterns)

    def _is_added(self, name: str) -> bool:
        return bool(matches(name, self.lookup.added))

    def _cells(self, name: str, rows: Array) -> list[Any]:
        return list(map(self.lookup.columns[find_column(name, self.lookup.names)].__getitem__, rows.tolist()))
