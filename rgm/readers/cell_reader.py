"""From a column of cells to flat arrays: lists and splits become levels, and words become numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from decimal import Decimal
from itertools import chain, count
from typing import Any

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.nested import MAX_DEPTH
from rgm.ragged.value import Array, locate, offsets_of, same_offsets
from rgm.readers.field import CUTOFF, Field, is_internal
from rgm.readers.format import Format, Layout
from rgm.readers.numbers import NumberParser
from rgm.readers.rows import Absent, AbsentError, CellError, Rows, shown
from rgm.readers.spelling import all_canonical, composed
from rgm.readers.times import TimeParser
from rgm.readers.written_lists import holds_written_lists, written_list

# A letter is whatever is neither space nor punctuation, as \w would cut words at the vowel signs of many scripts.
_PUNCTUATION = (
    r"!-/:-@\[-^`{-~\xa1-\xa9\xab-\xb1\xb6-\xb8\xbb\xbf\u060c\u061b\u061f\u06d4\u0964\u0965\u2010-\u2027\u2030-\u205e"
    r"\u20a0-\u20cf\u2190-\u2bff\u3001-\u3003\u3008-\u301f\uff01-\uff0f\uff1a-\uff1f\U0001f000-\U0001faff"
)
_LETTER = rf"[^\s{_PUNCTUATION}\u3400-\u9fff]"  # Chinese has no spaces, so each of its characters is a word
WORD = re.compile(rf"{_LETTER}+(?:(?:['\u2019-]|(?<=\d)[.,:](?=\d)){_LETTER}+)*|[^\s\0]")
_ABBREVIATIONS = "".join(rf"(?<!\b{word}\.)" for word in ("Mr", "Mrs", "Ms", "Dr", "St", "vs", r"e\.g", r"i\.e"))
SENTENCE_END = re.compile(
    rf"(?<=[.!?\u2026\u0964]){_ABBREVIATIONS}\s+|(?<=[.!?][\"')\u201d\u2019])\s+|(?<=[\u3002\uff01\uff1f])|\n"
)
_LISTS = frozenset({list, tuple, np.ndarray})
_SCALARS = (int, float, np.integer, np.floating, np.bool_)


def _parts(parts: list[str]) -> list[str]:
    return [stripped for part in parts if (stripped := part.strip())]


SPLITS: dict[str, Callable[[str], Sequence[str]]] = {
    "sentences": lambda text: _parts(SENTENCE_END.split(text)),
    "words": WORD.findall,
    "spaces": str.split,
    "characters": str,
}


def numbering() -> defaultdict[Any, int]:
    """A dict that gives each new key the next number from 0."""
    return defaultdict(count().__next__)


def numbered(keys: Sequence[Any], known: defaultdict[Any, int]) -> Array:
    """The number of each key in a `numbering`, which takes in the new ones."""
    return np.fromiter(map(known.__getitem__, keys), np.int32, len(keys))


def as_texts(items: Sequence[Any], blank_if_absent: bool = False) -> Sequence[str]:
    """Cells as text, spelt alike whether they came from JSON or from a table: 1.0 is '1', and null is ''."""
    if set(map(type, items)) <= {str}:
        return items
    texts = []
    for position, item in enumerate(items):
        if isinstance(item, Absent) and not blank_if_absent:
            raise AbsentError(position, item.problem)
        if isinstance(item, str | date | Decimal):
            texts.append(str(item))
        elif item is None or isinstance(item, Absent):
            texts.append("")
        elif isinstance(item, _SCALARS):
            texts.append(str(item).lower().removesuffix(".0") if item == item else "")
        elif (text := text_of_parts(item)) is not None:
            texts.append(text)
        else:
            raise CellError(position, f"expected one value, found {shown(item)}")
    return texts


def text_of_parts(cell: Any) -> str | None:
    """The text of a chat message that comes as typed parts, as in [{"type": "text", "text": "Hi"}]. Else None."""
    if type(cell) is not list or not cell or not all(type(part) is dict and "type" in part for part in cell):
        return None
    return " ".join(part["text"] for part in cell if isinstance(part.get("text"), str))


def key_texts(cells: Sequence[Any]) -> list[str]:
    """Ids as text, with one spelling for each."""
    return all_canonical(list(map(str.strip, as_texts(cells))))


def nesting_of(cells: Sequence[Any]) -> int:
    """How many lists enclose the first value among some cells. With no value, the depth of the deepest list."""
    for nesting in range(MAX_DEPTH + 1):
        first = next(
            (cell for cell in cells if cell is not None and not isinstance(cell, Absent) and not _is_empty_text(cell)),
            None,
        )
        if type(first) not in _LISTS or text_of_parts(first) is not None:
            return nesting
        cells = list(chain.from_iterable(cell for cell in cells if type(cell) in _LISTS))
    raise CellError(0, f"lists are nested more than {MAX_DEPTH} deep, the limit")


def levels_in_cell(field: Field, nesting: int) -> int:
    """The levels that a cell adds: its lists and splits, less the one that is a vector. A set counts as a level."""
    levels = nesting + len(field.split) + (1 if field.separator else 0) - (1 if field.size else 0)
    return max(levels, 1 if field.kind == "categories" else 0)


def depth_of(field: Field, nesting: int, group_levels: int) -> int:
    """The levels of a field as the model gets it, where a set is one sparse row."""
    return group_levels + levels_in_cell(field, nesting) - (1 if field.kind == "categories" else 0)


class CellParsers:
    """The parsers of one file's numbers and times, which remember what its cells have shown of their spelling."""

    def __init__(self, format: Format, usual: Layout) -> None:
        self.format, self.numbers = format, NumberParser(format.decimal, usual.decimal)
        self.times: dict[str, TimeParser] = {}
        self._joined: dict[str, CellParsers] = {}

    def for_column(self, rows: Rows, column: str) -> "CellParsers":
        """These parsers, or others for a column of a lookup table, which may spell its numbers in another way."""
        if column not in self._joined and (cells := rows.lookup_column(column)):
            own = self._joined[column] = CellParsers(self.format, Layout())
            own.numbers.settle(*cells)
            own.times = self.times
        return self._joined.get(column, self)

    def times_of(self, column: str) -> TimeParser:
        """The parser of one column of times."""
        if column not in self.times:
            self.times[column] = TimeParser(self.numbers, self.format.day_first, self.format.date_format)
        return self.times[column]


class CellReader:
    """Parses the cells of one field.

    Words become indices into `words`, numbers float64 with NaN for a blank, and times what `TimeParser` gives.

    Args:
        field: The field to read.
        nesting: How many lists enclose a cell's values. By default, the first cells show it.
        groups: How many of those lists, from the outermost, stand for groups of rows.
        fills_blanks: Whether an input's numbers may be blank even if it is not optional, as they may after training.
    """

    def __init__(self, field: Field, nesting: int | None = None, groups: int = 0, fills_blanks: bool = False) -> None:
        self.field, self.nesting, self.groups = field, nesting, groups
        self.may_be_blank = field.optional or (fills_blanks and not field.target and not is_internal(field))
        self.words = numbering()

    def read(self, rows: Rows, parsers: CellParsers) -> Ragged:
        """The field's value, with one item for each row. Several columns make one vector."""
        parts: list[Ragged] = []
        for column in self.field.columns:
            try:
                parts.append(self._column(rows, column, parsers.for_column(rows, column)))
                _require_same_lists(parts[0], parts[-1], self.field.columns[0])
            except CellError as error:
                raise CellError(error.position, f"{self._place(column)}: {error.problem}") from None
        if len(parts) == 1:
            return parts[0]
        return Ragged.trusted(np.hstack([part.array for part in parts]), parts[0].offsets)

    def blank(self) -> Ragged:
        """The value of one blank cell: an empty list, or else the empty word or NaNs."""
        field, depth = self.field, levels_in_cell(self.field, self.nesting or 0)
        if field.has_words:
            rows = numbered([] if depth else [""], self.words)
        else:
            row = [np.nan, 0, 0] if field.kind == "time" else [np.nan] * (field.size or len(field.columns))
            rows = np.tile(row, (0 if depth else 1, 1))
        return Ragged.trusted(rows, [offsets_of([] if level else [0]) for level in range(depth)])

    def _place(self, column: str) -> str:
        """What a message calls one of the field's columns."""
        name = self.field.name
        if is_internal(self.field):
            return f"column {column!r}"
        return f"field {name!r}" if column == name else f"field {name!r} (column {column!r})"

    def _column(self, rows: Rows, column: str, parsers: CellParsers) -> Ragged:
        field = self.field
        if self.nesting is None:
            head = rows.head(column)
            is_written = not field.separator and holds_written_lists(head)
            self.nesting = nesting_of(list(map(written_list, head)) if is_written else head)

        joined = rows.lookup_column(column)
        delimiter = joined[1] if joined else rows.delimiter

        def parse(cells: Sequence[Any]) -> Ragged:
            return self._read(cells, column, parsers, delimiter)

        if self.nesting or field.separator or field.split or field.size:  # such cells are long, and seldom recur
            return rows.parse(column, parse)
        if field.has_words:
            return rows.parse(column, parse, reader=self)
        if (found := self._parser(column, parsers).read_plain(rows, column, field.missing)) is None:
            return rows.parse(column, parse)
        if len(others := np.flatnonzero(np.isnan(found[:, 0]))):
            found[others] = rows.parse(column, parse, others).array
        return Ragged.trusted(found)

    def _parser(self, column: str, parsers: CellParsers) -> NumberParser | TimeParser:
        return parsers.times_of(column) if self.field.kind == "time" else parsers.numbers

    def _read(self, items: Sequence[Any], column: str, parsers: CellParsers, delimiter: str) -> Ragged:
        field, levels = self.field, list[Array]()
        try:
            for remaining in range(self.nesting or 0, 0, -1):
                items = _descend(self._lists(items, remaining), levels)
            if field.has_words or field.separator or field.split:
                items = self._split(as_texts(items, field.optional), levels)
            if field.has_words:
                if field.kind == "categories" and len(levels) == self.groups:
                    items = _descend(zip(items), levels)  # each word is a set by itself
                values = numbered(items, self.words)
            else:
                parsers.numbers.settle(items, delimiter)
                values = self._vectors(items, levels, self._parser(column, parsers))
        except CellError as error:
            position, path = locate(levels, error.position)
            problem = f"at {path}, {error.problem}" if path else error.problem
            if isinstance(error, AbsentError) and not is_internal(field):
                problem += ". Set optional = true if it may be missing."
            raise CellError(position, problem) from None
        return Ragged.trusted(values, levels)

    def _lists(self, items: Sequence[Any], remaining: int) -> Sequence[Any]:
        """The items as lists, where `remaining` levels of lists are still expected."""
        if set(map(type, items)) <= {list}:
            return items
        lists = []
        for position, item in enumerate(items):
            if type(item) in _LISTS and getattr(item, "ndim", 1) > 0:
                lists.append(item)
            elif (written := written_list(item)) is not None:
                lists.append(written)
            elif self.field.optional and (item is None or isinstance(item, Absent) or _is_empty_text(item)):
                lists.append([])
            elif isinstance(item, Absent):
                raise AbsentError(position, item.problem)
            elif self.field.kind == "categories" and remaining == 1 and self.nesting != self.groups:
                lists.append([item])
            else:
                raise CellError(position, f"expected a list{' of lists' * (remaining - 1)}, found {shown(item)}")
        return lists

    def _split(self, texts: Sequence[str], levels: list[Array]) -> Sequence[str]:
        separator = self.field.separator
        if self.field.split and not "".join(texts).isascii():
            texts = list(map(composed, texts))
        if separator:
            texts = _descend((_parts(text.split(separator)) for text in texts), levels)
        elif self.field.split[:1] == ("characters",):  # the other splits drop spaces by themselves
            in_list = len(levels) > self.groups  # a listed word may be a space
            texts = [text.strip() or (text[:1] if in_list else "") for text in texts]
        for split in self.field.split:
            texts = _descend(map(SPLITS[split], texts), levels)
        return texts

    def _vectors(self, items: Sequence[Any], levels: list[Array], parser: NumberParser | TimeParser) -> Array:
        """Numbers or times as rows, [n, width]. With a `size`, the innermost level is popped and becomes the width."""
        field = self.field
        if Absent in set(map(type, items)):
            items = as_texts(items, field.optional)
        values = parser.read(items, field.missing)
        if not self.may_be_blank and (blank := np.isnan(values)).any():
            raise CellError(int(np.argwhere(blank)[0, 0]), self._blank_problem())
        if field.size is None:
            return values if values.ndim > 1 else values[:, None]
        sizes = np.diff(levels.pop()) if len(levels) > self.groups else np.ones(len(values), int)
        if len(wrong := np.flatnonzero((sizes != field.size) & ((sizes > 0) | (not field.optional)))):
            raise CellError(int(wrong[0]), f"expected {field.size} numbers, found {sizes[wrong[0]]}")
        vectors = np.full((len(sizes), field.size), np.nan)
        vectors[sizes > 0] = values.reshape(-1, field.size)
        return vectors

    def _blank_problem(self) -> str:
        if self.field.name == CUTOFF:
            return "the cell is blank, so the sample has no cutoff"
        if is_internal(self.field):
            return "the cell is blank, so the row has no place in the order"
        what = "time" if self.field.kind == "time" else "number"
        return f"there is no {what}. Set optional = true if it may be missing."


def _is_empty_text(item: Any) -> bool:
    return isinstance(item, str) and not item.strip()


def _descend(lists: Iterable[Sequence[Any]], levels: list[Array]) -> list[Any]:
    """Flatten one level of lists, and append its offsets to `levels`."""
    items, offsets = list[Any](), [0]
    for each in lists:  # one at a time, as the garbage collector would go over many again and again
        items.extend(each)
        offsets.append(len(items))
    levels.append(np.array(offsets, np.int64))
    return items


def _require_same_lists(first: Ragged, other: Ragged, name: str) -> None:
    if first is other or same_offsets(first, other):
        return
    for row in range(len(first)):
        if not same_offsets(first.slice(row, row + 1), other.slice(row, row + 1)):
            raise CellError(row, f"its lists are not as long as those of '{name}'")
