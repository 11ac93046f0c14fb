"""What a model is told of a time: the gap since the step before, the time until the cutoff, hour and weekday."""

from collections.abc import Sequence

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.field import Field
from rgm.readers.fitted_state import TimeFeature
from rgm.readers.times import DAY

DURATIONS = ("gap", "until")  # which are scaled as logarithms; sines and cosines are left as they are


def choose_features(field: Field, is_sequence: bool, is_dated: bool, has_cutoff: bool) -> tuple[TimeFeature, ...]:
    """All the features that mean something for a field. A target has only the gap."""
    if field.elapsed:
        if not is_sequence:
            raise field.refusal("elapsed needs a sequence of times, and this is one for each sample")
        return ("elapsed",)
    features: list[TimeFeature] = ["gap"] if is_sequence or field.target else []
    if has_cutoff and not field.target:
        features.append("until")
    if is_dated and not field.target:
        features += ["hour_sin", "hour_cos", "weekday_sin", "weekday_cos"]
    if not features:
        raise field.refusal("one number for each sample has no gap, and no hour. Set kind = 'numbers'.")
    return tuple(features)


def time_features(field: Field, features: Sequence[TimeFeature], times: Ragged, cutoffs: Ragged | None) -> Ragged:
    """The features of some instants, as float64 rows with NaN for a blank.

    A sample's first gap is 0, or blank in a target, since no step came before to predict it.
    """
    starts, (whole, remainder) = times.row_offsets(), times.array.T
    found: dict[str, Array] = {}
    if "gap" in features:
        found["gap"] = np.diff(whole, prepend=0) + np.diff(remainder, prepend=0)
        found["gap"][starts[starts < len(whole)]] = np.nan if field.target else 0
    if "until" in features and cutoffs is not None:
        found["until"] = (np.repeat(cutoffs.array, np.diff(starts), axis=0) - times.array).sum(axis=1)
    if "elapsed" in features:
        found["elapsed"] = time_since(first_times(times), times)
    if "hour_sin" in features:
        days, seconds = np.divmod(whole, DAY)
        for name, turns in (("hour", seconds / DAY), ("weekday", (days + 3) % 7 / 7)):  # 1970 began on a Thursday
            angles = (2 * np.pi * turns).astype(np.float32)
            found[f"{name}_sin"], found[f"{name}_cos"] = np.sin(angles), np.cos(angles)
    if lacking := [name for name in features if name not in found]:
        raise field.refusal(f"its feature '{lacking[0]}' needs the format's cutoff, as in training")
    return Ragged.trusted(np.column_stack([found[name] for name in features]).astype(float), times.offsets)


def first_times(times: Ragged) -> Array:
    """Each sample's first time that is not blank, [n_samples, 2], or NaN where it has none."""
    starts, filled = times.row_offsets(), np.flatnonzero(~np.isnan(times.array[:, 0]))
    places = np.searchsorted(filled, starts)
    firsts, has_any = np.full((len(starts) - 1, 2), np.nan), np.diff(places) > 0
    firsts[has_any] = times.array[filled[places[:-1][has_any]]]
    return firsts


def time_since(origins: Array, times: Ragged) -> Array:
    """How long after its sample's origin each time is."""
    return np.asarray((times.array - np.repeat(origins, np.diff(times.row_offsets()), axis=0)).sum(axis=1))
