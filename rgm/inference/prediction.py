"""Prediction: the loop over batches, and streams that carry their state from call to call."""

from collections.abc import Iterator

from rgm.distributed.agreement import same_batches
from rgm.errors import DataError
from rgm.inference.decoding import Decoder, Record
from rgm.inference.inputs import Columns, Data, Records, batches_to_predict, encode, is_in_memory
from rgm.inference.runner import Runner
from rgm.machine import RecurrentGradientMachine
from rgm.readers.source import Batching
from rgm.spec.job import Job


def predict_batches(runner: Runner, decoder: Decoder, data: Data, batching: Batching) -> Iterator[list[Record]]:
    """The records of each batch in turn, in the order of the data. Only the first rank's lists hold any."""
    graph, options, fields = runner.job.graph, runner.options, decoder.fields
    if runner.prints or options.print_gradients:
        asked = [*options.print_layers, *options.print_gradients, *(graph.costs if options.print_gradients else ())]
        fields = graph.inputs_needed_by([*decoder.layers, *asked])
        # A print layer of the config may need labels, which prediction does not read.
        runner.prints = tuple(name for name in runner.prints if set(graph.inputs_needed_by([name])) <= set(fields))
    done = 0
    for batch in same_batches(runner.ranks, batches_to_predict(runner.job, data, fields, batching), "input"):
        local, result = runner.run(batch, decoder.layers, first=done)
        records = []
        if local:
            with local.batch.located():
                records = local.in_order(decoder.records(local.ids, result.values) if local.batch else [])
        yield records
        done += len(batch)


class Stream:
    """Prediction that keeps a one-way model's state between calls. Make one with `Model.stream`.

    Each sample of a batch is one stream, such as a dialogue, so every call brings the same number of samples.

    Args:
        job: The model's job.
        machine: The model's machine.
        decoder: What turns the outputs into records.
    """

    def __init__(self, job: Job, machine: RecurrentGradientMachine, decoder: Decoder) -> None:
        self._job, self._decoder, self._stream = job, decoder, machine.stream()

    def feed(self, data: Columns | Records) -> list[Record]:
        """Predict from the new steps of each sample, as if all the earlier ones had come with them.

        Args:
            data: The new outermost steps of each sample, as a dict by field or a list of records.

        Returns:
            A record for each sample. Layers with a row for each step give the new steps, and those with a row for each
            sample give it as of now.
        """
        if not is_in_memory(data):
            raise DataError(f"a stream is fed a dict of fields or a list of records, not {data!r}")
        fields = encode(self._job, data, self._decoder.fields)
        values = self._stream.feed(fields, self._decoder.layers).values
        return self._decoder.records(range(len(next(iter(fields.values())))), values)

    def reset(self) -> None:
        """Forget all that was fed, and start new samples."""
        self._stream.reset()
