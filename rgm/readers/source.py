"""What training, testing and prediction ask of data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rgm.ragged import InputType, Ragged


@dataclass(frozen=True)
class Batch:
    fields: Mapping[str, Ragged]
    origin: Callable[[int], str]  # where a sample came from, as in 'train.jsonl, line 12'
    ids: Sequence[Any] | None = None  # the samples' own names, where the data has them
    tokens: Callable[[str], list[Any] | None] = lambda field: None  # a field's words as the file has them, nested

    def names(self, first: int = 0) -> Sequence[Any]:
        """The samples' own ids, or else their numbers from `first`."""
        return range(first, first + len(self)) if self.ids is None else self.ids

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))


@dataclass(frozen=True)
class Batching:
    """A batch ends at `size` samples, or before it would pass `tokens` rows. It always takes one sample."""

    size: int | None
    tokens: int | None = None
    seed: int = 1


class Source(Protocol):
    """Data that can be read again and again. A source knows whether it shuffles."""

    @property
    def input_types(self) -> Mapping[str, InputType]: ...

    @property
    def sample_count(self) -> int | None:
        """None until it is known."""

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        """One pass. The order depends only on the seed and the pass's number, so that a run can resume."""
