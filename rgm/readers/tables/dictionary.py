"""Dictionary encoding of a table's column, so that Python sees each distinct cell once."""

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.tables.engine import Engine


class Dictionary:
    """Numbers the distinct cells of a column as they first appear. DuckDB finds which rows are equal, all at once.

    Args:
        engine: The database.
        name: A name for its own table. One that has it already is replaced.
        column: The column.
        source: The clauses that select all the rows that may be asked for, as in 'FROM cells'.

    Attributes:
        values: What a reader has made of the cells so far, in parts.
    """

    def __init__(self, engine: Engine, name: str, column: str, source: str) -> None:
        self.db, self.name, self.count = engine.db, name, 0
        self.values: list[Ragged] = []
        [(size,)] = self.db.execute(f"CREATE OR REPLACE TABLE entries AS SELECT DISTINCT {column} {source}").fetchall()
        self.db.execute(
            f"CREATE OR REPLACE TABLE {name} AS SELECT position, entries.rowid::INTEGER AS entry"
            f" FROM (SELECT rowid AS position, {column} AS cell {source})"
            f" JOIN entries ON cell IS NOT DISTINCT FROM entries.{column}"
        )
        self._numbers = np.full(size, -1, np.int32)  # of the entries that have appeared

    def number(self, rows: Array) -> tuple[Array, Array]:
        """The number of the cell of each of some rows, which are in order, and the rows that have a cell first."""
        start, stop = int(rows[0]), int(rows[-1]) + 1
        query = f"SELECT (position - {start})::INTEGER AS place, entry FROM {self.name}"
        found = self.db.execute(f"{query} WHERE position >= {start} AND position < {stop}").fetchnumpy()
        entries = np.empty(stop - start, np.int32)
        entries[found["place"]] = found["entry"]
        entries = entries[rows - start]
        new = np.flatnonzero(self._numbers[entries] < 0)
        self._numbers[entries[new[::-1]]] = new[::-1]  # for now, the place of each one's first row
        firsts = new[self._numbers[entries[new]] == new]
        self._numbers[entries[firsts]] = self.count + np.arange(len(firsts))
        self.count += len(firsts)
        return self._numbers[entries], rows[firsts]
