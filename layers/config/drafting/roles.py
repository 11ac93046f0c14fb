"""Giving each column a role: the label, an input, a key that groups or orders rows, or left out for a reason."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rgm.errors import DataError, suggest
from rgm.layers.config.drafting.columns import Column, names_of
from rgm.layers.config.drafting.fields import NestedField, make_inputs, make_next_step, make_target, with_baskets
from rgm.layers.config.drafting.grouping import determines, find_groups, find_order, is_called_id, is_id, is_order
from rgm.layers.config.drafting.task import Level, Role, Task, Variable
from rgm.readers import Format
from rgm.readers.numbers import as_number

_LABEL_NAMES = "label labels target targets class tag tags y"
_ANNOTATION_NAMES = "label labels target targets tag tags upos xpos pos ner chunk lemma deprel feats gold prediction"
_BOOKKEEPING_NAMES = "fold split partition subset annotator url path filename"


@dataclass(frozen=True)
class Outline:
    """All that is decided about a file before its config is written."""

    format: Format
    task: Task
    roles: dict[str, str]  # by column, in words


@dataclass(frozen=True)
class UserChoices:
    """The arguments of `init` that replace its guesses."""

    label: str | None = None
    group_by: Sequence[str] = ()
    order_by: Sequence[str] = ()
    feed: Sequence[str] = ()
    next_step: bool = False


def make_outline(format: Format, columns: Mapping[str, Column], choices: UserChoices) -> Outline:
    """Decide the columns' roles and the config's fields. Raises `DataError` if no model can be drafted."""
    if not columns:
        raise DataError("it holds no records")
    label = _find_column(choices.label, columns) if choices.label else _guess_label(format, columns)
    fed = [_find_column(name, columns) for name in choices.feed]
    if label in fed:
        raise DataError(f"'{label.name}' is the label, so it cannot be fed. --next_step predicts it from its past.")
    others = [column for column in columns.values() if column is not label and column not in fed]
    format = _grouped(format, columns, choices, [] if label.lengths else others)
    groups = [columns[name] for name in format.groups]
    roles = dict.fromkeys(format.order_by, "orders the rows of a sample")
    roles |= {column.name: "gathers rows into a sample" if column is groups[0] else "gathers rows" for column in groups}
    others = [column for column in others if column.name not in roles]
    reasons = _omitted(format, others, label, groups)
    fed += [column for column in others if column not in reasons]
    if choices.next_step:
        fed.append(label)
    fed = fed or [column for column in others if _is_content(column, groups)]
    roles |= {column.name: f"left out: {reason}" for column, reason in reasons.items() if column not in fed}
    if not fed:
        found = "".join(f"\n  {name}: {role}" for name, role in roles.items())
        advice = "Add --next_step to predict it from its own past, or name an input with --feed."
        raise DataError(f"no column is left to predict '{label.name}' from. {advice}{found}")
    if not groups and (naming := next((each for each in others if each not in fed and _names_samples(each)), None)):
        format, roles[naming.name] = replace(format, id=naming.name), "names a sample"
    inputs = make_inputs(fed, label, format)
    inputs = with_baskets(inputs, label, format, columns) if choices.next_step else inputs
    target = make_next_step(label, inputs) if choices.next_step else make_target(label, groups, inputs)
    samples = len(groups[0].counts) if groups else len(label.cells)
    roles = {name: roles.get(name, "input") for name in columns} | {label.name: _label_role(target)}
    variables = tuple(_variable(each, "value", 0) for each in inputs)
    labels = label.total if target.nesting else samples
    return Outline(format, Task(variables, (_variable(target, "target", labels),), samples), roles)


def _variable(nested: NestedField, role: Role, count: int) -> Variable:
    return Variable(nested.field, tuple(Level(str(key)) for key in nested.nesting), role, nested.distinct, count)


def _grouped(format: Format, columns: Mapping[str, Column], choices: UserChoices, others: Sequence[Column]) -> Format:
    """The format, with the columns that group rows into samples and put them in order."""
    groups, order = ([_find_column(name, columns) for name in names] for names in (choices.group_by, choices.order_by))
    if format.kind in ("csv", "tsv", "jsonl", "lines"):
        groups = groups or find_groups(others)
        if groups and not order:
            order = find_order([column for column in others if column not in groups], groups)
            order = order or [column for column in groups[1:] if column.is_time]
    if order and not groups:
        raise DataError("each row is a sample, so --order_by has nothing to order. Add --group_by.")
    for column in order:
        if not (column.numbers or column.is_time):
            raise DataError(f"rows are ordered by numbers, dates or times, and '{column.name}' has {column.describe()}")
    return replace(format, group_by=names_of(groups), order_by=names_of(order))


def _find_column(name: str, columns: Mapping[str, Column]) -> Column:
    """The column of this name, or else the only one that matches it apart from case and JSON path."""
    alike = [each for each in columns if name.strip().lower() in (each.lower(), each.lower().rpartition(".")[2])]
    if name not in columns and len(alike) != 1:
        raise DataError(f"there is no column '{name}'. {suggest(name, columns)}")
    return columns[name if name in columns else alike[0]]


def _guess_label(format: Format, columns: Mapping[str, Column]) -> Column:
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
    """Whether the column is an id with another value for each sample."""
    return not column.lengths and len(column.counts) == len(column.cells) and is_id(column)


def _is_content(column: Column, groups: Sequence[Column]) -> bool:
    """Whether what looks like an id is what the samples consist of: the items of a basket, or a word to classify."""
    if groups:
        return is_id(column) and len(column.counts) < column.total / 2 and not determines(groups[0].cells, column.cells)
    return is_id(column) and not is_called_id(column) and not any(re.search(r"\d", str(cell)) for cell in column.cells)


def _omitted(format: Format, others: Sequence[Column], label: Column, groups: Sequence[Column]) -> dict[Column, str]:
    """The columns that should not be inputs, each with the reason."""
    if format.has_sentences or format.kind == "fasttext":
        words = [column for column in others if not column.numbers and not is_id(column)]
        kept = next((column for column in words if column.name in ("form", "text")), words[0] if words else None)
        return {
            column: "an id" if is_id(column) or column.name == "document" else "another annotation"
            for column in others
            if column is not kept
        }
    reasons = {column: _reason_to_omit(column, groups) for column in others}
    fit = [column for column in others if not reasons[column]]
    reasons |= {column: "it gives the label away" for column in fit if _leaks(column, label, fit, groups)}
    return {column: reason for column, reason in reasons.items() if reason}


def _reason_to_omit(column: Column, groups: Sequence[Column]) -> str | None:
    if len(column.counts) < 2 and not (column.counts and column.has_blanks):
        return "it never changes"
    if is_id(column):
        could_gather = column.has_blanks and not column.lengths and len(column.counts) < column.total
        return "an id, which cannot gather rows while some cells are blank" if could_gather else "an id"
    if is_order(column, groups):
        if column.has_blanks and groups:
            return "a position or a time, which cannot order rows while some cells are blank"
        return "a position or a time"
    if column.is_called(_BOOKKEEPING_NAMES) and not column.is_text:
        return "bookkeeping"
    if column.is_called(_ANNOTATION_NAMES):
        return "another annotation"
    if groups and not (column.numbers or column.is_text) and len(column.counts) == len(groups[0].counts) > 5:
        return "an id" if determines(groups[0].cells, column.cells) else None
    return None


def _leaks(column: Column, label: Column, fit: Sequence[Column], groups: Sequence[Column]) -> bool:
    """Whether the column gives the label away: it is the label in another spelling, or a finer or coarser one."""
    if column.lengths != label.lengths or column.is_text:
        return False
    ours, theirs = label.leaves, column.leaves
    if column.numbers and label.numbers and min(len(column.numbers), len(label.numbers)) > 2:
        pairs = np.array([[as_number(str(cell)) for cell in cells] for cells in (ours, theirs)], float)
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        if pairs.size and pairs.std(axis=1).all() and abs(np.corrcoef(pairs)[0, 1]) > 0.9999:
            return len(fit) > 1
    if len(fit) == 1:
        return False
    beside_text = any(each.is_text or len(each.lengths) > len(column.lengths) for each in fit)
    finer = _follows(label, column, groups)
    coarser = _follows(column, label, groups) and (finer or label.is_whole or not label.numbers)
    return (finer and coarser) or ((finer or coarser) and (beside_text or _is_per_sample(column, groups)))


def _is_per_sample(column: Column, groups: Sequence[Column]) -> bool:
    return bool(groups) and not column.lengths and determines(groups[0].cells, column.leaves)


def _follows(effect: Column, cause: Column, groups: Sequence[Column]) -> bool:
    """Whether `cause` determines `effect`, and has too few values to do so by chance."""
    occasions = len(groups[0].counts) if _is_per_sample(cause, groups) else cause.total
    return len(cause.counts) <= occasions / 3 and determines(cause.leaves, effect.leaves)


def _label_role(target: NestedField) -> str:
    what = {"category": "one class", "categories": "any number of classes", "numbers": "numbers"}[target.field.kind]
    if target.field.next_step:
        return f"LABEL: {what} for each next step"
    return f"LABEL: {what} for each {'step' if target.nesting else 'sample'}"
