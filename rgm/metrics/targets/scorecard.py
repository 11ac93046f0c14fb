"""Gathering a target's predictions over a pass, and reporting on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rgm.metrics.metric import ratio
from rgm.metrics.reports import ClassReport, Report, TargetReport
from rgm.metrics.scores import log_line
from rgm.metrics.targets.baselines import baselines
from rgm.metrics.targets.formulas import Formula, class_counts, formulas, span_starts
from rgm.metrics.targets.guess import Guess
from rgm.metrics.targets.target import Target
from rgm.metrics.targets.truth import Truth
from rgm.ragged import Ragged, from_nested
from rgm.ragged.value import Array
from rgm.readers.fitted_state import UNKNOWN
from rgm.readers.source import Batch
from rgm.runtime.results import Result
from rgm.spec.job import Evaluator, Job

RESAMPLES, FEWEST_RESAMPLES = 1000, 200
_RESAMPLED_STEPS = 5 * 10**7  # in all, beyond which there are fewer resamples


class _Part(NamedTuple):
    """What is kept of a batch: its samples' numbers in the pass, the arguments of its `Truth`, and the guess."""

    numbers: Array
    labels: Ragged
    mask: Array
    guess: Guess


class Scorecard:
    """One target's predictions over a pass. It keeps a few numbers for each step, whatever the number of classes.

    Attributes:
        parts: One for each batch, or None for a batch in which the output's rows are not those of the labels.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.parts: list[_Part | None] = []

    def add(self, batch: Batch, result: Result, numbers: Array) -> None:
        """Take the result for a batch whose samples have these numbers."""
        head, output = self.target.head, result.values[self.target.head.layer]
        labels = batch.labels(self.target.field.name) if batch.labels else None
        if labels is None or not np.array_equal(labels.row_offsets(), output.row_offsets()):
            self.parts.append(None)
            return
        known = batch.fields.get(head.mask or "")
        mask = np.ones(len(labels.rows), bool) if known is None else known.array[:, 0] > 0
        self.parts.append(_Part(numbers, labels, mask, Guess.of_output(output.array, Truth(self.target, labels, mask))))

    def whole(self) -> tuple[Truth, Guess, Array]:
        """The truth and the model's guess for the whole pass, and the number of each step's sample."""
        numbers, labels, masks, guesses = zip(*filter(None, self.parts), strict=True)
        truth = Truth(self.target, Ragged.concatenate(labels), np.concatenate(masks))
        return truth, Guess.joined(guesses), np.concatenate(numbers)[truth.samples]

    @np.errstate(over="ignore", invalid="ignore")  # of a model that has diverged
    def report(self, detailed: bool) -> TargetReport:
        """The scores of the model and of the baselines. Intervals and the table by class need `detailed`."""
        target = self.target
        truth, guess, samples = self.whole()
        ones, own = np.ones(len(truth)), dict(formulas(truth, guess))
        baseline_scores: dict[str, dict[str, float]] = {}
        mains: dict[str, Formula] = {}
        for name, other in baselines(truth).items():
            theirs = dict(formulas(truth, other))
            baseline_scores[name] = {score: theirs[score](ones) for score in own if score in theirs}
            mains[name] = theirs[target.main]
        best = max(baseline_scores, key=lambda name: baseline_scores[name][target.main])
        empty = {"empty": int((truth.sizes == 0).sum())} if target.field.kind == "categories" else {}
        report = TargetReport(
            main=target.main,
            scores={name: formula(ones) for name, formula in own.items()},
            baseline=best,
            baselines=baseline_scores,
            steps=len(truth),
            left_out=truth.left_out | empty,
            unknown=int((truth.pairs[1] >= len(target.names)).sum()) if target.names else 0,
            positive=None if target.positive is None else target.names[target.positive],
            leak=target.leak,
        )
        if not detailed:
            return report
        ours, theirs = _resampled([own[target.main], mains[best]], samples)
        classes = tuple(_by_class(truth, guess))
        return replace(report, interval=_interval(ours), lead_interval=_interval(ours - theirs), classes=classes)


class Scorecards:
    """The scorecards of all of a model's targets.

    A few evaluators report one of the same scores from the model's own inputs, in which unknown labels are merged or
    dropped. On dev and test data, the scorecard's figure goes under their names.

    Args:
        job: The model's job.
        targets: Those of its targets to score.

    Attributes:
        cards: One for each target.
        values: The layers whose values a result must hold.
        evaluators: The job's evaluators that must still be run.
    """

    def __init__(self, job: Job, targets: Sequence[Target]) -> None:
        self.cards = [Scorecard(target) for target in targets]
        self.values = tuple(target.head.layer for target in targets)
        ranking = [each for target in targets for each in target.recall_evaluators]  # costly among many classes
        self.evaluators = tuple(each for each in job.evaluators if each not in ranking)

    def add(self, batch: Batch, result: Result, numbers: Array) -> None:
        """Take the result for a batch whose samples have these numbers in the pass."""
        for card in self.cards:
            card.add(batch, result, numbers)

    def completed(self, report: Report, logged: Sequence[tuple[str, float]], detailed: bool) -> Report:
        """A report of the evaluators, with the targets' reports and scores. A name that is taken keeps its figure.

        Args:
            report: The report of `evaluators`.
            logged: The figures of its line.
            detailed: As for `Scorecard.report`.
        """
        done = [(card.target, card.report(detailed)) for card in self.cards if card.parts and all(card.parts)]
        if not done:
            return report
        corrected = {
            name: each.scores[score]
            for target, each in done
            for evaluator in filter(target.owns, target.job.evaluators)
            for name, score in _same_scores(evaluator, report).items()
            if score in each.scores
        }
        figures = {**report.evaluators, **corrected}
        added = {target.prefix + name: value for target, each in done for name, value in each.scores.items()}
        figures |= {name: value for name, value in added.items() if name not in figures}
        line = [(name, corrected.get(name, value)) for name, value in logged]
        line += [(name, value) for name, value in figures.items() if name not in report.evaluators]
        return replace(
            report,
            cost=report.cost if report.cost or any(each.steps for _, each in done) else math.nan,
            evaluators=figures,
            line=log_line(line),
            targets={target.field.name: each for target, each in done},
        )


def score_names(target: Target) -> list[str]:
    """The names of the scores that a target reports, found by scoring no samples."""
    label, output = target.job.graph.inputs[target.field.name], target.job.graph.layers[target.head.layer].type
    truth = Truth(target, from_nested([], label), np.zeros(0, bool))
    rows = np.zeros(0, np.int32) if output.kind == "ids" else np.zeros((0, output.width), np.float32)
    return [name for name, _ in formulas(truth, Guess.of_output(rows, truth))]


def _same_scores(evaluator: Evaluator, report: Report) -> dict[str, str]:
    """The score that each of an evaluator's figures is, where a label that the model cannot know may change it."""
    match evaluator.kind:
        case "accuracy":
            return {evaluator.name: "accuracy"}
        case "recall_at_k":
            return {evaluator.name: f"recall@{evaluator.options['k']}"}
        case "multi_label_f1":
            names = {evaluator.name + ending: f"f1{ending}" for ending in ("", ".precision", ".recall")}
            own = f"{evaluator.name}.accuracy"  # its name where another evaluator has taken the plain one
            return names | {own if own in report.evaluators else "accuracy": "accuracy"}
    return {}


def _resampled(scores: Sequence[Formula], samples: Array) -> Array:
    """The bootstrap: each score on the same draws of whole samples with replacement, [n_scores, n_resamples]."""
    distinct, owners = np.unique(samples, return_inverse=True)
    if (count := len(distinct)) < 2:
        return np.full((len(scores), 1), np.nan)
    random, values = np.random.default_rng(0), []
    for _ in range(np.clip(_RESAMPLED_STEPS // len(owners), FEWEST_RESAMPLES, RESAMPLES)):
        times_drawn = np.bincount(random.integers(count, size=count), minlength=count)
        weights = times_drawn.astype(float)[owners]
        values.append([score(weights) for score in scores])
    return np.array(values).T


def _interval(values: Array) -> tuple[float, float]:
    """The middle 95% of the values that exist."""
    if not len(values := values[np.isfinite(values)]):
        return math.nan, math.nan
    low, high = np.quantile(values, [0.025, 0.975]).tolist()
    return low, high


def _by_class(truth: Truth, guess: Guess) -> Iterator[ClassReport]:
    """The classes, or types of span, that are true or predicted anywhere, from the commonest."""
    target, names = truth.target, list(truth.target.names)
    if guess.chosen is not None and target.tags:
        names, starts = target.tags.types, span_starts(truth, target.tags, guess.chosen)
        counts = [np.bincount(types[mask]) for mask, types in starts]
    elif guess.chosen is not None and not target.has_many_items:
        counts = list(class_counts(truth.answers.array, guess.chosen, np.ones(len(truth))))
    elif guess.members is not None and guess.ranks is not None and guess.count is not None:
        steps, ids = truth.pairs
        counts = [guess.members.sum(axis=0), np.bincount(ids), np.bincount(ids[guess.ranks < guess.count[steps]])]
    else:
        return
    # The labels that the model cannot know share one row.
    size, names = len(names), [*names, UNKNOWN]
    predicted, true, both = (np.bincount(np.minimum(np.arange(len(each)), size), each, size + 1) for each in counts)
    for id in np.argsort(-true, kind="stable").tolist():
        if true[id] or predicted[id]:
            f1 = ratio(2 * both[id], predicted[id] + true[id])
            yield ClassReport(names[id], int(true[id]), ratio(both[id], predicted[id]), ratio(both[id], true[id]), f1)
