"""The readers' vocabularies, marks and sets, in ONNX's operators."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rgm.readers.field import TYPED, Field
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.fitted_state import END, START
from rgm.readers.spelling import BOOLEANS, MISSING, canonical, is_typed
from rgm.tracing.nested import Entries, Nested, distinct, kept, owners
from rgm.tracing.tensors import Tensor, arange, call, concatenate, full, scatter, where

_UNKNOWN_WORD = "\0"  # no vocabulary holds it
_FLAGS = [spelt for word in BOOLEANS for spelt in (word, word.title(), word.upper())]


def looked_up(encoder: FieldEncoder, words: Tensor) -> Tensor:
    """What `FieldEncoder.look_up` gives for a vector of strings: their ids, or for numbers their categories."""
    field = encoder.field.companion or encoder.field

    def ids_of(spellings: Iterable[str]) -> dict[str, int]:
        listed = list(spellings)
        ids = encoder.look_up({field.name: listed})
        assert ids is not None
        return dict(zip(listed, ids.tolist(), strict=True))

    unknown = ids_of([_UNKNOWN_WORD])[_UNKNOWN_WORD]
    table = ids_of(_spellings(field, encoder.fit.names or encoder.fit.categories))
    if not field.lower:
        return _encoded(words, table | ids_of(field.missing), unknown)
    # The locale "C" is the only one that every system has. It may leave all but ASCII as it is, so the table has those
    # spellings too. A word is added, since the operator turns an empty vector into one of a blank.
    options: dict[str, Any] = {"case_change_action": "LOWER", "is_case_sensitive": 1, "locale": "C"}
    lowered = call("StringNormalizer", concatenate([words, ["a"]]), **options)[:-1]
    ids = _encoded(lowered, {word.encode().lower().decode(): id for word, id in reversed(table.items())}, unknown)
    if field.missing:
        return where(_encoded(words, dict.fromkeys(field.missing, 1), 0).equals(0), ids, ids_of([""])[""])
    return ids


def marked(encoder: FieldEncoder, ids: Nested) -> Nested:
    """Ids with the field's start and end marks around each innermost sequence."""
    offsets, before, after = ids.offsets[-1], int(encoder.field.marks != "end"), int(encoder.field.marks != "start")
    longer = offsets + arange(offsets.count) * (before + after)
    places = arange(ids.rows.count) + owners(offsets) * (before + after) + before
    rows = scatter(full([longer[-1]], 0, np.int64), places, ids.rows)
    for is_wanted, mark, at in ((before, START, longer[:-1]), (after, END, longer[1:] - 1)):
        if is_wanted:
            rows = scatter(rows, at, full([at.count], encoder.ids[mark], np.int64))
    return Nested(rows, (*ids.above(1), longer))


def as_sets(ids: Nested, size: int) -> Entries:
    """Each innermost sequence of ids as one binary row, without blanks."""
    members = distinct(kept(ids, ids.rows >= 0), size)
    return Entries(members.rows, full([members.rows.count], 1), members.offsets[-1])


def _spellings(field: Field, names: Sequence[str]) -> Iterator[str]:
    """The names, and then other usual spellings that the readers may take for them, such as 11.0 for 11."""
    yield from (*names, "", "0", "1", "0.0", "1.0", *_FLAGS, *sorted(MISSING), *map(chr, TYPED))
    for name in names:
        for word in (name, name.replace("'", "\u2019")):
            yield from (word, word.capitalize(), word.title(), word.upper()) if field.lower else (word,)
        if is_typed(name):
            yield from (canonical(name), f"{canonical(name)}.0")


def _encoded(words: Tensor, table: Mapping[str, int], default: int) -> Tensor:
    """Each word's id in a table, or else the default."""
    known = {word: id for word, id in table.items() if id != default} or {"": default}
    lists = {"keys_strings": list(known), "values_int64s": list(known.values())}
    return call("LabelEncoder", words, dtype=np.int64, domain="ai.onnx.ml", default_int64=default, **lists)
