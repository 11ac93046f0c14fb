"""The encoder of one field: its fitted vocabulary or scaling, and how that is applied and undone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.ragged import InputType, Ragged, Sparse
from rgm.ragged.nested import LARGEST, MAX_DEPTH
from rgm.ragged.value import Array, offsets_of
from rgm.readers.cells import levels_in_cell
from rgm.readers.description import Description
from rgm.readers.field import Field

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
BLANK, UNSEEN = -1, -2  # in place of a target's id


@dataclass(frozen=True)
class Fit(Description):
    """What was fitted for a field on the training data.

    Args:
        nesting: How many lists enclose a cell's values.
        names: The vocabulary or the labels, by id. Empty for numbers.
        class_weights: The weight of each label, by id, where the field has class weights.
        mean: The mean of each column of numbers, after any logarithm.
        deviation: The standard deviation of each.
    """

    nesting: int = 0
    names: tuple[str, ...] = ()
    class_weights: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()


def log_scaled(values: Array, field: Field) -> Array:
    """sign(x) log(1 + |x|), which takes 0 and negative numbers too, if the field's scale is 'log'. Otherwise x."""
    return np.asarray(np.sign(values) * np.log1p(np.abs(values))) if field.scale == "log" else values


class FieldEncoder:
    """Turns a field's words or numbers into the model's inputs, and the model's outputs back into them.

    Args:
        field: The field.
        fit: What was fitted for it.
        group_levels: How many of its levels, from the outermost, are groups of a file's rows.
    """

    def __init__(self, field: Field, fit: Fit, group_levels: int) -> None:
        self.field, self.fit, self.group_levels = field, fit, group_levels
        self.depth = group_levels + levels_in_cell(field, fit.nesting)
        if field.kind == "categories":
            self.depth -= 1  # the innermost list is one sparse row
        if not self.depth and (field.marks or field.next_step):
            raise field.refusal("marks and next_step need a sequence, and this is one value a sample. Set split.")

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.fit.names)}

    @property
    def input_types(self) -> dict[str, InputType]:
        """The types of the model's inputs that this field gives: its own, and any weights."""
        field = self.field
        if field.kind == "numbers":
            own = InputType("dense", len(self.fit.mean), self.depth)
        else:
            own = InputType("ids" if field.kind == "category" else "binary", len(self.fit.names), self.depth)
        weights = (field.weight_name, field.known_name) if field.is_weighted else ()
        return {field.name: own} | dict.fromkeys(weights, InputType("dense", 1, self.depth))

    def look_up(self, words: Sequence[str]) -> Array:
        """The ids of some words as a file spells them, with `BLANK` or `UNSEEN` where there is no id to give."""
        ids, other = self.ids, self.ids.get(UNKNOWN, UNSEEN)
        blank = BLANK if self.field.target or self.field.kind == "categories" else ids.get("", other)
        return np.array([ids.get(word, other) if word else blank for word in map(self.field.spelling, words)], np.int32)

    def encode(self, value: Ragged, ids: Array | None) -> dict[str, Ragged]:
        """The model's inputs for this field. A blank or unseen target has weight 0.

        Args:
            value: Numbers as float64, or indices into `ids`.
            ids: What `look_up` gave for the words, or None for numbers.
        """
        field = self.field
        if ids is not None:
            value = Ragged.trusted(ids[value.array], value.offsets)
        if field.kind == "numbers":
            value, known = self._scaled(value)
        elif field.kind == "categories":
            value, known = self._sets(value)
        else:
            value = self._marked(value) if field.marks else value
            value, known = Ragged.trusted(np.maximum(value.array, 0), value.offsets), value.array >= 0
        if field.next_step:
            following, ends = np.arange(1, len(known) + 1), value.offsets[-1][1:]
            following[-1:] = 0
            value, known = Ragged.trusted(value.rows[following], value.offsets), known[following]
            known[ends[ends > 0] - 1] = False
        if not field.is_weighted:
            return {field.name: value}
        mask = weights = known.astype(np.float32)
        if self.fit.class_weights:
            weights = mask * np.array(self.fit.class_weights, np.float32)[value.array]
        return {
            field.name: value,
            field.weight_name: Ragged.trusted(weights.reshape(-1, 1), value.offsets),
            field.known_name: Ragged.trusted(mask.reshape(-1, 1), value.offsets),
        }

    def _scaled(self, value: Ragged) -> tuple[Ragged, Array]:
        """Standardised rows with 0 for a blank, and which rows have no blank."""
        blank = np.isnan(value.array)
        with np.errstate(over="ignore"):
            scaled = (log_scaled(value.array, self.field) - self.fit.mean) / self.fit.deviation
        rows = np.where(blank, 0, scaled).clip(-LARGEST, LARGEST).astype(np.float32)
        return Ragged.trusted(rows, value.offsets), np.asarray(~blank.any(axis=1))

    def _sets(self, value: Ragged) -> tuple[Ragged, Array]:
        """The innermost lists as binary rows, and which are known. An empty set is, unless the field is optional."""
        counts, size = np.diff(value.offsets[-1]), len(self.fit.names)
        cells = np.repeat(np.arange(len(counts)) * size, counts) + value.array
        rows, ids = np.divmod(np.unique(cells[value.array >= 0]), size)
        counts = np.bincount(rows, minlength=len(counts))
        sets = Sparse(ids, np.ones(len(ids), np.float32), offsets_of(counts))
        return Ragged.trusted(sets, value.offsets[:-1]), (counts > 0) | (not self.field.optional)

    def _marked(self, value: Ragged) -> Ragged:
        """Ids with the start and end marks around each innermost sequence."""
        ids, offsets = value.array, value.offsets[-1]
        if self.field.marks != "end":
            ids, offsets = np.insert(ids, offsets[:-1], self.ids[START]), offsets + np.arange(len(offsets))
        if self.field.marks != "start":
            ids, offsets = np.insert(ids, offsets[1:], self.ids[END]), offsets + np.arange(len(offsets))
        return Ragged.trusted(ids, (*value.offsets[:-1], offsets))

    def decode(self, value: Ragged) -> list[Any]:
        """Nested lists in which ids and probabilities are names, and numbers are on the file's own scale."""
        rows, names = value.rows, self.fit.names
        if isinstance(rows, Sparse):
            return value.nest([[names[column] for column, _ in row] for row in rows.tolist()])
        if rows.ndim == 1 and names:
            return value.nest([names[number] for number in rows.tolist()])
        if rows.shape[1:] != (width := len(names or self.fit.mean),):
            raise DataError(f"field '{self.field.name}' has rows of size {width}, not {list(rows.shape[1:])}")
        if self.field.kind == "category":
            return value.nest([names[number] for number in rows.argmax(axis=1).tolist()])
        if self.field.kind == "categories":
            return value.nest([[names[column] for column in np.flatnonzero(row > 0.5)] for row in rows])
        numbers = rows * np.array(self.fit.deviation) + self.fit.mean
        if self.field.scale == "log":
            numbers = np.sign(numbers) * np.expm1(np.abs(numbers).clip(max=700))
        return value.nest((numbers if width > 1 or self.field.size else numbers[:, 0]).tolist())


def check_fit(field: Field, fits: Mapping[str, Fit]) -> None:
    """Refuse a stored fit that does not suit its field, as when the file was damaged."""
    fit = fits[field.name]
    weight_count = 0 if field.class_weights is None else len(fit.names)
    width = (field.size or len(field.columns)) if field.kind == "numbers" else 0
    rules = {
        "its nesting is out of range": 0 <= fit.nesting <= MAX_DEPTH,
        f"it needs {width} means and deviations": len(fit.mean) == len(fit.deviation) == width,
        "a deviation is not positive": all(deviation > 0 for deviation in fit.deviation),
        "it needs names, each once": len(set(fit.names)) == len(fit.names) and bool(fit.names) != bool(width),
        f"it needs the name {UNKNOWN}": field.target or bool(width) or UNKNOWN in fit.names,
        f"it needs the names {START} and {END}": not field.marks or {START, END} <= set(fit.names),
        "it needs a weight for each class": len(fit.class_weights) == weight_count,
        "a class weight is out of range": all(0 <= weight < 1e30 for weight in fit.class_weights),
        "its names are not those that it shares": fit.names == fits[field.vocabulary or field.name].names,
    }
    for problem, holds in rules.items():
        if not holds:
            raise field.refusal(problem)
