import numpy as np
import pytest
from networks import check_against_reference, dense, graph_of, ids, machine_of, predict
from oracle import assert_same

from rgm import layers as L
from rgm.errors import ConfigError, SampleError


def rnn(sequence, boot=None, reverse=False, name="h"):
    def step(x):
        shared = [L.ParamAttr("input"), L.ParamAttr("recurrent")]
        before = L.memory(name, 3, boot_layer=boot)
        return L.fc_layer([x, before], 3, name=name, param_attr=shared, bias_attr=L.ParamAttr("bias"))

    return L.recurrent_group(step, sequence, reverse)


def chained(sequence, depth, boot=None, reverse=False):
    """The flat RNN, written with a group for each level."""
    if depth == 1:
        return rnn(sequence, boot, reverse)

    def step(part):
        states = chained(part, depth - 1, L.memory(f"carry{depth}", 3, boot_layer=boot), reverse)
        (L.first_seq if reverse else L.last_seq)(states, f"carry{depth}")
        return states

    return L.recurrent_group(step, sequence, reverse)


def embed(words):
    return L.embedding_layer(words, 4, param_attr=L.ParamAttr("table"))


def start(context):
    return L.fc_layer(context, 3, name="start")


def joined(value):
    return [word for part in value for word in joined(part)] if isinstance(value, list) else [value]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("depth", "words"),
    [
        (2, [[[1, 3, 2], [4, 5, 2]], [[0, 2], [2, 5], [0, 1, 2]]]),
        (2, [[[1, 2], [], [3]], [], [[]]]),
        (2, [[], [[], []]]),
        (3, [[[[1], []], [], [[2, 3]]], [[[]]], [[]], []]),
    ],
)
def test_nested_rnn_equals_the_flat_one(depth, words, reverse):
    def define(depth):
        final = L.first_seq if reverse else L.last_seq
        return lambda words, context: L.sum_cost(final(chained(embed(words), depth, start(context), reverse)))

    nested, flat = (machine_of(define(each), words=ids(6, each), context=dense(2)) for each in (depth, 1))
    context = [[0.5, -number] for number in range(len(words))]
    cost = nested.backward({"words": words, "context": context}).cost
    assert cost == pytest.approx(flat.backward({"words": list(map(joined, words)), "context": context}).cost, 1e-5)
    assert np.abs(flat.gradients.dense("_start.w0")).max() > 0
    for name in flat.parameters:
        np.testing.assert_allclose(nested.gradients.dense(name), flat.gradients.dense(name), atol=1e-5)


def test_last_state_of_an_empty_subsequence_is_its_boot_value():
    def define(words, context):
        return L.last_seq(chained(embed(words), 2, start(context)), "last", L.AggregateLevel.EACH_SEQUENCE)

    machine = machine_of(define, words=ids(6, 2), context=dense(2))
    batch = {"words": [[[], [1, 2], []], []], "context": [[1, 2], [3, 4]]}
    (last, none), (boot, _) = predict(machine, "last", "start", **batch)
    assert (last[0], last[2], none) == (boot, last[1], [])
    assert last[1] != boot
    check_against_reference(machine, **batch)


def test_only_the_final_edge_of_an_empty_group_is_its_boot_value():
    machine = machine_of(lambda w, c: L.first_seq(rnn(embed(w), start(c))), words=ids(6, 1), context=dense(2))
    assert predict(machine, words=[[]], context=[[1, 2]]) == [[0, 0, 0]]


def test_pooling_level_by_level():
    def define(x):
        once = L.pooling_layer(x, L.SumPooling(), levels=1)
        return [once, L.pooling_layer(once, L.SumPooling(), levels=1), L.pooling_layer(x, L.AvgPooling())]

    x = [[[[1], [2]], [[3]]], [[[4]]], [], [[]]]
    once, twice, mean = predict(machine_of(define, x=dense(1, 2)), x=x)
    assert (once, twice, mean) == ([[[3], [3]], [[4]], [], [[0]]], [[6], [4], [0], [0]], [[2], [4], [0], [0]])
    assert predict(machine_of(define, x=dense(1, 3)), x=[x]) == [[once], [twice], [[2.5]]]


@pytest.mark.parametrize("network", [L.bidirectional_lstm, L.bidirectional_gru])
def test_a_sample_does_not_depend_on_its_neighbours(network):
    machine = machine_of(lambda words: network(embed(words), 5, return_seq=True), words=ids(6, 1))
    assert_same(predict(machine, words=[[0] * 50, [2, 4, 2]])[1], predict(machine, words=[[2, 4, 2]])[0])


def test_stepped_inputs_must_have_equal_lengths():
    machine = machine_of(lambda a, b: L.recurrent_group(lambda a, b: a + b, [a, b]), a=dense(1, 1), b=dense(1, 1))
    with pytest.raises(SampleError, match=r"sample 2: .*'a'.*3.*'b'.*2"):
        predict(machine, a=[[[1]], [[1]] * 3], b=[[[1]], [[1]] * 2])


def test_a_printed_layer_that_nothing_consumes_changes_nothing():
    def define(printing):
        def step(sentence):
            if printing:
                L.print_layer([sentence, L.pooling_layer(sentence, name="unused")])
            return rnn(sentence)

        return lambda words: L.recurrent_group(step, embed(words), name="outer")

    quiet, loud = (machine_of(define(printing), words=ids(6, 2)) for printing in (False, True))
    assert loud.graph.prints == ("__embedding_0__@outer", "unused@outer")
    batch = {"words": [[[1, 2], [3]]]}
    assert loud.backward(batch, loud.graph.prints).cost == pytest.approx(quiet.backward(batch).cost)


def test_attention_weights_leave_a_group_as_a_nested_value():
    def define(source, target):
        def step(word):
            scores = [source, L.expand_layer(word, source)]
            return L.fc_layer(L.fc_layer(scores, 3), 1, L.SequenceSoftmaxActivation(), "shares")

        return L.sum_cost(L.math.square(L.recurrent_group(step, target)))

    machine = machine_of(define, source=dense(2, 1), target=dense(1, 1))
    batch = {"source": [[[1, 0], [0, 1], [2, 2]]], "target": [[[1], [-1]]]}
    shares = np.array(predict(machine, "shares", **batch))
    assert shares.shape == (1, 2, 3, 1)
    np.testing.assert_allclose(shares.sum(axis=2), 1, rtol=1e-6)
    check_against_reference(machine, **batch)


def test_a_normalised_cell_with_a_held_mask_has_the_right_gradient():
    def step(x):
        summed = L.fused_linear([x, L.dropout_layer(L.memory("h", 4), 0.3, hold_mask=True)], 4)
        centred = summed - L.sum_cost(summed) / 4
        spread = L.math.sqrt(L.sum_cost(centred * centred) / 4 + 1e-3)
        return L.math.tanh(centred * L.math.reciprocal(spread), name="h")

    machine = machine_of(lambda words: L.recurrent_group(step, embed(words)), words=ids(6, 1))
    check_against_reference(machine, words=[[1, 2, 3], [4]])


@pytest.mark.parametrize("inside", [False, True])
def test_a_held_mask_is_one_for_each_sample(inside):
    def drop(x):
        return L.dropout_layer(x, 0.5, hold_mask=True)

    machine = machine_of(lambda x: L.recurrent_group(drop, x) if inside else drop(x), x=dense(64, 2))
    batch = {"x": np.ones((2, 2, 3, 64)).tolist()}
    (dropped,) = machine.forward(batch, training=True).values.values()
    masks = dropped.rows.reshape(2, 6, 64)
    assert (masks == masks[:, :1]).all() and (masks[0] != masks[1]).any() and set(masks.flat) == {0, 1}
    assert set(np.ravel(predict(machine, **batch))) == {0.5}


def test_an_lstm_resumes_from_its_output_and_state():
    def define(x, first_output, first_state):
        def step(x):
            gates = L.fused_linear([x, L.memory("h", 2, boot_layer=first_output)], 8)
            output = L.lstm_step_layer(gates, L.memory("c", 2, boot_layer=first_state), 2, name="h")
            return output, L.get_output_layer(output, "state", "c")

        return L.recurrent_group(step, x)

    machine, zeros = machine_of(define, x=dense(1, 1), output=dense(2), state=dense(2)), [[0, 0]] * 2
    h, c = predict(machine, "h", "c", x=[[[1], [2], [3]], [[4]]], output=zeros, state=zeros)
    assert [len(each) for each in h + c] == [3, 1, 3, 1]
    assert_same(predict(machine, "h", "c", x=[[[3]]], output=[h[0][1]], state=[c[0][1]]), [[h[0][2:]], [c[0][2:]]])


def test_huge_gates_and_long_sequences_stay_finite():
    def define(x):
        x = L.lstmemory(x)
        for _ in range(6):
            x = L.simple_lstm(x, 2)
        return L.last_seq(x)

    machine = machine_of(define, x=dense(8, 1))
    assert np.isfinite(machine.backward({"x": [np.random.default_rng(0).choice([-1e3, 1e3], (5000, 8))]}).cost)
    assert all(np.isfinite(machine.gradients.dense(name)).all() for name in machine.parameters)


def test_one_step_function_serves_stacked_groups():
    def step(x):
        return L.fc_layer([x, L.memory("h", 2)], 2, name="h")

    def define(x):
        return L.recurrent_group(step, L.recurrent_group(step, x, name="low"), name="high")

    machine = machine_of(define, x=dense(2, 1))
    assert set(machine.parameters) == {f"_h@{group}.w{slot}" for group in ("low", "high") for slot in (0, 1, "bias")}
    check_against_reference(machine, x=[[[1, 2], [3, 4]]])


def test_a_memory_of_ids_and_one_of_an_input():
    def step(x):
        L.maxid_layer(x, "best")
        return L.memory("best", 3, boot_with_const_id=2), L.memory("x", 3)

    machine = machine_of(lambda x: L.recurrent_group(step, x), x=dense(3, 1))
    assert predict(machine, x=[[[0, 1, 0], [1, 0, 0]]]) == [[[2, 1]], [[[0, 0, 0], [0, 1, 0]]]]


def forgetful(x):
    return L.fc_layer([x, L.memory("state", 2)], 2, name="hidden")


def leaking(x):
    inner = []
    L.recurrent_group(lambda x: inner.append(L.fc_layer(x, 2, name="h")) or inner, x, name="rnn")
    return L.last_seq(inner[0])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x: L.recurrent_group(lambda x: x, L.StaticInput(x), name="idle"), "'idle' has no sequence to step"),
        (lambda x: L.recurrent_group(forgetful, x), "memory 'state': .* Its layers are: x, hidden"),
        (lambda x: L.memory("h", 2), "must be made in the step function"),
        (lambda x: L.recurrent_group(lambda x: None, x), "returns nothing"),
        (lambda x: L.recurrent_group(lambda x: x, L.SubsequenceInput(x)), "needs a nested sequence"),
        (lambda x: L.recurrent_group(lambda x: x, L.last_seq(x)), "must be a sequence"),
        (lambda x: L.recurrent_group(lambda x: L.fc_layer(L.memory("h", 2), 3, name="h"), x), "size 2.*size 3"),
        (lambda x: L.recurrent_group(lambda x: L.memory("x", 2, boot_layer=x), x), "must be made outside the group"),
        (lambda x: [L.recurrent_group(lambda x: x, x, name="rnn") for _ in "ab"], "already a group 'rnn'"),
        (leaking, "'h' belongs to group 'rnn' and is used outside"),
    ],
)
def test_mistakes_are_named_with_their_line(define, message):
    with pytest.raises(ConfigError, match=rf"test_groups.py:\d+: .*{message}"):
        graph_of(define, x=dense(2, 1))
