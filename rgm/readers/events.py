"""Grouping rows of events, in any order, into nested samples. Only a block of them is in memory at a time."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rgm.errors import DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers import grouping
from rgm.readers.batching import runs
from rgm.readers.field import Field
from rgm.readers.format import Format
from rgm.readers.rows import CellError, bad_line, shown
from rgm.readers.store import ColumnStore

log = logging.getLogger("rgm")


@dataclass(frozen=True)
class RowGrouper:
    """Sorts and nests the rows of some files by their group ids and order keys.

    Args:
        format: The format of the files.
        files: The files' names, for messages.
        day_first: For each file and order column, whether dates have the day first, where that is known.
        usual_day_first: The same for the training data, which settles a file that is in doubt.
        places: The file's index and the line of each row, [n_rows, 2].
        groups: The number of each row's group, [n_rows, levels]. Samples are numbered as they first appear.
        keys: Sort keys with the month first and with the day first, [n_rows, order columns, 2].
    """

    format: Format
    files: Sequence[str]
    day_first: Sequence[Sequence[bool | None]]
    usual_day_first: bool | None
    places: Array
    groups: Array
    keys: Array

    def grouped(
        self,
        fields: Sequence[Field],
        columns: Mapping[str, Ragged],
        words: Mapping[str, Sequence[str]],
        nesting: Mapping[str, int],
    ) -> tuple[dict[str, Ragged], Ragged]:
        """The columns with one item for each sample, and the rows' places nested in the same way."""
        by_sample, starts = grouping.rows_by_sample(self.groups[:, 0])
        cells_in_row = 1 + sum(value.array.size for value in columns.values()) // len(by_sample)
        shared = {field.name: _PerGroupField(field, words[field.name]) for field in fields if field.per is not None}
        store, all_lines = ColumnStore(), ColumnStore()
        for first, last in runs(np.diff(starts) * cells_in_row, 4 * grouping.BLOCK):
            rows, levels = self._arranged(by_sample[starts[first] : starts[last]])
            lines = Ragged.trusted(self.places[rows], levels)
            all_lines.append({"lines": lines})
            for field in fields:
                value, kept = columns[field.name].take(rows), self.format.levels_above(field.per)
                if field.gathers_rows(nesting[field.name]):
                    value = Ragged.trusted(value.rows, [value.offsets[0][lines.row_offsets(kept)]])
                elif field.name in shared:
                    try:
                        value = shared[field.name].once(value, lines.row_offsets(kept))
                    except CellError as error:
                        raise self._bad_row(rows[error.position], error.problem) from None
                store.append({field.name: Ragged.trusted(value.rows, (*levels[:kept], *value.offsets))})
        return store.finish(), all_lines.finish()["lines"]

    def _arranged(self, rows: Array) -> tuple[Array, list[Array]]:
        """The rows in order, and their groups' offsets. Ambiguous dates are reported only if they change it."""
        usual = bool(self.usual_day_first)
        keys, other_keys = self._keys(rows, in_doubt=usual), self._keys(rows, in_doubt=not usual)
        order, levels = grouping.arrange(self.groups[rows], keys)
        if not np.array_equal(keys, other_keys):
            differing = rows[order[order != grouping.arrange(self.groups[rows], other_keys)[0]]]
            if len(differing):
                self._doubt_dates(differing[0])
        return rows[order], levels

    def _doubt_dates(self, row: int) -> None:
        problem = f"dates in '{', '.join(self.format.order_by)}' may be day/month or month/day"
        doubt = self._bad_row(row, f"{problem}, and the order of rows depends on it.")
        if self.usual_day_first is None:
            raise DataError(f"{doubt} Set day_first = true or false, or write dates as 2024-01-31.")
        first = "day" if self.usual_day_first else "month"
        log.warning("%s The %s is read first, as in the training data.", doubt, first)

    def _keys(self, rows: Array, in_doubt: bool) -> Array:
        """The rows' sort keys. `in_doubt` says whether the day is first in files that do not show it."""
        settled = [[in_doubt if known is None else known for known in file] for file in self.day_first]
        day_first = np.array(settled, bool)
        return np.where(day_first[self.places[rows, 0]], self.keys[rows, :, 1], self.keys[rows, :, 0])

    def _bad_row(self, row: int, problem: str) -> DataError:
        file, line = self.places[row].tolist()
        return bad_line(self.files[file], line, problem)


class _PerGroupField:
    """A field with `per`, which has one value for each group of rows."""

    def __init__(self, field: Field, words: Sequence[str]) -> None:
        self.field, self.words = field, words
        plain, firsts = [field.spelling(word) for word in words], dict[str, int]()
        self.same = np.array([firsts.setdefault(word, place) for place, word in enumerate(plain)], np.int32)
        self.blank = np.array([not word for word in plain], bool)

    def once(self, value: Ragged, starts: Array) -> Ragged:
        """The one value of each group, whose rows begin at `starts`. Spellings of the same word agree."""
        if self.field.kind == "numbers":
            blank = np.asarray(np.isnan(value.array).all(axis=1))
        else:
            value, blank = Ragged.trusted(self.same[value.array], value.offsets), self.blank[value.array]
        try:
            return grouping.one_per_group(value, starts, blank)
        except CellError as error:
            found = value.slice(error.position, error.position + 1).array.ravel().tolist()
            text = shown(" ".join(str(self.words[item] if self.words else item) for item in found))
            problem = f"{text} {error.problem}, but per = '{self.field.per}' allows only one value"
            raise CellError(error.position, f"field '{self.field.name}': {problem}") from None
