"""Deciding what each column holds: categories, numbers, text or times, and whether its lists have an order."""

import re
from collections.abc import Sequence

import numpy as np

from rgm.errors import DataError
from rgm.layers.config.drafting import names
from rgm.layers.config.drafting.choices import Choices, StatedKind, flag
from rgm.layers.config.drafting.columns import Column, Kind
from rgm.layers.config.drafting.dependence import (
    combined,
    count_distinct,
    innermost_lists,
    ranks_of,
    seldom_repeats,
    variance_explained,
)
from rgm.layers.config.drafting.ordering import is_clock
from rgm.readers import Format
from rgm.readers.numbers import as_number

_MOST_CLASSES = 30  # a label of whole numbers with more values than this is a quantity, unless they look like codes
_MOST_PARAMETERS = 2000
_SEPARATORS = "|;,"


def with_kinds(columns: Sequence[Column], format: Format, choices: Choices) -> list[Column]:
    """The columns with their kinds decided, and with cells such as 'news|sport' cut into lists."""
    if not format.has_sentences:
        columns = [_cut(column, choices.kinds.get(column.name)) for column in columns]
    for column in columns:
        stated = choices.kinds.get(column.name)
        if stated is None or stated == "set" or stated == "sequence":
            column.kind, column.doubt = _guess(column, format, column.name in choices.labels)
        else:
            column.kind = _checked(column, stated)
    for column in (each for each in columns if each.depth):
        if (stated := choices.kinds.get(column.name)) in ("set", "sequence"):
            column.is_set = stated == "set"
            if column.is_set:
                column.kind, column.doubt = "category", ""
        elif column.kind == "category":
            _guess_set(column, columns, choices)
    return list(columns)


def _cut(column: Column, stated: StatedKind | None) -> Column:
    """The column cut at the character that joins several short values in its cells, if it has one."""
    if column.numbers is not None or column.instants is not None or column.problem:
        return column
    if stated in ("set", "sequence") and not column.depth:
        joined = "".join(column.examples)
        return next((column.cut_at(separator) for separator in _SEPARATORS + " " if separator in joined), column)
    if stated in ("category", "text"):
        return column
    return next((column.cut_at(separator) for separator in _SEPARATORS if _joins(separator, column)), column)


def _joins(separator: str, column: Column) -> bool:
    """Whether a character joins numbers, or short values that recur in other cells. In 'Lyon, France' it does not."""
    parts = [part.strip() for value in column.examples for part in value.split(separator)]
    if len(parts) <= 1.3 * len(column.examples) or sum(len(part.split()) for part in parts) >= 2 * len(parts):
        return False
    are_numbers = len(parts) > 2 * len(column.examples) and None not in map(as_number, parts[:100])
    return are_numbers or len(set(parts)) < len(parts) * (0.9 if separator == "|" else 0.5)


def _checked(column: Column, stated: Kind) -> Kind:
    """The kind that the user gave, if the column's values allow it."""
    if stated == "time" and column.problem:
        raise DataError(f"column '{column.name}', {column.problem}.")
    if (stated == "numbers" and column.numbers is None) or (stated == "time" and not column.has_magnitudes):
        raise DataError(f"'{column.name}' cannot be read as {stated}: it has {column.describe()}")
    return stated


def _guess(column: Column, format: Format, is_label: bool) -> tuple[Kind, str]:
    """A column's kind, and a remark if that is in doubt."""
    if column.instants is not None or column.kind == "time":
        return "time", ""
    if column.numbers is None:
        is_text = not format.has_sentences and _is_text(column, is_label)
        return "text" if is_text or (format.kind, column.name) == ("fasttext", "text") else "category", ""
    if not column.is_whole:
        return "numbers", ""
    kind, is_sure = _guess_whole(column, is_label)
    if is_sure:
        return kind, ""
    as_codes = "classes" if is_label else "codes"
    if kind == "category":
        return kind, f"read as {as_codes}; if they are quantities, {flag('kind', f'{column.name}=numbers')}"
    return kind, f"read as quantities; if they are {as_codes}, {flag('kind', f'{column.name}=category')}"


def _is_text(column: Column, is_label: bool) -> bool:
    """Whether it holds running text. Names with spaces in them, which recur, are kept whole."""
    are_new = int(np.count_nonzero(column.counts == 1)) > 0.15 * column.total or column.distinct > column.total / 3
    return column.mean_words >= 1.5 and (are_new or (column.called.ends_in(names.TEXTS) and not is_label))


def _guess_whole(column: Column, is_label: bool) -> tuple[Kind, bool]:
    """Whether whole numbers are codes or quantities, and whether that is sure."""
    called, count = column.called, len(column.finite)
    things = names.ITEMS | names.OWNERS | names.BASKETS | names.PASSAGES | names.CODES
    if called.is_id or called.stated_type == "token" or called.ends_in(names.CODES):
        return "category", True
    if called.lists(things) if column.depth else called.stands_for(things):
        return "category", True
    if called.mentions(names.CLOCKS | names.POSITIONS) and not is_label:
        return "numbers", True
    if any(re.fullmatch(r"0\d+", value) for value in column.values):
        return "category", True
    if count <= 2:
        return "category" if is_label or column.depth else "numbers", True
    if called.mentions(names.QUANTITIES) or called.stated_type == "float" or column.finite.min() < -1:
        return "numbers", not (is_label and count <= 10)
    are_tokens = column.depth > 0 and (column.separator or np.ptp(np.diff(column.cells.offsets[-1])) > 0)
    if are_tokens or _have_unrelated_counts(column) or (is_label and count <= _MOST_CLASSES):
        return "category", False
    are_consecutive = count <= column.total / 5 and bool(np.ptp(column.finite) <= 1.2 * count)
    return "numbers", not (is_label or are_consecutive)


def _have_unrelated_counts(column: Column) -> bool:
    """Whether how common a number is says nothing of its neighbours, as with codes. Quantities vary smoothly."""
    assert column.numbers is not None
    counts = column.counts[np.argsort(column.numbers)[: len(column.finite)]]
    if len(counts) < 12 or counts.var() < 5 * counts.mean() or np.ptp(column.finite) > 3 * len(counts):
        return False
    logs = np.log(counts)
    return bool(np.mean(np.diff(logs) ** 2) > 1.4 * logs.var())


def _guess_set(column: Column, columns: Sequence[Column], choices: Choices) -> None:
    """Take a column's innermost lists for sets if they have no repeats, and may well have no order."""
    has_partner = any(other.shape == column.shape for other in columns if other is not column)
    is_next_basket = choices.next_step and column.name in choices.labels and column.depth > 1
    may_be_set = is_next_basket or (not has_partner and (column.separator or column.depth > 1))
    if may_be_set and seldom_repeats(innermost_lists(column), column.codes):
        column.is_set = True
        if column.name not in choices.labels or choices.next_step:
            column.doubt = f"read as sets; if their order matters, {flag('kind', f'{column.name}=sequence')}"


def parameter_of(values: Column, columns: Sequence[Column]) -> Column | None:
    """The column that says what each of some numbers measures, where a table has one measurement in a row."""
    others = [each for each in columns if each.is_attribute == values.is_attribute and each.shape == values.shape]
    quantities = [each for each in others if each.kind == "numbers" and not is_clock(each)]
    if values not in quantities or not (len(quantities) == 1 or values.called.ends_in(names.MEASUREMENTS)):
        return None
    known = np.flatnonzero(~np.isnan(values.magnitudes))[:200_000]
    ranks, codes = ranks_of(values.magnitudes[known]), values.codes[known]
    shares = {
        each: variance_explained(each.codes[known], ranks)
        for each in others
        if each.kind == "category"
        and 1 < each.distinct <= min(_MOST_PARAMETERS, each.total / 20)
        # A parameter's values vary. A product has one price, which is no measurement of it.
        and count_distinct(combined(each.codes[known], codes)) > 3 * each.distinct
    }
    best = max(shares, key=shares.__getitem__, default=None)
    return best if best and shares[best] > 0.6 else None
