"""A closed stream, a failed write or an absurd value gives one true message, and costs the user nothing."""

import errno
import json
import os

import pytest

CONFIG = """
data = {format = "jsonl", train = "notes.jsonl"}
inputs.text.split = "words"
layers.vectors = {type = "embedding", input = "text", size = 4}
layers.pooled = {type = "pooling", input = "vectors"}
targets.mood.input = "pooled"
training.num_passes = 2
"""


@pytest.fixture
def notes(folder):
    lines = (
        json.dumps({"text": f"day {n % 5} was {'bad' if n % 2 else 'good'}", "mood": "ab"[n % 2]}) for n in range(30)
    )
    (folder / "notes.jsonl").write_text("\n".join(lines))
    (folder / "notes.toml").write_text(CONFIG)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("closed", "arguments", "status", "message"),
    [
        (0, ["predict", "--config=notes.toml"], 1, "standard input is closed"),
        (1, ["predict", "--config=notes.toml", "--input=notes.jsonl"], 1, "standard output is closed"),
        (1, ["--version"], 1, "standard output is closed"),
        (1, ["train", "--config=notes.toml"], 0, "Pass=1"),
        (2, ["train", "--config=notes.toml"], 0, ""),
    ],
)
def test_a_closed_stream(notes, spawn, closed, arguments, status, message):
    process = spawn(*arguments, preexec_fn=lambda: os.close(closed))
    output, errors = process.communicate()
    assert (process.returncode, output) == (status, "")
    assert message in errors and "Traceback" not in errors and "Exception" not in errors


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("layers.pooled.input=" + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("layers.pooled.input=" + "{a=" * 5000 + "1" + "}" * 5000, "nested too deeply"),
        ("layers.pooled.input=" + "[" * 300 + "]" * 300, "input"),
        ("layers.vectors.param_attr" + ".a" * 5000 + "=1", "'a'"),
        ("training.batch_size=" + "9" * 5000, "too long a number"),
        ("training.learning_rate=1e25", "learning_rate must be finite and within ±9.22e+18"),
    ],
    ids=range(6),
)
def test_an_absurd_override_is_refused(notes, cli, override, message):
    assert message in cli("train", "--config=notes.toml", "--set", override, fails=True).stderr


def test_a_huge_rare_dropout_drops_every_word(notes, cli):
    logs = [
        cli("train", "--config=notes.toml", f"--set=inputs.text.rare_dropout={rate}").stderr
        for rate in (2**63 - 1, 2**63, 1e19)
    ]
    assert logs[0] == logs[1] == logs[2]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("kept.toml", ["init", "notes.jsonl", "--label=mood", "--overwrite"]), ("kept.svg", ["plot", "model"])],
)
def test_a_failed_write_keeps_the_users_file(notes, cli, monkeypatch, name, arguments):
    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cli("train", "--config=notes.toml", "--save_dir=model")
    (notes / name).write_text("made by hand")
    monkeypatch.setattr(os, "fsync", fsync)
    assert f"{name}: No space left" in cli(*arguments, f"--output={name}", fails=True).stderr
    assert (notes / name).read_text() == "made by hand"
