"""How every source shuffles its samples and cuts them into batches.

A resumed run skips the batches that it has done, so the same data, seed and pass must always give the same batches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.source import Batching


def shuffling_generator(batching: Batching, pass_number: int) -> np.random.Generator:
    """The random generator of one pass (epoch), which depends only on the seed and the pass's number."""
    return np.random.default_rng([batching.seed % 2**64, pass_number])


def token_counts(fields: Mapping[str, Ragged]) -> Array:
    """The tokens of each sample, [n_samples]: the number of rows in its longest field."""
    return np.asarray(np.max([np.diff(value.row_offsets()) for value in fields.values()], axis=0))


def batch_bounds(tokens: Array, batching: Batching) -> Array:
    """Cut samples that are all at hand, given their token counts, into batches. Gives offsets, [n_batches + 1]."""
    count = len(tokens)
    if not batching.tokens:
        return np.append(np.arange(0, count, batching.size or max(count, 1)), count)
    starts = np.array([0, *_full_batch_ends(count, batching, tokens, side="right")])
    return np.append(starts[starts < count], count)


def runs(sizes: Array, limit: int) -> Iterator[tuple[int, int]]:
    """Cut items into (start, stop) ranges whose sizes sum to at most `limit`. A larger item is a range by itself."""
    return pairwise(batch_bounds(sizes, Batching(None, limit)).tolist())


@dataclass(frozen=True)
class SampleBlock:
    """Some consecutive samples of a stream.

    Args:
        fields: The samples' values, by field.
        notes: One item for each sample, which travels with it, such as its file and line.
    """

    fields: Mapping[str, Ragged]
    notes: Array

    def __len__(self) -> int:
        return len(self.notes)

    def take(self, samples: Array) -> SampleBlock:
        """A copy of some samples, in the order given."""
        return SampleBlock({name: value.take(samples) for name, value in self.fields.items()}, self.notes[samples])

    def slice(self, start: int, stop: int) -> SampleBlock:
        """The samples from `start` to before `stop`, sharing their rows."""
        if stop - start == len(self):
            return self
        fields = {name: value.slice(start, stop) for name, value in self.fields.items()}
        return SampleBlock(fields, self.notes[start:stop])

    @staticmethod
    def concatenate(blocks: Sequence[SampleBlock]) -> SampleBlock:
        """The samples of all blocks, one block after another."""
        if len(blocks) == 1:
            return blocks[0]
        fields = {name: Ragged.concatenate([block.fields[name] for block in blocks]) for name in blocks[0].fields}
        return SampleBlock(fields, np.concatenate([block.notes for block in blocks]))


def cut_stream(
    blocks: Iterable[SampleBlock],
    batching: Batching,
    weigh: Callable[[SampleBlock], Array] | None = None,
    can_overshoot: bool = False,
) -> Iterator[SampleBlock]:
    """Cut a stream of blocks into batches, in order. A full batch is yielded before the next block is read.

    Args:
        blocks: The samples, in blocks of any size.
        batching: The limits on a batch.
        weigh: Gives what each sample of a block counts towards `batching.size`. By default, 1.
        can_overshoot: Whether a batch takes the sample that carries its weight past `batching.size`.
    """
    rest: list[SampleBlock] = []
    for block in blocks:
        block = SampleBlock.concatenate([*rest, block])
        tokens = token_counts(block.fields) if batching.tokens else None
        weights = weigh(block) if weigh else None
        start = 0
        for stop in _full_batch_ends(len(block), batching, tokens, weights, can_overshoot, side="left"):
            yield block.slice(start, stop)
            start = stop
        rest = [block.slice(start, len(block))] if start < len(block) else []
    yield from rest


def _full_batch_ends(
    count: int,
    batching: Batching,
    tokens: Array | None,
    weights: Array | None = None,
    can_overshoot: bool = False,
    *,
    side: Literal["left", "right"],
) -> Iterator[int]:
    """Where each full batch ends among `count` samples. Those after the last end leave their batch with room.

    `side` places the empty samples that follow a batch of exactly `batching.tokens`. With "right" they join it. With
    "left" they start the next, so that a stream need not read ahead.
    """
    token_totals = None if tokens is None else np.cumsum(tokens)
    weight_totals = None if weights is None else np.cumsum(weights)

    def end(totals: Array, start: int, limit: int, can_overshoot: bool) -> int:
        goal = min(limit, totals[-1] + 1) + (totals[start - 1] if start else 0)
        last = int(totals.searchsorted(goal, side))
        overshoots = last < count and totals[last] > goal
        return last if overshoots and not can_overshoot and last > start else last + 1

    start = 0
    while start < count:
        stop = count + 1
        if size := batching.size:
            stop = start + size if weight_totals is None else end(weight_totals, start, size, can_overshoot)
        if batching.tokens and token_totals is not None:
            stop = min(stop, end(token_totals, start, batching.tokens, can_overshoot=False))
        if stop > count:
            return
        yield stop
        start = stop
