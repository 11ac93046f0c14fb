"""Prediction by a model's exported file in ONNX Runtime, beside the machine, on one thread."""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import harness, rgm_models, workloads
from benchmarks.harness import duration, ratio
from benchmarks.workloads import Workload
from rgm.onnx.samples import flattened
from rgm.ragged import from_nested

ROWS = ("hier", "chained", "cell", "attend", "fixed")
TOLERANCE = 1e-4


def measure(workload: Workload, patience: float) -> list[tuple[int, float, float, float]]:
    """For one sample and for a batch: the samples, the machine's and the file's median call, and the largest error."""
    from rgm.onnx.check import open_session

    model, results = rgm_models.build(workload, threads=1), []
    random = np.random.default_rng(0)
    for name, values in model.parameters.items():  # the starting weights give all classes about the same probability
        model.parameters[name] = random.normal(0, 0.1, values.shape)
    with tempfile.TemporaryDirectory() as folder:
        model.export(file := Path(folder, "model.onnx"), format="onnx")
        session = open_session(file.read_bytes())
    graph = model.job.graph
    for count in (1, workload.batch):
        fields = graph.inputs_needed_by(graph.outputs)
        batch = {name: from_nested(workload.columns[name][:count], graph.inputs[name]) for name in fields}
        feed = {
            key: x for name, value in batch.items() for key, x in flattened(name, value.rows, value.offsets).items()
        }
        calls = (
            lambda batch=batch: model.machine.forward(batch).values[graph.outputs[0]].array,
            lambda feed=feed: session.run(graph.outputs[:1], feed)[0],
        )
        error = float(np.abs(calls[0]() - calls[1]()).max())
        results.append((count, *(statistics.median(harness.timings(each, patience)) for each in calls), error))
    return results


def rows(names: Sequence[str], data: Path | None, quick: bool) -> Iterator[list[object]]:
    for name in names:
        workload = workloads.load(name, data, quick)
        for count, machine, file, error in harness.isolated("exported.measure", workload, 0.0 if quick else 0.7):
            if not error <= TOLERANCE:
                sys.exit(f"{name}: the file is {error:.1e} away from the machine, so its time would mean nothing")
            tokens = len(workloads.leaves(workload.columns["words"][:count]))
            yield [name, count, f"{tokens:,}", duration(machine), duration(file), ratio(file, machine), f"{error:.0e}"]


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ROWS), arguments, ROWS, ("onnx",))
    if not options.peers:
        sys.exit("there is nothing to measure without ONNX Runtime")
    harness.table(
        "The median call, from flat rows and offsets",
        ["workload", "samples", "tokens", "machine", "ONNX Runtime", "ONNX Runtime / machine", "largest difference"],
        rows(options.rows, options.data, options.quick),
    )


if __name__ == "__main__":
    main()
