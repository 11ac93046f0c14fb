"""`Outline`: all that is decided about the data before a config is written, checked by reading the data with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting import roles
from rgm.layers.config.drafting.arranging import arrange
from rgm.layers.config.drafting.choices import Choices, Remarks, with_flag
from rgm.layers.config.drafting.columns import Column
from rgm.layers.config.drafting.fields import Fields
from rgm.layers.config.drafting.grouping import FEWEST_SAMPLES
from rgm.layers.config.drafting.kinds import with_kinds
from rgm.layers.config.drafting.leaks import warn_of_leaks
from rgm.layers.config.drafting.ordering import is_clock
from rgm.layers.config.drafting.structure import Structure
from rgm.layers.config.drafting.survey import Survey, survey
from rgm.layers.config.drafting.task import Task, Variable
from rgm.readers import Dataset, Encoding, Format, detect_format
from rgm.readers.corpus_reader import Related
from rgm.readers.splits import HeldOut
from rgm.readers.table_inputs import Named

_DEV_SHARE = 0.1


@dataclass(frozen=True)
class Outline:
    """The decisions about some data.

    Attributes:
        columns: Its columns, with their kinds.
        structure: How its rows make samples.
        labels: The columns to predict, one for each of the task's targets.
        left_out: The columns that are not fed, with the reasons.
        task: The inputs and targets.
        held_out: What is held out for validation.
        remarks: What the user should check.
        samples: The number of samples, those held out included, once it is measured.
    """

    columns: Sequence[Column]
    structure: Structure
    labels: Sequence[Column]
    left_out: Mapping[Column, str]
    task: Task
    held_out: HeldOut
    remarks: Remarks
    samples: int = 0

    @property
    def format(self) -> Format:
        return self.structure.format


def find_outline(tables: Sequence[Named], related: Related, choices: Choices) -> Outline:
    """Decide everything about some training data. Raises `DataError` if training would refuse it."""
    format = detect_format(tables[0].data, choices.settings.get("encoding"))
    layout = {key: value for key, value in choices.settings.items() if key != "window"}  # which needs an order first
    format = replace(format, **layout)
    surveyed = survey(tables, related, format)
    while True:
        try:
            outline = _decide(format, surveyed, choices)
        except DataError as error:
            raise DataError(f"{tables[0].label}: {with_flag(str(error))}") from None
        try:
            return _measured(outline, tables, related)
        except DataError as error:
            if surveyed.is_complete:
                raise DataError(with_flag(str(error))) from None
        surveyed = survey(tables, related, format, whole=True)  # the first rows misled


def _decide(format: Format, surveyed: Survey, choices: Choices) -> Outline:
    """Decide the columns' kinds and roles, and the config's fields. Raises `DataError` if they give no model."""
    choices = replace(choices, labels=choices.labels or [roles.guess_label(format, surveyed.columns)])
    choices = choices.renamed(surveyed.exact_name)
    remarks, columns = Remarks(), with_kinds(surveyed.columns, format, choices)
    labels = [next(column for column in columns if column.name == name) for name in choices.labels]
    for label in labels:
        if label.distinct < 2 and surveyed.is_complete:
            raise DataError(f"the label '{label.name}' cannot be learnt, as it never changes: it is {label.describe()}")
    structure = arrange(format, columns, choices, remarks)
    keys = {*structure.format.group_columns, structure.format.cutoff}
    others = [each for each in columns if each not in labels and (each.name not in keys or each in structure.order[:1])]
    left_out = roles.left_out(others, labels, structure, choices, remarks)
    fed = [column for column in others if column not in left_out]
    if not fed and not choices.feeds_labels:
        found = "".join(f"\n  {column.name}: left out: {reason}" for column, reason in left_out.items())
        advice = "Add --next_step to predict it from its own past, or name an input with --feed."
        raise DataError(f"no column is left to predict '{labels[0].name}' from. {advice}{found}")
    if format.is_tabular and not structure.keys and (ids := next(filter(roles.names_samples, left_out), None)):
        structure = replace(structure, format=replace(structure.format, id=format.id or ids.name))
    _check_stated_kinds(columns, structure, choices)
    fields = Fields(fed, labels, structure, choices, remarks)
    _remark_on_kinds(fed, labels, remarks)
    may_leak = [each for each in fed if each not in structure.order]
    for label, target in zip(labels, fields.targets, strict=True):
        _remark_on_steps(label, target, structure, choices, remarks)
        if format.is_tabular:
            warn_of_leaks(may_leak, label, columns, structure, choices, remarks)
    has_events = any(column.is_attribute for column in columns)
    held_out = _held_out(structure, fields.targets, has_events) if choices.held_out is None else choices.held_out
    inputs = fields.inputs if surveyed.is_complete else map(_optional, fields.inputs)
    cuts_steps = not isinstance(held_out, int | float) and not structure.format.cutoff
    targets = []
    for label, target in zip(labels, fields.targets, strict=True):
        is_among_events = has_events and not label.is_attribute  # and a sample may have no events
        may_lack = cuts_steps if target.nesting else is_among_events
        targets.append(_optional(target) if may_lack else target)
    task = Task(tuple(inputs), tuple(targets), 0, choices.one_way, choices.cell, choices.size, choices.dropout)
    return Outline(columns, structure, labels, left_out, task, held_out, remarks)


def _check_stated_kinds(columns: Sequence[Column], structure: Structure, choices: Choices) -> None:
    for column in columns:
        is_about_lists = choices.kinds.get(column.name) in ("set", "sequence")
        if is_about_lists and not column.depth and column.name not in structure.format.group_by[-1:]:
            problem = f"'{column.name}' has no lists, and is not the innermost group of rows"
            raise DataError(f"{problem}, so it cannot be a {choices.kinds[column.name]}")


def _remark_on_kinds(fed: Sequence[Column], labels: Sequence[Column], remarks: Remarks) -> None:
    for column in (*labels, *fed):
        if column.doubt:
            remarks.doubt(column.name, column.doubt)
        if column.kind == "numbers" and (strays := column.strays):
            listed = ", ".join(map(repr, strays[:3])) + (", ..." if len(strays) > 3 else "")
            remarks.warn(f"'{column.name}' holds numbers, so its few other cells are read as blank: {listed}.")


def _remark_on_steps(label: Column, target: Variable, structure: Structure, choices: Choices, remarks: Remarks) -> None:
    """Say where a step's prediction sees less or more than the user may think."""
    if choices.feeds_labels and len(target.nesting) > 1 and target.nesting[-2].is_ordered and not target.field.split:
        group = f"'{target.nesting[-2].name}'" if len(target.nesting) <= len(structure.levels) else "inner list"
        remarks.warn(
            f"The steps of '{label.name}' start afresh in each {group}, with nothing to predict its first from."
        )
    is_timed = bool(target.nesting) and any(map(is_clock, structure.order))
    if is_timed and not (choices.feeds_labels or choices.one_way):
        remarks.doubt(label.name, "a step's prediction sees later steps; to see only the past, --one_way or --history")


def _optional(variable: Variable) -> Variable:
    """The variable, allowed to be blank. A next step always may be."""
    return variable if variable.field.next_step else replace(variable, field=replace(variable.field, optional=True))


def _held_out(structure: Structure, targets: Sequence[Variable], has_events: bool) -> HeldOut:
    """A tenth of the samples, or where they are a few long series, the last tenth of the time."""
    is_series = structure.keys and (not structure.groups or structure.groups[0].distinct < FEWEST_SAMPLES)
    if not is_series or has_events or not structure.format.is_tabular or not all(each.nesting for each in targets):
        return _DEV_SHARE
    clock = structure.order[0] if len(structure.order) == 1 else None
    if clock is None or not clock.has_magnitudes or not structure.levels[0].is_ordered:
        return _DEV_SHARE if structure.groups else "last"
    start = float(np.quantile(clock.magnitudes, 1 - _DEV_SHARE, method="higher"))
    if clock.instants is None:
        return f"{clock.name} from {np.format_float_positional(start, trim='-')}"
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=start):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def _measured(outline: Outline, data: Sequence[Named], related: Related) -> Outline:
    """The outline with its sizes, from reading all the data as training will. So it raises what training would."""
    task = outline.task
    fields = [each.field for each in (*task.inputs, *task.targets)]
    _, train, _ = Encoding.fit(outline.format, fields, data, held_out=outline.held_out, **vars(related))
    inputs, targets = (tuple(_with_sizes(each, train) for each in side) for side in (task.inputs, task.targets))
    task = replace(task, inputs=inputs, targets=targets, samples=train.sample_count)
    return replace(outline, task=task, samples=len(train.corpus))


def _with_sizes(variable: Variable, train: Dataset) -> Variable:
    offsets = train.columns[variable.name].offsets
    lengths = [float(level[-1] / max(len(level) - 1, 1)) for level in offsets]
    nesting = tuple(replace(level, length=length) for level, length in zip(variable.nesting, lengths, strict=True))
    count = int(np.diff(train.corpus.columns[variable.name].row_offsets())[train.samples].sum())
    return replace(variable, nesting=nesting, size=train.input_types[variable.name].size, count=count)
