"""A model is said to see its own target just where changing that target changes its prediction."""

import numpy as np
import pytest
from scored_tasks import write_lines

import rgm
from rgm import layers as L
from rgm.metrics.targets import targets_of


def window(x, start, length=1, name="culprit"):
    return L.mixed_layer(name=name, input=[L.context_projection(x, length, start, padding_attr=False)])


def before(x):
    return window(x, -1, name="before")


def whole(x, pool):
    return L.expand_layer(pool(x, name="culprit"), x)


def attend(x):
    def step(own, others):
        return L.addto_layer([own, L.pooling_layer(others, pooling_type=L.SumPooling())])

    return L.recurrent_group(step, [x, L.StaticInput(x, is_seq=True)], name="culprit")


def each_visit(x, encode):
    return L.recurrent_group(encode, L.SubsequenceInput(x))


def after_earlier_visits(x):
    """Each item sees its own visit up to itself, and the earlier visits whole and both ways."""

    def step(visit):
        earlier = L.memory("summary", 4)
        L.pooling_layer(L.bidirectional_gru(visit, 2, return_seq=True), name="summary")
        return L.addto_layer([L.simple_gru(visit, 4), L.expand_layer(earlier, visit)])

    return each_visit(x, step)


# The layers between the embedded column and the prediction, its depth, whether the target is the next step, and whether
# the model can then see it.
CASES = {
    "one way": (lambda x: L.simple_gru(x, 4), 1, True, False),
    "backwards": (lambda x: L.simple_gru(x, 4, name="culprit", reverse=True), 1, True, True),
    "two ways": (lambda x: L.simple_gru(L.bidirectional_lstm(x, 4, "culprit", True), 4), 1, True, True),
    "window behind": (lambda x: window(x, -2, 3), 1, True, False),
    "window around": (lambda x: window(x, -1, 3), 1, True, True),
    "pooled": (lambda x: whole(x, lambda x, name: L.pooling_layer(x, L.AvgPooling(), name)), 1, True, True),
    "last": (lambda x: whole(x, L.last_seq), 1, True, True),
    "first": (lambda x: whole(x, L.first_seq), 1, True, False),
    "attention": (attend, 1, True, True),
    "own step": (lambda x: x, 1, False, True),
    "history": (lambda x: L.simple_gru(before(x), 4), 1, False, False),
    "history two ways": (lambda x: L.bidirectional_gru(before(x), 4, "culprit", True), 1, False, True),
    "history and back": (lambda x: window(before(x), 1), 1, False, True),
    "earlier visits": (after_earlier_visits, 2, True, False),
    "visits two ways": (lambda x: each_visit(x, lambda v: L.bidirectional_gru(v, 2, "culprit", True)), 2, True, True),
    "token before": (lambda x: L.gru(L.previous_layer(x), 4, levels=1), 2, False, False),
    "token before, attended": (lambda x: L.self_attention(L.previous_layer(x), 4, name="culprit"), 2, False, True),
}


@pytest.mark.parametrize("case", CASES)
def test_the_graph_shows_what_changing_a_label_shows(folder, case):
    encode, depth, next_step, leaks = CASES[case]
    nested = (lambda items: items) if depth == 1 else (lambda items: [items[:2], items[2:]])
    write_lines("train.jsonl", [{"y": nested(list("abcab"))}])

    def define():
        fields = [L.Field("x", column="y"), L.Field("y", target=True, next_step=next_step)]
        data = L.read_data("jsonl", fields, train="train.jsonl")
        state = encode(L.embedding_layer(data.layer("x"), 4, "embedded"))
        return L.classification_cost(L.fc_layer(state, 3, L.SoftmaxActivation()), data.layer("y"), data.weight("y"))

    model = rgm.build(define, threads=1)
    for name, values in model.parameters.items():
        model.parameters[name] = np.random.default_rng(0).standard_normal(values.shape)
    records = model.predict([{"y": nested(list(each))} for each in ("abcab", "abccc")])
    one, other = ((each["y_probabilities"] if depth == 1 else each["y_probabilities"][-1]) for each in records)
    assert (one[-2 - next_step] != pytest.approx(other[-2 - next_step], rel=1e-5)) == leaks
    (target,) = targets_of(model.job)
    assert target.leak.startswith("embedded" if case == "own step" else "culprit") if leaks else target.leak is None
