"""TOML configs: the same models as Python gives, targets of each kind, and clear refusals."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from rgm import Model
from rgm.errors import ConfigError, RgmError
from rgm.layers.config.loading import load_config

NESTED = """\
[data]
format = "jsonl"
train = "data.jsonl"

[inputs.words]

[layers.embedded]
type = "embedding"
input = "words"
size = 4
param_attr = { name = "table", initial_std = 0.5 }

[layers.sentences]
type = "recurrent_group"
input = "embedded"
output = "inner"

[layers.sentences.layers.so_far]
type = "memory"
of = "context"
size = 5

[layers.sentences.layers.inner]
type = "recurrent_group"
input = "embedded"

[layers.sentences.layers.inner.layers.before]
type = "memory"
of = "state"
boot_layer = "so_far"

[layers.sentences.layers.inner.layers.state]
type = "mixed"
input = [{ type = "full_matrix_projection", input = "embedded" }, { type = "identity_projection", input = "before" }]
size = 5
act = "tanh"

[layers.sentences.layers.context]
type = "last_seq"
input = "inner"

[layers.each]
type = "pooling"
input = "sentences"
pooling_type = { type = "avg", strategy = "sum" }
levels = 1
dropout = 0.1

[targets.acts]
input = "each"

[evaluators.balance]
type = "precision_recall"
input = "acts_prediction"
label = "acts"

[training]
batch_size = 4
learning_method = { type = "adam", beta1 = 0.8 }
learning_rate = 0.02
"""
TWIN = """\
from rgm.layers import *
data = read_data("jsonl", [Field("words"), Field("acts", target=True)], train="data.jsonl")
settings(4, 0.02, learning_method=AdamOptimizer(beta1=0.8))

def sentence(words):
    so_far = memory("context", 5)
    def word(x):
        before = memory("state", 5, boot_layer=so_far)
        return mixed_layer(5, [full_matrix_projection(x), identity_projection(before)], "state", TanhActivation())
    states = recurrent_group(word, words, name="inner")
    last_seq(states, "context")
    return states

embedded = embedding_layer(data.layer("words"), 4, param_attr=ParamAttr("table", initial_std=0.5))
each = pooling_layer(recurrent_group(sentence, embedded, name="sentences"), SumPooling(), levels=1)
chances = fc_layer(dropout_layer(each, 0.1, "each_dropout"), data.size("acts"), SoftmaxActivation(), "acts_prediction")
outputs(classification_cost(chances, data.layer("acts")))
"""
FLAT = """\
data = {{ format = "jsonl", train = "data.jsonl" }}
inputs.line = {{}}
layers.embedded = {{ type = "embedding", input = "line", size = 8, param_attr.initial_std = 1 }}
targets.goal = {{ input = "embedded", {keys} }}
training = {{ batch_size = 4, learning_method = "adam", learning_rate = 0.1 }}
"""


@pytest.fixture(autouse=True)
def _data(folder):
    rng = random.Random(0)
    with open("data.jsonl", "w") as file:
        for _ in range(24):
            words = [rng.choices("abcdef", k=rng.randint(1, 3)) for _ in range(rng.randint(1, 3))]
            line = list("abcdefabcdef"[rng.randrange(6) :][:4])
            record = {"words": words, "acts": [each[0] for each in words], "line": line}
            record["some"] = [None if rng.random() < 0.3 else word.upper() for word in line]
            record["sets"] = [[word, "all"] for word in line]
            record["sizes"] = [1000 * ord(word) for word in line]
            print(json.dumps(record), file=file)


def load(text, *overrides, **flags):
    Path("model.toml").write_text(text)
    return load_config("model.toml", overrides=overrides, **flags)


def train(job, passes):
    trainer = Model(job, num_passes=passes, threads=1)
    trainer.fit()
    return trainer


def test_nested_groups_train_exactly_as_their_python_twin():
    Path("twin.py").write_text(TWIN)
    ours, twin = (train(job, 2).parameters for job in (load(NESTED), load_config("twin.py")))
    assert list(ours) == list(twin)
    for name in twin:
        np.testing.assert_array_equal(ours[name], twin[name])


@pytest.mark.parametrize(
    ("keys", "score", "low", "high"),
    [
        ('column = "line", class_weights = "balanced"', "accuracy", 1, 1),
        ('column = "line", crf = true', "accuracy", 1, 1),
        ('column = "some", optional = true', "accuracy", 1, 1),
        ('column = "line", next_step = true, vocabulary = "line", recall_at = 2', "recall@2", 1, 1),
        ('column = "sets", kind = "categories"', "f1", 1, 1),
        ('column = "sizes", kind = "numbers", cost_weight = 0.5', "mae", 1, 200),  # in the file's unit, of thousands
    ],
)
def test_each_kind_of_target_is_learnt(keys, score, low, high):
    job = load(FLAT.format(keys=keys), test_data="data.jsonl")
    assert low <= train(job, 8).evaluate()[score] <= high


def test_within_starts_a_layer_afresh_for_each_sentence():
    head = NESTED[: NESTED.index("[layers.sentences]")]
    layers = '[layers.read]\ntype = "simple_lstm"\ninput = "embedded"\nsize = 3\nwithin = {}\n'
    layers += '[layers.last]\ntype = "last_seq"\ninput = "read"\nlevels = 1\n[targets.acts]\ninput = "last"\n'
    for within, same in [(1, True), (0, False)]:
        job = load(head + layers.format(within) + "[training]\nbatch_size = 1")
        result = Model(job).machine.forward({"words": [[[1, 2], [1, 2]]]}, ["last"])
        assert np.array_equal(*result.values["last"].array) == same


def test_pretrained_vectors_and_paths_start_from_the_config():
    Path("elsewhere").mkdir()
    Path("elsewhere/vectors.txt").write_text("a 1 2 3 4\nb 5 6 7 8\n")
    Path("elsewhere/model.toml").write_text(NESTED.replace('"data.jsonl"', '"../data.jsonl"'))
    job = load_config("elsewhere/model.toml", overrides=["layers.embedded.vectors=vectors.txt"])
    assert Model(job).parameters["table"][job.encoding.names("words").index("b")].tolist() == [5, 6, 7, 8]


def test_overrides_set_add_and_remove_values():
    changes = "layers.embedded.size=7", "training.learning_method=rmsprop", "data.held_out=0.25", "layers.each.dropout="
    job = load(NESTED, *changes)
    assert job.graph.parameters["table"].width == 7 and job.settings.learning_method.name == "rmsprop"
    assert job.dev.sample_count == 6 and "each_dropout" not in job.graph.layers
    with pytest.raises(ConfigError, match=r"^--set training\.batchsize=2: .*Did you mean 'batch_size'"):
        load(NESTED, "training.batchsize=2")
    with pytest.raises(ConfigError, match="Did you mean 'embedded'"):
        load(NESTED, "layers.embeded.size=2")


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("size = 4", "sise = 4", 10, "[layers.embedded]: there is no key 'sise' here. Did you mean 'size'?"),
        ("size = 4", 'size = "4"', 10, "size must be a whole number, not '4'"),
        ("size = 4", "size = -4", 10, "size must be a whole number of at least 1"),
        ("size = 4\n", "", 7, "the key 'size' is missing"),
        ("size = 4", "size = four", 10, "not valid TOML"),
        ("initial_std", "initial_sdt", 11, "Did you mean 'initial_std'?"),
        ('"embedding"', '"embeding"', 8, "Did you mean 'embedding'?"),
        ('"words"', '"word"', 9, "Did you mean 'words'?"),
        ('"words"', '"each"', 9, "'each' is not made yet"),
        ('"tanh"', '"than"', 36, "Did you mean 'tanh'?"),
        ('"context"', '"contxt"', 18, "has no layer of that name"),
        ("[training]", "[traning]", 57, "Did you mean 'training'?"),
        ("[inputs.words]", "[inputs.words]\nlower = 1", 6, "lower must be true or false"),
        ('input = "each"', "", 49, "nothing predicts this target"),
        ("0.02", "-1", 60, "learning_rate must be a number of 0 or more"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, line, message):
    with pytest.raises(ConfigError) as caught:
        load(NESTED.replace(old, new, 1))
    assert str(caught.value).startswith(f"model.toml:{line}: ") and message in str(caught.value)


def test_a_damaged_file_loads_or_is_refused_in_words():
    values = (
        '0 -1 2.5 nan true "" "words" "each" "memory" "print" "concat" [] [1] ["words"] [[]] {} {type=1} 2020-01-01'
    )
    keys = sorted(
        {*re.findall(r"(?m)^\w+", NESTED), "within", "vectors", "static", "reverse", "crf", "outputs", "kind"}
    )
    rng, refused = random.Random(5), 0
    for _ in range(300):
        lines = NESTED.splitlines()
        at, value = rng.randrange(len(lines)), rng.choice(values.split())
        lines[at] = rng.choice(
            [
                "",
                re.sub("=.*", f"= {value}", lines[at]),
                re.sub(r"= [^=]*?( })$", rf"= {value}\1", lines[at]),
                f"{lines[at]}\n{rng.choice(keys)} = {value}",
                lines[at][: rng.randrange(20)],
            ]
        )
        try:
            load("\n".join(lines))
        except (RgmError, OSError):
            refused += 1
    assert 100 < refused < 300


def test_a_prediction_and_a_cost_of_ones_own():
    head = FLAT.replace("targets.goal", "# ").format(keys="")
    head += 'layers.guess = { type = "fc", input = "embedded", size = "goal", act = "softmax" }\n'
    given = load(head + 'targets.goal = { column = "line", prediction = "guess" }')
    own = load(
        head + 'targets.goal.column = "line"\nlayers.loss = { type = "cross_entropy", input = "guess", label = "goal" }'
    )
    assert given.graph.outputs == own.graph.outputs == ("guess",)
    np.testing.assert_array_equal(*(train(job, 1).parameters["_guess.w0"] for job in (given, own)))


def test_the_examples_load():
    root = Path(__file__).parents[3]
    numbers = ",".join(f"c{number}" for number in range(1, 13))
    rows = [f"dialogue,turn,dialogue_id,utterance_index,utterance_id,frame,speaker,text,act,{numbers}"]
    rows += [f"{n},1,{n},1,{n},1,A,hello there,ask" + f",{n}.5" * 12 for n in range(4)]
    Path("dialogues.csv").write_text("\n".join(rows))
    Path("words.conllu").write_text("1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n\n" * 4)
    Path("reviews.jsonl").write_text('{"id": 1, "text": [["so", "so"]], "label": "neg"}\n' * 4)
    files = {
        "tagger": "words.conllu",
        "dialogue": "dialogues.csv",
        "reviews": "reviews.jsonl",
        "vowels": "dialogues.csv",
    }
    for name, file in files.items():
        assert load_config(root / f"data/examples/{name}.toml", train_data=file).graph.costs
