"""Checksums of data, by which ranks compare theirs and a resumed run notices a change."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array
from rgm.readers.dataset import Dataset
from rgm.readers.memory_source import Samples
from rgm.readers.source import Batch, Batching, Source

_BLOCKS = Batching(2**16, tokens=2**16)


def data_fingerprint(source: Source | None) -> dict[str, Any] | None:
    """The size and checksums of a source's encoded samples, as JSON values. They are read a block at a time.

    Any other source, such as a provider, is not run, and gives an empty dict. No source gives None.
    """
    if isinstance(source, Dataset):
        source = replace(source, shuffle=False, dropout={})
    elif isinstance(source, Samples):
        source = replace(source, shuffle=False)
    else:
        return None if source is None else {}
    sums = {name: f"checksum {each:08x}" for name, each in checksums(source.batches(_BLOCKS)).items()}
    return {"count of samples": source.sample_count, "fields": sums}


def checksums(batches: Iterable[Batch]) -> dict[str, int]:
    """A checksum of each field. Checkpoints store them, so they do not depend on where the batches are cut."""
    running: dict[str, dict[int, int]] = {}
    for batch in batches:
        for name, value in batch.fields.items():
            sums = running.setdefault(name, {})
            for place, part in enumerate(_parts(value)):
                sums[place] = zlib.crc32(part.ravel().data, sums.get(place, 0))
    return {name: zlib.crc32(str(list(sums.values())).encode()) for name, sums in running.items()}


def _parts(value: Ragged) -> Iterator[Array]:
    """The lengths at each level, and then the rows."""
    rows = value.rows
    for offsets in (*value.offsets, rows.offsets) if isinstance(rows, Sparse) else value.offsets:
        yield np.subtract(offsets[1:], offsets[:-1], dtype=np.int64)
    yield from (rows.ids, rows.values) if isinstance(rows, Sparse) else (rows,)
