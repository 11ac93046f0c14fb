"""What a user has stays until its replacement is whole, and a resumed run notices what has changed under it."""

import json
import math
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from training_jobs import Recorder, classifier, fitted, sentences

import rgm
from rgm import Model
from rgm.checkpoint import files, folders, tensors
from rgm.errors import RgmError
from rgm.spec.job import Evaluator


class Crash(Recorder):
    """Fails after so many batches, of training or of testing."""

    def __init__(self, batches):
        super().__init__()
        self.left = batches

    def advanced(self, *_):
        self.left -= 1
        if not self.left:
            raise RgmError("crash")


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def weights(folder):
    found = {name: content for name, content in contents(folder).items() if name.endswith("model.safetensors")}
    return found, [line["train"]["cost"] for line in metrics(folder)]


def records(*arguments):
    return sentences(*arguments).samples


# Replacing


@pytest.mark.parametrize("options", [{}, {"start_pass": 1}])
def test_overwrite_keeps_the_earlier_run_until_it_has_saved(tmp_path, options):
    job = classifier(dev=sentences(6, 1))
    fitted(job, save_dir=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(RgmError, match="crash"):
        fitted(job, Crash(7), save_dir=tmp_path, overwrite=True, **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("start_pass", [0, 1])
def test_a_kill_at_any_step_of_overwriting_resumes_as_one_run_or_the_other(tmp_path, monkeypatch, start_pass):
    job, run, snapshots = classifier(dev=sentences(6, 1)), tmp_path / "run", []
    fitted(job, save_dir=run)
    old = weights(run)

    def after_a_snapshot(step):
        def act(*arguments):
            snapshots.append(shutil.copytree(run, tmp_path / str(len(snapshots))))
            return step(*arguments)

        return act

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(Path, name, after_a_snapshot(getattr(Path, name)))
        fitted(job, save_dir=run, overwrite=True, start_pass=start_pass, seed=2, num_passes=2)
    new, endings = weights(run), []
    for snapshot in snapshots:
        fitted(job, save_dir=snapshot, resume=True)
        endings.append([old, new].index(weights(snapshot)))
    assert endings == sorted(endings) and set(endings) == {0, 1}


def test_outputs_and_result_files_outlive_a_failed_test(tmp_path):
    job = classifier(test=sentences(9))
    printer = {"result_file": str(tmp_path / "result"), "delimited": True}
    model = Model(replace(job, evaluators=(Evaluator("seqtext_printer", "text", {"input": "words"}, printer),)))
    for name in ("result", "rank-00000"):
        (tmp_path / name).write_text("earlier")
    model.reporter = Crash(2)
    with pytest.raises(RgmError, match="crash"):
        model.test(predict_output_dir=tmp_path)
    assert contents(tmp_path) == {"result": b"earlier", "rank-00000": b"earlier"}
    model.test(predict_output_dir=tmp_path)
    assert [content.count(b"\n") for content in contents(tmp_path).values()] == [9, 9]


def test_a_folder_that_is_in_use_is_waited_for_and_does_not_stop_the_run(tmp_path, monkeypatch, caplog):
    """As on Windows, where a folder cannot be renamed while a file in it is open."""
    rename, tried = Path.rename, set()

    def reluctantly(folder, target):
        if folder.name == "pass-00000" or folder not in tried:
            tried.add(folder)
            raise PermissionError(13, "Access is denied")
        return rename(folder, target)

    monkeypatch.setattr(Path, "rename", reluctantly)
    monkeypatch.setattr(files, "RENAME_PAUSES", (0,))
    fitted(classifier(), save_dir=tmp_path, keep_last=1)
    assert [each.name for each in folders.series(tmp_path)] == ["pass-00000", "pass-00002"]
    assert "pass-00000 is kept for now" in caplog.text


def test_a_name_that_cannot_be_stored_is_refused_before_training(tmp_path):
    job, reporter = classifier(weight={"name": "__metadata__"}), Crash(1)
    with pytest.raises(RgmError, match="cannot hold a parameter named"):
        fitted(job, reporter, save_dir=tmp_path)
    with pytest.raises(RgmError, match="cannot hold a parameter named"):
        Model(job).save(tmp_path / "model")


# Changed data


def test_the_same_data_resumes_without_a_word(tmp_path, caplog):
    for passes in (1, 2):
        Model(classifier()).fit(records(22), records(6, 1), save_dir=tmp_path, resume=True, num_passes=passes)
        fitted(classifier(dev=sentences(6, 1)), save_dir=tmp_path / "provider", resume=True, num_passes=passes)
    assert not caplog.text


def stopped_in_pass_1(folder, train):
    model = Model(classifier())
    model.reporter = Crash(9)
    with suppress(RgmError):
        model.fit(train, save_dir=folder, saving_period_by_batches=2)
    assert folders.series(folder)[-1].name == "pass-00001-000002"


@pytest.mark.parametrize("other", [records(22)[::-1], records(22) * 2, records(22, 0, 1)])
def test_other_training_data_within_a_pass_is_refused_with_a_way_out(tmp_path, other):
    stopped_in_pass_1(tmp_path, records(22))
    before = contents(tmp_path)
    with pytest.raises(RgmError, match=r"data has changed in the middle of pass 1.*--start_pass=1.*--init_model_path"):
        Model(classifier()).fit(other, save_dir=tmp_path, resume=True)
    assert contents(tmp_path) == before
    assert len(Model(classifier()).fit(other, save_dir=tmp_path, start_pass=1)) == 2


def test_a_provider_that_has_changed_within_a_pass_is_noticed(tmp_path, caplog):
    stopped_in_pass_1(tmp_path, sentences(22))
    Model(classifier()).fit(sentences(22, 5), save_dir=tmp_path, resume=True)
    assert caplog.text.count("Batch 2 has changed") == 1


@pytest.mark.parametrize("data", [records, sentences])
def test_other_training_data_between_passes_is_used_with_a_warning(tmp_path, caplog, data):
    """The cosine must span what is left, though the new passes are shorter than the old."""
    job = classifier(learning_rate_schedule="cosine")
    Model(job).fit(data(40), save_dir=tmp_path, num_passes=1)
    Model(job).fit(data(8), save_dir=tmp_path, resume=True, num_passes=3)
    assert caplog.text.count("The training data has changed") == 1
    assert metrics(tmp_path)[-1]["learning_rate"] == pytest.approx(0.01 * (1 + math.cos(math.pi * 52 / 56)))


@pytest.mark.parametrize("data", [records, sentences])
@pytest.mark.parametrize("options", [{"resume": True}, {"start_pass": 3}])
def test_the_best_pass_is_scored_again_on_other_dev_data(tmp_path, caplog, data, options):
    """The new dev data has some wrong labels, so no pass can reach the old best score."""
    job, harder = classifier(early_stopping=2, learning_rate=0.01), data(60, 1)
    for record in getattr(harder, "samples", harder)[::4]:
        record["label"] = (record["label"] + 1) % 3
    Model(job).fit(data(60), data(60, 1), save_dir=tmp_path)
    model = Model(job)
    model.fit(data(60), harder, save_dir=tmp_path, num_passes=4, **options)
    old, new = (line["dev"]["cost"] for line in metrics(tmp_path)[2:])
    assert old < new == rgm.load(tmp_path).evaluate(harder)["cost"] == model.evaluate(harder)["cost"]
    assert "dev data has changed" in caplog.text


def test_early_stopping_counts_afresh_on_other_dev_data(tmp_path):
    job = classifier(early_stopping=1, num_passes=9)
    for seed, passes in ((1, 2), (1, 2), (2, 3)):
        Model(job).fit(records(60), records(30, seed, 1), save_dir=tmp_path, resume=True)
        assert len(metrics(tmp_path)) == passes


def test_start_pass_counts_early_stopping_from_where_the_dev_data_changed(tmp_path):
    """Pass 0 stays the best. The dev data changes after pass 2, so passes 3 and 4 are both within the patience."""
    job = classifier(early_stopping=2, num_passes=9)
    for seed, passes in ((1, 3), (2, 5)):
        Model(job).fit(records(60), records(30, seed, 1), save_dir=tmp_path, resume=True)
        assert len(metrics(tmp_path)) == passes
    history = Model(job).fit(records(60), records(30, 2, 1), save_dir=tmp_path, start_pass=4)
    assert [report.pass_number for report in history if report.data == "train"] == [4]


def test_a_file_that_has_grown_resumes_with_the_runs_own_vocabulary(folder, cli):
    lines = [json.dumps({"text": f"note {n // 9} says w{n % 2}", "kind": "ab"[n % 2]}) + "\n" for n in range(90)]
    (folder / "notes.jsonl").write_text("".join(lines[:60]))
    cli("init", "notes.jsonl", "--label=kind")
    flags = ("train", "--config=notes.toml", "--save_dir=model", "--resume")
    cli(*flags, "--num_passes=1")
    (folder / "notes.jsonl").write_text("".join(lines))
    assert "add --init_model_path=model." in cli(*flags, "--num_passes=2", fails=True).stderr
    log = cli(*flags, "--num_passes=2", "--init_model_path=model").stderr
    assert "The training data has changed" in log and "Pass=1" in log


def test_forgotten_dev_data_is_noticed(tmp_path, caplog):
    Model(classifier()).fit(records(22), records(6, 1), save_dir=tmp_path)
    Model(classifier()).fit(records(22), save_dir=tmp_path, resume=True, num_passes=4)
    assert "There is no dev data now" in caplog.text


# Damaged state


def places(value, path=()):
    """The path to everything within a JSON value."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


@pytest.fixture
def stopped(tmp_path):
    """A job, and a function that resumes it with one file of its checkpoint rewritten and its checksum renewed."""
    job = classifier(learning_method="adam", average_window=0.5, table={"sparse_update": True}, dev=sentences(4, 1))
    with suppress(RgmError):
        fitted(job, Crash(13), save_dir=tmp_path / "run", saving_period_by_batches=5, log_period=3, num_passes=2)
    last = tmp_path / "run" / "pass-00001-000005"
    whole = {name: content for name, content in contents(last).items() if name != files.CHECKSUMS}

    def resume(name, content):
        copy = shutil.copytree(last.parent, tmp_path / f"copy-{len(os.listdir(tmp_path))}")
        files.write_folder(copy / last.name, whole | {name: content})
        fitted(job, save_dir=copy, resume=True, num_passes=2, threads=1)

    return last, resume


@pytest.mark.parametrize("value", [-1, 10**400, math.nan, None, {}], ids=lambda value: str(value)[:5])
def test_no_value_in_state_json_gives_a_traceback(stopped, value):
    last, resume = stopped
    text, refused = (last / "state.json").read_text(), set()
    for *path, key in places(json.loads(text)):
        state = inner = json.loads(text)
        for step in path:
            inner = inner[step]
        inner[key] = value
        try:
            resume("state.json", json.dumps(state).encode())
        except files.Damaged as damage:
            assert "state.json" in str(damage)
            refused.add((*path, key))
    counters = {("optimiser", name) for name in json.loads(text)["optimiser"]}
    counters |= {("progress", name) for name in ("pass_number", "first_pass", "samples")}
    assert refused >= counters | {(part, name) for part in ("logged", "recent") for name in ("batches", "samples")}


@pytest.mark.parametrize(
    ("name", "value"), [("last_used", -1), ("last_used", 99), ("squares", -1), ("velocity", np.nan), ("raw", np.inf)]
)
def test_impossible_values_in_the_optimisers_arrays_are_refused(stopped, name, value):
    last, resume = stopped
    arrays = {key: array.copy() for key, array in tensors.read(last / "state.safetensors").items()}
    arrays[f"{name}/table"][0] = value
    with pytest.raises(RgmError, match=r"table' holds a"):
        resume("state.safetensors", tensors.encode(arrays))
