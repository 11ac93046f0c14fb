"""A recorded forward pass gives the gradients that a cost would."""

import numpy as np
import pytest
from networks import dense, machine_of
from random_graphs import random_case

from rgm import layers as L
from rgm.errors import ConfigError, DataError
from rgm.machine import RecurrentGradientMachine


@pytest.mark.parametrize("seed", range(12))
def test_ones_give_the_gradients_of_the_costs(seed):
    graph, parameters, batch = random_case(seed)
    machine = RecurrentGradientMachine(graph, parameters, threads=1 + seed % 2, guarded=seed % 3 == 0)
    cost = machine.backward(batch, seed=3).cost
    wanted = {name: machine.gradients.dense(name) for name in parameters}
    tape = machine.record(batch, graph.costs, seed=3)
    assert sum(each.array.sum() for each in tape.values.values()) == pytest.approx(cost, abs=1e-4)
    for factor in (1, -2, 3):  # at once, for a second time, and after other work
        if factor == 3:
            tape = machine.record(batch, graph.costs, seed=3)
            machine.forward(batch)
        tape.backward({name: np.full(each.array.shape, factor) for name, each in tape.values.items()})
        for name, gradient in wanted.items():
            np.testing.assert_allclose(machine.gradients.dense(name) / factor, gradient, rtol=1e-4, atol=1e-5)


def test_misuse_is_refused():
    machine, batch = machine_of(lambda x: L.gru(x, 2, name="state"), x=dense(1, 1)), {"x": [[[1], [2]]]}
    tape = machine.record(batch)
    with pytest.raises(DataError, match=r"'state' has shape \(2,\), but its rows have \(2, 2\)"):
        tape.backward({"state": [1, 1]})
    with pytest.raises(DataError, match="'x', whose value was not recorded"):
        tape.backward({"x": [[1], [1]]})
    machine.parameters["_state.w_reset"] = [[0, 0]]
    with pytest.raises(ConfigError, match="parameters have changed"):
        tape.backward({})
    machine.memory_budget = 20_000
    with pytest.raises(DataError, match="does not fit into the memory budget whole"):
        machine.record({"x": [np.ones((1000, 1))]})
