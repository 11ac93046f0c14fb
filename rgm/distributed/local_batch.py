"""A rank's part of a batch, and gathering the parts' results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rgm.distributed.communicator import Communicator
from rgm.ragged.value import Array
from rgm.readers.source import Batch
from rgm.runtime import feed
from rgm.runtime.results import Result, combine, in_sample_order


@dataclass
class LocalBatch:
    """One rank's part of a batch. All ranks divide it alike, by tokens, and a part may be empty."""

    ranks: Communicator
    whole: Batch
    first: int = 0  # the number of the batch's first sample

    @cached_property
    def parts(self) -> list[Array]:
        """For each rank, the positions of its samples in the whole batch."""
        if self.ranks.size == 1:
            return [np.arange(len(self.whole))]
        return feed.divide(feed.token_counts(self.whole.fields, len(self.whole)), self.ranks.size)

    @property
    def places(self) -> Array:
        """The positions of this rank's samples in the whole batch."""
        return self.parts[self.ranks.rank]

    @property
    def numbers(self) -> Array | None:
        """The samples' numbers, on which their random draws depend. None where those are their positions."""
        return self.first + self.places if self.first or self.ranks.size > 1 else None

    @property
    def ids(self) -> Sequence[Any]:
        """The samples' own names, or else their numbers."""
        ids = self.whole.names(self.first)
        return ids if self.ranks.size == 1 else [ids[place] for place in self.places.tolist()]

    @cached_property
    def batch(self) -> Batch:
        """This rank's samples."""
        whole, places = self.whole, self.places
        if self.ranks.size == 1:
            return whole
        fields = {name: value.take(places) for name, value in whole.fields.items()}
        whole_labels = whole.labels
        labels = (lambda name: whole_labels(name).take(places)) if whole_labels else None
        return Batch(fields, lambda sample: whole.origin(int(places[sample])), labels=labels)

    def whole_result(self, result: Result) -> Result | None:
        """Gather the ranks' results into the one that a single process would have had. None on all but the first."""
        if not (results := self.ranks.gather(result)):
            return None
        parts = [part for part in self.parts if len(part)]
        results = [each for each, part in zip(results, self.parts, strict=True) if len(part)]
        return combine(results, lambda values: in_sample_order(values, parts))

    def in_order(self, items: list[Any]) -> list[Any]:
        """Gather an item for each sample, in the order of the whole batch. Empty on all ranks but the first."""
        if self.ranks.size == 1:
            return items
        gathered = [item for part in self.ranks.gather(items) for item in part]
        return [gathered[place] for place in np.argsort(np.concatenate(self.parts))] if gathered else []
