"""Arrays that grow in memory while they are small, and in a memory-mapped file after that."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array

IN_MEMORY = 2**24  # bytes, for each array

Columns = Mapping[str, Ragged]


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot keep the parsed data in {tempfile.gettempdir()}: {error.strerror}"
        raise DataError(f"{problem}. Set TMPDIR to a folder with room.") from None


class Spool:
    """An array that is appended to. Its file has no name, so nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.size = 0
        self.file: IO[bytes] | None = None

    def append(self, part: Array) -> None:
        self.parts.append(part)
        self.size += part.nbytes
        if self.size > IN_MEMORY:
            with _on_disk():
                self.file = self.file or tempfile.TemporaryFile()  # noqa: SIM115
                self.file.writelines(kept.tobytes() for kept in self.parts)
                self.file.flush()
            self.parts = [part[:0].copy()]

    def finish(self) -> Array:
        if self.file is None:
            return np.concatenate(self.parts)
        with _on_disk(), self.file:
            return np.asarray(np.memmap(self.file, self.parts[0].dtype, "r+")).reshape(-1, *self.parts[0].shape[1:])


class _RaggedSpool:
    def __init__(self, like: Ragged) -> None:
        self.sparse = isinstance(like.rows, Sparse)
        self.rows = [Spool() for _ in range(1 + self.sparse)]
        self.levels = [Spool() for _ in range(like.depth + self.sparse)]
        self.ends = [0] * len(self.levels)
        for level in self.levels:
            level.append(np.zeros(1, np.int64))

    def append(self, value: Ragged) -> None:
        rows, levels = value.rows, value.offsets
        if isinstance(rows, Sparse):
            levels = (*levels, rows.offsets)
        for spool, part in zip(
            self.rows, (rows.ids, rows.values) if isinstance(rows, Sparse) else (rows,), strict=True
        ):
            spool.append(part)
        for number, level in enumerate(levels):
            self.levels[number].append(level[1:] + self.ends[number])
            self.ends[number] += int(level[-1])

    def finish(self) -> Ragged:
        rows, levels = [spool.finish() for spool in self.rows], [spool.finish() for spool in self.levels]
        return Ragged.trusted(Sparse(rows[0], rows[1], levels.pop()) if self.sparse else rows[0], levels)


class Store:
    """Named nested values, appended to together."""

    def __init__(self) -> None:
        self.spools: dict[str, _RaggedSpool] = {}

    def append(self, columns: Columns) -> None:
        for name, value in columns.items():
            if name not in self.spools:
                self.spools[name] = _RaggedSpool(value)
            self.spools[name].append(value)

    def finish(self) -> dict[str, Ragged]:
        return {name: spool.finish() for name, spool in self.spools.items()}


def runs(sizes: Array, limit: int, most: int | None = None) -> Iterator[tuple[int, int]]:
    """Cut items into runs of up to `most`, whose sizes sum to at most `limit`. A run always takes one item."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + limit, side="right")), start + 1)
        stop = min(stop, start + (most or stop))
        yield start, stop
        start = stop
