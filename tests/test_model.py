import json
import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rgm
from rgm import layers as L

TYPES = {"frames": rgm.InputType("dense", 3, depth=1), "label": rgm.InputType("ids", 2)}
RANDOM = np.random.default_rng(0)
FRAMES = [RANDOM.standard_normal((length, 3)) for length in RANDOM.integers(1, 6, 150)]
DATA = {"frames": FRAMES, "label": np.array([each[-1, 0] > 0 for each in FRAMES], int)}


def classifier():
    L.settings(batch_size=16, learning_rate=0.05, learning_method="adam", num_passes=5)
    state = L.simple_lstm(L.data_layer("frames", 3), 6, name="state")
    return L.classification_cost(L.fc_layer(L.last_seq(state), 2, L.SoftmaxActivation()), L.data_layer("label", 2))


def chances(records):
    return np.array([record["label_probabilities"]["1"] for record in records])


@pytest.fixture(scope="module")
def model():
    built = rgm.build(classifier, TYPES, threads=2)
    built.fit(DATA)
    return built


def test_importing_rgm_loads_no_numpy():
    subprocess.run([sys.executable, "-c", "import sys, rgm; assert 'numpy' not in sys.modules"], check=True)
    assert all(hasattr(rgm, name) for name in rgm.__all__)


def test_predictions_agree_with_the_scores_in_every_form_of_data(model):
    records, scores = model.predict(DATA), model.evaluate(DATA)
    assert [record["id"] for record in records] == list(range(150))
    assert scores["accuracy"] == np.mean([record["label"] for record in records] == DATA["label"]) > 0.9
    assert scores["cost"] == pytest.approx(-np.log(np.abs(1 - DATA["label"] - chances(records))).mean(), rel=1e-4)
    one_by_one = [model.predict([{"frames": each.tolist()}])[0] for each in FRAMES[60:70]]
    np.testing.assert_allclose(chances(one_by_one), chances(records[60:70]), atol=1e-6)
    assert model.predict({"frames": []}) == model.predict([]) == []


def test_a_saved_model_predicts_the_same_from_python_and_from_the_command(model, cli, folder):
    model.save("saved")
    line = json.dumps({"frames": FRAMES[0].tolist()})
    written = json.loads(cli("predict", "--init_model_path=saved", input=line).stdout)
    assert [written] == rgm.load("saved").predict({"frames": FRAMES[:1]}) == model.predict({"frames": FRAMES[:1]})


def test_a_config_trains_as_the_command_does(nested_rnn, cli):
    cli("train", "--config=config.py", "--num_passes=2", "--save_dir=out", "--trainer_count=1")
    model = rgm.from_config("config.py", threads=1)
    model.fit(num_passes=2)
    assert model.evaluate() == rgm.from_config("config.py", init_model_path="out", threads=1).evaluate()


def test_two_models_share_nothing(model):
    before = model.predict(DATA)
    other = rgm.build(classifier, TYPES, threads=2)
    assert list(other.parameters) == list(model.parameters) and other.predict(DATA) != before
    other.fit(DATA)
    assert other.predict(DATA) == before
    other.fit(DATA, num_passes=1)
    assert other.predict(DATA) != before == model.predict(DATA)


def test_a_model_takes_other_parameters_or_another_machine(model):
    fresh, wanted = rgm.build(classifier, TYPES), chances(model.predict(DATA))
    untrained = fresh.machine
    fresh.parameters = model.parameters
    np.testing.assert_allclose(chances(fresh.predict(DATA)), wanted, atol=1e-6)
    fresh.machine = untrained
    assert fresh.parameters is untrained.parameters
    assert chances(fresh.predict(DATA)).tolist() == chances(rgm.build(classifier, TYPES).predict(DATA)).tolist()
    with pytest.raises(rgm.ConfigError, match="another model"):
        fresh.parameters = rgm.machine.Parameters({})


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_predict_rightly(model):
    parts = [{"frames": FRAMES[start : start + 5]} for start in range(40)]
    wanted = list(map(model.predict, parts))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict, parts)) == wanted
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(model.predict(parts[0]) != wanted[0]))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_memory_budget_is_kept_and_changes_no_prediction(model, folder):
    model.save("saved")
    small, long = rgm.load("saved", threads=1, memory_budget="64KB"), {"frames": [np.concatenate(FRAMES * 5)]}
    np.testing.assert_allclose(chances(small.predict(long)), chances(model.predict(long)), atol=1e-6)
    assert 0 < small.machine.peak_memory <= 64 * 1024 < model.machine.peak_memory


def test_a_stream_gives_the_states_of_the_whole(model):
    whole = np.concatenate(FRAMES[:4])
    stream = model.stream("state")
    for _ in range(2):
        parts = [stream.feed({"frames": [each]})[0] for each in FRAMES[:4]]
        (wanted,) = model.predict({"frames": [whole]}, "state")
        states = [row for part in parts for row in part["layers"]["state"]]
        np.testing.assert_allclose(states, wanted["layers"]["state"], atol=1e-6)
        np.testing.assert_allclose(chances(parts[-1:]), chances([wanted]), atol=1e-6)
        stream.reset()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda model: model.fit(DATA, epochs=3), "fit has no setting 'epochs'"),
        (lambda model: model.fit(), "there is no training data"),
        (lambda model: model.evaluate({"frames": FRAMES}), "no field 'label'"),
        (lambda model: model.evaluate({**DATA, "label": [0]}), "has 150 samples, but 'label' has 1"),
        (lambda model: model.predict({"frames": [*FRAMES, [[1, 2]]]}), r"sample 151: field 'frames'\[0\] is \[1, 2\]"),
        (lambda model: model.predict({"frames": 5}), "needs an item for each sample"),
        (lambda model: model.predict(FRAMES), "sample 1: expected a dict with 'frames'"),
        (lambda model: model.predict(None), "data is a dict of fields"),
        (lambda model: model.predict("data.csv"), "has no readers"),
        (lambda model: model.predict(DATA, "stat"), "Did you mean 'state'"),
        (lambda model: model.predict(DATA, top=0), "top must be a whole number above 0"),
        (lambda model: model.predict(DATA, resume=True), "predict has no setting 'resume'"),
        (lambda model: model.evaluate(DATA, test_pass=0), "evaluate has no setting 'test_pass'"),
        (lambda model: model.predict(DATA, print_layers="state", print_format="frame"), "Did you mean 'frames'"),
        (lambda model: model.inspect("layer"), "Did you mean 'layers'"),
        (lambda model: model.export("out", "tflite"), "no format 'tflite'"),
        (lambda _: rgm.build(classifier), "has neither"),
        (lambda _: rgm.build(classifier, {**TYPES, "label": 2}), "'label' must be an InputType"),
    ],
)
def test_mistakes_are_explained(model, call, message):
    with pytest.raises(rgm.RgmError, match=message):
        call(model)


@pytest.fixture
def visits(cli, folder):
    """The tutorial's files, a config that Python drafted, and a short run of the command."""
    cli("example", "tutorial", "--folder", ".")
    draft = rgm.init("visits.csv", "clinic", next_step=True)
    cli("train", "--config", draft.path, "--save_dir=run", "--num_passes=2", "--trainer_count=1")
    return draft


def test_top_k_and_batches_are_those_of_the_command(visits, cli):
    written = cli("predict", "--init_model_path=run", "--input=test.csv", "--top=2", "--batch_size=5").stdout
    batches = list(rgm.load("run").predict_batches("test.csv", top=2, batch_size=5))
    assert [record for batch in batches for record in batch] == list(map(json.loads, written.splitlines()))
    assert len(batches[0]) == 5
    (key,) = (key for key in batches[0][0] if key.endswith("_probabilities"))
    assert {len(step) for step in batches[0][0][key]} == {2}


@pytest.mark.parametrize("format", ["people", "frames"])
def test_layers_print_as_they_do_from_the_command(visits, cli, capsys, format):
    model = rgm.load("run")
    (layer,) = model.job.graph.outputs
    flags = ["--print", layer, "--print_grad", layer, "--print_format", format]
    wanted = cli("predict", "--init_model_path=run", "--input=test.csv", *flags).stderr
    model.predict("test.csv")
    assert capsys.readouterr().out == ""
    model.predict("test.csv", print_layers=layer, print_gradients=[layer], print_format=format)
    assert capsys.readouterr().out == wanted != ""


def test_python_resumes_a_run_of_the_command(visits, cli, folder):
    shutil.copytree("run", "copy")
    cli("train", "--config", visits.path, "--save_dir=copy", "--resume", "--num_passes=3")
    reports = rgm.from_config(visits).fit(save_dir="run", resume=True, num_passes=3)
    assert {report.pass_number for report in reports} == {2}
    ours, theirs = ((folder / run / "pass-00002/model.safetensors").read_bytes() for run in ("run", "copy"))
    assert ours == theirs


def test_python_inspects_exports_and_plots(visits, cli, capsys, folder):
    model = rgm.from_config(visits, threads=1)
    model.inspect(["layers", "program"])
    shown = cli("inspect", "--config", visits.path, "--show=layers", "--show=program").stdout
    assert capsys.readouterr().out == shown
    model.export("legacy")
    assert {file.name for file in (folder / "legacy").iterdir()} == {"done", *model.parameters}
    model.plot(model.job.graph.outputs[0], "test.csv", output="layer.png")
    rgm.plot_curves("run", "cost", "curves.svg")
    assert (folder / "layer.png").read_bytes().startswith(b"\x89PNG") and "<svg" in (folder / "curves.svg").read_text()


def test_one_machine_serves_every_call(monkeypatch):
    made, make = [], rgm.RecurrentGradientMachine.__init__
    monkeypatch.setattr(rgm.RecurrentGradientMachine, "__init__", lambda *a, **k: made.append(make(*a, **k)))
    model = rgm.build(classifier, TYPES)
    model.fit(DATA, DATA, num_passes=1, truncate=2)
    model.evaluate(DATA), model.predict(DATA), model.stream().feed(DATA)
    assert (len(made), model.machine.truncate) == (1, None)
