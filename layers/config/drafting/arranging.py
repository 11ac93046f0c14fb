"""Deciding how a table's rows make samples: by what the user says, and else by what its columns suggest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting import grouping, names, ordering
from rgm.layers.config.drafting.choices import Choices, Remarks, flag
from rgm.layers.config.drafting.columns import Column, names_of
from rgm.layers.config.drafting.dependence import (
    combined,
    count_distinct,
    is_constant_within,
    is_in_runs,
    nested_keys,
    seldom_repeats,
)
from rgm.layers.config.drafting.kinds import parameter_of
from rgm.layers.config.drafting.structure import Structure
from rgm.ragged.value import Array
from rgm.readers import Format
from rgm.readers.format import WINDOW

_ROWS_AT_ONCE = 2.5  # on average, from which the rows of one time are a set
_LONG_SAMPLE = 100  # rows, from which measurements are gathered into windows


def arrange(format: Format, columns: Sequence[Column], choices: Choices, remarks: Remarks) -> Structure:
    """Decide how rows are grouped and ordered. Raises `DataError` if the user's choices cannot be followed."""
    if format.is_tabular:
        return _Arranger(format, columns, choices, remarks).arrange()
    if choices.group_by or choices.order_by or choices.cutoff:
        raise DataError(
            f"a {format.kind} file marks its own samples, so it takes no --group_by, --order_by or --cutoff"
        )
    groups = [column for name in format.groups for column in columns if column.name == name]
    return Structure(format, groups, keys=nested_keys(groups))


class _Arranger:
    """Finds the samples of a table, then the order of their rows, and then the groups within them."""

    def __init__(self, format: Format, columns: Sequence[Column], choices: Choices, remarks: Remarks) -> None:
        self.format, self.choices, self.remarks = format, choices, remarks
        self.attributes = [each for each in columns if each.is_attribute]
        self.rows = [each for each in columns if not each.is_attribute]
        in_rows = set(choices.labels) - set(names_of(self.attributes))
        self.labels = [each for each in self.rows if each.name in in_rows]
        self.free = [each for each in self.rows if each not in self.labels and each.name not in choices.drop]
        self.groups, self.order = self._named(choices.group_by), self._named(choices.order_by)
        self.unordered: set[str] = set()
        self.window = choices.settings.get("window")

    def arrange(self) -> Structure:
        if self.attributes:
            self._join_samples()
        elif not (self.groups or self.format.is_series or self.choices.has_sample_rows):
            self._guess_groups()
        if not self.groups and not self._is_one_series():
            if self.order or self.choices.cutoff or self.window:
                raise DataError("each row is a sample, so there is nothing to order or cut off. Add --group_by.")
            return Structure(self.format)
        if self.order:
            self._check_order()
        else:
            self.order = self._guess_order(self.groups)
            self._remark_on_order()
        cutoff = self._cutoff()
        if len(self.groups) > 1:
            self._settle_inner_group()
        elif len(self.order) == 1 and not self.choices.group_by and self.window is None:
            self._settle_ties(self.order[0])
        if self.groups and self.choices.kinds.get(self.groups[-1].name) == "set":
            self.unordered.add(self.groups[-1].name)
        if self.window:
            self.unordered.add(WINDOW)
        samples: dict[str, Any] = {"group_by": names_of(self.groups)} if self.groups else {"sample": "table"}
        format = replace(
            self.format, **samples, order_by=names_of(self.order), cutoff=cutoff, window=self.window or None
        )
        return Structure(format, self.groups, self.order, self._keys, frozenset(self.unordered))

    @property
    def _keys(self) -> list[Array]:
        """The key of each group so far. With no groups, all rows are one sample."""
        return nested_keys(self.groups) or [np.zeros(len(self.rows[0].cells), int)]

    def _named(self, wanted: Sequence[str]) -> list[Column]:
        found = {column.name: column for column in self.rows}
        for name in wanted:
            if name not in found or found[name].depth:
                cause = "has lists" if name in found else "is not a column of the events"
                raise DataError(f"'{name}' {cause}, so it cannot gather or order rows")
        return [found[name] for name in wanted]

    def _varying(self, key: Array) -> list[Column]:
        """The labels that change within the groups of a key."""
        return [label for label in self.labels if not is_constant_within(key, label, blanks_aside=True)]

    @property
    def _may_group(self) -> list[Column]:
        """The columns that the user has put to no other use."""
        free = [each for each in self.free if each.name not in self.choices.feed and each not in self.order]
        return [each for each in free if self.choices.kinds.get(each.name) in (None, "set", "sequence")]

    def _join_samples(self) -> None:
        """Group the events by the id that they share with the table of samples."""
        if not self.groups:
            shared = grouping.find_shared_id(self.attributes, self.rows)
            self.groups = grouping.with_inner_groups([shared], self._may_group)
        if self.groups[0].name not in names_of(self.attributes):
            raise DataError(f"the first --group_by is the id that both tables have, and '{self.groups[0].name}' is not")

    def _guess_groups(self) -> None:
        """Group the rows by the likeliest ids, unless each row seems to be a sample."""
        if not (ranked := grouping.rank_samples(self._may_group, self.labels, self.choices.feeds_labels)):
            return
        groups = grouping.with_inner_groups(grouping.with_outer_groups(ranked[0], ranked), self._may_group)
        sample, name = groups[0], groups[0].name
        is_named, is_labelled = grouping.is_named_as_group(sample), not self._varying(sample.codes)
        is_sequence = self.choices.feeds_labels or is_labelled or (is_named and is_in_runs(sample.codes))
        has_lists = any(each.depth and not each.separator for each in self.rows)
        has_times = is_named and any(each.kind == "time" and not each.depth for each in self.free)
        if not ((is_sequence and not has_lists) or has_times or self.order or self._guess_order(groups)):
            self.remarks.doubt(
                name, f"each row is a sample; to gather the rows that share it, {flag('group_by', name)}"
            )
            return
        self.groups = groups
        rivals = [each for each in ranked if each not in groups and not each.called.stands_for(names.ITEMS)]
        rivals = [each for each in rivals if not is_constant_within(sample.codes, each)]
        if not is_named or not (is_sequence or len(groups) > 1):
            self.remarks.doubt(name, f"taken for the samples' id; if each row is a sample, {flag('feed', name)}")
        elif rivals and not is_labelled:
            self.remarks.doubt(name, f"taken for the samples' id; otherwise {flag('group_by', rivals[0].name)}")

    def _is_one_series(self) -> bool:
        """Whether the whole table is one sample: its labels are to follow from earlier ones, and a row has one."""
        has_steps = any(each.kind == "text" or each.depth > each.is_set for each in self.labels)
        return self.format.is_series or (self.choices.feeds_labels and not has_steps)

    def _check_order(self) -> None:
        for column in self.order:
            if column.kind == "time" and column.problem:
                raise DataError(f"column '{column.name}', {column.problem}.")
            if not column.has_magnitudes:
                problem = f"rows are ordered by numbers, dates or times, and '{column.name}' has {column.describe()}"
                raise DataError(problem)

    def _guess_order(self, groups: Sequence[Column]) -> list[Column]:
        kinds = self.choices.kinds
        stated = [each for each in self.free if kinds.get(each.name) == "time" and not each.depth]
        guessed = [each for each in self.free if kinds.get(each.name) in (None, "set", "sequence")]
        timed_labels = [each for each in self.labels if each.kind == "time" and self.choices.next_step]
        sample = groups[0].codes if groups else self._keys[0]
        return ordering.find_order([*timed_labels, *(stated or guessed)], sample, groups[1:])

    def _remark_on_order(self) -> None:
        sample = self._keys[0]
        others = [each for each in self.free if each not in self.order and not is_constant_within(sample, each)]
        clocks = [each for each in others if each.kind == "time" and not each.depth]
        if self.order:
            first = self.order[0]
            if rival := next((each for each in clocks if ordering.disagree(first, each, sample)), None):
                self.remarks.doubt(first.name, f"orders the rows; for another order, {flag('order_by', rival.name)}")
            elif len(self.order) == 1 and ordering.may_be_duration(first, sample):
                remedy = flag("kind", f"{first.name}=numbers")
                self.remarks.doubt(first.name, f"taken for a time that orders the rows; if it is a duration, {remedy}")
        elif clocks:
            cause = f"'{clocks[0].name}' cannot: {clocks[0].problem or 'some of its cells are blank'}"
            self.remarks.warn(f"Nothing orders the rows, so they keep the file's order. {cause}.")
        else:
            self.remarks.doubt("", "rows keep the file's order; if a column gives their order, --order_by NAME")

    def _cutoff(self) -> str | None:
        """The column of the samples from whose time on their events are left out."""
        if name := self.choices.cutoff:
            if name not in names_of(self.attributes):
                raise DataError(f"--cutoff is a column of the samples, beside a table of --events, and '{name}' is not")
            if not self.order:
                raise DataError("--cutoff needs the events' times. Name their column with --order_by.")
            return name
        if not self.order or not ordering.is_clock(clock := self.order[0]):
            return None
        used = (*self.choices.labels, *self.choices.drop)
        alike = [each for each in self.attributes if each.has_magnitudes and each.name not in used]
        alike = [each for each in alike if (each.instants is None) == (clock.instants is None)]
        if named := next((each for each in alike if each.called.is_cutoff), None):
            return named.name
        for column in filter(ordering.is_clock, alike):
            remedy = f"to see only those before it, {flag('cutoff', column.name)}"
            self.remarks.doubt(column.name, f"a sample sees all of its events; {remedy}")
        return None

    def _settle_ties(self, clock: Column) -> None:
        """Decide what rows that share a time are: measurements, separate series, a set, or still a sequence."""
        sample, inputs = self._keys[0], [each for each in self._may_group if each not in self.groups]
        instants = combined(sample, clock.codes)
        at_once, varying = len(instants) / count_distinct(instants), self._varying(sample)
        are_measured = at_once >= _ROWS_AT_ONCE or any(parameter_of(each, self.free) for each in self.free)
        is_long = len(sample) > _LONG_SAMPLE * count_distinct(sample) and ordering.is_clock(clock)
        if are_measured and is_long and not (varying or self.choices.one_way):
            self.window = ordering.choose_window(clock, sample)
            remedy = "for another length, --set data.window=SIZE, or 0 for none"
            self.remarks.doubt(clock.name, f"rows are gathered in windows of {self.window}; {remedy}")
        elif varying and (series := grouping.find_series(inputs, sample, instants)):
            self.unordered |= set(names_of(self.groups))
            self.groups.append(series)
        elif self.groups and at_once >= _ROWS_AT_ONCE and self._can_be_sets(instants):
            remedy = flag("group_by", self.groups[0].name)
            self.remarks.doubt(clock.name, f"rows that share it are a set; to keep the file's order, {remedy}")
            self.groups.append(clock)
            self.unordered.add(clock.name)
        elif at_once > 1.1 and self.choices.feeds_labels:
            remedy = flag("group_by", *names_of([*self.groups, clock])) if self.groups else "--group_by NAME"
            self.remarks.doubt(clock.name, f"rows that share it are steps in the file's order; otherwise {remedy}")

    def _settle_inner_group(self) -> None:
        """Decide whether the innermost group's rows have an order. Drop it if predictions must cross its borders."""
        group, key = self.groups[-1], self._keys[-1]
        stated = self.choices.kinds.get(group.name)
        is_set = stated == "set" if stated else self._has_no_order(group, key)
        if not (self.choices.feeds_labels and self._varying(key)) or (is_set and self._can_be_sets(key)):
            if is_set:
                self.unordered.add(group.name)
        elif not self.choices.group_by:
            if is_set:
                remedy = f"to predict only within each, {flag('group_by', *names_of(self.groups))}"
                self.remarks.doubt(
                    group.name, f"its rows may come at once, but are steps in the file's order; {remedy}"
                )
            self.groups.pop()
            if len(self.groups) > 1:
                self._settle_inner_group()

    def _has_no_order(self, group: Column, key: Array) -> bool:
        """Guess whether the rows of a group are a set. A guess from their values alone is noted as a doubt."""
        within = [each for each in self.order if not is_constant_within(key, each)]
        if within:  # the lines of a receipt may be numbered, but were bought at once
            return group.called.stands_for(names.PURCHASES) and not any(map(ordering.is_clock, within))
        if group.called.stands_for(names.PASSAGES) or any(each.kind == "text" for each in self.free):
            return group.called.stands_for(names.PURCHASES)
        if group.kind == "time" or group in self.order[:1] or group.called.stands_for(names.BASKETS):
            return True
        categories = [each for each in (*self.labels, *self.free) if each.kind == "category" and not each.depth]
        is_set = any(seldom_repeats(key, each.codes) for each in categories)
        ours, other = ("set", "sequence") if is_set else ("sequence", "set")
        self.remarks.doubt(
            group.name, f"its rows are read as a {ours}; otherwise {flag('kind', f'{group.name}={other}')}"
        )
        return is_set

    def _can_be_sets(self, key: Array) -> bool:
        """Whether the task lets some groups be sets. A label that follows from earlier ones must then name items."""
        varying = self._varying(key)
        are_items = all(each.kind == "category" and not each.depth and each.distinct > 2 for each in varying)
        return not (varying and self.choices.feeds_labels) or (self.choices.next_step and are_items)
