"""`Rows`: a chunk of a file's rows, whose columns are found by name. The parser of every format gives them."""

import re
import reprlib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from rgm.errors import DataError, suggest
from rgm.ragged import Ragged
from rgm.ragged.value import Array

CHUNK_ROWS = 8192
CHUNK_CHARACTERS = 2**21

Parse = Callable[[Sequence[Any]], Ragged]  # from some cells to a value with an item for each


class CellError(Exception):
    """A fault in the cell at `position` among many that are handled together. The caller knows its line."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position
        self.problem = problem


class AbsentError(CellError):
    """A `CellError` for a cell that is `Absent`."""


@dataclass(frozen=True)
class Absent:
    """A placeholder for a key that a record lacks, with the message to give if the field is not optional."""

    problem: str


class Rows(Protocol):
    """Some consecutive rows of a file or a table, which are read a column at a time."""

    @property
    def lines(self) -> Sequence[int] | Array:
        """The place of each row, counted from 1."""

    @property
    def unit(self) -> str:
        """What those places count: 'line' or 'row'."""

    @property
    def header(self) -> Sequence[str] | None:
        """The columns' names, or None where the rows are JSON objects."""

    @property
    def delimiter(self) -> str:
        """The character between cells, if any, which hints at the decimal mark."""

    def names(self) -> Sequence[str]:
        """The header, or all the keys that the objects have."""
        return self.header or ()

    def has(self, name: str) -> bool:
        """Whether the header, or any of the objects, has a column."""

    def column(self, name: str) -> list[Any]:
        """A column's cell in each row, with `Absent` where an object lacks it."""

    def head(self, name: str) -> list[Any]:
        """The first `CHUNK_ROWS` cells of a column, or more, from which its form is settled."""
        return self.column(name)

    def parse(self, name: str, parse: Parse, chosen: Array | None = None, reader: object = None) -> Ragged:
        """A column parsed, with an item for each row or for each that is `chosen`.

        A table parses a chunk's equal cells once. For a `reader`, it also keeps their values for its later chunks.
        """
        assert chosen is None, "only a table leaves some of its cells to parse"
        return parse(self.column(name))

    def lookup_column(self, name: str) -> tuple[Sequence[Any], str] | None:
        """Where a lookup table added a column, all the cells that it has there, and that table's delimiter."""
        return None

    def type_of(self, name: str) -> str | None:
        """A column's DuckDB type, where the table has types of its own."""
        return None

    def plain_numbers(self, name: str, decimal: str | None, exact: bool = False) -> Array | None:
        """The numbers that a table converts by itself, [n_rows, 1], with NaN for other cells. None if there are none.

        With `exact`, a second column has what rounding took from each.
        """
        return None

    def plain_times(self, name: str, patterns: Sequence[str]) -> Array | None:
        """The same for times, [n_rows, 3], with shifts of 0. Text is converted where it fits a `strptime` pattern."""
        return None


@dataclass(frozen=True)
class Chunk(Rows):
    """The `Rows` that a parser gives, as Python values.

    Args:
        lines: The line on which each row starts.
        rows: Lists of cells, or JSON objects if there is no header.
        header: The columns' names.
        unit: What `lines` counts.
    """

    lines: Sequence[int] = ()
    rows: Sequence[Any] = ()
    header: Sequence[str] | None = None
    unit: str = "line"
    delimiter = ""

    def names(self) -> Sequence[str]:
        return self.header or list(dict.fromkeys(key for row in self.rows for key in row))

    def has(self, name: str) -> bool:
        if self.header is None:
            return not all(_is_absent(reach(row, name)) for row in self.rows)
        return bool(matches(name, self.header))

    def column(self, name: str) -> list[Any]:
        if self.header is None:
            return [reach(row, name) for row in self.rows]
        position = find_column(name, self.header)
        return [row[position] for row in self.rows]


def _is_absent(cell: Any) -> bool:
    while isinstance(cell, list) and cell:
        cell = cell[0]
    return isinstance(cell, Absent)


@lru_cache(4096)
def plain_name(name: str) -> str:
    """A column's name without letter case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def matches(name: str, header: Collection[Any]) -> list[int]:
    """Where a name is in a header: exactly, or else in another letter case or spacing."""
    exact = [position for position, other in enumerate(header) if other == name]
    return exact or [position for position, other in enumerate(header) if plain_name(str(other)) == plain_name(name)]


def find_column(name: str, header: Sequence[str]) -> int:
    """The position of the one column that has a name. Raises `CellError` if there are none or several."""
    found = matches(name, header)
    if not found:
        raise CellError(0, f"there is no column {name!r}. {suggest(name, header)}")
    if len(found) > 1:
        raise CellError(0, f"columns {found[0] + 1} and {found[1] + 1} are both called {name!r}; rename one")
    return found[0]


def wanted_positions(header: Sequence[str], wanted: Collection[str] | None) -> list[int]:
    """The columns that some names may read, dotted names included. With None, all of them."""
    names = header if wanted is None else [*wanted, *(name.partition(".")[0] for name in wanted)]
    return sorted({position for name in names for position in matches(name, header)})


def reach(value: Any, path: str, depth: int = 0) -> Any:
    """Follow a dotted path through objects, keeping the lists on the way."""
    if isinstance(value, list | tuple) and depth < 32:
        return [reach(item, path, depth + 1) for item in value]
    if not isinstance(value, dict) and not isinstance(value, Mapping):
        return Absent(f"expected an object with the key '{path}', found {shown(value)}")
    if path in value:
        return value[path]
    head, _, rest = path.partition(".")
    if rest and head in value:
        return reach(value[head], rest, depth)
    if len(found := matches(path, value)) == 1:
        return list(value.values())[found[0]]
    if rest and len(found := matches(head, value)) == 1:
        return reach(list(value.values())[found[0]], rest, depth)
    return Absent(f"there is no key '{path}'; the keys are {', '.join(map(str, value)) or 'none':.200}")


def shown(value: Any) -> str:
    """A value for a message: short, and with no control characters."""
    return repr(value if len(value) <= 60 else value[:60] + "...") if isinstance(value, str) else reprlib.repr(value)


def chunked(rows: Iterable[tuple[int, Any, int]], header: Sequence[str] | None) -> Iterator[Chunk]:
    """Gather (line, row, size in characters) into chunks, so that all later work is on whole columns."""
    lines, chunk, total = [], [], 0
    for line, row, size in rows:
        lines.append(line)
        chunk.append(row)
        total += size
        if total > CHUNK_CHARACTERS or len(chunk) >= CHUNK_ROWS:
            yield Chunk(lines, chunk, header)
            lines, chunk, total = [], [], 0
    if chunk:
        yield Chunk(lines, chunk, header)


def bad_line(label: str, line: int, problem: str, unit: str = "line") -> DataError:
    """An error to raise for one row of a file, as in 'train.csv, line 12: PROBLEM'."""
    return DataError(f"{label}, {unit} {line}: {problem}")
