"""Costs and evaluators, added up over batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rgm.machine.results import Result
from rgm.readers.source import Batch
from rgm.training.evaluators import Scores
from rgm.training.job import Job
from rgm.training.reporter import Report


class Tally:
    def __init__(self, job: Job, *, training: bool) -> None:
        self.scores = Scores(job.evaluators, job.graph, training=training)
        self.batches = self.samples = 0
        self.cost = self.seconds = 0.0

    def add(self, batch: Batch, result: Result) -> None:
        self.batches += 1
        self.samples += len(batch)
        self.cost += result.cost
        self.scores.add(batch, result)

    def take(self, other: Tally) -> None:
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
        self.batches, self.samples = int(state["batches"]), int(state["samples"])
        self.cost, self.seconds = float(state["cost"]), float(state["seconds"])
        self.scores.restore(state["scores"])
