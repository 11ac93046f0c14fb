"""Predictions as JSON Lines: from records, or a column at a time, which is quicker and gives the same text."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, repeat
from json.encoder import encode_basestring
from types import NoneType
from typing import Any

import numpy as np

from rgm.inference.decoding import Decoded, Probabilities, Record
from rgm.inference.digits import written

# JSON allows these as they are, but a terminal would obey them, or a reader take them for a line's end.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SCALARS = frozenset({str, int, float, bool, NoneType})
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_encode_apart = json.JSONEncoder(ensure_ascii=False, separators=("\n", ": ")).encode  # no string holds a bare line feed


def json_lines(records: list[Record]) -> bytes:
    """A line of UTF-8 for each record."""
    return as_lines(map(_encode, records))


def as_lines(objects: Iterable[str]) -> bytes:
    """A line of UTF-8 for each JSON object."""
    text = "\n".join([*objects, ""])
    if not text.isascii() or "\x7f" in text:
        text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode()


def json_objects(columns: Decoded) -> list[str]:
    """Each sample's record as JSON."""
    values = (_probabilities(each) if isinstance(each, Probabilities) else _items(each) for each in columns.values())
    return _objects([(repeat(f"{_encode(key)}: "), texts) for key, texts in zip(columns, values, strict=True)])


def _objects(members: Sequence[tuple[Iterable[str], Iterable[str]]]) -> list[str]:
    """JSON objects, from the keys, with their colons, and the values that each member has in all of them."""
    parts = [part for member in members for part in (repeat(", "), *member)]
    return list(map("".join, zip(repeat("{"), *parts[1:], repeat("}"), strict=False)))


def _items(items: list[Any]) -> list[str]:
    """Each item as JSON."""
    kinds = set(map(type, items))
    if kinds == {str}:
        return list(map(encode_basestring, items))
    if kinds and kinds <= _SCALARS:
        return _encode_apart(items)[1:-1].split("\n")
    return list(map(_encode, items))


def _probabilities(column: Probabilities) -> list[str]:
    """Each sample's probabilities as JSON."""
    ids, keys = column.ids.ravel(), np.empty(len(column.labels), object)
    used = np.flatnonzero(np.bincount(ids))
    keys[used] = [f"{encode_basestring(str(column.labels[id]))}: " for id in used.tolist()]
    member = iter(keys[ids].tolist()), iter(written(column.chances.ravel()))
    texts = _objects([member] * column.ids.shape[1])  # so each member takes the next of a row's labels
    for level in reversed(column.nesting.offsets):
        texts = [f"[{', '.join(texts[start:stop])}]" for start, stop in pairwise(level.tolist())]
    return texts
