"""Encoding the records of a stream, where each call's samples go on from those of the call before."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError, SampleError
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.encoding import Encoding
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.format import Format
from rgm.readers.records import Encoded
from rgm.readers.rows import shown
from rgm.readers.time_features import first_times, time_since

KeptTimes = dict[tuple[str, int], Array]  # by field and sample: the latest time, or for an elapsed one the first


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
            else _ContinuingEncoder(each, self.format, self._kept_times, is_first=before is None)
            for name, each in encoding._encoders.items()
        }

    def encode_with_ids(self, records: Sequence[Any], targets: bool | None) -> Encoded:
        if self.format.window is not None or self.format.cutoff:
            key = "cutoff" if self.format.cutoff else "window"
            raise ConfigError(f"data with a {key} cannot stream, as later rows change its earlier steps. Use predict.")
        encoded = super().encode_with_ids(records, targets)
        if self.format.group_by and encoded.ids:
            if self._ids and self._ids != encoded.ids:
                raise DataError(f"this stream follows the samples {shown(self._ids)}, not {shown(encoded.ids)}")
            self._ids = encoded.ids
        return encoded


class _ContinuingEncoder(FieldEncoder):
    """A field's encoder that gives the start mark once, and measures durations from `kept_times`, which it updates."""

    def __init__(self, encoder: FieldEncoder, format: Format, kept_times: KeptTimes, is_first: bool) -> None:
        super().__init__(encoder.field, encoder.fit, encoder.group_levels)
        self._kept_times, self._is_first = kept_times, is_first
        self._orders_steps = self.depth == self.group_levels == 1 and self.field.columns == format.order_by[:1]

    def encode(self, columns: Mapping[str, Ragged], ids: Array | None) -> dict[str, Ragged]:
        if self.field.next_step:
            raise self.field.refusal("it holds the next step's value, which a stream does not have yet")
        return super().encode(columns, ids)

    def numbers(self, columns: Mapping[str, Ragged], ids: Array | None) -> tuple[Ragged, Array | None]:
        rows, categories = super().numbers(columns, ids)
        if self.field.elapsed:
            origins = first_times(columns[self.field.name])
            for sample in np.flatnonzero(~np.isnan(origins[:, 0])).tolist():
                origins[sample] = self._kept_times.setdefault((self.field.name, sample), origins[sample])
            rows.array[:, 0] = time_since(origins, columns[self.field.name])
        if "gap" in self.fit.features:
            name, gaps = self.field.name, rows.array[:, self.fit.features.index("gap")]
            times, starts = columns[name].array, columns[name].row_offsets()
            for sample in np.flatnonzero(np.diff(starts)).tolist():
                if (last := self._kept_times.get((name, sample))) is not None:
                    gaps[starts[sample]] = gap = (times[starts[sample]] - last).sum()
                    if gap < 0 and self._orders_steps:
                        raise SampleError(sample, f"field '{name}' is earlier than in a step that was fed before")
                self._kept_times[name, sample] = times[starts[sample + 1] - 1]
        return rows, categories

    def marked(self, value: Ragged) -> Ragged:
        if self.depth > 1:  # then the marks lie within a step
            return super().marked(value)
        if self.field.marks != "start":
            raise self.field.refusal("it ends each sample with a mark, and a stream has no end. Use marks = 'start'.")
        return super().marked(value) if self._is_first else value
