"""`Target`: what kind of task a head solves, and so which scores suit it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from rgm.metrics.leaks import find_leak, inputs_of_column
from rgm.metrics.metric import THRESHOLD, unknown_id
from rgm.metrics.tags import Tags
from rgm.metrics.verdicts import leak_warning
from rgm.readers import Encoding, Field
from rgm.readers.fitted_state import UNKNOWN
from rgm.readers.spelling import natural_order
from rgm.spec.heads import Head
from rgm.spec.job import Evaluator, Job

ITEM_CUTOFFS, LABEL_CUTOFFS = (5, 10), (1, 3, 5)
MANY_ITEMS = 100  # beyond so many items or members of sets, none is scored apart
_YES = ("yes", "y", "true", "t", "positive", "pos")


@dataclass(frozen=True)
class Target:
    """A field that one of a model's outputs predicts.

    Attributes:
        job: The model's job.
        encoding: Its encoding.
        head: The output's head.
        field: The field.
        prefix: What its scores' names start with among all of a report's figures.
    """

    job: Job
    encoding: Encoding
    head: Head
    field: Field
    prefix: str

    @cached_property
    def names(self) -> Sequence[str]:
        """The labels, by id. Empty for numbers."""
        return self.encoding.names(self.field.name) or ()

    @cached_property
    def unknown(self) -> int | None:
        """The id of `<unk>`, which is never predicted."""
        return unknown_id(self.names)

    @cached_property
    def classes(self) -> list[int]:
        """The ids that can be labels. An input that shares the vocabulary may have added `<unk>` and the blank."""
        return [id for id, name in enumerate(self.names) if name not in (UNKNOWN, "")]

    @cached_property
    def positive(self) -> int | None:
        """Of two classes that have probabilities: the greater number, or a word for yes, or the rarer in training."""
        if self.head.decoding != "class" or len(self.classes) != 2:
            return None
        names, prior = {id: self.names[id].lower() for id in self.classes}, self.job.priors.get(self.field.name)
        with suppress(ValueError):
            return max(names, key=lambda id: float(names[id]))
        return max(names, key=lambda id: (names[id] in _YES, -prior[id] if prior else 0, natural_order(names[id])))

    @cached_property
    def tags(self) -> Tags | None:
        """The tagging scheme, if each step has a label whose name is a tag."""
        is_tagging = self.field.kind == "category" and self.has_steps and not self.field.next_step
        return Tags.named(self.names) if is_tagging else None

    @property
    def has_steps(self) -> bool:
        return self.encoding.input_types[self.field.name].depth > 0

    @cached_property
    def recommends(self) -> bool:
        """Whether the task is to rank items, as it is for the next item or basket."""
        has_choice = self.head.decoding in ("class", "classes") and self.positive is None
        return self.head.decoding == "ranked" or (self.field.next_step and has_choice)

    @property
    def has_many_items(self) -> bool:
        """Whether it ranks too many items for each to be scored as a class."""
        return self.recommends and len(self.classes) > MANY_ITEMS

    @property
    def recall_evaluators(self) -> list[Evaluator]:
        """The evaluators of recall at k that its scores stand for."""
        is_ranked = self.head.decoding in ("class", "classes", "ranked")
        return [each for each in self.job.evaluators if is_ranked and each.kind == "recall_at_k" and self.owns(each)]

    @cached_property
    def cutoffs(self) -> tuple[int, ...]:
        """Each k for the scores at k: those of its evaluators of recall, or else the usual ones."""
        stated = [each.options["k"] for each in self.recall_evaluators]
        if stated or not (self.recommends or self.head.decoding == "classes"):
            return tuple(dict.fromkeys(stated))
        return tuple(k for k in (ITEM_CUTOFFS if self.recommends else LABEL_CUTOFFS) if k < len(self.classes))

    @cached_property
    def main(self) -> str:
        """The name of the score that best sums up the task. Higher is better."""
        if not self.field.has_words:
            return "r2"
        if self.recommends:
            return "ndcg@10" if 10 in self.cutoffs else "mrr"
        if self.field.kind == "categories":
            return "f1"
        if self.tags:
            return "span_f1"
        return "macro_f1" if self.positive is None else "auroc"

    @cached_property
    def sees_history(self) -> bool:
        """Whether the model is given the labels of a sample's earlier steps, which a baseline may then use too."""
        fed = self.job.graph.inputs_needed_by([self.head.layer])
        is_fed = any(each.name in fed for each in inputs_of_column(self.encoding, self.field))
        return self.field.next_step or (self.has_steps and is_fed)

    @cached_property
    def leak(self) -> str | None:
        """The layer through which a step can see its own label, if there is one."""
        return find_leak(self.job.graph, self.encoding, self.field, self.head.layer)

    def owns(self, evaluator: Evaluator) -> bool:
        """Whether an evaluator compares this output with this field, over the same steps and with no other weights."""
        roles, layers = evaluator.layers, self.job.graph.layers
        fields = {role: layers[name].op.input_name or name for role, name in roles.items()}
        is_same = fields.get("label") == self.field.name and fields.get("weight") == self.head.mask
        has_threshold = evaluator.options.get("threshold", THRESHOLD) != THRESHOLD
        return layers[roles["input"]] is layers[self.head.layer] and is_same and not has_threshold


def targets_of(job: Job) -> list[Target]:
    """The targets of a model that has readers, in the order of its outputs. Of two for one field, the first counts."""
    if (encoding := job.encoding) is None:
        return []
    targets: dict[str, Target] = {}
    scored = [each.layers["label"] for each in job.evaluators if "label" in each.layers]
    labelled = job.graph.inputs_needed_by([*job.graph.costs, *scored])
    for head in (job.heads[layer] for layer in job.graph.outputs):
        field = encoding.fields.get(head.field or "")
        if field is None or not field.target or field.name not in labelled or field.name in targets:
            continue
        is_path = head.decoding == "rows" and job.graph.layers[head.layer].type.kind == "ids"
        if head.decoding in ("class", "classes", "ranked", "numbers") or (is_path and field.kind == "category"):
            targets[field.name] = Target(job, encoding, head, field, f"{field.name}_" if targets else "")
    return list(targets.values())


def warn_of_leaks(job: Job) -> None:
    """Log a warning for each target that the model can see as it predicts it."""
    for target in targets_of(job):
        if target.leak:
            logging.getLogger("rgm").warning("%s", leak_warning(target.field.name, target.leak))
