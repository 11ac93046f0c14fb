"""From a provider's samples, already in compact blocks, to shuffled batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.source import Batching

_PIECE = 1024  # samples copied at once, so that shuffling a pass does not need room for two


@dataclass(frozen=True)
class Block:
    """Some samples, and for each its file's index, its number in that file and its weight towards a batch."""

    fields: Mapping[str, Ragged]
    notes: Array

    def __len__(self) -> int:
        return len(self.notes)

    def take(self, samples: Array) -> Block:
        return Block({name: value.take(samples) for name, value in self.fields.items()}, self.notes[samples])

    def slice(self, start: int, stop: int) -> Block:
        if stop - start == len(self):
            return self
        return Block({name: value.slice(start, stop) for name, value in self.fields.items()}, self.notes[start:stop])

    def tokens(self) -> Array:
        """The rows of each sample in its longest field."""
        return np.max([np.diff(value.row_offsets()) for value in self.fields.values()], axis=0)  # type: ignore[no-any-return]

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        fields = {name: Ragged.concatenate([block.fields[name] for block in blocks]) for name in blocks[0].fields}
        return Block(fields, np.concatenate([block.notes for block in blocks]))


def permuted(block: Block, order: Array) -> Iterator[Block]:
    return (block.take(order[start : start + _PIECE]) for start in range(0, len(order), _PIECE))


def through_pool(blocks: Iterable[Block], full: int, keep: int, random: np.random.Generator) -> Iterator[Block]:
    """Shuffle a stream: whenever `full` samples wait, send on a random choice of them and `keep` the others."""
    pool: list[Block] = []
    count = 0
    for block in blocks:
        pool.append(block)
        count += len(block)
        if count >= full:
            joined, order = Block.join(pool), random.permutation(count)
            pool, count = [joined.take(order[:keep])], keep
            yield from permuted(joined, order[keep:])
    if count:
        yield from permuted(Block.join(pool), random.permutation(count))


def cut(blocks: Iterable[Block], batching: Batching, can_overshoot: bool) -> Iterator[Block]:
    """Batches in the order of the stream. One sample at least goes into each."""
    rest: list[Block] = []
    for block in blocks:
        block = Block.join([*rest, block])
        weights = np.cumsum(block.notes[:, 2])
        tokens = np.cumsum(block.tokens()) if batching.tokens else weights
        start = 0
        while start < len(block):
            stop = len(block) + 1  # beyond the block while the batch still has room
            if batching.size:
                stop = _stop(weights, start, batching.size, can_overshoot)
            if batching.tokens:
                stop = min(stop, _stop(tokens, start, batching.tokens, False))
            if stop > len(block):
                break
            yield block.slice(start, stop)
            start = stop
        rest = [block.slice(start, len(block))] if start < len(block) else []
    yield from rest


def _stop(totals: Array, start: int, limit: int, can_overshoot: bool) -> int:
    goal = limit + (totals[start - 1] if start else 0)
    last = int(totals.searchsorted(goal))
    overshoots = last < len(totals) and totals[last] > goal
    return last if overshoots and not can_overshoot and last > start else last + 1
