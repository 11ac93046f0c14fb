"""Sums over rows do not drift. Set RGM_TOKENS=10000000 to check the length that the manual promises.

Each input repeats one token, so that all terms are equal and their roundings all lean the same way. Costs and gradients
are then linear in the length, and two short runs give their true values in float64.
"""

import os

import numpy as np
import pytest
from networks import dense, graph_of, ids

from rgm import layers as L
from rgm import ops
from rgm.builder import Builder
from rgm.errors import SampleError
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.ragged import InputType, Ragged, Sparse

TOKENS = int(os.environ.get("RGM_TOKENS", "200000"))
TYPES = {"word": ids(3, 1), "x": dense(3, 1), "bag": InputType("sparse", 3, 1), "context": dense(3)}


def repeated(length, samples=1):
    offsets, count = (np.arange(samples + 1) * length,), samples * length
    return {
        "word": Ragged(np.ones(count, np.int32), offsets),
        "x": Ragged(np.tile(np.float32([0.3, -0.7, 0.9]), (count, 1)), offsets),
        "bag": Ragged(Sparse(np.ones(count, np.int32), np.full(count, 0.7), np.arange(count + 1)), offsets),
        "context": Ragged(np.tile([0.6, 0.1, -0.3], (samples, 1))),
    }


def recurrent(step):
    def with_memory(word, x, bag, context):
        start = L.fc_layer(context, 2)
        return L.recurrent_group(lambda row: L.fc_layer([step(row, start), L.memory("h", 2)], 2, name="h"), x)

    return with_memory


def attend(word, x, bag, context):
    keys = L.fc_layer(L.expand_layer(context, L.data_layer("pair", 1)), 2)

    def step(row):
        return L.fc_layer([row, L.simple_attention(keys, L.fc_layer(keys, 2), L.memory("h", 2))], 2, name="h")

    return L.recurrent_group(step, x)


def joined_with_memory(word, x, bag, context):
    """A pass splits this product into one for each band of the weights' rows."""
    return L.recurrent_group(lambda row: L.fc_layer(L.concat_layer([row, L.memory("h", 2)]), 2, name="h"), x)


def tied(word, x, bag, context):
    table = L.ParamAttr("table")
    embedded = L.embedding_layer(word, 2, param_attr=table) * L.fc_layer(x, 2)
    return L.mixed_layer(3, L.trans_full_matrix_projection(embedded, param_attr=table), act=L.TanhActivation())


def weighted_through_an_index(word, x, bag, context):
    weights = L.fc_layer(x, 1, L.SigmoidActivation())
    return L.pooling_layer(L.scaling_layer(L.expand_layer(L.fc_layer(context, 2), x), weights), L.SumPooling())


def scaled_through_an_index(word, x, bag, context):
    expanded = L.expand_layer(L.fc_layer(context, 2), x)
    return L.pooling_layer(L.mixed_layer(2, L.scaling_projection(expanded)), L.SumPooling())


def softmax_pooling(word, x, bag, context):
    scores = L.fc_layer(x, 1, L.SequenceSoftmaxActivation(), param_attr=L.ParamAttr(is_static=True), bias_attr=False)
    return L.pooling_layer(L.scaling_layer(L.fc_layer(x, 2), scores), L.SumPooling())


MODELS = {
    "sum pooling": lambda word, x, bag, context: L.pooling_layer(L.fc_layer(x, 2), L.SumPooling()),
    "average pooling": lambda word, x, bag, context: L.pooling_layer(L.embedding_layer(word, 2), L.AvgPooling()),
    "softmax pooling": softmax_pooling,
    "weighted sum": weighted_through_an_index,
    "scaled sum": scaled_through_an_index,
    "distinct ids": lambda word, x, bag, context: L.fc_layer([L.embedding_layer(word, 2), x], 2),
    "tied table": tied,
    "one column": lambda word, x, bag, context: L.fc_layer(x, 1),
    "sparse rows": lambda word, x, bag, context: L.fc_layer(bag, 2),
    "layer norm": lambda word, x, bag, context: L.layer_norm(x, act=L.TanhActivation()),
    "expand": lambda word, x, bag, context: L.fc_layer([x, L.expand_layer(L.fc_layer(context, 2), x)], 2),
    "recurrence": recurrent(lambda row, start: row),
    "static input": recurrent(lambda row, start: start),
    "joined with a memory": joined_with_memory,
    "attention": attend,
    "lstm": lambda word, x, bag, context: L.simple_lstm(x, 2),
    "gru": lambda word, x, bag, context: L.simple_gru(x, 2),
    "hierarchical softmax": lambda word, x, bag, context: L.hsigmoid(x, word, 3),
    "crf": lambda word, x, bag, context: L.crf_layer(L.fc_layer(x, 3), word),
}


def machine_for(model, **options):
    with L.Network() as network:
        L.outputs(L.sum_cost(MODELS[model](*(L.data_layer(name, kind.size) for name, kind in TYPES.items()))))
    graph, random = network.build_graph(TYPES | {"pair": dense(1, 1)}), np.random.default_rng(0)
    parameters = Parameters(graph.parameters)
    for name in sorted(parameters):
        parameters[name] = random.normal(0, 0.25, parameters[name].shape)
    return RecurrentGradientMachine(graph, parameters, **{"threads": 1} | options)


def figures(machine, length, samples=1):
    """The cost, and each parameter's gradient, in float64."""
    cost = machine.backward(repeated(length, samples) | {"pair": [[[0], [0]]] * samples}).cost
    return [np.array(cost), *(machine.gradients.dense(name).astype(np.float64) for name in machine.parameters)]


def error(model, samples=1, **options):
    """The largest error of any figure, relative to that figure's largest element."""
    length, plain = TOKENS // samples, machine_for(model)
    shorter, longer = figures(plain, 64), figures(plain, 192)
    is_mean = model in ("average pooling", "softmax pooling")
    wanted = [
        samples * (a if is_mean else a + (b - a) * (length - 64) / 128) for a, b in zip(shorter, longer, strict=True)
    ]
    got = figures(machine_for(model, **options), length, samples)
    floor = 1e-3 * max(np.abs(each).max() for each in wanted)  # some gradients cancel to 0
    return max(np.abs(a - b).max() / max(np.abs(b).max(), floor) for a, b in zip(got, wanted, strict=True))


@pytest.mark.parametrize("model", MODELS)
def test_one_long_sample(model):
    assert error(model) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("model", [name for name in MODELS if name != "crf"])
def test_in_windows(model):
    assert error(model, memory_budget="64KB") < 1e-4


@pytest.mark.parametrize("model", MODELS)
def test_in_microbatches_on_two_threads(model):
    assert error(model, samples=TOKENS // 500, memory_budget="1MB", threads=2) < 1e-4


def test_weights_whose_gradient_is_added_frame_by_frame():
    assert error("recurrence", without_passes=["defer"]) < 1e-4


def run(op, kind, rows):
    builder = Builder({"x": kind})
    builder.name("y", builder.add(op, builder.input("x")))
    machine = RecurrentGradientMachine(builder.finish(outputs=["y"]))
    return machine.forward({"x": Ragged(rows, (np.array([0, len(rows)]),))}).values["y"].rows


@pytest.mark.parametrize(("method", "power"), [("sum", 1), ("sqrt", 0.5), ("average", 0)])
def test_pooling(method, power):
    pooled = run(ops.Pool(method, 1), dense(1, 1), np.full((TOKENS, 1), 0.7))
    np.testing.assert_allclose(pooled, 0.7 * TOKENS**power, rtol=1e-5)


def test_softmax_over_a_sequence():
    scores = np.full((TOKENS, 1), -0.35)
    scores[0] = 0
    wanted = np.exp(scores) / np.exp(scores).sum()
    np.testing.assert_allclose(run(ops.SequenceSoftmax(1), dense(1, 1), scores), wanted, rtol=1e-5)


def test_a_sum_that_overflows_is_infinite():
    assert run(ops.Pool("sum", 1), dense(1, 1), np.full((1000, 1), 1e37)).item() == np.inf


def test_a_sparse_row_with_many_entries():
    graph = graph_of(lambda bag: L.fc_layer(bag, 1, L.LinearActivation(), bias_attr=False), bag=InputType("sparse", 1))
    machine = RecurrentGradientMachine(graph)
    bag = Ragged(Sparse(np.zeros(TOKENS, np.int32), np.full(TOKENS, 0.7), np.array([0, TOKENS])))
    (got,), (weight,) = machine.forward({"bag": bag}).values.values(), machine.parameters.values()
    np.testing.assert_allclose(got.rows, 0.7 * TOKENS * weight, rtol=1e-5)


def test_ctc():
    """With one label that is all but impossible twice, each row has it with probability 1 / length."""
    builder = Builder({"p": dense(2, 1), "label": ids(1, 1)})
    builder.name("cost", builder.add(ops.CtcCost(1), builder.name("p", builder.input("p")), builder.input("label")))
    rare, common = np.float32([1e-12, 0.9]).tolist()
    batch = {"p": Ragged(np.tile([rare, common], (TOKENS, 1)), (np.array([0, TOKENS]),)), "label": [[0]]}
    result = RecurrentGradientMachine(builder.finish(["cost"])).backward(batch, gradients=["p"])
    assert result.cost == pytest.approx(-np.log(TOKENS * rare) - (TOKENS - 1) * np.log(common), rel=1e-6)
    wanted = np.broadcast_to([-1 / TOKENS / rare, -(1 - 1 / TOKENS) / common], (TOKENS, 2))
    np.testing.assert_allclose(result.gradients["p"].rows, wanted, rtol=1e-5)


def test_a_stream_of_many_feeds():
    stream = RecurrentGradientMachine(graph_of(lambda x: L.pooling_layer(x, L.SumPooling()), x=dense(1, 1))).stream()
    stream.feed({"x": [[[2.0**24]]]})
    for _ in range(400):
        (total,) = stream.feed({"x": [[[0.5]]]}).values.values()
    assert total.rows.item() == 2**24 + 200


def test_a_failed_batch_leaves_nothing_behind():
    machine, faulty = machine_for("average pooling", memory_budget="64KB"), repeated(1000, 8)
    wanted = figures(machine, 1000)
    faulty["word"].rows[0] = 3
    with pytest.raises(SampleError):
        machine.backward(faulty)
    np.testing.assert_equal(figures(machine, 1000), wanted)
