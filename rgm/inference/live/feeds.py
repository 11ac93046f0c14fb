"""Reading a feed: records or tables, as each id's new events in order."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.inference.inputs import Data, TableData, encode, is_in_memory
from rgm.inference.live.fields import GROUPS, LiveFields, Values
from rgm.inference.live.store import keys_of
from rgm.machine.windows.borders import steps_of
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.readers.cell_reader import key_texts
from rgm.readers.checks import require_same_times, warn_of_input
from rgm.readers.corpus import Corpus
from rgm.readers.corpus_reader import CorpusReader
from rgm.readers.events import window_numbers
from rgm.readers.field import Field, with_companions
from rgm.readers.field_encoder import BLANK
from rgm.readers.format import Format, Layout
from rgm.readers.keys import as_id
from rgm.readers.memory_source import origin
from rgm.readers.rows import shown
from rgm.readers.table_inputs import Named, is_table, listed
from rgm.spec.job import Job

ORDER = "#order"  # beside the fields of an event: the two numbers of an instant for each `order_by`
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses nothing


@dataclass(frozen=True)
class Feed:
    """New events of some ids, each of which is here once.

    Args:
        ids: The ids, as the data has them.
        names: The ids as text, in one spelling.
        events: By field, a sequence of events for each id.
        attributes: By field, a value for each id.
        origin: The place of an event, by its number among all of these.
        stated: The attributes that replace the earlier ones as they are. The others are repeated in rows of events.
        digest: A hash of the events, if they came in a table.
        strays: The names of ids whose events are not here, since the table of samples lacks them.
    """

    ids: Sequence[Any]
    names: Sequence[str]
    events: Values
    attributes: Values = field(default_factory=dict)
    origin: Callable[[int], str] = origin
    stated: frozenset[str] = frozenset()
    digest: str | None = None
    strays: Sequence[str] = ()

    @property
    def offsets(self) -> Array:
        """Where each id's events start."""
        return next(iter(self.events.values())).offsets[0]


def names_of(ids: Sequence[Any]) -> list[str]:
    """Ids as text, in which 7, 7.0 and '7' are one. Accents are composed, as two programs may differ in that."""
    return key_texts([as_id(each) for each in ids])


def empty_feed(fields: LiveFields, ids: Sequence[Any]) -> Feed:
    """A feed of no events for some ids."""
    events = {name: value.take(np.zeros(len(ids), int)) for name, value in fields.events.items()}
    return Feed(ids, names_of(ids), events)


def read_feed(job: Job, fields: LiveFields, data: Data) -> Feed:
    """The events in a list of records, a file, a data frame or `TableData`."""
    if isinstance(data, list | tuple) and not data:
        return empty_feed(fields, [])
    given = data if isinstance(data, TableData) else TableData(data)
    if isinstance(given.tables, Mapping):
        raise DataError("a feed is a list of records, a file or a data frame. For one record, pass [record].")
    if job.encoding is None:
        if not isinstance(data, list | tuple):
            raise DataError("this model has no readers, so a feed is a list of records, each with an 'id'")
        values, ids, _ = encode(job, data, [*fields.events, *fields.attributes])
        return _of_records(fields, ids or [None], values, origin)
    related = given.related if is_in_memory(job, data) else given.related.otherwise(job.related)
    tables = listed(given.tables if related.events is None else related.events)
    _require_distinct(tables)
    corpus = _flat_reader(fields, job.encoding.layout).read(given.tables, related)
    in_table = any(is_table(each.data) for each in tables)
    values = _values(fields, corpus, in_table)
    if fields.format.groups:
        feed = _of_rows(fields, corpus, values)
    else:
        feed = _of_records(fields, corpus.ids.tolist() if corpus.ids else [None], values, corpus.origin)
    return replace(feed, digest=_digest(feed, corpus)) if in_table and feed.offsets[-1] else feed


def _require_distinct(tables: Sequence[Named]) -> None:
    seen = set[object]()
    for label, data in tables:
        if (same := Path(data).resolve() if isinstance(data, str | os.PathLike) else id(data)) in seen:
            raise DataError(f"{label} is given twice, so its events would be counted twice")
        seen.add(same)


def _flat_reader(fields: LiveFields, layout: Layout) -> CorpusReader:
    """A reader that sorts each id's rows and leaves them ungrouped, with their groups' ids and order as fields."""
    format = fields.format
    own = [replace(each.field, per=None) if each.group_levels else each.field for each in fields.encoders.values()]
    added = [Field(f"{ORDER} key {name}", "time", (name,)) for name in format.order_by]
    added += [Field(f"{GROUPS} {name}", column=(name,)) for name in format.group_columns[1:]]
    flat = replace(format, group_by=format.group_by[:1], window=None)
    return CorpusReader(flat, [*own, *added], fields.nesting | {each.name: 0 for each in added}, layout)


def _values(fields: LiveFields, corpus: Corpus, is_table: bool) -> Values:
    """The corpus's columns, with ids for its words. It warns of what is blank or unknown, as prediction does."""
    values = {name: corpus.columns[name] for name in fields.parsed}
    for encoder in fields.encoders.values():
        ids = encoder.look_up(corpus.words)
        require_same_times(corpus.dated, encoder)
        if is_table or not encoder.field.has_words:
            flat = copy(encoder)
            flat.group_levels = min(encoder.group_levels, 1)
            warn_of_input(corpus, flat, ids, is_table)
        if ids is not None:
            spelt = encoder.field.companion or encoder.field
            ids[[not spelt.spelling(word) for word in corpus.words[spelt.name]]] = BLANK
            values[spelt.name] = Ragged.trusted(ids[values[spelt.name].array], values[spelt.name].offsets)
    return values


def _of_rows(fields: LiveFields, corpus: Corpus, values: Values) -> Feed:
    """The feed of data in which each row is an event."""
    format, steps = fields.format, corpus.steps
    assert steps is not None
    ids = corpus.ids.tolist() if corpus.ids else [0]  # a table that is one series
    names = names_of(ids)
    if len(known := set(names)) < len(names):
        again = int(np.setdiff1d(np.arange(len(names)), np.unique(keys_of(names), return_index=True)[1])[0])
        raise DataError(f"{corpus.origin(again)}: the id {shown(ids[again])} has a second row in the table of samples")

    def place(event: int) -> str:
        return steps.origins[steps.rows.array[event]]

    events = {name: values[name] for name in fields.events if name != GROUPS}
    if format.order_by:
        keys = [corpus.columns[f"{ORDER} key {name}"].array for name in format.order_by]
        events[ORDER] = Ragged.trusted(np.hstack(keys), steps.rows.offsets)
    if format.groups[1:]:
        keys = [_group_keys(format, name, corpus, place) for name in format.groups[1:]]
        events[GROUPS] = Ragged.trusted(np.column_stack(keys), steps.rows.offsets)
    attributes = {name: values[name] for name in fields.attributes}
    stated = frozenset(each.name for each in with_companions([fields.parsed[name] for name in corpus.attributes]))
    with_events = names_of(steps.keys[format.id_column].cells) if corpus.layout.events else []
    strays = [each for each in with_events if each not in known]
    return Feed(ids, names, events, attributes, place, stated, strays=strays)


def _group_keys(format: Format, group: str, corpus: Corpus, place: Callable[[int], str]) -> Array:
    """For each event, a number that stands for its group in every feed."""
    if group not in format.group_columns:
        order, has_unit = f"{ORDER} key {format.order_by[0]}", isinstance(format.window, str)
        if corpus.dated.get(order, has_unit) != has_unit:
            had, has = ("dates", "numbers") if has_unit else ("numbers", "dates")
            raise DataError(f"{place(0)}: column {format.order_by[0]!r} had {had} in training, but here it has {has}")
        return window_numbers(format, corpus.columns[order].array).astype(np.int64)
    names, codes = key_texts(corpus.words[f"{GROUPS} {group}"]), corpus.columns[f"{GROUPS} {group}"].array
    if len(blanks := np.flatnonzero(np.array([not name for name in names])[codes])):
        raise DataError(f"{place(blanks[0])}: column {group!r}: the id is blank, so the row belongs to no group")
    return np.asarray(keys_of(names)[codes])


def _of_records(fields: LiveFields, ids: Sequence[Any], values: Values, place: Callable[[int], str]) -> Feed:
    """The feed of records that hold steps. An id's records follow one another, and its last has the attributes."""
    names = names_of(ids)
    if "" in names:
        raise DataError(f"{place(names.index(''))}: there is no {fields.format.id_column!r}, so it is in no stream")
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    owners = np.array([numbers[name] for name in names])
    order, bounds = np.argsort(owners, kind="stable"), offsets_of(np.bincount(owners))
    events = {}
    for name in fields.events:
        value = values[name].take(order)
        events[name] = Ragged.trusted(value.rows, [value.offsets[0][bounds], *value.offsets[1:]])
    lasts = order[bounds[1:] - 1]
    attributes = {name: values[name].take(lasts) for name in fields.attributes}
    return Feed([ids[each] for each in lasts], list(numbers), events, attributes, stated=frozenset(attributes))


def _digest(feed: Feed, corpus: Corpus) -> str:
    """A hash of a feed's events, in whatever order they were written. Words count, as all unknown ones have one id."""
    counts = np.diff(feed.offsets)
    ids = sorted(np.flatnonzero(counts).tolist(), key=feed.names.__getitem__)
    words = [sorted(corpus.words.get(name, ())) for name in sorted(feed.events)]
    digest = hashlib.blake2b(json.dumps([[feed.names[each] for each in ids], words]).encode(), digest_size=16)
    fields = [steps_of(value.take(np.array(ids))) for _, value in sorted(feed.events.items())]
    order = np.arange(counts.sum())
    if ORDER in feed.events:  # a query may give rows that tie, as those of a basket do, in any order
        order = np.lexsort([*map(_checksums, fields), np.repeat(np.arange(len(ids)), counts[ids])])
    for value in (each.take(order) for each in fields):
        for array in (counts[ids], *value.offsets, value.array):
            digest.update(array.ravel().data)
    return digest.hexdigest()


def _checksums(events: Ragged) -> Array:
    """A uint64 for each event of a field, by which to sort them. It depends only on the event's own values."""
    words = events.array.ravel().view(np.uint32).astype(np.uint64)
    mixed = (words + 1) * _SCRAMBLER
    sums = np.append(np.uint64(0), np.cumsum((mixed ^ (mixed >> 32)) * _SCRAMBLER))
    bounds = events.row_offsets() * (len(words) // max(len(events.array), 1))
    return np.asarray(np.diff(sums[bounds]))
