"""What a model is told of a time: the gap since the step before, the time until the cutoff, hour and weekday."""

from collections.abc import Sequence

import numpy as np

from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.field import Field
from rgm.readers.fit import TimeFeature
from rgm.readers.times import DAY

DURATIONS = ("gap", "until")  # which are scaled as logarithms; the other features are left as they are


def choose_features(field: Field, is_sequence: bool, is_dated: bool, has_cutoff: bool) -> tuple[TimeFeature, ...]:
    """All the features that mean something for a field. A target has only the gap."""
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
    if "hour_sin" in features:
        days, seconds = np.divmod(whole, DAY)
        for name, turns in (("hour", seconds / DAY), ("weekday", (days + 3) % 7 / 7)):  # 1970 began on a Thursday
            angles = (2 * np.pi * turns).astype(np.float32)
            found[f"{name}_sin"], found[f"{name}_cos"] = np.sin(angles), np.cos(angles)
    if lacking := [name for name in features if name not in found]:
        raise field.refusal(f"its feature '{lacking[0]}' needs the format's cutoff, as in training")
    return Ragged.trusted(np.column_stack([found[name] for name in features]).astype(float), times.offsets)
