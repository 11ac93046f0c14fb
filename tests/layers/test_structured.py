"""CRF, CTC, hierarchical softmax, NCE, drawing and layer norm, against their definitions."""

from itertools import groupby, product

import numpy as np
import pytest
from networks import check_against_reference, dense, graph_of, ids, machine_of, predict

from rgm import layers
from rgm.errors import ConfigError, SampleError
from rgm.graph import reference
from rgm.layers import LinearActivation, ParamAttr, SoftmaxActivation
from rgm.machine import RecurrentGradientMachine
from rgm.ragged import from_nested


def rows(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def input_gradient(machine, **batch):
    return machine.backward(batch, gradients=["x"]).gradients["x"].array


def crf(x, tag):
    return layers.crf_layer(x, tag, name="crf", param_attr=ParamAttr(name="w"))


@pytest.mark.parametrize("length", [1, 2, 5])
def test_crf_equals_a_sum_over_all_paths(length):
    machine = machine_of(crf, x=dense(3, 1), tag=ids(3, 1))
    x, tags, w = rows(length, 3), (2, 0, 0, 1, 2)[:length], machine.parameters["w"]
    scores = {
        path: w[0, path[0]] + w[1, path[-1]] + x[range(length), path].sum() + w[2:][path[:-1], path[1:]].sum()
        for path in product(range(3), repeat=length)
    }
    costs, paths = predict(machine, "crf", "crf.path", x=[x, []], tag=[tags, []])
    np.testing.assert_allclose(costs, [[np.logaddexp.reduce(list(scores.values())) - scores[tags]], [0]], rtol=1e-5)
    assert paths == [list(max(scores, key=scores.get)), []]
    assert machine.graph.outputs == ("crf.path",)


def test_crf_is_exact_with_forbidden_transitions_huge_scores_and_long_sequences():
    machine = machine_of(crf, x=dense(3, 1), tag=ids(3, 1))
    machine.parameters["w"] = machine.parameters["w"] - 1e4 * np.eye(5, 3, -2)
    x = np.vstack([[[1000, -1000, 0]] * 2, rows(3000, 3)])
    batch = {"x": from_nested([x], dense(3, 1)), "tag": from_nested([np.arange(len(x)) % 3], ids(3, 1))}
    wanted = reference.cost(machine.graph, machine.parameters, batch)
    assert machine.backward(batch).cost == pytest.approx(wanted, rel=1e-6)
    np.testing.assert_allclose(input_gradient(machine, **batch).sum(axis=1), 0, atol=1e-6)


def test_crf_weight_and_decoding_errors():
    def define(x, tag, weight):
        layers.crf_decoding_layer(x, 3, tag, ParamAttr(name="w"), "best")
        layers.crf_layer(x, tag, name="plain", param_attr=ParamAttr(name="w"))
        return layers.crf_layer(x, tag, weight=weight, name="weighted", param_attr=ParamAttr(name="w"))

    machine = machine_of(define, x=dense(3, 2), tag=ids(3, 2), weight=dense(1))
    batch = {"x": [[50 * np.eye(3)[:2], 50 * np.eye(3)[2:]]], "tag": [[[0, 2], [2]]], "weight": [[0.5]]}
    assert predict(machine, "best", "best.error", **batch) == [[[[0, 1], [2]]], [[[[0], [1]], [[0]]]]]
    plain, weighted = predict(machine, "plain", "weighted", **batch)
    assert weighted[0][0] == plain[0][0] / 2 > 20


def test_crf_decoding_says_that_it_reads_later_inner_sequences():
    machine = machine_of(crf, x=dense(3, 2), tag=ids(3, 2))
    machine.parameters["w"] = 10 * np.eye(5, 3, -2)  # a tag tends to stay
    paths = predict(machine, "crf.path", x=[[[[0, 0, 0]], [later]] for later in ([0, 1, 0], [0, 0, 1])])
    assert paths == [[[1], [1]], [[2], [2]]]
    path = machine.graph.layer("crf.path")
    assert path.op.lookahead(path) == (0, np.inf)


def ctc(x, label, **options):
    return layers.ctc_layer(x, label, name="ctc", **options)


@pytest.mark.parametrize("label", [[], [1], [0, 1], [1, 1], [0, 0, 1], [0, 1, 0, 1]])
def test_ctc_equals_a_sum_over_all_alignments(label):
    p = softmax(rows(4, 3))
    paths = [path for path in product(range(3), repeat=4) if [k for k, _ in groupby(path) if k != 2] == label]
    wanted = -np.log(sum(p[range(4), path].prod() for path in paths))
    machine = machine_of(ctc, x=dense(3, 1), label=ids(2, 1))
    np.testing.assert_allclose(predict(machine, "ctc", x=[p], label=[label]), [[wanted]], rtol=1e-5)


def test_ctc_labels_that_cannot_fit_cost_nothing():
    machine, p = machine_of(ctc, x=dense(3, 1), label=ids(2, 1)), softmax(rows(2, 3))
    batch = {"x": [p, p, [], []], "label": [[1, 1], [0, 1, 0], [1], []]}
    assert predict(machine, "ctc", **batch) == [[0]] * 4
    assert not input_gradient(machine, **batch).any()


def test_ctc_survives_zeros_and_a_model_that_only_says_blank():
    machine, p = machine_of(ctc, x=dense(3, 1), label=ids(2, 1)), np.tile([1e-6, 0, 1], (600, 1))
    batch = {"x": from_nested([p], dense(3, 1)), "label": from_nested([[0, 1] * 100], ids(2, 1))}
    assert machine.backward(batch).cost == pytest.approx(reference.cost(machine.graph, {}, batch), rel=1e-6)
    assert np.isfinite(input_gradient(machine, **batch)).all()


def test_norm_by_times_divides_only_the_gradient():
    batch = {"x": [softmax(rows(4, 3)), softmax(rows(2, 3))], "label": [[0, 1], [1]]}
    plain, normed = (
        machine_of(lambda x, label, by=by: ctc(x, label, norm_by_times=by), x=dense(3, 1), label=ids(2, 1))
        for by in (False, True)
    )
    assert predict(plain, "ctc", **batch) == predict(normed, "ctc", **batch)
    lengths = np.repeat([4, 2], [4, 2])[:, None]
    np.testing.assert_allclose(input_gradient(normed, **batch) * lengths, input_gradient(plain, **batch), rtol=1e-6)


def test_warp_ctc_takes_scores_and_any_blank():
    warp = machine_of(lambda x, label: layers.warp_ctc_layer(x, label, name="ctc"), x=dense(3, 1), label=ids(3, 1))
    x, plain = rows(5, 3), machine_of(ctc, x=dense(3, 1), label=ids(2, 1))
    wanted = predict(plain, "ctc", x=[softmax(x)[:, [1, 2, 0]]], label=[[1, 0]])
    np.testing.assert_allclose(predict(warp, "ctc", x=[x], label=[[2, 1]]), wanted, rtol=1e-5)
    with pytest.raises(SampleError, match=r"sample 2: 'label'\[1\] is 0, which is the blank of 'ctc'"):
        predict(warp, "ctc", x=[x, x], label=[[1], [2, 0]])


@pytest.mark.parametrize("classes", [2, 5, 8])
def test_hsigmoid_is_a_distribution(classes):
    def define(x, label):
        return layers.hsigmoid([layers.fc_layer(x, 9), x], label, classes, name="cost")

    machine = machine_of(define, x=dense(4), label=ids(classes))
    batch = {"x": [rows(1, 4)[0]] * classes, "label": list(range(classes))}
    assert np.exp(-np.array(predict(machine, "cost", **batch))).sum() == pytest.approx(1, rel=1e-5)
    check_against_reference(machine, **batch)


def test_nce_equals_its_formula():
    def define(x, label):
        return layers.nce_layer(x, label, 3, num_neg_samples=4, neg_distribution=[0, 1, 0], name="n")

    machine, x = machine_of(define, x=dense(4), label=ids(3)), rows(1, 4)[0]
    o = 1 / (1 + np.exp(-machine.parameters["_n.w0"] @ x - machine.parameters["_n.wbias"][0]))
    noise = -4 * np.log(4 / (o[1] + 4))
    wanted = [[noise], [noise - np.log(o[1] / (o[1] + 4))]]
    np.testing.assert_allclose(predict(machine, "n", x=[x, x], label=[0, 1]), wanted, rtol=1e-5)
    check_against_reference(machine, x=[x, x], label=[0, 1])


def test_nce_draws_from_its_distribution():
    shares = [0.1, 0.0, 0.6, 0.3]

    def define(x, label):
        return layers.nce_layer(x, label, 4, num_neg_samples=5, neg_distribution=shares, name="n")

    machine = machine_of(define, x=dense(1), label=ids(4))
    machine.parameters["_n.wbias"] = np.zeros(4)
    machine.backward({"x": np.zeros((4000, 1)), "label": [1] * 4000})
    slopes = 0.25 / (0.5 + 5 * np.array(shares))  # of each draw, in its bias
    np.testing.assert_allclose(machine.gradients.dense("_n.wbias")[0] / slopes / 20000, shares, atol=0.015)


@pytest.mark.parametrize(("cost", "used"), [(layers.hsigmoid, 16), (layers.nce_layer, 11)])
def test_only_the_rows_that_were_scored_get_a_gradient(cost, used):
    machine = machine_of(lambda x, label: cost(x, label, 2**16, name="c"), x=dense(2), label=ids(2**16))
    machine.backward({"x": [[1, 2]], "label": [77]})
    assert len(machine.gradients["_c.w0"].rows) == used


def test_drawn_ids_follow_the_probabilities_and_the_seed():
    machine, p = machine_of(lambda x: layers.sampling_id_layer(x, "id"), x=dense(20, 1)), softmax(rows(1, 20)[0])
    p[[0, 19]] = 0
    first, again, other = (machine.forward({"x": [[p] * 20000]}, seed=seed).values["id"].array for seed in (1, 1, 2))
    np.testing.assert_allclose(np.bincount(first, minlength=20) / 20000, p / p.sum(), atol=0.01)
    assert set(first) == set(range(1, 19))
    assert (first == again).all() and (first != other).any()


def test_layer_norm_starts_as_the_standard_score_even_far_from_zero():
    graph, x = graph_of(lambda x: layers.layer_norm(x, name="n"), x=dense(19)), rows(3, 19) + np.float32(1e4)
    machine = RecurrentGradientMachine(graph)
    exact = x.astype(np.float64)
    wanted = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(predict(machine, x=x), wanted, atol=1e-5)
    assert predict(machine, x=[[7.0] * 19]) == [[0.0] * 19]


def test_a_layer_norm_cell_has_the_right_gradient():
    def step(x):
        total = layers.fc_layer([x, layers.memory("h", 6)], 6, act=LinearActivation())
        return layers.layer_norm(total, layers.TanhActivation(), "h")

    def define(x, label):
        last = layers.last_seq(layers.recurrent_group(step, x))
        return layers.cross_entropy(layers.fc_layer(last, 3, act=SoftmaxActivation()), label)

    machine = machine_of(define, x=dense(4, 1), label=ids(3))
    check_against_reference(machine, x=[rows(5, 4), rows(2, 4, 1)], label=[0, 2])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x, y: layers.crf_layer(x, y, size=4), "must have size 4, but 'x' has size 3"),
        (lambda x, y: layers.crf_layer(layers.last_seq(x), y), "must be a sequence"),
        (lambda x, y: layers.ctc_layer(x, x), "the label must be ids"),
        (lambda x, y: layers.warp_ctc_layer(x, y, blank=3), "the blank must be a class from 0 to 2, not 3"),
        (lambda x, y: layers.hsigmoid(x, y, 1), "num_classes must be a whole number of at least 2"),
        (lambda x, y: layers.nce_layer(x, y, 3, neg_distribution=[0.5, 0.5]), "has 2 entries for 3 classes"),
        (lambda x, y: layers.nce_layer(x, y, 3, neg_distribution=[1, 1, 1]), "must sum to 1, not 3"),
        (lambda x, y: layers.layer_norm(x, epsilon=0), "epsilon must be from"),
    ],
)
def test_bad_arguments_are_refused_at_their_line(define, message):
    with pytest.raises(ConfigError, match=rf"test_structured.py:\d+: .*{message}"):
        graph_of(define, x=dense(3, 1), y=ids(3, 1))


@pytest.mark.parametrize(
    "cost",
    [layers.crf_layer, layers.ctc_layer, *(lambda x, y, f=f: f(x, y, 3) for f in (layers.hsigmoid, layers.nce_layer))],
)
def test_a_label_beyond_the_classes_is_named(cost):
    with pytest.raises(SampleError, match=r"sample 1: 'y'\[0\] is 5; expected an id from 0 to 2"):
        machine_of(cost, x=dense(3, 1), y=ids(9, 1)).backward({"x": [softmax(rows(1, 3))], "y": [[5]]})
