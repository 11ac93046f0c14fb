"""ONNX Runtime equals the machine on random graphs, and every op has a translation or says why it has none."""

import os
from dataclasses import replace

import numpy as np
import pytest
from random_graphs import MOVES, Maker, group

from rgm import ops
from rgm.errors import ConfigError
from rgm.graph.op import REGISTRY
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.spec.job import Job
from rgm.spec.settings import Settings

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from rgm.onnx.check import open_session, run  # noqa: E402
from rgm.onnx.conversion import convert  # noqa: E402
from rgm.onnx.samples import flattened  # noqa: E402
from rgm.onnx.translation import needed_nodes  # noqa: E402

SEEDS = range(*map(int, os.environ.get("RGM_SEEDS", "0:8").split(":")))
CASES = [(seed, None) for seed in SEEDS] + list(enumerate([*MOVES, *["repeat_items"] * 3], SEEDS[0]))


def with_outputs(graph, nodes):
    layers = {f"output{number}": node for number, node in enumerate(nodes)}
    return replace(graph, layers=layers, outputs=tuple(layers), costs=())


def is_refused(graph, node):
    try:
        needed_nodes(with_outputs(graph, [node]))
    except ConfigError:
        return True
    return False


def random_case(seed, move):
    """A maker, and its graph with a value of each op as an output, unless that depends on an op that is refused."""
    make = Maker(seed, move and [move, "linear"])
    while not make.depth:
        make = Maker(make.random.integers(2**32), move and [move, "linear"])
    make.grow(3)
    group(make, make.pick())
    make.grow(3)
    graph = make.finish()
    latest = {type(node.op): node for node in make.shapes if not is_refused(graph, node)}
    return make, with_outputs(graph, latest.values())


@pytest.mark.parametrize(("seed", "move"), CASES)
def test_the_file_equals_the_machine(seed, move):
    make, graph = random_case(seed, move)
    machine = RecurrentGradientMachine(graph, Parameters(graph.parameters, seed), threads=1)
    content = convert(Job(graph, Settings()), machine.parameters)
    onnx.checker.check_model(content, full_check=True)
    session = open_session(content)
    for batch in (make.batch(5, longest=3), make.batch(1, longest=3), make.batch(3, longest=1), make.batch(2, 0)):
        found = run(session, parts(batch))
        for name, wanted in parts(machine.forward(batch).values).items():
            assert found[name].shape == wanted.shape, name
            np.testing.assert_allclose(found.pop(name), wanted, rtol=1e-4, atol=2e-5, err_msg=name)
        assert not found


def parts(values):
    return {key: x for name, value in values.items() for key, x in flattened(name, value.rows, value.offsets).items()}


def test_every_op_is_compared_or_states_a_refusal():
    """An op fails this until the cases above draw it, and those until it has `onnx_rows` or `to_onnx`."""
    compared = {type(node.op) for case in CASES for node in needed_nodes(random_case(*case)[1])}
    assert {op.__name__ for op in REGISTRY.values() if op not in compared and not op.onnx_refusal} == set()


def test_an_op_with_no_translation_is_refused_by_its_layer():
    class Negate(ops.base.RowOp):
        def infer(self, x):
            return x

    make = Maker(0)
    make.builder.layer = "minus"
    graph = with_outputs(make.builder.finish(), [make.builder.add(Negate(), make.pick())])
    with pytest.raises(ConfigError, match="layer 'minus' cannot be exported to ONNX: its op Negate has no translation"):
        convert(Job(graph, Settings()), {})
