"""Dictionary encoding of a table's column, so that Python sees each distinct cell once."""

from collections.abc import Collection

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.tables.engine import Engine

FEW_CELLS = 16  # searching a list of so many is quicker than a join
_PART = 2**14  # rows that are numbered at once. Few of a later part's are then new.


class Dictionary:
    """Numbers the distinct cells of a column as they first appear. DuckDB finds which rows are equal, all at once.

    Args:
        engine: The database.
        name: A name for a table that keeps each row's entry, or None if `number` will be called only once.
        column: The column.
        source: The clauses that select all the rows that may be asked for, as in 'FROM cells'.
        expected: The texts that the column seems to hold. If they are few, there is no table until another appears.

    Attributes:
        values: What a reader has made of the cells so far, in parts.
    """

    def __init__(
        self, engine: Engine, name: str | None, column: str, source: str, expected: Collection[str] = ()
    ) -> None:
        self.db, self.name, self.column, self.source, self.count = engine.db, name, column, source, 0
        self.values: list[Ragged] = []
        self._few = list(expected) if len(expected) <= FEW_CELLS else []
        self._numbers = np.full(len(self._few) or self._make_table(), -1, np.int32)  # of the entries that have appeared

    def number(self, rows: Array) -> tuple[Array, Array]:
        """The number of the cell of each of some rows, which are in order, and the rows that have a cell first."""
        entries = self._entries(rows)
        if self._few and entries.min() < 0:
            self._make_table()
            self._numbers, self._few = np.append(self._numbers, np.int32(-1))[self._among_few("FROM entries")], []
            entries = self._entries(rows)
        firsts = [at + self._take_in(entries[at : at + _PART]) for at in range(0, len(entries), _PART)]
        return self._numbers[entries], rows[np.concatenate(firsts)]

    def _make_table(self) -> int:
        """Find the `entries`, which are the distinct cells, and that of each row. Returns how many there are."""
        db, column, source = self.db, self.column, self.source
        [(size,)] = db.execute(f"CREATE OR REPLACE TABLE entries AS SELECT DISTINCT {column} {source}").fetchall()
        if self.name:
            db.execute(f"CREATE TABLE {self.name} AS {self._join()}")
        return int(size)

    def _join(self) -> str:
        """The query for the position and the entry of each row."""
        return (
            "(SELECT position, entries.rowid::INTEGER AS entry"
            f" FROM (SELECT rowid AS position, {self.column} AS cell {self.source})"
            f" JOIN entries ON cell IS NOT DISTINCT FROM entries.{self.column})"
        )

    def _entries(self, rows: Array) -> Array:
        """The entry of each of some rows: in the table, or else among the few texts."""
        start, stop = int(rows[0]), int(rows[-1]) + 1
        if self._few:
            entries = self._among_few(f"FROM cells WHERE rowid >= {start} AND rowid < {stop}")
        else:
            query = f"SELECT (position - {start})::INTEGER AS place, entry FROM {self.name or self._join()}"
            found = self.db.execute(f"{query} WHERE position >= {start} AND position < {stop}").fetchnumpy()
            entries = np.empty(stop - start, np.int32)
            entries[found["place"]] = found["entry"]
        return entries[rows - start] if len(rows) < len(entries) else entries

    def _among_few(self, source: str) -> Array:
        """The place among the few texts of each cell that some clauses select, or -1."""
        query = f"SELECT list_position(?::VARCHAR[], {self.column}) AS place {source}"
        places = self.db.execute(query, [self._few]).fetchnumpy()["place"]
        return np.subtract(np.ma.filled(places, 0), 1, dtype=np.intp)

    def _take_in(self, entries: Array) -> Array:
        """Number the entries that are new. Returns the place where each of them is first."""
        new = np.flatnonzero(self._numbers[entries] < 0)
        unseen = entries[new]
        self._numbers[unseen[::-1]] = new[::-1]  # for now, the place of each one's first row
        firsts = new[self._numbers[unseen] == new]
        self._numbers[entries[firsts]] = self.count + np.arange(len(firsts))
        self.count += len(firsts)
        return np.asarray(firsts)
