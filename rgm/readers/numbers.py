"""Parsing numbers as people write them: with decimal points or commas, thousands marks and currency signs."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rgm.ragged.nested import LARGEST
from rgm.ragged.value import Array
from rgm.readers.rows import CellError, Rows, shown
from rgm.readers.spelling import BLANKS, BOOLEANS, canonical

_NUMBER_TYPES = frozenset({int, float, np.float32, np.float64, np.int32, np.int64})
_PLAIN = {0x2212: "-"} | {wide: chr(wide - 0xFEE0) for wide in range(0xFF0B, 0xFF1A)}  # minus, and full-width forms
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥]\s*|\s*[$€£¥]$")
_SPACING = " '\xa0\u202f\u2019"


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_SPACING}]\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def _read(text: str, decimal: str) -> float | None:
    """The number that some text spells with this decimal mark, or None if it spells none."""
    if len(text := text.strip()) > 400:
        return None
    text = _CURRENCY.sub(r"\1", text.translate(_PLAIN))
    if (text[:1], text[-1:]) == ("(", ")") or text[-1:] == "-":  # as accountants write a negative
        text = "-" + text[:-1].removeprefix("(")
    if not _SPELLINGS[decimal].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\deE{decimal}]", "", text).replace(",", "."))


def as_number(cell: Any) -> float | None:
    """A cell's value with either decimal mark, or None if it is no number. For telling numbers from text."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float) and abs(cell) <= LARGEST else None
    with_point = _read(cell, ".")
    return _read(cell, ",") if with_point is None else with_point


def is_blank(cell: Any, blanks: Sequence[str] = ()) -> bool:
    """Whether a cell of numbers or times is empty, or one of the usual words for that, or one of `blanks`."""
    text = str(cell).strip()
    return text.lower() in BLANKS or (bool(blanks) and canonical(text) in map(canonical, blanks))


class NumberParser:
    """Parses the numbers of one file.

    Args:
        decimal: The decimal mark. By default, it is that of the first number that reads only one way.
        usual: The training data's mark, where that is a comma. It settles a file that does not show its own.

    Attributes:
        assumed: The first number that was read by the `usual` mark, if any was.
    """

    def __init__(self, decimal: str | None = None, usual: str | None = None) -> None:
        self.decimal, self.usual = decimal, usual
        self.assumed: str | None = None

    def settle(self, cells: Iterable[Any], delimiter: str) -> None:
        """Look for the decimal mark in some cells. Semicolons, or commas in training, give reason to doubt a point."""
        if self.decimal:
            return
        texts = [cell for cell in cells if isinstance(cell, str)]
        joined = "".join(texts)
        if "," not in joined and not ("." in joined and (delimiter == ";" or self.usual)):
            self.decimal = "." if "." in joined else None
            return
        for text in texts:
            if len(marks := [mark for mark in ".," if _read(text, mark) is not None]) == 1:
                self.decimal = marks[0]
                return
        if self.usual and (marked := [text for text in texts if _read(text, ".") != _read(text, ",")]):
            self.decimal, self.assumed = self.usual, marked[0]

    def read_plain(self, rows: Rows, column: str, blanks: Sequence[str] = (), exact: bool = False) -> Array | None:
        """`read` for the cells that a table converts by itself, as `Rows.plain_numbers` gives them."""
        if (found := rows.plain_numbers(column, self.decimal, exact)) is not None:
            marks = [number for number in map(as_number, blanks) if number is not None]
            found[~(np.abs(found) <= LARGEST).all(axis=1) | np.isin(found[:, 0], marks), 0] = np.nan
        return found

    def read(self, cells: Sequence[Any], blanks: Sequence[str] = ()) -> Array:
        """The cells as float64, with NaN for a blank. `blanks` are further spellings of blank."""
        kinds = set(map(type, cells))
        text = "".join(cells) if kinds == {str} else "_"  # float() would take 1_000
        plain = "_" not in text and (self.decimal == "." or "." not in text)
        if not blanks and (plain or kinds <= _NUMBER_TYPES):
            pointed = [cell.replace(",", ".") for cell in cells] if plain and self.decimal == "," else cells
            with suppress(ValueError, OverflowError):
                values = np.fromiter(map(float, pointed), np.float64, len(cells))
                if not (np.abs(values) > LARGEST).any():
                    return values
        values = np.empty(len(cells))
        for position, cell in enumerate(cells):
            try:
                values[position] = self._one(cell, blanks)
            except ValueError as error:
                raise CellError(position, f"{shown(cell)} {error}") from None
        return values

    def _one(self, cell: Any, blanks: Sequence[str]) -> float:
        if cell is None or (blanks and is_blank(cell, blanks)):
            return math.nan
        if isinstance(cell, str):
            cell = self._spelled(cell)
        if not isinstance(cell, int | float | np.integer | np.floating | np.bool_):
            raise ValueError("is not a number")
        if abs(cell if isinstance(cell, int) else float(cell)) > LARGEST:
            raise ValueError("is too large for a 32-bit number")
        return float(cell)

    def _spelled(self, text: str) -> float:
        if len(text) < 300 and text.isdecimal():
            return float(text)
        if (word := text.strip().lower()) in BLANKS or word in BOOLEANS:
            return BOOLEANS.get(word, math.nan)
        readings = {_read(text, mark) for mark in self.decimal or ".,"} - {None}
        if len(readings) > 1:
            raise ValueError('may hold a decimal mark or a thousands mark. Set decimal = "." or decimal = ",".')
        if (value := next(iter(readings), None)) is not None:
            return value
        if as_number(text) is not None:
            raise ValueError(f"does not fit this file's decimal mark, {self.decimal!r}. Set decimal if that is wrong.")
        raise ValueError("is not a number")
