"""Costs and evaluators, added up over batches."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from rgm import schema
from rgm.distributed.communicator import Communicator
from rgm.distributed.local_batch import LocalBatch
from rgm.metrics import Scores
from rgm.metrics.reports import Report
from rgm.runtime.results import Result
from rgm.spec.job import Job
from rgm.spec.settings import check_counters, check_number


class Tally:
    """The running totals of some batches: their samples, cost, time and scores.

    Among several ranks, each has all the counts and costs, but only its own scores until `gather_scores`.
    """

    def __init__(self, job: Job, *, training: bool) -> None:
        self._new_scores = partial(Scores, job.evaluators, job.graph, training=training, names=job.names)
        self.scores = self._new_scores()
        self.clear()

    def add(self, samples: int, scored: LocalBatch | None, result: Result) -> None:
        """Count a batch of this many samples, and score the part that `result` is for, if any."""
        self.batches += 1
        self.samples += samples
        self.cost += result.cost
        if scored and scored.batch:
            self.scores.add(scored.batch, result)

    def gather_scores(self, ranks: Communicator) -> None:
        """Move all ranks' scores to the first."""
        for state in ranks.gather(None if ranks.is_first else self.scores.state())[1:]:
            theirs = self._new_scores()
            theirs.restore(state or ())
            self.scores.merge(theirs)
        if not ranks.is_first:
            self.scores.clear()

    def absorb(self, other: Tally) -> None:
        """Move another's sums into this one."""
        self.batches += other.batches
        self.samples += other.samples
        self.cost += other.cost
        self.seconds += other.seconds
        self.scores.merge(other.scores)
        other.clear()

    def clear(self) -> None:
        self.batches = self.samples = 0
        self.cost = self.seconds = 0.0
        self.scores.clear()

    def report(self, data: str, pass_number: int) -> Report:
        cost, scores = self.cost / max(self.samples, 1), self.scores
        return Report(data, pass_number, self.batches, self.samples, cost, scores.report(), scores.line(), self.seconds)

    def state(self) -> dict[str, Any]:
        sums = {"batches": self.batches, "samples": self.samples, "cost": self.cost, "seconds": self.seconds}
        return {**sums, "scores": self.scores.state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take up a saved `state`. Raises `ConfigError` for a value that cannot be."""
        self.batches, self.samples, self.seconds = state["batches"], state["samples"], state["seconds"]
        check_counters(self, "samples")
        check_counters(self, "batches", at_most=self.samples)
        check_number(self, "seconds")
        self.cost = schema.read(float, state["cost"], "cost")
        self.scores.restore(state["scores"])
