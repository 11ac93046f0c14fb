"""The parameters that a job starts from when it has no checkpoint."""

from collections.abc import Mapping
from typing import Any

from rgm.errors import ConfigError
from rgm.graph.nodes import Graph
from rgm.quantization.packed import stored_bytes
from rgm.runtime.parameters import Parameters
from rgm.runtime.resources import format_size, usable_memory
from rgm.spec.job import Job


def new_parameters(job: Job, seed: int) -> Parameters:
    """Random parameters, except where the job gives initial values."""
    parameters = zero_parameters(job.graph)
    for position, (name, wanted) in enumerate(job.graph.parameters.items()):
        if job.is_legacy and name not in job.initial_values:
            # The original drew them in turn, so that a flat RNN and its nested twin started alike despite their names.
            parameters[name] = Parameters({str(position): wanted}, seed)[str(position)]
        else:
            initialise(parameters, name, seed, job.initial_values)
    return parameters


def initialise(parameters: Parameters, name: str, seed: int, initial: Mapping[str, Any]) -> None:
    """Give one parameter its `initial` value, or else a random one."""
    if name in initial:
        parameters[name] = initial[name]
    else:
        parameters.initialise(name, seed)


def zero_parameters(graph: Graph) -> Parameters:
    """A graph's parameters, all zero. Those that cannot fit are refused here, before the system kills the process."""
    sizes = {name: stored_bytes(each) for name, each in graph.parameters.items()}
    if (needed := sum(sizes.values())) > (usable := usable_memory()):
        largest = graph.parameters[max(sizes, key=sizes.__getitem__)]
        raise ConfigError(
            f"the parameters take {format_size(needed)}, but this process may use {format_size(usable)} of memory."
            f" The largest is {largest.name!r}, of {largest.height:,} x {largest.width:,}."
        )
    return Parameters(graph.parameters, seed=None)
