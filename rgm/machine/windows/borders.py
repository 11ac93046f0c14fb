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
from rgm.ragged.value import Array, offsets_of


def as_one_sample(steps: Ragged) -> Ragged:
    """A batch of one sample, whose outermost steps are these samples."""
    return Ragged.trusted(steps.rows, [np.array([0, len(steps)]), *steps.offsets])


def steps_of(value: Ragged) -> Ragged:
    """The outermost steps of all samples, as if they were samples."""
    return Ragged.trusted(value.rows, value.offsets[1:])


def join_windows(windows: list[Ragged]) -> Ragged:
    """Concatenate the windows of one sample along its outermost steps."""
    return as_one_sample(Ragged.concatenate([steps_of(window) for window in windows]))


def equal_steps(sample: Mapping[str, Ragged], fields: frozenset[str]) -> dict[str, Ragged]:
    """The steps of the fields that are cut. Their lengths are compared here, since a window sees only part of them."""
    steps = {name: steps_of(value) for name, value in sample.items() if name in fields}
    (first, ours), *others = steps.items()
    for name, theirs in others:
        if len(theirs) != len(ours):
            raise SampleError(
                0, f"'{first}' has length {len(ours)} but '{name}' has length {len(theirs)}; the model needs them equal"
            )
    return steps


def blank(kind: Type, samples: int) -> Ragged:
    """A placeholder of a type: for each sample zeros, a missing id, or an empty sequence."""
    count = 0 if kind.depth else samples
    rows: Array | Sparse
    if kind.kind == "sparse":
        rows = Sparse(np.zeros(0, np.int32), np.zeros(0), np.zeros(count + 1, np.int64))
    else:
        rows = np.full(count, -1, np.int32) if kind.kind == "ids" else np.zeros((count, kind.width), np.float32)
    return Ragged.trusted(rows, [np.zeros(1 if level else samples + 1, np.int64) for level in range(kind.depth)])


def first_state(carry: Carry, frontier: Mapping[str, Ragged], samples: int = 1) -> Ragged:
    """A memory's value before the first window: its boot value, or else a blank."""
    return frontier[carry.boot] if carry.boot else blank(carry.type, samples)


@dataclass(frozen=True)
class Partials:
    """The partial results of a pooling over a whole sequence, one from each window."""

    reduction: Reduction
    rows: Sequence[Ragged]  # for each window, a row for each sample; sums that were pooled are float64
    counts: Array  # [windows, samples]: how many rows each of those pools

    def shares(self) -> Array:
        """A mask of where each window contributes to the pooled row: [windows, samples, columns or 1]."""
        op, filled = self.reduction.op, self.counts[:, :, None] > 0
        if isinstance(op, ops.FirstOrLast):
            chosen = len(filled) - 1 - filled[::-1].argmax(axis=0) if op.last else filled.argmax(axis=0)
        elif op.method == "max":
            chosen = np.where(filled, [each.array for each in self.rows], -np.inf).argmax(axis=0)
        else:
            return filled
        return np.asarray(np.arange(len(filled))[:, None, None] == chosen)

    def pooled(self) -> Partials:
        """Pool the windows' results, as if there had been one window."""
        shares, samples = self.shares(), self.counts.shape[1]
        if isinstance(self.reduction.op, ops.FirstOrLast):
            rows = Ragged.concatenate(self.rows).take(shares[:, :, 0].argmax(axis=0) * samples + np.arange(samples))
        else:
            rows = Ragged.trusted(np.where(shares, [each.array for each in self.rows], 0).sum(axis=0, dtype=np.float64))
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
