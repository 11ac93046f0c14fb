"""`Nested`, a `Ragged` of symbolic tensors, and the arithmetic of offsets. Any sequence, or all, may be empty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rgm.tracing.tensors import Operand, Tensor, arange, call, concatenate, full, scatter, where


@dataclass(frozen=True)
class Nested:
    """Flat rows, with one vector of offsets for each level of nesting, from the outermost.

    Args:
        rows: Dense rows as float32 [n, width], ids as int64 [n], or the numbers of sparse rows in their field. The
            missing id, and the number of an empty sparse row, are -1. Weights are a matrix with no offsets.
        offsets: Int64 vectors. A value in a group has a level for that group's steps, and for those of each group
            around it, before its own. So ops count levels from the innermost.
    """

    rows: Tensor
    offsets: tuple[Tensor, ...] = ()

    def count(self, level: int = 0) -> Tensor:
        """The number of items at a level, as a scalar. Those of the level after the last are the rows."""
        return self.offsets[level].count - 1 if level < len(self.offsets) else self.rows.count

    def sequences(self, levels: int) -> Tensor:
        """The offsets, in rows, of the sequences that the innermost `levels` make up. With 0, each row is one."""
        if not levels:
            return arange(self.rows.count + 1)
        starts, *inner = self.offsets[-levels:]
        for each in inner:
            starts = each[starts]
        return starts

    def above(self, levels: int) -> tuple[Tensor, ...]:
        """The offsets without those of the innermost `levels`."""
        return self.offsets[: len(self.offsets) - levels]

    def items(self, depth: int) -> Nested:
        """The value with only its innermost `depth` levels."""
        return Nested(self.rows, self.offsets[len(self.offsets) - depth :])

    def within(self, outer: Sequence[Tensor]) -> Nested:
        """The value with more levels around it."""
        return Nested(self.rows, (*outer, *self.offsets))

    def take(self, chosen: Tensor) -> Nested:
        """The outermost items at the places `chosen`."""
        levels = []
        for offsets in self.offsets:
            levels.append(offsets_of(lengths_of(offsets)[chosen]))
            chosen = (offsets[chosen] - levels[-1][:-1])[owners(levels[-1])] + arange(levels[-1][-1])
        return Nested(self.rows[chosen], tuple(levels))

    def head(self, count: Tensor) -> Nested:
        """The first `count` outermost items."""
        levels = []
        for offsets in self.offsets:
            levels.append(offsets[: count + 1])
            count = offsets[count]
        return Nested(self.rows[:count], tuple(levels))

    def followed_by(self, other: Nested) -> Nested:
        """The outermost items of this value, and then those of another."""
        pairs = zip(self.offsets, other.offsets, strict=True)
        levels = tuple(concatenate([ours, theirs[1:] + ours[-1]]) for ours, theirs in pairs)
        return Nested(concatenate([self.rows, other.rows]), levels)


class Entries(NamedTuple):
    """Sparse rows in CSR form: each entry's column and value, and where each row's entries start."""

    ids: Tensor
    values: Tensor
    offsets: Tensor

    def take(self, rows: Tensor) -> Entries:
        """The rows with some numbers, of which -1 is an empty row."""
        offsets = concatenate([[0], self.offsets])
        ids, values = (Nested(each, (offsets,)).take(rows + 1) for each in (self.ids, self.values))
        return Entries(ids.rows, values.rows, *ids.offsets)


class Padding:
    """Converts the rows of some sequences to a padded block, [steps, sequences, ...], and back. It has a step or more.

    Args:
        offsets: Where each sequence starts.
        reverse: Whether a sequence's first step is its last row.
    """

    def __init__(self, offsets: Tensor, reverse: bool = False) -> None:
        self.offsets, self.reverse, self.lengths = offsets, reverse, lengths_of(offsets)
        self.steps, self.count = concatenate([[1], self.lengths]).max(0), self.lengths.count

    def pad(self, rows: Tensor, width: int) -> Tensor:
        """Dense rows as a block, with zeros after each sequence's end."""
        step = arange(self.steps)[:, None]
        places = self.offsets[1:] - 1 - step if self.reverse else self.offsets[:-1] + step
        return concatenate([rows, np.zeros((1, width))])[where(step < self.lengths, places, -1)]

    def unpad(self, block: Tensor, *row_shape: int) -> Tensor:
        """The rows of a block."""
        places = positions(self.offsets, self.reverse) * self.count + owners(self.offsets)
        return block.reshape(-1, *row_shape)[places]


def lengths_of(offsets: Tensor) -> Tensor:
    """The lengths of sequences: [0, 2, 2, 3] -> [2, 0, 1]."""
    return offsets[1:] - offsets[:-1]


def offsets_of(lengths: Tensor) -> Tensor:
    """The offsets of sequences: [2, 0, 1] -> [0, 2, 2, 3]. A boolean is a length of 0 or 1."""
    return concatenate([[0], lengths.astype(np.int64)]).cumsum()


def tally(numbers: Tensor, size: Operand) -> Tensor:
    """How often each whole number below `size` occurs in a vector."""
    return scatter(full([size], 0, np.int64), numbers, full([numbers.count], 1, np.int64))


def owners(offsets: Tensor) -> Tensor:
    """The sequence that holds each item: [0, 2, 2, 3] -> [0, 0, 2]."""
    return tally(offsets[1:], offsets[-1] + 1).cumsum()[:-1]


def positions(offsets: Tensor, reverse: bool = False) -> Tensor:
    """Each item's place in its sequence, or with `reverse` from its end: [0, 2, 2, 3] -> [0, 1, 0]."""
    items = arange(offsets[-1])
    return (offsets[1:] - 1)[owners(offsets)] - items if reverse else items - offsets[owners(offsets)]


def pooled(rows: Tensor, offsets: Tensor, width: int, reduction: str = "add") -> Tensor:
    """The sum ("add") or the maximum ("max") of each sequence's dense rows. An empty one gives 0 or -infinity."""
    start = full([offsets.count - 1, width], 0 if reduction == "add" else -np.inf)
    # ScatterND would need no index for each element, but ONNX Runtime's threads race where its rows repeat.
    return scatter(start, call("Expand", owners(offsets)[:, None], rows.shape), rows, 0, reduction)


def kept(value: Nested, keep: Tensor) -> Nested:
    """A sequence with only the rows for which `keep` is true."""
    rows = call("Compress", value.rows, keep, axis=0)
    return Nested(rows, (*value.above(1), offsets_of(keep)[value.offsets[-1]]))


def distinct(ids: Nested, size: int) -> Nested:
    """Each innermost sequence of ids below `size` as a set: in rising order, and with none twice."""
    cells = call("Unique", owners(ids.offsets[-1]) * size + ids.rows)
    return Nested(cells % size, (*ids.above(1), offsets_of(tally(cells / size, ids.offsets[-1].count - 1))))


def differs(first: Tensor, second: Tensor) -> Tensor:
    """Booleans of which some are true unless two vectors of whole numbers, of any lengths, are the same."""
    ours, theirs = (concatenate([each.shape, each]) for each in (first, second))
    return ~ours[: theirs.count].equals(theirs[: ours.count])
