"""An LSTM classifier's latency and throughput, beside PyTorch and ONNX Runtime with the same weights."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from benchmarks import harness, workloads
from benchmarks.harness import duration, ratio
from benchmarks.inference import Measured
from benchmarks.lstm import Array, Classifier

ROWS = ("short", "long", "batch", "even")
CLASSES, TOLERANCE = 5, 1e-5
CONTESTANTS = {
    "rgm `machine.forward`": ("rgm", "classifier"),
    "rgm `predict`": ("rgm", "records"),
    "PyTorch": ("torch", "classifier"),
    "ONNX Runtime": ("onnx", "classifier"),
}


def cases(options: Namespace) -> dict[str, list[list[int]]]:
    sentences = workloads.load("cell", options.data, options.quick).columns["words"]
    words, count = np.array(workloads.leaves(sentences)), 2 if options.quick else 64
    made = {
        "short": np.resize(words, (1, 10)).tolist(),
        "long": np.resize(words, (1, 100)).tolist(),
        "batch": sentences[:count],
        "even": np.resize(words, (count, 25)).tolist(),
    }
    return {name: made[name] for name in options.rows}


def rows(
    batches: dict[str, list[list[int]]], results: dict[str, list[list[Measured]]], weights: Classifier
) -> Iterator[list[object]]:
    for place, (name, sentences) in enumerate(batches.items()):
        expected, tokens = np.array([weights.probabilities(each) for each in sentences]), sum(map(len, sentences))
        times = {who: min(run[place].seconds for run in runs) for who, runs in results.items()}
        peer = min((time for who, time in times.items() if CONTESTANTS[who][0] != "rgm"), default=None)
        for who, runs in results.items():
            error = max(checked_error(who, run[place].output, expected) for run in runs)
            lead = ratio(peer, times[who]) if CONTESTANTS[who][0] == "rgm" else None
            case = f"{name}: {len(sentences)} x {tokens / len(sentences):.0f} words"
            yield [case, who, duration(times[who]), f"{tokens / times[who]:,.0f}", lead, f"{error:.0e}"]


def checked_error(who: str, output: Array, expected: Array) -> float:
    error = float(np.abs(output - expected).max())
    if not error <= TOLERANCE:
        sys.exit(f"{who} is {error:.1e} away from the float64 probabilities, so its time would mean nothing")
    return error


def main(arguments: Sequence[str] | None = None) -> None:
    options = harness.start(harness.parser(__doc__, ROWS, rounds=True), arguments, ROWS, ("torch", "onnx"))
    weights, batches = Classifier.drawn(workloads.WIDTH, CLASSES), cases(options)
    patience = 0.0 if options.quick else 0.4
    results: dict[str, list[list[Measured]]] = defaultdict(list)
    for _, threads, (who, (library, way)) in product(range(options.rounds), {1, harness.CORES}, CONTESTANTS.items()):
        if library in ("rgm", *options.peers):
            given = library, way, weights, [*batches.values()], threads, patience
            results[who].append(harness.isolated("inference.classify", *given))
    harness.table(
        f"Prediction with an LSTM of {weights.lstm.hidden} units, each on its better number of threads",
        ["case", "contestant", "median call", "words a second", "faster peer / rgm", "largest error"],
        rows(batches, results, weights),
    )


if __name__ == "__main__":
    main()
