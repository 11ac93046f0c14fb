"""The encoder of one field: how its fitted vocabulary or scaling is applied and undone."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.ragged import InputType, Ragged, Sparse
from rgm.ragged.nested import LARGEST
from rgm.ragged.value import Array, offsets_of, same_offsets
from rgm.readers.cell_reader import depth_of
from rgm.readers.field import CUTOFF, Field
from rgm.readers.fitted_state import END, START, UNKNOWN, Fit
from rgm.readers.scaling import Scaler
from rgm.readers.spelling import canonical, flag_value, is_flag, mostly_typed, typed_value
from rgm.readers.time_features import time_features

BLANK, UNSEEN = -1, -2  # in place of a target's id


class FieldEncoder:
    """Turns a field's words or numbers into the model's inputs, and the model's outputs back into them.

    Args:
        field: The field.
        fit: What was fitted for it.
        group_levels: How many of its levels, from the outermost, are groups of a file's rows.
    """

    def __init__(self, field: Field, fit: Fit, group_levels: int) -> None:
        self.field, self.fit, self.group_levels = field, fit, group_levels
        self.depth = depth_of(field, fit.nesting, group_levels)
        if not self.depth and (field.marks or field.next_step):
            raise field.refusal("marks and next_step need a sequence, and this is one value a sample. Set split.")

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.fit.names)}

    @property
    def input_types(self) -> dict[str, InputType]:
        """The types of the model's inputs that this field gives: its own, and any weights."""
        field = self.field
        if not field.has_words:
            own = InputType("dense", self.fit.width(field) * (2 if field.flag_blanks else 1), self.depth)
        else:
            own = InputType("ids" if field.kind == "category" else "binary", len(self.fit.names), self.depth)
        weights = (field.weight_name, field.known_name) if field.is_weighted else ()
        return {field.name: own} | dict.fromkeys(weights, InputType("dense", 1, self.depth))

    @property
    def nesting(self) -> dict[str, int]:
        """How many lists enclose a cell's values, for this field and for any companion."""
        field, own = self.field, self.fit.nesting
        return {field.name: own} | ({field.companion.name: own - (1 if field.size else 0)} if field.companion else {})

    def look_up(self, words: Mapping[str, Sequence[str]]) -> Array | None:
        """What `encode` needs to know of the words that some files have, which are given by field.

        That is the id of each of this field's words, with `BLANK` or `UNSEEN` where there is none to give. For numbers
        it is the category of each word of their companion, or None if they have none.
        """
        field = self.field
        if companion := field.companion:
            spelt = map(companion.spelling, words[companion.name])
            return np.array([self._categories.get(canonical(word), 0) for word in spelt], np.int32)
        if not field.has_words:
            return None
        ids, spelt = self.ids, map(field.spelling, words[field.name])
        return np.array([ids[word] if word and word in ids else self._other_id(word) for word in spelt], np.int32)

    def numbers(self, columns: Mapping[str, Ragged], ids: Array | None) -> tuple[Ragged, Array | None]:
        """The unscaled rows of a field of numbers or times, and the category of each where it has `scale_by`."""
        field, value = self.field, columns[self.field.name]
        if field.kind == "time":
            return time_features(field, self.fit.features, value, columns.get(CUTOFF)), None
        if ids is None or field.companion is None:
            return value, None
        categories = columns[field.companion.name]
        if not same_offsets(categories, value):
            raise DataError(f"field '{field.name}' needs one value of {field.scale_by!r} beside each of its own")
        return value, ids[categories.array]

    def encode(self, columns: Mapping[str, Ragged], ids: Array | None) -> dict[str, Ragged]:
        """The model's inputs for this field. A blank or unseen target has weight 0.

        Args:
            columns: Some samples by field, as a corpus holds them.
            ids: What `look_up` gave.
        """
        field, value = self.field, columns[self.field.name]
        if field.has_words and ids is not None:
            value = Ragged.trusted(ids[value.array], value.offsets)
        if not field.has_words:
            value, known = self._scaled(*self.numbers(columns, ids))
        elif field.kind == "categories":
            value, known = self._sets(value)
        else:
            value = self.marked(value) if field.marks else value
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

    @cached_property
    def _scaler(self) -> Scaler:
        return Scaler(self.field, self.fit)

    @cached_property
    def _categories(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.fit.categories, 1)}

    @cached_property
    def _by_value(self) -> tuple[Callable[[str], str], dict[str, int]]:
        """A function from a word to the value that it spells, and the id of each value."""
        if self.field.split:
            return str, self.ids
        names = set(self.fit.names) - {START, END, UNKNOWN}
        value_of = flag_value if is_flag(names) else typed_value if mostly_typed(names) else canonical
        return value_of, {value_of(name): number for name, number in reversed(self.ids.items())}

    def _other_id(self, word: str) -> int:
        """The id of a blank, or of a word that the vocabulary does not have in this spelling."""
        value_of, ids = self._by_value
        if not (value := value_of(word)) and (self.field.target or self.field.kind == "categories"):
            return BLANK
        return ids.get(value, self.ids.get(UNKNOWN, UNSEEN))

    def _scaled(self, value: Ragged, categories: Array | None) -> tuple[Ragged, Array]:
        """Scaled rows with 0 for a blank, and which rows have no blank."""
        blank = np.isnan(value.array)
        rows = np.where(blank, 0, self._scaler.apply(value.array, categories)).clip(-LARGEST, LARGEST)
        rows = np.hstack([rows, blank]) if self.field.flag_blanks else rows
        return Ragged.trusted(rows.astype(np.float32), value.offsets), np.asarray(~blank.any(axis=1))

    def _sets(self, value: Ragged) -> tuple[Ragged, Array]:
        """The innermost lists as binary rows, and which are known. An empty set is, unless the field is optional."""
        counts = np.diff(offsets_of(value.array >= 0)[value.offsets[-1]])
        return as_sets(value), (counts > 0) | (not self.field.optional)

    def marked(self, value: Ragged) -> Ragged:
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
        if rows.shape[1:] != (width := self.input_types[self.field.name].size,):
            raise DataError(f"field '{self.field.name}' has rows of size {width}, not {list(rows.shape[1:])}")
        if self.field.kind == "category":
            return value.nest([names[number] for number in rows.argmax(axis=1).tolist()])
        if self.field.kind == "categories":
            return value.nest([[names[column] for column in np.flatnonzero(row > 0.5)] for row in rows])
        if self.field.scale_by:
            raise DataError(f"field '{self.field.name}' is scaled by {self.field.scale_by!r}, so it cannot be decoded")
        width = self.fit.width(self.field)
        numbers = self._scaler.undo(rows[:, :width])
        if self.field.flag_blanks:
            numbers[rows[:, width:] > 0.5] = np.nan
        if self.field.kind == "time" and self.field.target:
            numbers = numbers.clip(min=0)  # the next step never comes first
        return value.nest((numbers if width > 1 or self.field.size else numbers[:, 0]).tolist())


def as_sets(ids: Ragged) -> Ragged:
    """Each innermost list of ids as one binary row, which holds them once each, in rising order, and none below 0."""
    counts, size = np.diff(ids.offsets[-1]), int(ids.array.max(initial=0)) + 1
    cells = np.repeat(np.arange(len(counts)) * size, counts) + ids.array
    rows, members = np.divmod(np.unique(cells[ids.array >= 0]), size)
    starts = offsets_of(np.bincount(rows, minlength=len(counts)))
    return Ragged.trusted(Sparse(members, np.ones(len(members), np.float32), starts), ids.offsets[:-1])
