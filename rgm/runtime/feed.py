"""Feeding a batch to the threads: validate its fields, find their arrays, and balance its samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rgm.errors import DataError, SampleError, suggest
from rgm.kernels.jit import kernel, pointer_to
from rgm.kernels.types import Ints
from rgm.ragged import InputType, Ragged, Sparse, from_nested
from rgm.ragged.value import Array

Batch = Mapping[str, Ragged | Sequence[Any]]


def checked(batch: Batch, types: Mapping[str, InputType], names: Sequence[str]) -> dict[str, Ragged]:
    """The named fields as `Ragged` values of the right types, or a `DataError`. The plan checks ids and lengths."""
    fields: dict[str, Ragged] = {}
    for name in names:
        if name not in batch:
            raise DataError(f"the batch has no field '{name}'. {suggest(name, batch)}")
        given, wanted = batch[name], types[name]
        value = _checked(given, wanted, name) if isinstance(given, Ragged) else from_nested(given, wanted, name)
        if fields and len(value) != len(fields[names[0]]):
            raise DataError(f"field '{names[0]}' has {len(fields[names[0]])} samples, but '{name}' has {len(value)}")
        fields[name] = value
    return fields


def _checked(value: Ragged, wanted: InputType, name: str) -> Ragged:
    rows = value.rows
    if isinstance(rows, Sparse):
        fits, found = wanted.kind in ("sparse", "binary"), "sparse rows"
    elif rows.ndim == 1:
        fits, found = wanted.kind == "ids", "ids"
    else:
        fits, found = wanted.kind == "dense" and rows.shape[1] == wanted.size, f"vectors of {rows.shape[1]} numbers"
    if not fits or value.depth != wanted.depth:
        raise DataError(
            f"field '{name}' holds {found} at depth {value.depth}; expected for each sample {wanted.describe()}"
        )
    if isinstance(rows, Sparse):
        bad = np.flatnonzero((rows.ids < 0) | (rows.ids >= wanted.size) | ~np.isfinite(rows.values))
        if len(bad):
            row = np.searchsorted(rows.offsets, bad[0], side="right") - 1
            raise _bad_row(value, int(row), name, f"{rows.values[bad[0]]} in column {rows.ids[bad[0]]}", wanted)
    elif rows.ndim == 2 and rows.size and not (np.isfinite(rows.min()) and np.isfinite(rows.max())):
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise _bad_row(value, int(row), name, f"{rows[row, column]} in column {column}", wanted)
    return value


def _bad_row(value: Ragged, row: int, name: str, found: str, wanted: InputType) -> SampleError:
    return SampleError(value.sample_of(row), f"field '{name}' has {found}; expected {wanted.describe()}")


def part_of(value: Ragged, part: int | str) -> Array:
    """One array of a value: the offsets of a level, its 'rows', or the 'starts' and 'values' of sparse rows."""
    if isinstance(part, int):
        return value.offsets[part]
    if isinstance(value.rows, Sparse):
        return {"starts": value.rows.offsets, "rows": value.rows.ids, "values": value.rows.values}[part]
    return value.rows


def pointer_to_part(value: Ragged, part: int | str) -> int:
    """The address of `part_of`, once it is known to have the type that kernels read."""
    array = part_of(value, part)
    if part == "rows":
        return pointer_to(array, "StoredIds" if array.ndim == 1 else "Floats")
    return pointer_to(array, "Floats" if part == "values" else "Ints")


def token_counts(batch: Mapping[str, Ragged], count: int) -> Array:
    """An estimate of the work for each of `count` samples: one more than its rows in all sequence fields."""
    ends = sum((value.row_offsets() for value in batch.values() if value.offsets), np.arange(count + 1))
    return np.asarray(ends[1:] - ends[:-1])


def divide(weights: Array, parts: int) -> list[Array]:
    """Partition items into parts of about equal weight. Each part is its items' positions, in rising order."""
    owners, loads = np.empty(len(weights), np.int64), np.zeros(parts, np.int64)
    assign_greedily(owners, loads, parts, np.argsort(-weights, kind="stable"), weights, len(weights))
    return [np.flatnonzero(owners == part) for part in range(parts)]


@kernel
def assign_greedily(owners: Ints, loads: Ints, parts: int, order: Ints, weights: Ints, count: int) -> None:
    """Greedy load balancing: give each item in `order`, heaviest first, to the part with the least load so far."""
    for turn in range(count):
        lightest = 0
        for part in range(parts):
            if loads[part] < loads[lightest]:
                lightest = part
        owners[order[turn]] = lightest
        loads[lightest] += weights[order[turn]]
