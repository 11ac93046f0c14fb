"""Arrays that grow in memory while they are small, and in a memory-mapped file after that."""

import mmap
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array

IN_MEMORY = 2**24  # bytes, for each array
BLOCK = 2**18  # rows that are handled in memory at once


def release(*values: Array | Ragged) -> None:
    """Let the pages of memory-mapped arrays leave this process. They come back from the file when next read."""
    for value in values:
        for mapping in _mappings(value):
            if sys.platform != "win32":
                mapping.madvise(mmap.MADV_DONTNEED)


def mapped_size(value: Ragged) -> int:
    """How many of a value's bytes are in memory-mapped files."""
    return sum(map(len, _mappings(value)))


def take(value: Ragged, items: Array) -> Ragged:
    """`value.take(items)`, which goes once through a memory-mapped value, and holds few of its pages at a time."""
    if not (size := mapped_size(value)):
        return value.take(items)
    order, parts = np.argsort(items, kind="stable"), []
    for part in np.array_split(items[order], 1 + min(size // (4 * IN_MEMORY), len(items))):
        parts.append(value.take(part))
        release(value)
    return Ragged.concatenate(parts).take(np.argsort(order))


def _mappings(value: Array | Ragged) -> Iterator[mmap.mmap]:
    rows = value.rows if isinstance(value, Ragged) else value
    parts = [rows.ids, rows.values, rows.offsets] if isinstance(rows, Sparse) else [rows]
    owner: Any
    for owner in [*parts, *(value.offsets if isinstance(value, Ragged) else ())]:
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap):
            yield owner


def blocks(count: int, *values: Array | Ragged) -> Iterator[tuple[int, int]]:
    """(start, stop) ranges over `count` rows of some values, whose pages are released after each."""
    for start in range(0, count, BLOCK):
        yield start, min(start + BLOCK, count)
        release(*values)


@contextmanager
def _on_disk() -> Iterator[None]:
    """A context in which a failure to write the temporary file is a `DataError`."""
    try:
        yield
    except OSError as error:
        problem = f"cannot keep the parsed data in {tempfile.gettempdir()}: {error.strerror}"
        raise DataError(f"{problem}. Set TMPDIR to a folder with room.") from None


class GrowingArray:
    """An array that is appended to, and spills to a nameless file, which vanishes however the process ends."""

    def __init__(self) -> None:
        self.buffer, self.size = np.empty(0, np.uint8), 0  # of which the first `size` bytes are filled
        self.file: IO[bytes] | None = None
        self.empty: Array | None = None  # no rows, of the parts' type and width

    def append(self, part: Array) -> None:
        self.empty, content = part[:0].copy(), np.ascontiguousarray(part).reshape(-1).view(np.uint8)
        filled, size = self.buffer[: self.size], self.size + len(content)
        if self.file is None and size <= IN_MEMORY:
            if size > len(self.buffer):  # spare room takes no memory until it is written to
                self.buffer = np.empty(min(2 * size, IN_MEMORY), np.uint8)
                self.buffer[: self.size] = filled
            self.buffer[self.size : size], self.size = content, size
            return
        with _on_disk():
            self.file = self.file or tempfile.TemporaryFile()  # noqa: SIM115
            self.file.writelines([filled.data, content.data])
            self.file.flush()
        self.buffer, self.size = np.empty(0, np.uint8), 0

    def finish(self) -> Array:
        """All the parts as one array, memory-mapped if it has spilled."""
        assert self.empty is not None
        if self.file is None:
            rows = self.buffer[: self.size].view(self.empty.dtype)
        else:
            with _on_disk(), self.file:
                rows = np.asarray(np.memmap(self.file, self.empty.dtype, "r+"))
        return rows.reshape(-1, *self.empty.shape[1:])


class _GrowingRagged:
    """A `Ragged` that is appended to. The offsets of sparse rows are held as one more level."""

    def __init__(self) -> None:
        self.rows, self.sparse_values = GrowingArray(), GrowingArray()
        self.levels: defaultdict[int, GrowingArray] = defaultdict(GrowingArray)
        self.ends: Counter[int] = Counter()

    def append(self, value: Ragged) -> None:
        rows, levels = value.rows, value.offsets
        if isinstance(rows, Sparse):
            self.sparse_values.append(rows.values)
            levels, rows = (*levels, rows.offsets), rows.ids
        self.rows.append(rows)
        for number, level in enumerate(levels):
            offsets = level[1:] + self.ends[number] if number in self.levels else level
            self.levels[number].append(offsets)
            self.ends[number] += int(level[-1])

    def finish(self) -> Ragged:
        rows, levels = self.rows.finish(), [level.finish() for level in self.levels.values()]
        if self.sparse_values.empty is not None:
            return Ragged.trusted(Sparse(rows, self.sparse_values.finish(), levels[-1]), levels[:-1])
        return Ragged.trusted(rows, levels)


class ColumnStore:
    """Named `Ragged` values that grow by appending samples, and spill to disk when they are large."""

    def __init__(self) -> None:
        self.columns: defaultdict[str, _GrowingRagged] = defaultdict(_GrowingRagged)

    def append(self, columns: Mapping[str, Ragged]) -> None:
        for name, value in columns.items():
            self.columns[name].append(value)

    def finish(self) -> dict[str, Ragged]:
        return {name: column.finish() for name, column in self.columns.items()}
