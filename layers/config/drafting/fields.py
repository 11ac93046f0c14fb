"""Turning columns into the config's fields: the inputs and the targets, each with its nesting."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting import names
from rgm.layers.config.drafting.choices import Choices, Remarks, flag
from rgm.layers.config.drafting.columns import Column, names_of
from rgm.layers.config.drafting.dependence import innermost_lists, seldom_repeats
from rgm.layers.config.drafting.kinds import parameter_of
from rgm.layers.config.drafting.roles import is_id
from rgm.layers.config.drafting.structure import Structure
from rgm.layers.config.drafting.task import Level, Nesting, Role, Variable
from rgm.ragged.value import offsets_of
from rgm.readers import Field
from rgm.readers.spelling import MISSING

_LONG_TEXT = 60  # words, from which a text is read sentence by sentence
_MOST_WORDS = 30_000
_FEWEST_WORDS = 200  # lists with fewer different values are of categories


class Fields:
    """Makes the `inputs` and `targets` of a task. Their sizes are measured later.

    Args:
        fed: The columns that are inputs.
        labels: The columns to predict.
        structure: How rows make samples.
        choices: What the user asked for.
        remarks: Where to note a doubt.
    """

    def __init__(
        self, fed: Sequence[Column], labels: Sequence[Column], structure: Structure, choices: Choices, remarks: Remarks
    ) -> None:
        self.fed, self.labels, self.structure, self.choices, self.remarks = fed, labels, structure, choices, remarks
        self._levels: dict[tuple[int, ...], str] = {}
        self._names: set[str] = set()
        own_names = [self._name(label) for label in labels]
        self.inputs: list[Variable] = []
        self._add_inputs()
        self.targets = [self._target(label, name) for label, name in zip(labels, own_names, strict=True)]

    def _name(self, column: Column | str) -> str:
        """An unused name for a field. It also avoids NAME_weight and NAME_known, which the readers add."""
        text = column if isinstance(column, str) else column.name
        name = re.sub(r"\W+", "_", text).strip("_").lower() or "column"
        while self._names & {name, name.removesuffix("_weight"), name.removesuffix("_known")}:
            name += "_in"
        self._names.add(name)
        return name

    def _place(self, column: Column, blanks_aside: bool = False) -> tuple[str | None, Nesting]:
        """A column's `per`, and the levels that enclose its innermost values."""
        depth = self.structure.depth_of(column, blanks_aside)
        return self.structure.per(depth), (*self.structure.levels[:depth], *self._lists(column, column.shape))

    def _lists(self, column: Column, shape: tuple[int, ...]) -> Nesting:
        """The levels of a column's lists. Each is named after the first column that has it."""
        prefixes = [shape[:depth] for depth in range(1, len(shape) + 1)]
        return tuple(Level(self._levels.setdefault(each, column.name + "[]" * len(each))) for each in prefixes)

    def _add_inputs(self) -> None:
        for column in self.fed:
            if column.kind in ("category", "text"):
                self.inputs += self._words(column)
            elif self._is_time(column):
                self.inputs.append(self._time(column))
        numeric = [each for each in self.fed if each.kind in ("numbers", "time") and not self._is_time(each)]
        together: dict[tuple[Any, ...], list[Column]] = {}
        for column in numeric:
            if (self.structure.keys or column.depth) and (parameter := parameter_of(column, self.fed)):
                self.inputs.append(self._measurements(column, parameter))
            else:
                alone = column if self._is_vector(column) else None
                key = *self._place(column), _scale(column), column.separator, column.has_blanks, alone
                together.setdefault(key, []).append(column)
        self.inputs += [self._numbers(columns) for columns in together.values()]

    def _is_time(self, column: Column) -> bool:
        """Whether a column is fed as a time. One number for a sample has no gap, so it is fed as a number."""
        is_clock = column.kind == "time" or column in self.structure.order[:1]
        return is_clock and (column.instants is not None or bool(self._place(column)[1]))

    def _time(self, column: Column) -> Variable:
        per, nesting = self._place(column)
        if column in self.structure.order[:1] and self.structure.format.window:
            per, nesting = self.structure.format.groups[-1], self.structure.levels[:-1]
        keys: dict[str, Any] = {"per": per, "optional": column.has_blanks, "missing": column.non_numbers}
        return Variable(Field(self._name(column), "time", (column.name,), **keys), nesting)

    def _numbers(self, columns: Sequence[Column], **keys: Any) -> Variable:
        """One input for some columns of numbers that have the same nesting. `keys` replace those of its field."""
        first = columns[0]
        name = self._name(first if len(columns) == 1 else "numbers")
        keys = {"scale": _scale(first), "flag_blanks": any(column.has_blanks for column in columns), **keys}
        return self._number_field(name, columns, is_vector=self._is_vector(first), **keys)

    def _number_field(
        self, name: str, columns: Sequence[Column], *, is_vector: bool, target: bool = False, **keys: Any
    ) -> Variable:
        """An input or a target of numbers. With `is_vector`, each innermost list is one row, and not a sequence."""
        first = columns[0]
        per, nesting = self._place(first, blanks_aside=target)
        keys |= {
            "per": per,
            "separator": first.separator,
            "optional": any(column.has_blanks for column in columns),
            "missing": tuple(dict.fromkeys(value for column in columns for value in column.non_numbers)),
        }
        if is_vector:
            keys["size"], nesting = int(np.diff(first.cells.offsets[-1]).max()), nesting[:-1]
        return Variable(Field(name, "numbers", names_of(columns), target=target, **keys), nesting)

    def _measurements(self, column: Column, parameter: Column) -> Variable:
        """Numbers that are ranked among those of their own parameter."""
        source = next(each for each in self.inputs if each.field.columns == (parameter.name,))
        if source.nesting != self._place(column)[1] or source.field.kind != "category":
            return self._numbers([column])
        return replace(self._numbers([column], scale="quantile", scale_by=parameter.name), source=source.name)

    def _is_vector(self, column: Column) -> bool:
        """Whether lists of one length are vectors. They are sequences if another column steps along them."""
        if not _has_one_length(column) or self.choices.kinds.get(column.name) == "sequence":
            return False
        others = [each for each in (*self.fed, *self.labels) if each is not column]
        if any(each.shape == column.shape and (each in self.labels or each.kind != "numbers") for each in others):
            return False
        others_nest = any(each.kind == "text" or each.shape not in ((), column.shape) for each in self.fed)
        return column.depth > 1 or others_nest or bool(self.structure.levels)

    def _words(self, column: Column) -> list[Variable]:
        """The fields for a column of categories or text. Words that are tagged also get one of their characters."""
        per, nesting = self._place(column)
        keys: dict[str, Any] = {"per": per, "separator": column.separator, "optional": column.has_blanks}
        plain = Field(self._name(column), column=(column.name,), **keys)
        role: Role = "id" if is_id(column) or column.called.lists(names.ITEMS - names.CODES) else "value"
        if column.is_set:
            return [Variable(replace(plain, kind="categories"), nesting[:-1], role)]
        is_label = column in self.labels
        words = replace(plain, lower=not is_label, min_count=2 if column.total * column.mean_words > 50_000 else 1)
        if tagged := self._tagged_words(column):
            return [Variable(replace(words, split=("spaces",)), (*nesting, tagged), "text")]
        if column.kind == "text":
            split: Any = ("sentences", "words") if column.mean_words > _LONG_TEXT else ("words",)
            levels = [Level(f"{unit} of {column.name}") for unit in split]
            return [Variable(replace(words, split=split, max_size=_MOST_WORDS), (*nesting, *levels), "text")]
        letters = Level(f"characters of {column.name}")
        if column.distinct > 0.8 * column.total and column.numbers is None and not (nesting or self.structure.keys):
            return [Variable(replace(plain, split=("characters",)), (letters,), "spelling")]
        if not self._holds_words(column):
            return [Variable(plain, nesting, role)]
        found = [Variable(replace(words, max_size=_MOST_WORDS), nesting, "text")]
        if not self.choices.next_step and any(label.shape == column.shape for label in self.labels):
            spelt = replace(plain, name=self._name(f"{plain.name}_characters"), split=("characters",))
            found.append(Variable(spelt, (*nesting, letters), "spelling"))  # which tells of words never seen
        return found

    def _holds_words(self, column: Column) -> bool:
        """Whether a column's values are the words of a language, and not names of things."""
        if self.structure.format.has_sentences:
            return column.numbers is None
        if column.numbers is not None or column.distinct < _FEWEST_WORDS or is_id(column):
            return False
        are_letters = sum(map(str.isalpha, column.examples)) > len(column.examples) / 2
        is_named = column.called.ends_in(names.WORDS | names.TEXTS)
        return is_named or (are_letters and column.depth > 0 and not column.called.lists(names.ITEMS))

    def _tagged_words(self, column: Column) -> Level | None:
        """The level of a text's words, if a label has a list with a tag for each."""
        for label in (each for each in self.labels if each.depth == column.depth + 1):
            lengths = np.array([len(value.split()) for value in column.values])[column.codes]
            if label.shape[:-1] == column.shape and np.array_equal(label.cells.offsets[-1], offsets_of(lengths)):
                label.is_set = False
                return self._lists(label, label.shape)[-1]
        return None

    def _target(self, label: Column, name: str) -> Variable:
        if self.choices.next_step:
            return self._next_step(label, name)
        if label.kind == "text" or (label.kind == "category" and label.distinct > max(0.7 * label.total, 10)):
            raise DataError(f"the label '{label.name}' is neither classes nor numbers: it is {label.describe()}")
        if label.kind == "time":
            raise DataError(f"the label '{label.name}' is a time. --next_step predicts the gap until the next one.")
        per, nesting = self._place(label, blanks_aside=True)
        has_steps = not label.is_set and (self.choices.history or self._lines_up(nesting))
        if label.kind == "numbers" and (has_steps or not label.depth or _has_one_length(label)):
            target = self._number_field(name, [label], is_vector=label.depth > 0 and not has_steps, target=True)
        else:
            missing = self._missing(label)
            field = Field(name, column=(label.name,), target=True, per=per, separator=label.separator, missing=missing)
            if label.depth and not has_steps:
                if not seldom_repeats(innermost_lists(label), label.codes):
                    self.remarks.warn(f"The lists of '{label.name}' line up with no input, so they are read as sets.")
                target = Variable(replace(field, kind="categories", optional=label.lacks_lists), nesting[:-1])
            else:
                has_blanks = bool(missing) or any(value in MISSING for value in label.values if label.is_whole)
                target = Variable(replace(field, optional=has_blanks or self._lacks_some(label, per)), nesting)
        target = replace(target, role="target")
        if self.choices.history:
            return self._with_history(label, target)
        if not self._lines_up(target.nesting):
            raise DataError(
                f"'{label.name}' changes from step to step, but no input does. Try --history or --next_step."
            )
        return target

    def _lacks_some(self, label: Column, per: str | None) -> bool:
        """Whether any label is blank. A group has its label if any of its rows has."""
        if per is None or label.is_attribute or label.depth:
            return label.has_blanks
        key = self.structure.keys[self.structure.depth_of(label, blanks_aside=True)]
        return len(np.unique(key[label.codes > 0])) < len(np.unique(key))

    def _missing(self, label: Column) -> tuple[str, ...]:
        """The spellings of blank among a label's classes that the reader would take for classes."""
        if label.numbers is not None:
            return tuple(value for value in label.non_numbers if value not in label.strays)
        found = [value for value in label.values if value in MISSING - {"None"}]
        if found == ["NA"] and all(len(value) == 2 and value.isupper() for value in label.examples):
            return ()  # a code among others, such as a country's
        if found:
            self.remarks.warn(f"{found[0]!r} in '{label.name}' is read as no label. Delete `missing` if it is a class.")
        return tuple(found)

    def _lines_up(self, nesting: Nesting) -> bool:
        """Whether some input has these levels as its outermost."""
        return any(each.nesting[: len(nesting)] == nesting for each in self.inputs)

    def _with_history(self, label: Column, target: Variable) -> Variable:
        """The target, once its own column is an input. The label of the step to predict may be blank there."""
        self._require_steps(label, target, "--history")
        field = replace(target.field, name=self._name(label), target=False, optional=True)
        self.inputs.append(Variable(field, target.nesting, "history"))
        return replace(target, source=field.name)

    def _next_step(self, label: Column, name: str) -> Variable:
        """The target that holds the label's value at the next step, once its own column is an input."""
        if label.kind == "time":
            past = self._time(label)
            field = past.field
        elif label.kind == "numbers":
            past = self._numbers([label])
            field = replace(past.field, scale="standard", flag_blanks=False)
        else:
            past = self._words(label)[0]
            if (basket := self.structure.basket) and past.nesting == self.structure.levels:
                past = Variable(replace(past.field, kind="categories", per=basket), past.nesting[:-1])
            field = replace(past.field, vocabulary=past.name, max_size=None, min_count=1)
        self._require_steps(label, past, "--next_step")
        self.inputs.append(replace(past, role="past"))
        field = replace(field, name=self._name(f"next_{name}"), target=True, next_step=True)
        return Variable(field, past.nesting, "target", source=past.name)

    def _require_steps(self, label: Column, variable: Variable, asked: str) -> None:
        if not variable.nesting:
            remedy = f"If its cells are sequences, add {flag('kind', f'{label.name}=sequence')}." if label.depth else ""
            raise DataError(f"{asked} needs a sequence, but a sample has one '{label.name}'. {remedy}".rstrip())


def _has_one_length(column: Column) -> bool:
    """Whether its innermost lists are all as long, empty ones aside."""
    return column.depth > 0 and len(set(np.diff(column.cells.offsets[-1]).tolist()) - {0}) == 1


def _scale(column: Column) -> str:
    """The scale that keeps a few large numbers from flattening the others."""
    numbers = column.magnitudes[~np.isnan(column.magnitudes)]
    sizes = np.abs(numbers[numbers != 0])
    if len(sizes) and sizes.max() > 50 * max(float(np.median(sizes)), 1):
        return "log"
    low, high = np.quantile(numbers, [0.05, 0.95])
    return "quantile" if 0 < 3 * (high - low) < numbers.std() else "standard"
