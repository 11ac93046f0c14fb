"""`rgm predict`, and `rgm test` with no config."""

import json
import math
import os

import pytest

CONFIG = """
from rgm.layers import *

text = Field("text", split=("words",), rare_dropout=0.0)
data = read_data(Format("jsonl", id="id"), [text, {field}], train="train.jsonl")
settings(batch_size=4, learning_rate=0.05, learning_method="adam", num_passes=60)
words = embedding_layer(name="vectors", input=data.layer("text"), size=8)
whole = pooling_layer(input=words, pooling_type=SumPooling())
target = data.layer("{name}")
{model}
"""
DECODER = """
def chances(before, summary):
    seen = [before, summary, memory("state", 16)]
    state = fc_layer(seen, 16, name="state", param_attr=named("a", "b", "c"), bias_attr=False)
    return fc_layer(state, target.size, act=SoftmaxActivation(), param_attr=named("d"), bias_attr=False)

def named(*names):
    return [ParamAttr(name) for name in names]

taught = embedding_layer(data.layer("before"), 8, param_attr=ParamAttr("table"))
cost = classification_cost(recurrent_group(chances, [taught, StaticInput(whole)]), target)
inputs = [GeneratedInput(target.size, "table", 8), StaticInput(whole)]
marks = data.start_id("tags"), data.end_id("tags")
outputs(cost, beam_search(chances, inputs, *marks, beam_size=BEAM, max_length=6))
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
        "price": 1300,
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
    def train(name, field=None, model=None):
        options, cost = TARGETS[name]
        field, model = field or f"Field('{name}', target=True, {options})", model or f"outputs({cost})"
        (folder / "train.jsonl").write_text(lines(SAMPLES))
        (folder / "config.py").write_text(CONFIG.format(field=field, name=name, model=model))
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
    assert [list(word) for word in records[0]["tags_probabilities"]] == [["A"], ["N"]]
    assert parsed(predict(input='{"id": 1, "text": ""}\n')) == [{"id": 1, "tags": [], "tags_probabilities": []}]


def test_numbers_are_unscaled(learn):
    prices = [each["price"] for each in parsed(learn("price")())]
    assert prices == pytest.approx([each["price"] for each in SAMPLES], abs=20)


def test_several_labels_at_once(learn):
    assert [sorted(each["topics"]) for each in parsed(learn("topics")())] == [each["topics"] for each in SAMPLES]


def test_each_of_two_numbers_has_its_own_scale(learn):
    fields = "Field('price', 'numbers', target=True), Field('raw', 'numbers', ('price',), target=True, scale='log')"
    model = "outputs([regression_cost(fused_linear(whole, 1), data.layer(name)) for name in ('price', 'raw')])"
    for record, sample in zip(parsed(learn("price", fields, model)()), SAMPLES, strict=True):
        assert [record["price"], record["raw"]] == pytest.approx([sample["price"]] * 2, abs=30)


@pytest.mark.parametrize("beam", [1, 3])
def test_generated_sequences_are_words(learn, beam):
    fields = """Field("tags", target=True, marks="end"),
        Field("before", column=("tags",), target=True, marks="start", vocabulary="tags")"""
    records = parsed(learn("tags", fields, DECODER.replace("BEAM", str(beam)))())
    assert [each["tags"] for each in records] == [each["tags"] for each in SAMPLES]
    for each in records if beam > 1 else ():
        assert len(each["tags_candidates"]) == beam and each["tags_candidates"][0] == each["tags"]
        assert each["tags_scores"] == sorted(each["tags_scores"], reverse=True) and -0.1 < each["tags_scores"][0] < 0


def test_a_ctc_path_has_no_repeats_or_blanks(learn):
    model = "outputs(ctc_layer(fc_layer(words, target.size + 1, act=SoftmaxActivation()), target))"
    predict = learn("topics", "Field('topics', target=True)", model)
    texts = lines({"id": 0, "text": text} for text in ["bun bun stale bun", "bun", "", "stale"])
    assert [each["topics"] for each in parsed(predict(input=texts))] == [["food", "food"], ["food"], [], []]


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
