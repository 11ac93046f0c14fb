"""Chunks of a table that DuckDB holds. It converts plain numbers and times, and Python sees other values once each."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.rows import CHUNK_CHARACTERS, CHUNK_ROWS, CellError, Parse, Rows, find_column, matches, reach
from rgm.readers.tables.dictionary import Dictionary
from rgm.readers.tables.engine import Engine

MOST_ROWS = 2**19  # in a chunk
MOST_BYTES = 2**26  # of text in a chunk, on average
FEW_ROWS = 2**10  # parsing so many takes less time than finding the equal ones
TEXTS = ("VARCHAR", "JSON")
FALSE_NUMBERS = ("_", "+-")  # DuckDB would take 1_000 and +-1

_INTEGERS = frozenset(f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT"))
_TEXT_AS_NUMBER = {
    ".": "try_cast({0} AS DOUBLE)",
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
        count: How many rows it has.
        size: How many bytes of text it has, at most.
        delimiter: The character between the cells of a text file. It is empty for a table that has types of its own.
        may_have_false_numbers: False if no cell holds any of the `FALSE_NUMBERS`, so that none needs searching.
        dictionaries: Those that last from chunk to chunk, by column and reader.
    """

    engine: Engine
    header: Sequence[str]
    types: Mapping[int, str]
    heading: str
    count: int
    size: int
    delimiter: str = ""
    may_have_false_numbers: bool = True
    dictionaries: dict[tuple[str, object], Dictionary] = field(default_factory=dict)

    def ranges(self) -> Iterator[tuple[int, int]]:
        """The (start, stop) of each chunk's rows. A table with no rows has one empty chunk, which shows its header."""
        count = self.count
        step = min(MOST_ROWS, 1 + count * MOST_BYTES // (self.size + 1))
        return ((start, min(start + step, count)) for start in range(0, max(count, 1), step))

    def fetch(self, start: int, stop: int, *expressions: str, where: str = "true", **bound: Any) -> list[Array]:
        """Some expressions' values for the rows of a range that meet the condition `where`. NULLs are masked."""
        selected = ", ".join(f"{expression} AS v{n}" for n, expression in enumerate(expressions))
        query = f"SELECT {selected} FROM cells WHERE rowid >= {start} AND rowid < {stop} AND ({where})"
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
    _heads: dict[str, list[Any]] = field(default_factory=dict, init=False)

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
        if name not in self._heads:
            self._heads[name] = self._cells(name, self.kept[:CHUNK_ROWS])
        return self._heads[name]

    def column(self, name: str) -> list[Any]:
        return self._cells(name, self.kept)

    def parse(self, name: str, parse: Parse, chosen: Array | None = None, reader: object = None) -> Ragged:
        rows = self.start + (self.kept if chosen is None else self.kept[chosen])
        if reader is None and len(rows) <= FEW_ROWS:
            known, values, codes, firsts = 0, list[Ragged](), np.arange(len(rows)), rows
        else:
            dictionary = self._dictionary(name, rows, reader)
            known, values, (codes, firsts) = dictionary.count, dictionary.values, dictionary.number(rows)
        cells = self._cells_at(name, firsts)
        size = sum(map(len, filter(None, cells))) if self._find(name)[1] in TEXTS else 0
        step = 1 + len(cells) * CHUNK_CHARACTERS // (size + 1)
        for start in range(0, len(cells), step):  # since text that is split takes many times its size
            try:
                values.append(parse(self._decoded(name, cells[start : start + step])))
            except CellError as error:
                first = int((codes == known + start + error.position).argmax())
                raise CellError(first if chosen is None else int(chosen[first]), error.problem) from None
        return Ragged.concatenate(values).take(codes)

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
            if decimal == "." and self.table.may_have_false_numbers:
                is_false = " OR ".join(f"contains({text}, '{mark}')" for mark in FALSE_NUMBERS)
                value = f"CASE WHEN NOT ({is_false}) THEN {value} END"
            remainder = rf"""CASE
                WHEN strlen({text}) <= 15 OR ({value})::VARCHAR = {text} THEN 0::DOUBLE
                WHEN regexp_full_match({text}, '-?\d{{1,30}}') THEN ({text}::HUGEINT - ({value})::HUGEINT)::DOUBLE
            END"""
        else:
            return None
        found = self._fetch(*([value, remainder] if exact else [value]))
        return np.column_stack([np.ma.filled(each, np.nan) for each in found])

    def plain_times(self, name: str, patterns: Sequence[str]) -> Array | None:
        column, kind = self._find(name)
        if kind.startswith(("TIMESTAMP", "DATE")):
            [ticks] = self._fetch(f"try(epoch_ns({column}))")
        elif kind == "VARCHAR" and patterns:
            [ticks] = self._fetch(f"try(epoch_ns(try_strptime({column}, $patterns)))", patterns=list(patterns))
        else:
            return None
        found, nanoseconds = np.zeros((3, len(ticks))).T, np.ma.getdata(ticks)  # a column is contiguous
        np.divmod(nanoseconds, 10**9, out=(found[:, 0], found[:, 1]))
        found[:, 1] /= 1e9
        found[np.ma.getmaskarray(ticks), 0] = np.nan
        return found

    def _fetch(self, *expressions: str, **bound: Any) -> list[Array]:
        """Some expressions' values for the rows that are kept."""
        found = self.table.fetch(self.start, self.stop, *expressions, **bound)
        return [values[self.kept] if len(self.kept) < len(values) else values for values in found]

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

    def _dictionary(self, name: str, rows: Array, reader: object) -> Dictionary:
        """A reader's dictionary of a whole column, kept for later chunks, or with None a new one of some rows."""
        engine, kept, (column, kind) = self.table.engine, self.table.dictionaries, self._find(name)
        if reader is None:
            return Dictionary(engine, None, column, self._only(rows))
        if (name, reader) not in kept:
            expected = dict.fromkeys(self._expected(name) if kind == "VARCHAR" else ())
            if self.stop - self.start == self.table.count:  # no other chunk will need it
                return Dictionary(engine, None, column, "FROM cells", expected)
            kept[name, reader] = Dictionary(engine, f"codes{len(kept)}", column, "FROM cells", expected)
        return kept[name, reader]

    def _expected(self, name: str) -> list[Any]:
        """A column's first cells: its head if that was fetched, or else few, since ids soon show that they are many."""
        return self._heads.get(name) or self._cells(name, self.kept[:FEW_ROWS])

    def _cells_at(self, name: str, rows: Array) -> list[Any]:
        if not len(rows):
            return []
        if rows[-1] - rows[0] < FEW_ROWS:  # fetching those between takes less time than listing these
            [cells] = self.table.fetch(int(rows[0]), int(rows[-1]) + 1, self._as_cell(name))
            return list(cells[rows - rows[0]].tolist())
        query = f"SELECT rowid AS position, {self._as_cell(name)} AS cell {self._only(rows)}"
        found = self.table.engine.db.execute(query).fetchnumpy()
        return list(found["cell"][np.argsort(found["position"], kind="stable")].tolist())

    def _only(self, rows: Array) -> str:
        """The clauses that select some rows, which are in order. They list those or the others, whichever are fewer."""
        start, stop = int(rows[0]), int(rows[-1]) + 1
        source = f"FROM cells WHERE rowid >= {start} AND rowid < {stop}"
        if len(rows) == stop - start:
            return source
        are_few = 2 * len(rows) < stop - start
        listed = rows if are_few else np.setdiff1d(np.arange(start, stop), rows, assume_unique=True)
        self.table.engine.db.register("listed", {"position": listed})
        return f"{source} AND rowid {'IN' if are_few else 'NOT IN'} (SELECT position FROM listed)"

    def _decoded(self, name: str, cells: list[Any]) -> list[Any]:
        if self._find(name)[1] != "JSON":
            return cells
        values = [None if cell is None else json.loads(cell) for cell in cells]
        return [reach(value, name.partition(".")[2]) for value in values] if self._nested_in(name) else values
