"""The result of a pass over some data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class ClassReport(NamedTuple):
    """The scores of one class or type of span, which is true `support` times."""

    label: str
    support: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class TargetReport:
    """The scores of one target, beside those of plain baselines on the same steps. One that does not exist is NaN.

    Args:
        main: The name of the score that sums up the task. Higher is better.
        scores: The model's scores, by name.
        baseline: The name of the baseline with the best main score.
        baselines: Each baseline's scores.
        steps: How many steps were scored. A sample with one label is one step.
        left_out: How many were not, by reason: 'blank', 'unseen', or for the ranking scores alone 'empty'.
        unknown: How many true labels the model cannot know. Each is a miss.
        positive: Of two classes, the one that AUROC and AUPRC take as positive.
        leak: A layer that lets the model see the label that it predicts.
        interval: In a test, the 95% interval of the main score, from resampling whole samples.
        lead_interval: That of the model's lead over the baseline.
        classes: In a test, the `label`, `support`, `precision`, `recall` and `f1` of each class, from the commonest.
    """

    main: str
    scores: Mapping[str, float]
    baseline: str
    baselines: Mapping[str, Mapping[str, float]]
    steps: int
    left_out: Mapping[str, int]
    unknown: int = 0
    positive: str | None = None
    leak: str | None = None
    interval: tuple[float, float] = (math.nan, math.nan)
    lead_interval: tuple[float, float] = (math.nan, math.nan)
    classes: tuple[ClassReport, ...] = ()

    @property
    def score(self) -> float:
        """The model's main score."""
        return self.scores[self.main]

    @property
    def baseline_score(self) -> float:
        """The best baseline's main score."""
        return self.baselines[self.baseline][self.main]

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the model's main score is above every baseline's. None if it does not exist."""
        return None if math.isnan(self.score) else self.score > self.baseline_score


@dataclass(frozen=True)
class Report:
    """The cost and the scores of a pass (an epoch) over one data set, or of some of its batches.

    Args:
        data: Which data: 'train', 'dev' or 'test'.
        pass_number: The pass, counted from 0.
        batches: The number of batches.
        samples: The number of samples.
        cost: The mean cost of a sample.
        evaluators: Every evaluator's figures, by name.
        line: The evaluators as the original trainer's log has them after `Eval: `.
        seconds: How long it took.
        model: The checkpoint that was tested, if any.
        peak_memory: After a whole pass, the most bytes that a batch took.
        memory_budget: After a whole pass, the bytes that a batch was allowed.
        targets: On dev and test data that readers encoded, the report of each target, by field.
        left_out: How many samples are not among `samples`, because the training data lacks a label of theirs.
    """

    data: str
    pass_number: int
    batches: int
    samples: int
    cost: float
    evaluators: Mapping[str, float]
    line: str
    seconds: float
    model: Path | None = None
    peak_memory: int = 0
    memory_budget: int = 0
    targets: Mapping[str, TargetReport] = field(default_factory=dict)
    left_out: int = 0


def scores_json(report: Report) -> dict[str, Any]:
    """A report's scores, as `rgm test --json` and metrics.jsonl hold them."""
    scores: dict[str, Any] = {"cost": report.cost, "evaluators": report.evaluators}
    if report.targets:
        targets = {name: _target_json(target) for name, target in report.targets.items()}
        scores |= {"samples": report.samples, "left_out": report.left_out, "targets": targets}
    return {key: finite_or_none(value) for key, value in scores.items()}


def _target_json(target: TargetReport) -> dict[str, Any]:
    verdict = {name: getattr(target, name) for name in ("main", "score", "baseline_score", "beats_baseline")}
    intervals = {name: None for name in ("interval", "lead_interval") if math.isnan(getattr(target, name)[0])}
    return verdict | vars(target) | intervals | {"classes": [each._asdict() for each in target.classes]}


def finite_or_none(value: Any) -> Any:
    """Nested values with None for each NaN and infinity, since JSON cannot hold them."""
    if isinstance(value, Mapping):
        return {key: finite_or_none(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(finite_or_none, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
