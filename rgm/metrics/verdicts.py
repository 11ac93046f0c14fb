"""A report's targets in plain words: whether the model beats its baseline, on what, and how well by class."""

import math
from collections.abc import Iterator

from rgm.debug.text import count_of, escaped, tabulate, truncated
from rgm.metrics.reports import Report, TargetReport

MOST_CLASSES = 30  # rows of the table by class
_LONGEST_NAME = 40
_REASONS = {
    "blank": "Left out: {} with a blank label.",
    "unseen": "Left out: {} with a label that the training data lacks.",
    "empty": "Left out of the ranking scores: {} with an empty set.",
}


def verdicts(report: Report) -> Iterator[str]:
    """The lines that sum up each target, and count what was left out."""
    for name, target in report.targets.items():
        first, *others = _verdict(escaped(name), target)
        yield from (first, *(f"  {line}" for line in others))
    if report.left_out:
        share = f"{report.left_out:,} of {count_of(report.samples + report.left_out, 'sample')}"
        yield f"Left out: {share}, with a label that the training data lacks."


def class_table(name: str, target: TargetReport) -> list[str]:
    """The lines of a target's table by class, from the commonest. There are none if it has no such table."""
    rows = [
        (_class_name(label, target), count, *(f"{format_score(each):>9}" for each in scores))
        for label, count, *scores in target.classes[:MOST_CLASSES]
    ]
    headings = (escaped(name), "count", *(f"{each:>9}" for each in ("precision", "recall", "f1")))
    lines = tabulate(headings, rows) if rows else []
    if more := len(target.classes) - len(rows):
        lines.append(f"... and {more:,} more")
    return lines


def leak_warning(name: str, layer: str) -> str:
    """What is said of a layer that lets the model see the target `name`."""
    return f"layer '{escaped(layer)}' lets the model see the '{name}' that it predicts, so its scores are too good."


def format_score(value: float) -> str:
    """A score with four decimals, or 'none' if it does not exist."""
    if math.isnan(value):
        return "none"
    return f"{value:.3e}" if 0 < value < 1e-4 or abs(value) >= 1e5 else f"{value:z.4f}"


def _class_name(label: str, target: TargetReport) -> str:
    name = truncated(escaped(label), _LONGEST_NAME)
    return f"{name} (positive)" if label == target.positive else name


def _verdict(name: str, target: TargetReport) -> Iterator[str]:
    if math.isnan(target.score):
        yield f"{name}: there is no {target.main}, since {_why_none(target)}."
    else:
        low, high = map(format_score, target.interval)
        interval = "" if math.isnan(target.interval[0]) else f" (95% interval {low} to {high})"
        baseline = f"{format_score(target.baseline_score)} for the baseline ({target.baseline})"
        yield f"{name}: {target.main} {format_score(target.score)}{interval}, against {baseline}."
        if not target.beats_baseline:
            yield "The model does not beat the baseline."
        elif target.lead_interval[0] <= 0:
            yield "The model's lead over the baseline may be chance."
    if target.leak:
        yield f"Warning: {leak_warning(name, target.leak)}"
    if target.unknown:
        yield f"Counted as misses: {count_of(target.unknown, 'label')} that the model does not know."
    yield from (_REASONS[reason].format(f"{count:,}") for reason, count in target.left_out.items() if count)


def _why_none(target: TargetReport) -> str:
    if not target.steps:
        return "no label can be scored"
    if math.isnan(target.baseline_score):
        causes = {"auroc": "all labels are of one class", "r2": "the labels do not vary"}
        return causes.get(target.main, "the labels hold nothing to find")
    return "the predictions are not finite"
