"""What a trainer tells the world. It never prints; remarks in words go to the `rgm` logger."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rgm.ragged import Ragged
from rgm.readers.source import Batch
from rgm.runtime.profile import Timing


@dataclass(frozen=True)
class Report:
    """Scores over some batches."""

    data: str  # train, dev or test
    pass_number: int
    batches: int
    samples: int
    cost: float  # the mean per sample
    evaluators: Mapping[str, float]
    line: str  # the evaluators as the original's log has them after `Eval: `
    seconds: float
    model: Path | None = None  # the checkpoint that a test job read
    peak_memory: int = 0  # after a whole pass: the most bytes that a batch took
    memory_budget: int = 0


class ParameterStatistics(NamedTuple):
    """Of absolute values."""

    name: str
    mean_value: float
    max_value: float
    mean_gradient: float
    max_gradient: float


class GradientCheck(NamedTuple):
    """The cost's slope along a random direction in one parameter."""

    name: str
    analytic: float  # from the machine's gradient
    numeric: float  # from differences of the float64 reference
    error: float  # relative
    passed: bool


class Reporter:
    """Hears everything and does nothing. Override what you want to show."""

    def started(self, data: str, pass_number: int, sample_count: int | None) -> None:
        """A pass over the train, dev or test data begins. A test may fall within a training pass."""

    def advanced(self, data: str, samples: int, cost: float) -> None:
        """After every batch, so keep it quick: the samples so far in this pass, and their mean cost."""

    def logged(self, so_far: Report, recent: Report) -> None:
        """Every `log_period` training batches: this pass, and the batches since the last call."""

    def finished(self, report: Report) -> None:
        """A pass over the train, dev or test data is over."""

    def saved(self, folder: Path) -> None:
        """A checkpoint is whole."""

    def printed(self, batch: Batch, values: Mapping[str, Ragged], gradients: Mapping[str, Ragged | None]) -> None:
        """After every batch, if any layers are to be printed. None is a gradient that does not reach its layer."""

    def measured(self, statistics: Sequence[ParameterStatistics]) -> None:
        """Every `show_parameter_stats_period` batches."""

    def profiled(self, timings: Sequence[Timing]) -> None:
        """At the end of a job with `profile`: where the time went, longest first."""
