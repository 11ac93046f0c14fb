"""Timed prediction. A library's module offers `classifier` and `recurrence`, and is imported only in its process."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import harness
from benchmarks.lstm import Array, Classifier, Lstm


class Measured(NamedTuple):
    seconds: float  # the median call
    output: Array


def _measure(run: Callable[[], object], patience: float) -> Measured:
    output = np.array(run())
    return Measured(statistics.median(harness.timings(run, patience)), output)


def classify(
    library: str, way: str, weights: Classifier, cases: Sequence[list[list[int]]], threads: int, patience: float
) -> list[Measured]:
    """From Python lists of ids to probabilities, for each batch of sentences."""
    predict = harness.call(f"{library}_inference.{way}", weights, threads)
    return [_measure(lambda sentences=sentences: predict(sentences), patience) for sentences in cases]


def recur(
    library: str, way: str, bits: int, weights: Lstm, cases: Sequence[Array], threads: int, patience: float
) -> list[Measured]:
    """From [steps, batch, width] to every step's output, for each input."""
    prepare = harness.call(f"{library}_inference.{way}", weights, bits, threads)
    return [_measure(prepare(inputs), patience) for inputs in cases]
