"""Chunks of a table that DuckDB holds. It converts plain numbers and times, and Python sees other values once each."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.rows import CHUNK_CHARACTERS, CHUNK_ROWS, CellError, Parse, Rows, find_column, matches, reach
from rgm.readers.tables.engine import Engine

MOST_ROWS = 2**19  # in a chunk
MOST_BYTES = 2**26  # of text in a chunk, on average

_INTEGERS = frozenset(f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT"))
_TEXTS = ("VARCHAR", "JSON")
_TEXT_AS_NUMBER = {  # DuckDB would take 1_000 and +-1
    ".": "CASE WHEN NOT (contains({0}, '_') OR contains({0}, '+-')) THEN try_cast({0} AS DOUBLE) END",
    ",": r"CASE WHEN regexp_full_match({0}, '-?\d+(,\d+)?') THEN try_cast(replace({0}, ',', '.') AS DOUBLE) END",
    None: r"CASE WHEN regexp_full_match({0}, '-?\d+') THEN try_cast({0} AS DOUBLE) END",
}


@dataclass(frozen=True)
class Table:
    """A table in the database under the name `cells`, where the column at position N of the header is called cN.

    Args:
        engine: The database.
        header: The names of all columns.
        types: By position, the DuckDB types of the columns that were loaded. Lists and structs are held as JSON.
        heading: The header's place, for messages, as in 'train.csv, line 1'.
        delimiter: The character between the cells of a text file. It is empty for a table that has types of its own.
    """

    engine: Engine
    header: Sequence[str]
    types: Mapping[int, str]
    heading: str
    delimiter: str = ""

    def ranges(self) -> Iterator[tuple[int, int]]:
        """The (start, stop) of each chunk's rows. A table with no rows has one empty chunk, which shows its header."""
        sizes = [f"coalesce(sum(strlen(c{n})), 0)" for n, kind in self.types.items() if kind in _TEXTS]
        [(count, size)] = self.engine.db.execute(f"SELECT count(*), {' + '.join(['1', *sizes])} FROM cells").fetchall()
        step = min(MOST_ROWS, 1 + count * MOST_BYTES // size)
        return ((start, min(start + step, count)) for start in range(0, max(count, 1), step))

    def fetch(self, start: int, stop: int, *expressions: str, **bound: Any) -> list[Array]:
        """Some expressions' values for a range of rows. NULLs are masked."""
        selected = ", ".join(f"{expression} AS v{n}" for n, expression in enumerate(expressions))
        query = f"SELECT {selected} FROM cells WHERE rowid >= {start} AND rowid < {stop}"
        return [np.asanyarray(values) for values in self.engine.db.execute(query, bound).fetchnumpy().values()]


@dataclass(frozen=True)
class TableChunk(Rows):
    """The `Rows` of a table from `start` to before `stop`.

    Args:
        table: The table.
        start, stop: The range of its rows.
        kept: Which of those hold data, counted from `start`.
        lines: The line, or the row counted from 1, of each that is kept.
    """

    table: Table
    start: int
    stop: int
    kept: Array
    lines: Sequence[int] | Array = ()

    @property
    def header(self) -> Sequence[str]:
        return self.table.header

    @property
    def delimiter(self) -> str:
        return self.table.delimiter

    @property
    def unit(self) -> str:
        return "line" if self.delimiter else "row"

    def has(self, name: str) -> bool:
        return bool(matches(name, self.header) or self._nested_in(name))

    def type_of(self, name: str) -> str | None:
        return None if self.delimiter or self._nested_in(name) else self._find(name)[1]

    def head(self, name: str) -> list[Any]:
        return self._cells(name, self.kept[:CHUNK_ROWS])

    def column(self, name: str) -> list[Any]:
        return self._cells(name, self.kept)

    def parse(self, name: str, parse: Parse, chosen: Array | None = None) -> Ragged:
        cells, codes = self._distinct(name, self.kept if chosen is None else self.kept[chosen])
        size = sum(map(len, filter(None, cells))) if self._find(name)[1] in _TEXTS else 0
        step, parts = 1 + len(cells) * CHUNK_CHARACTERS // (size + 1), []
        for start in range(0, len(cells), step):  # since text that is split takes many times its size
            try:
                parts.append(parse(self._decoded(name, cells[start : start + step])))
            except CellError as error:
                first = int((codes == start + error.position).argmax())
                raise CellError(first if chosen is None else int(chosen[first]), error.problem) from None
        return Ragged.concatenate(parts).take(codes)

    def plain_numbers(self, name: str, decimal: str | None, exact: bool = False) -> Array | None:
        column, kind = self._find(name)
        if kind in _INTEGERS:
            value = f"{column}::DOUBLE"
            remainder = f"({column}::HUGEINT - {value}::HUGEINT)::DOUBLE"
        elif kind in ("FLOAT", "DOUBLE", "BOOLEAN"):
            value, remainder = f"{column}::DOUBLE", "0::DOUBLE"
        elif kind == "VARCHAR" or kind.startswith("DECIMAL"):
            text = f"{column}::VARCHAR"
            value = _TEXT_AS_NUMBER[decimal if kind == "VARCHAR" else "."].format(text)
            remainder = rf"""CASE
                WHEN strlen({text}) <= 15 OR ({value})::VARCHAR = {text} THEN 0::DOUBLE
                WHEN regexp_full_match({text}, '-?\d{{1,30}}') THEN ({text}::HUGEINT - ({value})::HUGEINT)::DOUBLE
            END"""
        else:
            return None
        found = self.table.fetch(self.start, self.stop, *([value, remainder] if exact else [value]))
        return np.column_stack([np.ma.filled(each, np.nan)[self.kept] for each in found])

    def plain_times(self, name: str, patterns: Sequence[str]) -> Array | None:
        column, kind = self._find(name)
        if kind.startswith(("TIMESTAMP", "DATE")):
            [ticks] = self.table.fetch(self.start, self.stop, f"try(epoch_ns({column}))")
        elif kind == "VARCHAR" and patterns:
            moment = f"try_strptime({column}, $patterns)"
            [ticks] = self.table.fetch(self.start, self.stop, f"try(epoch_ns({moment}))", patterns=list(patterns))
        else:
            return None
        seconds, nanoseconds = np.divmod(np.ma.getdata(ticks)[self.kept], 10**9)
        return np.column_stack([np.where(np.ma.getmaskarray(ticks)[self.kept], np.nan, seconds), nanoseconds / 1e9])

    def _nested_in(self, name: str) -> str | None:
        """The column of lists or structs that a dotted name reaches into, if it names no column itself."""
        outer = name.partition(".")[0]
        holds_json = any(self.table.types.get(position) == "JSON" for position in matches(outer, self.header))
        return outer if holds_json and not matches(name, self.header) else None

    def _find(self, name: str) -> tuple[str, str]:
        """A column's name in the database, and its type."""
        try:
            position = find_column(self._nested_in(name) or name, self.header)
        except CellError as error:
            raise DataError(f"{self.table.heading}: {error.problem}") from None
        return f"c{position}", self.table.types[position]

    def _as_cell(self, name: str) -> str:
        """The expression for a column as Python takes it: as one of JSON's scalars, or else as text."""
        column, kind = self._find(name)
        return column if kind in _INTEGERS or kind in ("BOOLEAN", "DOUBLE") else f"{column}::VARCHAR"

    def _cells(self, name: str, rows: Array) -> list[Any]:
        [cells] = self.table.fetch(self.start, self.start + int(rows.max(initial=-1)) + 1, self._as_cell(name))
        return self._decoded(name, cells[rows].tolist())

    def _distinct(self, name: str, rows: Array) -> tuple[list[Any], Array]:
        """The distinct cells of some rows, as they first appear, and the index of each row's among them."""
        db, column = self.table.engine.db, self._find(name)[0]
        source = self._only(rows)
        db.execute(f"CREATE OR REPLACE TABLE firsts AS SELECT {column}, min(rowid) AS first {source} GROUP BY ALL")
        distinct = db.execute(f"SELECT {self._as_cell(name)} AS cell, first FROM firsts").fetchnumpy()
        found = db.execute(
            f"SELECT position, first FROM (SELECT rowid AS position, {column} AS cell {source})"
            f" JOIN firsts ON cell IS NOT DISTINCT FROM firsts.{column}"
        ).fetchnumpy()
        order, codes = np.argsort(distinct["first"]), np.empty(self.stop - self.start, np.int64)
        codes[distinct["first"][order] - self.start] = np.arange(len(order))
        codes[found["position"] - self.start] = codes[found["first"] - self.start]
        return distinct["cell"][order].tolist(), codes[rows]

    def _only(self, rows: Array) -> str:
        """The clauses that select some rows, which are in order. They list those or the others, whichever are fewer."""
        first, stop = (self.start + int(rows[0]), self.start + int(rows[-1]) + 1) if len(rows) else (0, 0)
        source = f"FROM cells WHERE rowid >= {first} AND rowid < {stop}"
        if len(rows) == stop - first:
            return source
        are_few, listed = 2 * len(rows) < stop - first, rows + self.start
        listed = listed if are_few else np.setdiff1d(np.arange(first, stop), listed, assume_unique=True)
        self.table.engine.db.register("listed", {"position": listed})
        return f"{source} AND rowid {'IN' if are_few else 'NOT IN'} (SELECT position FROM listed)"

    def _decoded(self, name: str, cells: list[Any]) -> list[Any]:
        if self._find(name)[1] != "JSON":
            return cells
        values = [None if cell is None else json.loads(cell) for cell in cells]
        return [reach(value, name.partition(".")[2]) for value in values] if self._nested_in(name) else values
