"""A classifier on test data: its ROC, precision-recall and calibration curves, and its confusion matrix."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rgm.debug.text import count_of, escaped, truncated
from rgm.errors import DataError
from rgm.metrics.targets import Scorecard, Target
from rgm.metrics.targets.formulas import Ordering
from rgm.metrics.targets.guess import Guess
from rgm.metrics.verdicts import format_score, leak_warning
from rgm.ragged.value import Array

MOST_CLASSES = 20  # in the confusion matrix, which gathers the rest
BINS = 10
_LONGEST_NAME = 18
_CHANCE: dict[str, Any] = {"color": "0.6", "linestyle": "--", "linewidth": 1}
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_LIMITS = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def draw_scores(figure: Figure, card: Scorecard) -> None:
    """Draw the panels that a target allows. Curves need probabilities, and ROC and precision-recall a few classes."""
    (truth, guess, _), target = card.whole(), card.target
    if not len(truth):
        raise DataError(f"the test data has no label of '{target.field.name}' to draw")
    labels, rankings = truth.answers.array, _rankings(target, truth.answers.array, guess)
    count = 1 + (0 if guess.confidence is None else 1) + (2 if rankings else 0)
    down, side = (2 if count == 4 else 1), (4.2 if len(target.classes) <= BINS else 6.5)
    figure.set_size_inches(side * count / down, side * down + (0.1 * len(rankings) + 0.3 if rankings else 0))
    panels = (figure.add_subplot(down, count // down, place + 1) for place in range(count))
    if rankings:
        _draw_roc(next(panels), rankings, len(labels))
        _draw_precision_recall(next(panels), rankings, len(labels))
    if guess.positive is not None and target.positive is not None:
        name = _name(target, target.positive)
        _draw_calibration(
            next(panels), guess.positive, labels == target.positive, f"'{name}'", f"share that is '{name}'"
        )
    elif guess.confidence is not None:
        _draw_calibration(next(panels), guess.confidence, labels == guess.chosen, "the likeliest class", "accuracy")
    assert guess.chosen is not None
    _draw_confusion(next(panels), target, labels, guess.chosen)
    name = escaped(target.field.name)
    warning = f"\nWarning: {leak_warning(name, target.leak)}" if target.leak else ""
    figure.suptitle(f"{name}, on {count_of(len(labels), 'label')}{warning}", wrap=True)


def _name(target: Target, id: int) -> str:
    return truncated(escaped(target.names[id]), _LONGEST_NAME)


def _rankings(target: Target, labels: Array, guess: Guess) -> list[tuple[str, Ordering]]:
    """The positive class, or else each class, against the rest. One that is always or never true has no curve."""
    if guess.probabilities is None:
        return []
    ids = target.classes if target.positive is None else [target.positive]
    drawn = (id for id in ids if 0 < np.count_nonzero(labels == id) < len(labels))
    return [(_name(target, id), Ordering(guess.probabilities[:, id], labels == id)) for id in drawn]


def _accepted(ordering: Ordering, steps: int) -> tuple[Array, Array]:
    """The negative and the positive steps that are accepted as the threshold falls."""
    negative, positive = (np.cumsum(each[::-1]) for each in ordering.counts(np.ones(steps)))
    return negative, positive


def _draw_roc(axes: Axes, rankings: list[tuple[str, Ordering]], steps: int) -> None:
    for _, ordering in rankings:
        axes.plot(*(np.append(0, each / each[-1]) for each in _accepted(ordering, steps)))
    labels = [f"{name}: AUROC {format_score(each.auroc(np.ones(steps)))}" for name, each in rankings]
    axes.plot([0, 1], [0, 1], **_CHANCE)
    _add_legend(axes, [*labels, "chance"])
    axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate", **_LIMITS)
    axes.grid(alpha=0.3)


def _draw_precision_recall(axes: Axes, rankings: list[tuple[str, Ordering]], steps: int) -> None:
    for _, ordering in rankings:
        negative, positive = _accepted(ordering, steps)
        precision = positive / (positive + negative)
        axes.step(np.append(0, positive / positive[-1]), np.append(precision[0], precision), where="pre")
    labels = [f"{name}: AUPRC {format_score(each.average_precision(np.ones(steps)))}" for name, each in rankings]
    if len(rankings) == 1:
        axes.plot([0, 1], [precision[-1]] * 2, **_CHANCE)
        labels.append("chance")
    _add_legend(axes, labels)
    axes.set(title="Precision and recall", xlabel="recall", ylabel="precision", **_LIMITS)
    axes.grid(alpha=0.3)


def _add_legend(axes: Axes, labels: list[str]) -> None:
    """A legend below the panel, since curves may run anywhere within it."""
    axes.legend(axes.lines, labels, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2, frameon=False)


def _draw_calibration(axes: Axes, chances: Array, is_true: Array, predicted: str, observed: str) -> None:
    """How often something is true, against its probability, in bins that hold about equally many steps."""
    edges = np.quantile(chances, np.linspace(0, 1, np.clip(len(chances) // BINS, 1, BINS) + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, chances), return_inverse=True)[1]
    counts = np.bincount(bins)
    axes.plot(np.bincount(bins, chances) / counts, np.bincount(bins, is_true) / counts, marker="o", label="model")
    axes.plot([0, 1], [0, 1], **_CHANCE, label="perfect")
    axes.legend(loc="upper left")
    axes.set(title="Calibration", xlabel=f"probability of {predicted}", ylabel=observed, **_LIMITS)
    axes.grid(alpha=0.3)


def _draw_confusion(axes: Axes, target: Target, labels: Array, chosen: Array) -> None:
    """Counts of the commonest classes, shaded by their share of the row. Any others share the last row and column."""
    totals = np.bincount(np.concatenate([labels, chosen]), minlength=len(target.names))
    occurring = [id for id in target.classes if totals[id]]
    shown = sorted(sorted(occurring, key=lambda id: -totals[id])[:MOST_CLASSES])
    places = np.full(len(totals), len(shown))
    places[shown] = np.arange(len(shown))
    names = [_name(target, id) for id in shown] + (["(others)"] if totals[shown].sum() < totals.sum() else [])
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (places[labels], places[chosen]), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    shares[len(shown) :, len(shown) :] = 0  # two different classes may meet in this cell, so it counts no hits
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    size = min(10, 320 / len(names) / max(len(str(counts.max())), 2.5) * (0.9 if len(names) <= BINS else 1.5))
    for row, column in product(range(len(names)), repeat=2):
        if counts[row, column] or len(names) <= BINS:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=size)
    axes.set_xticks(range(len(names)), names, **(_SLANTED if sum(map(len, names)) > 24 else {}))
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion matrix", xlabel="predicted", ylabel="true")
