"""Building and running small networks from layer functions."""

import numpy as np
from oracle import Oracle

from rgm.layers import Network, data_layer, outputs
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.ragged import InputType, from_nested


def dense(size, depth=0):
    return InputType("dense", size, depth)


def ids(size, depth=0):
    return InputType("ids", size, depth)


def graph_of(define, **types):
    """`define` takes a data layer for each type, and returns the outputs."""
    with Network() as network:
        outputs(define(*(data_layer(name, kind.size) for name, kind in types.items())))
    return network.build_graph(types)


def machine_of(define, **types):
    """With no parameter at zero, so that biases and peepholes count."""
    graph, random = graph_of(define, **types), np.random.default_rng(0)
    parameters = Parameters(graph.parameters)
    for name in sorted(parameters):
        parameters[name] = random.normal(0, 0.5, parameters[name].shape)
    return RecurrentGradientMachine(graph, parameters, threads=1)


def predict(machine, *names, **batch):
    values = [value.tolist() for value in machine.forward(batch, names or None).values.values()]
    return values[0] if len(values) == 1 else values


def check_against_reference(machine, **batch):
    """Values, and gradients against differences of the float64 cost."""
    fields = {name: from_nested(samples, machine.graph.inputs[name]) for name, samples in batch.items()}
    Oracle(machine.graph, machine.parameters, fields).check(threads=1)
