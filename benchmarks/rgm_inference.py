"""Prediction in rgm, with given weights."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import rgm
from benchmarks.lstm import Array, Classifier, Lstm
from benchmarks.rgm_models import embedded
from rgm import layers
from rgm.layers.base.layer import Layer
from rgm.quantization.formulas import DEFAULT_GROUP_SIZES
from rgm.quantization.graphs import possible_forms, with_forms

Predict = Callable[[list[list[int]]], object]


def _lstm(input: Layer, hidden: int) -> Layer:
    named = {"mat_param_attr": "input", "inner_param_attr": "recurrent", "bias_param_attr": "bias"}
    return layers.simple_lstm(input, hidden, "lstm", **{key: layers.ParamAttr(name=n) for key, n in named.items()})


def _load(machine: rgm.RecurrentGradientMachine, weights: Lstm) -> None:
    """The peers have no peepholes, so ours are zeros. They are computed all the same."""
    machine.parameters["input"], machine.parameters["recurrent"], bias = weights.ordered("gifo")
    machine.parameters["bias"] = np.concatenate([bias, np.zeros(3 * weights.hidden)])


def _model(weights: Classifier, threads: int) -> rgm.Model:
    def define() -> Layer:
        last = layers.last_seq(_lstm(embedded(), weights.lstm.hidden))
        return layers.fc_layer(last, weights.scores.shape[1], layers.SoftmaxActivation(), "topic", bias_attr=False)

    model = rgm.build(define, {"words": rgm.InputType("ids", len(weights.table), 1)}, threads=threads)
    _load(model.machine, weights.lstm)
    model.parameters["words_table"], model.parameters["_topic.w0"] = weights.table, weights.scores
    return model


def classifier(weights: Classifier, threads: int) -> Predict:
    machine = _model(weights, threads).machine
    return lambda sentences: machine.forward({"words": sentences}).values["topic"].rows


def records(weights: Classifier, threads: int) -> Predict:
    """Through `Model.predict`, which also ranks the classes and makes a record for each sample."""
    model, classes = _model(weights, threads), list(map(str, range(weights.scores.shape[1])))
    return lambda sentences: [
        [record["topic_probabilities"][name] for name in classes] for record in model.predict({"words": sentences})
    ]


def recurrence(
    weights: Lstm, bits: int, threads: int, activations: str = "float32"
) -> Callable[[Array], Callable[[], Array]]:
    width = len(weights.input)
    with layers.Network() as network:
        layers.outputs(_lstm(layers.data_layer("x", width), weights.hidden))
    graph = network.build_graph({"x": rgm.InputType("dense", width, 1)})
    if bits < 32:
        graph = with_forms(graph, possible_forms(graph, bits, DEFAULT_GROUP_SIZES[bits], activations))
    machine = rgm.RecurrentGradientMachine(graph, threads=threads)
    _load(machine, weights)

    def prepare(inputs: Array) -> Callable[[], Array]:
        steps, count, _ = inputs.shape
        batch = {"x": rgm.Ragged(inputs.swapaxes(0, 1).reshape(-1, width), (steps * np.arange(count + 1),))}
        return lambda: machine.forward(batch).values["lstm"].array.reshape(count, steps, -1).swapaxes(0, 1)

    return prepare


def integer_recurrence(weights: Lstm, bits: int, threads: int) -> Callable[[Array], Callable[[], Array]]:
    return recurrence(weights, bits, threads, "int8")
