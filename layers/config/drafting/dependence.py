"""How columns of one table depend on each other. A key is an array with a small whole number for each row."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rgm.layers.config.drafting.columns import Column
from rgm.ragged.value import Array


def combined(first: Array, *others: Array) -> Array:
    """One key that is equal where all of these are."""
    for other in others:
        first = np.unique(first.astype(np.int64) * (int(other.max(initial=0)) + 1) + other, return_inverse=True)[1]
    return first


def key_of(columns: Sequence[Column]) -> Array:
    """The key of the groups that some columns make together."""
    return combined(*(column.codes for column in columns))


def nested_keys(groups: Sequence[Column]) -> list[Array]:
    """The key of each of some groups, from the outermost. Equal ids in different outer groups are not one group."""
    return list(accumulate((column.codes for column in groups), combined))


def count_distinct(key: Array) -> int:
    """The number of different values in a key."""
    return int(np.count_nonzero(np.bincount(key)))


def determines(key: Array, values: Array) -> bool:
    """Whether rows with equal keys always have equal values."""
    seen = np.zeros(key.max(initial=0) + 1, values.dtype)
    seen[key] = values
    return bool((seen[key] == values).all())


def is_constant_within(key: Array, column: Column, blanks_aside: bool = False) -> bool:
    """Whether all the rows of each group have equal cells. With `blanks_aside`, blank cells are ignored."""
    filled = column.cell_codes > 0 if blanks_aside else slice(None)
    return determines(key[filled], column.cell_codes[filled])


def is_in_runs(key: Array) -> bool:
    """Whether rows with equal keys are all adjacent."""
    return int(np.count_nonzero(np.diff(key))) + 1 == count_distinct(key)


def steps_within(key: Array, values: Array, order: Array | None = None) -> Array:
    """The differences between each group's successive values, with its rows in this order, or else in the file's."""
    rows = np.argsort(key, kind="stable") if order is None else np.lexsort((order, key))
    return np.asarray(np.diff(values[rows])[np.diff(key[rows]) == 0])


def counts_up(key: Array, column: Column) -> bool:
    """Whether each group's values, once sorted, rise by one."""
    if not column.is_whole or column.depth or not column.has_magnitudes:
        return False
    steps = steps_within(key, column.magnitudes, column.magnitudes)
    return bool(len(steps) and (steps == 1).mean() >= 0.95 and (steps > 0).all())


def seldom_repeats(key: Array, codes: Array) -> bool:
    """Whether groups hold each value once, as baskets do. Sentences repeat more of their words than this allows."""
    return count_distinct(combined(key, codes)) >= 0.98 * len(codes)


def innermost_lists(column: Column) -> Array:
    """For each innermost value of a column of lists, the number of its list."""
    lengths = np.diff(column.cells.offsets[-1])
    return np.repeat(np.arange(len(lengths)), lengths)


def ranks_of(values: Array) -> Array:
    """Each number's rank from 0 to 1. Ties take the middle of their ranks, and NaN stays."""
    known = np.sort(values[~np.isnan(values)])
    ranks = (np.searchsorted(known, values) + np.searchsorted(known, values, "right")) / max(2 * len(known), 1)
    return np.where(np.isnan(values), np.nan, ranks)


def variance_explained(key: Array, values: Array) -> float:
    """R² of predicting each value by the mean of the other rows that have its key, so that rare keys explain none."""
    if len(values) < 2 or not values.var():
        return 0.0
    centred = values - values.mean()
    others = np.bincount(key)[key] - 1
    predicted = (np.bincount(key, centred)[key] - centred) / np.maximum(others, 1)
    return float(1 - np.mean((centred - predicted) ** 2) / centred.var())
