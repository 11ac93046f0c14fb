"""Random keys: a hash for each row of the seed, its sample's number and its position, and of nothing else.

Random numbers are functions of these keys, so sorting, threads and recomputation cannot change them.
"""

from __future__ import annotations

from rgm.frames import spaces
from rgm.frames.spaces import Index, Space, Use
from rgm.kernels.jit import inline, kernel
from rgm.kernels.simd import present
from rgm.kernels.types import Ints

# SplitMix64's constants, as signed words.
GOLDEN, FIRST, SECOND = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15


def plain_mix(key: int, position: int) -> int:
    """The key of an item of a sequence. This is the reference for `mix`, in plain Python.

    Args:
        key: The sequence's key.
        position: The item's position in it.
    """
    key = (key + (position + 1) * GOLDEN) % 2**64
    key = (key ^ key >> 30) * FIRST % 2**64
    key = (key ^ key >> 27) * SECOND % 2**64
    return ((key ^ key >> 31) + 2**63) % 2**64 - 2**63


@inline
def mix(key: int, position: int) -> int:
    """The key of the item at `position` in a sequence whose key is `key`, by SplitMix64."""
    key += (position + 1) * GOLDEN
    key = (key ^ (key >> 30 & (1 << 34) - 1)) * FIRST
    key = (key ^ (key >> 27 & (1 << 37) - 1)) * SECOND
    return key ^ (key >> 31 & (1 << 33) - 1)


@kernel
def sample_keys(out: Ints, samples: Ints, count: int, numbers: Ints, seed: int) -> None:
    for row in range(count):
        out[row] = mix(seed, numbers[samples[row]] if present(numbers) else samples[row])


@kernel
def item_keys(out: Ints, keys: Ints, offsets: Ints, count: int, first: int) -> None:
    for row in range(count):
        for item in range(offsets[row], offsets[row + 1]):
            out[item] = mix(keys[row], first + item - offsets[row])


@spaces.memoised
def row_keys(space: Space) -> Index:
    """The key of each row of `space`."""
    if space.frames:
        return spaces.compose(row_keys(space.frames.steps), space.frames.step)
    if space.parent:
        operands = (row_keys(space.parent), space.offsets, space.parent.count)
        return Index(space, Use.ANY, lambda plan: plan.compute(space.count, item_keys, *operands, plan.first_of(space)))
    return Index(space, Use.ANY, lambda plan: plan.compute(space.count, sample_keys, *plan.sample_operands()))
