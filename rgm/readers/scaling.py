"""Scaling numbers: to mean 0 and deviation 1, after a logarithm, or by rank; over all rows, or within categories."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from rgm.ragged.value import Array, offsets_of
from rgm.readers.field import Field
from rgm.readers.fitted_state import Fit
from rgm.readers.time_features import DURATIONS

QUANTILES = 101  # that are kept of each column

# Gives the training rows afresh, in blocks, with the category of each: 0 for none, and else 1 + its index.
TrainingRows = Callable[[], Iterator[tuple[Array, Array | None]]]


class Scaler:
    """Applies and undoes a field's fitted scaling. A category that training never saw takes the scale of all rows."""

    def __init__(self, field: Field, fit: Fit) -> None:
        self.field, self.fit, self.width = field, fit, fit.width(field)
        self.mean, self.deviation = (np.reshape(each, (-1, self.width)) for each in (fit.mean, fit.deviation))

    def apply(self, rows: Array, categories: Array | None) -> Array:
        """The scaled rows, in which a blank stays NaN."""
        if self.field.scale == "quantile":
            return self._ranks(rows, categories)
        chosen = 0 if categories is None else categories
        with np.errstate(over="ignore"):
            return np.asarray((_logarithms(rows, self.field, self.fit) - self.mean[chosen]) / self.deviation[chosen])

    def undo(self, rows: Array) -> Array:
        """The numbers on the file's own scale, for a field that is not scaled within categories."""
        if self.field.scale == "quantile":
            knots = self.knots[: self.width]
            return np.column_stack([np.interp(x, ranks, at) for x, (at, ranks) in zip(rows.T, knots, strict=True)])
        numbers = rows * self.deviation[0] + self.mean[0]
        logged = logged_columns(self.field, self.fit)
        numbers[:, logged] = np.sign(numbers[:, logged]) * np.expm1(np.abs(numbers[:, logged]).clip(max=700))
        return np.asarray(numbers)

    @cached_property
    def knots(self) -> list[tuple[Array, Array]]:
        """For each scale, its distinct quantiles and the normal scores of their ranks. Ties take the middle rank."""
        knots = []
        for quantiles in self.fit.quantiles:
            values, firsts, counts = np.unique(quantiles, return_index=True, return_counts=True)
            knots.append((values, np.array([*map(NormalDist().inv_cdf, (firsts + counts / 2) / len(quantiles))])))
        return knots

    def _ranks(self, rows: Array, categories: Array | None) -> Array:
        ranks = np.empty_like(rows)
        for category, chosen in _by_category(categories):
            for column in range(self.width):
                ranks[chosen, column] = np.interp(rows[chosen, column], *self.knots[category * self.width + column])
        return np.where(np.isnan(rows), np.nan, ranks)


def scaled_zero_gap(field: Field, fit: Fit) -> float:
    """What the first column of a field of gaps in time holds where no time has passed."""
    if not ("gap" in fit.features or (field.kind == "numbers" and len(field.columns) == 1)):
        raise field.refusal("gaps are a sequence of times, or one column of numbers")
    if field.scale == "quantile" or field.scale_by:
        raise field.refusal("gaps need one scale for all rows: 'standard', 'log' or 'none'")
    return -fit.mean[0] / fit.deviation[0]


def fit_scaling(field: Field, fit: Fit, training: TrainingRows) -> Fit:
    """The fit with its scales, from the training values that are not blank. It already has its categories."""
    shape = 1 + len(fit.categories), fit.width(field)
    mean, deviation = np.zeros(shape), np.ones(shape)
    if field.scale == "quantile":
        by_column = [_quantiles(training, column, shape[0]) for column in range(shape[1])]
        fit = replace(fit, quantiles=tuple(each for category in zip(*by_column, strict=True) for each in category))
    elif field.scale != "none":
        mean, deviation = _moments(lambda: ((_logarithms(x, field, fit), of) for x, of in training()), shape)
    if field.kind == "time":
        unscaled = ~np.isin(fit.features, (*DURATIONS, "elapsed"))
        mean[:, unscaled], deviation[:, unscaled] = 0, 1
    return replace(fit, mean=tuple(mean.ravel().tolist()), deviation=tuple(deviation.ravel().tolist()))


def logged_columns(field: Field, fit: Fit) -> Array:
    """A mask of the columns that are scaled after a logarithm, [width]."""
    return np.isin(fit.features, DURATIONS) if fit.features else np.full(fit.width(field), field.scale == "log")


def _logarithms(rows: Array, field: Field, fit: Fit) -> Array:
    """sign(x) log(1 + |x|), which takes 0 and negative numbers too, in the columns that are scaled that way."""
    if field.scale != "log" and field.kind != "time":
        return rows
    rows, logged = rows.copy(), logged_columns(field, fit)
    rows[:, logged] = np.sign(rows[:, logged]) * np.log1p(np.abs(rows[:, logged]))
    return rows


def _moments(training: TrainingRows, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Means and deviations of all rows, and then of each category. One with too few values takes those of all."""
    count, total, squares = np.zeros((3, *shape))
    for rows, categories in training():
        count += _sums(~np.isnan(rows), categories, shape)
        total += _sums(rows, categories, shape)
    mean = total / np.maximum(count, 1)
    for rows, categories in training():
        squares[0] += np.nansum((rows - mean[0]) ** 2, axis=0)
        if categories is not None:
            squares[1:] += _sums((rows - mean[categories]) ** 2, categories, shape)[1:]
    deviation = np.sqrt(squares / np.maximum(count, 1))
    is_constant = deviation <= 1e-10 * np.abs(mean)  # but for rounding
    deviation[0, is_constant[0]] = 1
    return np.where(count > 0, mean, mean[0]), np.where(is_constant, deviation[0], deviation)


def _sums(rows: Array, categories: Array | None, shape: tuple[int, int]) -> Array:
    sums = np.zeros(shape)
    if categories is not None:
        sums[:] = np.column_stack([np.bincount(categories, np.nan_to_num(column), shape[0]) for column in rows.T])
    sums[0] = np.nansum(rows, axis=0)
    return sums


def _quantiles(training: TrainingRows, column: int, count: int) -> list[tuple[float, ...]]:
    """The exact quantiles of one column: over all rows, and then within each category. Its values are held once."""

    def filled() -> Iterator[tuple[Array, Array]]:
        for rows, categories in training():
            kept = ~np.isnan(rows[:, column])
            yield rows[kept, column], np.zeros(kept.sum(), int) if categories is None else categories[kept]

    starts = offsets_of(sum((np.bincount(categories, minlength=count) for _, categories in filled()), np.zeros(count)))
    held, free = np.empty(starts[-1]), starts.copy()
    for values, categories in filled():
        for category, chosen in _by_category(categories):
            part = values[chosen]
            held[free[category] : free[category] + len(part)] = part
            free[category] += len(part)
    within = [_spaced(held[start:stop]) for start, stop in pairwise(starts[1:].tolist())]
    overall = _spaced(held) or (0.0,)
    return [overall, *(each or overall for each in within)]


def _spaced(values: Array) -> tuple[float, ...]:
    """Evenly spaced quantiles of some values, which are sorted in place."""
    values.sort()
    return tuple(values[np.linspace(0, len(values) - 1, min(len(values), QUANTILES)).round().astype(int)].tolist())


def _by_category(categories: Array | None) -> Iterator[tuple[int, Array | slice]]:
    """Each category that occurs, with the positions of its rows."""
    if categories is None:
        yield 0, slice(None)
        return
    order, counts = np.argsort(categories), np.bincount(categories)
    starts = offsets_of(counts)
    for category in np.flatnonzero(counts).tolist():
        yield category, order[starts[category] : starts[category + 1]]
