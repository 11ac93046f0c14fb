"""Finding where a NaN or an infinity began, by running the batch again with every layer kept."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rgm.errors import RgmError
from rgm.frames.groups import Group
from rgm.graph.nodes import Graph
from rgm.machine import RecurrentGradientMachine
from rgm.ragged import Ragged
from rgm.readers.source import Batch
from rgm.runtime.parameters import Parameters

ADVICE = "The weights were not updated. Look at that sample, or try a lower learning_rate or gradient_clipping_norm."


class Diverged(RgmError):
    """The error raised when training meets a NaN or an infinity.

    Its message names the pass and the batch, and where it can the layer or parameter and the sample at fault.

    Args:
        *args: The message, as for any exception.
    """


class _Fault(NamedTuple):
    """Where a layer's value or gradient first stops being finite."""

    layer: str
    value: float
    sample: int
    steps: dict[Group, int]  # in each group around the layer; lower is sooner


def explain(machine: RecurrentGradientMachine, batch: Batch, seed: int, rate: float, when: str) -> Diverged:
    """Find why a batch diverged, and return the error to raise.

    Args:
        machine: The machine that ran the batch.
        batch: The batch, which is run again.
        seed: The seed that it ran with, so that dropout repeats.
        rate: The learning rate at that batch.
        when: The start of the message, as in 'pass 2, batch 7'.
    """
    if not math.isfinite(rate):
        return Diverged(f"{when}: the schedule has taken the learning rate to {rate}")
    if broken := overflowed(machine.parameters):
        return Diverged(f"{when}: the last update made parameter '{broken}' overflow. Try a lower learning_rate.")
    graph = machine.graph
    names = {node: name for name, node in reversed(list(graph.layers.items()))}
    needed = graph.needed_by(graph.layers[name] for name in graph.costs)
    layers = [names[node] for node in needed if node in names and node.type.kind == "dense"]
    result = machine.backward(batch.fields, layers, gradients=layers, seed=seed)
    for what, values, order in (("value", result.values, 1), ("gradient", result.gradients, -1)):
        if fault := _earliest_fault(graph, {name: values[name] for name in layers[::order]}, order):
            found = f"the {what} of layer '{fault.layer}' is {'NaN' if math.isnan(fault.value) else 'infinite'}"
            return Diverged(f"{when}: {found} for {_name_sample(batch, fault.sample)}. {ADVICE}")
    return Diverged(f"{when}: {_parameter_fault(machine, batch, seed)}. {ADVICE}")


def overflowed(parameters: Parameters) -> str | None:
    """The name of the first parameter that is not finite, or None."""
    floats = (name for name in parameters if name not in parameters.quantized)
    return next((name for name in floats if not np.isfinite(parameters[name]).all()), None)


def _name_sample(batch: Batch, sample: int) -> str:
    return f"sample {sample + 1} of the batch ({batch.origin(sample)})"


def _earliest_fault(graph: Graph, values: Mapping[str, Ragged | None], order: int) -> _Fault | None:
    """The fault that came first. Layers are in running order, but a later one may fail at an earlier step."""
    first = None
    for name, value in values.items():
        fault = None if value is None else _fault_in(graph, name, value, order)
        if fault and (first is None or _is_sooner(fault, first)):
            first = fault
    return first


def _fault_in(graph: Graph, name: str, value: Ragged, order: int) -> _Fault | None:
    """The first fault in one layer. `order` is 1 for values, and -1 for gradients, which run back in time."""
    rows = np.flatnonzero(~np.isfinite(value.array).all(axis=1))
    if not len(rows):
        return None
    groups, steps = graph.layers[name].type.scope.chain, {}
    items = [np.searchsorted(value.row_offsets(level), rows, "right") - 1 for level in range(1 + len(groups))]
    sample, chosen = int(items[0][0]), items[0] == items[0][0]
    for group, numbers in zip(groups, items[1:], strict=True):
        times = numbers * (-order if group.reverse else order)
        steps[group] = int(times[chosen].min())
        chosen &= times == steps[group]
    row = value.array[rows[chosen][0]]
    return _Fault(name, float(row[~np.isfinite(row)][0]), sample, steps)


def _is_sooner(fault: _Fault, other: _Fault) -> bool:
    shared = [group for group in fault.steps if group in other.steps]
    steps, other_steps = ([each.steps[group] for group in shared] for each in (fault, other))
    return fault.sample == other.sample and steps < other_steps


def _parameter_fault(machine: RecurrentGradientMachine, batch: Batch, seed: int) -> str:
    """Say which parameter's gradient overflows, given that every layer is finite."""
    for sample in range(len(batch)):
        alone = {name: value.slice(sample, sample + 1) for name, value in batch.fields.items()}
        machine.backward(alone, seed=seed, numbers=[sample])
        if not math.isfinite(machine.gradients.squared_norm):
            sizes = {name: np.abs(machine.gradients.dense(name)).max() for name in machine.gradients.trainable}
            name = max(sizes, key=lambda name: math.inf if math.isnan(sizes[name]) else sizes[name])
            return f"the gradient of parameter '{name}' overflows for {_name_sample(batch, sample)}"
    return "the gradient overflows when the samples are summed"
