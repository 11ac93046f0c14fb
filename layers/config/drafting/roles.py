"""Choosing the columns that the model is fed. Each of the others is left out for a reason."""

import re
from collections.abc import Sequence

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting import names
from rgm.layers.config.drafting.choices import Choices, Remarks
from rgm.layers.config.drafting.columns import Column
from rgm.layers.config.drafting.dependence import combined, counts_up, steps_within
from rgm.layers.config.drafting.grouping import could_group, is_named_as_group
from rgm.layers.config.drafting.leaks import gives_away
from rgm.layers.config.drafting.ordering import disagree, is_clock, is_position, is_timestamp
from rgm.layers.config.drafting.structure import Structure
from rgm.readers import Format


def guess_label(format: Format, columns: Sequence[Column]) -> str:
    """The name of the column to predict, where that is plain."""
    if format.kind == "conllu":
        return "upos"
    if format.kind == "fasttext":
        labels = next(column for column in columns if column.name == "labels")
        return "label" if np.diff(labels.cells.offsets[0]).max() == 1 else "labels"
    if format.kind == "columns" and len(format.columns) == 2:
        return format.columns[1]
    named = [each.name for each in columns if each.called.ends_in(names.LABELS) and len(each.called.words) <= 2]
    if any(column.name in ("x", "X") for column in columns):
        named = [name for name in named if name.lower() != "y"]
    if len(named) != 1:
        found = "".join(f"\n  {column.name}: {column.describe()}" for column in columns)
        raise DataError(f"it is not plain which column to predict. Name it with --label. The columns are:{found}")
    return named[0]


def is_id(column: Column) -> bool:
    """Whether a column is an identifier, by its name or because every row has another short value."""
    if column.called.is_id or (column.kind == "category" and is_named_as_group(column)):
        return True
    if column.depth or column.kind in ("text", "time") or column.distinct < column.total or column.total <= 3:
        return False
    return column.numbers is None or counts_up(np.zeros(len(column.codes), int), column)


def names_samples(column: Column) -> bool:
    """Whether a column is an id with another value for each sample."""
    return not column.depth and column.distinct == len(column.cells) and is_id(column)


def left_out(
    columns: Sequence[Column], labels: Sequence[Column], structure: Structure, choices: Choices, remarks: Remarks
) -> dict[Column, str]:
    """Of the columns that are neither labels nor groups, those that should not be inputs, each with the reason."""
    reasons = {column: "by --drop" for column in columns if column.name in choices.drop}
    asked = {*choices.feed, *choices.kinds}
    undecided = [column for column in columns if column not in reasons and column.name not in asked]
    if not structure.format.is_tabular:
        return reasons | _annotations(undecided)
    reasons |= {column: reason for column in undecided if (reason := _reason(column, structure))}
    for column in undecided:
        if column.problem and column.kind != "time":
            remarks.warn(f"'{column.name}' is left out, since {column.problem}.")
    inputs = [column for column in columns if column not in reasons]
    if not choices.next_step:
        leaking = [each for each in inputs if any(gives_away(each, label, inputs, structure) for label in labels)]
        reasons |= {column: "it gives the label away" for column in leaking if column in undecided}
    if len(reasons) == len(columns) and not choices.feeds_labels:
        reasons = {each: reason for each, reason in reasons.items() if reason != "an id" or not _is_word(each)}
    return reasons


def _annotations(columns: Sequence[Column]) -> dict[Column, str]:
    """In a file of annotated text, every column but the words."""
    words = [column for column in columns if column.numbers is None and not column.called.is_id]
    kept = next((column for column in words if column.name in ("form", "text")), words[0] if words else None)
    is_key = {column: column.called.is_id or column.name == "document" for column in columns}
    return {column: "an id" if is_key[column] else "another annotation" for column in columns if column is not kept}


def _reason(column: Column, structure: Structure) -> str | None:
    """Why a column of a table should be left out, or None if it should be fed."""
    called = column.called
    if column.problem:
        return "times that cannot be read" if column.kind == "time" else column.problem
    if column.distinct < 2 and not (column.distinct and column.has_blanks):
        return "it never changes"
    if structure.order and column is structure.order[0]:
        return None if _tells_time(column, structure) else "a position"
    if column.kind == "time" and column.depth:
        return None
    if column in structure.order or _marks_place(column, structure):
        if column.has_blanks and structure.keys and not structure.order and not column.is_attribute:
            return "a position or a time, which cannot order rows while some cells are blank"
        return "a position or a time"
    if called.ends_in(names.BOOKKEEPING) and column.kind != "text":
        return "bookkeeping"
    if called.ends_in(names.ANNOTATIONS):
        return "another annotation"
    would_group = is_named_as_group(column) and could_group(column) and not called.stands_for(names.ITEMS)
    if would_group and column.has_blanks and not structure.keys:
        return "an id, which cannot gather rows while some cells are blank"
    is_own = column.kind == "category" and column.distinct > 5 and structure.groups and structure.depth_of(column) == 0
    return "an id" if (is_id(column) or is_own) and not _recurs(column, structure) else None


def _marks_place(column: Column, structure: Structure) -> bool:
    """Whether a column that does not order the rows is a position or a date, of which new samples have other ones."""
    if is_timestamp(column) or is_position(column, [] if column.is_attribute else structure.keys):
        return True
    if column.is_attribute or not is_clock(column) or column.called.ends_in(frozenset(names.CALENDAR)):
        return False
    return bool(structure.order) and not disagree(structure.order[0], column, structure.keys[0])  # or else a duration


def _tells_time(column: Column, structure: Structure) -> bool:
    """Whether the column that orders rows says more than their order does."""
    if column.instants is not None or structure.format.cutoff:
        return True
    is_coarse = any(map(is_clock, structure.order[1:]))  # as a year is, before a month
    if not column.has_magnitudes or not is_clock(column) or is_coarse:
        return False
    gaps = steps_within(structure.keys[0], column.magnitudes, column.magnitudes)
    return bool(gaps.any() and not np.allclose(gaps[gaps > 0], gaps.max()))


def _recurs(column: Column, structure: Structure) -> bool:
    """Whether most of a column's values are met in several samples, so that something can be learnt of each."""
    if structure.keys and not structure.groups:
        return column.distinct <= column.total / 3  # one series, which must meet them again itself
    rows = np.repeat(np.arange(len(column.cells)), np.diff(column.cells.row_offsets()))
    samples = structure.keys[0][rows] if structure.keys and not column.is_attribute else rows
    _, firsts = np.unique(combined(samples, column.codes), return_index=True)
    holders = np.bincount(column.codes[firsts], minlength=len(column.values))[1:]
    return bool(holders[holders >= 3].sum() >= holders.sum() / 2)


def _is_word(column: Column) -> bool:
    """Whether what looks like an id is a word to classify, such as a surname."""
    return not column.called.is_id and not any(re.search(r"\d", value) for value in column.examples)
