"""Data for a model that was trained from a provider: JSON Lines of what the provider would yield."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rgm.errors import DataError, SampleError, suggest
from rgm.ragged import InputType, from_nested
from rgm.readers import Format, read_records
from rgm.readers.source import Batch, Batching
from rgm.readers.text import label_of

BATCH_SIZE = 32  # where the config has only a budget of tokens, which is a matter of training
Sample = tuple[str, Mapping[str, Any]]  # with its file and line


@dataclass(frozen=True)
class IdLines:
    """Each line is an object keyed by field, and may name its sample with an `id`."""

    paths: Sequence[str]
    input_types: Mapping[str, InputType]
    sample_count: int | None = None

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        samples, done = self._samples(), 0
        while some := list(islice(samples, batching.size or BATCH_SIZE)):
            yield self._batch(some, done)
            done += len(some)

    def _samples(self) -> Iterator[Sample]:
        for path in self.paths:
            for line, record in read_records(path, Format("jsonl")):
                place = f"{label_of(path)}, line {line}"
                for name, kind in self.input_types.items():
                    if name not in record:
                        hint = suggest(name, record)
                        raise DataError(f"{place}: there is no field '{name}' ({kind.describe()}). {hint}")
                yield place, record

    def _batch(self, samples: list[Sample], first: int) -> Batch:
        places, records = zip(*samples, strict=True)
        try:
            fields = {
                name: from_nested([record[name] for record in records], kind, name)
                for name, kind in self.input_types.items()
            }
        except SampleError as error:
            raise DataError(f"{places[error.sample]}: {error.problem}") from None
        ids = [record.get("id", number) for number, record in enumerate(records, first)]
        return Batch(fields, places.__getitem__, ids)
