"""Putting an outline into words: the task in a sentence, and the role of each column."""

from collections.abc import Sequence
from pathlib import Path

from rgm.debug.text import count_of
from rgm.layers.config.drafting.columns import Column
from rgm.layers.config.drafting.draft import Draft
from rgm.layers.config.drafting.names import IDS, Name
from rgm.layers.config.drafting.outline import Outline
from rgm.layers.config.drafting.task import Nesting, Variable
from rgm.readers.format import WINDOW
from rgm.readers.table_inputs import Named
from rgm.readers.tables.typed import is_frame


def describe(outline: Outline, tables: Sequence[Named], path: Path, text: str) -> Draft:
    """The `Draft` of a config that was written, with a description of the data and the task."""
    kind = "data frame" if is_frame(tables[0].data) else outline.format.kind
    heading = f"{', '.join(table.label for table in tables)}: {kind}, {count_of(outline.samples, 'sample')}"
    named: dict[str, Column] = {}
    for column in outline.columns:
        if column.distinct or outline.format.is_tabular:
            named[f"{column.name} (events)" if column.name in named else column.name] = column
    contents = {name: column.describe() for name, column in named.items()}
    roles = {name: _role(column, outline) for name, column in named.items()}
    return Draft(
        path, text, heading, state_task(outline), contents, roles, outline.remarks.doubts, outline.remarks.warnings
    )


def state_task(outline: Outline) -> str:
    """What is predicted, for what and from what, in one sentence."""
    clauses: dict[tuple[str, str], list[str]] = {}
    for label, target in zip(outline.labels, outline.task.targets, strict=True):
        goal = _goal(label, target, _step(outline, target.nesting) if target.nesting else "")
        clauses.setdefault(_occasion(outline, target), []).append(goal)
    sentence = "; ".join(
        f"{when}, predict {' and '.join(goals)} from {seen}" for (when, seen), goals in clauses.items()
    )
    return f"{sentence[0].upper()}{sentence[1:]}."


def _occasion(outline: Outline, target: Variable) -> tuple[str, str]:
    """When a target is predicted, and what the model has seen by then."""
    format = outline.format
    sample = _noun(format.groups[0]) if format.groups else "record" if format.kind == "jsonl" else "row"
    if not target.nesting:
        seen = f"its {_step(outline, outline.structure.levels)}s" if format.groups else "its other columns"
        fed = {name for each in outline.task.inputs for name in each.field.columns}
        if any(each.is_attribute and each.name in fed for each in outline.columns):
            seen = f"its attributes and {seen}"
        return f"for each {sample}", f"{seen} before its {format.cutoff}" if format.cutoff else seen
    step = _step(outline, target.nesting)
    steps = f"each {step}" if format.is_series else f"each {step} of each {sample}"
    if target.field.next_step:
        return f"after {steps}", f"that {step} and the earlier ones"
    if outline.task.history:
        return f"at {steps}", f"that {step}'s other columns and the earlier {step}s, their labels included"
    if outline.task.one_way:
        return f"at {steps}", f"that {step} and the earlier ones"
    return f"at {steps}", f"that {step}, the earlier ones and the later ones"


def _noun(column: str) -> str:
    """What a column of ids names: 'user' for user_id."""
    return " ".join(word for word in Name(column).words if word not in IDS) or column


def _step(outline: Outline, nesting: Nesting) -> str:
    """What one item of the innermost level is called."""
    level = nesting[-1]
    if level.name not in [each.name for each in outline.structure.levels]:
        return "item" if level.name.endswith("[]") else "word"
    if level.name != "rows":
        return _noun(level.name)
    has_events = any(column.is_attribute for column in outline.columns)
    return "word" if outline.format.has_sentences else "event" if has_events else "row"


def _goal(label: Column, target: Variable, step: str) -> str:
    """What is predicted, such as 'stars (one of 5 classes)'."""
    field = target.field
    if field.kind == "time":
        return f"the time until the next {step}"
    if field.next_step and field.split:
        return f"the next word of {label.name}"
    what = {
        "category": f"one of {label.distinct:,} values" if field.next_step else f"one of {target.size:,} classes",
        "categories": f"a set out of {label.distinct:,} values",
        "numbers": f"{target.size} numbers" if field.size else "a number",
    }[field.kind]
    return f"the next {step}'s {label.name} ({what})" if field.next_step else f"{label.name} ({what})"


def _role(column: Column, outline: Outline) -> str:
    """What the config does with a column, such as 'input: numbers' or 'left out: an id'."""
    format, structure = outline.format, outline.structure
    if column in outline.labels:
        return _label_role(outline.task.targets[outline.labels.index(column)])
    parts = []
    if column.name in format.groups[:1]:
        parts.append("names a sample" if column.is_attribute else "gathers rows into a sample")
    elif column in structure.groups:
        parts.append(f"gathers rows into a {'set' if column.name in structure.unordered else 'sequence'}")
    elif column.name == format.id:
        parts.append("names a sample")
    elif column.is_attribute and column.name == format.cutoff:
        parts.append("cutoff: a sample sees only earlier events")
    if column in structure.order:
        parts.append("orders the rows")
    fed = [each for each in outline.task.inputs if column.name in each.field.columns]
    if column in outline.left_out:
        return "; ".join(parts) or f"left out: {outline.left_out[column]}"
    if fed and (column in structure.order or not parts):
        own = [each for each in fed if (each.field.per == "sample") == column.is_attribute] or fed
        parts.append(f"input: {_input_role(own[0])}")
    return "; ".join(parts)


def _input_role(variable: Variable) -> str:
    field = variable.field
    if field.kind == "numbers":
        scales = {"log": "numbers on a log scale", "quantile": "numbers by rank"}
        what = scales.get(field.scale, "numbers") + (f" within each {field.scale_by}" if field.scale_by else "")
    elif field.kind == "categories":
        what = "a set"
    elif field.kind == "time":
        what = "time"
    else:
        what = {"text": "words", "spelling": "characters", "id": "an id"}.get(variable.role, "a category")
    return f"{what}, once for each {_noun(field.per)}" if field.per and field.per != WINDOW else what


def _label_role(target: Variable) -> str:
    field = target.field
    what = {"category": "one class", "categories": "any number of classes", "numbers": "numbers", "time": "the gap"}
    step = "next step" if field.next_step else "step" if target.nesting else "sample"
    return f"LABEL: {what[field.kind]} for each {step}"
