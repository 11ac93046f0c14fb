"""An LSTM of 1,024 units with narrow weights and activations, beside the peers' dynamic int8, in speed and error."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks import harness
from benchmarks.harness import duration, ratio
from benchmarks.inference import Measured
from benchmarks.lstm import Array, Lstm

ROWS = {"batch1": (100, 1), "batch64": (16, 64)}  # steps and batch size
# Each is a library, the function of its module, and the bits of a weight.
CONTESTANTS = {
    "rgm float32": ("rgm", "recurrence", 32),
    "rgm int8": ("rgm", "recurrence", 8),
    "rgm int4": ("rgm", "recurrence", 4),
    "rgm int8, int8 activations": ("rgm", "integer_recurrence", 8),
    "rgm int4, int8 activations": ("rgm", "integer_recurrence", 4),
    "ONNX Runtime float32": ("onnx", "recurrence", 32),
    "ONNX Runtime int8": ("onnx", "recurrence", 8),
    "PyTorch float32": ("torch", "recurrence", 32),
    "PyTorch int8": ("torch", "recurrence", 8),
}
THREADS = (1, 2)
FLOAT_TOLERANCE = 1e-4


def rows(results: dict[str, list[Measured]], expected: Array) -> Iterator[list[object]]:
    for name, runs in results.items():
        error = np.max([np.linalg.norm(run.output - expected) for run in runs]) / np.linalg.norm(expected)
        if name.endswith("float32") and not error <= FLOAT_TOLERANCE:
            sys.exit(f"{name} is {error:.1e} away from the float64 outputs, so its time would mean nothing")
        times = [duration(run.seconds / len(expected)) for run in runs]
        gains = [ratio(usual.seconds, run.seconds) for usual, run in zip(results["rgm float32"], runs, strict=True)]
        yield [name, *times, *gains, f"{error:.1e}"]


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ROWS, data=False), arguments, ROWS, ("onnx", "torch"))
    hidden, patience = (64, 0.0) if options.quick else (1024, 1.0)
    weights, random = Lstm.drawn(hidden, hidden), np.random.default_rng(0)
    inputs = [random.standard_normal((*ROWS[name], hidden), np.float32) for name in options.rows]
    results = {
        name: [harness.isolated("inference.recur", *contestant, weights, inputs, n, patience) for n in THREADS]
        for name, contestant in CONTESTANTS.items()
        if contestant[0] in ("rgm", *options.peers)
    }
    counts = ["1 thread", "2 threads"]
    header = [*(f"a step, {n}" for n in counts), *(f"speed against rgm float32, {n}" for n in counts)]
    for place, given in enumerate(inputs):
        harness.table(
            f"An LSTM of {hidden:,} units and as many inputs, over {len(given)} steps at batch {given.shape[1]}",
            ["weights", *header, "relative error"],
            rows({who: [run[place] for run in runs] for who, runs in results.items()}, weights.outputs(given)),
        )


if __name__ == "__main__":
    main()
