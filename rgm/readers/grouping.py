"""The array work of grouping sorted rows: nesting them, and finding a group's one value."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of, same_offsets
from rgm.readers.rows import CellError


def nest(offsets: Array, inner: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The order of some samples' rows once inner groups are gathered, and the offsets of each level.

    A group stands where its first row does. Equal ids in different outer groups are not one group.

    Args:
        offsets: Where each sample's rows start.
        inner: For each level of groups within a sample, the id of each row's group.
    """
    ranks = [np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))]
    for ids in inner:
        _, firsts, inverse = np.unique(ranks[-1] << 32 | ids, return_index=True, return_inverse=True)
        ranks.append(firsts[inverse])
    order = np.lexsort(ranks[:0:-1]) if inner else np.arange(offsets[-1])
    starts = [offsets, *(np.append(np.flatnonzero(np.diff(rank[order], prepend=-1)), len(order)) for rank in ranks[1:])]
    return order, [*(np.searchsorted(below, level) for level, below in pairwise(starts)), starts[-1]]


def first_filled(value: Ragged, starts: Array, blank: Array) -> Array:
    """The row that has each group's value. A spreadsheet may give it once, and leave the other rows blank.

    Args:
        value: One item for each row of the file.
        starts: The offsets of the groups, none of which is empty, among those items.
        blank: Which of the value's innermost rows are blank.

    Raises:
        CellError: A row has another value than its group.
    """
    count = len(value)
    if not value.depth and _same(value, value.take(np.repeat(starts[:-1], np.diff(starts)))):
        return starts[:-1]  # as is usual, every row repeats its group's value
    filled = np.diff(offsets_of(~blank)[value.row_offsets()]) > 0
    first = np.minimum.reduceat(np.where(filled, np.arange(count), count), starts[:-1])
    chosen = np.where(first < count, first, starts[:-1])
    rows = np.flatnonzero(filled)
    found, expected = value.take(rows), value.take(np.repeat(chosen, np.diff(starts))[rows])
    if not _same(found, expected):
        row = next(n for n in range(len(rows)) if not _same(found.slice(n, n + 1), expected.slice(n, n + 1)))
        raise CellError(int(rows[row]), "differs from another row of its group")
    return chosen


def _same(one: Ragged, other: Ragged) -> bool:
    return same_offsets(one, other) and np.array_equal(one.array, other.array, equal_nan=True)
