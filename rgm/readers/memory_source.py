"""`Samples`: the source of batches for samples that are already encoded and in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from rgm.ragged import InputType, Ragged
from rgm.ragged.value import Array
from rgm.readers.batching import batch_bounds, shuffling_generator, token_counts
from rgm.readers.source import Batch, Batching


@dataclass(frozen=True, eq=False)
class Samples:
    """A `Source` over samples in memory. Its batches share the samples' rows, unless shuffling must gather them.

    Args:
        input_types: The type of each field.
        fields: The checked values by field, all with the same number of samples.
        shuffle: Whether each pass has a random order of its own.
        ids: The samples' own names, if they have any.
        labels: Each target's labels as the data has them, if readers encoded it.
    """

    input_types: Mapping[str, InputType]
    fields: Mapping[str, Ragged]
    shuffle: bool = False
    ids: Sequence[Any] | None = None
    labels: Mapping[str, Ragged] | None = None

    @property
    def sample_count(self) -> int:
        return len(next(iter(self.fields.values())))

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        order = np.arange(self.sample_count)
        if self.shuffle:
            shuffling_generator(batching, pass_number).shuffle(order)
        for start, stop in pairwise(batch_bounds(token_counts(self.fields)[order], batching).tolist()):
            chosen = order[start:stop]
            if self.shuffle and len(chosen) > 1:
                fields = {name: value.take(chosen) for name, value in self.fields.items()}
            else:  # a sample that is a batch by itself may be very long
                fields = {name: value.slice(chosen[0], chosen[-1] + 1) for name, value in self.fields.items()}
            ids = None if self.ids is None else [self.ids[sample] for sample in chosen.tolist()]
            labels = partial(self._labels_of, chosen) if self.labels else None
            yield Batch(fields, partial(_origin_among, chosen), ids, labels=labels)

    def _labels_of(self, samples: Array, name: str) -> Ragged:
        assert self.labels is not None
        return self.labels[name].take(samples)


def origin(sample: int) -> str:
    """How messages name a sample, counted from 0, that came from no file."""
    return f"sample {sample + 1}"


def _origin_among(samples: Array, position: int) -> str:
    return origin(samples[position])
