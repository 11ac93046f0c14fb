"""The readers' scaling and features of times, in ONNX's operators. As in the readers, all is float64."""

from collections.abc import Sequence

import numpy as np

from rgm.ragged.nested import LARGEST
from rgm.ragged.value import Array
from rgm.readers.fitted_state import TimeFeature
from rgm.readers.scaling import Scaler, logged_columns
from rgm.readers.times import DAY
from rgm.tracing.nested import Nested, kept, lengths_of, owners, positions
from rgm.tracing.tensors import Tensor, call, concatenate, constant, is_nan, where


def scaled(scaler: Scaler, rows: Tensor, categories: Tensor | None) -> Tensor:
    """A field's float32 input from raw rows, in which NaN is a blank, and the category of each if it has `scale_by`."""
    is_blank, chosen = is_nan(rows), constant([0]) if categories is None else categories
    rows = where(is_blank, constant(0.0), rows)
    if scaler.field.scale == "quantile":
        rows = _interpolated(rows, scaler.knots, chosen[:, None] * scaler.width + np.arange(scaler.width))
    else:
        rows = _in_logged_columns(scaler, rows, call("Log", call("Abs", rows) + 1))
        rows = (rows - constant(scaler.mean)[chosen]) / constant(scaler.deviation)[chosen]
    rows = where(is_blank, constant(0.0), rows.clip(-LARGEST, LARGEST)).astype(np.float32)
    return concatenate([rows, is_blank.astype(np.float32)], axis=1) if scaler.field.flag_blanks else rows


def unscaled(scaler: Scaler, predicted: Tensor) -> Tensor:
    """A layer's rows on the scale of the field that it predicts, as `FieldEncoder.decode` gives them."""
    field, rows = scaler.field, predicted[:, : scaler.width].astype(np.float64)
    if field.scale == "quantile":
        inverse = [(ranks, values) for values, ranks in scaler.knots]
        rows = _interpolated(rows, inverse, constant(np.arange(scaler.width)))
    else:
        rows = rows * scaler.deviation[0] + scaler.mean[0]
        rows = _in_logged_columns(scaler, rows, call("Exp", call("Abs", rows).clip(high=700)) - 1)
    if field.flag_blanks:
        rows = where(predicted[:, scaler.width :] <= 0.5, rows, np.nan)
    return rows.clip(0) if field.kind == "time" and field.target else rows


def time_features(features: Sequence[TimeFeature], times: Nested, cutoffs: Tensor | None) -> Tensor:
    """The unscaled rows of an input of times, from a vector of them and each sample's cutoff."""
    rows, samples = times.rows, times.sequences(len(times.offsets))
    filled = kept(Nested(rows, (samples,)), ~is_nan(rows))
    firsts = concatenate([filled.rows, [np.nan]])[where(lengths_of(filled.offsets[0]) > 0, filled.offsets[0][:-1], -1)]
    found = {
        "gap": where(positions(samples) > 0, rows - concatenate([[0], rows])[:-1], 0),
        "elapsed": rows - firsts[owners(samples)],
    }
    if cutoffs is not None:
        found["until"] = cutoffs[owners(samples)] - rows
    whole = call("Floor", rows)
    days = call("Floor", whole / DAY)
    weekdays = days + 3 - call("Floor", (days + 3) / 7) * 7  # 1970 began on a Thursday
    for name, turns in (("hour", (whole - days * DAY) / DAY), ("weekday", weekdays / 7)):
        angles = (turns * (2 * np.pi)).astype(np.float32)
        found |= {f"{name}_{wave.lower()}": call(wave, angles).astype(np.float64) for wave in ("Sin", "Cos")}
    return concatenate([found[name][:, None] for name in features], axis=1)


def _in_logged_columns(scaler: Scaler, rows: Tensor, sizes: Tensor) -> Tensor:
    """`rows`, but in the columns that are scaled as logarithms, `sizes` with their signs."""
    logged = logged_columns(scaler.field, scaler.fit)
    return where(constant(logged), where(rows < 0, -sizes, sizes), rows) if logged.any() else rows


def _interpolated(x: Tensor, curves: Sequence[tuple[Array, Array]], chosen: Tensor) -> Tensor:
    """`np.interp` of each element, on the curve that `chosen` gives for it, by a binary search among the knots."""
    rounds = max(len(xs) for xs, _ in curves).bit_length()
    table = np.full((3, len(curves), 2**rounds), np.inf)
    for number, (xs, ys) in enumerate(curves):
        table[:, number, : len(xs)] = xs, ys, np.append(np.diff(ys) / np.diff(xs), 0)
    knots, heights, slopes = map(constant, table.reshape(3, -1))
    place = chosen * 2**rounds
    x = where(x < knots[place], knots[place], x.clip(high=np.finfo(np.float64).max / 2))
    for step in 2 ** np.arange(rounds)[::-1]:
        place = where(x >= knots[place + step], place + step, place)
    return heights[place] + slopes[place] * (x - knots[place])
