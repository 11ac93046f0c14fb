"""Parsing the numbers, dates and times that order a sample's rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from rgm.ragged.value import Array
from rgm.readers.numbers import NumberParser, as_number
from rgm.readers.rows import CellError, shown

_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})([./-])(\d{1,2})\2(\d{2,4})(?![\d/])")
_LOOKS_LIKE_TIME = re.compile(r"\d[-/.:]\d.*\d|\d{8}T\d|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)")
_NO_DATE = datetime(2000, 1, 1)


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError("a zone's letters do not give its offset")
    return offset or 0


def _seconds(cell: Any, day_first: bool = False) -> float | None:
    """A date or time in seconds since 1970, or None if the cell is neither. A time with no zone is taken as UTC."""
    text = str(cell).strip()
    if not isinstance(cell, str | date) or len(text) > 80 or not _LOOKS_LIKE_TIME.search(text):
        return None
    with suppress(ValueError, ArithmeticError):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            from dateutil.parser import parse  # slow to import, and seldom needed

            moment = parse(text, default=_NO_DATE, dayfirst=day_first, tzinfos=_zone)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def is_time(cell: Any) -> bool:
    """Whether a cell is a date or a time, and not a plain number."""
    return as_number(cell) is None and _seconds(cell) is not None


class OrderKeyParser:
    """Parses one `order_by` column of one file into sort keys.

    01/02/2024 has two readings until another date shows which is meant, so each cell gives two keys: month first
    and day first.

    Args:
        numbers: The file's parser of numbers.
        day_first: Whether the day is first. If None, it is set once a date shows it.
    """

    def __init__(self, numbers: NumberParser, day_first: bool | None) -> None:
        self.numbers = numbers
        self.day_first = day_first
        self.holds_times: bool | None = None
        self._short_dates: dict[tuple[int, int, int], str] = {}  # those with a year of two digits, by their parts

    def keys(self, cells: Sequence[Any]) -> Array:
        """Both keys of each cell, [n_cells, 2]. The column's first cell decides whether it holds numbers or times."""
        if self.holds_times is None:
            self.holds_times = is_time(cells[0])
        if not self.holds_times:
            try:
                values = self.numbers.read(cells)
            except CellError as error:
                raise CellError(error.position, f"{error.problem}; rows are ordered by numbers or by dates") from None
            if (blank := np.isnan(values)).any():
                raise CellError(int(blank.argmax()), "the cell is blank, so the row has no place in the order")
            return np.column_stack([values, values])
        known: dict[str, tuple[float, float]] = {}
        for position, cell in enumerate(cells):
            if str(cell) not in known:
                known[str(cell)] = self._readings(cell, position)
        return np.array([known[str(cell)] for cell in cells])

    def seems_year_first(self) -> str | None:
        """One of the dates, if those like 24/03/15 seem to have the year first, or else None.

        They do if they span fewer years when read that way, and sort in another order.
        """
        dates = sorted(self._short_dates)
        if not dates or not all(1 <= month <= 12 and 1 <= day <= 31 for _, month, day in dates):
            return None
        firsts, _, lasts = zip(*dates, strict=True)
        is_narrower = max(firsts) - min(firsts) < max(lasts) - min(lasts)
        is_reordered = dates != sorted(dates, key=lambda parts: parts[::-1])
        return shown(self._short_dates[dates[0]]) if is_narrower and is_reordered else None

    def _readings(self, cell: Any, position: int) -> tuple[float, float]:
        parts = _DAY_AND_MONTH.search(str(cell))
        month_first = _seconds(cell)
        day_first = _seconds(cell, day_first=True) if parts else month_first
        if month_first is None or day_first is None:
            raise CellError(position, f"{shown(cell)} is not a date or time like the first row's; try 2024-01-31 14:30")
        if parts and len(parts[4]) == 2:
            self._short_dates[int(parts[1]), int(parts[3]), int(parts[4])] = parts[0]
        if parts and (int(parts[1]) > 12) != (int(parts[3]) > 12):
            if self.day_first not in (None, int(parts[1]) > 12):
                first = "day" if self.day_first else "month"
                problem = f"{shown(cell)} cannot have the {first} first, as day_first or other rows say"
                raise CellError(position, problem)
            self.day_first = int(parts[1]) > 12
        elif parts and parts[2] == "." and self.day_first is None:
            return day_first, day_first  # nobody writes month.day.year
        return month_first, day_first
