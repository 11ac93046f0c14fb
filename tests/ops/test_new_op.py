"""An op is one class: defined here alone, it builds, trains, and is saved and loaded."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from oracle import Oracle

import rgm
from rgm import checkpoint, ops
from rgm.builder import Builder
from rgm.errors import RgmError
from rgm.frames.groups import ROOT, Group
from rgm.graph import reference
from rgm.graph.nodes import Parameter
from rgm.graph.op import REGISTRY
from rgm.kernels.rows import add_rows
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.machine.windows.axes import NeedsWholeSequence, find_streamed
from rgm.ops.base import RowOp, compute, expect
from rgm.passes import PASSES
from rgm.quantization.graphs import possible_forms
from rgm.ragged import InputType, from_nested
from rgm.spec.heads import Head
from rgm.spec.job import Job
from rgm.spec.settings import Settings

SEQUENCES = InputType("dense", 3, 1)


@pytest.fixture
def divide():
    """A new op, which is in the registry for one test only."""

    class Divide(RowOp, stored_as="Divide"):
        by: float

        def infer(self, x):
            expect(x, "dense")
            return x

        def rows(self, x):
            return x / self.by

        def forward(self, emitter, node):
            return compute(emitter, add_rows, False, emitter.value(node.inputs[0]), node.width, 1 / self.by, 0.0)

        def backward(self, emitter, node, d_out):
            emitter.call(add_rows, node.space, *emitter.gradient(node.inputs[0]), d_out, node.width, 1 / self.by, 0.0)

    yield Divide
    REGISTRY.pop("Divide", None)


def recurrent_case(op):
    """state = tanh(op(x @ w + previous state @ u)), with the cost (state - 0.5) ** 2."""
    builder = Builder({"x": SEQUENCES})
    x = builder.input("x")
    steps = builder.add(ops.Steps(Group("loop", ROOT)), x)
    memory = builder.add(ops.Memory("dense", 4), steps)
    fed = builder.add(ops.Linear(), builder.add(ops.Enter(), steps, x), builder.weights(Parameter("w", 3, 4)))
    kept = builder.add(ops.Linear(), memory, builder.weights(Parameter("u", 4, 4)))
    state = builder.add(ops.Activate("tanh"), builder.add(op, builder.add(ops.Add(), fed, kept)))
    builder.remember(memory, state)
    states = builder.name("states", builder.add(ops.Exit(), steps, state))
    builder.name("cost", builder.add(ops.Activate("square"), builder.add(ops.Affine(1.0, -0.5), states)))
    graph = builder.finish(["cost"], ["states"])
    random = np.random.default_rng(0)
    samples = [random.random((length, 3)).tolist() for length in (4, 0, 1, 7)]
    return graph, Parameters(graph.parameters, 0), {"x": from_nested(samples, SEQUENCES)}


@pytest.mark.parametrize("without", [(), tuple(PASSES)], ids=["all passes", "no passes"])
def test_it_equals_its_reference(divide, without):
    Oracle(*recurrent_case(divide(2.0))).check(threads=2, guarded=True, without_passes=without)


def test_it_trains(divide):
    graph, parameters, batch = recurrent_case(divide(2.0))
    machine, before = RecurrentGradientMachine(graph, parameters, threads=1), reference.cost(graph, parameters, batch)
    for _ in range(30):
        machine.backward(batch)
        for name in graph.parameters:
            parameters[name] = parameters[name] - 0.05 * machine.gradients.dense(name)
    assert reference.cost(graph, parameters, batch) < before / 5


def test_it_is_saved_and_loaded(divide, tmp_path):
    graph, parameters, batch = recurrent_case(divide(2.0))
    checkpoint.save(tmp_path / "model", Job(graph, Settings(), heads={"states": Head("states")}), parameters)
    model = rgm.load(tmp_path / "model")
    assert divide(2.0) in [node.op for node in model.job.graph.nodes]
    got = model.machine.forward(batch).values["states"]
    assert got.tolist() == RecurrentGradientMachine(graph, parameters).forward(batch).values["states"].tolist()

    del REGISTRY["Divide"]
    with pytest.raises(RgmError, match="the op 'Divide', which this version of rgm does not have"):
        rgm.load(tmp_path / "model")


def test_it_is_a_frozen_dataclass(divide):
    assert (str(divide(2.0)), hash(divide(2.0))) == ("Divide(by=2.0)", hash(divide(by=2.0)))
    with pytest.raises(FrozenInstanceError):
        divide(2.0).by = 3.0


def test_an_op_with_no_traits_is_neither_quantised_nor_windowed():
    class Unknown(ops.Op):
        def infer(self, x, weights):
            return x

    builder = Builder({"x": SEQUENCES})
    builder.name("y", builder.add(Unknown(), builder.input("x"), builder.weights(Parameter("w", 3, 3))))
    graph = builder.finish()
    assert possible_forms(graph, 8, -1) == {}
    with pytest.raises(NeedsWholeSequence):
        find_streamed(graph.nodes, frozenset({"x"}), truncated=False)
