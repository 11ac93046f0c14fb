"""`Ragged`, a batch of nested sequences without padding: the one type that enters and leaves the machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rgm.errors import DataError

Array = NDArray[Any]


def offsets_of(lengths: ArrayLike) -> Array:
    """The offsets of sequences with these lengths: [2, 0, 1] -> [0, 2, 2, 3]."""
    counts = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=offsets[1:])
    return offsets


def ranges_of(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """The offsets of some ranges laid end to end, and the positions in them: [7, 2], [2, 1] -> [0, 2, 3], [7, 8, 2]."""
    offsets = offsets_of(lengths)
    return offsets, np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def same_offsets(one: Ragged, other: Ragged) -> bool:
    """Whether two values are nested alike: to the same depth, in lists of the same lengths."""
    return one.depth == other.depth and all(map(np.array_equal, one.offsets, other.offsets))


def locate(offsets: Sequence[Array], row: int) -> tuple[int, str]:
    """The outermost item that holds a row, and the row's path within that item, as in (3, '[0][2]')."""
    position, path = int(row), ""
    for level in reversed(offsets):
        owner = int(np.searchsorted(level, position, side="right")) - 1
        position, path = owner, f"[{position - level[owner]}]{path}"
    return position, path


def _checked_offsets(offsets: ArrayLike, count: int) -> Array:
    given = np.asarray(offsets)
    if given.ndim != 1 or not len(given) or given.dtype.kind not in "iu":
        raise DataError(f"offsets must be a list of whole numbers, not {given!r}")
    if given[0] != 0 or given[-1] != count or np.count_nonzero(given[1:] < given[:-1]):
        raise DataError(f"offsets must rise from 0 to {count}, the number of items below them, not {given!r}")
    return np.ascontiguousarray(given, np.int64)


def _checked_ids(ids: Array) -> Array:
    if ids.dtype == np.int32:
        return np.ascontiguousarray(ids)
    narrow = ids.astype(np.int32)
    if np.count_nonzero(narrow != ids):
        raise DataError(f"ids must be whole numbers below 2**31, not {ids[narrow != ids][0]}")
    return narrow


def _take(offsets: Array, chosen: Array) -> tuple[Array, Array]:
    """The offsets of the chosen sequences, and where their items lie."""
    starts = offsets[chosen]
    return ranges_of(starts, offsets[chosen + 1] - starts)


def _join(parts: Sequence[Array]) -> Array:
    return offsets_of(np.concatenate([np.diff(part) for part in parts]))


@dataclass(frozen=True, eq=False)
class Sparse:
    """Rows of mostly zeros, in compressed sparse row (CSR) form. Indexing by an array or a slice copies those rows.

    Row r has `values[k]` in column `ids[k]`, for k from `offsets[r]` to before `offsets[r + 1]`.

    Args:
        ids: The column of each entry, int32 [n_entries].
        values: The value of each entry, float32 [n_entries].
        offsets: Where each row's entries start, rising from 0 to n_entries, int64 [n_rows + 1].
    """

    ids: Array
    values: Array
    offsets: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "ids", _checked_ids(np.asarray(self.ids)))
        object.__setattr__(self, "values", np.ascontiguousarray(self.values, np.float32))
        if self.ids.ndim != 1 or self.ids.shape != self.values.shape:
            raise DataError(f"sparse rows need one value for each id, not {self.values.shape} for {self.ids.shape}")
        object.__setattr__(self, "offsets", _checked_offsets(self.offsets, len(self.ids)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, chosen: Array | slice) -> Sparse:
        rows = np.arange(*chosen.indices(len(self))) if isinstance(chosen, slice) else chosen
        offsets, items = _take(self.offsets, rows)
        return Sparse(self.ids[items], self.values[items], offsets)

    def tolist(self) -> list[list[tuple[int, float]]]:
        """A list of (column, value) pairs for each row."""
        pairs = list(zip(self.ids.tolist(), self.values.tolist(), strict=True))
        return [pairs[start:stop] for start, stop in pairwise(self.offsets.tolist())]


@dataclass(frozen=True, eq=False)
class Ragged:
    """A batch of samples, each nested `depth` times, held as flat rows and one offsets array for each level.

    The arguments are checked, and converted to contiguous arrays of these types. Its `len` is the number of samples.

    Args:
        rows: Vectors as float32 [n_rows, width], ids as int32 [n_rows], or `Sparse`.
        offsets: An int64 array for each level, from the outermost inwards. Each counts items of the next, and the last
            counts rows. With none, each row is a sample.

    Example:
        Ragged([5, 6, 7, 8], ([0, 2, 3], [0, 2, 3, 4])).tolist()  # [[[5, 6], [7]], [[8]]]
    """

    rows: Array | Sparse
    offsets: tuple[Array, ...] = ()

    def __post_init__(self) -> None:
        rows = self.rows
        if not isinstance(rows, Sparse):
            rows = np.asarray(rows)
            if rows.ndim not in (1, 2) or rows.dtype.kind not in "biuf":
                raise DataError(f"rows must be ids [n] or numbers [n, width], not {rows.dtype} {list(rows.shape)}")
            rows = _checked_ids(rows) if rows.ndim == 1 else np.ascontiguousarray(rows, np.float32)
        levels: list[Array] = []
        for level in reversed(self.offsets):
            levels.insert(0, _checked_offsets(level, len(levels[0]) - 1 if levels else len(rows)))
        object.__setattr__(self, "rows", rows)
        object.__setattr__(self, "offsets", tuple(levels))

    @classmethod
    def trusted(cls, rows: Array | Sparse, offsets: Sequence[Array] = ()) -> Ragged:
        """Make a value without checking or converting anything.

        Args:
            rows: The rows, contiguous and of the right type.
            offsets: Valid int64 offsets for each level, from the outermost inwards.
        """
        value = object.__new__(cls)
        value.__dict__.update(rows=rows, offsets=tuple(offsets))
        return value

    @property
    def depth(self) -> int:
        """The number of levels of nesting within a sample."""
        return len(self.offsets)

    @property
    def array(self) -> Array:
        """The rows as an array. Raises `DataError` if they are sparse."""
        if isinstance(self.rows, Sparse):
            raise DataError("expected ids or dense rows, found sparse rows")
        return self.rows

    def __len__(self) -> int:
        """The number of samples."""
        return len(self.offsets[0]) - 1 if self.offsets else len(self.rows)

    def row_offsets(self, level: int = 0) -> Array:
        """Where each item of a level starts, counted in rows, [n_items + 1].

        Args:
            level: From 0, whose items are the samples, to `depth`, whose items are the rows.
        """
        if level == self.depth:
            return np.arange(len(self.rows) + 1)
        starts = self.offsets[level]
        for inner in self.offsets[level + 1 :]:
            starts = inner[starts]
        return starts

    def sample_of(self, row: int) -> int:
        """The sample, counted from 0, that holds a row.

        Args:
            row: An index into `rows`.
        """
        return locate(self.offsets, row)[0]

    def take(self, samples: ArrayLike) -> Ragged:
        """A copy of some samples.

        Args:
            samples: Their indices, in the order wanted.
        """
        chosen, levels = np.asarray(samples, np.int64), []
        for level in self.offsets:
            offsets, chosen = _take(level, chosen)
            levels.append(offsets)
        return Ragged.trusted(self.rows[chosen], levels)

    def slice(self, start: int, stop: int) -> Ragged:
        """Some consecutive samples. Their rows are shared and not copied, unless they are sparse.

        Args:
            start: The index of the first, from 0.
            stop: The index after the last.
        """
        levels = []
        for level in self.offsets:
            part = level[start : stop + 1]
            start, stop = int(part[0]), int(part[-1])
            levels.append(part - start)
        return Ragged.trusted(self.rows[start:stop], levels)

    @staticmethod
    def concatenate(parts: Sequence[Ragged]) -> Ragged:
        """The samples of several values, one value after another.

        Args:
            parts: One or more values, with the same depth and the same kind of rows.
        """
        if len(parts) == 1:
            return parts[0]
        levels = [_join(level) for level in zip(*(part.offsets for part in parts), strict=True)]
        if sparse := [part.rows for part in parts if isinstance(part.rows, Sparse)]:
            ids, values = np.concatenate([s.ids for s in sparse]), np.concatenate([s.values for s in sparse])
            return Ragged.trusted(Sparse(ids, values, _join([s.offsets for s in sparse])), levels)
        return Ragged.trusted(np.concatenate([part.array for part in parts]), levels)

    def nest(self, items: list[Any]) -> list[Any]:
        """Arrange items in nested lists as this value's rows are arranged.

        Args:
            items: One item for each row.
        """
        for level in reversed(self.offsets):
            items = [items[start:stop] for start, stop in pairwise(level.tolist())]
        return items

    def tolist(self) -> list[Any]:
        """The value as nested lists, with one item for each sample."""
        return self.nest(self.rows.tolist())
