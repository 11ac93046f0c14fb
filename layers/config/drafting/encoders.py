"""The [layers] of a drafted config that read the inputs: embeddings, an encoder for each level, and summaries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rgm.layers.config.drafting.sections import Section, field_keys
from rgm.layers.config.drafting.sizing import Sizing, is_item, is_rare, rows_in_sample
from rgm.layers.config.drafting.task import Nesting, Task, Variable

DROPOUT = 0.25
_MOST_SUMMARISED = 150  # columns, or categories times columns, that are summarised
_REMARKS = {
    "within": "starts afresh for each item of this many outer levels",
    "levels": "only the innermost level",
    "length": "a typical number of rows",
    "history": "what the sample has had so far",
    "prior": "starts from the labels' frequencies",
}


@dataclass(frozen=True)
class Part:
    """An input or a layer that the config already has.

    Attributes:
        name: What other layers call it.
        nesting: The levels of its output.
        size: Its width, or 0 for ids and sets, which have yet to be embedded.
        is_text: Whether it comes from words or characters.
    """

    name: str
    nesting: Nesting
    size: int
    is_text: bool = False


class Encoders:
    """Writes layers into `sections`. One that is asked for twice is written once, so targets share what they can."""

    def __init__(self, task: Task, sizing: Sizing) -> None:
        self.task, self.sizing = task, sizing
        self.inputs = {each.name: each for each in task.inputs}
        self.sections: list[Section] = []
        self._names = {each.name for each in (*task.inputs, *task.targets)}

    def layer(self, name: str, comment: str, like: Part, **keys: Any) -> Part:
        """Write a layer with some keys. Its output has the nesting of `like`, and its width unless `size` is a key."""
        if self.task.dropout is not None:
            keys |= {key: self.task.dropout for key in keys if key in ("dropout", "dropout_rate")}
        size = keys["size"] if isinstance(keys.get("size"), int) else like.size
        return replace(like, name=self._write("layers", name, comment, keys), size=size)

    def read(self, inputs: Sequence[Variable]) -> list[Part]:
        """A part for each input, except a category that is crossed with its numbers."""
        crossed = {each.source for each in inputs}
        return [self._embed(each) for each in inputs if each.name not in crossed]

    def reduce(self, parts: Sequence[Part], goal: Nesting) -> list[Part]:
        """Encode the levels that the nesting `goal` does not have, from the innermost outwards."""
        while deeper := [each.nesting for each in parts if each.nesting != goal[: len(each.nesting)]]:
            nesting = max(deeper, key=len)
            encoded = self._encode([each for each in parts if each.nesting == nesting])
            parts = [*(each for each in parts if each.nesting != nesting), encoded]
        return list(parts)

    def join(self, parts: Sequence[Part], name: str = "step", **keys: Any) -> Part:
        """One vector for each row of the deepest of some parts. With no `keys`, a lone dense part is left as it is."""
        deepest = max((each.nesting for each in parts), key=len)
        like, names = Part(name, deepest, 0, any(each.is_text for each in parts)), [each.name for each in parts]
        if not keys and all(each.size and each.nesting == deepest for each in parts):
            total = replace(like, size=sum(each.size for each in parts))
            return self.layer(name, "", total, type="concat", input=names) if len(parts) > 1 else parts[0]
        keys = {"size": max(self.sizing.hidden, *(each.size for each in parts if each.is_text), 0), **keys}
        return self.layer(name, "", like, type="fields", input=names, **keys)

    def recurrent(self, name: str, comment: str, steps: Part, one_way: bool, within: int, **keys: Any) -> Part:
        """A recurrent layer that starts afresh for each item of `within` outer levels."""
        size = self.sizing.hidden // 2 if self.sizing.is_scarce_text else self.sizing.hidden
        cell = self.cell(steps)
        kind = cell.pop("cell", "simple_gru2" if one_way else "bidirectional_gru")
        both_ways = {} if one_way else {"bidirectional" if self.task.cell else "return_seq": True}
        own = {"type": kind, "input": steps.name, "size": size} | cell | both_ways
        keys = own | ({"within": within} if within else {}) | keys
        return replace(self.layer(name, comment, steps, **keys), size=size if one_way else 2 * size)

    def cell(self, steps: Part) -> dict[str, Any]:
        """The keys `cell` and `gaps` for a recurrent layer over these steps, if the user has asked for a cell."""
        if self.task.cell != "decay_gru":
            return {"cell": self.task.cell} if self.task.cell else {}
        times = [each for each in self.task.inputs if each.field.kind == "time" and each.nesting == steps.nesting]
        known = [each.name for each in times if each.role != "history"]
        return {"cell": "decay_gru", "gaps": known[0]} if known else {"cell": "gru"}

    def summaries(self, inputs: Sequence[Variable]) -> list[Part]:
        """Statistics over a whole sample of each sequence of numbers, and counts of each of a few categories."""
        found, crossed = [], {each.source for each in inputs}
        for each in inputs:
            source = self.inputs.get(each.source or "")
            columns = each.size * (source.size if source else 1)
            if not each.nesting or each.name in crossed or columns > _MOST_SUMMARISED:
                continue
            keys: dict[str, Any]
            if source:
                statistics = ["log_count", "mean", "min", "max", "first", "last"]
                keys = {"input": each.name, "by": source.name, "statistics": statistics}
            elif not each.field.has_words:
                keys = {"input": each.name, "length": _typical_length(each)}
                if not all(level.is_ordered for level in each.nesting):  # a set has no first or last row
                    keys["statistics"] = ["count", "log_count", "sum", "mean", "min", "max"]
            elif each.field.kind == "category" and each.role in ("id", "value"):
                keys = {"by": each.name, "statistics": ["log_count"]}
            else:
                continue
            like = Part("", (), columns * (1 if each.field.has_words else 6))
            found.append(self.layer(f"{each.name}_summary", "", like, type="summary", **keys))
        return found

    def totals(self, amounts: Variable) -> Part:
        """The count and the sum of a sample's numbers, and where they have times, the trends of both."""
        name, size = amounts.name, 1 + amounts.size
        if amounts.field.scale != "standard":  # a sum of logarithms is no total
            keys = field_keys(amounts.field) | {"column": amounts.field.columns, "scale": "standard"}
            name = self._write("inputs", f"{name}_linear", "On their own scale, to be added up.", keys)
        if elapsed := self._elapsed(amounts):
            keys = {"type": "concat", "input": [name, elapsed, {"type": "scaling", "input": name, "weight": elapsed}]}
            comment = "Their sums tell whether the numbers rise or fall with time."
            name, size = self._write("layers", f"{amounts.name}_timed", comment, keys), 2 * size
        keys = {"type": "summary", "input": name, "statistics": ["count", "sum"], "length": _typical_length(amounts)}
        return self.layer(f"{amounts.name}_totals", "", Part("", (), size), **keys)

    def _elapsed(self, amounts: Variable) -> str | None:
        """The name of the time since the sample began, at each row of some numbers, if they have a time."""
        for each in self.task.inputs:
            depth = len(each.nesting)
            if each.field.kind == "time" and each.role == "value" and depth and each.nesting == amounts.nesting[:depth]:
                keys = field_keys(each.field) | {"column": each.field.columns, "elapsed": True}
                name = self._write("inputs", f"{each.name}_elapsed", "The time since the sample's first.", keys)
                if each.nesting == amounts.nesting:
                    return name
                keys = {"type": "expand", "input": name, "expand_as": amounts.name}
                return self._write("layers", f"{name}_by_row", "", keys)
        return None

    def _write(self, table: str, name: str, comment: str, keys: dict[str, Any]) -> str:
        """Add a section unless one has these keys, and return its name."""
        for section in self.sections:
            if section.keys == keys:
                return section.title.partition(".")[2]
        unique, number = name, 1
        while unique in self._names:
            number += 1
            unique = f"{name}{number}"
        self._names.add(unique)
        self.sections.append(Section(f"{table}.{unique}", keys, (comment,), _REMARKS))
        return unique

    def _embed(self, input: Variable) -> Part:
        """The input as it is, unless it needs a layer of its own."""
        field, hidden = input.field, self.sizing.hidden
        part = Part(input.name, input.nesting, 0 if field.has_words else input.size, input.role in ("text", "spelling"))
        if input.source:
            keys = {"type": "cross", "a": input.source, "b": input.name, "size": hidden, "dropout": DROPOUT}
            return self.layer(
                f"{input.name}_crossed", "A number means something only beside its category.", part, **keys
            )
        start: dict[str, Any] = {"initial_std": 0.1}
        comment, dropout = "", DROPOUT
        if any(is_item(target) and target.source == input.name for target in self.task.targets):
            start = {"name": f"{input.name}_table", "initial_std": 0.02}
            dropout = 0.5 if input.count < 100 * input.size else DROPOUT
        elif is_rare(input):
            comment, start = "A few numbers for each of many rare ids.", {"initial_std": 0.01}
            hidden, dropout = min(max(input.count // input.size // 2, 2), 16), 0.5
        elif not part.is_text:
            return part
        elif input.size <= 200 or input.role == "spelling":
            hidden, start, dropout = 32, {"initial_std": 0.3}, 0
        else:
            comment = 'To start from word2vec or GloVe, add vectors = "FILE" and match its size.'
            if self.sizing.is_scarce_text:  # from near zero, so that a rare word adds no noise
                start, dropout = {"initial_std": 0.01, "learning_rate": 4}, 0.5
        keys = {"input": input.name, "size": hidden, "param_attr": start} | ({"dropout": dropout} if dropout else {})
        return self.layer(f"{input.name}_embedded", comment, part, type="embedding", **keys)

    def _encode(self, parts: Sequence[Part]) -> Part:
        """One vector for each innermost sequence of some parts."""
        *outer, level = parts[0].nesting
        depth, hidden = len(outer) + 1, self.sizing.hidden
        name, levels = f"level{depth}", {"levels": 1} if outer else {}
        if not level.is_ordered:
            is_embedded = len(parts) == 1 and parts[0].name not in self.inputs
            rows = parts[0] if is_embedded else self.join(parts, "row", act="relu")
            like, comment = replace(rows, nesting=tuple(outer)), "These rows are a set: their order changes nothing."
            return self.layer(name, comment, like, type="set", input=rows.name, size=hidden)
        steps = self.join(parts)
        one_way = not outer and (self.task.one_way or not steps.is_text)
        comment = f"Read the items of level {depth} {'in order' if one_way else 'both ways'}..."
        states = self.recurrent(name, comment, steps, one_way, len(outer))
        keys: dict[str, Any] = {"type": "pooling", "input": states.name, "pooling_type": "max"}
        if one_way:
            keys = {"type": "summary", "input": states.name, "statistics": ["mean", "max", "last"]}
        elif self.sizing.is_scarce_text:
            keys["pooling_type"] = "attention"
        like = replace(states, nesting=tuple(outer), size=states.size * (3 if one_way else 1))
        return self.layer(f"{name}_pooled", "...and make one vector of them.", like, **keys, **levels, dropout=DROPOUT)


def _typical_length(input: Variable) -> int:
    return max(round(rows_in_sample(input.nesting)), 1)
