"""Where a run stands, and which of its passes was best on the dev data."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rgm.errors import ConfigError, suggest
from rgm.metrics import Scores
from rgm.metrics.reports import Report
from rgm.metrics.targets import LOSSES, score_names, targets_of
from rgm.spec.job import Job
from rgm.spec.settings import check_counters

FEWEST_STEPS = 100  # of dev data, below which 'auto' takes the cost, as it is steadier than any other score
_TIE_BREAK = 1e-9  # the weight of the cost beside a main score, which may stay at its least or its most for passes


class Monitor:
    """The score on the dev data that chooses the best pass: the cost, any reported figure, or with 'auto' what suits.

    Attributes:
        name: The score's name. With 'auto' it may change once the dev data has been scored.
    """

    def __init__(self, job: Job) -> None:
        self._stated, targets = job.settings.monitor, targets_of(job)
        figures = Scores(job.evaluators, job.graph).figures()
        self._is_loss = {each.prefix + name: name in LOSSES for each in targets for name in score_names(each)}
        self._is_loss |= {"cost": True} | {name: figure.is_loss for name, figure in figures.items()}
        if self._stated not in (known := [*self._is_loss, "auto"]):
            raise ConfigError(f"there is no score '{self._stated}' to monitor. {suggest(self._stated, known)}")
        if job.dev is None and (job.settings.early_stopping or self._stated not in ("cost", "auto")):
            setting = "early_stopping" if job.settings.early_stopping else "monitor"
            raise ConfigError(f"{setting} needs dev data. Give --dev_data, or hold out a fraction in the config.")
        self.name = self._stated if self._stated in self._is_loss else targets[0].main if targets else "cost"
        self._has_warned = False

    def loss(self, dev: Report) -> float:
        """The score, signed so that lower is better."""
        if self._stated not in self._is_loss:
            first = next(iter(dev.targets.values()), None)
            if first and first.steps >= FEWEST_STEPS and not math.isnan(first.baseline_score):
                return _TIE_BREAK * dev.cost - first.score
            self.name = "cost"
        score = dev.cost if self.name == "cost" else dev.evaluators.get(self.name, math.nan)
        if math.isnan(score) and not self._has_warned:
            self._has_warned = True
            logging.getLogger("rgm").warning("The dev data gives no %s, so this pass cannot be the best.", self.name)
        return score if self._is_loss[self.name] else -score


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
