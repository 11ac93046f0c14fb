"""A commented TOML config for a plan: one encoder for each level of nesting, from the innermost outwards."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rgm.layers.config.drafting.roles import Plan
from rgm.layers.config.drafting.streams import Shape, Stream
from rgm.readers import Field

_HIDDEN = 64
_DROPOUT = 0.25
_BATCHES = 40  # in a pass, at least, where the samples allow
_STEPS_IN_BATCH = 700  # labels in one batch, at most, where samples hold many


@dataclass(frozen=True)
class _Made:
    """A layer that has been written."""

    name: str
    shape: Shape


def write_config(plan: Plan, files: Mapping[str, str]) -> str:
    """`files` are the train, dev and test files, as the config should name them."""
    writer = _Writer(plan)
    writer.data(files)
    for stream in plan.inputs:
        writer.table(f"inputs.{stream.field.name}", "", **_keys(stream.field))
    writer.table(
        f"targets.{plan.target.field.name}", *writer.about_target(), input=writer.model(), **writer.target_keys
    )
    writer.training()
    return "\n\n".join(writer.parts) + "\n"


def _keys(field: Field) -> dict[str, Any]:
    keys = {key: value for key, value in field.to_json().items() if key not in ("name", "target")}
    if field.columns == (field.name,):
        keys.pop("column", None)
    return keys


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return _toml(value[0]) if len(value) == 1 else f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


_REMARKS = {
    "held_out": "this share of the samples is the dev set",
    "group_by": "rows that agree here are one sample",
    "per": "one for all of its rows",
    "min_count": "rarer words count as unknown",
    "optional": "some cells are blank",
    "within": "starts afresh for each item of this many outer levels",
    "levels": "only the innermost level",
    "num_passes": "at most",
    "early_stopping": "passes without a better score on the dev set",
}


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.target_keys = _keys(plan.target.field)
        self.names = {stream.field.name for stream in (*plan.inputs, plan.target)}
        self.parts = ["# Written by `rgm init`. Try another value without editing, as in --set training.batch_size=16"]

    def table(self, title: str, *comments: str, **keys: Any) -> None:
        *path, name = title.split(".")
        lines = [
            *map(_comment, filter(None, comments)),
            f"[{'.'.join([*path, name if name.isascii() else _toml(name)])}]",
        ]
        for key, value in keys.items():
            lines.append(f"{key} = {_toml(value)}" + (f"  # {_REMARKS[key]}" if key in _REMARKS else ""))
        self.parts.append("\n".join(lines))

    def data(self, files: Mapping[str, str]) -> None:
        layout = self.plan.format.to_json()
        held_out = {} if "dev" in files else {"held_out": 0.1}
        left_out = [f"'{name}' is {role}." for name, role in self.plan.roles.items() if role.startswith("left out")]
        self.table(
            "data", "Paths start from this file's folder.", **files, **held_out, format=layout.pop("kind"), **layout
        )
        if left_out:
            self.parts.append("\n".join(map(_comment, left_out)))

    def about_target(self) -> list[str]:
        advice = ['For rare classes, add class_weights = "balanced".'] * (self.plan.target.field.kind == "category")
        return ["What is predicted. Its last layer, its cost and its scores follow from its kind.", *advice]

    def training(self) -> None:
        plan = self.plan
        samples_per_batch = min(32, plan.samples // _BATCHES, int(_STEPS_IN_BATCH / plan.labels_per_sample))
        is_classifier = plan.target.field.kind == "category" and not plan.target.field.next_step
        has_reliable_accuracy = is_classifier and plan.samples * plan.labels_per_sample >= 1000
        self.table(
            "training",
            batch_size=max(samples_per_batch, 2),
            learning_method="adam",
            learning_rate=0.003,
            gradient_clipping_threshold=5.0,
            num_passes=15 if plan.samples * plan.labels_per_sample > 20_000 else 40,
            early_stopping=3 if plan.samples * plan.labels_per_sample > 1000 else 8,
            **({"monitor": "accuracy"} if has_reliable_accuracy else {}),
        )

    def model(self) -> str:
        """Write the layers, and give the name of the last."""
        goal = self.plan.target.shape
        made = [self._embed(stream) for stream in self.plan.inputs]
        while deeper := [each for each in made if each.shape != goal[: len(each.shape)]]:
            shape = max((each.shape for each in deeper), key=len)
            joined = self._join([each for each in made if each.shape == shape])
            made = [each for each in made if each.shape != shape] + [self._summarise(joined)]
        like = next(each for each in made if each.shape == goal)
        joined = self._join([each if each.shape == goal else self._repeat(each, like) for each in made])
        if goal:
            return self._read(joined, "context", "Each step in its context.", self.plan.target.field.next_step).name
        if len(made) == 1 and any(stream.shape for stream in self.plan.inputs):
            return joined.name
        return self._layer("hidden", "", (), type="fc", input=joined.name, size=_HIDDEN, act="relu").name

    def _layer(self, name: str, comment: str, shape: Shape, **keys: Any) -> _Made:
        unique = next(each for each in (name, *(f"{name}{n}" for n in range(2, 10_000))) if each not in self.names)
        self.names.add(unique)
        self.table(f"layers.{unique}", comment, **keys)
        return _Made(unique, shape)

    def _embed(self, stream: Stream) -> _Made:
        field = stream.field
        if field.kind == "numbers":
            return _Made(field.name, stream.shape)
        size = 64 if stream.values > 200 else 32 if stream.values > 16 else 8
        keys: dict[str, Any] = {"input": field.name, "size": size}
        kind = {"type": "fc", "act": "linear"} if field.kind == "categories" else {"type": "embedding"}
        keys |= {"param_attr": {"initial_std": 0.1}} | ({"dropout": _DROPOUT} if stream.values > 200 else {})
        pretrained = stream.values > 200 and field.kind == "category"
        advice = 'To start from word2vec or GloVe, add vectors = "FILE" and match its size.' * pretrained
        return self._layer(f"{field.name}_embedded", advice, stream.shape, **kind, **keys)

    def _join(self, parts: list[_Made]) -> _Made:
        if len(parts) == 1:
            return parts[0]
        return self._layer("joined", "", parts[0].shape, type="concat", input=[part.name for part in parts])

    def _repeat(self, part: _Made, like: _Made) -> _Made:
        return self._layer(f"{part.name}_repeated", "", like.shape, type="expand", input=part.name, expand_as=like.name)

    def _read(self, sequence: _Made, name: str, comment: str, one_way: bool = False) -> _Made:
        keys: dict[str, Any] = {"type": "simple_gru2" if one_way else "bidirectional_gru", "input": sequence.name}
        keys |= {"size": _HIDDEN} | ({} if one_way else {"return_seq": True})
        keys |= {"within": len(sequence.shape) - 1} if len(sequence.shape) > 1 else {}
        keys |= {"dropout": _DROPOUT} if name == "context" else {}
        return self._layer(
            name, comment + " One way only, so that it cannot see ahead." * one_way, sequence.shape, **keys
        )

    def _summarise(self, sequence: _Made) -> _Made:
        depth = len(sequence.shape)
        states = self._read(sequence, f"level{depth}", f"Read the items of level {depth} both ways...")
        keys = {"type": "pooling", "input": states.name, "pooling_type": "max"} | ({"levels": 1} if depth > 1 else {})
        comment = "...and make one vector of them."
        return self._layer(f"{states.name}_pooled", comment, sequence.shape[:-1], **keys, dropout=_DROPOUT)
