"""For tables with one event a row: finding the columns that gather rows into samples, and into groups within them."""

from collections.abc import Sequence

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting import names
from rgm.layers.config.drafting.columns import Column
from rgm.layers.config.drafting.dependence import (
    combined,
    count_distinct,
    determines,
    is_constant_within,
    is_in_runs,
    key_of,
)
from rgm.ragged.value import Array

FEWEST_SAMPLES = 10  # an id column with fewer values is a poor choice for the outermost level
_OCCASIONS = names.BASKETS | names.PASSAGES


def could_group(column: Column) -> bool:
    """Whether a column's values repeat as ids of groups do."""
    is_discrete = column.is_whole or (column.kind == "category" and column.numbers is None)
    return is_discrete and not column.depth and 1 < column.distinct <= 0.8 * column.total


def is_named_as_group(column: Column) -> bool:
    called = column.called
    return called.is_id or (called.stands_for(names.OWNERS | _OCCASIONS) and column.kind != "text")


def rank_samples(columns: Sequence[Column], labels: Sequence[Column], labels_vary: bool) -> list[Column]:
    """The columns that could gather rows into samples, the likeliest first. `labels_vary` says that they must."""
    repeating = [each for each in columns if could_group(each) and each.total == len(each.codes)]
    repeating = [each for each in repeating if not each.called.ends_in(names.BOOKKEEPING)]
    named = [each for each in repeating if is_named_as_group(each) and not each.called.mentions(names.QUANTITIES)]
    unnamed = [each for each in repeating if not each.called.mentions(names.CLOCKS | names.QUANTITIES)]
    unnamed = [each for each in unnamed if each.distinct >= FEWEST_SAMPLES and is_in_runs(each.codes)]

    def merit(column: Column) -> tuple[bool, ...]:
        called = column.called
        return (
            column.distinct >= FEWEST_SAMPLES,
            not called.stands_for(names.ITEMS),
            column in named,
            all(is_constant_within(column.codes, label, blanks_aside=True) for label in labels) != labels_vary,
            called.stands_for(names.OWNERS),
            called.stands_for(_OCCASIONS),
            is_in_runs(column.codes),
        )

    return sorted(dict.fromkeys([*named, *unnamed]), key=merit, reverse=True)


def with_outer_groups(sample: Column, candidates: Sequence[Column]) -> list[Column]:
    """A group, after the owner that it belongs to if there is one, as a visit belongs to a patient."""
    owners = [each for each in candidates if each.called.stands_for(names.OWNERS) and each.distinct >= FEWEST_SAMPLES]
    if sample.called.stands_for(names.OWNERS) and sample in owners[:1]:
        return [sample]
    return [*[each for each in owners if _divides(sample, [each])][:1], sample]


def with_inner_groups(groups: Sequence[Column], columns: Sequence[Column]) -> list[Column]:
    """Some groups, followed by the columns that divide them further, as baskets do a customer's purchases."""
    groups = list(groups)
    candidates = [each for each in columns if each not in groups and could_group(each) and is_named_as_group(each)]
    candidates = [each for each in candidates if each.total == len(each.codes)]
    candidates = [each for each in candidates if not each.called.stands_for(names.ITEMS | names.CODES)]
    candidates.sort(key=lambda each: (count_distinct(key_of([groups[0], each])), not each.called.is_id))
    for column in candidates:
        finer = key_of([*groups, column])
        if not count_distinct(key_of(groups)) < count_distinct(finer) <= 0.8 * len(finer):
            continue
        is_in_runs_within = is_in_runs(finer[np.argsort(key_of(groups), kind="stable")])
        if _divides(column, groups) or is_in_runs_within or column.called.stands_for(_OCCASIONS):
            groups.append(column)
    return groups


def _divides(inner: Column, outer: Sequence[Column]) -> bool:
    """Whether `inner` splits the groups of `outer` into smaller ones, with ids that no two groups share."""
    key = key_of(outer)
    return inner.distinct > count_distinct(key) and determines(inner.codes, key)


def find_series(columns: Sequence[Column], sample: Array, instants: Array) -> Column | None:
    """The column that tells apart several series of one sample, as a shop's products do. Each has most of its times."""
    for column in (each for each in columns if could_group(each) and each.kind == "category" and not each.has_blanks):
        series, times = (
            np.bincount(sample[np.unique(key, return_index=True)[1]])
            for key in (combined(sample, column.codes), instants)
        )
        is_dense = len(sample) >= max((series * times).sum() / 2, 5 * series.sum(), 1.5 * times.sum())
        if is_dense and count_distinct(combined(instants, column.codes)) == len(sample):
            return column
    return None


def find_shared_id(attributes: Sequence[Column], events: Sequence[Column]) -> Column:
    """The column of the events that holds the ids of the samples."""
    own = {column.name: column for column in attributes if not column.depth}
    shared = [column for column in events if column.name in own and not column.depth and column.kind != "time"]
    if not shared:
        listed = [", ".join(column.name for column in table) for table in (attributes, events)]
        problem = f"the samples ({listed[0]}) and the events ({listed[1]}) share no column of ids"
        raise DataError(f"{problem}. Give it the same name in both tables.")
    return max(shared, key=lambda each: (is_named_as_group(each), len(set(each.values) & set(own[each.name].values))))
