"""The scores, each as a function of a weight for every step.

Weights of 1 give the score itself, a mask gives it over some steps, and counts give it for a resample. A score that
does not exist is NaN.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rgm.metrics.classes import class_f1, mean_of_existing
from rgm.metrics.metric import ratio
from rgm.metrics.ranking import NEVER, roc_area
from rgm.metrics.tags import Tags
from rgm.metrics.targets.guess import Guess
from rgm.metrics.targets.truth import Truth
from rgm.ragged.value import Array

Formula = Callable[[Array], float]
Formulas = Iterator[tuple[str, Formula]]

LOSSES = ("log_loss", "mae", "rmse")  # of all other scores, higher is better
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


def formulas(truth: Truth, guess: Guess) -> Formulas:
    """Every score that a guess allows, with its name."""
    target = truth.target
    if guess.numbers is not None:
        yield from _of_numbers(truth.answers.array, guess.numbers)
    if guess.positive is not None:
        ordering = Ordering(guess.positive, truth.answers.array == target.positive)
        yield from (("auroc", ordering.auroc), ("auprc", ordering.average_precision))
    if guess.chosen is not None:
        yield from _of_classes(truth, guess.chosen)
    if guess.at_random is not None:
        yield from _of_random_classes(truth.answers.array, guess.at_random)
    if guess.likelihood is not None:
        losses = -np.log(np.maximum(guess.likelihood.astype(np.float64), _LEAST_PROBABILITY))
        is_known = truth.answers.array < len(target.names)
        yield "log_loss", partial(_ratio, np.where(is_known, losses, 0), is_known)
    if guess.ranks is not None and guess.count is not None:
        hits = _per_step(truth, guess.ranks < guess.count[truth.pairs[0]])
        yield "f1", partial(_ratio, 2 * hits, guess.count + truth.sizes)
        yield "f1.precision", partial(_ratio, hits, guess.count)
        yield "f1.recall", partial(_ratio, hits, truth.sizes)
        yield "accuracy", partial(_ratio, 2 * hits == guess.count + truth.sizes, np.ones(len(truth)))
    if guess.ranks is not None:
        gains, has_label = dict(_gains(truth, guess.ranks)), truth.sizes > 0
        yield from ((name, partial(_ratio, each, has_label)) for name, each in gains.items())
        if target.recommends and target.has_steps:
            is_last = truth.is_last
            yield from ((f"last_{name}", partial(_ratio, each * is_last, is_last)) for name, each in gains.items())


class Ordering:
    """Steps in the order of a score for the positive class. Equal scores are one threshold.

    Args:
        scores: The score of each step.
        is_positive: A mask of the steps at which that class is true.
    """

    def __init__(self, scores: Array, is_positive: Array) -> None:
        self._places, self._is_positive = np.unique(scores, return_inverse=True)[1], is_positive
        self._is_broken = bool(np.isnan(scores).any())

    def counts(self, weights: Array) -> tuple[Array, Array]:
        """The weight of the negative and of the positive steps at each distinct score, in rising order."""
        negative, positive = weights * ~self._is_positive, weights * self._is_positive
        return np.bincount(self._places, negative), np.bincount(self._places, positive)

    def auroc(self, weights: Array) -> float:
        """The area under the ROC curve."""
        return math.nan if self._is_broken else roc_area(*self.counts(weights))

    def average_precision(self, weights: Array) -> float:
        """The area under the precision-recall curve, as the mean precision at the positive steps."""
        negative, positive = (each[::-1] for each in self.counts(weights))
        if self._is_broken or not negative.any():
            return math.nan
        precision = np.cumsum(positive) / np.maximum(np.cumsum(positive + negative), 1)
        return ratio((precision * positive).sum(), positive.sum())


def class_counts(labels: Array, chosen: Array, weights: Array) -> Array:
    """The weight of the steps at which each class is predicted, true and both, [3, classes]."""
    size = max(labels.max(initial=0), chosen.max(initial=0)) + 1
    counted = (
        (np.maximum(chosen, 0), weights * (chosen >= 0)),
        (labels, weights),
        (labels, weights * (chosen == labels)),
    )
    return np.array([np.bincount(ids, amounts, size) for ids, amounts in counted])


def span_starts(truth: Truth, tags: Tags, chosen: Array) -> list[tuple[Array, Array]]:
    """For the spans that are predicted, true and both: a mask of the steps that start one, and each step's type."""
    found, true = (tags.spans(ids, truth.sequences) for ids in (chosen, truth.answers.array))
    return [(found.length > 0, found.type), (true.length > 0, true.type), (true.matches(found), true.type)]


def _of_numbers(labels: Array, numbers: Array) -> Formulas:
    squares, whole = np.square(numbers - labels), np.ones(len(labels))
    mean_square = partial(_ratio, squares.mean(axis=1), whole)
    yield "r2", partial(_r2, labels - labels[:1], squares)  # so that constant labels are exactly 0
    yield "mae", partial(_ratio, np.abs(numbers - labels).mean(axis=1), whole)
    yield "rmse", lambda weights: math.sqrt(mean_square(weights))


def _r2(labels: Array, squares: Array, weights: Array) -> float:
    """The share of the labels' variance that is explained, averaged over the columns that vary."""
    column = weights[:, None]
    mean = (column * labels).sum(axis=0) / max(weights.sum(), 1)
    spread, errors = (column * np.square(labels - mean)).sum(axis=0), (column * squares).sum(axis=0)
    varies = spread > 0
    return ratio((1 - errors[varies] / spread[varies]).sum(), varies.sum())


def _of_classes(truth: Truth, chosen: Array) -> Formulas:
    target, labels = truth.target, truth.answers.array
    if target.tags:
        found, true, both = (starts for starts, _ in span_starts(truth, target.tags, chosen))
        span_f1 = partial(_ratio, 2 * both, found.astype(int) + true)
        yield "span_f1", lambda weights: span_f1(weights) if (weights * true).any() else math.nan
        yield "span_precision", partial(_ratio, both, found)
        yield "span_recall", partial(_ratio, both, true)
    yield "accuracy", partial(_ratio, chosen == labels, np.ones(len(labels)))
    if not target.has_many_items:
        yield "macro_f1", _macro_f1(partial(class_counts, labels, chosen), len(labels))


def _of_random_classes(labels: Array, chances: Array) -> Formulas:
    """The scores of the counts that are expected where classes are drawn with these chances."""

    def counts(weights: Array) -> Array:
        true = np.bincount(labels, weights, len(chances))
        return np.array([chances * true.sum(), true, chances * true])

    yield "accuracy", partial(_ratio, chances[labels], np.ones(len(labels)))
    yield "macro_f1", _macro_f1(counts, len(labels))


def _macro_f1(counts: Callable[[Array], Array], steps: int) -> Formula:
    """Macro F1, from a function that gives the `class_counts` under some weights.

    A class that a resample lacks keeps its F1 in the whole data. To drop rare classes would flatter the rest.
    """
    whole = class_f1(*counts(np.ones(steps)))

    def score(weights: Array) -> float:
        f1 = class_f1(*counts(weights))
        return mean_of_existing(np.where(np.isnan(f1), whole, f1))

    return score


def _gains(truth: Truth, ranks: Array) -> Iterator[tuple[str, Array]]:
    """Each ranking score, with its value at each step."""
    target, sizes = truth.target, np.maximum(truth.sizes, 1)
    for k in target.cutoffs:
        hits = _per_step(truth, ranks < k)
        if target.field.kind == "categories":
            yield f"precision@{k}", hits / k
        yield f"recall@{k}", hits / sizes
    if not target.recommends:
        return
    ideal = np.cumsum(1 / np.log2(np.arange(sizes.max(initial=1)) + 2))
    for k in target.cutoffs:
        yield f"ndcg@{k}", _per_step(truth, (ranks < k) / np.log2(ranks + 2)) / ideal[np.minimum(sizes, k) - 1]
    reciprocal = np.zeros(len(truth))
    np.maximum.at(reciprocal, truth.pairs[0], (ranks < NEVER) / (ranks + 1))
    yield "mrr", reciprocal


def _per_step(truth: Truth, amounts: Array) -> Array:
    """The sum at each step of an amount for each true class."""
    return np.bincount(truth.pairs[0], amounts, len(truth))


def _ratio(parts: Array, wholes: Array, weights: Array) -> float:
    """The weighted sum of each step's part, over that of each step's whole."""
    return ratio((weights * parts).sum(), (weights * wholes).sum())
