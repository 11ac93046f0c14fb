"""Predictions as a table, with a row for each sample or step under the user's own ids."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from rgm.errors import DataError
from rgm.inference.decoding import MANY_LABELS, Decoder, HeadDecoder, Record
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.readers import store
from rgm.readers.corpus import Steps
from rgm.readers.dataset import Dataset
from rgm.readers.fitted_state import UNKNOWN
from rgm.readers.format import WINDOW, Format
from rgm.readers.keys import Keys
from rgm.readers.source import Source
from rgm.readers.tables.writing import Column, TableWriter, type_of_cells


class _Output(NamedTuple):
    """A column of predictions: where a record has its steps, and what becomes of each step's value."""

    column: Column
    find: Callable[[Record], Any]
    convert: Callable[[Any], Any] | None = None


class PredictionTable:
    """Gathers the records of all samples, in order, into a table.

    A row is a step where every output has steps, and otherwise a sample. Whatever is nested further stays a list.

    Args:
        writer: What holds the table.
        decoder: What made the records.
        source: The samples that they are for.
        format: How those were laid out, if the model has readers.
    """

    def __init__(self, writer: TableWriter, decoder: Decoder, source: Source | None, format: Format | None) -> None:
        self._writer, self._format, self._depth = writer, format, decoder.step_levels
        self._dataset = source if isinstance(source, Dataset) else None
        self._outputs = list(_outputs(decoder))
        self._part = writer.add_part([each.column for each in self._outputs])
        self._ids: list[Any] = []
        self._lengths: list[list[int]] = [[] for _ in range(self._depth)]

    def add(self, records: Sequence[Record]) -> None:
        """Add the rows of the next samples."""
        cells, first_lengths = [], None
        for column, find, convert in self._outputs:
            items, lengths = list(map(find, records)), []
            for _ in range(self._depth):
                lengths.append(list(map(len, items)))
                items = list(chain.from_iterable(items))
            if (first_lengths := first_lengths or lengths) != lengths:
                problem = f"{column.name!r} and {self._outputs[0].column.name!r} have different steps"
                raise DataError(f"{problem}, so they make no one table. Write JSON Lines, or take only the last step.")
            cells.append(list(map(convert, items)) if convert else items)
        self._writer.append(self._part, cells)
        for level, lengths_at_level in zip(self._lengths, first_lengths or (), strict=True):
            level += lengths_at_level
        self._ids += map(itemgetter("id"), records)

    def finish(self) -> TableWriter:
        """The whole table, with the columns that name its rows."""
        count = sum(self._lengths[-1]) if self._depth else len(self._ids)
        rows = Ragged.trusted(np.zeros(count, np.int8), list(map(offsets_of, self._lengths)))
        starts = rows.row_offsets()
        owners = np.repeat(np.arange(len(self._ids)), np.diff(starts))
        named = {name: keys.take(owners) for name, keys in self._sample_keys().items()}
        if self._depth:
            named |= self._step_keys(rows)
            named[unused_name("step", named)] = _numbers(np.arange(count) - starts[owners])
        part = self._writer.add_part(
            [Column(name, each.type or type_of_cells(each.cells)) for name, each in named.items()]
        )
        for start, stop in store.blocks(count):
            self._writer.append(part, [each.take(np.arange(start, stop)).tolist() for each in named.values()])
        return self._writer

    def _sample_keys(self) -> dict[str, Keys]:
        if self._dataset and self._dataset.corpus.keys:
            return {name: keys.take(self._dataset.samples) for name, keys in self._dataset.corpus.keys.items()}
        return {self._format.id_column if self._format else "id": Keys(self._ids, np.arange(len(self._ids)))}

    def _step_keys(self, rows: Ragged) -> dict[str, Keys]:
        """The ids of each row's groups, from the deepest level of the events that lines up with one of the output."""
        steps = self._dataset.corpus.steps if self._dataset else None
        if steps is None or self._dataset is None or self._format is None:
            return {}
        events = steps.rows.take(self._dataset.samples)
        for own in range(self._depth, 0, -1):
            for level in range(own, events.depth + 1):  # a model may flatten levels
                if np.array_equal(_item_offsets(rows, own), _item_offsets(events, level)):
                    firsts = events.array[events.row_offsets(level)[:-1]]
                    return _event_keys(steps, self._format, level, np.repeat(firsts, np.diff(rows.row_offsets(own))))
        return {}


def _event_keys(steps: Steps, format: Format, level: int, rows: Array) -> dict[str, Keys]:
    """The columns that name the items of a level, given the first event of each."""
    is_event, names = level == steps.rows.depth, format.groups[1 : level + 1]
    names += format.order_by if is_event else format.order_by[:1] if format.window and WINDOW in names else ()
    named = {name: steps.keys[name].take(rows) for name in names if name in steps.keys}
    return named | ({unused_name("row", named): _numbers(rows)} if is_event and format.is_tabular else {})


def _item_offsets(value: Ragged, level: int) -> Array:
    """Where each sample starts among the items of a level."""
    return Ragged.trusted(value.rows, value.offsets[:level]).row_offsets()


def _numbers(values: Array) -> Keys:
    return Keys(range(int(values.max(initial=0)) + 1), values, "BIGINT")


def unused_name(name: str, taken: Container[str]) -> str:
    """A name for a new column, with as many underscores after it as it takes."""
    while name in taken:
        name += "_"
    return name


def _outputs(decoder: Decoder) -> Iterator[_Output]:
    for key, head in decoder.outputs.items():
        yield from _head_outputs(key, head, decoder)
    for layer, names in decoder.extra.items():
        kind = decoder.graph.layers[layer].type
        own = "DOUBLE[]" if kind.kind == "dense" else "DOUBLE[][]" if kind.kind == "sparse" else _label_type(names)
        column = Column(layer, own + "[]" * (decoder.levels(layer) - decoder.step_levels))
        yield _Output(column, partial(lambda layer, record: record["layers"][layer], layer))


def _head_outputs(key: str, head: HeadDecoder, decoder: Decoder) -> Iterator[_Output]:
    depth, label = decoder.levels(head.layer) - decoder.step_levels, _label_type(head.names)

    def output(name: str, kind: str, found: str = key, convert: Callable[[Any], Any] | None = None) -> _Output:
        return _Output(
            Column(name, kind + "[]" * depth), itemgetter(found), convert and partial(_within, convert, depth)
        )

    match head.decoding:
        case "class" | "classes" | "ranked":
            label = _label_type(head.names and [name for name in head.names if name != UNKNOWN])  # it is never chosen
            yield output(key, label if head.decoding == "class" else f"{label}[]")
            chances = f"{key}_probabilities"
            if head.top >= len(head.labels) <= MANY_LABELS:
                yield from (
                    output(f"{key}_probability_{each}", "DOUBLE", chances, itemgetter(each)) for each in head.listed
                )
            else:
                yield output(f"{key}_top", f"{label}[]", chances, list)
                yield output(f"{key}_top_probabilities", "DOUBLE[]", chances, lambda found: list(found.values()))
        case "ctc" | "generated":
            yield output(key, f"{label}[]")
            if head.scores:
                yield output(f"{key}_candidates", f"{label}[][]", f"{key}_candidates")
                yield output(f"{key}_scores", "DOUBLE[]", f"{key}_scores")
        case _:
            kind = decoder.graph.layers[head.layer].type.kind
            yield output(
                key, {"ids": label, "sparse": "DOUBLE[][]"}.get(kind, "DOUBLE" if head.is_scalar else "DOUBLE[]")
            )


def _label_type(names: Sequence[str] | None) -> str:
    if names is None:
        return "BIGINT"
    return "VARCHAR" if "" in names else type_of_cells(names)


def _within(convert: Callable[[Any], Any], depth: int, value: Any) -> Any:
    """Convert the items that lie `depth` lists down. None is what a sample with no steps has for its last."""
    if value is None:
        return None
    return [_within(convert, depth - 1, item) for item in value] if depth else convert(value)
