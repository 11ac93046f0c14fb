"""Encoded samples, served in batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from rgm.ragged import InputType, Ragged
from rgm.ragged.value import Array
from rgm.readers.batching import batch_bounds, runs, shuffling_generator
from rgm.readers.corpus import Corpus
from rgm.readers.source import Batch, Batching
from rgm.readers.store import Columns

WINDOW = 2**17  # rows that are gathered at once; the batches among them are then mere slices


@dataclass(frozen=True)
class Dropout:
    """Makes rare words unknown now and then, so that the unknown word is trained."""

    chances: Array  # by id
    unknown: int

    def apply(self, value: Ragged, random: np.random.Generator) -> Ragged:
        dropped = random.random(len(value.rows), np.float32) < self.chances[value.array]
        return Ragged.trusted(np.where(dropped, np.int32(self.unknown), value.array), value.offsets)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A `Source` over some of a corpus's samples."""

    input_types: Mapping[str, InputType]
    columns: Columns
    corpus: Corpus
    samples: Array
    shuffle: bool = False
    dropout: Mapping[str, Dropout] = field(default_factory=dict)

    @property
    def sample_count(self) -> int:
        return len(self.samples)

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        random = shuffling_generator(batching, pass_number)
        samples = random.permutation(self.samples) if self.shuffle else self.samples
        sizes = self.corpus.sizes[samples]
        bounds = batch_bounds(sizes, batching)
        for first, last in runs(np.add.reduceat(sizes + 1, bounds[:-1]), WINDOW):
            chosen = samples[bounds[first] : bounds[last]]
            window = {name: value.take(chosen) for name, value in self.columns.items()}
            for name, dropout in self.dropout.items():
                window[name] = dropout.apply(window[name], random)
            edges = (bounds[first : last + 1] - bounds[first]).tolist()
            for start, stop in pairwise(edges):
                fields = {name: value.slice(start, stop) for name, value in window.items()}
                about = _About(self.corpus, chosen[start:stop])
                yield Batch(fields, about.origin, about if self.corpus.ids else None, about.tokens)


class _About(Sequence[Any]):
    """A batch's ids, origins and words, found only when they are asked for."""

    def __init__(self, corpus: Corpus, samples: Array) -> None:
        self.corpus, self.samples = corpus, samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, place: Any) -> Any:
        chosen = self.samples[place].tolist()
        return list(map(self.corpus.id, chosen)) if isinstance(place, slice) else self.corpus.id(chosen)

    def origin(self, sample: int) -> str:
        return self.corpus.origin(self.samples[sample])

    def tokens(self, name: str) -> list[Any] | None:
        if not self.corpus.words.get(name):
            return None
        value, words = self.corpus.columns[name].take(self.samples), self.corpus.words[name]
        return value.nest([words[place] for place in value.array.tolist()])
