"""What each column is to the model: its label, an input, or left out, and why."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rgm.cli.drafting.columns import BLANKS, Column
from rgm.cli.drafting.grouping import determines, find_groups, find_order, is_id, is_order, keys_of
from rgm.errors import DataError, suggest
from rgm.readers import Field, Format
from rgm.readers.numbers import as_number

Shape = tuple[Hashable, ...]  # one mark for each level; fields whose marks are equal line up

_LABEL_NAMES = "label labels target targets class tag tags y"
_ANNOTATION_NAMES = "label labels target targets tag tags upos xpos pos ner chunk lemma deprel feats gold prediction"
_BOOKKEEPING_NAMES = "fold split partition subset annotator url path filename"
_MOST_CLASSES = 30  # whole numbers with more values than this are quantities
_LONG_TEXT = 60  # words, from which a text is read sentence by sentence


@dataclass(frozen=True)
class Stream:
    """A field, and how it is nested."""

    field: Field
    shape: Shape
    values: int = 0  # how many distinct ones it has, about


@dataclass
class Plan:
    format: Format
    samples: int
    target: Stream
    inputs: list[Stream] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # by column, in words
    labels_per_sample: float = 1.0


def make_plan(
    format: Format,
    columns: Mapping[str, Column],
    label_name: str | None,
    *,
    group_by: Sequence[str] = (),
    order_by: Sequence[str] = (),
    next_step: bool = False,
) -> Plan:
    if not columns:
        raise DataError("it holds no records")
    label = _named(label_name, columns) if label_name else _plain_label(format, columns)
    others = [column for column in columns.values() if column is not label]
    groups, order = ([_named(name, columns) for name in names] for names in (group_by, order_by))
    if format.kind in ("csv", "tsv", "jsonl", "lines") and not label.lengths:
        groups = groups or find_groups(others)
        if groups and not order:
            order = find_order([column for column in others if column not in groups], groups)
    format = replace(format, group_by=_names(groups), order_by=_names(order))
    groups = [columns[name] for name in format.groups]
    roles = {column.name: "orders the rows of a sample" for column in order}
    roles |= {column.name: "gathers rows into a sample" if column is groups[0] else "gathers rows" for column in groups}
    others = [column for column in others if column.name not in roles]
    if not groups and format.kind != "fasttext" and (naming := next(filter(_names_samples, others), None)):
        format, roles[naming.name] = replace(format, id=naming.name), "names a sample"
        others.remove(naming)
    roles |= _left_out(format, others, label, groups)
    fed = [column for column in others if column.name not in roles] + [label] * next_step
    if not fed:
        reasons = "".join(f"\n  {name}: {role}" for name, role in roles.items())
        raise DataError(
            f"no column is left to predict '{label.name}' from. --next_step predicts it from itself.{reasons}"
        )
    inputs = _inputs(fed, label, format)
    plan = Plan(format, len(groups[0].counts) if groups else len(label.cells), _target(label, groups, inputs), inputs)
    if next_step:
        _look_ahead(plan, label)
    plan.labels_per_sample = max(label.total / plan.samples, 1) if plan.target.shape else 1
    plan.roles = {name: roles.get(name, "input") for name in columns} | {label.name: _describe(plan.target)}
    return plan


def _names(columns: Sequence[Column]) -> tuple[str, ...]:
    return tuple(column.name for column in columns)


def _named(name: str, columns: Mapping[str, Column]) -> Column:
    alike = [each for each in columns if name.strip().lower() in (each.lower(), each.lower().rpartition(".")[2])]
    if name not in columns and len(alike) != 1:
        raise DataError(f"there is no column '{name}'. {suggest(name, columns)}")
    return columns[name if name in columns else alike[0]]


def _plain_label(format: Format, columns: Mapping[str, Column]) -> Column:
    if format.kind == "conllu":
        return columns["upos"]
    if format.kind == "fasttext":
        return columns["label" if max(columns["labels"].lengths[0]) == 1 else "labels"]
    named = [column for column in columns.values() if column.is_called(_LABEL_NAMES) and len(column.name_words) <= 2]
    named = [column for column in named if not (column.name.lower() == "y" and {"x", "X"} & columns.keys())]
    if format.kind == "columns" and len(format.columns) == 2:
        named = [columns[format.columns[1]]]
    if len(named) != 1:
        found = "".join(f"\n  {name}: {column.describe()}" for name, column in columns.items())
        raise DataError(f"it is not plain which column to predict. Name it with --label. The columns are:{found}")
    return named[0]


def _names_samples(column: Column) -> bool:
    return not column.lengths and len(column.counts) == len(column.cells) and is_id(column)


def _left_out(format: Format, others: Sequence[Column], label: Column, groups: Sequence[Column]) -> dict[str, str]:
    if format.has_sentences or format.kind == "fasttext":
        words = [column for column in others if not column.numbers and not is_id(column)]
        kept = next((column for column in words if column.name in ("form", "text")), words[0] if words else None)
        what = {
            column: "an id" if is_id(column) or column.name == "document" else "another annotation" for column in others
        }
        return {column.name: f"left out: {what[column]}" for column in others if column is not kept}
    reasons = {column: _unfit(column, groups) for column in others}
    fit = [column for column in others if not reasons[column]]
    reasons |= {column: "it gives the label away" for column in fit if _leaks(column, label, fit, groups)}
    return {column.name: f"left out: {reason}" for column, reason in reasons.items() if reason}


def _unfit(column: Column, groups: Sequence[Column]) -> str | None:
    if len(column.counts) < 2 and not (column.counts and column.has_blanks):
        return "it never changes"
    if is_id(column):
        return "an id"
    if is_order(column, groups):
        return "a position or a time"
    if column.is_called(_BOOKKEEPING_NAMES) and not column.is_text:
        return "bookkeeping"
    if column.is_called(_ANNOTATION_NAMES):
        return "another annotation"
    if groups and not (column.numbers or column.is_text) and len(column.counts) == len(groups[0].counts) > 5:
        return "an id" if determines(groups[0].cells, column.cells) else None
    return None


def _leaks(column: Column, label: Column, fit: Sequence[Column], groups: Sequence[Column]) -> bool:
    """Whether it is the label in another spelling, or a finer label from which this one follows."""
    if column.lengths != label.lengths or column.is_text:
        return False
    ours, theirs = label.leaves, column.leaves
    if column.numbers and label.numbers and min(len(column.numbers), len(label.numbers)) > 2:
        pairs = np.array([[as_number(str(cell)) for cell in cells] for cells in (ours, theirs)], float)
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        if pairs.size and pairs.std(axis=1).all() and abs(np.corrcoef(pairs)[0, 1]) > 0.9999:
            return len(fit) > 1
    per_sample = bool(groups) and determines(groups[0].cells, theirs)
    occasions = len(groups[0].counts) if per_sample else column.total
    if len(fit) == 1 or len(column.counts) > occasions / 3 or not determines(theirs, ours):
        return False
    beside_text = any(each.is_text or len(each.lengths) > len(column.lengths) for each in fit)
    return beside_text or per_sample or determines(ours, theirs)


def _key(column: Column) -> str:
    return re.sub(r"\W+", "_", column.name).strip("_").lower() or "column"


def _inputs(fed: Sequence[Column], label: Column, format: Format) -> list[Stream]:
    streams: list[Stream] = []
    plain_numbers: dict[tuple[Shape, bool], list[Column]] = {}
    for column in fed:
        shape: Shape = (*format.groups, *column.lengths)
        tokens = bool(column.lengths) and column.is_whole and len(set(column.lengths[-1])) > 1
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
    return not beside and (len(column.lengths) > 1 or any(len(each.lengths) > 1 for each in fed) or not column.is_whole)


def _is_skewed(column: Column) -> bool:
    return min(column.numbers) >= 0 and max(column.numbers) > 50 * max(float(np.median(column.numbers)), 1)


def _numbers(columns: Sequence[Column]) -> Field:
    missing = tuple(blank for blank in BLANKS if any(blank in column.counts for column in columns))
    return Field(
        _key(columns[0]) if len(columns) == 1 else "numbers",
        "numbers",
        _names(columns),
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
    if count < 200 and not format.has_sentences:
        return [Stream(plain, shape, count)]
    streams = [Stream(replace(words, max_size=30_000), shape, count)]
    if not column.numbers and column.lengths == label.lengths and column is not label:  # spelling tells of unseen words
        letters = replace(plain, name=f"{plain.name}_characters", split=("characters",))
        streams.append(Stream(letters, (*shape, (plain.name, "characters")), 100))
    return streams


def _target(label: Column, groups: Sequence[Column], inputs: Sequence[Stream]) -> Stream:
    if len(label.counts) < 2 and label.is_complete:
        raise DataError(f"the label '{label.name}' cannot be learnt, as it never changes: it is {label.describe()}")
    shape: Shape = (*_names(groups), *label.lengths)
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


def _look_ahead(plan: Plan, label: Column) -> None:
    own = next(stream for stream in plan.inputs if label.name in stream.field.columns)
    if not own.shape:
        raise DataError(f"--next_step needs a sequence, but a sample has one '{label.name}'. Try --group_by.")
    if own.field.kind == "numbers":
        target = replace(_numbers([label]), size=own.field.size)
    else:
        target = replace(own.field, vocabulary=own.field.name, max_size=None, min_count=1)
    target = replace(target, name=f"next_{_key(label)}", target=True, next_step=True)
    plan.target = Stream(target, own.shape, own.values)


def _describe(target: Stream) -> str:
    what = {"category": "one class", "categories": "any number of classes", "numbers": "a number"}[target.field.kind]
    step = "next step" if target.field.next_step else "step" if target.shape else "sample"
    return f"LABEL: {what} for each {step}"
