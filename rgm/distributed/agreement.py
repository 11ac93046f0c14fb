"""Checking that all ranks have the same model, weights and data, and saying what differs."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rgm.checkpoint import tensors
from rgm.distributed.communicator import Communicator
from rgm.errors import ConfigError, DataError
from rgm.machine import Parameters
from rgm.readers.fingerprint import checksums
from rgm.readers.source import Batch

SAME_DATA = "Every rank must read the same files, and a provider that draws random numbers must seed them."
_ABSENT = "nothing"


def require_same(ranks: Communicator, facts: Mapping[str, Any]) -> None:
    """Raise a `ConfigError` that says where the ranks' facts differ. If they agree, only digests are sent.

    Each key of `facts` completes 'the ranks differ in', and each value is one that JSON can hold.
    """
    text = json.dumps(facts, default=str, sort_keys=True)
    if (odd := _first_to_differ(ranks.all_gather(hashlib.sha256(text.encode()).digest()))) is None:
        return
    texts = ranks.all_gather(text if ranks.rank in (0, odd) else "")
    first, other = json.loads(texts[0]), json.loads(texts[odd])
    what = next(what for what in facts if first.get(what) != other.get(what))
    path, ours, theirs = _difference(first.get(what, _ABSENT), other.get(what, _ABSENT))
    where = f"at {' > '.join(path)}, " if path else ""
    raise ConfigError(f"the ranks differ in {what}: {where}rank 0 has {ours}, but rank {odd} has {theirs}")


def _first_to_differ(values: Iterable[object]) -> int | None:
    """The lowest rank whose value is not that of rank 0, or None."""
    first, *others = values
    return next((rank for rank, value in enumerate(others, 1) if value != first), None)


def _difference(ours: Any, theirs: Any) -> tuple[list[str], str, str]:
    """The path to the first place where two values differ, and what each has there."""
    if isinstance(ours, list) and isinstance(theirs, list):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in (*ours, *theirs):
            if (one := ours.get(key, _ABSENT)) != (other := theirs.get(key, _ABSENT)):
                path, our_text, their_text = _difference(one, other)
                name = one.get("layer", one.get("name")) if isinstance(one, dict) and isinstance(key, int) else None
                return [str(name or key), *path], our_text, their_text
    return [], _shown(ours), _shown(theirs)


def _shown(value: Any) -> str:
    text = value if value is _ABSENT else json.dumps(value, ensure_ascii=False)
    return text if len(text) < 80 else f"{text[:76]} ..."


def require_same_weights(ranks: Communicator, parameters: Parameters) -> None:
    """Raise a `ConfigError` unless all ranks have the same parameters, by their checksums."""
    if ranks.size > 1:
        sums = {name: f"checksum {zlib.crc32(each.ravel().data):08x}" for name, each in tensors.of(parameters).items()}
        require_same(ranks, {"their starting weights": sums})


def same_batches(ranks: Communicator, batches: Iterable[Batch], data: str) -> Iterator[Batch]:
    """Yield the batches, checking that every rank has the same ones and as many. Raises `DataError` if not."""
    if ranks.size == 1:
        yield from batches
        return
    for number, batch in enumerate(batches, 1):
        _compare(ranks, batch, f"batch {number} of the {data} data")
        yield batch
    _compare(ranks, None, f"the end of the {data} data")


def _compare(ranks: Communicator, batch: Batch | None, where: str) -> None:
    """Raise a `DataError` unless all ranks have this batch. None stands for the end of the data."""
    sums = checksums([batch] if batch else [])
    odd = _first_to_differ(ranks.all_gather_numbers(sum(sums.values()) + len(batch or ()))[0])
    if odd is None:
        return
    found = ranks.all_gather((where, len(batch or ()), sums, batch.origin(0) if batch else ""))
    (where, count, sums, origin), (_, other_count, other_sums, _) = found[0], found[odd]
    if count != other_count:
        problem = f"rank 0 has {count} samples there, but rank {odd} has {other_count}"
    else:
        fields = ", ".join(f"'{name}'" for name in sums if sums[name] != other_sums.get(name))
        problem = f"ranks 0 and {odd} have other values of {fields} in the batch that starts at {origin}"
    raise DataError(f"the ranks differ in {where}: {problem}. {SAME_DATA}")
