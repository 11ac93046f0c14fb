"""Metrics of whole sequences: chunks, and edit distances."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.errors import DataError
from rgm.graph.nodes import Node
from rgm.kernels.jit import kernel
from rgm.kernels.types import Ints, StoredIds
from rgm.metrics.metric import Metric, Nodes, f1_score, predicted_class, ratio
from rgm.ops.base import expect, require
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.runtime.results import Result


class Scheme(NamedTuple):
    """For each tag, whether it always opens a chunk, and whether it always closes one."""

    opens: tuple[bool, ...]
    closes: tuple[bool, ...]


SCHEMES = {
    "plain": Scheme((False,), (False,)),
    "IOB": Scheme((True, False), (False, False)),
    "IOE": Scheme((False, False), (False, True)),
    "IOBES": Scheme((True, False, False, True), (False, False, True, True)),
}


def _levels(node: Node) -> int:
    return len(node.type.scope.chain) + node.type.depth


class _OfSequences(Metric):
    read = ("predicted", "label")
    derived = ("predicted",)

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        expect(nodes["label"].type, "ids", role="the label")
        for role, node in nodes.items():
            require(_levels(node), f"the {role} must be a sequence, but is {node.type}")
        return {"predicted": predicted_class(builder, nodes["input"])}


class Chunks(_OfSequences):
    size = 3

    def add(self, result: Result) -> None:
        predicted, labels = self.aligned(result, "predicted", "label")
        starts = labels.row_offsets()
        (found, found_types), (true, true_types) = (self._chunks(each.array, starts) for each in (predicted, labels))
        correct = (true > 0) & (found == true) & (found_types == true_types)
        self.sums += [np.count_nonzero(each) for each in (true, found, correct)]

    def _chunks(self, ids: Array, starts: Array) -> tuple[Array, Array]:
        """For each row, the length of the chunk that starts there, or else 0, and the row's type."""
        scheme, outside = SCHEMES[self.options["chunk_scheme"]], self.options["num_chunk_types"]
        self.require_below(ids, (outside + 1) * len(scheme.opens))
        types, tags = np.divmod(ids, len(scheme.opens))
        borders = np.zeros(len(ids) + 1, bool)
        borders[1:-1] = (types[1:] != types[:-1]) | np.take(scheme.opens, tags[1:]) | np.take(scheme.closes, tags[:-1])
        borders[starts] = True
        places, lengths = np.flatnonzero(borders), np.zeros(len(ids), np.int64)
        lengths[places[:-1]] = np.diff(places)
        return lengths * (types != outside), types

    def logged(self) -> dict[str, float]:
        true, found, correct = self.sums.tolist()
        score = f1_score(ratio(correct, found), ratio(correct, true))
        return {self.name: score, "true_chunks": true, "result_chunks": found, "correct_chunks": correct}


class CtcError(_OfSequences):
    size = 6
    lower_is_better = True

    def add(self, result: Result) -> None:
        path, labels = (result.values[self.layers[role]] for role in self.read)
        blank, ids, starts = self.graph.layers[self.layers["predicted"]].width - 1, path.array, path.row_offsets()
        fresh = np.append(np.diff(ids, prepend=-1) != 0, True)
        fresh[starts] = True
        found = _keep(ids, starts, fresh[:-1] & (ids != blank))
        true = labels.array, labels.row_offsets()
        edits = count_edits(found, true)
        longer = np.maximum(np.maximum(np.diff(found[1]), np.diff(true[1])), 1)
        self.sums += np.append((edits / longer[:, None]).sum(axis=0), [int(np.count_nonzero(edits[:, 0])), len(edits)])

    def logged(self) -> dict[str, float]:
        names = (self.name, "deletions error", "insertions error", "substitutions error", "sequences error")
        return {name: ratio(total, self.sums[-1]) for name, total in zip(names, self.sums, strict=False)}


class UnfitLabels(Metric):
    """Watches a CTC cost, which is 0 for a label that cannot be aligned with its input, and has no figure."""

    read = ("rows", "label")
    derived = ("rows",)

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        return {"rows": builder.add(ops.Columns(0, 1), nodes["input"])}  # only their number matters

    def first_unfit(self, result: Result) -> tuple[int, str] | None:
        """The first such sample, and what is wrong with it."""
        rows, labels = (result.values[self.layers[role]] for role in self.read)
        ids, starts = labels.array, labels.row_offsets()
        repeats = np.append(np.diff(ids, prepend=-1) == 0, False)  # each needs a blank before it
        repeats[starts] = False
        needed, found = np.diff(starts + offsets_of(repeats)[starts]), np.diff(rows.row_offsets())
        for sample in np.flatnonzero(needed > found).tolist():
            return sample, f"its label needs {needed[sample]} rows of input, but '{self.name}' has {found[sample]}"
        return None


class SequenceError(_OfSequences):
    """The share of innermost sequences that are not exactly right, and the edits for each token of the labels."""

    size = 4
    lower_is_better = True
    in_training = False  # generating costs far more than a step of training

    @classmethod
    def prepare(cls, builder: Builder, nodes: Nodes, options: Mapping[str, Any]) -> Nodes:
        output, label = nodes["input"], nodes["label"]
        require(_levels(output) - _levels(label) in (0, 1), f"the input is {output.type}, and the label {label.type}")
        return super().prepare(builder, nodes, options)

    def add(self, result: Result) -> None:
        output, labels = (result.values[self.layers[role]] for role in self.read)
        if output.depth > labels.depth:
            output = _best(output)
        found, true = (
            _keep(each.array, each.offsets[-1], ~np.isin(each.array, self.options.get("ignore_ids", ())))
            for each in (output, labels)
        )
        if len(found[1]) != len(true[1]):
            raise DataError(f"evaluator '{self.name}' has {len(found[1]) - 1} sequences for {len(true[1]) - 1} labels")
        distances = count_edits(found, true)[:, 0]
        self.sums += np.array([np.count_nonzero(distances), len(distances), distances.sum(), len(true[0])])

    def logged(self) -> dict[str, float]:
        return {self.name: ratio(*self.sums[:2]), f"{self.name}.edits_per_token": ratio(*self.sums[2:])}


def _best(candidates: Ragged) -> Ragged:
    """The first of each list of sequences, or an empty one where the list has none."""
    lists, sequences = candidates.offsets[-2:]
    with_empty = Ragged.trusted(candidates.rows, [np.append(sequences, sequences[-1])])
    return with_empty.take(np.where(np.diff(lists) > 0, lists[:-1], len(sequences) - 1))


def _keep(ids: Array, offsets: Array, kept: Array) -> tuple[Array, Array]:
    return ids[kept], offsets_of(kept)[offsets]


def count_edits(found: tuple[Array, Array], true: tuple[Array, Array]) -> Array:
    """For each pair of sequences, given as ids and offsets: distance, deletions, insertions and substitutions."""
    edits = np.empty((len(true[1]) - 1, 4), np.int64)
    scratch = np.empty((2, np.diff(found[1]).max(initial=0) + 1, 4), np.int64)
    align_sequences(edits, len(edits), *found, *true, scratch[0], scratch[1])
    return edits


@kernel
def align_sequences(
    edits: Ints, count: int, found: StoredIds, found_at: Ints, true: StoredIds, true_at: Ints, before: Ints, now: Ints
) -> None:
    """Levenshtein's table, two rows at a time. A cell takes its counts from the one that tracing back would visit."""
    for pair in range(count):
        length = found_at[pair + 1] - found_at[pair]
        for j in range(length + 1):
            now[4 * j], now[4 * j + 1], now[4 * j + 2], now[4 * j + 3] = j, 0, j, 0
        for i in range(1, true_at[pair + 1] - true_at[pair] + 1):
            before, now = now, before
            now[0], now[1], now[2], now[3] = i, i, 0, 0
            for j in range(1, length + 1):
                cell, diagonal, up, left = now + 4 * j, before + 4 * (j - 1), before + 4 * j, now + 4 * (j - 1)
                differs = true[true_at[pair] + i - 1] != found[found_at[pair] + j - 1]
                distance = min(diagonal[0] + differs, min(up[0], left[0]) + 1)
                source, edit = left, 2
                if distance == diagonal[0]:
                    source, edit = diagonal, 0
                elif distance == diagonal[0] + 1:
                    source, edit = diagonal, 3
                elif distance == up[0] + 1:
                    source, edit = up, 1
                cell[0] = distance
                for kind in range(1, 4):
                    cell[kind] = source[kind] + (kind == edit)
        for kind in range(4):
            edits[4 * pair + kind] = now[4 * length + kind]
