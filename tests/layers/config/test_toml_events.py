"""The TOML keys for event data train exactly as their Python twins, or are refused with their line."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import rgm
from rgm.errors import ConfigError

ITEMS = """\
data = { format = "jsonl", train = "data.jsonl" }
inputs.item = {}
training = { batch_size = 4, learning_method = "adam", learning_rate = 0.02, num_passes = 2 }

[layers]
embedded = { type = "embedding", input = "item", size = 4, param_attr.name = "table" }
state = { type = "residual_rnn", input = "embedded", dropout_rate = 0.1 }

[layers.items]
type = "item_softmax"
input = "state"
size = "next"
history = "item"
param_attr.name = "table"
prior = "next"

[targets.next]
column = "item"
vocabulary = "item"
next_step = true
prediction = "items"
sampled = 3
recency = 2
"""
ITEMS_TWIN = """\
from rgm.layers import *
fields = [Field("item"), Field("next", column="item", vocabulary="item", next_step=True, target=True)]
data = read_data("jsonl", fields, train="data.jsonl")
settings(4, 0.02, learning_method=AdamOptimizer(), num_passes=2)

item, table = data.layer("item"), ParamAttr("table")
state = residual_rnn(embedding_layer(item, 4, "embedded", table), 0.1, "state")
items = item_softmax(state, data.size("next"), item, "items", table, data.prior("next"))
weight = data.weight("next") * recency_weights(data.known("next"), 2)
outputs(item_cost(items, data.layer("next"), weight, "next_cost", 3, data.frequencies("next")))
"""
EVENTS = """\
data = { format = "jsonl", train = "data.jsonl" }
inputs = { item = {}, shop = {}, price = { kind = "numbers" } }
training = { batch_size = 4, learning_method = "adam", learning_rate = 0.02, num_passes = 2 }

[layers]
crossed = { type = "cross", a = "item", b = "price", size = 4 }
step = { type = "fields", input = ["item", "shop"], size = 4, act = "tanh" }
context = { type = "history", input = "step", outcome = "crossed" }
bag = { type = "set", input = "context", size = 3 }
extremes = { type = "summary", input = "price", by = "item", statistics = ["min", "last"] }
shift = { type = "embedding", input = "shop", size = "left" }

[targets.left]
input = ["bag", "extremes"]
prior = true
offset = "shift"
"""
EVENTS_TWIN = """\
from rgm.layers import *
fields = [Field("item"), Field("shop"), Field("price", "numbers"), Field("left", target=True)]
data = read_data("jsonl", fields, train="data.jsonl")
settings(4, 0.02, learning_method=AdamOptimizer(), num_passes=2)

item, shop, price, left = map(data.layer, ["item", "shop", "price", "left"])
step = fields_layer([item, shop], 4, TanhActivation(), "step")
bag = set_layer(history_layer(step, cross_layer(item, price, 4, "crossed"), name="context"), 3, "bag")
extremes = summary_layer(price, item, ["min", "last"])
scores = fused_linear([bag, extremes], left.size, name="left_unshifted", bias_attr=data.prior("left"))
chances = addto_layer([scores, embedding_layer(shop, left.size, "shift")], SoftmaxActivation())
outputs(classification_cost(chances, left))
"""


@pytest.fixture(autouse=True)
def _data(folder):
    rng = random.Random(0)
    with open("data.jsonl", "w") as file:
        for number in range(24):
            items = rng.choices("abcdef", k=rng.randint(2, 6))
            record = {"item": items, "price": [rng.random() for _ in items], "shop": rng.choice("xy")}
            print(json.dumps(record | {"left": "no" if number % 4 else "yes"}), file=file)


def model_of(text, name="model.toml", **options):
    Path(name).write_text(text)
    return rgm.from_config(name, threads=1, **options)


@pytest.mark.parametrize(("toml", "python"), [(ITEMS, ITEMS_TWIN), (EVENTS, EVENTS_TWIN)], ids=["items", "events"])
def test_toml_trains_exactly_as_its_python_twin(toml, python):
    ours, twin = model_of(toml), model_of(python, "twin.py")
    ours.fit()
    twin.fit()
    assert sorted(ours.parameters) == sorted(twin.parameters)
    for name in twin.parameters:
        np.testing.assert_array_equal(ours.parameters[name], twin.parameters[name], name)


def test_a_prior_starts_from_the_frequencies_of_the_labels():
    bias = model_of(EVENTS).parameters["_left.prior"]
    np.testing.assert_allclose(np.sort(np.exp(bias[0])), np.array([6.5, 18.5]) / 24.5, rtol=1e-6)


@pytest.mark.parametrize(
    ("toml", "before", "after", "message"),
    [
        (ITEMS, 'prior = "next"', 'prior = "item"', "'item' is no target of classes"),
        (ITEMS, 'prior = "next"', 'prior = "nxt"', "'nxt'.*'next'"),
        (ITEMS, 'prior = "next"', 'prior = "next"\nbias_attr = false', "bias_attr"),
        (ITEMS, 'prior = "next"', "dropout = 0.1", "dropout"),
        (ITEMS, "sampled = 3", "sampled = 0", "sampled"),
        (ITEMS, "sampled = 3", "prior = true", "prior is for the last layer that input brings"),
        (ITEMS, "sampled = 3", 'offset = "state"', "offset is for the last layer that input brings"),
        (ITEMS, "recency = 2", "recency = -1", "power"),
        (EVENTS, "prior = true", "sampled = 3", "sampled needs a prediction that is an item_softmax"),
        (EVENTS, "prior = true", "recency = 2", "recency is for a target at every step"),
        (EVENTS, 'offset = "shift"', 'offset = "bag"', "size"),
        (EVENTS, '"min", "last"', '"minimum"', "minimum"),
    ],
)
def test_misuse_is_refused_with_its_line(toml, before, after, message):
    with pytest.raises(ConfigError, match=rf"model\.toml:\d+: .*{message}"):
        model_of(toml.replace(before, after))
