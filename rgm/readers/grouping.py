"""The array work of grouping rows: sorting them by sample, nesting them, and finding a group's one value."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.readers.rows import CellError
from rgm.readers.store import GrowingArray

BLOCK = 2**18  # rows that are handled in memory at once


def rows_by_sample(samples: Array) -> tuple[Array, Array]:
    """A stable argsort of the rows' samples, and each sample's offset. A counting sort, so it works from disk."""
    counts, zeros = np.zeros(int(samples.max()) + 1, np.int64), GrowingArray()
    for start in range(0, len(samples), BLOCK):
        part = samples[start : start + BLOCK]
        np.add.at(counts, part, 1)
        zeros.append(np.zeros(len(part), np.int64))
    rows, free = zeros.finish(), offsets_of(counts)[:-1]
    for start in range(0, len(samples), BLOCK):
        part = samples[start : start + BLOCK]
        order = np.argsort(part, kind="stable")
        present, firsts, sizes = np.unique(part[order], return_index=True, return_counts=True)
        rows[np.repeat(free[present] - firsts, sizes) + np.arange(len(part))] = order + start
        free[present] += sizes
    return rows, offsets_of(counts)


def _ranks(groups: Array) -> Iterator[Array]:
    """For each level, where each row's group first appears. Equal ids in different outer groups are not one group."""
    rank = np.zeros(len(groups), np.int64)
    for ids in groups.T:
        _, firsts, inverse = np.unique(rank << 32 | ids, return_index=True, return_inverse=True)
        rank = firsts[inverse]
        yield rank


def arrange(groups: Array, keys: Array) -> tuple[Array, list[Array]]:
    """The order of some rows, and the offsets of their groups. A group stands where its earliest row does.

    `groups` is [rows, levels], with the samples rising, and `keys` is [rows, order columns].
    """
    order = np.lexsort([*keys.T[::-1], groups[:, 0]])
    ranks = list(_ranks(groups[order]))
    within = np.lexsort(ranks[::-1])
    starts = [np.append(np.flatnonzero(np.diff(rank[within], prepend=-1)), len(order)) for rank in ranks]
    outer = [np.searchsorted(inner, level) for level, inner in pairwise(starts)]
    return order[within], [*outer, starts[-1]]


def one_per_group(value: Ragged, starts: Array, blank: Array) -> Ragged:
    """The value that all rows of a group share. A spreadsheet may give it once, and leave the other rows blank.

    Args:
        value: One item for each row of the file.
        starts: The groups' offsets among those items.
        blank: Which of the value's innermost rows are blank.
    """
    count = len(value)
    filled = np.diff(offsets_of(~blank)[value.row_offsets()]) > 0
    first = np.minimum.reduceat(np.where(filled, np.arange(count), count), starts[:-1])
    chosen = np.where(first < count, first, starts[:-1])
    rows = np.flatnonzero(filled)
    found, expected = value.take(rows), value.take(np.repeat(chosen, np.diff(starts))[rows])
    if not _same(found, expected):
        row = next(n for n in range(len(rows)) if not _same(found.slice(n, n + 1), expected.slice(n, n + 1)))
        raise CellError(int(rows[row]), "differs from another row of its group")
    return value.take(chosen)


def _same(one: Ragged, other: Ragged) -> bool:
    same_lists = all(map(np.array_equal, one.offsets, other.offsets))
    return same_lists and np.array_equal(one.array, other.array, equal_nan=True)
