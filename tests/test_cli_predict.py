"""`rgm predict`, and `rgm test` with no config."""

import json
import math
import os

import pytest

CONFIG = """
from rgm.layers import *

data = read_data(Format("jsonl", id="id"), [Field("text", split=("words",), rare_dropout=0.0), {field}], train="train.jsonl")
settings(batch_size=4, learning_rate=0.05, learning_method="adam", num_passes=60)
words = embedding_layer(name="vectors", input=data.layer("text"), size=8)
whole = pooling_layer(input=words, pooling_type=SumPooling())
target = data.layer("{name}")
outputs({cost})
"""
TARGETS = {
    "mood": ("", "classification_cost(fc_layer(whole, target.size, act=SoftmaxActivation()), target)"),
    "tags": ("", "classification_cost(fc_layer(words, target.size, act=SoftmaxActivation()), target)"),
    "price": ("kind='numbers'", "regression_cost(fused_linear(whole, 1), target)"),
    "topics": (
        "kind='categories'",
        "multi_binary_label_cross_entropy(fc_layer(whole, target.size, act=SigmoidActivation()), target)",
    ),
}
GLAD = "çok iyi\x9b[b]"
SAMPLES = [
    {"id": "d", "text": "fine tea", "mood": GLAD, "tags": ["A", "N"], "price": 1200, "topics": ["drink"]},
    {"id": "c", "text": "stale bun", "mood": "sad", "tags": ["A", "N"], "price": 1100, "topics": ["food"]},
    {
        "id": "b",
        "text": "fine bun tea",
        "mood": GLAD,
        "tags": ["A", "N", "N"],
        "price": 1500,
        "topics": ["drink", "food"],
    },
    {"id": "a", "text": "stale", "mood": "sad", "tags": ["A"], "price": 1000, "topics": []},
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parsed(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


UNLABELLED = lines({"id": each["id"], "text": each["text"]} for each in SAMPLES)


@pytest.fixture
def learn(cli, folder):
    def train(name):
        options, cost = TARGETS[name]
        (folder / "train.jsonl").write_text(lines(SAMPLES))
        (folder / "config.py").write_text(
            CONFIG.format(field=f"Field('{name}', target=True, {options})", name=name, cost=cost)
        )
        cli("train", "--config=config.py", "--save_dir=model", "--saving_period=100")
        os.remove("config.py")
        return lambda *flags, input=UNLABELLED, **more: cli(
            "predict", "--init_model_path=model", *flags, input=input, **more
        )

    return train


def test_labels_and_probabilities_agree_with_the_test(cli, learn):
    result = learn("mood")()
    records = parsed(result)
    assert [(each["id"], each["mood"]) for each in records] == [(each["id"], each["mood"]) for each in SAMPLES]
    assert "çok iyi\\u009b[b]" in result.stdout
    for each in records:
        assert next(iter(each["mood_probabilities"])) == each["mood"]
        assert sum(each["mood_probabilities"].values()) == pytest.approx(1, abs=1e-5)
    scores = json.loads(cli("test", "--init_model_path=model", "--test_data=train.jsonl", "--json").stdout)
    cost = -sum(math.log(each["mood_probabilities"][each["mood"]]) for each in records) / len(records)
    assert scores["cost"] == pytest.approx(cost, abs=1e-5) and scores["evaluators"]["accuracy"] == 1


def test_a_file_a_pipe_and_any_batch_size_give_the_same(learn):
    predict = learn("tags")
    expected = [each["tags"] for each in SAMPLES]
    for flags in ([], ["--input=train.jsonl"], ["--input", "-", "--batch_size=3"], ["--top=1"]):
        records = parsed(predict(*flags))
        assert [each["tags"] for each in records] == expected
    assert [[list(word) for word in each["tags_probabilities"]] for each in records][0] == [["A"], ["N"]]
    assert parsed(predict(input='{"id": 1, "text": ""}\n')) == [{"id": 1, "tags": [], "tags_probabilities": []}]


def test_numbers_are_unscaled(learn):
    prices = [each["price"] for each in parsed(learn("price")())]
    assert prices == pytest.approx([each["price"] for each in SAMPLES], abs=40)


def test_several_labels_at_once(learn):
    assert [sorted(each["topics"]) for each in parsed(learn("topics")())] == [each["topics"] for each in SAMPLES]


def test_layers_and_printing(learn):
    predict = learn("mood")
    result = predict("--layer=vectors", "--layer=text", "--print=text")
    first, _, third, _ = (each["layers"] for each in parsed(result))
    assert first["text"] == ["fine", "tea"] and "[fine bun tea]" in result.stderr
    assert first["vectors"] == third["vectors"][::2] and len(first["vectors"][0]) == 8
    assert "gradient of vectors" in predict("--print_grad=vectors", "--input=train.jsonl").stderr
    assert "mood" in predict("--print_grad=vectors", fails=True).stderr
    assert "Did you mean 'vectors'?" in predict("--layer=vector", fails=True).stderr
    assert "line 2" in predict(input='{"id": 1, "text": "tea"}\n{"id": 2, "text": \n', fails=True).stderr
    assert "absent.jsonl" in predict("--input=absent.jsonl", fails=True).stderr


@pytest.fixture
def lamp(cli, nested_rnn):
    cli("train", "--config=config.py", "--config_args=quiet=1", "--num_passes=2", "--save_dir=model")


def test_a_providers_model_reads_ids(cli, lamp, folder):
    samples = [{"word": [[0, 2], [], [6, 1, 4]], "label": 1}, {"word": [[0, 3]], "label": 0, "id": "second"}]
    (folder / "same.txt").write_text("lit: lamp on. . the door opens.\ndark: lamp off.\n")
    (folder / "ids.jsonl").write_text(lines(samples))
    scores = [
        json.loads(cli("test", "--init_model_path=model", "--json", *flags).stdout)
        for flags in (["--test_data=ids.jsonl"], ["--config=config.py", "--test_data=same.txt"])
    ]
    assert scores[0] == scores[1]
    unlabelled = lines({key: value for key, value in each.items() if key != "label"} for each in samples)
    first, second = parsed(cli("predict", "--init_model_path=model", input=unlabelled))
    assert (first["id"], second["id"]) == (0, "second")
    likelihood = first["label_probabilities"]["1"] * second["label_probabilities"]["0"]
    assert -math.log(likelihood) / 2 == pytest.approx(scores[0]["cost"], rel=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"word": [[0, 10]]}', "field 'word'[0][1] is 10; expected an id from 0 to 9"),
        ('{"word": 5}', "field 'word' is 5; expected a list of lists"),
        ('{"words": [[1]]}', "there is no field 'word'"),
        ("[1]", ""),
        ("{", ""),
    ],
)
def test_bad_ids_are_placed(cli, lamp, folder, line, message):
    (folder / "in.jsonl").write_text(f'{{"word": [[0]]}}\n\n{line}\n')
    shown = cli("predict", "--init_model_path=model", "--input=in.jsonl", fails=True).stderr
    assert "in.jsonl, line 3" in shown and message in shown
