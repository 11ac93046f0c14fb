"""`Truth`: the steps that a target is scored on, with their labels."""

from functools import cached_property

import numpy as np

from rgm.metrics.metric import label_pairs
from rgm.metrics.targets.target import Target
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array, offsets_of


class Truth:
    """The scored steps of some samples. Where a sample has one label, it is one step.

    Args:
        target: The target.
        labels: Its labels, as `rgm.readers.labels` describes them.
        mask: For each row, whether the readers count it, [n_rows]. They do not count a blank, an unseen label, or a
            step that was trained on.

    Attributes:
        rows: The row of the model's output for each step, [n_steps].
        answers: The label of each step, with no nesting.
        left_out: How many steps are not scored, by reason.
    """

    def __init__(self, target: Target, labels: Ragged, mask: Array) -> None:
        field, has_answer = target.field, np.ones(len(labels.rows), bool)
        self.target, self.labels = target, labels
        if field.next_step:
            ends = labels.offsets[-1][1:]
            has_answer[ends[ends > 0] - 1] = False
        rows = np.flatnonzero(has_answer)
        is_blank, is_unseen = (each[rows + field.next_step] for each in (self._is_blank(), self._is_unseen()))
        is_scored = np.where(is_unseen, field.predicts_items, mask[rows] & ~is_blank)
        self.rows = rows[is_scored]
        self.answers = Ragged.trusted(labels.rows[self.rows + field.next_step])
        self.left_out = {"blank": int(is_blank.sum()), "unseen": int((is_unseen & ~is_scored).sum())}

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The step and the id of each true class, in the order of the steps."""
        return label_pairs(self.answers)

    @cached_property
    def sizes(self) -> Array:
        """How many classes are true at each step."""
        return np.bincount(self.pairs[0], minlength=len(self))

    @cached_property
    def samples(self) -> Array:
        """The sample that holds each step."""
        return np.searchsorted(self.labels.row_offsets(), self.rows, "right") - 1

    @property
    def sequences(self) -> Array:
        """Where each innermost sequence starts among the steps, [n_seqs + 1]."""
        return np.searchsorted(self.rows, self.labels.offsets[-1])

    @property
    def is_last(self) -> Array:
        """A mask of each sample's last step that has a true class."""
        steps, mask = np.flatnonzero(self.sizes), np.zeros(len(self), bool)
        mask[steps[np.diff(self.samples[steps], append=-1) != 0]] = True
        return mask

    @cached_property
    def history(self) -> tuple[Array, Array]:
        """For each step, the first row of `labels` that is in its past, and the row after the last."""
        return self.labels.row_offsets()[self.samples], self.rows + self.target.field.next_step

    def _is_blank(self) -> Array:
        if isinstance(self.labels.rows, Sparse) and not self.target.field.optional:  # then the empty set is a label
            return np.zeros(len(self.labels.rows), bool)
        return ~is_filled(self.labels)

    def _is_unseen(self) -> Array:
        """A mask of the rows with a class that the vocabulary lacks, where it has no `<unk>` to stand for that."""
        mask, target = np.zeros(len(self.labels.rows), bool), self.target
        if target.field.has_words and target.unknown is None:
            rows, ids = label_pairs(self.labels)
            mask[rows[ids >= len(target.names)]] = True
        return mask


def is_filled(labels: Ragged) -> Array:
    """A mask of the rows that hold a class, or numbers with no blank among them."""
    rows = labels.rows
    if isinstance(rows, Sparse):
        return np.diff(rows.offsets) > 0
    return np.asarray(rows >= 0 if rows.ndim == 1 else ~np.isnan(rows).any(axis=1))


def members(labels: Ragged) -> tuple[Array, Array]:
    """The classes of all rows as int64 ids, and where each row's start, [n_rows + 1]."""
    rows, ids = label_pairs(labels)
    return ids, offsets_of(np.bincount(rows, minlength=len(labels.rows)))
