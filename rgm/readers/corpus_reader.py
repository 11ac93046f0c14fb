"""Reading a corpus: from one table, or from a table of samples and one of their events, with any lookup tables."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError, suggest
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.column_reader import ColumnReader, Columns, OpenTable
from rgm.readers.corpus import Corpus, Steps
from rgm.readers.events import Events
from rgm.readers.field import CUTOFF, HELD_OUT, Field, with_companions
from rgm.readers.format import Format, Layout
from rgm.readers.joins import Lookup, read_lookups
from rgm.readers.keys import GroupReader, KeyReader, SeriesReader
from rgm.readers.rows import shown
from rgm.readers.spelling import respelt
from rgm.readers.table_inputs import Tables, listed

log = logging.getLogger("rgm")


@dataclass(frozen=True, eq=False)
class Related:
    """The tables that come with a table of samples.

    Args:
        events: The event table. With one, the data has a row for each sample.
        join: A lookup table, a list of them, or a dict of them by the column that holds their ids.
    """

    events: Tables = None
    join: Any = None

    def __bool__(self) -> bool:
        return self.events is not None or self.join is not None

    def otherwise(self, usual: "Related") -> "Related":
        """These tables, with the `usual` ones in place of those that are not given."""
        events = usual.events if self.events is None else self.events
        return Related(events, usual.join if self.join is None else self.join)


@dataclass(frozen=True)
class CorpusReader:
    """Reads tables into a `Corpus`. Rows with the same ids join one sample, even from different files.

    Args:
        format: How the files are laid out.
        fields: The fields to read.
        nesting: How many lists enclose a cell's values, for the fields where that is already known.
        usual: The training data's layout, or None to read the training data.
        keep_empty: Whether an empty line is a sample, in a file where a sample is one text.
        keep_order: Whether to keep the cells of the order columns, to name steps by.
    """

    format: Format
    fields: Sequence[Field]
    nesting: Mapping[str, int] = field(default_factory=dict)
    usual: Layout | None = None
    keep_empty: bool = False
    keep_order: bool = False

    def read(self, data: Tables, related: Related) -> Corpus:
        """The samples of some files or data frames, in the order in which they first appear."""
        format = self.format
        others = replace(format, columns=()) if format.is_tabular else format  # related tables have their own headers
        if related and not format.is_tabular:
            raise ConfigError(f"events and join are for tables, and not for {format.kind} files")
        if related.events is not None and not format.group_by:
            raise ConfigError("events need group_by, whose first column is the id that they share with the samples")
        lookups = read_lookups(related.join, others, self.usual.joins if self.usual else {})
        wanted = [*format.group_columns, *format.order_by, *filter(None, [format.id, format.cutoff])]
        wanted += [column for each in with_companions(self.fields) for column in each.columns]
        table = OpenTable(listed(data), format, [*wanted, format.id_column], lookups, self.keep_empty)
        opened = [table]
        if related.events is not None:
            opened.append(OpenTable(listed(related.events, "events"), others, wanted, lookups))
        if table.first is None:
            raise DataError(f"there are no samples in {table.label}")
        self._require_tables(opened, lookups)
        if len(opened) > 1:
            corpus = self._samples_with_events(*opened)
        else:
            corpus = self._grouped(table) if format.groups else self._ungrouped(table)
        joins = {str(lookup.key): tuple(lookup.added) for each in opened for lookup in each.lookups}
        return replace(corpus, layout=replace(corpus.layout, events=len(opened) > 1, joins=joins))

    def _require_tables(self, opened: Sequence[OpenTable], unjoined: Sequence[Lookup]) -> None:
        """Refuse a lookup table that joins nothing, and data without a table that it needs."""
        format, label = self.format, " or ".join(table.label for table in opened)
        if unjoined and all(table.first for table in opened):
            key = unjoined[0].key
            problem = f"there is no column {key!r} in {label}" if key else f"it shares no column with {label}"
            raise DataError(f"cannot join {unjoined[0].label}: {problem}. Name the column, as in --join COLUMN=FILE.")
        needed = [*format.group_columns, *format.order_by, *(column for each in self.fields for column in each.columns)]
        absent = [name for name in needed if not any(table.has(name) for table in opened)]
        if len(opened) == 1 and (format.cutoff or (absent and self.usual and self.usual.events)):
            problem = f"the model reads each sample's events from a second table, and {label} has only the samples"
            raise DataError(f"{problem}. Name that table with --events, or with events= in Python.")
        if len(opened) == 1 and format.group_by and format.id not in (None, format.group_by[0]):
            raise format.refusal(f"grouped samples are named by their first group_by column, not by '{format.id}'")
        for key, added in (self.usual.joins if self.usual else {}).items():
            if (lacking := [name for name in absent if name in added]) and opened[-1].first:
                problem = f"there is no column {lacking[0]!r} in {label}; in training it was joined on {key!r}"
                raise DataError(f"{problem}. Name that lookup table with --join, or with join= in Python.")
        headers = [table.first.header if table.first else None for table in opened]
        if absent and len(opened) > 1 and None not in headers:
            hint = suggest(absent[0], dict.fromkeys(name for header in headers for name in header or ()))
            raise DataError(f"there is no column {absent[0]!r} in {label}. {hint}")

    def _ungrouped(self, table: OpenTable) -> Corpus:
        column = self.format.id_column
        rows = self._columns(table, with_companions(self.fields), [KeyReader(column, recurs=False)], required=True)
        self._require_plain_dates(rows)
        keys = {column: rows.keys[column]} if any(cell is not None for cell in rows.keys[column].cells) else {}
        values = {name: value.slice(0, len(rows)) for name, value in rows.values.items()}
        return Corpus(
            values, rows.words, rows.nesting, rows.dated, rows.layout, rows.origins, np.arange(len(rows)), keys
        )

    def _grouped(self, table: OpenTable) -> Corpus:
        fields = with_companions(self.fields)
        column = self.format.sample if self.format.is_series else self.format.id_column
        events, _ = self._events(table, fields, required=True)
        rows, steps = events.table, events.samples(np.arange(len(events.counts) - 1))
        values = {each.name: events.gather(each, steps) for each in fields}
        firsts = steps.array[steps.row_offsets()[:-1]]
        ids = rows.keys[column].take(firsts)
        keys = {column: ids} if any(cell is not None for cell in ids.cells) else {}
        store.release(steps, rows.keys[column].codes)
        kept = Steps(steps, rows.origins, rows.keys)
        return Corpus(values, rows.words, rows.nesting, rows.dated, rows.layout, rows.origins, firsts, keys, kept)

    def _samples_with_events(self, sample_table: OpenTable, event_table: OpenTable) -> Corpus:
        format = self.format
        own = [replace(each, per="sample") for each in self.fields if self._is_own(each, sample_table, event_table)]
        attributes = {each.name for each in own}
        fields = with_companions([each for each in self.fields if each.name not in attributes])
        own = with_companions(own) + ([Field(CUTOFF, "time", (format.cutoff,))] if format.cutoff else [])
        ids = GroupReader(format.id_column)
        samples = self._columns(sample_table, own, [ids, *map(KeyReader, filter(None, [format.cutoff]))], required=True)
        self._require_plain_dates(samples)
        events, numbers = self._events(event_table, fields)
        rows = events.table
        matched = np.array([numbers.get(name, -1) for name in ids.numbers])[samples.keys[ids.column].codes]
        self._report_matches(samples, events, matched, event_table.label)
        values = {name: value.slice(0, len(samples)) for name, value in samples.values.items()}
        if format.cutoff and rows.dated.get(self._order[0].name, samples.dated[CUTOFF]) != samples.dated[CUTOFF]:
            problem = f"the cutoff {format.cutoff!r} and the events' {format.order_by[0]!r} must both be dates"
            raise DataError(f"{sample_table.label}: {problem}, or both be numbers")
        steps = events.samples(matched, values[CUTOFF].array if format.cutoff else None)
        values |= {each.name: events.gather(each, steps) for each in fields}
        words = {each.name: _words_in(values[each.name], rows.words[each.name]) for each in fields}
        return Corpus(
            values,
            {**samples.words, **words},
            {**samples.nesting, **rows.nesting},
            {**samples.dated, **rows.dated},
            samples.layout.otherwise(rows.layout),
            samples.origins,
            np.arange(len(samples)),
            samples.keys,
            Steps(steps, rows.origins, rows.keys),
            attributes,
        )

    @property
    def _order(self) -> list[Field]:
        return [Field(f"#order {name}", "time", (name,)) for name in self.format.order_by]

    def _is_own(self, field: Field, samples: OpenTable, events: OpenTable) -> bool:
        """Whether a field comes from the table of samples. In training, one that only they have needs no `per`."""
        in_samples, in_events = samples.has(field.columns[0]), events.has(field.columns[0])
        if field.per == "sample" or field.name == HELD_OUT:
            return in_samples or not in_events
        return field.per is None and self.usual is None and in_samples and not in_events

    def _columns(self, table: OpenTable, fields: Sequence[Field], keys: Sequence[KeyReader], required: bool) -> Columns:
        nesting = {**self.nesting, CUTOFF: 0, **{each.name: 0 for each in self._order}}
        rows = ColumnReader(self.format, fields, keys, nesting, self.usual).read(table)
        if required and not len(rows):
            raise DataError(f"there are no samples in {table.label}")
        return rows

    def _events(
        self, table: OpenTable, fields: Sequence[Field], required: bool = False
    ) -> tuple[Events, Mapping[str, int]]:
        """A table's rows in order, and the number of each id."""
        format, order = self.format, self._order
        groups = [GroupReader(name, format.has_sentences) for name in format.group_columns]
        groups = groups or [SeriesReader(format.sample)]
        order_keys = format.order_by if self.keep_order else ()
        named = [format.id_column] if format.has_sentences else order_keys
        keys = [*groups, *(KeyReader(name) for name in named if name not in format.group_columns)]
        rows = self._columns(table, [*order, *fields], keys, required)
        for group in groups:
            _warn_of_respelt_ids(group, rows)
        has_unit = isinstance(format.window, str)
        if format.window is not None and rows.dated.get(order[0].name, has_unit) != has_unit:
            holds, example = ("numbers", "60") if has_unit else ("dates or times", '"2h"')
            raise DataError(
                f"{table.label}: column {format.order_by[0]!r} has {holds}, so give a window such as {example}"
            )
        events = Events(rows, format, [each.name for each in order])
        only_orders = format.window is None and not format.cutoff and rows.doubts.keys() <= {*events.order_fields}
        if not only_orders:
            self._require_plain_dates(rows)
        elif rows.doubts and len(moved := events.order[events.order != events.sorted_rows(swap_doubtful=True)]):
            self._report_ambiguous_dates(rows.origins[moved[0]], ", ".join(format.order_by), "the order of rows")
        return events, groups[0].numbers

    def _require_plain_dates(self, rows: Columns) -> None:
        """Refuse dates that read two ways, or warn of them, where more than their order is used."""
        fields = {each.name: each.columns[0] for each in (*self.fields, *self._order)}
        if rows.doubts:
            name, shifts = next(iter(rows.doubts.items()))
            row = rows.values[name].sample_of(int(np.flatnonzero(shifts)[0]))
            self._report_ambiguous_dates(rows.origins[row], fields.get(name) or str(self.format.cutoff), "the result")

    def _report_ambiguous_dates(self, origin: str, columns: str, dependent: str) -> None:
        """Refuse dates that may have the day or the month first, or only warn if the training data showed which."""
        doubt = f"{origin}: dates in {columns!r} may be day/month or month/day, and {dependent} depends on it."
        if self.usual is None or self.usual.day_first is None:
            raise DataError(f"{doubt} Set day_first = true or false, or write dates as 2024-01-31.")
        first = "day" if self.usual.day_first else "month"
        log.warning("%s The %s is read first, as in the training data.", doubt, first)

    def _report_matches(self, samples: Columns, events: Events, matched: Array, label: str) -> None:
        """Count the ids that only one of the tables has, and those that repeat with no cutoff to tell them apart."""
        ids, files = samples.keys[self.format.id_column], ", ".join(samples.origins.files)
        if len(alone := np.flatnonzero(matched < 0)):
            name = shown(ids.cells[ids.codes[alone[0]]])
            place = f"{samples.origins[alone[0]]}: the id {name} has no events in {label}"
            if len(alone) == len(samples) and self.usual is None:
                raise DataError(f"{place}, and nor has any other. Check that both tables spell their ids alike.")
            log.warning("%s. Samples with none: %d of %d.", place, len(alone), len(samples))
        unmatched = events.counts.copy()
        unmatched[matched] = 0
        if unmatched.any():
            message = "%s: ids that are not in %s are left out: %d, with %d events."
            log.info(message, label, files, np.count_nonzero(unmatched), unmatched.sum())
        if not self.format.cutoff and len(ids.cells) < len(samples):
            message = "%s: rows that repeat an id: %d. Each is a sample with all of that id's events; see cutoff."
            log.warning(message, files, len(samples) - len(ids.cells))


def _warn_of_respelt_ids(group: GroupReader, rows: Columns) -> None:
    """Warn of ids such as 'ANN' beside 'ann', which may be one id that was typed in two ways."""
    if not group.is_local and (pairs := respelt(group.numbers)):
        name, first = pairs[0]
        place = rows.origins[int(np.argmax(rows.keys[group.column].codes == group.numbers[name]))]
        message = "%s: column %r has the id %s beside %s, and their rows are kept apart. Such ids: %d."
        log.warning(message, place, group.column, shown(name), shown(first), len(pairs))


def _words_in(value: Ragged, words: Sequence[str]) -> list[str]:
    """The words, with blanks for those that no sample holds, so that nothing is fitted on events that none sees."""
    is_held = np.zeros(len(words), bool)
    for start, stop in store.blocks(len(value.array) if words else 0, value):
        is_held[value.array[start:stop]] = True
    return [word if held else "" for word, held in zip(words, is_held.tolist(), strict=True)]
