"""Writing a table a block of rows at a time, and giving it as CSV, as Parquet or as a data frame."""

import importlib.util
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rgm.errors import ConfigError, suggest
from rgm.files import replacing
from rgm.ragged.value import Array
from rgm.readers.spelling import BOOLEANS, canonical
from rgm.readers.tables.engine import Engine, open_engine
from rgm.readers.tables.frames import LIBRARIES, library_of

_FORMULA = r"^\s*[-+=@]|^[\t\r]"  # what a spreadsheet would run, and not show
_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"


class Column(NamedTuple):
    """A column's name, and its DuckDB type."""

    name: str
    type: str


class TableWriter:
    """A table that is gathered in parts. Each part is some of its columns, for all of its rows."""

    def __init__(self, engine: Engine) -> None:
        self.db = engine.db
        self.parts: list[Sequence[Column]] = []
        self.db.execute("SET TimeZone = 'UTC'")

    def add_part(self, columns: Sequence[Column]) -> int:
        """Put some columns to the left of those that there are, and return the number to `append` to them by."""
        part = len(self.parts)
        held = (f"p{part}c{n} {'DOUBLE' if each.type == 'DOUBLE' else 'VARCHAR'}" for n, each in enumerate(columns))
        self.db.execute(f"CREATE TABLE part{part} ({', '.join(held)})")
        self.parts.append(columns)
        return part

    def append(self, part: int, cells: Sequence[Sequence[Any]]) -> None:
        """Add some rows to a part, given as the cells of each of its columns."""
        arrays = map(_as_array, self.parts[part], cells)
        self.db.register("block", {f"c{n}": array for n, array in enumerate(arrays)})
        self.db.execute(f"INSERT INTO part{part} FROM block")

    def write_csv(self, path: Path) -> None:
        """Write the table as CSV, with lists as JSON. Text that a spreadsheet would run starts with an apostrophe."""
        query = self._query(_without_formula, lambda name: f"'{name}" if re.search(_FORMULA, name) else name)
        options = "FORMAT csv, HEADER, COMPRESSION none, USE_TMP_FILE false"
        self.db.execute(f"COPY ({query}) TO ? ({options})", [str(path.absolute())])

    def write_parquet(self, path: Path) -> None:
        """Write the table as one Parquet file."""
        query = f"COPY ({self._query(_typed)}) TO ? (FORMAT parquet, USE_TMP_FILE false)"
        self.db.execute(query, [str(path.absolute())])

    def to_frame(self, library: str) -> Any:
        """The table as a data frame of one of the `LIBRARIES`."""
        relation = self.db.sql(self._query(_typed))
        if library == "pandas":
            return relation.df(date_as_object=True)  # as pandas itself reads dates from Parquet
        module = importlib.import_module(LIBRARIES[library])
        return module.DataFrame(relation) if library == "polars" else module.table(relation)

    def _query(self, value: Callable[[str, str], str], rename: Callable[[str], str] = str) -> str:
        """The query for the whole table. `value` makes a column's expression from its stored name and its type."""
        selected, taken = [], set[str]()
        for part, columns in reversed(list(enumerate(self.parts))):
            for n, (name, kind) in enumerate(columns):
                name = rename(name).replace("\0", " ") or "_"
                while name.lower() in taken:  # DuckDB's names have no letter case
                    name += "_"
                taken.add(name.lower())
                quoted = name.replace('"', '""')
                selected.append(f'{value(f"p{part}c{n}", kind)} AS "{quoted}"')
        tables = " POSITIONAL JOIN ".join(f"part{part}" for part in range(len(self.parts)))
        return f"SELECT {', '.join(selected)} FROM {tables}"


def frame_of(columns: Mapping[Column, Sequence[Any]], library: str | None) -> Any:
    """A small table as a data frame of a library, by default pandas."""
    chosen = choose_library(library, None)
    with open_engine("make a data frame") as engine:
        return _holding(engine, columns).to_frame(chosen)


def write_table(columns: Mapping[Column, Sequence[Any]], path: Path) -> None:
    """Write a small table as CSV or as Parquet, by the ending of `path`."""
    with replacing(path) as fresh, open_engine(f"write {path}") as engine:
        table = _holding(engine, columns)
        if path.suffix.lower() == ".csv":
            table.write_csv(fresh)
        else:
            table.write_parquet(fresh)


def _holding(engine: Engine, columns: Mapping[Column, Sequence[Any]]) -> TableWriter:
    table = TableWriter(engine)
    table.append(table.add_part(list(columns)), list(columns.values()))
    return table


def choose_library(wanted: str | None, data: object) -> str:
    """The library whose data frame to give: the one that is wanted, or that of some data, or else pandas."""
    library = wanted or library_of(data) or "pandas"
    if library not in LIBRARIES:
        raise ConfigError(f"there are no data frames of {library!r}. {suggest(str(library), LIBRARIES)}")
    if importlib.util.find_spec(LIBRARIES[library]) is None:
        problem = f"a data frame needs {LIBRARIES[library]}, which is not installed"
        raise ConfigError(f"{problem}. Install it, or choose another library, or write a file.")
    return library


def type_of_cells(cells: Collection[Any]) -> str:
    """The type that a reader of CSV or JSON would give some cells. Codes with leading zeros stay text."""
    texts = [str(cell) for cell in cells if cell not in (None, "")]
    if texts and all(re.fullmatch(r"0|-?[1-9]\d{0,18}", text, re.ASCII) and abs(int(text)) < 2**63 for text in texts):
        return "BIGINT"
    if texts and all(len(text) <= 16 and re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", text, re.ASCII) for text in texts):
        return "DOUBLE"
    return "BOOLEAN" if texts and all(canonical(text) in BOOLEANS for text in texts) else "VARCHAR"


def _as_array(column: Column, cells: Sequence[Any]) -> Array:
    """Cells as a part holds them: numbers as they are, lists as JSON, and all else as text."""
    if column.type == "DOUBLE":
        return np.array([None if cell == "" else cell for cell in cells] if "" in cells else cells, float)
    if column.type.endswith("]"):
        return np.array([None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in cells], object)
    return np.array([None if cell is None else str(cell) for cell in cells], object)


def _without_formula(held: str, kind: str) -> str:
    """The expression for a stored column, with an apostrophe before any text that a spreadsheet would run."""
    if kind == "DOUBLE":
        return held
    is_formula = f"regexp_matches({held}, '{_FORMULA}') AND NOT regexp_full_match({held}, '{_NUMBER}')"
    return f"CASE WHEN {is_formula} THEN '''' || {held} ELSE {held} END"


def _typed(held: str, kind: str) -> str:
    """The expression that casts a stored column to its own type."""
    if kind in ("DOUBLE", "VARCHAR"):
        return held
    return f"{held}::JSON::{kind}" if kind.endswith("]") else f"nullif({held}, '')::{kind}"
