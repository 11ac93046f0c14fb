"""Prediction: the loop over batches, and streams that carry their state from call to call."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from rgm.distributed.agreement import same_batches
from rgm.errors import DataError, UsageError
from rgm.files import replacing
from rgm.inference.decoding import Decoded, Decoder, Record, by_sample
from rgm.inference.inputs import Columns, Data, Records, encode, is_in_memory, open_source, tables_of
from rgm.inference.json_lines import as_lines, json_lines, json_objects
from rgm.inference.runner import Runner
from rgm.inference.shortlists import Shortlists
from rgm.inference.tables import PredictionTable
from rgm.machine import RecurrentGradientMachine
from rgm.ragged.value import Array
from rgm.readers.continuation import Continuation
from rgm.readers.dataset import Dataset
from rgm.readers.id_lines import IdLines
from rgm.readers.memory_source import Samples, origin
from rgm.readers.source import Batch, Batching, Source
from rgm.readers.tables.engine import Engine, open_engine
from rgm.readers.tables.frames import with_types_of
from rgm.readers.tables.writing import TableWriter
from rgm.spec.job import Job

SMALL_BATCH = 64  # samples
LARGE_BATCH, LARGE_TOKENS, LARGE_VALUES = 2**12, 2**14, 2**23  # samples, their tokens, and their outputs' values


class Predictions:
    """The records of some data as they are computed, which can be read once, or made into a table or a file.

    Args:
        job: The model's job.
        decoder: What makes the records.
        data: The samples, as the caller gave them.
        batches: The records of each batch.
        source: The samples as they were read, whose columns name the rows of a table.
        is_first: Whether this is the rank that gets the records.
    """

    def __init__(
        self,
        job: Job,
        decoder: Decoder,
        data: Data,
        batches: Iterator[list[Record]],
        source: Source | None = None,
        is_first: bool = True,
    ) -> None:
        self._job, self._decoder, self._data, self._source = job, decoder, data, source
        self._batches, self._is_first = batches, is_first

    def records(self) -> Iterator[list[Record]]:
        """The records of each batch in turn. Only the first rank's lists hold any."""
        return self._batches

    def lines(self) -> Iterator[bytes]:
        """The same as JSON Lines. All ranks must ask for the same one of the two."""
        return map(json_lines, self._batches)

    def frame(self, library: str) -> Any:
        """The predictions as a data frame of pandas, Polars or Arrow. On any rank but the first, None."""
        if not self._is_first:
            deque(self._batches, maxlen=0)  # its part goes to the first
            return None
        with open_engine("make the table of predictions") as engine:
            frame = self._table(engine).to_frame(library)
        job = self._job
        samples, events = tables_of(job, self._data)
        if not (samples and job.encoding):
            return frame
        format = job.encoding.format
        frame = with_types_of(samples[0], frame, [format.id_column, format.cutoff])
        step_keys = [*format.groups[1:], *format.order_by] if self._decoder.step_levels else []
        return with_types_of((events or samples)[0], frame, step_keys)

    def write(self, path: Path) -> None:
        """Write the predictions to a file of the kind that its name ends in. It appears only once it is whole."""
        files = (each for each in chain(*tables_of(self._job, self._data)) if isinstance(each, str | PathLike))
        if any(Path(each).resolve() == path.resolve() for each in files):
            raise UsageError(f"the predictions would replace their own input, '{path}'. Write them to another file.")
        if not self._is_first:  # its part goes to the first rank, in the form that is written there
            deque(self.lines() if file_kind(path) == "jsonl" else self._batches, maxlen=0)
            return
        with replacing(path) as fresh:
            if file_kind(path) == "jsonl":
                with fresh.open("wb") as file:
                    file.writelines(self.lines())
                return
            with open_engine(f"write {path}") as engine:
                table = self._table(engine)
                write = table.write_csv if file_kind(path) == "csv" else table.write_parquet
                write(fresh)

    def _table(self, engine: Engine) -> TableWriter:
        encoding = self._job.encoding
        table = PredictionTable(TableWriter(engine), self._decoder, self._source, encoding.format if encoding else None)
        for records in self._batches:
            table.add(records)
        return table.finish()


class Prediction(Predictions):
    """One pass of prediction over some data, in its order.

    Args:
        runner: What runs the model.
        decoder: What turns its outputs into records.
        data: The samples.
        batching: The limits on a batch. With none, batches are as large as serves speed.
        as_table: Whether the result is to be a table, whose steps are named by the data's own columns.
    """

    def __init__(
        self, runner: Runner, decoder: Decoder, data: Data, batching: Batching, as_table: bool = False
    ) -> None:
        self._runner = runner
        graph, options, fields = runner.job.graph, runner.options, decoder.fields
        if runner.prints or options.print_gradients:
            asked = [*options.print_layers, *options.print_gradients, *(graph.costs if options.print_gradients else ())]
            fields = graph.inputs_needed_by([*decoder.layers, *asked])
            # A print layer of the config may need labels, which prediction does not read.
            runner.prints = tuple(name for name in runner.prints if set(graph.inputs_needed_by([name])) <= set(fields))
        self._samples = open_source(runner.job, data, fields, keep_order=as_table and decoder.step_levels > 0)
        super().__init__(runner.job, decoder, data, self._run(by_sample), self._samples, runner.ranks.is_first)
        self._shortlists = Shortlists(decoder, runner.machine)
        self._batching = batching if batching.size or batching.tokens else self._usual_batching()

    def lines(self) -> Iterator[bytes]:
        return map(as_lines, self._run(json_objects))

    def _run(self, render: Callable[[Decoded], list[Any]]) -> Iterator[list[Any]]:
        """For each batch, the item for each sample that `render` makes of its decoded columns."""
        runner, decoder, done = self._runner, self._decoder, 0
        for batch in same_batches(runner.ranks, self._cut(), "input"):
            local, result = runner.run(batch, self._shortlists.layers, first=done)
            items = []
            if local:
                with local.batch.located():
                    if local.batch:
                        columns = decoder.columns(local.ids, self._shortlists.for_decoder(result.values))
                        items = render(self._with_cutoffs(columns, done + local.places))
                    items = local.in_order(items)
            yield items
            done += len(batch)

    def _usual_batching(self) -> Batching:
        """Large batches, unless they are printed, or searched, or come down a pipe that someone may be waiting on."""
        runner, outputs = self._runner, self._decoder.outputs.values()
        is_printed = runner.prints or runner.options.print_gradients
        if (
            is_printed
            or not isinstance(self._samples, Dataset)
            or any(each.decoding == "generated" for each in outputs)
        ):
            return runner.job.batching() if isinstance(self._samples, Dataset | IdLines) else Batching(SMALL_BATCH)
        return Batching(LARGE_BATCH, max(min(LARGE_TOKENS, LARGE_VALUES // self._shortlists.width), 1))

    def _cut(self) -> Iterable[Batch]:
        """Samples in memory that fit into one batch are not cut, which keeps a small call quick."""
        source, batching = self._samples, self._batching
        if isinstance(source, Samples) and not batching.tokens and 0 < source.sample_count <= (batching.size or 0):
            return [Batch(source.fields, origin, source.ids)]
        return source.batches(batching)

    def _with_cutoffs(self, columns: Decoded, places: Array) -> Decoded:
        """Where one id may be a sample at many times, each record also says which time it is for."""
        source = self._samples
        if not isinstance(source, Dataset) or len(source.corpus.keys) < 2:
            return columns
        _, cutoffs = source.corpus.keys.values()
        return {"id": columns["id"], "cutoff": cutoffs.take(source.samples[places]).tolist(), **columns}


def file_kind(path: Path) -> str:
    """The kind of file to write predictions to, by its name's ending."""
    if (kind := path.suffix.lower().removeprefix(".")) not in ("jsonl", "csv", "parquet"):
        raise UsageError(f"predictions go to a file that ends in .jsonl, .csv or .parquet, and not to '{path}'.")
    return kind


class Stream:
    """Prediction that keeps a one-way model's state between calls. Make one with `Model.stream`.

    Each sample of a batch is one stream, such as a dialogue, so every call brings the same number of samples. A field's
    start mark comes once, and a time's gap reaches back into the call before.

    Args:
        job: The model's job.
        machine: The model's machine.
        predictions: What turns the outputs into records.
    """

    def __init__(self, job: Job, machine: RecurrentGradientMachine, predictions: Decoder) -> None:
        self._job, self._decoder, self._stream = job, predictions, machine.stream()
        self._before: Continuation | None = None

    def feed(self, data: Columns | Records) -> list[Record]:
        """Predict from the new steps of each sample, as if all the earlier ones had come with them.

        Args:
            data: The new outermost steps of each sample, as a dict by field or a list of records.

        Returns:
            A record for each sample. Layers with a row for each step give the new steps, and those with a row for each
            sample give it as of now.

        Raises:
            ConfigError: The model looks ahead, or its readers do, as for an end mark, a cutoff or a window of time.
            DataError: The data does not fit the model, or does not go on from that of the call before.
        """
        if not is_in_memory(self._job, data):
            raise DataError(f"a stream is fed a dict of fields or a list of records, not {data!r}")
        wanted = self._decoder.fields
        encoding = Continuation(self._job.encoding, wanted, self._before) if self._job.encoding else None
        fields, ids, _ = encode(replace(self._job, encoding=encoding), data, wanted)
        values = self._stream.feed(fields, self._decoder.layers).values
        self._before = encoding
        return self._decoder.records(ids or range(len(next(iter(fields.values())))), values)

    def reset(self) -> None:
        """Forget all that was fed, and start new samples."""
        self._stream.reset()
        self._before = None
