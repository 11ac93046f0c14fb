"""Parsing dates, times and the numbers that stand for them, exactly.

An instant is two float64s, which sort in that order and add up to it: whole seconds since 1970 and their fraction, or
a number and what rounding took from it. So nanoseconds and 64-bit ids never tie.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.numbers import NumberParser, as_number, is_blank
from rgm.readers.rows import CHUNK_ROWS, CellError, Rows, shown

DAY = 86_400

_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})([./-])(\d{1,2})\2(\d{2,4})(?![\d/])")
_LOOKS_LIKE_TIME = re.compile(
    r"\d[-/.:]\d.*\d|\d{8}T\d|\d{4}-?W\d\d|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)
_SECONDS = re.compile(r"(?<=\d:\d\d:)(\d\d)(?:[.,](\d+))?")
# dateutil reads UTC+2 as POSIX does, two hours behind. JavaScript adds the zone's name in brackets.
_ZONE_NAME = re.compile(r"\b(?:GMT|UTC)(?=[-+]\d)|(?<=[-+]\d{4}) \([^()]*\)$")
_USUAL = re.compile(
    r"(?:\d{4}(?P<year_first>[-/.])\d\d?(?P=year_first)\d\d?|\d\d?(?P<mark>[-/.])\d\d?(?P=mark)(?P<year>\d{4}|\d\d))"
    r"(?:(?P<gap>[T ])\d\d?:\d\d(?P<seconds>:\d\d(?:\.\d+)?)?(?P<half> ?[AP]M)?(?P<zone>Z| UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_NO_DATE, _OTHER_DATE = datetime(1604, 1, 1), datetime(1604, 3, 2)  # stand in for missing parts, in a leap year
_FIRST_SHORT_YEAR = 1969  # as POSIX has it, so that today's date changes nothing

Form = Literal["date", "date with no year", "day or month", "time of day", "pair of numbers"]


class _Moment(NamedTuple):
    seconds: float
    fraction: float
    form: Form
    short_year: int | None = None  # the year, where it was written in two digits


def _moment(cell: Any, day_first: bool = False) -> _Moment | None:
    """A date or a time, or None if the cell is neither. One with no zone is taken as UTC."""
    text = str(cell).strip()
    if not isinstance(cell, str | date | time | np.datetime64) or len(text) > 100 or not _LOOKS_LIKE_TIME.search(text):
        return None
    fraction = 0.0
    if found := _SECONDS.search(text):
        is_leap = found[1] == "60"
        fraction = 1 - 1e-10 if is_leap else int((found[2] or "")[:9].ljust(9, "0")) / 1e9
        text = text[: found.start()] + ("59" if is_leap else found[1]) + text[found.end() :]
    with suppress(ValueError, ArithmeticError):
        try:
            return _Moment(_since_1970(datetime.fromisoformat(text)), fraction, "date")
        except ValueError:
            return _loose_moment(_ZONE_NAME.sub("", text), day_first)._replace(fraction=fraction)
    return None


def _loose_moment(text: str, day_first: bool) -> _Moment:
    """A date or a time in any form that dateutil knows, with a note of the parts that it lacks."""
    from dateutil.parser import isoparse, parse  # slow to import, and seldom needed

    if re.match(r"\d{4}-\d{3}(?!\d)", text):  # a day of the year
        return _Moment(_since_1970(isoparse(text)), 0, "date")
    moment = parse(text, _fixed_century(), default=_NO_DATE, dayfirst=day_first, tzinfos=_zone)
    if moment.year != _NO_DATE.year:
        return _Moment(_since_1970(moment), 0, "date", None if str(moment.year) in text else moment.year)
    form: Form = "date with no year" if ":" in text else "day or month"
    other = parse(text, default=_OTHER_DATE, dayfirst=day_first, tzinfos=_zone)
    if other.date() == _OTHER_DATE.date() and moment.date() != _OTHER_DATE.date():  # the text gives no part of a date
        form = "pair of numbers" if re.fullmatch(r"\d+:\d+", text) else "time of day"
    return _Moment(_since_1970(moment), 0, form)


@cache
def _fixed_century() -> Any:
    from dateutil.parser import parserinfo

    class FixedCentury(parserinfo):
        def convertyear(self, year: int, century_specified: bool = False) -> int:
            is_short = year < 100 and not century_specified
            return _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100 if is_short else year

    return FixedCentury()


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError("a zone's letters do not give its offset")
    return offset or 0


def _zone_problem(cell: Any) -> str | None:
    """Why a time cannot be read, if that is only because its zone is in letters, which several zones may share."""
    found = re.search(r"(?<=\d) ?(?:[AP]M )?([A-Z]{3,5})\b", str(cell))
    if not found or not is_time(str(cell).replace(found[1], "")):
        return None
    advice = f'Write it as -05:00, or, if all the times have it, set date_format, as in "%Y-%m-%d %H:%M:%S {found[1]}".'
    return f"{shown(cell)} has the time zone {found[1]}, whose letters do not give its offset. {advice}"


def _since_1970(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def is_time(cell: Any) -> bool:
    """Whether a cell is a date or a time, and not a plain number."""
    return as_number(cell) is None and _moment(cell) is not None


class TimeParser:
    """Parses one column of one file into instants.

    01/02/2024 has two readings until another date shows which is meant. So a third number follows each instant: the
    seconds to add to it if the day turns out to be first.

    Args:
        numbers: The file's parser of numbers.
        day_first: Whether the day is first. If None, it is set once a date shows it.
        date_format: A pattern for `strptime`, which is tried on each cell before anything else.

    Attributes:
        holds_dates: Whether the column has dates or times, and not numbers. Its first filled cell decides.
    """

    def __init__(self, numbers: NumberParser, day_first: bool | None, date_format: str | None = None) -> None:
        self.numbers, self.day_first, self.date_format = numbers, day_first, date_format
        self.holds_dates: bool | None = None
        self._first: tuple[Any, Form] | None = None
        self._short_dates: dict[tuple[int, int, int], str] = {}  # those with a year of two digits, by their parts
        self._short_years: set[int] = set()
        self._checked_days: dict[str, Array] = {}  # by the patterns and the blanks that they were read with

    @property
    def lacks_years(self) -> bool:
        """Whether the dates have no year, as in a system log."""
        return self._first is not None and self._first[1] == "date with no year"

    def read(self, cells: Sequence[Any], blanks: Sequence[str] = ()) -> Array:
        """The cells' instants and shifts, [n_cells, 3]. A blank has NaN for its first number."""
        self._settle(cells, blanks)
        found = np.zeros((len(cells), 3))
        if not self.holds_dates:
            try:
                found[:, 0] = self.numbers.read(cells, blanks)
            except CellError as error:
                problem = f"{error.problem}, nor a date that can be read"
                raise CellError(error.position, _zone_problem(cells[error.position]) or problem) from None
            found[:, 1] = list(map(_remainder, cells, found[:, 0].tolist()))
            return found
        known: dict[str, tuple[float, float, float]] = {}
        for position, cell in enumerate(cells):
            if (text := str(cell)) not in known:
                known[text] = (np.nan, 0, 0) if is_blank(cell, blanks) else self._readings(cell, position)
            found[position] = known[text]
        return found

    def read_plain(self, rows: Rows, column: str, blanks: Sequence[str] = ()) -> Array | None:
        """`read` for the cells that a table converts by itself, with NaN for the others. None if it converts none."""
        head = rows.head(column)
        self._settle(head, blanks)
        if self.holds_dates is None or self.date_format:
            return None
        if not self.holds_dates:
            found = self.numbers.read_plain(rows, column, blanks, exact=True)
            return None if found is None else np.column_stack([found, np.zeros(len(found))])
        example = next((str(cell) for cell in head if not is_blank(cell, blanks)), "")

        def read_here(chosen: Array) -> Array:
            return rows.parse(column, lambda cells: Ragged.trusted(self.read(cells, blanks)), chosen).array

        if len(self._patterns(example)) > 1:  # a wrong pattern is slow to fail, so let a few cells rule it out
            read_here(np.arange(0, len(rows.lines), 1 + len(rows.lines) // 32))
        ways = self._patterns(example)
        readings = [rows.plain_times(column, patterns) for patterns in ways]
        if (found := readings[0]) is None or (day_first := readings[-1]) is None:
            return None
        if day_first is not found:
            found = np.where(np.isnan(found[:, :1]), day_first, found)
            found[:, 2] = np.nan_to_num(day_first[:, 0] - found[:, 0])
        # One cell of each day is also read here, which shows where the day stands and checks the table's readings.
        key = repr((ways, blanks))
        chosen, checked = _one_for_each_day(found[:, 0]), self._checked_days.get(key, ())
        if len(chosen := chosen[~np.isin(found[chosen, 0] // DAY, checked)]):
            own = read_here(chosen)
            found[np.isin(found[:, 0], found[chosen, 0][np.isnan(own[:, 0])]), 0] = np.nan
            if not np.array_equal(settled(own, self.day_first), settled(found[chosen], self.day_first), equal_nan=True):
                return None
            self._checked_days[key] = np.append(checked, found[chosen, 0] // DAY)  # a blank's is NaN, which is no day
        return found

    def doubt_about_years(self) -> str | None:
        """Why the dates' years of two digits may be misread, if they may."""
        if self._short_years and max(self._short_years) - min(self._short_years) > 50:
            return "its years have two digits, and may be in either century"
        # Dates such as 24/03/15 seem to have the year first if they then span fewer years, and sort in another order.
        dates = sorted(self._short_dates)
        if dates and all(1 <= month <= 12 and 1 <= day <= 31 for _, month, day in dates):
            firsts, _, lasts = zip(*dates, strict=True)
            is_narrower = max(firsts) - min(firsts) < max(lasts) - min(lasts)
            if is_narrower and dates != sorted(dates, key=lambda parts: parts[::-1]):
                return f"dates such as {shown(self._short_dates[dates[0]])} may have the year first"
        return None

    def _settle(self, cells: Sequence[Any], blanks: Sequence[str]) -> None:
        """Set `holds_dates` by the first filled cell, if it is not yet known."""
        filled = (cell for cell in cells[:CHUNK_ROWS] if not is_blank(cell, blanks))
        if self.holds_dates is None and (first := next(filled, None)) is not None:
            self.holds_dates = self._as_stated(first) is not None or is_time(first)

    def _patterns(self, example: str) -> list[list[str]]:
        """The `strptime` patterns for such dates: with the month first, then the day first, while both may be."""
        if not (form := _USUAL.fullmatch(example)):
            return [[]]
        if mark := form["year_first"]:
            dates = [f"%Y{mark}%m{mark}%d"]
        else:
            mark, year = form["mark"], "%Y" if len(form["year"]) == 4 else "%y"
            dates = [f"%m{mark}%d{mark}{year}", f"%d{mark}%m{mark}{year}"]
            if self.day_first is not None or mark == ".":
                dates = dates[:1] if self.day_first is False else dates[1:]
        if not form["gap"]:
            return [[each] for each in dates]
        clock = form["gap"] + ("%I:%M" if form["half"] else "%H:%M")
        ending = re.sub("[AP]M", "%p", form["half"] or "") + re.sub(r"[-+].*", "%z", form["zone"] or "")
        seconds = sorted([":%S", ":%S.%n"], reverse="." in form["seconds"]) if form["seconds"] else [""]
        return [[each + clock + part + ending for part in seconds] for each in dates]

    def _as_stated(self, cell: Any) -> tuple[float, float, float] | None:
        """A cell's instant and shift by `date_format`, or None if there is none that it fits."""
        if self.date_format:
            with suppress(ValueError, re.error):
                moment = datetime.strptime(str(cell).strip(), self.date_format)
                return _since_1970(moment.replace(microsecond=0)), moment.microsecond * 1000 / 1e9, 0
        return None

    def _readings(self, cell: Any, position: int) -> tuple[float, float, float]:
        """One date's instant and shift. Notes what it shows of the column's years, and of where the day stands."""
        if stated := self._as_stated(cell):
            return stated
        if self.date_format and not re.match(r"\d{4}-\d\d-\d\d", str(cell)):  # which reads only one way
            raise CellError(position, f"{shown(cell)} does not fit date_format, {self.date_format!r}")
        parts = _DAY_AND_MONTH.search(str(cell))
        month_first = _moment(cell)
        day_first = _moment(cell, day_first=True) if parts else month_first
        if month_first is None or day_first is None:
            advice = "Write it as 2024-01-31 14:30, or set date_format."
            problem = f"{shown(cell)} is not a date or time that can be read. {advice}"
            raise CellError(position, _zone_problem(cell) or problem)
        self._require_one_form(cell, month_first.form, position)
        if month_first.short_year:
            self._short_years.add(month_first.short_year)
        if parts and len(parts[4]) == 2:
            self._short_dates[int(parts[1]), int(parts[3]), int(parts[4])] = parts[0]
        if parts and (int(parts[1]) > 12) != (int(parts[3]) > 12):
            if self.day_first not in (None, int(parts[1]) > 12):
                first = "day" if self.day_first else "month"
                problem = f"{shown(cell)} cannot have the {first} first, as day_first or other rows say"
                raise CellError(position, problem)
            self.day_first = int(parts[1]) > 12
        elif parts and parts[2] == "." and self.day_first is None:
            month_first = day_first  # nobody writes month.day.year
        return month_first.seconds, month_first.fraction, day_first.seconds - month_first.seconds

    def _require_one_form(self, cell: Any, form: Form, position: int) -> None:
        """Refuse a cell whose missing parts would have to be guessed."""
        if form == "day or month":
            advice = 'Set date_format, as in "%b-%y" for Jan-24, or write it as 2024-01.'
            raise CellError(position, f"{shown(cell)} may be a month of a year or a day of a month. {advice}")
        self._first = self._first or (cell, form)
        first, first_form = self._first
        if form != first_form:
            problem = f"{shown(cell)} is a {form}, but {shown(first)} is a {first_form}"
            raise CellError(position, f"{problem}, so their order is not plain. Write them alike.")


def settled(times: Array, day_first: bool | None) -> Array:
    """The instants of some parsed times, [n, 2], once it is known where the day stands."""
    return times[:, :2] + times[:, 2:] * (1, 0) if day_first else times[:, :2]


def is_before(times: Array, limits: Array) -> Array:
    """Whether each instant, [n, 2], is earlier than its limit."""
    (whole, remainder), (limit, limit_remainder) = times.T, limits.T
    return np.asarray((whole < limit) | (whole == limit) & (remainder < limit_remainder))


def _one_for_each_day(seconds: Array) -> Array:
    """The positions of some of the instants that are not NaN: the first of each day, in order."""
    positions = np.flatnonzero(~np.isnan(seconds))
    if not len(positions):
        return positions
    days = (seconds[positions] / DAY).astype(np.int32)
    days -= days.min()
    firsts = np.full(days.max() + 1, -1)
    firsts[days[::-1]] = positions[::-1]
    return np.sort(firsts[firsts >= 0])


def _remainder(cell: Any, rounded: float) -> float:
    """What a number lost as a float64. The shortest spelling of a float64 loses nothing, so 0.1 is 0.1 anywhere."""
    if len(text := str(cell)) > 15 and not isinstance(cell, float) and rounded == rounded:
        with suppress(InvalidOperation):
            nearest = Decimal(rounded if abs(rounded) >= 2**53 else repr(rounded))
            return float(Decimal(text.replace(",", ".")) - nearest)
    return 0.0
