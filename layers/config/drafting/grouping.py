"""For files with one event a row: finding the columns that group rows into samples, and those that order them."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

from rgm.layers.config.drafting.columns import Column, is_blank
from rgm.readers.numbers import as_number

_ID_NAMES = "id ids uuid guid key"
_GROUP_NAMES = (
    "account basket case conversation customer dialog dialogue doc document episode patient recording sample sentence "
    "sequence series session subject thread trial trip user utterance visit"
)
_ORDER_NAMES = (
    "at date datetime day frame idx index line no nr order pos position row seq step t time timestamp timestep ts turn "
    "unnamed week"
)
_FEWEST_SAMPLES = 10  # an id column with fewer values is a poor choice for the outermost level


def keys_of(columns: Sequence[Column]) -> list[Any]:
    """For each row, the tuple of its cells in these columns."""
    return list(zip(*(column.cells for column in columns), strict=True))


def determines(keys: Iterable[Any], values: Iterable[Any]) -> bool:
    """Whether equal keys always have equal values, blanks aside."""
    seen: dict[Any, Any] = {}
    pairs = zip(keys, values, strict=True)
    return all(is_blank(value) or seen.setdefault(key, value) == value for key, value in pairs)


def is_called_id(column: Column) -> bool:
    return column.is_called(_ID_NAMES) or column.name_words[:1] == ["id"]


def is_id(column: Column) -> bool:
    """Whether a column is an identifier, by its name or because every row has another short value."""
    if is_called_id(column):
        return not column.lengths or len(column.counts) > column.total / 2  # lists of ids that recur are tokens
    if column.lengths or column.is_text or column.is_time or column.separator or len(column.counts) < column.total:
        return False
    if column.numbers:
        return column.is_whole and len(column.numbers) > 3 and _counts_up(column, ())
    return column.total > 3


def is_order(column: Column, groups: Sequence[Column]) -> bool:
    """Whether a column is a time, or a position within these groups."""
    if column.is_time or (column.numbers and column.is_called(_ORDER_NAMES)):
        return True
    return bool(groups) and not column.lengths and column.is_whole and _counts_up(column, groups)


def _counts_up(column: Column, groups: Sequence[Column]) -> bool:
    """Whether each group's values, once sorted, rise by one."""
    if column.has_blanks:
        return False
    keys = keys_of(groups) if groups else [()] * len(column.cells)
    rows = sorted((str(key), as_number(str(cell)) or 0) for key, cell in zip(keys, column.cells, strict=True))
    steps = [after - before for (key, before), (other, after) in pairwise(rows) if key == other]
    return bool(steps) and steps.count(1) >= 0.95 * len(steps) and 0 not in steps


def _in_runs(keys: Sequence[Any]) -> bool:
    """Whether equal keys are all adjacent."""
    return sum(1 for _ in groupby(keys)) == len(set(keys))


def find_groups(columns: Sequence[Column]) -> list[Column]:
    """The id columns that group rows, from the sample inwards. There are none where each row is a sample."""
    if any(column.lengths for column in columns):
        return []
    repeating = [column for column in columns if 1 < len(column.counts) <= 0.8 * column.total and not column.has_blanks]
    repeating = [column for column in repeating if column.is_whole or not (column.numbers or column.is_text)]
    named = [column for column in repeating if column.is_called(f"{_ID_NAMES} {_GROUP_NAMES}") or is_id(column)]
    unnamed = [column for column in repeating if len(column.counts) >= _FEWEST_SAMPLES and _in_runs(column.cells)]
    candidates = sorted(named or unnamed, key=lambda column: len(column.counts) < _FEWEST_SAMPLES)
    if not candidates:
        return []
    groups = [candidates[0]]
    for column in candidates[1:]:
        if len(column.counts) >= _FEWEST_SAMPLES and _divides(groups[0], [column]):
            groups.insert(0, column)
        elif _divides(column, groups) or _runs_within(column, groups):
            groups.append(column)
    # Texts that merely share an author are better taken one by one.
    rest = [column for column in columns if column not in groups]
    loose = any(column.is_text for column in rest) and not _in_runs(groups[0].cells) and not find_order(rest, groups)
    return [] if loose else groups


def _divides(inner: Column, outer: Sequence[Column]) -> bool:
    """Whether `inner` splits the groups of `outer` into smaller ones, with ids that no two groups share."""
    keys = keys_of(outer)
    return len(inner.counts) > len(set(keys)) and determines(inner.cells, keys)


def _runs_within(inner: Column, outer: Sequence[Column]) -> bool:
    """Whether `inner` splits the groups of `outer` into runs of rows, with ids that start again in each group."""
    keys, finer = keys_of(outer), keys_of([*outer, inner])
    if not len(set(keys)) < len(set(finer)) <= 0.8 * len(finer):
        return False
    return _in_runs(sorted(finer, key=lambda key: str(key[:-1])))


def find_order(columns: Sequence[Column], groups: Sequence[Column]) -> list[Column]:
    """The columns that order a sample's rows, or none to keep the file's order."""
    candidates = [column for column in columns if is_order(column, groups) and not column.has_blanks]
    distinct = {column: len(set(keys_of([*groups, column]))) for column in candidates}
    best = max(candidates, key=distinct.__getitem__, default=None)
    if best is None or distinct[best] <= len(set(keys_of(groups))):
        coarser = [column for column in candidates if not determines(groups[0].cells, column.cells)]
        return coarser[:1]
    if len(set(keys_of([groups[0], best]))) >= 0.95 * distinct[best]:
        return [best]
    # It starts again in each inner group, so those need an order of their own.
    outer = [column for column in candidates if determines(keys_of(groups), column.cells)]
    outer = outer or [column for column in groups[1:] if column.numbers or column.is_time]
    return [*outer, best] if outer else []
