"""A made-up batch, both as a file's inputs and as the machine's fields, since a checkpoint holds no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from rgm.onnx.inputs import CUTOFF_NAME, categories_name
from rgm.onnx.ports import offsets_name, values_name
from rgm.ragged import InputType, Ragged, Sparse
from rgm.ragged.value import Array, offsets_of
from rgm.readers.field import CUTOFF
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.scaling import Scaler
from rgm.readers.times import DAY
from rgm.spec.job import Job

LENGTHS = (3, 0, 1, 35, 2)  # of the samples. One is longer than a chunk.
_EPOCH = 20_000 * DAY


def flattened(name: str, rows: Array | Sparse, offsets: Sequence[Array]) -> dict[str, Array]:
    """A value as a file has it, by the names of its parts. Sparse rows have one more level, for their entries."""
    if isinstance(rows, Sparse):
        return {**flattened(name, rows.ids, [*offsets, rows.offsets]), values_name(name): rows.values}
    levels = {offsets_name(name, level): each for level, each in enumerate(offsets)}
    return {name: rows.astype(np.int64) if rows.dtype.kind == "i" else rows, **levels}


class RandomBatch:
    """Seeded random samples, in which all fields have the same lengths at each level.

    Args:
        job: The model's job.
        names: The fields to make.
        is_ragged: If not, every sequence has one item.

    Attributes:
        batch: The fields, for the machine.
        feed: The same, as a file's inputs. It may hold more than the file takes.
    """

    def __init__(self, job: Job, names: Sequence[str], is_ragged: bool) -> None:
        self._random, self._offsets = np.random.default_rng(0), list[Array]()
        self.batch: dict[str, Ragged] = {}
        self.feed: dict[str, Array] = {}
        lengths = np.array(LENGTHS)
        for _ in range(max(job.graph.inputs[name].depth for name in names)):
            self._offsets.append(offsets_of(lengths if is_ragged else np.ones(len(LENGTHS))))
            lengths = self._random.choice([0, 1, 1, 2, 3], self._offsets[-1][-1])
        for name in names:
            if job.encoding:
                self.batch |= self._encoded(job.encoding.encoder(name))
            else:
                self.batch[name] = value = self._plain(job.graph.inputs[name])
                self.feed |= flattened(name, value.rows, value.offsets)

    def _levels(self, depth: int, has_sets: bool) -> tuple[list[Array], int]:
        """The offsets of a field, with one more level if its rows are sets, and the number of items below them."""
        levels = self._offsets[:depth]
        count = levels[-1][-1] if levels else len(LENGTHS)
        if has_sets:
            levels.append(offsets_of(self._random.integers(4, size=count)))
        return levels, int(levels[-1][-1] if levels else count)

    def _plain(self, kind: InputType) -> Ragged:
        """Numbers are above 0, as gaps in time and the inputs of a logarithm must be."""
        levels, count = self._levels(kind.depth, kind.kind in ("binary", "sparse"))
        if kind.kind == "dense":
            return Ragged(self._random.uniform(0.1, 1, (count, kind.size)), tuple(levels))
        ids = self._random.integers(kind.size, size=count)
        if kind.kind == "ids":
            return Ragged(ids, tuple(levels))
        values = self._random.uniform(0.1, 1, count) if kind.kind == "sparse" else np.ones(count)
        return Ragged(Sparse(ids, values, levels[-1]), tuple(levels[:-1]))

    def _encoded(self, encoder: FieldEncoder) -> Mapping[str, Ragged]:
        field, fit = encoder.field, encoder.fit
        levels, count = self._levels(encoder.depth, field.kind == "categories")
        columns, words = dict[str, Ragged](), dict[str, Sequence[str]]()
        if worded := field if field.has_words else field.companion:
            known = fit.names or fit.categories
            few = [known[each] for each in self._random.permutation(len(known))[:12]]  # so that items come again
            words[worded.name] = [*few, "", "never seen"]
            columns[worded.name] = Ragged.trusted(self._random.integers(len(few) + 2, size=count), levels)
            rows = np.array(words[worded.name], object)[columns[worded.name].array]
            if field.companion:
                self.feed[categories_name(field.name)] = rows
        if field.kind == "time":
            usual_gap = min(abs(Scaler(field, fit).undo(np.zeros((1, len(fit.features))))[0, 0]), _EPOCH)
            rows = _EPOCH + np.cumsum(self._random.uniform(0, 2 + 2 * usual_gap, count).round())
            columns[field.name] = _instants(rows, levels)
            if "until" in fit.features:
                cutoffs = self.feed.setdefault(CUTOFF_NAME, np.full(len(LENGTHS), rows.max(initial=_EPOCH) + 1))
                columns[CUTOFF] = _instants(cutoffs, [])
        elif field.kind == "numbers":
            rows = Scaler(field, fit).undo(self._random.uniform(0.1, 1, (count, fit.width(field))))
            rows[self._random.random(rows.shape) < 0.1] = np.nan
            columns[field.name] = Ragged.trusted(rows, levels)
        self.feed |= flattened(field.name, rows, levels)
        return encoder.encode(columns, encoder.look_up(words))


def _instants(times: Array, levels: Sequence[Array]) -> Ragged:
    return Ragged.trusted(np.column_stack([times, np.zeros(len(times))]), levels)
