"""Sorting more rows than memory holds."""

from collections.abc import Sequence

import numpy as np

from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.tables.engine import open_engine


def stable_order(keys: Sequence[Array]) -> Array:
    """The rows' numbers, sorted by the first key, then the second, and so on. Ties keep their order."""
    count = len(keys[0])
    if count <= store.BLOCK:
        return np.lexsort(keys[::-1])
    order = store.GrowingArray()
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
