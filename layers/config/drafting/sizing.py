"""How large a drafted model is, and how it is trained. All of it follows from the sizes in the `Task`."""

import math
from typing import Any

from rgm.layers.config.drafting.task import Nesting, Task, Variable

_CATALOGUE = 50  # classes, above which the next one is predicted as an item
_MANY_TAGS = 100  # classes of a set, above which each is seldom true
_FEW_LABELS, _MANY_LABELS = 10_000, 100_000
_MANY_SAMPLES = 1000
_LONG_TEXT = 100  # words for each label
_RARE = 50  # values of each id, below which an embedding would learn them by heart
_LABELS_IN_BATCH = 500  # where samples hold many
_BATCHES = 30  # in a pass, at least, where the samples allow
_DECAY_IN_RUN = 200  # for items, the weight decay times the number of updates


def rows_in_sample(nesting: Nesting) -> float:
    """The mean number of rows that a sample has at this nesting."""
    return math.prod(level.length for level in nesting)


def is_item(target: Variable) -> bool:
    """Whether a target is the next item or basket of a catalogue, and so shares its input's table."""
    return target.field.next_step and target.field.has_words and target.size > _CATALOGUE and target.source is not None


def is_rare(input: Variable) -> bool:
    """Whether an input is many ids with few values each."""
    is_id = input.field.kind == "category" and input.role in ("id", "value")
    return is_id and input.size > 200 and input.count < _RARE * input.size


class Sizing:
    """The sizes and training settings for a task.

    Attributes:
        labels: The number of labelled rows of the target that has most.
        is_scarce_text: Whether a few labels must do for long texts, which a model of the usual size learns by heart.
        has_many_samples: Whether their last steps alone are enough to judge a model by.
        hidden: The width of hidden layers.
        batch_size: The samples in a batch.
        batches: The batches in a pass.
        passes: The most passes in a run.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self._labels_in_sample = max(1.0, *(rows_in_sample(each.nesting) for each in task.targets))
        self.labels = task.samples * self._labels_in_sample
        words = sum(each.count for each in task.inputs if each.role == "text")
        self.is_scarce_text = self.labels < _FEW_LABELS and words > _LONG_TEXT * self.labels
        self._is_ample_text = self.labels > _MANY_LABELS and words >= self.labels / 2
        self.has_many_samples = task.samples >= _MANY_SAMPLES
        self._has_items = any(map(is_item, task.targets))
        self._sets = [each for each in task.targets if each.field.kind == "categories"]
        self._has_many_tags = any(each.size > _MANY_TAGS for each in self._sets) and not self._has_items
        self.hidden = self._hidden() if task.size is None else task.size
        self.batch_size = self._batch_size()
        self.batches = math.ceil(max(task.samples, 1) / self.batch_size)
        self.passes = self._passes()

    def l2_rate(self, precision: float) -> float:
        """The L2 rate that amounts to a normal prior of this precision, which counts once in each pass."""
        return float(f"{precision / self.batches:.2g}")

    def training(self) -> dict[str, Any]:
        """The keys of [training]."""
        passes, rate, decay = self.passes, 0.004, 0.05
        if self.is_scarce_text:
            rate = 0.001
        elif self._has_many_tags:  # a tag is seldom true, so its weights must move far when it is
            rate = 0.016
        if self._has_items:  # an item's row is seldom used, so it must move far, and forget over the whole run
            rate, decay = 0.016, min(float(f"{_DECAY_IN_RUN / (passes * self.batches):.1g}"), 0.3)
        keys = {
            "batch_size": self.batch_size,
            "learning_method": {"type": "adamw", "weight_decay": decay},
            "learning_rate": rate,
            "learning_rate_schedule": "cosine",
            "gradient_clipping_norm": max(20, int(float(f"{2 * self.batch_size * self._labels_in_sample:.1g}"))),
            "num_passes": passes,
            "early_stopping": max(passes // 2, 3),
            "monitor": "auto",
        }
        if self._is_ample_text and not self._has_items:  # it overfits before the rate has fallen enough to be steady
            keys |= {"average_window": 0.5, "max_average_window": self.batches}
        return keys

    def _hidden(self) -> int:
        if self.is_scarce_text:
            return 32
        if self._has_many_tags:
            return 128
        return 96 if self.labels > _MANY_LABELS and not self._has_items else 64

    def _batch_size(self) -> int:
        usual = 32
        if self._has_items:
            usual = 128 if self.labels > _MANY_LABELS else 64
        fitting = round(_LABELS_IN_BATCH * usual / 32 / self._labels_in_sample)
        return max(min(usual, self.task.samples // _BATCHES, fitting), min(self.task.samples, 2), 1)

    def _passes(self) -> int:
        is_brief = self.is_scarce_text or self._has_items or self.task.samples <= _BATCHES  # more would overfit
        updates = 300 if is_brief else 3000 if self._sets else 1000
        fewest = 6 if self.is_scarce_text or any(map(is_item, self._sets)) else 10
        return min(max(math.ceil(updates / self.batches), fewest), max(50_000 // self.batches, 3))
