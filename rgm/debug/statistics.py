"""The sizes of parameters and of their gradients, for watching a run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rgm.machine import RecurrentGradientMachine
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
    """One for each parameter that is not quantised."""
    found = []
    for name in machine.parameters:
        if name not in machine.parameters.quantized:
            weights, gradient = machine.parameters[name], machine.gradients[name]
            slopes = gradient.values if isinstance(gradient, RowSparse) else gradient
            found.append(ParameterStatistics(name, *_sizes(weights, weights.size), *_sizes(slopes, weights.size)))
    return found


def _sizes(values: Array | None, count: int) -> tuple[float, float]:
    if values is None:
        return 0.0, 0.0
    sizes = np.abs(values)
    return float(sizes.sum(dtype=np.float64)) / count, float(sizes.max(initial=0))
