"""The fields that columns become, and how each is nested."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting.columns import BLANKS, Column, names_of
from rgm.layers.config.drafting.grouping import determines, is_called_id, keys_of
from rgm.readers import Field, Format

Shape = tuple[Hashable, ...]  # one mark for each level; fields whose marks are equal line up

_MOST_CLASSES = 30  # whole numbers with more values than this are quantities
_DISTINCT_IN_BASKETS = 0.98  # sentences repeat more of their words than this allows
_LONG_TEXT = 60  # words, from which a text is read sentence by sentence


@dataclass(frozen=True)
class Stream:
    """A field, and how it is nested."""

    field: Field
    shape: Shape
    values: int = 0  # how many distinct ones it has, about


def _key(column: Column) -> str:
    return re.sub(r"\W+", "_", column.name).strip("_").lower() or "column"


def make_inputs(fed: Sequence[Column], label: Column, format: Format) -> list[Stream]:
    streams: list[Stream] = []
    plain_numbers: dict[tuple[Shape, bool], list[Column]] = {}
    for column in fed:
        shape: Shape = (*format.groups, *column.lengths)
        tokens = column.is_whole and (is_called_id(column) or any(len(set(each)) > 1 for each in column.lengths[-1:]))
        if not column.numbers or (tokens and min(column.numbers) >= 0) or (column is label and column.is_whole):
            streams += _symbols(column, shape, label, format)
        elif column.lengths and len(sizes := set(column.lengths[-1])) == 1 and _is_vector(column, fed, label):
            streams.append(Stream(replace(_numbers([column]), size=max(sizes)), shape[:-1]))
        else:
            plain_numbers.setdefault((shape, _is_skewed(column)), []).append(column)
    streams += [Stream(_numbers(columns), key[0]) for key, columns in plain_numbers.items()]
    taken = {_key(label)}
    for position, stream in enumerate(streams):
        name = stream.field.name
        while name in taken:
            name += "_in"
        taken.add(name)
        streams[position] = replace(stream, field=replace(stream.field, name=name))
    return streams


def _is_vector(column: Column, fed: Sequence[Column], label: Column) -> bool:
    """Lists of one length are vectors, unless something else steps along them."""
    beside = [each for each in (*fed, label) if each.lengths == column.lengths and (each is label or not each.numbers)]
    others_nest = any(each.is_text or each.lengths not in ([], column.lengths) for each in fed)
    return not beside and (len(column.lengths) > 1 or others_nest)


def _is_skewed(column: Column) -> bool:
    return min(column.numbers) >= 0 and max(column.numbers) > 50 * max(float(np.median(column.numbers)), 1)


def _numbers(columns: Sequence[Column]) -> Field:
    missing = tuple(blank for blank in BLANKS if any(blank in column.counts for column in columns))
    return Field(
        _key(columns[0]) if len(columns) == 1 else "numbers",
        "numbers",
        names_of(columns),
        optional=bool(missing) or any(column.has_blanks for column in columns),
        missing=missing,
        scale="log" if _is_skewed(columns[0]) else "standard",
    )


def _symbols(column: Column, shape: Shape, label: Column, format: Format) -> list[Stream]:
    plain, count = Field(_key(column), column=(column.name,)), len(column.counts)
    if column.separator and not format.has_sentences:
        return [Stream(replace(plain, kind="categories", separator=column.separator), shape, count)]
    words = replace(plain, lower=column is not label, min_count=2 if column.total * column.mean_words > 50_000 else 1)
    spaced = tuple(len(str(cell or "").split()) for cell in column.leaves) if label.lengths else ()
    if label.lengths == [*column.lengths, spaced]:
        return [Stream(replace(words, split=("spaces",)), (*shape, spaced), 1000)]
    if (column.is_text and not format.has_sentences) or format.kind == "fasttext":
        split: Any = ("sentences", "words") if column.mean_words > _LONG_TEXT else ("words",)
        return [Stream(replace(words, split=split, max_size=30_000), (*shape, *((plain.name, s) for s in split)), 1000)]
    if count > 0.8 * column.total and not (column.numbers or shape):  # words that never recur
        return [Stream(replace(plain, split=("characters",)), ((plain.name, "characters"),), 100)]
    if count < 200 and not format.has_sentences:
        return [Stream(plain, shape, count)]
    streams = [Stream(replace(words, max_size=30_000), shape, count)]
    if not column.numbers and column.lengths == label.lengths and column is not label:  # spelling tells of unseen words
        letters = replace(plain, name=f"{plain.name}_characters", split=("characters",))
        streams.append(Stream(letters, (*shape, (plain.name, "characters")), 100))
    return streams


def make_target(label: Column, groups: Sequence[Column], inputs: Sequence[Stream]) -> Stream:
    if len(label.counts) < 2 and label.is_complete:
        raise DataError(f"the label '{label.name}' cannot be learnt, as it never changes: it is {label.describe()}")
    shape: Shape = (*names_of(groups), *label.lengths)
    target = Field(_key(label), column=(label.name,), target=True, optional=label.has_blanks)
    lined_up = any(stream.shape[: len(shape)] == shape for stream in inputs)
    if label.numbers and not (label.is_whole and len(label.numbers) <= _MOST_CLASSES):
        numbers = _numbers([label])
        target = replace(target, kind="numbers", optional=numbers.optional, missing=numbers.missing)
    if label.lengths and not lined_up:
        shape, sizes = shape[:-1], set(label.lengths[-1])
        if label.numbers and len(sizes) == 1:
            target = replace(target, kind="numbers", size=max(sizes))
        else:
            target = replace(target, kind="categories", missing=())
    elif label.separator and "sentence" not in shape:
        target = replace(target, kind="categories", separator=label.separator, optional=False)
    elif target.kind == "category" and len(label.counts) > max(0.7 * label.total, 10):
        raise DataError(f"the label '{label.name}' is neither classes nor numbers: it is {label.describe()}")
    for depth, group in enumerate(groups if not label.lengths else ()):
        if determines(keys_of(groups[: depth + 1]), label.cells):
            return Stream(replace(target, per=group.name if depth else "sample"), shape[:depth], len(label.counts))
    if not any(stream.shape[: len(shape)] == shape for stream in inputs):
        raise DataError(f"the lists of '{label.name}' do not line up with those of any other column")
    return Stream(target, shape, len(label.counts))


def with_baskets(
    inputs: Sequence[Stream], label: Column, format: Format, columns: Mapping[str, Column]
) -> list[Stream]:
    """Where the label's innermost lists have no order and no repeats, a step is a whole list."""
    own = _stream_of(label, inputs)
    if own.field.kind != "category" or own.field.split or len(own.shape) < 2 or format.has_sentences:
        return list(inputs)
    if label.lengths:
        baskets: list[Any] = np.repeat(np.arange(len(label.lengths[-1])), label.lengths[-1]).tolist()
    else:
        baskets = keys_of([columns[name] for name in format.groups])
        if not all(determines(baskets, columns[name].cells) for name in format.order_by):
            return list(inputs)
    if len(set(zip(baskets, label.leaves, strict=True))) < _DISTINCT_IN_BASKETS * len(baskets):
        return list(inputs)
    field = replace(own.field, kind="categories", per=None if label.lengths else format.groups[-1])
    return [Stream(field, own.shape[:-1], own.values) if stream is own else stream for stream in inputs]


def _stream_of(column: Column, inputs: Sequence[Stream]) -> Stream:
    return next(stream for stream in inputs if column.name in stream.field.columns)


def make_next_step(label: Column, inputs: Sequence[Stream]) -> Stream:
    own = _stream_of(label, inputs)
    if not own.shape:
        raise DataError(f"--next_step needs a sequence, but a sample has one '{label.name}'. Try --group_by.")
    if own.field.kind == "numbers":
        target = replace(_numbers([label]), size=own.field.size)
    else:
        target = replace(own.field, vocabulary=own.field.name, max_size=None, min_count=1)
    target = replace(target, name=f"next_{_key(label)}", target=True, next_step=True)
    return Stream(target, own.shape, own.values)
