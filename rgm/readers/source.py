"""The interface between data and training, testing and prediction: a source of batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from rgm.errors import DataError, SampleError
from rgm.ragged import InputType, Ragged


@dataclass(frozen=True)
class Batch:
    """Samples that the model runs together, and where they came from. Its `len` is the number of samples.

    Args:
        fields: The model's inputs, by field.
        origin: Gives the place of a sample, counted from 0 in this batch, as in 'train.jsonl, line 12'.
        ids: The samples' own names, where the data has them.
        tokens: Gives a field's words as the file spells them, in nested lists, or None if it has none.
        labels: Gives a target's labels as `rgm.readers.labels` describes them. None unless readers made the batch.
    """

    fields: Mapping[str, Ragged]
    origin: Callable[[int], str]
    ids: Sequence[Any] | None = None
    tokens: Callable[[str], list[Any] | None] = lambda field: None
    labels: Callable[[str], Ragged] | None = None

    def names(self, first: int = 0) -> Sequence[Any]:
        """The samples' own ids, or else their numbers.

        Args:
            first: The number of this batch's first sample.
        """
        return range(first, first + len(self)) if self.ids is None else self.ids

    @contextmanager
    def located(self) -> Iterator[None]:
        """A context in which a `SampleError` about this batch becomes a `DataError` that names the sample's origin."""
        try:
            yield
        except SampleError as error:
            raise DataError(f"{self.origin(error.sample)}: {error.problem}") from None

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))


@dataclass(frozen=True)
class Batching:
    """The limits on a batch, and the seed for shuffling. A batch always takes at least one sample.

    Args:
        size: The most samples in a batch, or None for no limit.
        tokens: The most tokens in a batch, or None for no limit. A sample's tokens are the rows of its longest field.
        seed: With the pass's number, decides the order of a source that shuffles.
    """

    size: int | None
    tokens: int | None = None
    seed: int = 1


class Source(Protocol):
    """Data that can be read in batches, pass after pass. The source itself decides whether it shuffles."""

    @property
    def input_types(self) -> Mapping[str, InputType]:
        """The type of each field of a batch."""

    @property
    def sample_count(self) -> int | None:
        """The number of samples in a pass, or None until it is known."""

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        """One pass (epoch). The order depends only on the seed and the pass's number, so that a run can resume.

        Args:
            batching: The limits on a batch, and the seed.
            pass_number: Which pass this is, from 0.
        """
