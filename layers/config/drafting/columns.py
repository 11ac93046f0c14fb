"""`Column`: a surveyed column, dictionary-encoded, and what its values look like."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, Self

import numpy as np

from rgm.layers.config.drafting.names import Name
from rgm.ragged import Ragged
from rgm.ragged.nested import LARGEST
from rgm.ragged.value import Array, offsets_of
from rgm.readers.cell_reader import numbered, numbering, text_of_parts
from rgm.readers.numbers import as_number, is_blank
from rgm.readers.rows import Absent
from rgm.readers.spelling import canonical

Kind = Literal["category", "numbers", "text", "time"]

_MOST_EXAMPLES = 2000  # distinct values from which a column's contents are judged
_STRAY_SHARE = 0.02  # of the cells of a column of numbers, that may be something else
_MOST_STRAYS = 30  # distinct ones
_BLANK_SIGNS = ("?", "-", ".")  # spellings of blank that the reader must be told of


@dataclass(eq=False)
class Column:
    """A column of the rows that were surveyed. The survey fills in its data, and `kinds` decides the rest.

    Attributes:
        name: Its name, or its path in JSON objects.
        values: Its distinct values, each in one spelling. The first is the blank.
        cells: For each row, an index into `values`, or nested lists of them.
        is_attribute: Whether it is from the table of samples, where their events are in another.
        instants: Each innermost value in seconds, or NaN for a blank, if it holds dates or times.
        problem: Why it cannot be read as what it seems to be, if it cannot.
        lacks_lists: Whether a blank stands anywhere in place of a list.
        separator: The character at which its cells were cut into lists.
        kind: What its innermost values are.
        is_set: Whether its innermost lists have no order.
        doubt: Why that may be wrong, and the flag that changes it.
    """

    name: str
    values: Sequence[str]
    cells: Ragged
    is_attribute: bool = False
    instants: Array | None = None
    problem: str = ""
    lacks_lists: bool = False
    separator: str | None = None
    kind: Kind = "category"
    is_set: bool = False
    doubt: str = ""

    @classmethod
    def of(cls, name: str, cells: Sequence[Any], rows: Array) -> Self:
        """The column that has `cells[rows[n]]` in row n. Cells are scalars or nested lists."""
        levels, problem, lacks_lists = [], "", False
        while list in (types := set(map(type, cells))):
            if str in types and any(map(text_of_parts, cells)):
                cells = [cell if (text := text_of_parts(cell)) is None else text for cell in cells]
                continue
            if types - {list, type(None), Absent} and any(_text(cell) for cell in cells if type(cell) is not list):
                problem = "it mixes lists and single values"
            lacks_lists |= types != {list}
            lists = [cell if type(cell) is list else [cell] if _text(cell) else [] for cell in cells]
            levels.append(offsets_of(list(map(len, lists))))
            cells = list(chain.from_iterable(lists))
        if dict in types:
            problem = "it mixes objects and single values"
        known = numbering()
        codes = numbered(["", *map(_text, cells)], known)[1:]
        return cls(
            name, list(known), Ragged.trusted(codes, levels).take(rows), problem=problem, lacks_lists=lacks_lists
        )

    def cut_at(self, separator: str) -> Self:
        """The column with each value cut into a list."""
        parts = [[part for part in value.split(separator) if part.strip()] for value in self.values]
        cut = Column.of(self.name, parts, self.codes)
        cells = Ragged.trusted(cut.codes, (*self.cells.offsets, *cut.cells.offsets))
        return replace(self, values=cut.values, cells=cells, separator=separator)

    @cached_property
    def called(self) -> Name:
        """Its name, as words that hint at what it holds."""
        return Name(self.name)

    @property
    def codes(self) -> Array:
        """The innermost values of all rows, as indices into `values`."""
        return self.cells.array

    @cached_property
    def cell_codes(self) -> Array:
        """For each row, a number that is equal where cells are, and 0 where they are blank or empty lists."""
        if not self.depth:
            return self.codes
        # Lists are compared by a hash: the sum of their codes, each times a random weight for its place.
        starts = self.cells.row_offsets()
        places = np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
        weights = np.random.default_rng(0).integers(2**62, size=places.max(initial=0) + 1, dtype=np.uint64)
        sums = np.append(np.uint64(0), np.cumsum(weights[places] * self.codes.astype(np.uint64)))
        return np.unique(np.append(np.uint64(0), np.diff(sums[starts])), return_inverse=True)[1][1:]

    @property
    def depth(self) -> int:
        """How many lists enclose a cell's values."""
        return self.cells.depth

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """A hash of each level of its lists, from the outermost. Columns with equal shapes line up."""
        return tuple(hash(offsets.astype(np.int64).tobytes()) for offsets in self.cells.offsets)

    @cached_property
    def counts(self) -> Array:
        """How often each value occurs, with 0 for the blank."""
        return np.bincount(self.codes[self.codes > 0], minlength=len(self.values))

    @property
    def distinct(self) -> int:
        """How many different values it has, blanks aside."""
        return len(self.values) - 1

    @cached_property
    def total(self) -> int:
        """How many values are not blank."""
        return int(self.counts.sum())

    @property
    def has_blanks(self) -> bool:
        """Whether any value is blank, or is no number or time where the others are."""
        if self.kind in ("numbers", "time") and self.has_magnitudes:
            return self.lacks_lists or bool(np.isnan(self.magnitudes).any())
        return self.lacks_lists or self.total < len(self.codes)

    @cached_property
    def examples(self) -> Sequence[str]:
        """Some of its distinct values, evenly spaced among them."""
        return self.values[1 :: 1 + self.distinct // _MOST_EXAMPLES]

    @cached_property
    def mean_words(self) -> float:
        """The mean number of words in a value."""
        return sum(len(value.split()) for value in self.examples) / max(len(self.examples), 1)

    @cached_property
    def numbers(self) -> Array | None:
        """Each distinct value as a number, with NaN for blanks and stray cells. None unless it holds numbers."""
        if np.isnan(_as_numbers(self.examples)).sum() > _MOST_STRAYS + 10:
            return None
        numbers = _as_numbers(self.values)
        others = [code for code in np.flatnonzero(np.isnan(numbers)).tolist() if not _spells_blank(self.values[code])]
        are_few = self.counts[others].sum() <= max(_STRAY_SHARE * self.total, 1) and len(others) <= _MOST_STRAYS
        return numbers if are_few and np.isfinite(numbers).sum() > 2 * len(others) else None

    @cached_property
    def finite(self) -> Array:
        """Its distinct numbers, if it holds numbers."""
        return np.zeros(0) if self.numbers is None else self.numbers[np.isfinite(self.numbers)]

    @property
    def has_magnitudes(self) -> bool:
        """Whether it holds numbers, dates or times."""
        return self.instants is not None or self.numbers is not None

    @cached_property
    def magnitudes(self) -> Array:
        """Each innermost value as a number or an instant, with NaN where it is neither."""
        if self.instants is not None:
            return self.instants
        return np.full(len(self.codes), np.nan) if self.numbers is None else self.numbers[self.codes]

    @cached_property
    def non_numbers(self) -> list[str]:
        """In a column of numbers, the values that the reader would refuse."""
        codes = [] if self.numbers is None else np.flatnonzero(np.isnan(self.numbers)).tolist()
        return [self.values[code] for code in codes if not is_blank(self.values[code])]

    @property
    def strays(self) -> list[str]:
        """The `non_numbers` that are not a usual spelling of a blank."""
        return [value for value in self.non_numbers if not _spells_blank(value)]

    @cached_property
    def is_whole(self) -> bool:
        """Whether it holds whole numbers."""
        return self.numbers is not None and not (self.finite % 1).any()

    def describe(self) -> str:
        """What it holds, in a few words, such as 'whole numbers from 1 to 5'."""
        if not self.distinct:
            return "blank"
        if self.instants is not None and self.kind == "time":
            values = "dates or times"
        elif self.kind == "text":
            values = f"text of about {self.mean_words:.0f} words"
        elif self.kind != "category" and len(self.finite) > 2:
            spelling = ".16g" if self.is_whole else ".4g"
            low, high = format(self.finite.min(), spelling), format(self.finite.max(), spelling)
            values = f"{'whole numbers' if self.is_whole else 'numbers'} from {low} to {high}"
        else:
            commonest = np.argsort(-self.counts, kind="stable")[: min(3, self.distinct)]
            listed = ", ".join(_short(self.values[code]) for code in commonest) + (", ..." if self.distinct > 3 else "")
            values = f"{self.distinct:,} {'values' if self.distinct > 1 else 'value'}: {listed}"
        lists = ["lists of "] * self.depth
        return "".join([*lists[1:], "sets of "] if self.is_set else lists) + values


def names_of(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(column.name for column in columns)


def _text(cell: Any) -> str:
    """A cell in the one spelling that its value has."""
    if type(cell) is str:
        return canonical(cell.strip())
    return "" if cell is None or isinstance(cell, Absent) or cell != cell else canonical(str(cell))


def _as_number(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan if (number := as_number(text)) is None else number


def _as_numbers(texts: Sequence[str]) -> Array:
    numbers = np.fromiter(map(_as_number, texts), float, len(texts))
    return np.where(np.abs(numbers) <= LARGEST, numbers, np.nan)


def _spells_blank(value: str) -> bool:
    return value in _BLANK_SIGNS or is_blank(value)


def _short(value: str) -> str:
    value = value if len(value) <= 12 else value[:10] + ".."
    return value if value[0].isalnum() else repr(value)
