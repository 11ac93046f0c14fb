"""From a column of cells to flat arrays: lists and splits become levels, and words become numbers."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.nested import MAX_DEPTH
from rgm.ragged.value import Array, offsets_of
from rgm.readers.field import Field
from rgm.readers.numbers import Numbers
from rgm.readers.rows import Absent, CellError, Rows, shown

# A letter is whatever is neither space nor punctuation, as \w would cut words at the vowel signs of many scripts.
_PUNCTUATION = (
    r"!-/:-@\[-^`{-~\xa1-\xa9\xab-\xb1\xb6-\xb8\xbb\xbf\u060c\u061b\u061f\u06d4\u0964\u0965\u2010-\u2027\u2030-\u205e"
    r"\u20a0-\u20cf\u2190-\u2bff\u3001-\u3003\u3008-\u301f\uff01-\uff0f\uff1a-\uff1f\U0001f000-\U0001faff"
)
_LETTER = rf"[^\s{_PUNCTUATION}\u3400-\u9fff]"  # Chinese has no spaces, so each of its characters is a word
_WORD = re.compile(rf"{_LETTER}+(?:(?:['\u2019-]|(?<=\d)[.,:](?=\d)){_LETTER}+)*|[^\s\0]")
_ABBREVIATIONS = "".join(rf"(?<!\b{word}\.)" for word in ("Mr", "Mrs", "Ms", "Dr", "St", "vs", r"e\.g", r"i\.e"))
_SENTENCE_END = re.compile(
    rf"(?<=[.!?\u2026\u0964]){_ABBREVIATIONS}\s+|(?<=[.!?][\"')\u201d\u2019])\s+|(?<=[\u3002\uff01\uff1f])|\n"
)
_LISTS = frozenset({list, tuple, np.ndarray})
_SCALARS = (int, float, np.integer, np.floating, np.bool_)


def _parts(parts: list[str]) -> list[str]:
    return [stripped for part in parts if (stripped := part.strip())]


SPLITS: dict[str, Callable[[str], Sequence[str]]] = {
    "sentences": lambda text: _parts(_SENTENCE_END.split(text)),
    "words": _WORD.findall,
    "spaces": str.split,
    "characters": str,
}


def lexicon() -> defaultdict[Any, int]:
    """Numbers its keys as it first meets them."""
    return defaultdict(count().__next__)


def numbered(keys: Sequence[Any], known: defaultdict[Any, int]) -> Array:
    return np.fromiter(map(known.__getitem__, keys), np.int32, len(keys))


def as_texts(items: Sequence[Any], blank_if_absent: bool = False) -> Sequence[str]:
    """One spelling for a value, whether it came from JSON or from a table."""
    if set(map(type, items)) <= {str}:
        return items
    texts = []
    for position, item in enumerate(items):
        if isinstance(item, Absent) and not blank_if_absent:
            raise CellError(position, item.problem)
        if isinstance(item, str):
            texts.append(str(item))
        elif item is None or isinstance(item, Absent):
            texts.append("")
        elif isinstance(item, _SCALARS):
            texts.append(str(item).lower().removesuffix(".0") if item == item else "")
        else:
            raise CellError(position, f"expected one value, found {shown(item)}")
    return texts


def nesting_of(cells: Sequence[Any]) -> int:
    """How many lists enclose the first value. With no value, as many as there are."""
    for nesting in range(MAX_DEPTH + 1):
        first = next((cell for cell in cells if cell is not None and not isinstance(cell, Absent)), None)
        if type(first) not in _LISTS:
            return nesting
        cells = list(chain.from_iterable(cell for cell in cells if type(cell) in _LISTS))
    raise CellError(0, f"lists are nested more than {MAX_DEPTH} deep, the limit")


def levels_in_cell(field: Field, nesting: int) -> int:
    """The lists and splits of a cell, less the one that is a vector. A set is still a level here."""
    levels = nesting + (field.separator is not None) + len(field.split)
    return max(levels - (field.size is not None), int(field.kind == "categories"))


class CellReader:
    """Reads one field. Words become their places in `words`, and numbers float64 with NaN for a blank."""

    def __init__(self, field: Field, nesting: int | None = None, groups: int = 0) -> None:
        self.field = field
        self.nesting = nesting  # of lists in a cell; the first cells settle it
        self.groups = groups  # the outer lists that stand for groups of rows
        self.words = lexicon()

    def read(self, rows: Rows, numbers: Numbers) -> Ragged:
        """One item for each row."""
        parts: list[Ragged] = []
        for column in self.field.columns:
            try:
                parts.append(self._read(rows.column(column), numbers, rows.delimiter))
                _require_same_lists(parts[0], parts[-1], self.field.columns[0])
            except CellError as error:
                place = f"field '{self.field.name}'" + f" (column '{column}')" * (column != self.field.name)
                raise CellError(error.position, f"{place}: {error.problem}") from None
        if len(parts) == 1:
            return parts[0]
        return Ragged.trusted(np.hstack([part.array for part in parts]), parts[0].offsets)

    def _read(self, items: Sequence[Any], numbers: Numbers, delimiter: str) -> Ragged:
        field, levels = self.field, list[Array]()
        if self.nesting is None:
            self.nesting = nesting_of(items)
        try:
            for remaining in range(self.nesting, 0, -1):
                items = _descend(self._lists(items, remaining), levels)
            if field.kind != "numbers" or field.separator or field.split:
                items = self._split(as_texts(items, field.optional), levels)
            if field.kind == "numbers":
                numbers.settle(items, delimiter)
                values = self._vectors(items, levels, numbers)
            else:
                if field.kind == "categories" and len(levels) == self.groups:
                    items = _descend([[item] for item in items], levels)
                values = numbered(items, self.words)
        except CellError as error:
            position, path = error.position, ""
            for level in reversed(levels):
                owner = int(np.searchsorted(level, position, side="right")) - 1
                position, path = owner, f"[{position - level[owner]}]{path}"
            raise CellError(position, f"at {path}, {error.problem}" if path else error.problem) from None
        return Ragged.trusted(values, levels)

    def _lists(self, items: Sequence[Any], remaining: int) -> Sequence[Any]:
        if set(map(type, items)) <= {list}:
            return items
        lists = []
        for position, item in enumerate(items):
            if type(item) in _LISTS and getattr(item, "ndim", 1) > 0:
                lists.append(item)
            elif self.field.optional and (item is None or isinstance(item, Absent)):
                lists.append([])
            elif isinstance(item, Absent):
                raise CellError(position, item.problem)
            elif self.field.kind == "categories" and remaining == 1 and self.nesting != self.groups:
                lists.append([item])
            else:
                raise CellError(position, f"expected a list{' of lists' * (remaining - 1)}, found {shown(item)}")
        return lists

    def _split(self, texts: Sequence[str], levels: list[Array]) -> Sequence[str]:
        separator = self.field.separator
        if self.field.split and not "".join(texts).isascii():
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        if separator:
            texts = _descend([_parts(text.split(separator)) for text in texts], levels)
        elif self.field.split:
            texts = [
                text.strip() or text[:1] * (len(levels) > self.groups) for text in texts
            ]  # a listed word may be a space
        for split in self.field.split:
            texts = _descend(list(map(SPLITS[split], texts)), levels)
        return texts

    def _vectors(self, items: Sequence[Any], levels: list[Array], numbers: Numbers) -> Array:
        field = self.field
        if Absent in set(map(type, items)):
            items = as_texts(items, field.optional)
        values = numbers.read(items, field.missing)
        if not field.optional and (blank := np.isnan(values)).any():
            raise CellError(int(blank.argmax()), "there is no number. Set optional = true if it may be missing.")
        if field.size is None:
            return values.reshape(-1, 1)
        sizes = np.diff(levels.pop()) if len(levels) > self.groups else np.ones(len(values), int)
        for position in np.flatnonzero((sizes != field.size) & ((sizes > 0) | (not field.optional)))[:1]:
            raise CellError(int(position), f"expected {field.size} numbers, found {sizes[position]}")
        vectors = np.full((len(sizes), field.size), np.nan)
        vectors[sizes > 0] = values.reshape(-1, field.size)
        return vectors


def _descend(lists: Sequence[Sequence[Any]], levels: list[Array]) -> list[Any]:
    levels.append(offsets_of(list(map(len, lists))))
    return list(chain.from_iterable(lists))


def _require_same_lists(first: Ragged, other: Ragged, name: str) -> None:
    if first is other or all(map(np.array_equal, first.offsets, other.offsets)):
        return
    for row in range(len(first)):
        if not all(map(np.array_equal, first.slice(row, row + 1).offsets, other.slice(row, row + 1).offsets)):
            raise CellError(row, f"its lists are not as long as those of '{name}'")
