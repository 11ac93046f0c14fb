"""`Guess`: what a model or a baseline predicts, reduced to the little that its scores need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from rgm.metrics.metric import applying_classes, best_class
from rgm.metrics.ranking import class_ranks
from rgm.metrics.targets.target import MANY_ITEMS
from rgm.metrics.targets.truth import Truth
from rgm.ragged import Ragged
from rgm.ragged.value import Array

FEW_CLASSES = 10  # up to so many, all probabilities are kept, for a curve of each class


@dataclass
class Guess:
    """Predictions for the steps of a `Truth`. Each attribute is None where it does not apply.

    Attributes:
        numbers: The predicted numbers in the file's unit, [n_steps, width].
        chosen: The predicted class, [n_steps].
        confidence: Its probability.
        likelihood: The probability of the true class, or NaN for one that the vocabulary lacks.
        positive: The score of the positive class of two.
        probabilities: That of every class, [n_steps, classes].
        ranks: The rank from 0 of each true class, in the order of `Truth.pairs`.
        count: Of a set, how many members are predicted. They are the best ranked.
        members: A mask of those, [n_steps, classes].
        at_random: In place of `chosen`, the chance with which each class is drawn at every step, [classes].
    """

    numbers: Array | None = None
    chosen: Array | None = None
    confidence: Array | None = None
    likelihood: Array | None = None
    positive: Array | None = None
    probabilities: Array | None = None
    ranks: Array | None = None
    count: Array | None = None
    members: Array | None = None
    at_random: Array | None = None

    @classmethod
    def of_output(cls, output: Array, truth: Truth) -> Guess:
        """The model's guess, from all rows of its output. It predicts what `rgm predict` writes."""
        target, guess = truth.target, cls()
        rows = output if len(truth) == len(output) else output[truth.rows]
        if not target.field.has_words:
            numbers = target.encoding.decode(target.field.name, Ragged.trusted(rows))
            return cls(numbers=np.array(numbers, np.float64).reshape(rows.shape))
        if rows.ndim == 1:
            return cls(chosen=rows)
        if target.field.kind == "categories" or target.recommends or target.cutoffs:
            guess.ranks = class_ranks(rows, *truth.pairs, target.unknown)
        if target.field.kind == "category":
            guess._choose_class(rows, truth)
        elif target.head.decoding == "classes":
            guess._choose_members(rows, target.unknown)
        return guess

    @classmethod
    def joined(cls, parts: Sequence[Guess]) -> Guess:
        """The guesses of several batches, one after another."""
        names = [each.name for each in fields(cls) if getattr(parts[0], each.name) is not None]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def _choose_class(self, probabilities: Array, truth: Truth) -> None:
        target, labels, steps = truth.target, truth.answers.array, np.arange(len(truth))
        is_known = labels < len(target.names)
        self.chosen = best_class(probabilities, target.unknown)
        self.confidence = probabilities[steps, self.chosen]
        self.likelihood = np.where(is_known, probabilities[steps, labels * is_known], np.nan)
        if target.positive is not None:
            self.positive = probabilities[:, target.positive].copy()
        if len(target.classes) <= FEW_CLASSES:
            self.probabilities = probabilities

    def _choose_members(self, probabilities: Array, unknown: int | None) -> None:
        applies = applying_classes(probabilities, unknown)
        self.count = np.count_nonzero(applies, axis=1)
        if applies.shape[1] <= MANY_ITEMS:
            self.members = applies
