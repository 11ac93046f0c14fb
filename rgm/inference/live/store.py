"""A hash map from 64-bit keys to packed states, in a few flat arrays with no Python object for a key."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from rgm.inference.live.packing import WORD
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of, ranges_of
from rgm.readers.batching import runs

BLOCK = 2**15  # words or keys that are moved at a time, which bounds the scratch memory
HEADROOM = 256  # an array grows by at least one part in so many
WASTE = 8  # the words are compacted once more than one in so many is unused
FREE = -1


class StateStore:
    """Sequences of words by key. On average, a call's time does not depend on the keys that it does not name.

    Each key has a slot, which says where its words are. A slot of size 0 is that of a key that was removed.

    Args:
        keys: The keys that it starts with, each once, int64 [n].
        sizes: The number of words that each has, int32 [n].
        words: Their words, one after another. The store takes over all three arrays, which must own their memory.
    """

    def __init__(self, keys: Array, sizes: Array, words: Array) -> None:
        self._keys, self._sizes, self._words = keys, sizes, words
        self._starts = offsets_of(sizes)[:-1].copy()
        self._slots = self._count = len(keys)
        self._end = self._used = len(words)  # of the words: where new ones go, and how many some key has
        self._index()

    @classmethod
    def empty(cls) -> "StateStore":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, WORD))

    def __len__(self) -> int:
        return self._count

    def has(self, keys: Array) -> Array:
        """Whether each key is held."""
        return np.asarray(self._sizes_at(self._find(keys)) > 0)

    def get(self, keys: Array) -> Ragged:
        """A copy of each key's words, or an empty sequence where it has none."""
        slots = self._find(keys)
        return Ragged.trusted(self._take(slots[slots != FREE]).array, [offsets_of(self._sizes_at(slots))])

    def put(self, keys: Array, values: Ragged) -> None:
        """Replace the words of some different keys. An empty sequence removes its key."""
        slots, sizes = self._find(keys), np.diff(values.offsets[0])
        before, is_new = self._sizes_at(slots), slots == FREE
        moves = sizes > before
        starts = self._end + offsets_of(sizes[moves])
        _reserve(self._words, starts[-1])
        slots[is_new] = self._add(keys[is_new])
        self._starts[slots[moves]], self._sizes[slots], self._end = starts[:-1], sizes, int(starts[-1])
        self._words[ranges_of(self._starts[slots], sizes)[1]] = values.array
        self._count += int(np.count_nonzero(sizes) - np.count_nonzero(before))
        self._used += int(sizes.sum() - before.sum())
        if (self._end - self._used) * WASTE > self._end:
            self._compact()

    def remove(self, keys: Array) -> int:
        """Drop some keys, and return how many of them were held."""
        held = np.unique(keys[self.has(keys)])
        self.put(held, Ragged.trusted(np.zeros(0, WORD), [np.zeros(len(held) + 1, np.int64)]))
        return len(held)

    def keys(self) -> Iterator[Array]:
        """All keys, in the order in which they came, some at a time."""
        return (self._keys[slots] for slots in self._held())

    def sizes(self) -> Iterator[Array]:
        """The number of words of each key, in the order of `keys`."""
        return (self._sizes[slots] for slots in self._held())

    def blocks(self) -> Iterator[Ragged]:
        """The words of each key, in the order of `keys`."""
        return (block for slots in self._held() for block in self._blocks(slots))

    def _held(self) -> Iterator[Array]:
        """The slots of the keys that are held, some at a time."""
        sizes = self._sizes[: self._slots]
        return (start + np.flatnonzero(sizes[start : start + BLOCK]) for start in range(0, len(sizes), BLOCK))

    def _blocks(self, slots: Array) -> Iterator[Ragged]:
        return (self._take(slots[start:stop]) for start, stop in runs(self._sizes[slots].astype(np.int64), BLOCK))

    def _take(self, slots: Array) -> Ragged:
        offsets, positions = ranges_of(self._starts[slots], self._sizes[slots])
        return Ragged.trusted(self._words[positions], [offsets])

    def _sizes_at(self, slots: Array) -> Array:
        sizes = np.zeros(len(slots), np.int64)
        sizes[slots != FREE] = self._sizes[slots[slots != FREE]]
        return sizes

    def _find(self, keys: Array) -> Array:
        """Each key's slot, or `FREE`, by linear probing of all keys at once."""
        found, waiting, probes = np.full(len(keys), FREE), np.arange(len(keys)), keys.copy()
        while len(waiting):
            slots = self._table[probes[waiting] % len(self._table)]
            waiting, slots = waiting[slots != FREE], slots[slots != FREE]
            is_match = self._keys[slots] == keys[waiting]
            found[waiting[is_match]] = slots[is_match]
            waiting = waiting[~is_match]
            probes[waiting] += 1
        return found

    def _add(self, keys: Array) -> Array:
        """Give new keys slots of size 0."""
        slots = np.arange(self._slots, self._slots + len(keys))
        for array in (self._keys, self._sizes, self._starts):
            _reserve(array, self._slots + len(keys))
        self._keys[slots], self._sizes[slots], self._starts[slots] = keys, 0, 0
        self._slots += len(keys)
        if 2 * self._slots > len(self._table):
            self._index()
        else:
            self._enter(slots)
        return slots

    def _index(self) -> None:
        """Make the hash table afresh, less than half full."""
        self._table = np.full(2 << self._slots.bit_length(), FREE, np.int32)
        for start in range(0, self._slots, BLOCK):
            self._enter(np.arange(start, min(start + BLOCK, self._slots)))

    def _enter(self, slots: Array) -> None:
        """Put slots into the hash table, by linear probing of all at once."""
        probes = self._keys[slots]
        while len(slots):
            cells = probes % len(self._table)
            is_free = self._table[cells] == FREE
            self._table[cells[is_free]] = slots[is_free]  # of several that want one cell, one wins
            has_lost = self._table[cells] != slots
            slots, probes = slots[has_lost], probes[has_lost] + 1

    def _compact(self) -> None:
        """Close the gaps between words, in place, and drop the slots of removed keys."""
        held, self._end = np.flatnonzero(self._sizes[: self._slots]), 0
        rising = held[np.argsort(self._starts[held])]  # so that no block overwrites a later one
        for block in self._blocks(rising):
            self._words[self._end : self._end + len(block.array)] = block.array
            self._end += len(block.array)
        self._words.resize(self._end, refcheck=False)
        self._starts[rising] = offsets_of(self._sizes[rising])[:-1]
        if len(held) < self._slots:
            self._keys, self._sizes, self._starts = self._keys[held], self._sizes[held], self._starts[held]
            self._slots = len(held)
            self._index()


def keys_of(texts: Iterable[str]) -> Array:
    """The key of each text: its BLAKE2b hash of 8 bytes, as int64. State files hold these."""
    hashes = (hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(hashes), "<i8")


def _reserve(array: Array, size: int) -> None:
    """Grow an array in place. The system remaps a large one, so it is never in memory twice."""
    if size > len(array):
        array.resize(max(size, len(array) + len(array) // HEADROOM), refcheck=False)
