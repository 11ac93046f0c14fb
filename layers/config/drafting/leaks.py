"""Finding columns that give the label away: wholly, nearly, or by what their names say."""

from collections.abc import Sequence

import numpy as np

from rgm.layers.config.drafting import names
from rgm.layers.config.drafting.choices import Choices, Remarks, flag
from rgm.layers.config.drafting.columns import Column
from rgm.layers.config.drafting.dependence import count_distinct, determines, ranks_of, variance_explained
from rgm.layers.config.drafting.structure import Structure
from rgm.ragged.value import Array

_LEAKING_SHARE = 0.8  # of the label's variance, from which a column that explains it is warned of
_BINS = 32
_FEWEST_LABELS = 30
_MOST_CLASSES = 10  # the commonest, which stand for all


def gives_away(column: Column, label: Column, inputs: Sequence[Column], structure: Structure) -> bool:
    """Whether a column is the label in another spelling, or in a finer or a coarser one."""
    if not _lines_up(column, label) or column.kind == "text" or len(inputs) == 1:
        return False
    if min(len(column.finite), len(label.finite)) > 2 and "numbers" in (column.kind, label.kind):
        pairs = np.array([column.magnitudes, label.magnitudes])
        pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        if pairs.size and pairs.std(axis=1).all() and abs(np.corrcoef(pairs)[0, 1]) > 0.9999:
            return True
    has_richer_inputs = any(each.kind == "text" or each.depth - each.is_set > column.depth for each in inputs)
    finer = _follows(label, column, structure)
    coarser = _follows(column, label, structure) and (finer or label.kind == "category")
    return (finer and coarser) or ((finer or coarser) and (has_richer_inputs or _is_per_sample(column, structure)))


def _lines_up(column: Column, label: Column) -> bool:
    """Whether a column has one value for each of the label's."""
    return column.is_attribute == label.is_attribute and column.shape == label.shape


def _is_per_sample(column: Column, structure: Structure) -> bool:
    return bool(structure.keys) and not column.depth and structure.depth_of(column, blanks_aside=True) == 0


def _follows(effect: Column, cause: Column, structure: Structure) -> bool:
    """Whether `cause` determines `effect`, and has too few values to do so by chance."""
    depth = structure.depth_of(cause, blanks_aside=True)
    is_per_row = cause.is_attribute or depth >= len(structure.keys)
    occasions = cause.total if is_per_row else count_distinct(structure.keys[depth])
    known = effect.codes > 0
    is_telling = effect.distinct > 1 and cause.distinct <= occasions / 3
    return is_telling and determines(cause.codes[known], effect.codes[known])


def warn_of_leaks(
    inputs: Sequence[Column],
    label: Column,
    columns: Sequence[Column],
    structure: Structure,
    choices: Choices,
    remarks: Remarks,
) -> None:
    """Warn of each input that nearly gives the label by itself, or whose name says that it comes from the future."""
    aligned = _AlignedLabel(label, columns, structure)
    for column in inputs:
        remedy = f"If it is not known when '{label.name}' is predicted, leave it out with {flag('drop', column.name)}."
        shares = {} if choices.next_step else aligned.shares(column)  # then this step's label is no secret
        how, share = max(shares.items(), key=lambda item: item[1], default=("", 0.0))
        if share >= _LEAKING_SHARE:
            found = f"{how}'{column.name}' nearly gives the label by itself: it explains {share:.0%} of its variance."
            remarks.warn(f"{found[0].upper()}{found[1:]} {remedy}")
        elif column.called.is_of_future:
            remarks.warn(f"By its name, '{column.name}' tells of the future. {remedy}")


class _AlignedLabel:
    """A label's known values, to compare columns with. One that is constant within samples is taken once for each."""

    def __init__(self, label: Column, columns: Sequence[Column], structure: Structure) -> None:
        self.label, self.structure = label, structure
        self.owners: Array | None = None  # of each row of events, the index of its sample's label, or -1
        self.rows = np.flatnonzero(label.codes if not label.has_magnitudes else ~np.isnan(label.magnitudes))
        if label.is_attribute and not label.depth and not structure.format.cutoff:
            events = structure.groups[0]
            ids = next(each for each in columns if each.is_attribute and each.name == events.name)
            places = {ids.values[code]: place for place, code in enumerate(ids.codes[self.rows].tolist())}
            self.owners = np.array([places.get(value, -1) for value in events.values])[events.codes]
        elif not label.is_attribute and _is_per_sample(label, structure):
            samples, firsts = np.unique(structure.keys[0][self.rows], return_index=True)
            self.rows, owners = self.rows[firsts], np.full(structure.keys[0].max() + 1, -1)
            owners[samples] = np.arange(len(samples))
            self.owners = owners[structure.keys[0]]

    def shares(self, column: Column) -> dict[str, float]:
        """The share of the label's variance that a column explains, keyed by a phrase for how it is read."""
        if len(self.rows) < _FEWEST_LABELS or column.kind == "text" or column.called.ends_in(names.WORDS):
            return {}
        if self.owners is None or column.is_attribute or _is_per_sample(column, self.structure):
            return {"": self._explained(_binned(column, self.rows))} if _lines_up(column, self.label) else {}
        if column.depth:
            return {}
        order = np.lexsort([each.magnitudes for each in reversed(self.structure.order)] or [self.owners])
        order = order[self.owners[order] >= 0]
        lasts = np.full(len(self.rows), -1)
        lasts[self.owners[order]] = order
        shares = {"the last ": self._explained(_binned(column, lasts[lasts >= 0]), lasts >= 0)}
        if column.kind == "category" and column.distinct <= 200:
            has = np.zeros((len(column.values), len(self.rows)), int)
            has[column.codes[order], self.owners[order]] = 1
            for value, key in zip(column.values[1:], has[1:], strict=True):
                shares[f"whether a sample has {value!r} in "] = self._explained(key[lasts >= 0], lasts >= 0)
        return shares

    def _explained(self, key: Array, chosen: Array | slice = slice(None)) -> float:
        label, rows = self.label, self.rows[chosen]
        if label.kind != "category" and label.has_magnitudes:
            return variance_explained(key, ranks_of(label.magnitudes[rows]))
        members = [(label.codes[rows] == code).astype(float) for code in np.argsort(-label.counts)[:_MOST_CLASSES]]
        weights = [each.var() for each in members] if len(rows) else [0.0]
        if not any(weights):
            return 0.0
        return float(np.average([variance_explained(key, each) for each in members], weights=weights))


def _binned(column: Column, rows: Array) -> Array:
    """A key for some rows of a column: its categories, or ranges of its numbers. Blanks have one of their own."""
    if column.kind == "category" or not column.has_magnitudes:
        return np.asarray(column.codes[rows])
    bins = min(_BINS, len(rows) // 5)
    return np.asarray(np.nan_to_num(ranks_of(column.magnitudes[rows]) * bins + 1).astype(int))
