"""Where a run stands, which of its passes was best, and what a resumed run must have in common with it."""

from __future__ import annotations

import json
import logging
import math
from dataclasses import dataclass, replace

from rgm import checkpoint, schema
from rgm.checkpoint import files
from rgm.checkpoint.run_folder import Saved
from rgm.errors import ConfigError, suggest
from rgm.metrics.reports import Report
from rgm.spec.job import Job
from rgm.training.options import Options

LOWER_IS_BETTER = (
    "classification_error",
    "ctc_error",
    "mae",
    "perplexity",
    "rmse",
    "sequence_error",
    "sum",
    "column_sum",
)
FIXED_SETTINGS = ("batch_size", "batch_tokens", "learning_method", "average_window", "max_average_window", "monitor")


@dataclass
class Progress:
    pass_number: int = 0  # the pass that is under way, or is next
    first_pass: int = 0  # where the schedule began
    samples: int = 0  # over all passes
    best_pass: int | None = None
    best_loss: float = math.inf

    def judge(self, job: Job, dev: Report) -> bool:
        """Take note of a pass's score on the dev data, and say whether it is the best so far."""
        loss = _loss(job, dev)
        if is_best := loss < self.best_loss:
            self.best_pass, self.best_loss = dev.pass_number, loss
        return is_best

    def is_stalled(self, patience: int | None) -> bool:
        return patience is not None and self.best_pass is not None and self.pass_number > self.best_pass + patience


def check_monitor(job: Job, figures: list[str]) -> None:
    """`figures` are the names that the evaluators report."""
    settings, known = job.settings, ["cost", *figures]
    if settings.monitor not in known:
        raise ConfigError(f"there is no score '{settings.monitor}' to monitor. {suggest(settings.monitor, known)}")
    if job.dev is None and (settings.early_stopping or settings.monitor != "cost"):
        name = "early_stopping" if settings.early_stopping else "monitor"
        raise ConfigError(f"{name} needs dev data. Give --dev_data, or hold out a fraction in the config.")


def _loss(job: Job, dev: Report) -> float:
    """The monitored score, signed so that lower is better."""
    monitor = job.settings.monitor
    if monitor == "cost":
        return dev.cost
    kinds = [each.kind for each in job.evaluators if each.name == monitor]
    is_loss = kinds[0] in LOWER_IS_BETTER if kinds else "error" in monitor
    return dev.evaluators[monitor] if is_loss else -dev.evaluators[monitor]


@dataclass(frozen=True)
class Conditions:
    """What, beside the config and the data, decides a run's bits."""

    seed: int
    threads: int
    memory_budget: int | None
    truncate: int | None
    num_passes: int | None  # where a flag gave it


def resumed_options(job: Job, options: Options, saved: Saved, ranks: int = 1) -> Options:
    """Check that a checkpoint is of this job, and take from it the conditions that are not given anew."""
    earlier = checkpoint.interpret(saved.folder, saved.model)
    ours, theirs = (json.loads(files.to_json(checkpoint.describe(each))) for each in (job, earlier))
    for part, what in (
        ("graph", "model"),
        ("evaluators", "set of evaluators"),
        ("encoding", "vocabulary or file format"),
    ):
        if ours[part] != theirs[part]:
            raise ConfigError(
                f"cannot resume from {saved.folder}: it has another {what} than this config and data give"
            )
    with checkpoint.damage_in(saved.folder / checkpoint.STATE):
        conditions = vars(schema.read(Conditions, saved.state["conditions"], "conditions"))
    before = vars(earlier.settings)
    changed = [name for name, value in vars(job.settings).items() if value != before[name]]
    for name in changed:
        change = f"{name} was {before[name]} and is now {getattr(job.settings, name)}"
        if name in FIXED_SETTINGS:
            hint = "To start a new run from its weights, use --init_model_path."
            raise ConfigError(f"cannot resume from {saved.folder}: {change}. {hint}")
        logging.getLogger("rgm").info(f"The setting {change}.")
    unstated = [name for name in conditions if getattr(options, name) is None and name not in changed]
    if saved.state.get("ranks", 1) != ranks:  # what suited a rank then may overload a host now
        unstated = [name for name in unstated if name not in ("threads", "memory_budget")]
    return replace(options, **{name: conditions[name] for name in unstated})
