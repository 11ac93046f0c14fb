"""Metrics of whole sequences: chunks, and edit distances."""

from __future__ import annotations

import logging
from functools import cached_property

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.debug.text import shortened
from rgm.errors import ConfigError, DataError
from rgm.kernels.jit import kernel
from rgm.kernels.types import Ints, StoredIds
from rgm.metrics.metric import Metric, Nodes, class_count, predicted_class, ratio
from rgm.metrics.tags import SCHEMES, Tags
from rgm.ops.base import expect, require
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.runtime.results import Result


class _SequenceMetric(Metric):
    """A metric that compares sequences of predicted ids with sequences of labels."""

    read = ("predicted", "label")
    derived = ("predicted",)

    def prepare(self, builder: Builder) -> Nodes:
        expect(self.nodes["label"].type, "ids", role="the label")
        for role, node in self.nodes.items():
            require(node.type.levels, f"the {role} must be a sequence, but is {node.type}")
        return {"predicted": predicted_class(builder, self.nodes["input"])}

    def edits(self, found: Ragged, true: Ragged) -> Array:
        """`count_edits`, in which a true `<unk>` is never matched."""
        return count_edits(found, Ragged.trusted(self.unmatched(true.array), true.offsets))


class Chunks(_SequenceMetric):
    """F1 of the chunks whose span and type both match. The sums count the true, predicted and correct chunks."""

    size = 3

    @cached_property
    def _tags(self) -> Tags:
        """What the ids mean: by their names where those are tags, and otherwise by the original trainer's numbering."""
        names, scheme, types = self.names, self.options.get("chunk_scheme"), self.options.get("num_chunk_types")
        if tags := Tags.named(names) or (Tags.plain(names) if scheme == "plain" and "O" in names else None):
            return tags
        if scheme is None or types is None:
            problem = "its labels are not named as tags are, such as B-PER, so give chunk_scheme and num_chunk_types"
            raise ConfigError(f"evaluator '{self.name}': {problem}")
        if names and all(name.isdecimal() for name in names):
            return Tags.numbered(scheme, types, list(map(int, names)))
        if names:
            message = "Evaluator '%s' takes the labels in the order %s, since they are not named as tags are."
            logging.getLogger("rgm").warning(message, self.name, ", ".join(shortened(names, 9)))
        return Tags.numbered(scheme, types, range((types + 1) * len(SCHEMES[scheme])))

    def add(self, result: Result) -> None:
        predicted, labels = self.aligned(result, "predicted", "label")
        for each in (predicted, labels):
            self.require_below(each.array, self._tags.size)
        starts = labels.offsets[-1] if self.names else labels.row_offsets()  # the original's run across inner ends
        found, true = (self._tags.spans(ids, starts) for ids in (predicted.array, self.unmatched(labels.array)))
        self.sums += [np.count_nonzero(each) for each in (true.length, found.length, true.matches(found))]

    def logged(self) -> dict[str, float]:
        true, found, correct = self.sums.tolist()
        score = ratio(2 * correct, found + true)
        return {self.name: score, "true_chunks": true, "result_chunks": found, "correct_chunks": correct}


class CtcError(_SequenceMetric):
    """The edit distance from the greedy CTC decoding to the label, over the longer of their lengths."""

    size = 6
    lower_is_better = True

    def add(self, result: Result) -> None:
        path, true = (_by_sample(result.values[self.layers[role]]) for role in self.read)
        found = collapse_ctc(path, blank=class_count(self.nodes["input"]) - 1)
        edits = self.edits(found, true)
        longer = np.maximum(np.maximum(np.diff(found.offsets[0]), np.diff(true.offsets[0])), 1)
        self.sums += np.append((edits / longer[:, None]).sum(axis=0), [int(np.count_nonzero(edits[:, 0])), len(edits)])

    def logged(self) -> dict[str, float]:
        names = (self.name, "deletions error", "insertions error", "substitutions error", "sequences error")
        return {name: ratio(total, self.sums[-1]) for name, total in zip(names, self.sums, strict=False)}


class UnfitLabels(Metric):
    """A check for CTC labels that are too long for their input, and so cost 0. It reports no figure."""

    read = ("rows", "label")
    derived = ("rows",)

    def prepare(self, builder: Builder) -> Nodes:
        return {"rows": builder.add(ops.Columns(0, 1), self.nodes["input"])}  # only their number matters

    def first_unfit(self, result: Result) -> tuple[int, str] | None:
        """The first sample whose label is too long, with a description of the problem, or None."""
        rows, labels = (_by_sample(result.values[self.layers[role]]) for role in self.read)
        starts = labels.offsets[0]
        needed = np.diff(starts + offsets_of(_repeats(labels))[starts])  # a repeat needs a blank before it
        found = np.diff(rows.offsets[0])
        if not (unfit := needed > found).any():
            return None
        sample = int(unfit.argmax())
        return sample, f"its label needs {needed[sample]} rows of input, but '{self.name}' has {found[sample]}"


class SequenceError(_SequenceMetric):
    """The share of innermost sequences that are not exactly right, and the edits for each token of the labels."""

    size = 4
    lower_is_better = True
    in_training = False  # generating costs far more than a step of training

    def prepare(self, builder: Builder) -> Nodes:
        output, label = self.nodes["input"], self.nodes["label"]
        require(
            output.type.levels - label.type.levels in (0, 1), f"the input is {output.type}, and the label {label.type}"
        )
        return super().prepare(builder)

    def add(self, result: Result) -> None:
        output, labels = (result.values[self.layers[role]] for role in self.read)
        if output.depth > labels.depth:
            output = _best_candidates(output)
        ignored = self.options.get("ignore_ids", ())
        found, true = (keep_rows(each, ~np.isin(each.array, ignored)) for each in (output, labels))
        outputs, references = (len(each.offsets[-1]) - 1 for each in (found, true))
        if outputs != references:
            raise DataError(f"evaluator '{self.name}' has {outputs} sequences for {references} labels")
        distances = self.edits(found, true)[:, 0]
        self.sums += np.array([np.count_nonzero(distances), references, distances.sum(), len(true.rows)])

    def logged(self) -> dict[str, float]:
        return {self.name: ratio(*self.sums[:2]), f"{self.name}.edits_per_token": ratio(*self.sums[2:])}


def _best_candidates(candidates: Ragged) -> Ragged:
    """The first of each list of sequences, or an empty one where the list has none."""
    lists, sequences = candidates.offsets[-2:]
    with_empty = Ragged.trusted(candidates.rows, [np.append(sequences, sequences[-1])])
    return with_empty.take(np.where(np.diff(lists) > 0, lists[:-1], len(sequences) - 1))


def _by_sample(value: Ragged) -> Ragged:
    """Each sample's rows as one sequence."""
    return Ragged.trusted(value.rows, [value.row_offsets()])


def keep_rows(value: Ragged, kept: Array) -> Ragged:
    """Sequences with only the rows that the mask `kept` selects. A sequence may become empty."""
    return Ragged.trusted(value.array[kept], [*value.offsets[:-1], offsets_of(kept)[value.offsets[-1]]])


def collapse_ctc(path: Ragged, blank: int) -> Ragged:
    """The labels that CTC paths spell: in each innermost sequence, repeats are merged and then blanks dropped."""
    return keep_rows(path, ~_repeats(path) & (path.array != blank))


def _repeats(ids: Ragged) -> Array:
    """Whether each id equals the one before it in its innermost sequence."""
    repeats = np.append(np.diff(ids.array, prepend=-1) == 0, False)
    repeats[ids.offsets[-1]] = False
    return repeats[:-1]


def count_edits(found: Ragged, true: Ragged) -> Array:
    """The edit distance, deletions, insertions and substitutions of each pair of innermost sequences, [n_seqs, 4]."""
    found_at, true_at = found.offsets[-1], true.offsets[-1]
    edits = np.empty((len(true_at) - 1, 4), np.int64)
    scratch = np.empty((2, np.diff(found_at).max(initial=0) + 1, 4), np.int64)
    align_sequences(edits, len(edits), found.rows, found_at, true.rows, true_at, *scratch)
    return edits


@kernel
def align_sequences(
    edits: Ints, count: int, found: StoredIds, found_at: Ints, true: StoredIds, true_at: Ints, before: Ints, now: Ints
) -> None:
    """Compute Levenshtein alignments, keeping two rows of the table, `before` and `now`.

    A cell takes its counts of edits from the one that tracing back would visit.
    """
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
