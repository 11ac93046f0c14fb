"""The values that cross between the windows of a sample, as the batch fields that programs read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rgm import ops
from rgm.errors import SampleError
from rgm.graph.nodes import Type
from rgm.kernels.memory import allocate
from rgm.machine.windows.cut import Carry, Reduction
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array, offsets_of, ranges_of


def steps_of(value: Ragged) -> Ragged:
    """The outermost steps of all samples, as if they were samples."""
    return Ragged.trusted(value.rows, value.offsets[1:])


def step_offsets(value: Ragged, step: int) -> Array:
    """Where in `steps_of(value)` each sample has this step, or ends if it is shorter."""
    return np.asarray(np.minimum(value.offsets[0][:-1] + step, value.offsets[0][1:]))


def window_of(value: Ragged, start: int, stop: int) -> Ragged:
    """The outermost steps of each sample from `start` to `stop`. Those of a single sample are not copied."""
    firsts = step_offsets(value, start)
    lengths = step_offsets(value, stop) - firsts
    if len(value) == 1:
        offsets, steps = offsets_of(lengths), steps_of(value).slice(firsts[0], firsts[0] + lengths[0])
    else:
        offsets, chosen = ranges_of(firsts, lengths)
        steps = steps_of(value).take(chosen)
    return Ragged.trusted(steps.rows, [offsets, *steps.offsets])


def join_windows(windows: list[Ragged]) -> Ragged:
    """Concatenate each sample's windows along its outermost steps."""
    joined = Ragged.concatenate(windows)
    if len(joined) > len(windows):
        joined = joined.take(np.arange(len(joined)).reshape(len(windows), -1).T.ravel())
    return Ragged.trusted(joined.rows, [joined.offsets[0][:: len(windows)].copy(), *joined.offsets[1:]])


def equal_lengths(fields: Mapping[str, Ragged]) -> Array:
    """The number of steps of each sample. The fields are compared here, since a window sees only part of them."""
    (first, ours), *others = ((name, np.diff(value.offsets[0])) for name, value in fields.items())
    for name, theirs in others:
        if (theirs != ours).any():
            sample = int((theirs != ours).argmax())
            lengths = f"'{first}' has length {ours[sample]} but '{name}' has length {theirs[sample]}"
            raise SampleError(sample, f"{lengths}; the model needs them equal")
    return ours


def blank(kind: Type, samples: int) -> Ragged:
    """A placeholder of a type: for each sample zeros, a missing id, or an empty sequence."""
    return filled(kind, samples, [np.zeros(1 if level else samples + 1, np.int64) for level in range(kind.depth)])


def filled(kind: Type, samples: int, offsets: Sequence[Array]) -> Ragged:
    """A placeholder with these offsets, whose rows are zeros or the missing id."""
    count = int(offsets[-1][-1]) if offsets else samples
    rows: Array | Sparse
    if kind.kind == "sparse":
        rows = Sparse(np.zeros(0, np.int32), np.zeros(0), np.zeros(count + 1, np.int64))
    else:
        rows = np.full(count, -1, np.int32) if kind.kind == "ids" else np.zeros((count, kind.width), np.float32)
    return Ragged.trusted(rows, offsets)


def first_state(carry: Carry, frontier: Mapping[str, Ragged], samples: int) -> Ragged:
    """A memory's value before the first window: its boot value, or else a blank."""
    return frontier[carry.boot] if carry.boot else blank(carry.type, samples)


@dataclass(frozen=True)
class Partials:
    """The partial results of a pooling over a whole sequence, one from each window."""

    reduction: Reduction
    rows: Sequence[Ragged]  # for each window, a row for each sample; sums that were pooled are float64
    counts: Array  # [windows, samples]: how many rows each of those pools

    def contributions(self) -> Array:
        """A mask of where each window contributes to the pooled row: [windows, samples, columns or 1]."""
        op, has_rows = self.reduction.op, self.counts[:, :, None] > 0
        if isinstance(op, ops.FirstOrLast):
            chosen = len(has_rows) - 1 - has_rows[::-1].argmax(axis=0) if op.last else has_rows.argmax(axis=0)
        elif op.method == "max":
            chosen = np.where(has_rows, [each.array for each in self.rows], -np.inf).argmax(axis=0)
        else:
            return has_rows
        return np.asarray(np.arange(len(has_rows))[:, None, None] == chosen)

    def pooled(self) -> Partials:
        """Pool the windows' results, as if there had been one window."""
        mask, samples = self.contributions(), self.counts.shape[1]
        if isinstance(self.reduction.op, ops.FirstOrLast):
            rows = Ragged.concatenate(self.rows).take(mask[:, :, 0].argmax(axis=0) * samples + np.arange(samples))
        else:
            rows = Ragged.trusted(np.where(mask, [each.array for each in self.rows], 0).sum(axis=0, dtype=np.float64))
        return Partials(self.reduction, [rows], self.counts.sum(axis=0, keepdims=True))

    def head_fields(self) -> dict[str, Ragged]:
        """The head's inputs: the pooled row as a sequence, empty if nothing was pooled, and an average's factor."""
        reduction, pooled = self.reduction, self.pooled()
        (rows,), (counts,) = pooled.rows, pooled.counts
        power = 0.5 if isinstance(reduction.op, ops.Pool) and reduction.op.method == "sqrt" else 1
        return {
            reduction.name: Ragged(rows.rows[np.flatnonzero(counts)], (offsets_of(counts > 0),)),
            reduction.share: Ragged(1 / np.maximum(counts, 1)[:, None] ** power),
        }


def take_partials(reduction: Reduction, windows: Sequence[dict[str, Ragged]]) -> Partials:
    """Remove a reduction's layers from the values of some windows, and return them."""
    counts = np.array([values.pop(reduction.count).array[:, 0] for values in windows], np.int64)
    return Partials(reduction, [values.pop(reduction.name) for values in windows], counts)


def zeros_like(value: Ragged) -> Array:
    """A zero gradient for a value, which kernels may read a vector at a time."""
    return allocate(value.array.size).reshape(value.array.shape)


def padded_rows(value: Ragged) -> Array:
    """A copy of a value's dense rows, which kernels may read a vector at a time."""
    rows = zeros_like(value)
    rows[:] = value.array
    return rows
