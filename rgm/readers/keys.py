"""The columns that name rows and groups of rows. They are kept as the user has them, to go out with predictions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.cell_reader import key_texts, numbered, numbering
from rgm.readers.rows import CellError, Rows


@dataclass(frozen=True)
class Keys:
    """A column of ids, dictionary-encoded.

    Args:
        cells: The ids, as JSON's scalars.
        codes: The index of each item's id among them.
        type: The column's DuckDB type, where its table has types of its own.
    """

    cells: Sequence[Any]
    codes: Array
    type: str | None = None

    def take(self, items: Array) -> Self:
        """The keys of some items."""
        return replace(self, codes=self.codes[items])

    def tolist(self) -> list[Any]:
        """The id of each item."""
        return list(map(self.cells.__getitem__, self.codes.tolist()))


class KeyReader:
    """Reads a column of ids. A row that lacks one gets None.

    Args:
        column: The column.
        recurs: Whether many rows may have one id, so that it pays to find the equal ones.
    """

    def __init__(self, column: str, recurs: bool = True) -> None:
        self.column, self.recurs = column, recurs
        self.cells: list[Any] = []
        self.type: str | None = None

    def read(self, rows: Rows, file: int) -> Ragged:
        """The index into `cells` of each row's id. `file` counts the files that are read in turn."""
        if not rows.has(self.column):
            return self._codes([None]).take(np.zeros(len(rows.lines), int))
        self.type = rows.type_of(self.column)
        return rows.parse(self.column, self._codes) if self.recurs else self._codes(rows.column(self.column))

    def keys(self, codes: Array) -> Keys:
        """The whole column, from all that `read` gave."""
        return Keys(tuple(self.cells), codes, self.type)  # the garbage collector would go over a list again and again

    def _codes(self, cells: Sequence[Any]) -> Ragged:
        self.cells += _as_ids(cells)
        return Ragged.trusted(np.arange(len(self.cells) - len(cells), len(self.cells), dtype=np.int32))


class GroupReader(KeyReader):
    """Reads a column of ids that gather rows. They are numbered as they first appear, and spellings of one id agree.

    Args:
        column: The column.
        is_local: Whether each file has ids of its own, as it has for its sentences.
    """

    def __init__(self, column: str, is_local: bool = False) -> None:
        super().__init__(column)
        self.is_local, self.numbers, self._file = is_local, numbering(), 0

    def read(self, rows: Rows, file: int) -> Ragged:
        self._file = file
        try:
            codes = rows.parse(self.column, self._codes, reader=self)
        except CellError as error:
            raise CellError(error.position, f"column {self.column!r}: {error.problem}") from None
        self.type = rows.type_of(self.column)
        return codes

    def _codes(self, cells: Sequence[Any]) -> Ragged:
        names = key_texts(cells)
        if "" in names:
            raise CellError(names.index(""), "the id is blank, so the row belongs to no sample")
        codes = numbered([(self._file, name) for name in names] if self.is_local else names, self.numbers)
        found, firsts = np.unique(codes, return_index=True)
        self.cells += _as_ids([cells[first] for first in firsts[found >= len(self.cells)].tolist()])
        return Ragged.trusted(codes)


class SeriesReader(GroupReader):
    """Stands in for a column of ids where all the rows are one sample, which has no name."""

    def read(self, rows: Rows, file: int) -> Ragged:
        self.cells = [None]
        return Ragged.trusted(np.zeros(len(rows.lines), np.int32))


def _as_ids(cells: Sequence[Any]) -> Iterator[Any]:
    return map(str.strip if set(map(type, cells)) <= {str} else as_id, cells)


def as_id(cell: Any) -> Any:
    """A cell as one of JSON's scalars, or None if it cannot name anything."""
    if isinstance(cell, str):
        return cell.strip()
    cell = cell.item() if isinstance(cell, np.number) else cell
    if isinstance(cell, int | float):
        return cell if isinstance(cell, int) or math.isfinite(cell) else None
    return str(cell) if hasattr(cell, "isoformat") else None
