"""What a notebook needs of a model: pickles, copies, a summary, a history, callbacks and progress."""

import copy
import pickle
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import rgm
from rgm.metrics import progress

TEXTS = ["the tea was fine", "bad tea"]


@pytest.fixture
def model(folder):
    rows = "".join(f"tea {n} was {mood},{mood}\n" for n in range(30) for mood in ("fine", "bad"))
    Path("moods.csv").write_text("text,label\n" + rows)
    return rgm.from_config(rgm.init("moods.csv"), threads=1, seed=7)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_duplicate_predicts_alike_and_has_its_own_parameters(model, duplicate):
    for original in (model.quantized(), model):
        other, wanted = duplicate(original), original.predict(TEXTS)
        assert other.predict(TEXTS) == wanted and other.machine.threads == 1
    other.fit("moods.csv", num_passes=1)
    assert other.predict(TEXTS) != wanted == model.predict(TEXTS)


def test_a_pickle_holds_no_data_and_only_plain_types(model):
    Path("moods.csv").unlink()
    assert pickle.loads(pickle.dumps(model)).job.train is None
    assert pickle.dumps(model, 0).count(b"crgm.") == 1  # the class itself, so that no other has to keep its name


def test_the_summary(model):
    assert repr(model).splitlines()[1:3] == [
        f"  reads       text ({model.job.graph.inputs['text'].size} values, nested 1 deep)",
        "  predicts    label (2 values)",
    ]


def test_a_callback_stops_a_run_that_can_be_resumed(model):
    seen = []

    def callback(history):
        seen.append([(each.pass_number, each.data) for each in history])
        return len(seen) == 2

    history = model.fit(num_passes=5, callback=callback, save_dir="run", saving_period=9, monitor="cost")
    assert seen == [[(0, "train"), (0, "dev")], [(0, "train"), (0, "dev"), (1, "train"), (1, "dev")]]
    frame = history.to_frame()
    assert frame.cost.tolist() == [each.cost for each in history] and frame["pass"].tolist() == [0, 0, 1, 1]
    assert frame.auroc.isna().tolist() == [True, False] * 2
    resumed = model.fit(num_passes=5, save_dir="run", resume=True, monitor="cost")
    assert resumed[0].pass_number == 2


def test_progress_shows_in_a_terminal_or_when_asked(model, capsys, monkeypatch):
    def printed(**options):
        model.fit(num_passes=1, **options)
        return "".join(capsys.readouterr())

    assert not printed() and "Pass=0" in printed(progress=True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "pass 1/1  train" in printed() and not printed(progress=False)


def test_a_notebook_gets_a_bar_that_never_leaves_its_line(model, capsys, monkeypatch):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", -1)
    model.fit(num_passes=1)
    printed = capsys.readouterr().out
    assert " left" in printed and "\x1b[1A" not in printed
    assert not [line for line in printed.split("\n") if " left" in line.rpartition("\r")[2]]


def test_a_real_kernel_reads_a_table_shows_progress_and_draws(model):
    sources = [
        "import rgm; model = rgm.from_config('moods.toml', threads=1); history = model.fit(num_passes=1)",
        "explanation = model.explain(['bad tea']); explanation",
        "explanation.plot()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    fitting, *drawing = (cell.outputs for cell in NotebookClient(notebook).execute().cells)
    assert "pass 1/1  train" in "".join(each.text for each in fitting)
    assert all("image/png" in outputs[-1].data for outputs in drawing)
