"""Turning columns into the config's fields: the inputs and the target, each with its nesting."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting.columns import BLANKS, Column, names_of
from rgm.layers.config.drafting.grouping import determines, is_called_id, keys_of
from rgm.readers import Field, Format

Nesting = tuple[Hashable, ...]  # a key for each level, from the outermost; fields with equal keys line up

_MOST_CLASSES = 30  # whole numbers with more values than this are quantities
_DISTINCT_IN_BASKETS = 0.98  # sentences repeat more of their words than this allows
_LONG_TEXT = 60  # words, from which a text is read sentence by sentence


@dataclass(frozen=True)
class NestedField:
    """A field of the drafted config, with its levels of nesting."""

    field: Field
    nesting: Nesting
    distinct: int = 0  # roughly how many different values it has


def _field_name(column: Column) -> str:
    return re.sub(r"\W+", "_", column.name).strip("_").lower() or "column"


def make_inputs(fed: Sequence[Column], label: Column, format: Format) -> list[NestedField]:
    """The input fields for the columns that are fed. Number columns of one nesting and scale share a field."""
    fields: list[NestedField] = []
    plain_numbers: dict[tuple[Nesting, bool], list[Column]] = {}
    for column in fed:
        nesting: Nesting = (*format.groups, *column.lengths)
        tokens = column.is_whole and (is_called_id(column) or any(len(set(each)) > 1 for each in column.lengths[-1:]))
        if not column.numbers or (tokens and min(column.numbers) >= 0) or (column is label and column.is_whole):
            fields += _category_fields(column, nesting, label, format)
        elif column.lengths and len(sizes := set(column.lengths[-1])) == 1 and _is_vector(column, fed, label):
            fields.append(NestedField(replace(_numbers([column]), size=max(sizes)), nesting[:-1]))
        else:
            plain_numbers.setdefault((nesting, _is_skewed(column)), []).append(column)
    fields += [NestedField(_numbers(columns), key[0]) for key, columns in plain_numbers.items()]
    taken = {_field_name(label)}
    for position, nested in enumerate(fields):
        name = nested.field.name
        while name in taken:
            name += "_in"
        taken.add(name)
        fields[position] = replace(nested, field=replace(nested.field, name=name))
    return fields


def _is_vector(column: Column, fed: Sequence[Column], label: Column) -> bool:
    """Whether lists of one length are vectors. They are sequences if another column steps along them."""
    beside = [each for each in (*fed, label) if each.lengths == column.lengths and (each is label or not each.numbers)]
    others_nest = any(each.is_text or each.lengths not in ([], column.lengths) for each in fed)
    return not beside and (len(column.lengths) > 1 or others_nest)


def _is_skewed(column: Column) -> bool:
    """Whether the numbers span magnitudes, and so suit a logarithmic scale."""
    return min(column.numbers) >= 0 and max(column.numbers) > 50 * max(float(np.median(column.numbers)), 1)


def _numbers(columns: Sequence[Column]) -> Field:
    missing = tuple(blank for blank in BLANKS if any(blank in column.counts for column in columns))
    return Field(
        _field_name(columns[0]) if len(columns) == 1 else "numbers",
        "numbers",
        names_of(columns),
        optional=bool(missing) or any(column.has_blanks for column in columns),
        missing=missing,
        scale="log" if _is_skewed(columns[0]) else "standard",
    )


def _category_fields(column: Column, nesting: Nesting, label: Column, format: Format) -> list[NestedField]:
    """The fields for a column of categories or text. Words that are tagged also get a field of their characters."""
    plain, count = Field(_field_name(column), column=(column.name,)), len(column.counts)
    if column.separator and not format.has_sentences:
        return [NestedField(replace(plain, kind="categories", separator=column.separator), nesting, count)]
    words = replace(plain, lower=column is not label, min_count=2 if column.total * column.mean_words > 50_000 else 1)
    spaced = tuple(len(str(cell or "").split()) for cell in column.leaves) if label.lengths else ()
    if label.lengths == [*column.lengths, spaced]:
        return [NestedField(replace(words, split=("spaces",)), (*nesting, spaced), 1000)]
    if (column.is_text and not format.has_sentences) or format.kind == "fasttext":
        split: Any = ("sentences", "words") if column.mean_words > _LONG_TEXT else ("words",)
        levels = [(plain.name, unit) for unit in split]
        return [NestedField(replace(words, split=split, max_size=30_000), (*nesting, *levels), 1000)]
    if count > 0.8 * column.total and not (column.numbers or nesting):  # words that never recur
        return [NestedField(replace(plain, split=("characters",)), ((plain.name, "characters"),), 100)]
    if count < 200 and not format.has_sentences:
        return [NestedField(plain, nesting, count)]
    fields = [NestedField(replace(words, max_size=30_000), nesting, count)]
    if not column.numbers and column.lengths == label.lengths and column is not label:  # spelling tells of unseen words
        letters = replace(plain, name=f"{plain.name}_characters", split=("characters",))
        fields.append(NestedField(letters, (*nesting, (plain.name, "characters")), 100))
    return fields


def make_target(label: Column, groups: Sequence[Column], inputs: Sequence[NestedField]) -> NestedField:
    """The target field for the label: its kind, and the outermost level at which it is constant."""
    if len(label.counts) < 2 and label.is_complete:
        raise DataError(f"the label '{label.name}' cannot be learnt, as it never changes: it is {label.describe()}")
    nesting: Nesting = (*names_of(groups), *label.lengths)
    target = Field(_field_name(label), column=(label.name,), target=True, optional=label.has_blanks)
    if label.numbers and not (label.is_whole and len(label.numbers) <= _MOST_CLASSES):
        numbers = _numbers([label])
        target = replace(target, kind="numbers", optional=numbers.optional, missing=numbers.missing)
    if label.lengths and not _lines_up(nesting, inputs):
        nesting, sizes = nesting[:-1], set(label.lengths[-1])
        if label.numbers and len(sizes) == 1:
            target = replace(target, kind="numbers", size=max(sizes))
        else:
            target = replace(target, kind="categories", missing=())
    elif label.separator and "sentence" not in nesting:
        target = replace(target, kind="categories", separator=label.separator, optional=False)
    elif target.kind == "category" and len(label.counts) > max(0.7 * label.total, 10):
        raise DataError(f"the label '{label.name}' is neither classes nor numbers: it is {label.describe()}")
    for depth, group in enumerate(groups):
        if not label.lengths and determines(keys_of(groups[: depth + 1]), label.cells):
            per = group.name if depth else "sample"
            return NestedField(replace(target, per=per), nesting[:depth], len(label.counts))
    if not _lines_up(nesting, inputs):
        raise DataError(f"the lists of '{label.name}' do not line up with those of any other column")
    return NestedField(target, nesting, len(label.counts))


def _lines_up(nesting: Nesting, inputs: Sequence[NestedField]) -> bool:
    return any(nested.nesting[: len(nesting)] == nesting for nested in inputs)


def with_baskets(
    inputs: Sequence[NestedField], label: Column, format: Format, columns: Mapping[str, Column]
) -> list[NestedField]:
    """The inputs, with the label's innermost lists as sets (baskets) if they have no order and no repeats."""
    own = _field_of(label, inputs)
    if own.field.kind != "category" or own.field.split or len(own.nesting) < 2 or format.has_sentences:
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
    return [NestedField(field, own.nesting[:-1], own.distinct) if nested is own else nested for nested in inputs]


def _field_of(column: Column, inputs: Sequence[NestedField]) -> NestedField:
    return next(nested for nested in inputs if column.name in nested.field.columns)


def make_next_step(label: Column, inputs: Sequence[NestedField]) -> NestedField:
    """The target that holds the label's value at the next step. The label must be among the inputs."""
    own = _field_of(label, inputs)
    if not own.nesting:
        raise DataError(f"--next_step needs a sequence, but a sample has one '{label.name}'. Try --group_by.")
    if own.field.kind == "numbers":
        target = replace(_numbers([label]), size=own.field.size)
    else:
        target = replace(own.field, vocabulary=own.field.name, max_size=None, min_count=1)
    target = replace(target, name=f"next_{_field_name(label)}", target=True, next_step=True)
    return NestedField(target, own.nesting, own.distinct)
