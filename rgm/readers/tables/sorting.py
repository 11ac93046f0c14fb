"""Sorting rows: in memory, or in the database where they may be more than memory holds."""

from collections.abc import Iterator, Sequence

import numpy as np

from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.tables.engine import open_engine

BLOCKS_IN_MEMORY = 16  # of rows; sorting them takes about 40 bytes for each


def stable_order(keys: Sequence[Array]) -> Array:
    """The rows' numbers, sorted by the first key, then the second, and so on. Ties keep their order."""
    return _radix_order(keys) if len(keys[0]) <= BLOCKS_IN_MEMORY * store.BLOCK else _database_order(keys)


def _radix_order(keys: Sequence[Array]) -> Array:
    """A radix sort, least significant digit first, which is several times as quick as `np.lexsort`.

    NumPy's quickest sort is of bare numbers, so a word holds a digit above its row's place, which also breaks ties.
    """
    order = places = np.arange(len(keys[0]))
    place_bits = len(places).bit_length()
    for digits in _digits(keys, 64 - place_bits):
        words = digits if order is places else digits[order]
        words <<= place_bits
        words |= places.view(np.uint64)
        words.sort()
        words &= 2**place_bits - 1
        order = words.view(np.int64) if order is places else order[words.view(np.int64)]
    store.release(*keys)
    return order


def _digits(keys: Sequence[Array], width: int) -> Iterator[Array]:
    """Each row's keys as digits, lowest first, of which only the low `width` bits count."""
    digits, filled = np.zeros(len(keys[0]), np.uint64), 0
    for key in reversed(keys):
        ranks = _as_unsigned(key)
        used = int(np.bitwise_or.reduce(ranks))
        spent = max((used & -used).bit_length() - 1, 0)  # bits at either end that no row sets are left out
        while used := used >> spent:
            if filled == width:
                yield digits
                digits, filled = np.zeros_like(digits), 0
            ranks >>= spent
            digits |= ranks << filled if filled else ranks
            spent = min(used.bit_length(), width - filled)
            filled += spent
    yield digits


def _as_unsigned(key: Array) -> Array:
    """Numbers from 0 up that sort as a key does. It holds whole numbers, or float64 that is not NaN."""
    if key.dtype.kind == "f":
        ranks = np.abs(key).view(np.int64)  # a positive float's bits rise with it
        np.negative(ranks, out=ranks, where=key < 0)
    else:
        ranks = key.astype(np.int64)
    ranks -= ranks.min(initial=2**63 - 1)
    return ranks.view(np.uint64)


def _database_order(keys: Sequence[Array]) -> Array:
    order, count = store.GrowingArray(), len(keys[0])
    with open_engine("sort the rows") as (db, _):
        names = [f"k{number}" for number in range(len(keys))]
        for start, stop in store.blocks(count, *keys):
            block = {name: np.ascontiguousarray(key[start:stop]) for name, key in zip(names, keys, strict=True)}
            db.register("block", block | {"position": np.arange(start, stop)})
            db.execute("INSERT INTO unsorted FROM block" if start else "CREATE TABLE unsorted AS FROM block")
        db.execute(f"CREATE TABLE sorted AS SELECT position FROM unsorted ORDER BY {', '.join(names)}, position")
        for start, stop in store.blocks(count):
            query = f"SELECT position FROM sorted WHERE rowid >= {start} AND rowid < {stop}"
            order.append(np.asarray(db.execute(query).fetchnumpy()["position"]))
    return order.finish()
