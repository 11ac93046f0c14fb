"""A run that is stopped, killed or starved of disk loses nothing, and goes on to the same bits."""

import errno
import json
import os
import random
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest
from training_jobs import Recorder, classifier, fitted, sentences

import rgm
from rgm import Interrupted
from rgm.checkpoint import folders
from rgm.errors import RgmError

KILLS = int(os.environ.get("RGM_KILLS", "2"))


@pytest.fixture
def job():
    return classifier(
        learning_method="rmsprop",
        learning_rate_schedule="cosine",
        warmup_batches=4,
        regularization=0.01,
        table={"sparse_update": True},
        average_window=0.3,
        drop_rate=0.2,
        dev=sentences(6, 1),
    )


class Signaller(Recorder):
    """Sends this process a signal after so many batches, of training or of testing."""

    def __init__(self, batches, number=signal.SIGTERM):
        super().__init__()
        self.left, self.number = batches, number

    def advanced(self, *_):
        self.left -= 1
        if self.left == 0:
            signal.raise_signal(self.number)


def train(job, folder, reporter=None, **options):
    return fitted(job, reporter, save_dir=folder, log_period=4, **options)[1]


def outcome(folder):
    """The last weights, the optimiser's state, the best weights and the scores."""
    last, lines = folders.series(folder)[-1], (folder / "metrics.jsonl").read_text().splitlines()
    scores = [json.loads(line, object_hook=lambda record: record | {"seconds": 0}) for line in lines]
    kept = [last / "model.safetensors", last / "state.safetensors", *folder.glob("best/model.safetensors")]
    return last.name, [file.read_bytes() for file in kept], scores


@pytest.mark.parametrize("batches", [1, 5, 6, 7, 8, 13, 22, 23])
def test_a_signal_saves_and_resuming_gives_the_same_bits(job, tmp_path, batches):
    train(job, tmp_path / "whole", seed=7, threads=3)
    reporter, before = Signaller(batches, (signal.SIGINT, signal.SIGTERM)[batches % 2]), signal.getsignal(signal.SIGINT)
    with pytest.raises(Interrupted, match="--resume"):
        train(job, tmp_path / "broken", reporter, seed=7, threads=3)
    assert (reporter.left, signal.getsignal(signal.SIGINT)) == (0, before)
    train(job, tmp_path / "broken", resume=True)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "state.json", "state.safetensors", "SHA256SUMS"])
def test_resuming_passes_over_a_damaged_checkpoint(job, tmp_path, name, caplog):
    train(job, tmp_path, resume=True)
    whole, file = outcome(tmp_path), tmp_path / "pass-00002" / name
    file.write_bytes(file.read_bytes()[:-9])
    train(job, tmp_path, resume=True)
    assert outcome(tmp_path) == whole
    assert "Not resuming from pass-00002" in caplog.text
    assert (tmp_path / "set-aside-1" / "pass-00002" / name).exists()


def test_an_earlier_run_is_replaced_only_when_asked(job, tmp_path):
    train(job, tmp_path)
    whole = outcome(tmp_path)
    with pytest.raises(RgmError, match=r"--resume .* --overwrite"):
        train(job, tmp_path)
    with pytest.raises(RgmError, match="no layer"):
        train(job, tmp_path, overwrite=True, print_layers=("typo",))
    with pytest.raises(RgmError, match="is a checkpoint"):
        train(job, tmp_path / "best", overwrite=True)
    assert train(job, tmp_path, resume=True) == []
    assert outcome(tmp_path) == whole
    train(job, tmp_path, overwrite=True, num_passes=1)
    assert (outcome(tmp_path)[0], len(outcome(tmp_path)[2])) == ("pass-00000", 1)


def test_conditions_are_reused_unless_given(job, tmp_path):
    train(job, tmp_path, num_passes=1, seed=4, threads=3, memory_budget=10**7, truncate=2, precision="bfloat16")
    fitted(job, save_dir=tmp_path, resume=True, num_passes=2, threads=1)
    recorded = json.loads((tmp_path / "pass-00001" / "state.json").read_text())["conditions"]
    assert recorded == {
        "seed": 4,
        "threads": 1,
        "memory_budget": 10**7,
        "truncate": 2,
        "num_passes": 2,
        "precision": "bfloat16",
    }


def test_only_the_same_job_resumes(job, tmp_path):
    with pytest.raises(Interrupted):
        train(job, tmp_path, Signaller(3))
    for other, message in [
        (classifier(width=7), "another model"),
        (replace(job, settings=replace(job.settings, batch_size=5)), "batch_size was 4 and is now 5"),
        (replace(job, train=sentences(9)), "the data has changed"),
    ]:
        with pytest.raises(RgmError, match=message):
            train(other, tmp_path, resume=True)


def test_two_runs_cannot_share_a_folder(job, tmp_path):
    class Intruder(Recorder):
        def saved(self, folder):
            with pytest.raises(RgmError, match="another run is using"):
                train(job, tmp_path, resume=True)
            super().saved(folder)

    train(job, tmp_path, intruder := Intruder())
    assert len(intruder.folders) == 3


@pytest.mark.parametrize("writes", range(12, 36, 3))
def test_a_full_disk_leaves_earlier_checkpoints_whole(job, tmp_path, monkeypatch, writes):
    train(job, tmp_path / "whole")
    room = iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RgmError, match=r"cannot write .*No space left"):
        patch.setattr(os, "fsync", fsync)
        train(job, tmp_path / "full", keep_last=1, saving_period_by_batches=3)
    assert not list(tmp_path.glob("full/.unfinished*"))
    assert [rgm.load(each) for each in folders.series(tmp_path / "full")]
    train(job, tmp_path / "full", resume=True)
    assert outcome(tmp_path / "full") == outcome(tmp_path / "whole")


def test_a_run_on_a_users_own_file_resumes(folder, cli):
    """Its vocabulary, its held-out part and its word dropout must all come out as before."""
    records = [
        {"text": " ".join(f"w{id}" for id in each["words"]), "kind": "abc"[each["label"]]}
        for each in sentences(200).samples
    ]
    (folder / "data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    cli("init", "data.jsonl", "--label=kind")
    flags = ("train", f"--config={next(folder.glob('*.toml'))}", "--saving_period_by_batches=2")
    cli(*flags, "--save_dir=whole", "--num_passes=3", "--seed=5")
    shutil.copytree("whole", "broken")
    for later in folders.series(Path("broken")):
        if folders.position(later) > (1, 2):
            shutil.rmtree(later)
    assert "pass-00001-000002" in cli(*flags, "--save_dir=broken", "--resume").output
    assert outcome(Path("broken")) == outcome(Path("whole"))


def test_sigkill_at_random_moments(nested_rnn, cli, spawn):
    """Every batch is saved, so most kills fall within a save."""
    chance, flags = random.Random(0), ("train", "--config=config.py", f"--num_passes={15 * KILLS}", "--keep_last=2")
    cli(*flags, "--save_dir=whole")
    for _ in range(KILLS):
        process = spawn(*flags, "--save_dir=killed", "--resume", "--saving_period_by_batches=1")
        assert any("Saving parameters" in line for line in process.stderr)
        time.sleep(chance.uniform(0, 0.03))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    cli(*flags, "--save_dir=killed", "--resume")
    assert outcome(Path("killed")) == outcome(Path("whole"))
