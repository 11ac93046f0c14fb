"""A rank's share: of a batch, and of its host's cores and memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rgm.distributed.ranks import Ranks
from rgm.distributed.sums import add_parts
from rgm.ragged.value import Array
from rgm.readers.source import Batch
from rgm.runtime import feed
from rgm.runtime.parameters import Parameters
from rgm.runtime.resources import SMALLEST_DEFAULT, default_budget, usable_cores
from rgm.runtime.results import Result, combine, in_sample_order
from rgm.runtime.threads import run_jobs


@dataclass
class Share:
    """Every rank divides a batch in the same way, into parts of about equally many tokens. A part may be empty."""

    ranks: Ranks
    whole: Batch
    first: int = 0  # the number of the batch's first sample

    @cached_property
    def parts(self) -> list[Array]:
        if self.ranks.size == 1:
            return [np.arange(len(self.whole))]
        return feed.divide(feed.token_counts(self.whole.fields, len(self.whole)), self.ranks.size)

    @property
    def places(self) -> Array:
        """Of this rank's samples in the whole batch."""
        return self.parts[self.ranks.rank]

    @property
    def numbers(self) -> Array:
        """What the samples' random draws depend on."""
        return self.first + self.places

    @property
    def ids(self) -> list[Any]:
        """The samples' own names, or else their numbers."""
        ids = self.whole.ids
        return list(self.numbers.tolist()) if ids is None else [ids[place] for place in self.places.tolist()]

    @cached_property
    def batch(self) -> Batch:
        whole, places = self.whole, self.places
        if self.ranks.size == 1:
            return whole
        fields = {name: value.take(places) for name, value in whole.fields.items()}
        return Batch(fields, lambda sample: whole.origin(int(places[sample])))

    def whole_result(self, result: Result) -> Result | None:
        """On the first rank, the result that one process would have had."""
        if not (results := self.ranks.gather(result)):
            return None
        parts = [part for part in self.parts if len(part)]
        results = [each for each, part in zip(results, self.parts, strict=True) if len(part)]
        return combine(results, lambda values: in_sample_order(values, parts))

    def in_order(self, items: Sequence[Any]) -> list[Any]:
        """On the first rank, an item for each sample of the whole batch, from each rank's for its own."""
        gathered = [item for part in self.ranks.gather(items) for item in part]
        return [gathered[place] for place in np.argsort(np.concatenate(self.parts))] if gathered else []


def resources(ranks: Ranks, parameters: Parameters) -> tuple[int, int]:
    """The threads and the memory budget that a rank takes by default. The weakest sets the pace, so all take as it."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    host = os.uname().nodename
    rivals = sum(their_host == host and bool(cores & theirs) for their_host, theirs in ranks.share((host, cores)))
    threads = int(min(ranks.figures(max(usable_cores() // rivals, 1))[0]))
    budget = default_budget(parameters.flat.nbytes * ranks.host_size, threads) // ranks.host_size
    return threads, max(int(min(ranks.figures(budget)[0])), SMALLEST_DEFAULT)


def load_kernels(ranks: Ranks) -> None:
    """On a cold cache, one rank of each host compiles while the others wait."""
    if ranks.host_rank == 0:
        _ = run_jobs.address, add_parts.address  # a miss compiles every kernel that the cache lacks
    ranks.meet()
