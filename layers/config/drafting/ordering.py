"""For tables with one event a row: finding the columns that order a sample's rows, and a window to gather them in."""

from collections.abc import Sequence

import numpy as np

from rgm.layers.config.drafting import names
from rgm.layers.config.drafting.columns import Column
from rgm.layers.config.drafting.dependence import (
    combined,
    count_distinct,
    counts_up,
    is_constant_within,
    is_in_runs,
    key_of,
    steps_within,
)
from rgm.ragged.value import Array

_WINDOWS_IN_SAMPLE = 24
_WINDOWS = {"1s": 1, "10s": 10, "1min": 60, "5min": 300, "15min": 900, "30min": 1800, "1h": 3600, "2h": 7200}
_WINDOWS |= {"3h": 10_800, "6h": 21_600, "12h": 43_200, "1d": 86_400, "3d": 259_200, "1w": 604_800, "4w": 2_419_200}
_EPOCH = 10**8  # seconds since 1970 passed this in 1973, and no duration is so long


def is_timestamp(column: Column) -> bool:
    """Whether a column holds dates or times, as text or as seconds since 1970."""
    is_large = column.kind == "numbers" and bool(column.finite.min() > _EPOCH)
    return column.kind == "time" or (is_large and column.called.mentions(names.CLOCKS))


def is_clock(column: Column) -> bool:
    """Whether a column says when something happened, and not how long it took."""
    called = column.called
    is_named = called.ends_in(names.CLOCKS) and not called.mentions(names.DURATIONS | {"of", "per", "since"})
    return is_timestamp(column) or (column.kind == "numbers" and is_named)


def is_position(column: Column, keys: Sequence[Array]) -> bool:
    """Whether a column numbers the rows: of the file, or of the groups that any of these keys make."""
    called = column.called
    if column.depth or column.numbers is None or called.mentions(names.QUANTITIES):
        return False
    if column.kind != "numbers" and not called.stands_for(names.BASKETS | names.PASSAGES):
        return False
    is_named = called.ends_in(names.POSITIONS) and len(called.words) <= (2 if column.kind == "numbers" else 1)
    return is_named or called.is_row_number or any(counts_up(key, column) for key in keys)


def may_be_duration(column: Column, sample: Array) -> bool:
    """Whether times may really be durations: they are small numbers, and the file is not in their order."""
    is_small = column.kind == "numbers" and is_clock(column) and not is_timestamp(column)
    return is_small and bool((steps_within(sample, column.magnitudes) < 0).any())


def find_order(columns: Sequence[Column], sample: Array, inner: Sequence[Column]) -> list[Column]:
    """The columns that order a sample's rows, or none to keep the file's order.

    Args:
        columns: The candidates.
        sample: The key of the samples.
        inner: The columns that group a sample's rows.
    """
    group = combined(sample, *(column.codes for column in inner))
    usable = [each for each in columns if each.has_magnitudes and not (each.depth or each.has_blanks)]
    usable = [each for each in usable if not is_constant_within(sample, each)]
    clocks = _best_clocks([each for each in usable if is_clock(each)], sample)
    positions = [each for each in usable if each not in clocks and is_position(each, [sample, group])]
    positions.sort(key=lambda each: (each.called.is_row_number, -count_distinct(combined(sample, each.codes))))
    if clocks and clocks[0].kind != "time" and positions and _is_unrelated(clocks[0], positions[0], sample):
        clocks = []  # a number called 'time' that rises and falls along the rows is a duration
    order = clocks
    counter = next(iter(positions), None)
    if not order and not (counter and counts_up(sample, counter)):
        shared = [each for each in usable if inner and is_constant_within(group, each)]
        order = [each for each in shared if each in positions or _counts_groups(each, sample)][:1]
        order = order or [each for each in inner if _follows_groups(each, sample)]
    if counter and counter not in order and not (order and counter.called.is_row_number):
        has_ties = not order or count_distinct(combined(sample, key_of(order))) < len(sample)
        order = [*order, counter] if has_ties else order
    return order


def _best_clocks(clocks: Sequence[Column], sample: Array) -> list[Column]:
    """The likeliest column of times, with any that refine it, as a time of day does a date."""
    dates = [each for each in clocks if is_timestamp(each) and not _is_time_of_day(each)]
    times_of_day = [each for each in clocks if _is_time_of_day(each)][:1]
    calendar = [each for part in names.CALENDAR for each in clocks if each.called.words == [part]]
    if not dates and len(calendar) > 1:
        return calendar + times_of_day

    def merit(column: Column) -> tuple[bool, int]:
        is_sorted = bool((steps_within(sample, column.magnitudes) >= 0).all())
        return is_sorted, count_distinct(combined(sample, column.codes))

    if dates:
        best = max(dates, key=merit)
        return [best, *(times_of_day if best.instants is not None and not (best.instants % 86_400).any() else [])]
    return [max(clocks, key=merit)] if clocks else []


def _is_time_of_day(column: Column) -> bool:
    return column.instants is not None and bool(np.nanmax(column.instants) < -(10**10))  # the reader's year for none


def _is_unrelated(clock: Column, position: Column, sample: Array) -> bool:
    """Whether a supposed time often falls while a column that counts the rows rises."""
    is_counter = counts_up(sample, position) and not position.called.is_row_number
    return is_counter and (steps_within(sample, clock.magnitudes, position.magnitudes) < 0).mean() > 0.2


def _counts_groups(column: Column, sample: Array) -> bool:
    """Whether a column numbers each sample's groups, as an order's number does among its customer's orders."""
    steps = steps_within(sample, column.magnitudes, column.magnitudes)
    return column.called.stands_for(names.BASKETS | names.PASSAGES) and bool((steps[steps > 0] == 1).mean() >= 0.95)


def _follows_groups(column: Column, sample: Array) -> bool:
    """Whether an inner group's ids give its order: they are dates, or numbers that the file's order allows."""
    if not column.has_magnitudes or np.isnan(column.magnitudes).any():
        return False
    if column.kind == "time" or (steps_within(sample, column.magnitudes) >= 0).all():
        return True
    return not is_in_runs(combined(sample, column.codes)[np.argsort(sample, kind="stable")])


def disagree(one: Column, other: Column, sample: Array) -> bool:
    """Whether two columns would put a sample's rows in different orders."""
    if not one.has_magnitudes or not other.has_magnitudes or other.depth:
        return False
    rows = np.lexsort((other.magnitudes, one.magnitudes))
    return bool((steps_within(sample[rows], other.magnitudes[rows]) < 0).any())


def choose_window(clock: Column, sample: Array) -> float | str:
    """A round length of time that cuts a typical sample into about two dozen windows."""
    order = np.lexsort((clock.magnitudes, sample))
    times, lasts = clock.magnitudes[order], np.flatnonzero(np.diff(sample[order], append=-1))
    spans = times[lasts] - times[np.append(0, lasts[:-1] + 1)]
    size = float(np.median(spans[spans > 0]) if spans.any() else 1) / _WINDOWS_IN_SAMPLE
    if clock.instants is not None:
        return min(_WINDOWS, key=lambda name: abs(np.log(_WINDOWS[name] / size)))
    rounded = float(f"{size:.2g}")
    return max(round(rounded), 1) if clock.is_whole else rounded
