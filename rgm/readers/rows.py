"""What every parser gives: chunks of a file's rows, whose columns are found by name."""

import re
import reprlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rgm.errors import DataError, suggest

CHUNK_ROWS = 8192
CHUNK_CHARACTERS = 2**21


class CellError(Exception):
    """A fault in the cell at `position` among many that are handled together. The caller knows its line."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position
        self.problem = problem


@dataclass(frozen=True)
class Absent:
    """A placeholder for a key that a record lacks, with the message to give if the field is not optional."""

    problem: str


@dataclass(frozen=True)
class Chunk:
    """Some consecutive rows of a file.

    Args:
        lines: The line on which each row starts.
        rows: Lists of cells, or JSON objects if there is no header.
        header: The columns' names.
        delimiter: The character between cells, which hints at the decimal mark.
    """

    lines: Sequence[int]
    rows: Sequence[Any]
    header: Sequence[str] | None = None
    delimiter: str = ""

    def has(self, name: str) -> bool:
        """Whether the header, or any of the objects, has a column."""
        if self.header is None:
            return not all(_is_absent(_reach(row, name)) for row in self.rows)
        return bool(matches(name, self.header))

    def column(self, name: str) -> list[Any]:
        """A column's cell in each row, with `Absent` where an object lacks it."""
        if self.header is None:
            return [_reach(row, name) for row in self.rows]
        found = matches(name, self.header)
        if not found:
            raise CellError(0, f"there is no column '{name}'. {suggest(name, self.header)}")
        if len(found) > 1:
            raise CellError(0, f"columns {found[0] + 1} and {found[1] + 1} are both called '{name}'; rename one")
        return [row[found[0]] for row in self.rows]

    def records(self) -> Iterator[tuple[int, Any]]:
        """Each row's line, and the row as a dict."""
        records = (dict(zip(self.header, row, strict=True)) for row in self.rows) if self.header else self.rows
        return zip(self.lines, records, strict=True)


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


def _reach(value: Any, path: str, depth: int = 0) -> Any:
    """Follow a dotted path through objects, keeping the lists on the way."""
    if isinstance(value, list | tuple) and depth < 32:
        return [_reach(item, path, depth + 1) for item in value]
    if not isinstance(value, dict) and not isinstance(value, Mapping):
        return Absent(f"expected an object with the key '{path}', found {shown(value)}")
    if path in value:
        return value[path]
    head, _, rest = path.partition(".")
    if rest and head in value:
        return _reach(value[head], rest, depth)
    if len(found := matches(path, value)) == 1:
        return list(value.values())[found[0]]
    if rest and len(found := matches(head, value)) == 1:
        return _reach(list(value.values())[found[0]], rest, depth)
    return Absent(f"there is no key '{path}'; the keys are {', '.join(map(str, value)) or 'none':.200}")


def shown(value: Any) -> str:
    """A value for a message: short, and with no control characters."""
    return repr(value if len(value) <= 60 else value[:60] + "...") if isinstance(value, str) else reprlib.repr(value)


def chunked(rows: Iterable[tuple[int, Any, int]], header: Sequence[str] | None, delimiter: str = "") -> Iterator[Chunk]:
    """Gather (line, row, size in characters) into chunks, so that all later work is on whole columns."""
    lines, chunk, total = [], [], 0
    for line, row, size in rows:
        lines.append(line)
        chunk.append(row)
        total += size
        if total > CHUNK_CHARACTERS or len(chunk) >= CHUNK_ROWS:
            yield Chunk(lines, chunk, header, delimiter)
            lines, chunk, total = [], [], 0
    if chunk:
        yield Chunk(lines, chunk, header, delimiter)


def bad_line(label: str, line: int, problem: str) -> DataError:
    return DataError(f"{label}, line {line}: {problem}")
