"""`Monitor`: the score on the dev data by which the best pass is chosen and a run stops early."""

import logging
import math

from rgm.errors import ConfigError, suggest
from rgm.metrics import Scores
from rgm.metrics.reports import Report
from rgm.metrics.targets import LOSSES, score_names, targets_of
from rgm.spec.job import Job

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
        if self._stated in self._is_loss:
            self.name = self._stated
        else:
            self.name = targets[0].main if targets else "cost"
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
