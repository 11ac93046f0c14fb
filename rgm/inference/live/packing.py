"""Nested values as packed states: one run of 32-bit words for each sample. State files hold them so.

A packed state has its parts one after another. A part has the lengths of its sequences, level by level from the
outermost, and then its rows. Sparse rows are their lengths, their columns and their values.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array, offsets_of, ranges_of

WORD = np.dtype("<i4")


class Packer:
    """Packs and unpacks some named parts.

    Args:
        blanks: Each part's value for one sample that has no past. It shows the part's depth and type.

    Attributes:
        blank: Those values, packed.
    """

    def __init__(self, blanks: Mapping[str, Ragged]) -> None:
        self._blanks = dict(sorted(blanks.items()))
        self.blank = self.pack(blanks)

    def describe(self) -> list[dict[str, Any]]:
        """The parts in their order, as JSON values."""
        return [{"name": name, "depth": each.depth, **_row_type(each.rows)} for name, each in self._blanks.items()]

    def pack(self, parts: Mapping[str, Ragged]) -> Ragged:
        """A sequence of words for each sample."""
        pieces = [piece for name, like in self._blanks.items() for piece in _pieces(parts[name], like)]
        offsets = np.sum([bounds for _, bounds in pieces], axis=0)
        words, cursors = np.empty(offsets[-1], WORD), offsets[:-1].copy()
        for piece, bounds in pieces:
            words[places(cursors, bounds)] = piece
            cursors += np.diff(bounds)
        return Ragged.trusted(words, [offsets])

    def unpack(self, packed: Ragged) -> dict[str, Ragged]:
        """The reverse of `pack`."""
        cursors = packed.offsets[0][:-1].copy()

        def read(bounds: Array, like: Array) -> Array:
            """The next items of each sample, which have the type of the rows of `like`."""
            bounds = bounds * _words_in_row(like)
            words = packed.array[places(cursors, bounds)]
            cursors[:] += np.diff(bounds)
            return words.view(like.dtype).reshape(-1, *like.shape[1:])

        parts = {}
        for name, like in self._blanks.items():
            bounds, levels = np.arange(len(packed) + 1), []
            for _ in range(like.depth + isinstance(like.rows, Sparse)):
                levels.append(offsets_of(read(bounds, packed.array)))
                bounds = levels[-1][bounds]
            rows: Array | Sparse
            if isinstance(like.rows, Sparse):
                rows = Sparse(read(bounds, like.rows.ids), read(bounds, like.rows.values), levels.pop())
            else:
                rows = read(bounds, like.rows)
            parts[name] = Ragged.trusted(rows, levels)
        return parts


def packed_names(names: Sequence[str]) -> Ragged:
    """Ids as sequences of words: UTF-8 that is padded with spaces, which no id ends in."""
    texts = [name.encode("utf-8", "surrogatepass") for name in names]
    padded = [text + b" " * (-len(text) % WORD.itemsize) for text in texts]
    return Ragged.trusted(np.frombuffer(b"".join(padded), WORD), [offsets_of(list(map(len, padded))) // WORD.itemsize])


def unpacked_names(packed: Ragged) -> list[str]:
    """The reverse of `packed_names`."""
    text, bounds = packed.array.tobytes(), (packed.offsets[0] * WORD.itemsize).tolist()
    return [text[start:stop].decode("utf-8", "surrogatepass").rstrip(" ") for start, stop in pairwise(bounds)]


def places(starts: Array, offsets: Array) -> Array:
    """The positions of the items of some runs, which begin at `starts` and have the lengths that `offsets` give."""
    return ranges_of(starts, np.diff(offsets))[1]


def _pieces(value: Ragged, like: Ragged) -> Iterator[tuple[Array, Array]]:
    """The words of each level and of the rows, with where each sample's start among them."""
    rows, bounds = value.rows, np.arange(len(value) + 1)
    for level in (*value.offsets, rows.offsets) if isinstance(rows, Sparse) else value.offsets:
        yield np.diff(level), bounds
        bounds = level[bounds]
    for array in (rows.ids, rows.values) if isinstance(rows, Sparse) else [rows.astype(like.array.dtype, copy=False)]:
        yield array.ravel().view(WORD), bounds * _words_in_row(array)


def _words_in_row(rows: Array) -> int:
    return int(rows.itemsize // WORD.itemsize * (rows.shape[1] if rows.ndim > 1 else 1))


def _row_type(rows: Array | Sparse) -> dict[str, Any]:
    if isinstance(rows, Sparse):
        return {"type": "sparse"}
    return {"type": rows.dtype.name, "width": rows.shape[1] if rows.ndim > 1 else 1}
