"""The model that `rgm init` writes for a task: the layers from the encoded inputs to each target, and the training."""

from typing import Any

from rgm.errors import DataError
from rgm.layers.config.drafting.encoders import DROPOUT, Encoders, Part
from rgm.layers.config.drafting.sections import Section, field_keys
from rgm.layers.config.drafting.sizing import Sizing, is_item, is_rare
from rgm.layers.config.drafting.task import Task, Variable

_FULL_SOFTMAX, _SAMPLED = 10_000, 512  # of more items than the first, training draws the second
_WIDE = 150  # columns of summaries
_MOST_SHIFTED = 30  # classes, for each of which a rare id may have an offset
_OFFSET_PRECISION, _PRECISION_BESIDE_TOTALS = 3.0, 100.0  # of the normal priors that hold weights near 0
_REMARKS = {
    "per": "one for all of its rows",
    "optional": "cells may be blank",
    "prior": "starts from the labels' frequencies",
    "recency": "later steps count for more",
    "sampled": "items drawn for each step in training",
    "num_passes": "at most",
    "early_stopping": "passes without a better score on the dev set",
    "min_passes": "before the dev set chooses the best",
    "average_window": "the model is a mean of recent weights",
    "monitor": "the score that suits the first target",
}


def model_sections(task: Task) -> list[Section]:
    """The [layers], [targets] and [training] of a config, in the order of the file, after any further [inputs]."""
    recipe = _Recipe(task)
    targets = [recipe.target(each) for each in task.targets]
    kinds = [each.keys.get(key) for each in recipe.layers.sections for key in ("type", "cell")]
    if task.cell and task.cell not in kinds:
        lacking = "steps that have times" if task.cell == "decay_gru" else "steps in order"
        raise DataError(f"the data has no {lacking}, so there is no use for --cell {task.cell}")
    written = sorted(recipe.layers.sections, key=lambda section: section.title.startswith("layers"))
    return [*written, *targets, Section("training", recipe.sizing.training() | recipe.changes, remarks=_REMARKS)]


class _Recipe:
    """Writes the layers that lead to each target. `changes` are the keys of [training] that those layers call for."""

    def __init__(self, task: Task) -> None:
        self.task, self.sizing = task, Sizing(task)
        self.layers = Encoders(task, self.sizing)
        self.changes: dict[str, Any] = {}

    def target(self, target: Variable) -> Section:
        """Write a target's layers, and return its own section."""
        inputs = [each for each in self.task.inputs if each.role != "history"]
        rare = _shifting_ids(target, inputs)
        inputs = [each for each in inputs if each not in rare]
        parts = self.layers.reduce(self.layers.read(inputs), target.nesting)
        if is_item(target):
            keys = self._next_item(target, parts)
        else:
            last = self._in_context(target, parts) if target.nesting else self._for_sample(inputs, parts)
            keys = {"input": last.name} | ({"prior": True} if target.field.has_words else {})
        shifts = [self._shift(each, target) for each in rare]
        if offsets := [*shifts, *self._from_totals(target, inputs), *self._latest(target)]:
            keys["offset"] = [each.name for each in offsets]
        comment = "What is predicted. Its cost and its scores follow from its kind."
        return Section(f"targets.{target.name}", keys | field_keys(target.field), (comment,), _REMARKS)

    def _shift(self, ids: Variable, target: Variable) -> Part:
        """A random intercept for each id."""
        start = {"initial_std": 0, "learning_rate": 3, "l2_rate": self.sizing.l2_rate(_OFFSET_PRECISION)}
        keys = {"type": "embedding", "input": ids.name, "size": target.name, "param_attr": start}
        comment = "Each of many rare ids only shifts the scores, and is held near 0 until its labels say otherwise."
        return self.layers.layer(f"{ids.name}_offset", comment, Part("", ids.nesting, 0), **keys)

    def _from_totals(self, target: Variable, inputs: list[Variable]) -> list[Part]:
        """For a sample's quantity, a linear function of its totals, which extrapolates as a hidden layer does not."""
        amounts = [each for each in inputs if each.nesting and each.field.kind == "numbers" and not each.source]
        if target.nesting or target.field.has_words or not amounts:
            return []
        if any(each.field.scale == "log" for each in amounts):  # as money is: its total then tends to say nearly all
            self.changes["regularization"] = self.sizing.l2_rate(_PRECISION_BESIDE_TOTALS)
            if len(self.task.targets) == 1:  # held so, it does not overfit, and a few large labels make dev noisy
                self.changes["min_passes"] = self.sizing.passes // 2
        self.changes |= {"average_window": 0.5, "max_average_window": 5 * self.sizing.batches}
        totals, free = [self.layers.totals(each).name for each in amounts], {"initial_std": 0, "l2_rate": 0}
        keys = {"input": totals, "size": target.name, "param_attr": free | {"learning_rate": 4}, "bias_attr": free}
        comment = "The totals go straight to the output."
        return [self.layers.layer("direct", comment, Part("", (), target.size), type="fused_linear", **keys)]

    def _latest(self, target: Variable) -> list[Part]:
        """For the next value of a series, its latest one, so that the layers have only the change to predict."""
        source = self.layers.inputs.get(target.source or "")
        if not (source and target.field.next_step and target.field.kind == "numbers"):
            return []
        is_alike = (source.size, source.field.scale) == (target.size, target.field.scale) and not source.field.scale_by
        return [Part(source.name, source.nesting, source.size)] if is_alike else []

    def _for_sample(self, inputs: list[Variable], parts: list[Part]) -> Part:
        """A hidden layer over the encoded levels, the attributes and the summaries."""
        if not (summaries := self.layers.summaries(inputs)):
            is_encoded = len(parts) == 1 and any(each.nesting for each in inputs)
            return parts[0] if is_encoded else self.layers.join(parts, "hidden", act="relu")
        joined, size = self.layers.join(summaries, "summaries"), self.sizing.hidden
        if joined.size > _WIDE:
            size = 256
            self.changes |= {"learning_method": {"type": "adamw", "weight_decay": 1.0}, "learning_rate": 0.001}
        comment = "A value that is far from the usual, on either side, is often what matters."
        unusual = self.layers.layer("unusual", comment, joined, type="addto", input=joined.name, act="abs")
        return self.layers.join([*parts, joined, unusual], "hidden", size=size, act="relu", dropout=DROPOUT)

    def _in_context(self, target: Variable, parts: list[Part]) -> Part:
        """Each step of a target's innermost level, among the others that it may see."""
        layers, depth = self.layers, len(target.nesting)
        if outcomes := [each for each in self.task.inputs if each.role == "history" and each.nesting == target.nesting]:
            return self._after_history(target, parts, outcomes)
        is_causal = target.field.next_step or (self.task.one_way and depth == 1)
        steps = layers.join(parts)
        if is_causal:
            comment = "Each step after those before it. One way only, so that it cannot see ahead."
            return layers.recurrent("context", comment, steps, True, _series_levels(target), dropout=DROPOUT)
        if target.nesting[-1].is_ordered:
            return layers.recurrent("context", "Each step in its context.", steps, False, depth - 1, dropout=DROPOUT)
        whole = layers.reduce([steps], target.nesting[:-1])
        return layers.join([steps, *whole], "context", act="relu", dropout=DROPOUT)

    def _after_history(self, target: Variable, parts: list[Part], labels: list[Variable]) -> Part:
        """Each step beside the earlier steps and their labels, which are crossed with the most telling category."""
        layers, hidden, levels = self.layers, self.sizing.hidden, _series_levels(target)
        within = {"within": levels} if levels else {}
        known = layers.read(labels)
        own = [layers.inputs[each.name] for each in parts if not each.size and each.nesting == target.nesting]
        categories = [each for each in own if each.field.kind == "category"]
        if categories and labels[0].size <= 10:
            keys = {"a": max(categories, key=lambda each: each.size).name, "b": labels[0].name, "size": hidden}
            known.append(layers.layer("crossed", "", known[0], type="cross", **keys))
        if not any(each.nesting == target.nesting for each in parts):  # the labels are all that the steps have
            outcome, comment = layers.join(known, "outcome", size=hidden), "No step sees its own label."
            before = layers.layer("before", comment, outcome, type="previous", input=outcome.name, **within)
            return layers.recurrent("context", "", layers.join([before, *parts]), True, levels, dropout=DROPOUT)
        step = layers.join(parts, size=hidden)
        outcome = layers.join([step, *known], "outcome", size=hidden)
        keys = {"input": step.name, "outcome": outcome.name, "dropout_rate": 0.2, "dropout": 0.2} | layers.cell(step)
        comment = "Each step beside the earlier steps and their outcomes. No step sees its own."
        return layers.layer("context", comment, step, type="history", **keys, **within)

    def _next_item(self, target: Variable, parts: list[Part]) -> dict[str, Any]:
        """A softmax that shares the table of the items so far, and has a term for those that came before."""
        layers, source = self.layers, self.layers.inputs[target.source or ""]
        (steps,) = layers.read([source])
        if others := [each for each in parts if each != steps]:
            rest = layers.join(others, "details", size=steps.size, dropout=DROPOUT)
            if rest.nesting != steps.nesting:
                rest = layers.layer("repeated", "", steps, type="expand", input=rest.name, expand_as=steps.name)
            steps = layers.layer("step", "", steps, type="addto", input=[steps.name, rest.name])
        keys: dict[str, Any] = {"input": steps.name, "dropout_rate": 0.3, "dropout": 0.3} | layers.cell(steps)
        if levels := _series_levels(target):
            keys["within"] = levels
        state = layers.layer("state", "Each step after those before it.", steps, type="residual_rnn", **keys)
        keys = {"input": state.name, "size": target.name} | ({} if levels else {"history": source.name})
        keys |= {"param_attr": {"name": f"{source.name}_table"}, "prior": target.name}
        if not levels and source.count > 64 * self.task.samples:
            keys["capacity"] = 512
        comment = "A probability for each item, from the input's own table."
        keys = {"prediction": layers.layer("items", comment, state, type="item_softmax", **keys).name}
        if target.size > _FULL_SOFTMAX:
            keys["sampled"] = _SAMPLED
        is_basket = target.field.kind == "categories"
        if len(target.nesting) == 1 and self.sizing.has_many_samples and (is_basket or not target.field.split):
            keys["recency"] = 4 if is_basket else 1  # what is wanted is the step after a sample's last
            if is_basket and target is self.task.targets[0]:
                self.changes["monitor"] = "last_ndcg@10"
        return keys


def _series_levels(target: Variable) -> int:
    """How many outer levels hold separate series. Running on from one into the next would show it the future."""
    return max((depth for depth, level in enumerate(target.nesting[:-1], 1) if not level.is_ordered), default=0)


def _shifting_ids(target: Variable, inputs: list[Variable]) -> list[Variable]:
    """The rare ids that only shift a target's scores, since deeper layers would learn their labels by heart."""
    beside = [each for each in inputs if each.nesting[: len(target.nesting)] == target.nesting]
    crossed = {each.source for each in inputs}
    rare = [each for each in beside if is_rare(each) and each.nesting == target.nesting and each.name not in crossed]
    return [] if target.size > _MOST_SHIFTED or target.field.next_step or rare == beside else rare
