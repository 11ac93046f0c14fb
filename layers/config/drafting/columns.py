"""Surveying a data file: its columns, and what their values look like."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

from rgm.readers.numbers import as_number
from rgm.readers.times import is_time

_MOST_RECORDS = 250_000  # that are surveyed
_MOST_CHARACTERS = 60_000_000
_MOST_EXAMPLES = 2000  # distinct values from which a column's contents are judged
_TEXT_NAMES = "body comment content message query question review sentence text title utterance"
BLANKS = ("NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "?", "-")  # what stands for a missing number


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


@dataclass(eq=False)
class Column:
    """A surveyed column, with one cell for each record. A cell of a JSON file may be nested lists."""

    name: str
    cells: list[Any]
    is_complete: bool = True  # whether the file ends with these

    @cached_property
    def _levels(self) -> tuple[list[tuple[int, ...]], list[Any]]:
        lengths, items = [], self.cells
        while list in set(map(type, items)):
            lists = [_as_list(item) for item in items]
            lengths.append(tuple(map(len, lists)))
            items = list(chain.from_iterable(lists))
        return lengths, items

    @property
    def lengths(self) -> list[tuple[int, ...]]:
        """For each level of nesting, from the outermost, the lengths of all its lists."""
        return self._levels[0]

    @property
    def leaves(self) -> list[Any]:
        """The innermost values of all cells, in order."""
        return self._levels[1]

    @cached_property
    def counts(self) -> Counter[Any]:
        """How often each value occurs, blanks left out."""
        return Counter({value: count for value, count in Counter(self.leaves).items() if not is_blank(value)})

    @property
    def total(self) -> int:
        """How many values are not blank."""
        return self.counts.total()

    @property
    def has_blanks(self) -> bool:
        return self.total < len(self.leaves)

    @cached_property
    def _examples(self) -> list[Any]:
        return list(islice(self.counts, 0, None, 1 + len(self.counts) // _MOST_EXAMPLES))

    @cached_property
    def numbers(self) -> list[float]:
        """The distinct values as numbers, or an empty list unless all are numbers or `BLANKS`."""
        numbers = []
        for value in self.counts:
            if value not in BLANKS:
                if isinstance(value, bool) or (number := as_number(str(value))) is None:
                    return []
                numbers.append(number)
        return numbers

    @property
    def is_whole(self) -> bool:
        return bool(self.numbers) and all(number % 1 == 0 for number in self.numbers)

    @cached_property
    def is_time(self) -> bool:
        return bool(self.counts) and not self.numbers and all(is_time(str(value)) for value in self._examples)

    @cached_property
    def mean_words(self) -> float:
        return sum(len(str(value).split()) for value in self._examples) / max(len(self._examples), 1)

    @property
    def is_text(self) -> bool:
        """Whether it holds running text, rather than a few names with spaces in them."""
        varied = len(self.counts) > min(50, self.total / 4) or self.mean_words >= 5 or self.is_called(_TEXT_NAMES)
        return self.mean_words >= 1.5 and varied and not self.is_time and not self.separator

    @cached_property
    def separator(self) -> str | None:
        """The character that joins several categories in a cell, as in 'news|sport', or None."""
        if self.numbers or self.is_time:
            return None
        for separator in "|;,":
            parts = [part.strip() for value in self._examples for part in str(value).split(separator)]
            short = sum(len(part.split()) for part in parts) < 2 * len(parts)
            if short and len(parts) > 1.3 * len(self._examples) and len(set(parts)) < len(parts) / 2:
                return separator
        return None

    @property
    def name_words(self) -> list[str]:
        """The words of its name: 'userId' and 'User ID' both give ['user', 'id']."""
        return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())

    def is_called(self, words: str) -> bool:
        """Whether its name ends in one of these words."""
        return bool(self.name_words) and self.name_words[-1] in words.split()

    def describe(self) -> str:
        """What it holds, in a few words, such as 'whole numbers from 1 to 5'."""
        if not self.counts:
            return "blank"
        if self.is_time:
            values = "dates or times"
        elif self.is_text:
            values = f"text of about {self.mean_words:.0f} words"
        elif self.numbers and len(self.numbers) > 2:
            low, high = (format(end(self.numbers), ".16g" if self.is_whole else ".4g") for end in (min, max))
            values = f"{'whole numbers' if self.is_whole else 'numbers'} from {low} to {high}"
        else:
            common = ", ".join(_short(str(value)) for value, _ in self.counts.most_common(3))
            count = len(self.counts)
            values = f"{count:,} {'values' if count > 1 else 'value'}: {common}{', ...' if count > 3 else ''}"
        return "lists of " * len(self.lengths) + values


def names_of(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(column.name for column in columns)


def _as_list(item: Any) -> list[Any]:
    if item is None:
        return []
    return item if isinstance(item, list) else [item]


def _short(value: str) -> str:
    value = value if len(value) <= 12 else value[:10] + ".."
    return value if value[0].isalnum() else repr(value)


def survey(records: Iterable[Mapping[str, Any]]) -> dict[str, Column]:
    """Read records into columns, by name. Of a very large file, only the start is read."""
    rows: list[Mapping[str, Any]] = []
    size, is_complete = 0, True
    for record in records:
        if size > _MOST_CHARACTERS or len(rows) == _MOST_RECORDS:
            is_complete = False
            break
        is_flat = {dict, list}.isdisjoint(map(type, record.values()))
        rows.append(record if is_flat else dict(_paths(record, "")))
        if len(rows) % 16 == 0:  # an estimate will do
            size += 16 * len(str([*record.values()]))
    names = dict.fromkeys(chain.from_iterable(rows))
    parents = {name.rpartition(".")[0] for name in names}  # seen alone where a list of objects was empty
    columns = [Column(name, [row.get(name) for row in rows], is_complete) for name in names]
    return {column.name: column for column in columns if column.counts or column.name not in parents}


def _paths(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Flatten JSON objects to (path, cell): {'turns': [{'text': 'a'}, {'text': 'b'}]} has 'turns.text', ['a', 'b']."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _paths(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value)):
        items = [dict(_paths(item, name)) for item in value]
        for path in dict.fromkeys(chain.from_iterable(items)):
            yield path, [item.get(path) for item in items]
    else:
        yield name, value
