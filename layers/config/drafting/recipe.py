"""The model that `rgm init` writes for a task: one encoder for each level of nesting, and the training settings."""

from dataclasses import dataclass
from typing import Any

from rgm.layers.config.drafting.sections import Section, field_keys
from rgm.layers.config.drafting.task import Nesting, Task, Variable

_HIDDEN = 64
_DROPOUT = 0.25
_BATCHES = 40  # in a pass, at least, where the samples allow
_STEPS_IN_BATCH = 700  # labels in one batch, at most, where samples hold many
_REMARKS = {
    "per": "one for all of its rows",
    "optional": "some cells are blank",
    "within": "starts afresh for each item of this many outer levels",
    "levels": "only the innermost level",
    "num_passes": "at most",
    "early_stopping": "passes without a better score on the dev set",
    "monitor": "the score that suits the first target",
}


def model_sections(task: Task) -> list[Section]:
    """The [layers], [targets] and [training] of a config, in the order of the file."""
    layers = _Layers(task)
    targets = [_target(target, layers.towards(target)) for target in task.targets]
    return [*layers.sections, *targets, _training(task)]


def _target(target: Variable, input: str) -> Section:
    comment = "What is predicted. Its last layer, its cost and its scores follow from its kind."
    advice = 'For rare classes, add class_weights = "balanced".' if target.field.kind == "category" else ""
    return Section(f"targets.{target.name}", {"input": input, **field_keys(target.field)}, (comment, advice), _REMARKS)


def _training(task: Task) -> Section:
    target = task.targets[0]
    labels = max(target.count, task.samples)
    samples_per_batch = min(32, task.samples // _BATCHES, _STEPS_IN_BATCH * task.samples // labels)
    keys = {
        "batch_size": max(samples_per_batch, 2),
        "learning_method": "adam",
        "learning_rate": 0.003,
        "gradient_clipping_threshold": 5.0,
        "num_passes": 15 if labels > 20_000 else 40,
        "early_stopping": 3 if labels > 1000 else 8,
        "monitor": "auto",
    }
    return Section("training", keys, remarks=_REMARKS)


@dataclass(frozen=True)
class _WrittenLayer:
    """A layer or input that the config already has, with the nesting of its output."""

    name: str
    nesting: Nesting


class _Layers:
    """Collects the [layers] of a config in `sections`."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.names = {each.name for each in (*task.inputs, *task.targets)}
        self.sections: list[Section] = []
        self.embedded = [self._embed(each) for each in task.inputs]

    def towards(self, target: Variable) -> str:
        """Write the layers, from the innermost level out to the target's, and return the name of the last."""
        goal, made = target.nesting, self.embedded
        while deeper := [each for each in made if each.nesting != goal[: len(each.nesting)]]:
            nesting = max((each.nesting for each in deeper), key=len)
            joined = self._join([each for each in made if each.nesting == nesting])
            made = [each for each in made if each.nesting != nesting] + [self._summarise(joined)]
        like = next(each for each in made if each.nesting == goal)
        joined = self._join([each if each.nesting == goal else self._repeat(each, like) for each in made])
        if goal:
            return self._read(joined, "context", "Each step in its context.", target.field.next_step).name
        if len(made) == 1 and any(each.nesting for each in self.task.inputs):
            return joined.name
        return self._layer("hidden", "", (), type="fc", input=joined.name, size=_HIDDEN, act="relu").name

    def _layer(self, name: str, comment: str, nesting: Nesting, **keys: Any) -> _WrittenLayer:
        unique, number = name, 1
        while unique in self.names:
            number += 1
            unique = f"{name}{number}"
        self.names.add(unique)
        self.sections.append(Section(f"layers.{unique}", keys, (comment,), _REMARKS))
        return _WrittenLayer(unique, nesting)

    def _embed(self, input: Variable) -> _WrittenLayer:
        field = input.field
        if not field.has_words:
            return _WrittenLayer(field.name, input.nesting)
        size = 32 if input.size > 16 else 8
        keys: dict[str, Any] = {"input": field.name, "size": size, "param_attr": {"initial_std": 0.1}}
        advice = ""
        if input.size > 200:
            keys.update(size=64, dropout=_DROPOUT)
            if field.kind == "category":
                advice = 'To start from word2vec or GloVe, add vectors = "FILE" and match its size.'
        kind = {"type": "fc", "act": "linear"} if field.kind == "categories" else {"type": "embedding"}
        return self._layer(f"{field.name}_embedded", advice, input.nesting, **kind, **keys)

    def _join(self, parts: list[_WrittenLayer]) -> _WrittenLayer:
        if len(parts) == 1:
            return parts[0]
        return self._layer("joined", "", parts[0].nesting, type="concat", input=[part.name for part in parts])

    def _repeat(self, part: _WrittenLayer, like: _WrittenLayer) -> _WrittenLayer:
        name = f"{part.name}_repeated"
        return self._layer(name, "", like.nesting, type="expand", input=part.name, expand_as=like.name)

    def _read(self, sequence: _WrittenLayer, name: str, comment: str, one_way: bool = False) -> _WrittenLayer:
        """Write a GRU over the innermost level: bidirectional, unless `one_way`."""
        keys: dict[str, Any] = {"input": sequence.name, "size": _HIDDEN}
        if one_way:
            comment += " One way only, so that it cannot see ahead."
        else:
            keys["return_seq"] = True
        if len(sequence.nesting) > 1:
            keys["within"] = len(sequence.nesting) - 1
        if name == "context":
            keys["dropout"] = _DROPOUT
        kind = "simple_gru2" if one_way else "bidirectional_gru"
        return self._layer(name, comment, sequence.nesting, type=kind, **keys)

    def _summarise(self, sequence: _WrittenLayer) -> _WrittenLayer:
        """Write an encoder that reduces the innermost level to one vector."""
        depth = len(sequence.nesting)
        states = self._read(sequence, f"level{depth}", f"Read the items of level {depth} both ways...")
        keys = {"type": "pooling", "input": states.name, "pooling_type": "max"} | ({"levels": 1} if depth > 1 else {})
        comment = "...and make one vector of them."
        return self._layer(f"{states.name}_pooled", comment, sequence.nesting[:-1], **keys, dropout=_DROPOUT)
