"""Quantised weights act as the dense weights that they stand for."""

import numpy as np
import pytest
from oracle import Oracle
from random_graphs import random_case

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError, DataError
from rgm.graph.nodes import Parameter, Quantization
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.quantization.formulas import GROUP_SIZES, weight_dequantize, weight_quantize
from rgm.quantization.graphs import possible_forms, with_forms
from rgm.ragged import InputType


@pytest.mark.parametrize(("algo", "top"), [("int8", 127), ("int4", 7)])
def test_ties_round_away_from_zero_and_zeros_stay_zero(algo, top):
    weight = np.array([[top, 0.5, 1.5, 2.5, -0.5, -2.5, -top, 0.49999997], [0] * 8], np.float32).T
    q, scale = weight_quantize(weight, algo)
    assert scale.tolist() == [1, 0]
    assert weight_dequantize(q, scale, algo).T.tolist() == [[top, 1, 2, 3, -1, -3, -top, 0], [0] * 8]
    assert q.shape == (8, 2 if algo == "int8" else 1)
    assert q[:, 0].tolist() == [level if algo == "int8" else level % 16 for level in (top, 1, 2, 3, -1, -3, -top, 0)]


@pytest.mark.parametrize("group_size", GROUP_SIZES)
@pytest.mark.parametrize(("algo", "top"), [("weight_only_int8", 127), ("weight_only_int4", 7)])
def test_the_error_is_half_a_step(algo, top, group_size):
    weight = np.random.default_rng(0).normal(size=(150, 7)).astype(np.float32)
    q, scale = weight_quantize(weight, algo, group_size)
    size = 150 if group_size == -1 else group_size
    steps = np.array([np.abs(weight[at : at + size]).max(axis=0) / np.float32(top) for at in range(0, 150, size)])
    assert np.array_equal(scale, steps[0] if group_size == -1 else steps)
    assert (
        np.abs(weight_dequantize(q, scale, algo, group_size) - weight) <= steps.repeat(size, 0)[:150] * 0.50001
    ).all()


def test_bad_input_is_refused_by_name():
    q, scale = weight_quantize(np.ones((70, 4)), "int8", 32)
    with pytest.raises(DataError, match=r"\[1, 0\] is nan"):
        weight_quantize([[1], [np.nan]])
    with pytest.raises(ConfigError, match="not 'int2'"):
        weight_quantize([[1]], "int2")
    with pytest.raises(ConfigError, match="not 48"):
        weight_quantize([[1]], "int4", 48)
    with pytest.raises(DataError, match=r"scale of float32 \[3, 4\] does not match"):
        weight_dequantize(q, scale, "int8", 64)


def linear_graph(depth, width, transposed):
    builder = Builder({"x": InputType("dense", depth), "d": InputType("dense", width)})
    weights = builder.weights(Parameter("w", *((width, depth) if transposed else (depth, width))))
    product = builder.add(ops.Linear(transposed), builder.name("x", builder.input("x")), weights)
    y = builder.add(ops.Activate("tanh"), builder.add(ops.Add(), product, builder.weights(Parameter("b", 1, width))))
    builder.name("cost", builder.add(ops.Multiply(), builder.name("y", y), builder.input("d")))
    return builder.finish(["cost"], ["y"])


@pytest.mark.parametrize("seed", range(60))
def test_forward_and_input_gradient_equal_the_dense_layer(seed):
    random = np.random.default_rng(seed)
    depth, width = random.choice([1, 3, 8, 17, 31, 33, 64, 65, 127, 129, 255, 257, 600], 2).tolist()
    rows, transposed = random.choice([1, 2, 3, 4, 7, 20]), seed % 5 == 0
    form = Quantization((8, 4)[seed % 2], int(random.choice(GROUP_SIZES)), by_row=seed % 7 == 0)
    graph = with_forms(linear_graph(depth, width, transposed), {"w": form})
    machine = RecurrentGradientMachine(graph, threads=1, guarded=True)
    x, d = random.normal(seed % 3 == 0, 1, (rows, depth)), random.normal(size=(rows, width))
    result = machine.backward({"x": x, "d": d}, ["y"], gradients=["x"])
    weights = machine.parameters["w"].astype(np.float64)
    weights = weights.T if transposed else weights
    y = np.tanh(x @ weights + machine.parameters["b"])
    np.testing.assert_allclose(result.values["y"].rows, y, atol=1e-4)
    np.testing.assert_allclose(result.gradients["x"].rows, (d * (1 - y * y)) @ weights.T, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(machine.gradients["b"][0], (d * (1 - y * y)).sum(axis=0), rtol=1e-4, atol=1e-4)
    assert machine.gradients["w"] is None


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_all_that_can_be_quantised(seed):
    graph, floats, batch = random_case(seed)
    forms = possible_forms(graph, (8, 4)[seed % 2], GROUP_SIZES[seed // 2 % 4])
    assert forms
    graph = with_forms(graph, forms)
    parameters = Parameters(graph.parameters, None)
    for name in floats:
        parameters[name] = floats[name]
    Oracle(graph, parameters, batch).check(threads=1 + seed % 2)


@pytest.mark.parametrize(
    "form", [Quantization(8), Quantization(4, 32, by_row=True), Quantization(4, 64, widths=(66, 33))]
)
def test_stored_tensors_are_those_of_weight_quantize(form):
    specification = {"w": Parameter("w", 70, 99, is_static=True, quantization=form)}
    weights, first, second = (
        np.random.default_rng(0).normal(size=(70, 99)),
        Parameters(specification),
        Parameters(specification),
    )
    first["w"] = weights
    tensors = first.quantized["w"].tensors()
    matrix = weights.ravel()[: 70 * 66].reshape(70, 66) if form.widths else weights.T if form.by_row else weights
    for got, wanted in zip(tensors.values(), weight_quantize(matrix, f"int{form.bits}", form.group_size), strict=False):
        assert np.array_equal(got, wanted)
    second.quantized["w"].load(tensors)
    assert np.array_equal(first["w"], second["w"])
    assert first.flat.size == 0


def test_a_bias_cannot_be_quantised():
    graph = linear_graph(4, 4, False)
    assert list(possible_forms(graph, 8, -1)) == ["w"]
    with pytest.raises(ConfigError, match="'b' is quantised, but"):
        with_forms(graph, {"b": Quantization(8)})
