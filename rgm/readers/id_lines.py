"""The source for a model that was trained from a provider: JSON Lines of what the provider would yield."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from rgm.errors import DataError, SampleError, suggest
from rgm.ragged import InputType, from_nested
from rgm.readers.batching import SampleBlock, cut_stream
from rgm.readers.format import Format
from rgm.readers.source import Batch, Batching
from rgm.readers.table_inputs import read_records
from rgm.readers.text import label_of

_DEFAULT_SIZE = 32  # lines that are converted at once, where the batching has no size


@dataclass(frozen=True)
class IdLines:
    """A `Source` that streams JSON Lines of ids and numbers, in order.

    Args:
        paths: The files, or `-` for standard input. Each line is an object keyed by field, with an optional `id`.
        input_types: The fields to read, and their types.
        sample_count: The number of samples, if it is known.
    """

    paths: Sequence[str]
    input_types: Mapping[str, InputType]
    sample_count: int | None = None

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        blocks = self._blocks(batching.size or _DEFAULT_SIZE)
        if batching.tokens:
            blocks = cut_stream(blocks, batching)
        for block in blocks:
            places, ids = zip(*block.notes.tolist(), strict=True)
            yield Batch(block.fields, places.__getitem__, list(ids))

    def _records(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        for path in self.paths:
            label = label_of(path)
            for line, record in read_records(path, Format("jsonl")):
                place = f"{label}, line {line}"
                for name, kind in self.input_types.items():
                    if name not in record:
                        hint = suggest(name, record)
                        raise DataError(f"{place}: there is no field '{name}' ({kind.describe()}). {hint}")
                yield place, record

    def _blocks(self, size: int) -> Iterator[SampleBlock]:
        """Blocks of `size` samples, in which a sample's note is its place and its id."""
        numbered = enumerate(self._records())
        while some := list(islice(numbered, size)):
            records = [record for _, (_, record) in some]
            notes = [(place, record.get("id", number)) for number, (place, record) in some]
            try:
                fields = {
                    name: from_nested([record[name] for record in records], kind, name)
                    for name, kind in self.input_types.items()
                }
            except SampleError as error:
                raise DataError(f"{notes[error.sample][0]}: {error.problem}") from None
            yield SampleBlock(fields, np.fromiter(notes, object))
