"""The layers for event data, against their definitions in NumPy."""

import numpy as np
import pytest
from networks import check_against_reference, dense, graph_of, ids, machine_of, predict
from oracle import assert_same

from rgm import layers as L
from rgm.errors import ConfigError
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.ragged import InputType

RANDOM = np.random.default_rng(1)
LENGTHS = [[3, 0, 1], [], [6, 2]]
VALUES = [[RANDOM.normal(size=(length, 2)).tolist() for length in sample] for sample in LENGTHS]
KINDS = [[RANDOM.integers(3, size=length).tolist() for length in sample] for sample in LENGTHS]
STATISTICS = {
    "count": lambda rows: [len(rows) / 4],
    "log_count": lambda rows: [np.log1p(len(rows))],
    "sum": lambda rows: rows.sum(axis=0) / 4,
    "mean": lambda rows: rows.mean(axis=0),
    "min": lambda rows: rows.min(axis=0),
    "max": lambda rows: rows.max(axis=0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
}


def joined(samples):
    return [[row for sequence in sample for row in sequence] for sample in samples]


def summary(values, kinds, is_split):
    rows = np.reshape(values, (-1, 2))
    parts = [rows[np.equal(kinds, kind)] for kind in range(3)] if is_split else [rows]
    return np.concatenate(
        [
            statistic(part) if len(part) or "count" in name else np.zeros(2)
            for name, statistic in STATISTICS.items()
            for part in parts
        ]
    )


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("levels", [None, 1])
def test_summaries(levels, is_split):
    def define(x, kind):
        shifted = L.addto_layer(x, name="shifted", bias_attr=True)
        return L.summary_layer(shifted, kind if is_split else None, length=4, levels=levels)

    machine = machine_of(define, x=dense(2, 2), kind=ids(3, 2))
    machine.parameters["_shifted.wbias"] = [0, 0]
    batch = {"x": VALUES, "kind": KINDS} if is_split else {"x": VALUES}
    if levels:
        samples = zip(VALUES, KINDS, strict=True)
        wanted = [[summary(*each, is_split) for each in zip(*sample, strict=True)] for sample in samples]
    else:
        wanted = [summary(*each, is_split) for each in zip(joined(VALUES), joined(KINDS), strict=True)]
    assert_same(predict(machine, **batch), wanted)
    check_against_reference(machine, **batch)


def test_a_summary_without_numbers_counts_ids():
    machine = machine_of(lambda kind: L.summary_layer(by=kind, statistics="count"), kind=ids(3, 1))
    assert predict(machine, kind=[[2, 0, 2], []]) == [[1, 0, 2], [0, 0, 0]]


def test_a_summary_has_a_column_for_each_id_of_its_layer_where_the_data_has_fewer():
    with L.Network() as network:
        summaries = L.summary_layer(L.data_layer("x", 1), L.data_layer("kind", 4), ["count", "max"])
        L.outputs(L.slice_layer(summaries, 4, 6))
    graph = network.build_graph({"x": dense(1, 1), "kind": ids(3, 1)})
    machine = RecurrentGradientMachine(graph, Parameters(graph.parameters), threads=1)
    assert predict(machine, x=[[[5], [6], [7]]], kind=[[0, 1, 2]]) == [[5, 6]]


def test_fields_of_any_kind_and_depth_are_summed():
    types = {"kind": ids(3, 2), "x": dense(2, 2), "tags": InputType("sparse", 4, 1), "age": dense(1)}
    machine = machine_of(lambda *fields: L.fields_layer(fields, 5, L.TanhActivation(), "f"), **types)
    kind, x, tags, age, bias = (machine.parameters[f"_f.w{slot}"] for slot in (0, 1, 2, 3, "bias"))
    batch = {"kind": [[[2, 0], [1]]], "x": [[[[1, 2], [3, 4]], [[5, 6]]]], "age": [[0.5]]}
    batch["tags"] = [[[(1, 1), (3, 1)], []]]
    outer = 0.5 * age[0] + bias[0]
    first = [kind[2] + [1, 2] @ x, kind[0] + [3, 4] @ x] + tags[1] + tags[3] + outer
    assert_same(predict(machine, **batch), [[np.tanh(first), np.tanh([kind[1] + [5, 6] @ x + outer])]])
    check_against_reference(machine, **batch)


def test_each_pair_of_crossed_ids_has_its_own_row():
    machine = machine_of(lambda a, b: L.cross_layer(a, b, 4, "c"), a=ids(3), b=ids(2))
    table = machine.parameters["_c.w0"].reshape(3, 2, 4)
    assert_same(predict(machine, a=[0, 2, 2], b=[1, 0, 1]), table[[0, 2, 2], [1, 0, 1]])
    check_against_reference(machine, a=[0, 2, 2], b=[1, 0, 1])


def test_a_crossed_number_has_a_slope_on_each_side():
    machine = machine_of(lambda a, b: L.cross_layer(a, b, 4, "c"), a=ids(3), b=dense(1))
    level, above, below = machine.parameters["_c.w0"].reshape(3, 3, 4).swapaxes(0, 1)
    batch = {"a": [1, 1, 2], "b": [[2], [-3], [0]]}
    assert_same(predict(machine, **batch), [level[1] + 2 * above[1], level[1] + 3 * below[1], level[2]])
    check_against_reference(machine, **batch)


def test_a_set_ignores_the_order_of_its_rows():
    machine = machine_of(lambda x: L.set_layer(x, 3, "s"), x=dense(2, 2))
    weights, (bias,), rows = machine.parameters["_s.w0"], machine.parameters["_s.wbias"], np.array(VALUES[2][0])
    wanted = np.r_[rows.sum(axis=0) / np.sqrt(6), rows.max(axis=0), np.log(7)] @ weights + bias
    assert_same(predict(machine, x=[[rows.tolist(), [], rows[::-1].tolist()]]), [[wanted, bias, wanted]])
    check_against_reference(machine, x=VALUES)


def test_the_previous_row_is_found_across_inner_sequences():
    machine = machine_of(L.previous_layer, x=dense(1, 2))
    assert predict(machine, x=[[[[1], [2]], [], [[3]]], [[[4]]]]) == [[[[0], [1]], [], [[2]]], [[[0]]]]


def test_a_residual_rnn_is_its_formula():
    def plain(x):
        x = L.layer_norm(x, name="r_input")
        return L.layer_norm(x + L.simple_gru2(x, 4, "r_rnn"), name="r")

    x = [RANDOM.normal(size=(length, 4)).tolist() for length in (5, 0, 1)]
    ours, wanted = (machine_of(each, x=dense(4, 1)) for each in (lambda x: L.residual_rnn(x, name="r"), plain))
    assert_same(predict(ours, x=x), predict(wanted, x=x))
    check_against_reference(ours, x=x)


def test_a_step_sees_only_the_outcomes_before_it():
    machine = machine_of(lambda x, y: L.history_layer(x, y, 0.2), x=dense(16, 1), y=dense(1, 1))
    x = RANDOM.normal(size=(1, 4, 16)).tolist()
    before, after = (np.array(predict(machine, x=x, y=[[[1], [0], [y], [y]]])[0]) for y in (0, 1))
    assert (before != after).any(axis=1).tolist() == [False, False, False, True]
    check_against_reference(machine, x=x, y=[[[1], [0], [0], [1]]])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x, kind, one: L.summary_layer(), "summary_layer needs"),
        (lambda x, kind, one: L.summary_layer(x, statistics="meen"), "no statistic 'meen'.*'mean'"),
        (lambda x, kind, one: L.summary_layer(x, statistics=[]), "at least one statistic"),
        (lambda x, kind, one: L.summary_layer(by=kind, statistics="max"), "'max' needs an input of numbers"),
        (lambda x, kind, one: L.summary_layer(x, by=x), "by must be ids"),
        (lambda x, kind, one: L.summary_layer(kind), "must be dense"),
        (lambda x, kind, one: L.summary_layer(one), "sequence"),
        (lambda x, kind, one: L.summary_layer(x, levels=2), "nested 2 deep"),
        (lambda x, kind, one: L.summary_layer(x, length=0), "length"),
        (lambda x, kind, one: L.cross_layer(x, kind, 4), "a must be ids"),
        (lambda x, kind, one: L.fields_layer([x, kind], 0), "size"),
        (lambda x, kind, one: L.set_layer(one, 4), "sequence"),
        (lambda x, kind, one: L.set_layer(kind, 4), "must be dense"),
        (lambda x, kind, one: L.previous_layer(kind), "must be dense"),
        (lambda x, kind, one: L.previous_layer(one), "sequence"),
        (lambda x, kind, one: L.history_layer(x, kind), "must be dense"),
        (lambda x, kind, one: L.residual_rnn(x, 1.5), "drop"),
        (lambda x, kind, one: L.residual_rnn(x, cell="lstn"), "no cell 'lstn'.*'lstm'"),
        (lambda x, kind, one: L.history_layer(x, x, cell="decay_gru"), "'decay_gru' needs gaps"),
    ],
)
def test_misuse_is_refused(define, message):
    with pytest.raises(ConfigError, match=message):
        graph_of(define, x=dense(2, 1), kind=ids(3, 1), one=dense(2))
