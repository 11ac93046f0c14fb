"""Statistics of a model's parameters and gradients, and of its data's fields."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rgm.machine import RecurrentGradientMachine
from rgm.ragged import InputType, Ragged, Sparse
from rgm.ragged.value import Array
from rgm.runtime.gradients import RowSparse


class ParameterStatistics(NamedTuple):
    """The mean and the largest absolute value of a parameter, and of its last gradient."""

    name: str
    mean_value: float
    max_value: float
    mean_gradient: float
    max_gradient: float


def parameter_statistics(machine: RecurrentGradientMachine) -> list[ParameterStatistics]:
    """The statistics of each parameter that is not quantised."""
    found = []
    for name in machine.parameters:
        if name not in machine.parameters.quantized:
            weights, gradient = machine.parameters[name], machine.gradients[name]
            d_weights = gradient.values if isinstance(gradient, RowSparse) else gradient
            size = weights.size
            found.append(ParameterStatistics(name, *_mean_and_max(weights, size), *_mean_and_max(d_weights, size)))
    return found


def _mean_and_max(values: Array | None, count: int) -> tuple[float, float]:
    if values is None:
        return 0.0, 0.0
    sizes = np.abs(values)
    return float(sizes.sum(dtype=np.float64)) / count, float(sizes.max(initial=0))


@dataclass
class RunningStatistics:
    """The count, mean and range of all the numbers added so far."""

    count: int = 0
    zeros: int = 0
    total: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    def add(self, numbers: Array) -> None:
        if numbers.size:
            self.count += numbers.size
            self.zeros += numbers.size - int(np.count_nonzero(numbers))
            self.total += float(numbers.sum(dtype=np.float64))
            self.low, self.high = min(self.low, float(numbers.min())), max(self.high, float(numbers.max()))

    @property
    def mean(self) -> float:
        return self.total / self.count


class FieldStatistics:
    """Statistics of one field: its lengths at each level, and its ids' frequencies or its numbers' range."""

    def __init__(self, input_type: InputType) -> None:
        self.type = input_type
        self.lengths = [RunningStatistics() for _ in range(input_type.depth)]
        self.numbers = RunningStatistics()
        self.occurrences = np.zeros(0 if input_type.kind == "dense" else input_type.size, np.int64)

    def add(self, value: Ragged) -> None:
        for lengths, offsets in zip(self.lengths, value.offsets, strict=True):
            lengths.add(np.diff(offsets))
        if self.type.kind == "dense":
            self.numbers.add(value.array)
        else:
            np.add.at(self.occurrences, value.rows.ids if isinstance(value.rows, Sparse) else value.rows, 1)

    def commonest(self, count: int) -> list[tuple[int, float]]:
        """The `count` most frequent ids, each with its share of all occurrences."""
        ids = np.argsort(-self.occurrences, kind="stable")[:count]
        return [(int(id), self.occurrences[id] / self.occurrences.sum()) for id in ids if self.occurrences[id]]
