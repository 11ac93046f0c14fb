import json
import re
import sys

import numpy as np
import pytest
import scored_tasks
from sklearn import metrics
from sklearn.calibration import calibration_curve

import rgm
from rgm.runtime.resources import format_size

CONFIG = """
from rgm.layers import *

fields = [Field("text"), Field("reply"), Field("mood", target=True)]
data = read_data("jsonl", fields, train="notes.jsonl", test="notes.jsonl")
settings(batch_size=3, num_passes=2)
words = embedding_layer(data.layer("text"), 4, name="words")


def sentence(words):
    return last_seq(recurrent_layer(words, name="inner"))


def attend(sentences, word):
    return fc_layer([sentences, expand_layer(word, sentences)], 1, SequenceSoftmaxActivation())


sentences = recurrent_layer(recurrent_group(sentence, words, name="sentences"), name="outer")
fc_layer(words, 1, SequenceSoftmaxActivation(), name="weights")
reply = embedding_layer(data.layer("reply"), 4)
alignment = recurrent_group(attend, [StaticInput(sentences, is_seq=True), reply])
addto_layer(alignment, name="alignment")
outputs(classification_cost(fc_layer(last_seq(sentences), 2, SoftmaxActivation(), name="scores"), data.layer("mood")))
"""
NOTES = [
    {"text": [["soup", "$x^$", "cold"]], "reply": ["so"], "mood": "sad"},
    {"text": [["soup"], [], ["$x^$", "\x1b[2J"]], "reply": ["so", "nice"], "mood": "glad"},
    {"text": [["warm", "soup"], ["again"]], "reply": [], "mood": "glad"},
]


@pytest.fixture
def notes(folder):
    (folder / "config.py").write_text(CONFIG)
    (folder / "notes.jsonl").write_text("".join(json.dumps(note) + "\n" for note in NOTES))
    return folder


@pytest.fixture
def trained(notes, cli):
    cli("train", "--config=config.py", "--save_dir=model")


@pytest.fixture
def drawn(cli, monkeypatch):
    """Run `rgm plot`, and return the figure that it saved."""
    figure = pytest.importorskip("matplotlib.figure").Figure
    saved, save = [], figure.savefig
    monkeypatch.setattr(figure, "savefig", lambda self, *args, **keys: (saved.append(self), save(self, *args, **keys)))
    return lambda *arguments: cli("plot", *arguments) and saved[-1]


def squeezed(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_inspect_counts_parameters_and_data(notes, cli):
    lines = squeezed(cli("inspect", "--config=config.py"))
    assert "inner@sentences * x * x 4 20 4x4 + 1x4" in lines and "scores output 2 10 4x2 + 1x2" in lines
    counts = [int(found[1]) for line in lines if (found := re.search(r" (\d+) \d+x\d+", line))]
    assert any(line.startswith(f"{sum(counts)} parameters") for line in lines)
    assert any(line.startswith("text 1/2.0/3 > 0/1.5/3 (1 empty) 6 of ") and "soup (33%)" in line for line in lines)
    assert not any("#" in line or "\x1b" in line for line in lines)


def test_inspect_shows_the_frames_that_the_passes_leave(trained, cli):
    flags = "inspect", "--init_model_path=model", "--test_data=notes.jsonl", "--show=frames"
    lines = squeezed(cli(*flags))
    assert "group 'inner': 6 sequences, 9 steps, 3 frames" in lines
    start = lines.index("group 'outer': 3 samples, 6 steps, 3 frames")
    assert lines[start + 1 : start + 5] == [
        "lengths: 1 3 2",
        "frame 1: samples 2 3 1",
        "frame 2: samples 2 3",
        "frame 3: sample 2",
    ]
    unmoved = squeezed(cli(*flags, "--without_pass=flatten", "--without_pass=hoist"))
    assert "group 'inner': 6 sequences, 9 steps, 6 frames" in unmoved


def test_inspect_lists_passes_and_instructions(notes, cli):
    flags = "inspect", "--config=config.py", "--show=passes", "--show=program"
    fused, plain = cli(*flags).stdout, cli(*flags, "--without_pass=fuse").stdout
    for text in ("After fuse", "SoftmaxCrossEntropy", "softmax_cross_entropy_backward"):
        assert text in fused and text not in plain
    assert "Did you mean 'fuse'" in cli(*flags, "--without_pass=fused", fails=True).stderr


def test_inspect_predicts_the_memory_of_a_batch(notes, cli):
    shown = cli("inspect", "--config=config.py", "--show=memory", "--memory_budget=1MB", "--trainer_count=1").stdout
    model = rgm.from_config("config.py", threads=1)
    model.machine.backward(model.encode(NOTES))
    assert f"At most {format_size(model.machine.peak_memory)} at once, of a budget of 1024KB." in shown


def test_curves_hold_the_recorded_metrics(trained, drawn, folder):
    recorded = [json.loads(line) for line in (folder / "model" / "metrics.jsonl").read_text().splitlines()]
    (axes,) = drawn("model", "--metric=cost").axes
    assert [list(line.get_ydata()) for line in axes.lines] == [
        [each[data]["cost"] for each in recorded] for data in ("train", "test")
    ]
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_layers_are_drawn_beside_their_own_tokens(trained, drawn, cli):
    def layer(name):
        return drawn("model", "--layer", name, "--input=notes.jsonl", "--sample=2").axes[0]

    def texts(labels):
        return [label.get_text() for label in labels]

    record = cli("predict", "--init_model_path=model", "--input=notes.jsonl", "--layer=alignment").stdout.splitlines()[
        1
    ]
    assert texts(layer("words").get_yticklabels()) == texts(layer("weights").texts) == ["soup", "$x^$", "\\x1b[2J"]
    assert sorted(texts(layer("scores").get_xticklabels())) == ["glad", "sad"]
    axes = layer("alignment")
    assert texts(axes.get_yticklabels()) == ["so", "nice"]
    assert texts(axes.get_xticklabels()) == ["soup", "", "$x^$ \\x1b[2J"]
    wanted = np.array(json.loads(record)["layers"]["alignment"])[..., 0]
    np.testing.assert_allclose(axes.images[0].get_array(), wanted, atol=1e-6)


def test_square_attention_keeps_its_axes(trained, drawn, folder):
    (folder / "square.jsonl").write_text(json.dumps({"text": [["warm"], ["soup"]], "reply": ["so", "nice"]}))
    axes = drawn("model", "--layer=alignment", "--input=square.jsonl").axes[0]
    assert [label.get_text() for label in (*axes.get_xticklabels(), *axes.get_yticklabels())] == [
        "warm",
        "soup",
        "so",
        "nice",
    ]


def test_scores_are_drawn_as_scikit_learn_finds_them(folder, drawn):
    model, _, test = scored_tasks.trained("two")
    model.save("model")
    roc, precision, calibration, confusion = drawn("model", "--test_data=test.jsonl").axes
    records, true = model.predict(test), [each["y"] for each in test]
    is_yes, chances = np.equal(true, "yes"), [each["y_probabilities"]["yes"] for each in records]
    np.testing.assert_allclose(roc.lines[0].get_data(), metrics.roc_curve(is_yes, chances, drop_intermediate=False)[:2])
    curve = np.array(metrics.precision_recall_curve(is_yes, chances)[1::-1])
    np.testing.assert_allclose(np.array(precision.lines[0].get_data())[:, :0:-1], curve[:, :-1])
    bins = calibration_curve(is_yes, chances, n_bins=5, strategy="quantile")
    np.testing.assert_allclose(calibration.lines[0].get_data(), bins[::-1], rtol=1e-6)
    counts = metrics.confusion_matrix(true, [each["y"] for each in records])
    assert [int(each.get_text()) for each in confusion.texts] == counts.ravel().tolist()
    assert (folder / "scores.png").exists()


@pytest.mark.parametrize(("task", "panels"), [("several", 4), ("next_item", 2), ("crf", 1)])
def test_a_target_gets_the_panels_that_it_allows(folder, drawn, task, panels):
    model, *_ = scored_tasks.trained(task)
    model.save("model")
    figure = drawn("model", "--test_data=test.jsonl", "--target=y")
    assert len(figure.axes) == panels
    steps = model.test("test.jsonl")[0].targets["y"].steps
    assert sum(int(each.get_text()) for each in figure.axes[-1].texts) == steps


def test_numbers_have_no_confusion_matrix(folder):
    with pytest.raises(rgm.ConfigError, match="a target that is one class"):
        scored_tasks.trained("number")[0].plot_scores("test.jsonl")


def test_curves_show_the_main_score_beside_its_baseline(cli, drawn):
    scored_tasks.write_task("next_item")
    cli("train", "--config=config.toml", "--dev_data=test.jsonl", "--save_dir=model")
    panels = {axes.get_title(): axes for axes in drawn("model").axes}
    assert [each.get_text() for each in panels["ndcg@10"].get_legend().texts] == ["dev", "dev baseline"]
    assert "last_mrr" not in panels and drawn("model", "--metric=last_mrr").axes


MISTAKES = [
    ("model --target mood", "add --test_data"),
    ("model --test_data notes.jsonl --target mod", "Did you mean 'mood'"),
    ("model --test_data notes.jsonl --layer words", "another picture"),
    ("model --test_data notes.jsonl --metric cost", "no --metric"),
    ("model --metric acuracy", "Did you mean 'accuracy'"),
    ("notes.jsonl", "holds no finished pass"),
    ("config.py", "config.py, line 2: this is not the record of a pass"),
    ("model --output curves.doc", "must end in .png, .svg or .pdf"),
    ("model --sample 2", "add --layer"),
    ("model --layer words", "--input FILE"),
    ("model --layer text --input notes.jsonl", "only numbers can be drawn"),
    ("model --layer words --input notes.jsonl --sample 4", "the data has 3"),
    ("model --layer alignment --input notes.jsonl --sample 3", "line 3: 'alignment' has no rows"),
]


def test_plot_explains_mistakes_and_writes_nothing(trained, drawn, cli, folder):
    for flags, message in MISTAKES:
        assert message in cli("plot", *flags.split(), fails=True).stderr
    assert not list(folder.glob("*.png"))


def test_plot_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in cli("plot", "model", fails=True).stderr


GENERATOR = """
from rgm.layers import *

data = read_data("jsonl", [Field("text"), Field("reply", marks="both", target=True)], train="notes.jsonl")
size = data.size("reply")
summary = last_seq(recurrent_layer(embedding_layer(data.layer("text"), 4), name="encoder"))
inputs = [StaticInput(summary), GeneratedInput(size, "vectors", 4)]
start, end = data.start_id("reply"), data.end_id("reply")
outputs(beam_search(lambda *both: fc_layer(both, size, SoftmaxActivation()), inputs, start, end, 2, 3, "replies"))
"""


def test_printed_ids_are_words_even_when_generated(notes, cli):
    (notes / "config.py").write_text(GENERATOR)
    flags = "--config=config.py", "--input=notes.jsonl", "--print=text", "--print=replies"
    text, replies = cli("predict", *flags).stderr.split("replies: ")
    assert "[[warm soup]\n     [again]]" in text
    assert not re.search(r"\[\d", replies) and re.search("so|nice", replies)


def test_inspect_follows_a_search(notes, cli):
    (notes / "config.py").write_text(GENERATOR)
    shown = cli("inspect", "--config=config.py", "--show=all").stdout
    assert "group 'encoder'" in shown
    assert "Softmax" not in (parts := shown.split("After vectorise (each step of search 'replies')"))[0]
    assert "Softmax" in parts[1] and "Forward (each step of search 'replies')" in parts[1]
