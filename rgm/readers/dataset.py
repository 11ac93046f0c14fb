"""`Dataset`: the source of batches for files that an `Encoding` has read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from rgm.ragged import InputType, Ragged
from rgm.ragged.value import Array
from rgm.readers import store
from rgm.readers.batching import batch_bounds, runs, shuffling_generator
from rgm.readers.corpus import Corpus
from rgm.readers.labels import LabelReader
from rgm.readers.source import Batch, Batching

GATHERED_ROWS = 2**17  # that are copied at once; the batches among them are then mere slices
GATHERED_BYTES = 2**25  # that are read at once from a corpus that is on disk


@dataclass(frozen=True)
class WordDropout:
    """Replaces rare words at random with the unknown word, so that its embedding is trained.

    Args:
        chances: The probability of being replaced, by id.
        unknown: The id of the unknown word.
    """

    chances: Array
    unknown: int

    def apply(self, value: Ragged, random: np.random.Generator) -> Ragged:
        dropped = random.random(len(value.rows), np.float32) < self.chances[value.array]
        return Ragged.trusted(np.where(dropped, np.int32(self.unknown), value.array), value.offsets)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The encoded samples of some files, as a source of batches. `Encoding.fit` and `Encoding.open` make one.

    Args:
        input_types: The type of each field of a batch.
        columns: The encoded values of the whole corpus, by field. Large ones are memory-mapped.
        corpus: The parsed files, which hold the samples' ids, words and origins.
        samples: The indices of the corpus's samples that belong to this dataset.
        shuffle: Whether each pass has a random order of its own.
        dropout: The word dropout of those fields that have it.
        labels: What reads each target's labels from the corpus.
        left_out: How many samples are missing because they have a label that the training data lacks.
    """

    input_types: Mapping[str, InputType]
    columns: Mapping[str, Ragged]
    corpus: Corpus
    samples: Array
    shuffle: bool = False
    dropout: Mapping[str, WordDropout] = field(default_factory=dict)
    labels: Mapping[str, LabelReader] = field(default_factory=dict)
    left_out: int = 0

    @property
    def sample_count(self) -> int:
        """The number of samples in a pass."""
        return len(self.samples)

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        """One pass (epoch) over the samples. The same arguments always give the same batches.

        Args:
            batching: The limits on a batch, and the seed for shuffling and word dropout.
            pass_number: Which pass this is, from 0.
        """
        random = shuffling_generator(batching, pass_number)
        samples = random.permutation(self.samples) if self.shuffle else self.samples
        sizes = self.corpus.token_counts[samples]
        bounds = batch_bounds(sizes, batching)
        windows = list(runs(np.add.reduceat(sizes + 1, bounds[:-1]), GATHERED_ROWS))
        gathered = self._gathered(samples, [(bounds[first], bounds[last]) for first, last in windows])
        for (first, last), window in zip(windows, gathered, strict=True):
            chosen = samples[bounds[first] : bounds[last]]
            for name, dropout in self.dropout.items():
                window[name] = dropout.apply(window[name], random)
            edges = (bounds[first : last + 1] - bounds[first]).tolist()
            for start, stop in pairwise(edges):
                fields = {name: value.slice(start, stop) for name, value in window.items()}
                metadata = _BatchMetadata(self.corpus, chosen[start:stop])
                ids = None if self.corpus.ids is None else metadata
                yield Batch(fields, metadata.origin, ids, metadata.tokens, partial(self._labels_of, metadata.samples))

    def _gathered(self, samples: Array, windows: Sequence[tuple[int, int]]) -> Iterator[dict[str, Ragged]]:
        """The columns of each range of the samples. Reading from disk is dear, so it serves several at once."""
        on_disk = sum(map(store.mapped_size, self.columns.values())) * len(samples) // len(self.corpus)
        together = max(len(windows) * GATHERED_BYTES // on_disk, 1) if on_disk else 1
        for at in range(0, len(windows), together):
            group = windows[at : at + together]
            first, last = group[0][0], group[-1][1]
            columns = {name: store.take(value, samples[first:last]) for name, value in self.columns.items()}
            for start, stop in group:
                yield {name: value.slice(start - first, stop - first) for name, value in columns.items()}

    def _labels_of(self, samples: Array, name: str) -> Ragged:
        return self.labels[name].read(self.corpus.columns[name].take(samples))


class _BatchMetadata(Sequence[Any]):
    """The sequence of a batch's ids, with its origins and words. Each is looked up only when it is asked for."""

    def __init__(self, corpus: Corpus, samples: Array) -> None:
        self.corpus, self.samples = corpus, samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, place: Any) -> Any:
        return self._ids[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ids)

    @cached_property
    def _ids(self) -> list[Any]:
        return self.corpus.ids.take(self.samples).tolist() if self.corpus.ids else []

    def origin(self, sample: int) -> str:
        return self.corpus.origin(self.samples[sample])

    def tokens(self, name: str) -> list[Any] | None:
        if not self.corpus.words.get(name):
            return None
        value, words = self.corpus.columns[name].take(self.samples), self.corpus.words[name]
        return value.nest([words[place] for place in value.array.tolist()])
