"""The models in rgm. Each function takes the hidden size and the number of classes, and gives the prediction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import rgm
from benchmarks.workloads import HEADS, LETTERS, PARAMETERS, VOCABULARY, WIDTH, Workload
from rgm import layers
from rgm.layers.base.layer import Layer

Reader = Callable[[Layer, int], Layer]


def embedded(field: str = "words", size: int = VOCABULARY) -> Layer:
    return layers.embedding_layer(
        layers.data_layer(field, size), WIDTH, param_attr=layers.ParamAttr(name=f"{field}_table")
    )


def projected(input: Layer | list[Layer], size: int) -> Layer:
    return layers.fused_linear(input, size, bias_attr=False)


def classified(input: Layer, classes: int) -> Layer:
    return layers.fc_layer(input, classes, layers.SoftmaxActivation())


def hier(hidden: int, classes: int, lstm: Reader = layers.simple_lstm) -> Layer:
    """An LSTM reads each sentence on its own, and another reads the sentences."""
    states = layers.recurrent_group(lambda sentence: lstm(sentence, hidden), embedded())
    return classified(layers.last_seq(lstm(layers.last_seq(states, levels=1), hidden)), classes)


def chained(hidden: int, classes: int) -> Layer:
    """Each utterance's GRU starts from the state of the dialogue so far."""

    def gru(name: str, input: Layer, before: Layer) -> Layer:
        return layers.gru_step_layer(projected(input, 3 * hidden), before, name=name)

    def read_utterance(words: Layer) -> Layer:
        dialogue = layers.memory("dialogue", hidden)
        states = layers.recurrent_group(
            lambda word: gru("state", word, layers.memory("state", hidden, boot_layer=dialogue)), words
        )
        gru("dialogue", layers.last_seq(states), dialogue)
        return states

    return classified(layers.last_seq(layers.recurrent_group(read_utterance, embedded()), levels=1), classes)


def cell(hidden: int, classes: int) -> Layer:
    """A tagger with a minimal gated unit, written from plain layers."""

    def step(word: Layer) -> Layer:
        before = layers.memory("state", hidden)
        gate = layers.fc_layer([word, before], hidden, layers.SigmoidActivation())
        forgotten = gate * before
        return layers.addto_layer([before - forgotten, gate * layers.fc_layer([word, forgotten], hidden)], name="state")

    return classified(layers.recurrent_group(step, embedded()), classes)


def attend(hidden: int, classes: int) -> Layer:
    """A GRU encoder, and a GRU decoder with additive attention."""
    encoded = layers.grumemory(projected(embedded(size=LETTERS), 3 * hidden))
    keys, summary = projected(encoded, hidden), layers.last_seq(encoded)

    def step(sound: Layer) -> Layer:
        before = layers.memory("state", hidden, boot_layer=summary)
        gates = projected([layers.simple_attention(encoded, keys, before), sound], 3 * hidden)
        return classified(layers.gru_step_layer(gates, before, name="state"), classes)

    return layers.recurrent_group(step, embedded("before", classes))


def fixed(hidden: int, classes: int) -> Layer:
    """Two stacked LSTMs."""
    return classified(layers.last_seq(layers.simple_lstm(layers.simple_lstm(embedded(), hidden), hidden)), classes)


def items(hidden: int, classes: int) -> Layer:
    """A GRU over a user's items, and a softmax over all items that shares their table."""
    table = layers.ParamAttr(name="items", initial_std=0.05)
    seen = layers.embedding_layer(layers.data_layer("words", classes), hidden, param_attr=table)
    scores = layers.trans_full_matrix_projection(layers.grumemory(projected(seen, 3 * hidden)), param_attr=table)
    return layers.mixed_layer(classes, scores, act=layers.SoftmaxActivation())


def events(hidden: int, classes: int) -> Layer:
    """Each measurement is a line in its value, chosen by its parameter. A GRU reads their sum at each moment."""
    parameters = layers.data_layer("words", PARAMETERS)
    intercept, slope = (
        layers.embedding_layer(parameters, hidden, param_attr=layers.ParamAttr(name=f"{name}_table"))
        for name in ("intercept", "slope")
    )
    measured = layers.math.relu(intercept + layers.data_layer("values", 1) * slope)
    moments = layers.pooling_layer(measured, layers.SumPooling(), levels=1)
    return classified(layers.last_seq(layers.grumemory(projected(moments, 3 * hidden))), classes)


def linear(hidden: int, classes: int) -> Layer:
    """Two layers of a gated linear recurrence, from plain layers. Their loops have no product."""

    def step(name: str, x: Layer) -> Layer:
        before = layers.memory(name, hidden)
        gate = layers.fc_layer(x, hidden, layers.SigmoidActivation())
        return layers.addto_layer([before, gate * (projected(x, hidden) - before)], name=name)

    states = embedded()
    for name in ("lower", "upper"):
        states = layers.recurrent_group(partial(step, name), states)
    return classified(layers.pooling_layer(states, layers.AvgPooling()), classes)


def tagger(hidden: int, classes: int) -> Layer:
    return classified(layers.simple_lstm(embedded(), hidden), classes)


def written_lstm(sequence: Layer, hidden: int, peepholes: bool) -> Layer:
    """An LSTM as a textbook has it. With peepholes, it is the mathematics of the built-in one."""

    def step(x: Layer) -> Layer:
        output, state = layers.memory("output", hidden), layers.memory("state", hidden)

        def gate(seen: Layer) -> Layer:
            terms = [layers.full_matrix_projection(x), layers.full_matrix_projection(output)]
            terms += [layers.dotmul_projection(seen)] if peepholes else []
            return layers.mixed_layer(hidden, terms, act=layers.SigmoidActivation(), bias_attr=True)

        new = layers.addto_layer(
            [gate(state) * state, gate(state) * layers.fc_layer([x, output], hidden)], name="state"
        )
        return layers.addto_layer([gate(new) * layers.math.tanh(new)], name="output")

    return layers.recurrent_group(step, sequence)


def documents(cell: Reader, hidden: int, classes: int) -> Layer:
    """A cell over each document's words, and a classifier of its mean output."""
    return classified(layers.pooling_layer(cell(embedded(), hidden), layers.AvgPooling()), classes)


CELLS: dict[str, Callable[..., Layer]] = {
    "lstm": layers.lstm,
    "gru": layers.gru,
    "decay_gru": lambda x, size, **options: layers.decay_gru(x, size, layers.data_layer("gaps", 1), **options),
    "min_gru": layers.min_gru,
    "lru": layers.lru,
    "slstm": layers.slstm,
    "mamba2": partial(layers.mamba2, heads=2 * HEADS),
    "gated_delta": partial(layers.gated_delta, heads=HEADS),
    "self_attention": partial(layers.self_attention, heads=HEADS),
    "causal_attention": partial(layers.self_attention, heads=HEADS, causal=True),
}
MODELS: dict[str, Callable[[int, int], Layer]] = {
    **{model.__name__: model for model in (hier, chained, cell, attend, fixed, items, events, linear, tagger)},
    "written": partial(hier, lstm=partial(written_lstm, peepholes=False)),
    "written with peepholes": partial(hier, lstm=partial(written_lstm, peepholes=True)),
    **{name: partial(documents, each) for name, each in CELLS.items()},
}


def build(workload: Workload, **options: Any) -> rgm.Model:
    def define() -> Layer:
        layers.settings(
            batch_size=workload.batch, learning_rate=1e-3, learning_method="adam", precision=workload.precision
        )
        prediction = MODELS[workload.model](workload.hidden, workload.classes)
        return layers.classification_cost(prediction, layers.data_layer("label", workload.classes))

    def input_type(field: str) -> rgm.InputType:
        depth = _depth(workload.columns[field][0])
        if field in ("gaps", "values"):
            return rgm.InputType("dense", 1, depth - 1)
        return rgm.InputType("ids", workload.vocabulary if field == "words" else workload.classes, depth)

    return rgm.build(define, {field: input_type(field) for field in workload.columns}, **options)


def _depth(sample: Any) -> int:
    return 1 + _depth(sample[0]) if isinstance(sample, list) else 0
