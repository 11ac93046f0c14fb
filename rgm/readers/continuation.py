"""Encoding the records of a stream, where each call's samples go on from those of the call before."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError, SampleError
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.readers.encoding import Encoding
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.fitted_state import START
from rgm.readers.format import Format
from rgm.readers.record_encoder import Encoded
from rgm.readers.rows import shown
from rgm.readers.time_features import first_times, time_since

# By field, each sample's latest time, or for an elapsed one its first: [n_samples, 2], and `NO_TIME` until it has one.
KeptTimes = dict[str, Array]
NO_TIME = np.inf  # NaN is a blank, after which a gap is blank too


class Continuation(Encoding):
    """The encoding of one call of a stream. It gives the rows that the whole samples would have at these steps.

    Args:
        encoding: The model's own encoding.
        wanted: The inputs that the stream reads.
        before: That of the last call that succeeded, or None in the first.
    """

    def __init__(self, encoding: Encoding, wanted: Collection[str], before: "Continuation | None") -> None:
        vars(self).update(vars(encoding))
        self._ids: Sequence[Any] | None = before._ids if before else None
        self._kept_times: KeptTimes = dict(before._kept_times) if before else {}
        self._encoders = {
            name: each
            if each.input_types.keys().isdisjoint(wanted)
            else ContinuingEncoder(each, self.format, self._kept_times, is_first=before is None)
            for name, each in encoding._encoders.items()
        }

    def encode_with_ids(self, records: Sequence[Any], targets: bool | None) -> Encoded:
        if self.format.window is not None or self.format.cutoff:
            key = "cutoff" if self.format.cutoff else "window"
            way = "predict" if self.format.cutoff else "Model.live"
            raise ConfigError(f"data with a {key} cannot stream, as later rows change its earlier steps. Use {way}.")
        encoded = super().encode_with_ids(records, targets)
        if self.format.group_by and encoded.ids:
            if self._ids and self._ids != encoded.ids:
                raise DataError(f"this stream follows the samples {shown(self._ids)}, not {shown(encoded.ids)}")
            self._ids = encoded.ids
        return encoded


class ContinuingEncoder(FieldEncoder):
    """A field's encoder for steps that follow earlier ones.

    Args:
        encoder: The model's own encoder.
        format: How the rows make samples.
        kept_times: What durations are measured from. Encoding replaces this field's.
        is_first: Whether these steps start their samples, and so get any start mark: for all, or for each.
    """

    def __init__(self, encoder: FieldEncoder, format: Format, kept_times: KeptTimes, is_first: Array | bool) -> None:
        vars(self).update(vars(encoder))
        self._kept_times, self._is_first = kept_times, is_first
        self._orders_steps = self.depth == self.group_levels == 1 and self.field.columns == format.order_by[:1]

    def encode(self, columns: Mapping[str, Ragged], ids: Array | None) -> dict[str, Ragged]:
        require_continuable(self)
        return super().encode(columns, ids)

    def numbers(self, columns: Mapping[str, Ragged], ids: Array | None) -> tuple[Ragged, Array | None]:
        rows, categories = super().numbers(columns, ids)
        if not has_durations(self):
            return rows, categories
        name, times = self.field.name, columns[self.field.name]
        kept = self._kept_times.get(name)
        if kept is None or len(kept) != len(times):  # the stream goes on to refuse another number of samples
            kept = np.full((len(times), 2), NO_TIME)
        if self.field.elapsed:
            origins = np.where(kept[:, :1] == NO_TIME, first_times(times), kept)
            rows.array[:, 0] = time_since(origins, times)
            self._kept_times[name] = np.where(np.isnan(origins[:, :1]), NO_TIME, origins)
        else:
            self._kept_times[name] = self._mend_gaps(rows.array[:, self.fit.features.index("gap")], times, kept)
        return rows, categories

    def _mend_gaps(self, gaps: Array, times: Ragged, latest: Array) -> Array:
        """Measure each sample's first gap from its `latest` time, and return the latest times after these."""
        starts = times.row_offsets()
        has_rows = np.diff(starts) > 0
        samples = np.flatnonzero(has_rows & (latest[:, 0] != NO_TIME))
        gaps[starts[samples]] = found = (times.array[starts[samples]] - latest[samples]).sum(axis=1)
        if self._orders_steps and len(early := samples[found < 0]):
            raise SampleError(int(early[0]), f"field '{self.field.name}' is earlier than in a step that was fed before")
        after = latest.copy()
        after[has_rows] = times.array[starts[1:][has_rows] - 1]
        return after

    def marked(self, value: Ragged) -> Ragged:
        if self.depth > 1:  # then the marks lie within a step
            return super().marked(value)
        (offsets,), is_first = value.offsets, np.broadcast_to(self._is_first, len(value))
        ids = np.insert(value.array, offsets[:-1][is_first], self.ids[START])
        return Ragged.trusted(ids, [offsets + offsets_of(is_first)])


def has_durations(encoder: FieldEncoder) -> bool:
    """Whether a field's rows depend on the times of earlier steps."""
    return not {"gap", "elapsed"}.isdisjoint(encoder.fit.features)


def require_continuable(encoder: FieldEncoder) -> None:
    """Refuse a field whose rows depend on later steps."""
    field = encoder.field
    if field.next_step:
        raise field.refusal("it holds the next step's value, which a stream does not have yet")
    if encoder.depth == 1 and field.marks not in (None, "start"):
        raise field.refusal("it ends each sample with a mark, and a stream has no end. Use marks = 'start'.")
