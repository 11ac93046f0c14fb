"""Gathering a table of events, in any order, into nested samples. Only a block of them is in memory at a time."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of, ranges_of
from rgm.readers import store
from rgm.readers.batching import runs
from rgm.readers.column_reader import Columns
from rgm.readers.field import Field
from rgm.readers.format import WINDOW, Format
from rgm.readers.grouping import first_filled, nest
from rgm.readers.rows import CellError, shown
from rgm.readers.spelling import canonical
from rgm.readers.tables.sorting import stable_order
from rgm.readers.times import DAY, is_before

_A_MONDAY = 4 * DAY  # 5 January 1970, from which windows of whole weeks are counted


class Events:
    """A table's rows, sorted by their id and then by their order keys. Ties keep the files' order.

    Args:
        table: The table, with a column of keys for each of the format's groups.
        format: How its rows make samples.
        order: The fields of the table that order a sample's rows.
    """

    def __init__(self, table: Columns, format: Format, order: Sequence[str]) -> None:
        self.table, self.format, self.order_fields = table, format, order
        ids = table.keys[format.groups[0]]
        self.ids = ids.codes
        self.order = self.sorted_rows()
        self.counts = np.zeros(len(ids.cells) + 1, np.int64)  # the last is for an id that has no events
        for start, stop in store.blocks(len(table), self.ids):
            np.add.at(self.counts, self.ids[start:stop], 1)

    def sorted_rows(self, swap_doubtful: bool = False) -> Array:
        """The rows' numbers in order. With `swap_doubtful`, dates that read two ways are read the other way."""
        keys, count = [self.ids], len(self.table)
        for name in self.order_fields:
            whole, remainder = self.table.values[name].array[:count].T
            is_swapped = swap_doubtful and name in self.table.doubts
            keys.append(whole + self.table.doubts[name][:count] if is_swapped else whole)
            if any(remainder[start:stop].any() for start, stop in store.blocks(count, remainder)):
                keys.append(remainder)
        return stable_order(keys)

    def samples(self, ids: Array, cutoffs: Array | None = None) -> Ragged:
        """The numbers of each sample's rows, nested in its groups.

        Args:
            ids: The number of each sample's id, or -1 for one that has no events.
            cutoffs: For each, the instant from which events are left out, [n_samples, 2].
        """
        starts = offsets_of(self.counts)[:-1][ids]
        stops = starts + self.counts[ids]
        lengths = (stops if cutoffs is None else self._first_not_before(cutoffs, starts, stops)) - starts
        nested = store.ColumnStore()
        for first, last in runs(lengths + 1, store.BLOCK):
            offsets, positions = ranges_of(starts[first:last], lengths[first:last])
            rows = self.order[positions]
            within, levels = nest(offsets, [self._group_ids(group, rows) for group in self.format.groups[1:]])
            nested.append({"rows": Ragged.trusted(rows[within], levels)})
            store.release(self.order)
        store.release(*self.table.values.values(), *(keys.codes for keys in self.table.keys.values()))
        return nested.finish()["rows"]

    def gather(self, field: Field, rows: Ragged) -> Ragged:
        """A field's value with an item for each sample, given what `samples` gave."""
        column, kept = self.table.values[field.name], self.format.levels_above(field.per)
        gathered, shared = store.ColumnStore(), _SharedValues(field, self.table)
        for block in _blocks(rows, 1 + column.array.size // (len(self.table) + 1)):
            if field.per is None:
                value = column.take(block.array)
            elif field.gathers_rows(self.table.nesting[field.name]):
                members = column.take(block.array)
                value = Ragged.trusted(members.rows, [members.offsets[0][block.row_offsets(kept)]])
            else:
                value = shared.once(block.array, block.row_offsets(kept))
            gathered.append({field.name: Ragged.trusted(value.rows, (*block.offsets[:kept], *value.offsets))})
        store.release(column)
        return gathered.finish()[field.name]

    def _first_not_before(self, cutoffs: Array, low: Array, high: Array) -> Array:
        """The place in `order` of each sample's first row that is not before its cutoff, by binary search."""
        times, low, high = self.table.values[self.order_fields[0]].array, low.copy(), high.copy()
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) // 2
            is_seen = is_before(times[self.order[middle]], cutoffs[open_])
            low[open_[is_seen]], high[open_[~is_seen]] = middle[is_seen] + 1, middle[~is_seen]
        store.release(times, self.order)
        return low

    def _group_ids(self, group: str, rows: Array) -> Array:
        """For some rows, numbers below 2**31 that are equal where their group is."""
        if group != WINDOW or self.format.window is None:
            return np.asarray(self.table.keys[group].codes[rows])
        numbers = window_numbers(self.format, self.table.values[self.order_fields[0]].array[rows])
        return np.unique(numbers, return_inverse=True)[1]


def window_start(format: Format) -> int:
    """An instant at which one of a format's windows starts."""
    in_weeks = isinstance(format.window, str) and Fraction(f"{format.window_size:.15g}") % (7 * DAY) == 0
    return _A_MONDAY if in_weeks else 0


def window_numbers(format: Format, times: Array) -> Array:
    """The window that each instant, [n, 2], lies in, as a whole float that counts from 1970 or from 0."""
    whole, remainder = times.T
    size = Fraction(f"{format.window_size:.15g}")  # in floats, 0.3 would fall short of three times 0.1
    length, windows = map(float, size.as_integer_ratio())  # this length holds so many whole windows
    lengths, rest = np.divmod(whole - window_start(format), length)
    return np.asarray(lengths * windows + np.round((rest + remainder) * windows, 10) // length)


def _blocks(rows: Ragged, cells_in_row: int) -> Iterator[Ragged]:
    for start, stop in runs(np.diff(rows.row_offsets()) * cells_in_row + 1, 4 * store.BLOCK):
        yield rows.slice(start, stop)
        store.release(rows)


class _SharedValues:
    """Finds the one value that each group of rows has, for a field with `per`."""

    def __init__(self, field: Field, table: Columns) -> None:
        self.field, self.table = field, table
        self.words = table.words[field.name] if field.per else ()
        plain, firsts = [canonical(field.spelling(word)) for word in self.words], dict[str, int]()
        self.same = np.array([firsts.setdefault(word, place) for place, word in enumerate(plain)], np.int32)
        self.blank = np.array([not word for word in plain], bool)

    def once(self, rows: Array, starts: Array) -> Ragged:
        """The value of each group, whose rows begin at `starts`: a blank if it has none, and of times the first."""
        column, is_empty = self.table.values[self.field.name], np.diff(starts) == 0
        chosen = starts[:-1][~is_empty]
        if self.field.kind != "time" and len(rows):
            chosen = self._agreed(rows, np.append(chosen, len(rows)))
        taken = np.full(len(is_empty), len(self.table))
        taken[~is_empty] = rows[chosen]
        return column.take(taken)

    def _agreed(self, rows: Array, starts: Array) -> Array:
        value = self.table.values[self.field.name].take(rows)
        if self.field.has_words:
            value, blank = Ragged.trusted(self.same[value.array], value.offsets), self.blank[value.array]
        else:
            blank = np.asarray(np.isnan(value.array).all(axis=1))
        try:
            return first_filled(value, starts, blank)
        except CellError as error:
            found = value.slice(error.position, error.position + 1).array.ravel().tolist()
            text = shown(" ".join(str(self.words[item] if self.field.has_words else item) for item in found))
            problem = f"{text} {error.problem}, but per = '{self.field.per}' allows only one value"
            place = self.table.origins[rows[error.position]]
            raise DataError(f"{place}: field '{self.field.name}': {problem}") from None
