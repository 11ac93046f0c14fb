"""Shuffling a provider's samples, either a whole pass at once or through a pool (a shuffle buffer)."""

from collections.abc import Iterable, Iterator

import numpy as np

from rgm.ragged.value import Array
from rgm.readers.batching import SampleBlock

_PIECE = 1024  # samples copied at once, so that shuffling a pass does not need room for two


def permuted(block: SampleBlock, order: Array) -> Iterator[SampleBlock]:
    """The samples of a block in the given order, a piece at a time."""
    return (block.take(order[start : start + _PIECE]) for start in range(0, len(order), _PIECE))


def through_pool(
    blocks: Iterable[SampleBlock], full: int, keep: int, random: np.random.Generator
) -> Iterator[SampleBlock]:
    """Shuffle a stream: whenever `full` samples wait, send on a random choice of them and `keep` the others."""
    pool: list[SampleBlock] = []
    count = 0
    for block in blocks:
        pool.append(block)
        count += len(block)
        if count >= full:
            joined, order = SampleBlock.concatenate(pool), random.permutation(count)
            pool, count = [joined.take(order[:keep])], keep
            yield from permuted(joined, order[keep:])
    if count:
        yield from permuted(SampleBlock.concatenate(pool), random.permutation(count))
