"""The softmax over items and its costs, against their definitions in NumPy."""

import numpy as np
import pytest
from networks import check_against_reference, dense, graph_of, ids, machine_of, predict
from oracle import assert_same

from rgm import layers as L
from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.machine import RecurrentGradientMachine
from rgm.ragged import InputType

SIZE = 9
BASKETS = [[1, 4], [], [4], [7, 1, 2], [4]]
NEXT = [[4, 0], [4], [], [3, 4, 1], [8]]
STATES = np.random.default_rng(1).normal(size=(5, 3))
SETS = InputType("sparse", SIZE, 1)


def as_sets(baskets):
    return [[[(item, 1) for item in basket] for basket in baskets]]


BATCH = {"x": [STATES.tolist()], "history": as_sets(BASKETS), "label": as_sets(NEXT)}


def recommender(history=SETS, label=SETS, capacity=128, **cost):
    def define(x, history, label):
        return L.item_cost(L.item_softmax(x, SIZE, history, "p", capacity=capacity), label, name="cost", **cost)

    return machine_of(define, x=dense(3, 1), history=history, label=label)


def chances(machine, x, baskets):
    """The probability of each item after some baskets."""
    table, bias, weights, constants, habits = (
        machine.parameters[f"_p.w{slot}"] for slot in (0, "bias", "repeats", "repeatbias", "habits")
    )
    scores = table @ x + bias[0]
    for item in range(SIZE):
        if len(ages := np.flatnonzero([item in basket for basket in reversed(baskets)])):
            facts = [1, np.log(len(ages)), len(ages) / len(baskets), np.log1p(ages[0]), (0.7**ages).sum()]
            scores[item] += (x @ weights + constants[0]) @ facts + habits[item, 0]
    return np.exp(scores) / np.exp(scores).sum()


def test_baskets():
    machine = recommender()
    wanted = [chances(machine, x, BASKETS[: step + 1]) for step, x in enumerate(STATES)]
    costs = [[-np.log(p[label]).mean() if label else 0] for p, label in zip(wanted, NEXT, strict=True)]
    assert_same(predict(machine, "p", "cost", **BATCH), [[wanted], [costs]])
    check_against_reference(machine, **BATCH)


def test_a_nested_history_counts_up_to_the_end_of_each_inner_sequence():
    machine, visits = recommender(ids(SIZE, 2), ids(SIZE, 1)), [[3, 5, 3], [6, 5]]
    batch = {"x": [STATES[:2].tolist()], "history": [visits], "label": [[5, 0]]}
    items = [[item] for visit in visits for item in visit]
    wanted = [chances(machine, STATES[0], items[:3]), chances(machine, STATES[1], items)]
    assert_same(predict(machine, "p", **batch), [wanted])
    check_against_reference(machine, **batch)


def test_beyond_its_capacity_a_sample_forgets_the_item_that_came_longest_ago():
    machine = recommender(ids(SIZE, 1), capacity=2)
    found = predict(machine, "p", x=BATCH["x"], history=[[3, 5, 3, 6, 6]])
    assert_same(found[0][-1], chances(machine, STATES[-1], [[3], [], [3], [6], [6]]))


def test_without_a_history_it_is_a_softmax_over_the_shared_table():
    def define(item):
        table = L.ParamAttr("table")
        return L.item_softmax(L.embedding_layer(item, 3, param_attr=table), SIZE, name="p", param_attr=table)

    machine = machine_of(define, item=ids(SIZE))
    scores = np.exp(machine.parameters["table"] @ machine.parameters["table"][2] + machine.parameters["_p.wbias"][0])
    assert_same(predict(machine, item=[2]), [scores / scores.sum()])


@pytest.mark.parametrize("frequencies", [None, [50, 0, 3, 1, 20, 0, 0, 9, 2]])
def test_a_sampled_cost_equals_the_reference_and_is_exact_in_testing(frequencies):
    machine = recommender(sampled=3, frequencies=frequencies)
    check_against_reference(machine, **BATCH)
    assert_same(predict(machine, "cost", **BATCH), predict(recommender(), "cost", **BATCH))


def test_drawing_every_item_once_gives_the_exact_cost_and_gradients():
    sampled, exact = recommender(sampled=SIZE), recommender()
    assert sampled.backward(BATCH).cost == pytest.approx(exact.backward(BATCH).cost, rel=1e-5)
    for name in exact.parameters:
        assert_same(sampled.gradients.dense(name), exact.gradients.dense(name), name)


def test_the_sampled_denominator_is_unbiased():
    """`exp(cost)` is the denominator over the label's own term. Uncorrected, the rare items would count too little."""
    types = {"history": ids(SIZE, 1), "label": ids(SIZE, 1)}
    machine = recommender(**types, sampled=3, frequencies=[50, 0, 3, 1, 20, 0, 0, 9, 2])
    batch = {"x": [[STATES[0].tolist()]] * 4000, "history": [[4]] * 4000, "label": [[2]] * 4000}
    estimates = np.exp(machine.backward(batch, ["cost"]).values["cost"].rows)
    error = estimates.std() / np.sqrt(len(estimates))
    assert 0 < error < 0.02 * estimates.mean()
    assert estimates.mean() == pytest.approx(1 / chances(machine, STATES[0], [[4]])[2], abs=4 * error)


@pytest.mark.parametrize(("power", "weights"), [(0, [1, 0, 1, 1]), (2, [3 / 14, 0, 12 / 14, 27 / 14])])
def test_recency_weights_keep_their_sum(power, weights):
    machine = machine_of(lambda known: L.recency_weights(known, power), known=dense(1, 1))
    found = predict(machine, known=[[[1], [0], [1], [1]], [[0]], []])
    assert_same(found, [[[each] for each in weights], [[0]], []])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda x, item, one: L.item_softmax(x, 5, item), "history.*size 5"),
        (lambda x, item, one: L.item_softmax(x, 3, x), "must be ids or sparse rows"),
        (lambda x, item, one: L.item_softmax(x, SIZE, one), "sequence"),
        (lambda x, item, one: L.item_softmax(x, SIZE, item, capacity=0), "capacity"),
        (lambda x, item, one: L.item_cost(L.fc_layer(x, SIZE), item, sampled=4), "only an item_softmax can be sampled"),
        (lambda x, item, one: L.item_cost(L.item_softmax(x, SIZE), item, sampled=0), "sampled"),
        (lambda x, item, one: L.item_cost(L.item_softmax(x, SIZE), item, frequencies=[1]), "give sampled"),
        (lambda x, item, one: L.item_cost(L.item_softmax(x, SIZE), item, None, None, 2, [1]), "1 frequencies for 9"),
        (lambda x, item, one: L.item_cost(L.item_softmax(x, SIZE), item, None, None, 2, [-1]), "each frequency"),
        (lambda x, item, one: L.item_cost(L.item_softmax(x, 4), item, sampled=2), "label.*size 4"),
        (lambda x, item, one: L.item_cost(L.item_softmax(x, SIZE), item, x), "weight.*size 1"),
        (lambda x, item, one: L.recency_weights(x), "size 1"),
        (lambda x, item, one: L.recency_weights(L.fc_layer(x, 1), 17), "at most 16"),
    ],
)
def test_misuse_is_refused(define, message):
    with pytest.raises(ConfigError, match=message):
        graph_of(define, x=dense(3, 1), item=ids(SIZE, 1), one=ids(SIZE))


def test_a_stored_zero_is_no_label_even_where_its_probability_is_zero():
    builder = Builder({"p": dense(3), "label": InputType("sparse", 3, 0)})
    probabilities = builder.name("p", builder.input("p"))
    builder.name("cost", builder.add(ops.SetCrossEntropy(), probabilities, builder.input("label")))
    machine = RecurrentGradientMachine(builder.finish(["cost"]), threads=1)
    result = machine.backward({"p": [[0, 0.25, 0.75]], "label": [[(0, 0.0), (1, 1.0)]]}, gradients=["p"])
    assert result.cost == pytest.approx(np.log(4))
    assert result.gradients["p"].tolist() == [[0, -4, 0]]
