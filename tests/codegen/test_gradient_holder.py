"""What reaches a value from several consumers: dense, row-sparse or nothing."""

import numpy as np
import pytest

from rgm import ops
from rgm.builder import Builder
from rgm.frames.groups import ROOT, Group
from rgm.graph.nodes import Parameter
from rgm.machine import RecurrentGradientMachine, RowSparse
from rgm.passes import PASSES
from rgm.passes.vectorise import Request
from rgm.ragged import InputType


@pytest.fixture(params=[(), tuple(PASSES)], ids=["all passes", "no passes"])
def machine_for(request):
    def build(builder, *costs, threads=1):
        names = [f"cost{number}" for number in range(len(costs))]
        for name, cost in zip(names, costs, strict=True):
            builder.name(name, cost)
        return RecurrentGradientMachine(builder.finish(names), threads=threads, without_passes=request.param)

    return build


def leaves(**widths):
    builder = Builder({name: InputType("dense", width) for name, width in widths.items()})
    return builder, *(builder.name(name, builder.input(name)) for name in widths)


def gradients(machine, batch, *names):
    found = machine.backward(batch, gradients=names).gradients
    return [None if found[name] is None else found[name].tolist()[0] for name in names]


def test_two_consumers_add_and_an_unused_value_is_absent(machine_for):
    builder, x, _ = leaves(x=2, unused=2)
    y = builder.name("y", builder.add(ops.Affine(2.0), x))
    machine = machine_for(builder, builder.add(ops.Affine(3.0), y), builder.add(ops.Multiply(), y, y))
    assert gradients(machine, {"x": [[1, 2]]}, "y", "x", "unused") == [[7, 11], [14, 22], None]


def test_a_shared_gradient_is_not_added_to(machine_for):
    builder, x, y = leaves(x=2, y=2)
    machine = machine_for(builder, builder.add(ops.Add(), builder.add(ops.Add(), x, y), x))
    assert gradients(machine, {"x": [[1, 2]], "y": [[3, 4]]}, "x", "y") == [[2, 2], [1, 1]]


def test_a_cost_may_also_feed_another(machine_for):
    builder, x = leaves(x=2)
    y = builder.add(ops.Affine(2.0), x)
    assert gradients(machine_for(builder, y, builder.add(ops.Affine(3.0), y)), {"x": [[1, 2]]}, "x") == [[8, 8]]


def test_unused_columns_act_as_zeros(machine_for):
    builder, x = leaves(x=4)
    machine = machine_for(builder, builder.add(ops.Affine(5.0), builder.add(ops.Columns(0, 2), x)))
    assert gradients(machine, {"x": [[1, 2, 3, 4]]}, "x") == [[5, 5, 0, 0]]


def table_builder():
    builder = Builder({"a": InputType("ids", 5, 1), "b": InputType("ids", 5, 1), "x": InputType("dense", 5)})
    table = builder.weights(Parameter("table", 5, 2))
    builder.weights(Parameter("unused", 2, 2))
    return builder, table, [builder.add(ops.Lookup(), builder.input(name), table) for name in "ab"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_table_stays_row_sparse(machine_for, threads):
    builder, _, lookups = table_builder()
    machine, batch = machine_for(builder, *lookups, threads=threads), {"a": [[3, 1], [3]], "b": [[], [1, 0]]}
    for accumulate, times in ((False, 1), (True, 2), (False, 1)):
        machine.backward(batch, accumulate=accumulate)
        gradient = machine.gradients["table"]
        assert isinstance(gradient, RowSparse)
        assert dict(zip(gradient.rows.tolist(), gradient.values[:, 0] / times, strict=True)) == {0: 1, 1: 2, 3: 2}
        assert machine.gradients.squared_norm == 18 * times**2
    assert machine.gradients["unused"] is None


def test_a_table_that_is_also_multiplied_is_dense(machine_for):
    builder, table, (lookup, _) = table_builder()
    machine = machine_for(builder, lookup, builder.add(ops.Linear(), builder.input("x"), table))
    machine.backward({"a": [[3, 1, 3]], "x": np.ones((1, 5))})
    assert machine.gradients["table"][:, 0].tolist() == [1, 2, 1, 3, 1]


def test_a_gradient_is_final_after_its_last_contribution():
    builder = Builder({"x": InputType("dense", 2, 1)})
    first, inner, last = (builder.weights(Parameter(name, 2, 2)) for name in ("first", "inner", "last"))
    x = builder.add(ops.Activate("tanh"), builder.add(ops.Linear(), builder.input("x"), first))
    steps = builder.add(ops.Steps(Group("steps", ROOT)), x)
    before = builder.add(ops.Memory("dense", 2), steps)
    state = builder.add(ops.Add(), builder.add(ops.Linear(), before, inner), builder.add(ops.Enter(), steps, x))
    builder.remember(before, state)
    shared = builder.add(ops.Linear(), builder.add(ops.Exit(), steps, state), first)
    builder.name("cost", builder.add(ops.Linear(), shared, last))
    task = RecurrentGradientMachine(builder.finish(["cost"])).task(Request(costs=("cost",), backward=True))
    assert list(task.program.finals) == ["last", "inner", "first"]


def test_a_whole_power_of_any_base(machine_for):
    builder, x, w = leaves(x=3, w=1)
    machine, batch = machine_for(builder, builder.add(ops.Power(), x, w)), {"x": [[-2, 0, 1]], "w": [[3]]}
    assert machine.backward(batch).cost == -7
    assert gradients(machine, batch, "x", "w") == [[12, 0, 3], [0]]
