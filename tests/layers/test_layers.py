import inspect
import math
import re

import numpy as np
import pytest
from networks import check_against_reference, dense, graph_of, ids, machine_of, predict
from oracle import assert_same

from rgm import layers as L
from rgm.errors import ConfigError
from rgm.layers import unsupported
from rgm.layers.base import cells
from rgm.ragged import InputType

A, B = np.array([1.0, -2.0, 0.5]), np.array([2.0, 1.0, 4.0])


def first(layer):
    return L.mixed_layer(1, L.identity_projection(layer, offset=0))


@pytest.mark.parametrize(
    ("define", "expected"),
    [
        (lambda a, b: 1 - a * b / 2 - b, 1 - A * B / 2 - B),
        (lambda a, b: np.float32(2) * first(b) + a - 3, A + 1),
        (lambda a, b: -a * first(b), -2 * A),
        (lambda a, b: L.math.log(L.math.abs(a)) + L.math.exp(a), np.log(abs(A)) + np.exp(A)),
        (lambda a, b: L.repeat_layer(a, 2), np.tile(A, 2)),
        (lambda a, b: L.out_prod_layer(a, L.concat_layer([b, a])), np.outer(A, [*B, *A]).ravel()),
        (lambda a, b: L.conv_shift_layer(a, b), B[0] * np.roll(A, 1) + B[1] * A + B[2] * np.roll(A, -1)),
        (lambda a, b: L.maxid_layer(b), 2),
        (lambda a, b: L.dropout_layer(a, 0.25), 0.75 * A),
        (lambda a, b: L.addto_layer(a, L.GeluActivation()), [0.84119, -0.04540, 0.34571]),
        (lambda a, b: L.regression_cost(a, b, first(b)), [2 * np.sum((A - B) ** 2)]),
        (lambda a, b: L.cross_entropy(b, L.maxid_layer(a), coeff=3), [-3 * np.log(2)]),
        (lambda a, b: L.cross_entropy_with_selfnorm(b, L.maxid_layer(a)), [np.log(3.5) + 0.1 * np.log(7) ** 2]),
    ],
)
def test_values(define, expected):
    machine = machine_of(define, a=dense(3), b=dense(3))
    np.testing.assert_allclose(predict(machine, *machine.graph.costs, a=[A], b=[B])[0], expected, rtol=1e-5, atol=1e-5)


def test_math_passes_numbers_to_the_standard_module():
    assert (L.math.sqrt(4), L.math.log(8, 2), L.math.ceil(1.5), L.math.pi) == (2, 3, 2, math.pi)


def test_sequences_join():
    machine = machine_of(L.seq_concat_layer, a=dense(1, 1), b=dense(1, 1))
    assert predict(machine, a=[[[1], [2]], []], b=[[[3]], [[4]]]) == [[[1], [2], [3]], [[4]]]


@pytest.mark.parametrize(("lead", "label", "cost", "slope"), [(0, 1, np.log(2), -0.5), (-90, 1, 40, -1), (90, 1, 0, 0)])
def test_rank_cost_keeps_its_gradient_beyond_the_clamp(lead, label, cost, slope):
    def define(x, label):
        return L.rank_cost(L.addto_layer(x, name="left", bias_attr=True), 0 * x, label)

    machine = machine_of(define, x=dense(1), label=ids(2))
    machine.parameters["_left.wbias"] = [0]
    assert machine.backward({"x": [[lead]], "label": [label]}).cost == pytest.approx(cost, abs=1e-5)
    assert machine.gradients.dense("_left.wbias").item() == pytest.approx(slope, abs=1e-5)


def test_certain_probabilities_cost_nothing():
    machine = machine_of(L.multi_binary_label_cross_entropy, p=dense(2), label=ids(2))
    assert machine.forward({"p": [[0, 1]], "label": [1]}, cost=True).cost == pytest.approx(0, abs=1e-6)


def test_tensor_layer_with_inputs_of_unequal_size():
    machine = machine_of(lambda a, b: L.tensor_layer(a, b, 4, name="t", bias_attr=False), a=dense(3), b=dense(2))
    expected = np.einsum("i,kij,j->k", A, machine.parameters["_t.w0"].reshape(4, 3, 2), B[:2])
    assert_same(predict(machine, a=[A], b=[B[:2]]), [expected])
    check_against_reference(machine, a=[A], b=[B[:2]])


def test_sparse_rows_work_wherever_dense_ones_do():
    def define(x):
        return L.recurrent_group(lambda row: L.concat_layer([L.fc_layer(row, 2), 2 * row]), x)

    sparse, full = (machine_of(define, x=InputType(kind, 3, 1)) for kind in ("sparse", "dense"))
    assert_same(predict(sparse, x=[[[(2, 0.5)], []]]), predict(full, x=[[[0, 0, 0.5], [0, 0, 0]]]))


@pytest.mark.parametrize("levels", [1, 2])
def test_attention_pooling(levels):
    machine = machine_of(lambda x: L.pooling_layer(x, L.AttentionPooling(2), "p", levels=levels), x=dense(3, 2))
    w, v, bias = (machine.parameters[f"_p.w{slot}"] for slot in (0, 1, "keybias"))

    def pooled(*rows):
        shares = np.exp(np.tanh(np.array(rows) @ w + bias) @ v)
        return (shares * rows).sum(axis=0) / shares.sum()

    x = [[[A, B], [], [-B]]]
    assert_same(predict(machine, x=x), [[pooled(A, B), 0 * A, -B] if levels == 1 else pooled(A, B, -B)])
    check_against_reference(machine, x=x)


RECURRENT = [
    lambda x: L.simple_lstm(x, 2),
    lambda x: L.simple_gru2(x, 2, reverse=True),
    lambda x: L.recurrent_layer(x),
    lambda x: L.mixed_layer(input=L.context_projection(x, 4)),
]


@pytest.mark.parametrize("define", RECURRENT)
def test_whole_sequence_layers_run_across_subsequences(define):
    (nested,) = predict(machine_of(define, x=dense(3, 2)), x=[[[A, B], [], [-A]]])
    (flat,) = predict(machine_of(define, x=dense(3, 1)), x=[[A, B, -A]])
    assert_same(nested, [flat[:2], [], flat[2:]])


@pytest.mark.parametrize("define", RECURRENT[:2])
def test_composed_cells_equal_the_fused_ones(define, monkeypatch):
    fused = machine_of(define, x=dense(3, 1))
    monkeypatch.setattr(cells, "NAMES", ())
    composed = machine_of(define, x=dense(3, 1))
    assert len(composed.graph.nodes) > len(fused.graph.nodes)
    assert_same(predict(composed, x=[[A, B, A]]), predict(fused, x=[[A, B, A]]))


def test_cells_take_any_activation_and_need_no_bias():
    def define(x):
        return L.simple_gru(L.simple_lstm(x, 2, bias_param_attr=False, name="l"), 2, act=L.GeluActivation())

    machine = machine_of(define, x=dense(3, 1))
    assert "_l.wbias" not in machine.parameters
    check_against_reference(machine, x=[[A, B, A], []])


def test_error_clipping_limits_the_gradient():
    clipped = L.ExtraAttr(error_clipping_threshold=2)
    machine = machine_of(lambda x: 5 * L.fused_linear(x, 1, name="f", layer_attr=clipped), x=dense(3))
    machine.backward({"x": [A]})
    np.testing.assert_allclose(machine.gradients.dense("_f.w0").ravel(), 2 * A)


def test_initial_values():
    def define(x):
        L.fc_layer(x, 3, name="plain")
        L.fc_layer(x, 3, name="set", param_attr=L.ParamAttr(initial_mean=1), bias_attr=L.ParamAttr())
        L.fc_layer(x, 3, name="odd", param_attr=L.ParamAttr(is_static=True), bias_attr=False)
        L.mixed_layer(input=L.dotmul_projection(x, L.ParamAttr("u", initial_min=-1, initial_max=2)))
        L.expand_layer(L.last_seq(x), x, bias_attr=True)
        return L.gru_group(x, name="g", gru_bias_attr=False)

    parameters = graph_of(define, x=dense(3, 1)).parameters
    assert {name: each.initial_range or each.initial_std for name, each in parameters.items()} == {
        "_plain.w0": None,
        "_plain.wbias": 0,
        "_set.w0": 0.01,
        "_set.wbias": None,
        "_odd.w0": 0.01,
        "u": (-1, 2),
        "_g@g_recurrent_group.w0": 0.01,
    }


def classifier(x, label):
    return L.classification_cost(L.fc_layer(x, 2, L.SoftmaxActivation(), "p"), label, name="cost")


@pytest.mark.parametrize(
    ("define", "costs", "outputs"),
    [
        (classifier, ["cost"], ["p"]),
        (lambda x, y: [classifier(x, y), L.sum_cost(x, "sum")], ["cost", "sum"], ["p", "x"]),
        (lambda x, y: [classifier(x, y), L.fc_layer(x, 2, name="f")], ["cost"], ["f"]),
        (lambda x, y: [L.slope_intercept_layer(classifier(x, y), "half", 0.5), x], ["half"], ["x"]),
        (lambda x, y: [L.maxid_layer(x, "id"), L.fc_layer(x, 2, name="f")], ["f"], ["id", "f"]),
    ],
)
def test_what_is_trained_on_and_what_is_predicted(define, costs, outputs):
    graph = graph_of(define, x=dense(3), label=ids(2))
    assert (list(graph.costs), list(graph.outputs)) == (costs, outputs)


def test_input_order_and_unused_data():
    with L.Network() as network:
        unused, label, x, weight = (L.data_layer(name, 1) for name in ("unused", "label", "x", "weight"))
        L.recurrent_group(lambda row: L.fc_layer([row, L.memory("h", 2)], 2, name="h"), unused)
        L.outputs(classifier(L.scaling_layer(x, weight), label))
        assert network.input_order() == ["weight", "x", "label"]
        L.Inputs("x", "label", "weight")
    assert network.input_order() == ["x", "label", "weight"]
    graph = network.build_graph({"x": dense(1), "weight": dense(1), "label": ids(2)})
    assert list(graph.parameters) == ["_p.w0", "_p.wbias"]
    with pytest.raises(ConfigError, match=r"test_layers.py:\d+: data 'label': the data has no field 'label'"):
        network.build_graph({"x": dense(1), "weight": dense(1)})


def test_networks_share_nothing():
    with L.Network():
        outer = L.fc_layer(L.data_layer("x", 1), 1)
        with L.Network() as inner, inner.at("model.toml:7"):
            assert L.fc_layer(L.data_layer("x", 1), 1).name == outer.name == "__fc_layer_0__"
            with pytest.raises(ConfigError, match=r"^model.toml:7: .*another network"):
                L.last_seq(outer)
        assert L.fc_layer(outer, 1).name == "__fc_layer_1__"
    with pytest.raises(ConfigError, match="with Network"):
        L.data_layer("x", 1)


def test_config_args():
    with L.Network({"on": "False", "size": "3"}):
        assert [L.get_config_arg(*each) for each in [("on", bool, 1), ("size", int), ("no", int, 7)]] == [False, 3, 7]
        with pytest.raises(ConfigError, match="'size' must be true or false, not '3'"):
            L.get_config_arg("size", bool)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x, w: [L.fc_layer(x, 2, name="f"), L.last_seq(x, "f")], r"already a layer 'f', made at .*py:\d+"),
        (lambda x, w: L.fc_layer(x, 2.5), "size must be a whole number of at least 1, not 2.5"),
        (lambda x, w: L.fc_layer("x", 2), "needs a layer, but was given 'x'"),
        (lambda x, w: L.fc_layer(x, 2, L.TanhActivation), "with the brackets"),
        (lambda x, w: L.fc_layer(w, 2, name="f"), "fc_layer 'f': 'w' holds ids.*embedding_layer"),
        (lambda x, w: L.fc_layer([x, x], 2, param_attr=[None]), "2 inputs, but 1 items"),
        (lambda x, w: L.embedding_layer(x, 2), "a table needs ids"),
        (lambda x, w: L.addto_layer([x, w]), "'x' has 3, 'w' has 5"),
        (lambda x, w: L.mixed_layer(2, L.identity_projection(x)), "has size 2, but its identity_projection of 'x'"),
        (lambda x, w: L.mixed_layer(input=L.full_matrix_projection(x)), "needs a size"),
        (lambda x, w: L.mixed_layer(3, x), "takes projections"),
        (lambda x, w: L.lstmemory(x), "a multiple of 4"),
        (lambda x, w: L.last_seq(x, agg_level=L.AggregateLevel.EACH_SEQUENCE), "needs a nested sequence"),
        (lambda x, w: L.pooling_layer(x, levels=2), "must be nested 2 deep"),
        (lambda x, w: L.classification_cost(L.fc_layer(x, 5), w), "needs a softmax"),
        (lambda x, w: L.get_output_layer(x, "state"), "'x' has no output 'state'"),
        (lambda x, w: L.dropout_layer(x, 1), "below 1"),
        (lambda x, w: L.ParamAttr(initial_max=1), "initial_min must be below"),
        (lambda x, w: L.data_layer("image", 4, height=2, width=2), "height and width"),
        (lambda x, w: L.MaxPooling(output_max_index=True), "output_max_index"),
        (lambda x, w: [L.fc_layer(x, n, param_attr=L.ParamAttr("w")) for n in (1, 2)], "'w' is 3 x 1 .* 3 x 2"),
        (lambda x, w: L.Outputs("xx") or x, "no layer 'xx'. Did you mean 'x'"),
    ],
)
def test_mistakes_are_named_with_their_line(define, message):
    with pytest.raises(ConfigError, match=rf"test_layers.py:\d+: .*{message}"):
        graph_of(define, x=dense(3, 1), w=ids(5, 1))


def test_dense_data_must_have_the_declared_size():
    with L.Network() as network:
        L.data_layer("x", 3)
    with pytest.raises(ConfigError, match="its size is 3, but the data has rows of size 4"):
        network.build_graph({"x": dense(4)})


def test_what_is_left_out_is_refused_by_name():
    for name in unsupported.ADVICE:
        with pytest.raises(ConfigError, match=f"{name} is not supported"):
            getattr(L, name)(input=None)


def test_arguments_have_the_order_of_the_original(shared):
    signatures = re.findall(r"(?m)^- (\w+): (.*)$", (shared / "legacy" / "SIGNATURES.md").read_text())
    assert len(signatures) > 100
    for name, arguments in signatures:
        if name not in unsupported.ADVICE:
            theirs = [re.match(r"\w+", each)[0] for each in arguments.split()]
            assert list(inspect.signature(getattr(L, name)).parameters)[: len(theirs)] == theirs, name
