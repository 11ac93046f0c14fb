"""Writing an outline as a commented TOML config, with one encoder for each level of nesting."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rgm.layers.config.drafting.fields import NestedField, Nesting
from rgm.layers.config.drafting.roles import Outline
from rgm.readers import Field

_HIDDEN = 64
_DROPOUT = 0.25
_BATCHES = 40  # in a pass, at least, where the samples allow
_STEPS_IN_BATCH = 700  # labels in one batch, at most, where samples hold many


@dataclass(frozen=True)
class _WrittenLayer:
    """A layer or input that the config already has, with the nesting of its output."""

    name: str
    nesting: Nesting


def write_config(outline: Outline, files: Mapping[str, str]) -> str:
    """The config's text. `files` maps 'train', 'dev' and 'test' to paths, as the config should name them."""
    writer = _ConfigWriter(outline)
    writer.data(files)
    for nested in outline.inputs:
        writer.table(f"inputs.{nested.field.name}", **_keys(nested.field))
    writer.target(writer.model())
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


class _ConfigWriter:
    """Collects a config's tables and comments in `parts`, in the order of the file."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.names = {nested.field.name for nested in (*outline.inputs, outline.target)}
        self.parts = ["# Written by `rgm init`. Try another value without editing, as in --set training.batch_size=16"]

    def table(self, title: str, *comments: str, **keys: Any) -> None:
        *path, name = title.split(".")
        header = ".".join([*path, name if name.isascii() else _toml(name)])
        lines = [*(_comment(comment) for comment in comments if comment), f"[{header}]"]
        for key, value in keys.items():
            lines.append(f"{key} = {_toml(value)}" + (f"  # {_REMARKS[key]}" if key in _REMARKS else ""))
        self.parts.append("\n".join(lines))

    def data(self, files: Mapping[str, str]) -> None:
        layout = self.outline.format.to_json()
        held_out = {} if "dev" in files else {"held_out": 0.1}
        left_out = [f"'{name}' is {role}." for name, role in self.outline.roles.items() if role.startswith("left out")]
        comment = "Paths start from this file's folder."
        self.table("data", comment, **files, **held_out, format=layout.pop("kind"), **layout)
        if left_out:
            self.parts.append("\n".join(map(_comment, left_out)))

    def target(self, input: str) -> None:
        field = self.outline.target.field
        comment = "What is predicted. Its last layer, its cost and its scores follow from its kind."
        advice = 'For rare classes, add class_weights = "balanced".' if field.kind == "category" else ""
        self.table(f"targets.{field.name}", comment, advice, input=input, **_keys(field))

    def training(self) -> None:
        outline = self.outline
        labels = outline.samples * outline.labels_per_sample
        samples_per_batch = min(32, outline.samples // _BATCHES, int(_STEPS_IN_BATCH / outline.labels_per_sample))
        is_classifier = outline.target.field.kind == "category" and not outline.target.field.next_step
        has_reliable_accuracy = is_classifier and labels >= 1000
        self.table(
            "training",
            batch_size=max(samples_per_batch, 2),
            learning_method="adam",
            learning_rate=0.003,
            gradient_clipping_threshold=5.0,
            num_passes=15 if labels > 20_000 else 40,
            early_stopping=3 if labels > 1000 else 8,
            **({"monitor": "accuracy"} if has_reliable_accuracy else {}),
        )

    def model(self) -> str:
        """Write the layers, from the innermost level outwards, and return the name of the last."""
        goal = self.outline.target.nesting
        made = [self._embed(nested) for nested in self.outline.inputs]
        while deeper := [each for each in made if each.nesting != goal[: len(each.nesting)]]:
            nesting = max((each.nesting for each in deeper), key=len)
            joined = self._join([each for each in made if each.nesting == nesting])
            made = [each for each in made if each.nesting != nesting] + [self._summarise(joined)]
        like = next(each for each in made if each.nesting == goal)
        joined = self._join([each if each.nesting == goal else self._repeat(each, like) for each in made])
        if goal:
            return self._read(joined, "context", "Each step in its context.", self.outline.target.field.next_step).name
        if len(made) == 1 and any(nested.nesting for nested in self.outline.inputs):
            return joined.name
        return self._layer("hidden", "", (), type="fc", input=joined.name, size=_HIDDEN, act="relu").name

    def _layer(self, name: str, comment: str, nesting: Nesting, **keys: Any) -> _WrittenLayer:
        unique, number = name, 1
        while unique in self.names:
            number += 1
            unique = f"{name}{number}"
        self.names.add(unique)
        self.table(f"layers.{unique}", comment, **keys)
        return _WrittenLayer(unique, nesting)

    def _embed(self, nested: NestedField) -> _WrittenLayer:
        field = nested.field
        if field.kind == "numbers":
            return _WrittenLayer(field.name, nested.nesting)
        size = 32 if nested.distinct > 16 else 8
        keys: dict[str, Any] = {"input": field.name, "size": size, "param_attr": {"initial_std": 0.1}}
        advice = ""
        if nested.distinct > 200:
            keys.update(size=64, dropout=_DROPOUT)
            if field.kind == "category":
                advice = 'To start from word2vec or GloVe, add vectors = "FILE" and match its size.'
        kind = {"type": "fc", "act": "linear"} if field.kind == "categories" else {"type": "embedding"}
        return self._layer(f"{field.name}_embedded", advice, nested.nesting, **kind, **keys)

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
