"""Where a run stands, and which of its passes was best on the dev data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rgm.errors import ConfigError, suggest
from rgm.metrics import Scores
from rgm.metrics.reports import Report
from rgm.spec.job import Job
from rgm.spec.settings import check_counters


class Monitor:
    """The score on the dev data that chooses the best pass: the cost, or a figure that an evaluator reports."""

    def __init__(self, job: Job) -> None:
        self.name, figures = job.settings.monitor, Scores(job.evaluators, job.graph).figures()
        known = ["cost", *figures]
        if self.name == "auto":
            self.name = next((name for name in ("recall@10", "accuracy") if name in figures), "cost")
        if self.name not in known:
            raise ConfigError(f"there is no score '{self.name}' to monitor. {suggest(self.name, known)}")
        if job.dev is None and (job.settings.early_stopping or job.settings.monitor not in ("cost", "auto")):
            setting = "early_stopping" if job.settings.early_stopping else "monitor"
            raise ConfigError(f"{setting} needs dev data. Give --dev_data, or hold out a fraction in the config.")
        self._is_loss = self.name == "cost" or figures[self.name].is_loss

    def loss(self, dev: Report) -> float:
        """The score, signed so that lower is better."""
        score = dev.cost if self.name == "cost" else dev.evaluators[self.name]
        return score if self._is_loss else -score


@dataclass
class RunState:
    """The counters of a run, which a checkpoint stores."""

    pass_number: int = 0  # the pass that is under way, or is next
    first_pass: int = 0  # where the schedule began
    samples: int = 0  # over all passes
    best_pass: int | None = None
    best_loss: float = math.inf
    patient_since: int = 0  # the last pass before the dev data changed
    fingerprints: Mapping[str, Any] = field(default_factory=dict)  # of the 'train' and 'dev' data
    last_batch: Mapping[str, int] = field(default_factory=dict)  # its checksums, by field
    pass_samples: int = 0  # in the last whole pass

    def __post_init__(self) -> None:
        check_counters(self, "pass_number", "samples", "pass_samples")
        check_counters(self, "first_pass", "patient_since", at_most=self.pass_number)
        if self.best_pass is not None:
            check_counters(self, "best_pass", at_most=self.pass_number - 1)

    def record(self, loss: float) -> bool:
        """Take note of this pass's monitored loss, and say whether it is the best so far."""
        if is_best := loss < self.best_loss:
            self.best_pass, self.best_loss = self.pass_number, loss
        return is_best

    def is_stalled(self, patience: int | None) -> bool:
        """Whether `patience` passes have gone by since the best, on the present dev data."""
        if patience is None or self.best_pass is None:
            return False
        return self.pass_number > max(self.best_pass, self.patient_since) + patience
