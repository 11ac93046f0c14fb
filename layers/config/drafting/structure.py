"""`Structure`: how a table's rows make samples, as the user says or as its columns suggest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting import grouping, names, ordering
from rgm.layers.config.drafting.choices import Choices, Remarks, flag
from rgm.layers.config.drafting.columns import Column, names_of
from rgm.layers.config.drafting.dependence import (
    combined,
    count_of,
    is_constant_within,
    is_in_runs,
    ranks_of,
    seldom_repeats,
    variance_explained,
)
from rgm.layers.config.drafting.task import Level, Nesting
from rgm.ragged.value import Array
from rgm.readers import Format
from rgm.readers.format import WINDOW

_ROWS_AT_ONCE = 2.5  # on average, from which the rows of one time are a set
_LONG_SAMPLE = 100  # rows, from which measurements are gathered into windows
_MOST_PARAMETERS = 2000


@dataclass(frozen=True)
class Structure:
    """How rows make samples.

    Attributes:
        format: The format, with its groups, order, cutoff and window.
        groups: The columns that gather rows, from the sample inwards. None do where a row or the file is a sample.
        order: The columns that order a sample's rows.
        keys: The key of the sample, and then of each inner group but a window.
        unordered: The groups whose items have no order, by name.
    """

    format: Format
    groups: Sequence[Column] = ()
    order: Sequence[Column] = ()
    keys: Sequence[Array] = ()
    unordered: frozenset[str] = frozenset()

    @cached_property
    def levels(self) -> Nesting:
        """The levels that enclose a value in every row."""
        outer = self.format.groups
        return tuple(
            Level(name, of not in self.unordered) for of, name in zip(outer, (*outer[1:], "rows"), strict=False)
        )

    @property
    def basket(self) -> str | None:
        """The innermost group, if it lies within a sample and its rows have no order."""
        return self.format.groups[-1] if len(self.levels) > 1 and not self.levels[-1].is_ordered else None

    def depth_of(self, column: Column, blanks_aside: bool = False) -> int:
        """How many levels enclose a column's cells, once those that a group's rows share are taken once."""
        if column.is_attribute:
            return 0
        is_shared = (is_constant_within(key, column, blanks_aside) for key in self.keys)
        return next((depth for depth, shared in enumerate(is_shared) if shared), len(self.levels))

    def per(self, depth: int) -> str | None:
        """The `per` of a field whose cells are enclosed by so many levels."""
        return None if depth == len(self.levels) else self.format.groups[depth] if depth else "sample"


def find_structure(format: Format, columns: Sequence[Column], choices: Choices, remarks: Remarks) -> Structure:
    """Decide how rows are grouped and ordered. Raises `DataError` if the user's choices cannot be followed."""
    if format.is_tabular:
        return _Finder(format, columns, choices, remarks).find()
    if choices.group_by or choices.order_by or choices.cutoff:
        raise DataError(
            f"a {format.kind} file marks its own samples, so it takes no --group_by, --order_by or --cutoff"
        )
    groups = [column for name in format.groups for column in columns if column.name == name]
    return Structure(format, groups, keys=_keys(groups))


def parameter_of(values: Column, columns: Sequence[Column]) -> Column | None:
    """The column that says what each of some numbers measures, where a table has one measurement in a row."""
    others = [each for each in columns if each.is_attribute == values.is_attribute and each.shape == values.shape]
    is_alone = sum(each.kind == "numbers" and not ordering.is_clock(each) for each in others) == 1
    if values.kind != "numbers" or not values.has_magnitudes:
        return None
    if not (is_alone or values.called.ends_in(names.MEASUREMENTS)):
        return None
    known = np.flatnonzero(~np.isnan(values.magnitudes))[:200_000]
    ranks, codes = ranks_of(values.magnitudes[known]), values.codes[known]
    shares = {
        each: variance_explained(each.codes[known], ranks)
        for each in others
        if each.kind == "category"
        and 1 < each.distinct <= min(_MOST_PARAMETERS, each.total / 20)
        and count_of(combined(each.codes[known], codes)) > 3 * each.distinct  # a price is no measurement of its product
    }
    best = max(shares, key=shares.__getitem__, default=None)
    return best if best and shares[best] > 0.6 else None


def _keys(groups: Sequence[Column]) -> list[Array]:
    keys = [column.codes for column in groups[:1]]
    for column in groups[1:]:
        keys.append(combined(keys[-1], column.codes))
    return keys


class _Finder:
    """Finds the structure of a table, a step at a time."""

    def __init__(self, format: Format, columns: Sequence[Column], choices: Choices, remarks: Remarks) -> None:
        self.format, self.choices, self.remarks = format, choices, remarks
        self.attributes = [each for each in columns if each.is_attribute and each.name not in choices.labels]
        self.rows = [each for each in columns if not each.is_attribute]
        own = {each.name for each in columns if each.is_attribute}
        self.labels = [each for each in self.rows if each.name in choices.labels and each.name not in own]
        self.free = [each for each in self.rows if each not in self.labels and each.name not in choices.drop]
        self.has_events = len(self.rows) < len(columns)
        self.groups = self._named(choices.group_by)
        self.order = self._named(choices.order_by)
        self.unordered: set[str] = set()

    def find(self) -> Structure:
        if not self.groups and not self.format.is_series:
            self._guess_groups()
        if not self.groups and not self._is_one_series():
            if self.order or self.choices.cutoff:
                raise DataError("each row is a sample, so there is nothing to order or cut off. Add --group_by.")
            return Structure(self.format)
        self._check_order()
        self.order = self.order or self._guess_order(self.groups)
        self._remark_on_order()
        cutoff = self._cutoff()
        window = self._gather_simultaneous_rows() if len(self.groups) == 1 else None
        if len(self.groups) > 1 and not self.unordered:
            self._settle_inner_group()
        if self.groups and self.choices.kinds.get(self.groups[-1].name) == "set":
            self.unordered.add(self.groups[-1].name)
        keys: dict[str, Any] = {"group_by": names_of(self.groups)} if self.groups else {"sample": "table"}
        format = replace(self.format, **keys, order_by=names_of(self.order), cutoff=cutoff)
        if window := self.choices.settings.get("window", window):
            format = replace(format, window=window)
            self.unordered.add(WINDOW)
        return Structure(format, self.groups, self.order, self._keys(), frozenset(self.unordered))

    def _named(self, wanted: Sequence[str]) -> list[Column]:
        found = {column.name: column for column in self.rows}
        for name in wanted:
            if name not in found or found[name].depth:
                cause = "has lists" if name in found else "is not a column of the events"
                raise DataError(f"'{name}' {cause}, so it cannot gather or order rows")
        return [found[name] for name in wanted]

    def _keys(self) -> list[Array]:
        return _keys(self.groups) or [np.zeros(len(self.rows[0].cells), int)]

    def _guess_groups(self) -> None:
        kinds, feed = self.choices.kinds, self.choices.feed
        free = [each for each in self.free if each.name not in feed and each not in self.order]
        free = [each for each in free if kinds.get(each.name) in (None, "set", "sequence")]
        if self.has_events:
            self.groups = grouping.with_inner_groups([grouping.find_shared_id(self.attributes, free)], free)
            return
        if not (ranked := grouping.rank_samples(free, self.labels, self.choices.feeds_labels)):
            return
        groups = grouping.with_inner_groups(grouping.with_outer_groups(ranked[0], ranked), free)
        sample, name = groups[0], groups[0].name
        is_labelled = all(is_constant_within(sample.codes, label, blanks_aside=True) for label in self.labels)
        has_lists = any(each.depth and not each.separator for each in self.rows)
        is_sequence = self.choices.feeds_labels or is_labelled or is_in_runs(sample.codes)
        has_times = any(each.kind == "time" and not each.depth for each in self.free)
        if not ((is_sequence and not has_lists) or has_times or self.order or self._guess_order(groups)):
            self.remarks.doubt(
                name, f"each row is a sample; to gather the rows that share it, {flag('group_by', name)}"
            )
            return
        self.groups = groups
        rivals = [each for each in ranked if each not in groups and not each.called.stands_for(names.ITEMS)]
        if not grouping.is_named_as_group(sample):
            self.remarks.doubt(name, f"taken for the samples' id; if each row is a sample, {flag('feed', name)}")
        elif rivals and not is_labelled and not is_constant_within(sample.codes, rivals[0]):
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
        stated = [each for each in self.free if self.choices.kinds.get(each.name) == "time" and not each.depth]
        guessed = [each for each in self.free if each.name not in self.choices.kinds and each not in groups[:1]]
        timed_labels = [each for each in self.labels if each.kind == "time" and self.choices.next_step]
        sample = groups[0].codes if groups else self._keys()[0]
        return ordering.find_order(
            [*timed_labels, *stated] if stated else [*timed_labels, *guessed], sample, groups[1:]
        )

    def _remark_on_order(self) -> None:
        sample = self._keys()[0]
        others = [each for each in self.free if each not in self.order and not is_constant_within(sample, each)]
        clocks = [each for each in others if each.kind == "time" and not each.depth]
        if self.choices.order_by:
            return
        if self.order:
            first = self.order[0]
            if rival := next((each for each in clocks if ordering.disagree(first, each, sample)), None):
                self.remarks.doubt(first.name, f"orders the rows; for another order, {flag('order_by', rival.name)}")
            elif first.kind != "time" and ordering.is_clock(first) and len(first.called.words) > 1:
                remedy = flag("kind", f"{first.name}=numbers")
                self.remarks.doubt(first.name, f"taken for a time that orders the rows; if it is a duration, {remedy}")
        elif clocks:
            cause = clocks[0].problem or "some of its cells are blank"
            self.remarks.warn(
                f"Nothing orders the rows, so they keep the file's order. '{clocks[0].name}' cannot: {cause}."
            )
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
        alike = [each for each in self.attributes if (each.instants is None) == (clock.instants is None)]
        alike = [each for each in alike if each.has_magnitudes and each.name not in self.choices.drop]
        if named := [
            each for each in alike if each.called.mentions(names.CUTOFFS) or each.called.words == ["as", "of"]
        ]:
            return named[0].name
        for column in filter(ordering.is_clock, alike):
            remedy = f"to see only those before it, {flag('cutoff', column.name)}"
            self.remarks.doubt(column.name, f"a sample sees all of its events; {remedy}")
        return None

    def _gather_simultaneous_rows(self) -> float | str | None:
        """Add a level for the rows that share a time, or return the length of a window that gathers them."""
        if len(self.order) != 1 or "window" in self.choices.settings or self.choices.group_by:
            return None
        sample, clock = self.groups[0], self.order[0]
        instants = combined(sample.codes, clock.codes)
        at_once = len(instants) / count_of(instants)
        varying = [each for each in self.labels if not is_constant_within(sample.codes, each, blanks_aside=True)]
        inputs = [each for each in self.free if each not in (sample, clock)]
        if not varying and ordering.is_clock(clock) and len(instants) > _LONG_SAMPLE * sample.distinct:
            is_long = at_once >= _ROWS_AT_ONCE or any(parameter_of(each, inputs) for each in inputs)
            if is_long and (window := ordering.choose_window(clock, sample.codes)):
                self.remarks.doubt(clock.name, f"rows are gathered in windows of {window}; --set data.window=SIZE")
                return window
        if varying and varying[0].kind == "numbers" and (series := grouping.find_series(inputs, sample, clock)):
            self.groups.append(series)
            self.unordered.add(sample.name)
        elif at_once >= _ROWS_AT_ONCE and self._can_be_sets(instants):
            self.groups.append(clock)
            self.remarks.doubt(clock.name, f"rows that share it are a set; if not, {flag('group_by', sample.name)}")
        elif at_once > 1.1 and self.choices.next_step:
            remedy = flag("group_by", sample.name, clock.name)
            self.remarks.doubt(clock.name, f"rows that share it keep the file's order; if they are a set, {remedy}")
        return None

    def _settle_inner_group(self) -> None:
        """Decide whether the innermost group's rows have an order, and whether predictions must cross its borders."""
        group, key = self.groups[-1], self._keys()[-1]
        stated = self.choices.kinds.get(group.name)
        is_set = stated == "set" if stated else self._has_no_order(group, key)
        within = [each for each in self.labels if not is_constant_within(key, each, blanks_aside=True)]
        if self.choices.feeds_labels and within and not (is_set and self._can_be_sets(key)):
            if self.choices.group_by:
                self.remarks.warn(f"'{within[0].name}' is predicted only from earlier rows of the same '{group.name}'.")
                return
            self.groups.pop()
            if is_set:
                found = f"its rows are steps in the file's order, though '{within[0].name}' may come for all at once"
                remedy = flag("group_by", *names_of([*self.groups, group]))
                self.remarks.doubt(group.name, f"{found}; to predict only within each, {remedy}")
            if len(self.groups) > 1:
                self._settle_inner_group()
        elif is_set:
            self.unordered.add(group.name)

    def _has_no_order(self, group: Column, key: Array) -> bool:
        if not all(is_constant_within(key, each) for each in self.order):
            return False
        if group.called.stands_for(names.PASSAGES) or any(each.kind == "text" for each in self.free):
            return False
        if group.kind == "time" or group in self.order[:1] or group.called.stands_for(names.BASKETS):
            return True
        categories = [each for each in (*self.labels, *self.free) if each.kind == "category" and not each.depth]
        is_set = any(seldom_repeats(key, each.codes) for each in categories)
        ours, other = ("a set", "sequence") if is_set else ("a sequence", "set")
        self.remarks.doubt(
            group.name, f"its rows are read as {ours}; otherwise {flag('kind', f'{group.name}={other}')}"
        )
        return is_set

    def _can_be_sets(self, key: Array) -> bool:
        """Whether the task lets some groups be sets. A label that follows from earlier ones must then name items."""
        within = [each for each in self.labels if not is_constant_within(key, each, blanks_aside=True)]
        are_items = all(each.kind == "category" and not each.depth and each.distinct > 2 for each in within)
        return not (within and self.choices.feeds_labels) or (self.choices.next_step and are_items)
