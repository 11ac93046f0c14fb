"""Stored checkpoints open for ever. If a test here fails, mend the code: format1/ and format2/ are never made again."""

import json
import shutil
from dataclasses import MISSING, fields
from pathlib import Path

import pytest

import rgm
from rgm import checkpoint, layers, ops
from rgm.checkpoint import folders
from rgm.graph.op import REGISTRY
from rgm.metrics.scores import KINDS
from rgm.spec import initialisation

FIXTURES = Path(__file__).parent / "format1"
DATA, EXPECTED = FIXTURES / "chats.csv", json.loads((FIXTURES / "expected.json").read_text())
SECOND = Path(__file__).parent / "format2"
EXPECTED_OF_SECOND = json.loads((SECOND / "expected.json").read_text())


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, abs=2e-5) if isinstance(value, float) else value


def edited(name, folder, change):
    """A copy of a fixture, with other content in its model.json."""
    shutil.copytree(FIXTURES / name, folder / name, ignore=shutil.ignore_patterns("SHA256SUMS"))
    file = folders.resolve(folder / name) / "model.json"
    stored = json.loads(file.read_text())
    change(stored)
    file.write_text(json.dumps(stored))
    return folder / name


@pytest.mark.parametrize("name", ["plain", "int8", "int4"])
def test_it_predicts_and_scores_as_it_did(name):
    model, expected = rgm.load(FIXTURES / name), EXPECTED[name]
    assert model.predict(DATA) == roughly(expected["predictions"])
    scores = model.evaluate(DATA)
    assert {key: scores[key] for key in expected["scores"]} == roughly(expected["scores"])


def test_it_resumes_in_the_middle_of_a_pass(cli, folder):
    shutil.copytree(FIXTURES / "plain", "run")
    cli("train", "--init_model_path=run", "--save_dir=run", "--resume", "--train_data", DATA)
    trained, expected = json.loads((folder / "run/metrics.jsonl").read_text())["train"], EXPECTED["resumed"]
    assert trained["cost"] == roughly(expected["pass"]["cost"])
    assert trained["evaluators"]["perplexity"] == roughly(expected["pass"]["perplexity"])
    assert rgm.load("run/pass-00003").evaluate(DATA)["cost"] == roughly(expected["scores"]["cost"])


def test_a_config_resumes_with_the_evaluators_that_its_costs_implied(cli, folder):
    shutil.copytree(FIXTURES / "implied", "run")
    log = cli("train", "--config=run/config.py", "--save_dir=run", "--resume").output
    assert "Resuming" in log and "Eval: accuracy=0.333333" in log
    trained = json.loads((folder / "run/metrics.jsonl").read_text())["train"]
    assert (trained["cost"], trained["evaluators"]) == (roughly(2.183686), roughly({"accuracy": 1 / 3}))
    assert [each.kind for each in rgm.load("run").job.evaluators] == ["accuracy", "ctc_fit"]


def test_keys_that_an_older_release_lacked_do_not_stop_a_resume(cli, folder):
    def forget(stored):
        for parameter in stored["graph"]["parameters"]:
            del parameter["quantization"]

    run = edited("plain", folder, forget)
    old, files = run / "pass-00003-000002", checkpoint.files
    files.write_folder(old, {file.name: file.read_bytes() for file in old.iterdir()})
    assert (
        "Resuming" in cli("train", "--init_model_path", run, "--save_dir", run, "--resume", "--train_data", DATA).output
    )


@pytest.mark.parametrize(("factor", "resumes"), [(1 + 1e-15, True), (1 + 1e-6, False)])
def test_a_config_resumes_if_its_scaling_is_fitted_again_to_within_rounding(cli, folder, factor, resumes):
    def change(stored):
        stored["encoding"]["fits"]["minutes"]["mean"][0] *= factor

    old = edited("plain", folder, change) / "pass-00003-000002"
    checkpoint.files.write_folder(old, {file.name: file.read_bytes() for file in old.iterdir()})
    flags = "--config", FIXTURES / "config.toml", "--train_data", DATA, "--save_dir=plain", "--resume"
    assert ("Resuming" if resumes else "another vocabulary") in cli("train", *flags, fails=not resumes).output


def test_format_2_predicts_scores_and_resumes_as_it_did(folder):
    shutil.copytree(SECOND, folder, dirs_exist_ok=True)
    model, tables, expected = rgm.load("run"), {"events": "orders.csv", "join": "products.csv"}, EXPECTED_OF_SECOND
    assert model.predict("customers.csv", **tables) == roughly(expected["predictions"])
    scores = model.evaluate("customers.csv", **tables)
    assert {key: scores[key] for key in expected["scores"]} == roughly(expected["scores"])
    (resumed,) = rgm.from_config("config.toml", threads=1).fit(save_dir="run", resume=True, num_passes=3)
    assert resumed.cost == roughly(expected["resumed_cost"])


@pytest.mark.parametrize("expected", [EXPECTED, EXPECTED_OF_SECOND], ids=["format1", "format2"])
def test_every_stored_name_is_still_known(expected):
    assert set(expected["evaluators"]) <= set(KINDS)
    for name, stored in expected["ops"].items():
        known = {each.name: each for each in fields(REGISTRY[name])}
        assert set(stored) <= set(known), name
        assert all(known[added].default is not MISSING for added in known.keys() - stored), name


@pytest.mark.parametrize(("writer", "message"), [("0.1.0", "is damaged"), ("999.0", r"from rgm 999\.0, so upgrade")])
def test_an_unknown_op_is_blamed_on_a_later_release_only_if_one_wrote_it(tmp_path, writer, message):
    def change(stored):
        stored["rgm"], stored["graph"]["nodes"][2]["op"] = writer, "Novelty"

    with pytest.raises(rgm.RgmError, match=f"{message}.*'Novelty'"):
        rgm.load(edited("int8", tmp_path, change))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("height", 2**40, "a parameter is limited to 17,179,869,184 values, but '_vectors.w0'"),
        ("height", 20, "'_vectors.w0' is quantised, but"),
        ("is_static", False, "'_vectors.w0': it must be static"),
        ("quantization", {"bits": 2}, "'_vectors.w0': weights can have 8 or 4 bits, not 2"),
        ("quantization", {"bits": 4, "group_size": 7, "by_row": True}, "'_vectors.w0': group_size can be"),
        ("quantization", {"bits": 4, "group_size": 32}, "'_vectors.w0' is quantised, but"),
        ("quantization", {"bits": 8, "group_size": 32, "by_row": True}, "'_vectors.w0': int8 weights must be"),
        ("quantization", {"bits": 4, "by_row": True}, "'_vectors.w0': a scale of .* does not match"),
        ("quantization", None, "holds '_vectors.w0' quantised, but"),
    ],
)
def test_a_stored_parameter_is_checked(tmp_path, key, value, message):
    folder = edited("int4", tmp_path, lambda stored: stored["graph"]["parameters"][0].update({key: value}))
    with pytest.raises(rgm.RgmError, match=message):
        rgm.load(folder)


def test_a_stored_layer_of_absurd_size_is_refused(tmp_path):
    def change(stored):
        mask = next(node for node in stored["graph"]["nodes"] if node["op"] == "Mask")
        mask["attributes"][fields(ops.DropoutMask)[0].name] = 2**30

    with pytest.raises(rgm.RgmError, match="'turns_dropout': a layer's size is limited to 16,777,216"):
        rgm.load(edited("int8", tmp_path, change))


@pytest.mark.parametrize(
    ("words", "size", "message"),
    [
        (2, 2**24 + 1, r"test_format.py:\d+: embedding 'big': a layer's size is limited to 16,777,216"),
        (2**30, 17, r"test_format.py:\d+: embedding 'big': a parameter is limited to"),
        (2**20, 2**10, "the parameters take 4096MB, but this process may use 1024MB .* '_big.w0', of 1,048,576 x"),
    ],
)
def test_a_config_of_absurd_size_is_refused(monkeypatch, words, size, message):
    monkeypatch.setattr(initialisation, "usable_memory", lambda: 2**30)
    with pytest.raises(rgm.RgmError, match=message):
        rgm.build(
            lambda: layers.embedding_layer(layers.data_layer("word", words), size, name="big"),
            {"word": rgm.InputType("ids", words)},
        )
