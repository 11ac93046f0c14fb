"""Timed training in rgm."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

import rgm
from benchmarks import harness, rgm_models
from benchmarks.workloads import WIDTH, Workload
from rgm import layers
from rgm.layers.base.layer import Layer
from rgm.readers.memory_source import Samples
from rgm.readers.source import Batch, Batching
from rgm.runtime import feed


@dataclass(frozen=True)
class Passes:
    seconds: float  # of the fastest warm pass
    busy_cores: float
    costs: list[float]


@dataclass(frozen=True, eq=False)
class _Clocked(Samples):
    """Notes when each pass begins, so that a pass's time includes all that the trainer does between two."""

    beginnings: list[tuple[float, float]] = field(default_factory=list)

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        self.beginnings.append((time.perf_counter(), time.process_time()))
        return super().batches(batching, pass_number)


def _fields(model: rgm.Model, columns: Mapping[str, object]) -> dict[str, rgm.Ragged]:
    return feed.checked(columns, model.machine.graph.inputs, list(columns))


def train(workload: Workload, passes: int, threads: int | None = None) -> Passes:
    """One pass to warm up and then `passes` more, through the trainer, in the data's own order."""
    model = rgm_models.build(workload, threads=threads)
    source = _Clocked(model.machine.graph.inputs, _fields(model, workload.columns))
    costs = [report.cost for report in model.fit(source, num_passes=1 + passes)]
    wall, busy = np.diff([*source.beginnings[-passes:], (time.perf_counter(), time.process_time())], axis=0).T
    if not (math.isfinite(costs[-1]) and costs[-1] < costs[0]):
        raise RuntimeError(f"the cost of '{workload.model}' did not fall: {costs}")
    return Passes(float(wall.min()), float(busy.sum() / wall.sum()), costs)


def train_each(workloads: Sequence[Workload], passes: int) -> list[float]:
    return [train(workload, passes).seconds for workload in workloads]


def differentiate_each(workloads: Sequence[Workload], patience: float) -> list[float]:
    """Seconds for forward and backward alone, on all of a workload as one batch."""

    def differentiate(workload: Workload) -> float:
        model = rgm_models.build(workload)
        batch = _fields(model, workload.columns)
        return harness.fastest(lambda: model.machine.backward(batch), patience)

    return [differentiate(workload) for workload in workloads]


def fading(cell: str, length: int, patience: float) -> tuple[list[float], bool]:
    """Seconds for forward and backward with random numbers, and then with weights of -0.1 and inputs of 0.1 and -0.1.

    The second result says whether this thread can still compute denormals afterwards.
    """

    def define() -> Layer:
        read = {"LSTM": layers.simple_lstm, "GRU": layers.simple_gru2}[cell]
        return layers.sum_cost(layers.last_seq(read(layers.data_layer("x", WIDTH), WIDTH)))

    def measure(rows: np.ndarray) -> float:
        batch = {"x": rgm.Ragged(rows, (np.arange(0, len(rows) + 1, length),))}
        return harness.fastest(lambda: model.machine.backward(batch), patience)

    model, shape = rgm.build(define, {"x": rgm.InputType("dense", WIDTH, 1)}), (8 * length, WIDTH)
    times = [measure(np.random.default_rng(0).standard_normal(shape))]
    for name, values in model.parameters.items():
        model.parameters[name] = np.full(values.shape, -0.1)
    times += [measure(np.full(shape, value)) for value in (0.1, -0.1)]
    return times, bool(np.finfo(np.float32).tiny / np.float32(4) > 0)
