"""`Corpus`: samples that hold their own words and numbers, before any vocabulary or scaling."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array, locate
from rgm.readers import store
from rgm.readers.batching import runs, token_counts
from rgm.readers.column_reader import Origins
from rgm.readers.field import CUTOFF, HELD_OUT
from rgm.readers.format import Layout
from rgm.readers.keys import Keys


@dataclass(frozen=True)
class Steps:
    """The rows of an event table that each sample holds.

    Args:
        rows: Their numbers in that table, nested in the format's groups.
        origins: The places of that table's rows.
        keys: That table's columns of ids, and any others that were kept to name steps by.
    """

    rows: Ragged
    origins: Origins
    keys: Mapping[str, Keys]


@dataclass(frozen=True)
class Corpus:
    """The parsed samples of some files, not yet encoded.

    Args:
        columns: By field, indices into `words`, float64 numbers, or instants.
        words: By field, the distinct words as the files spell them.
        nesting: By field, how many lists enclose a cell's values.
        dated: By field of times, whether it holds dates and not numbers. One that is all blank is left out.
        layout: How the files spell numbers and dates, and which other tables came with them.
        origins: The places of the rows of the table that has the samples.
        sample_rows: Each sample's first row in that table.
        keys: The columns that name each sample: its id if it has one, and then its cutoff.
        steps: The events in each sample, where rows are grouped.
        attributes: The fields that come from a table of samples, and not from their events.
    """

    columns: Mapping[str, Ragged]
    words: Mapping[str, Sequence[str]]
    nesting: Mapping[str, int]
    dated: Mapping[str, bool]
    layout: Layout
    origins: Origins
    sample_rows: Array
    keys: Mapping[str, Keys] = field(default_factory=dict)
    steps: Steps | None = None
    attributes: Collection[str] = ()

    def __len__(self) -> int:
        return len(self.sample_rows)

    @property
    def files(self) -> Sequence[str]:
        """The names of the files that have the samples, for messages."""
        return self.origins.files

    @property
    def ids(self) -> Keys | None:
        """The samples' ids, if they have any."""
        return next(iter(self.keys.values()), None)

    @property
    def cutoffs(self) -> Array:
        """The instant of each sample's cutoff, [n_samples, 2], where the format has one."""
        return self.columns[CUTOFF].array

    @cached_property
    def token_counts(self) -> Array:
        """The rows of each sample's longest field, [n_samples]."""
        return token_counts({name: value for name, value in self.columns.items() if name != HELD_OUT})

    def blocks(self) -> Iterator[tuple[slice, dict[str, Ragged]]]:
        """Ranges of samples that are small enough to hold in memory, each with its part of the columns."""
        cells = sum(np.diff(value.row_offsets()) * value.array[:1].size for value in self.columns.values())
        for start, stop in runs(np.asarray(cells) + 1, 4 * store.BLOCK):
            yield slice(start, stop), {name: value.slice(start, stop) for name, value in self.columns.items()}
            store.release(*self.columns.values())

    def origin(self, sample: int) -> str:
        """A sample's file and line, as in 'train.csv, line 12'."""
        return self.origins[self.sample_rows[sample]]

    def origin_of_row(self, name: str, row: int, group_levels: int) -> str:
        """The file and line of a row of a field, whose outer `group_levels` levels are groups of the file's rows."""
        row, _ = locate(self.columns[name].offsets[group_levels:], row)
        if self.steps is None or not group_levels:
            return self.origin(row)
        return self.steps.origins[self.steps.rows.array[self.steps.rows.row_offsets(group_levels)[row]]]
