"""The store of states and its file: what is put comes back, a save is atomic, and a file of format 1 always opens."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rgm
from rgm.checkpoint.files import locked
from rgm.inference.live import store, streams
from rgm.inference.live.store import StateStore
from rgm.ragged import Ragged
from rgm.ragged.value import offsets_of

STORED = Path(__file__).parent / "state1"


@pytest.fixture
def model(folder):
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    return rgm.load("model", threads=1)


def chances(records):
    return {str(each["id"]): each["left_probabilities"]["yes"] for each in records}


@pytest.mark.parametrize("seed", range(4))
def test_the_store_is_a_dict(seed, monkeypatch):
    monkeypatch.setattr(store, "BLOCK", 16)
    random, held, plain = np.random.default_rng(seed), StateStore.empty(), {}
    # Many keys fall on one cell, and the largest wraps around as it probes.
    known = np.array([*range(-40, 40), *(n << 32 for n in range(1, 40)), 2**63 - 1, -(2**63)])
    for _ in range(150):
        keys = random.choice(known, random.integers(0, 20), replace=False)
        if random.random() < 0.3:
            assert held.remove(np.tile(keys, 2)) == sum(plain.pop(key, None) is not None for key in keys.tolist())
        else:
            offsets = offsets_of(random.integers(1, 9, len(keys)))
            values = Ragged(random.integers(0, 1000, offsets[-1]), [offsets])
            held.put(keys, values)
            plain |= zip(keys.tolist(), values.tolist(), strict=True)
        assert held.get(known).tolist() == [plain.get(key, []) for key in known.tolist()] and len(held) == len(plain)
        listed = [each for block in held.blocks() for each in block.tolist()]
        assert dict(zip(chain.from_iterable(held.keys()), listed, strict=True)) == plain
        assert len(held._words) <= 1.2 * sum(map(len, plain.values())) + 1


def test_a_state_of_format_1_goes_on(model, caplog):
    live = model.live(state="monday.state")
    assert live.ids() == ["ann", "zoë", "17"]
    assert chances(live.feed("monday.csv")) == pytest.approx(chances(model.predict("monday.csv")), abs=1e-6)
    assert "was fed before" in caplog.text
    with pytest.raises(rgm.DataError, match="has left for a later one"):
        live.feed(pd.read_csv("tuesday.csv").assign(order=3))
    whole = pd.concat(map(pd.read_csv, ("monday.csv", "tuesday.csv")))
    assert chances(live.feed("tuesday.csv")) == pytest.approx(chances(model.predict(whole)), abs=1e-6)


def test_a_config_and_another_layout_have_the_same_fingerprint(model):
    stated = rgm.from_config("config.toml", init_model_path="model")
    stated.save("today")
    stated.live().save("empty.state")
    assert len(rgm.load("today").live(state="empty.state").feed("monday.csv")) == 3
    assert len(rgm.load("model", overrides={"data.delimiter": ";"}).live("states", state="monday.state")) == 3


def test_another_model_is_refused(model):
    other = rgm.from_config("config.toml", init_model_path="model", overrides={"layers.step.act": "relu"})
    with pytest.raises(rgm.CheckpointError, match="states of another model"):
        other.live(state="monday.state")
    with pytest.raises(rgm.CheckpointError, match="grouped or ordered otherwise"):
        rgm.load("model", overrides={"data.order_by": ["time", "order"]}).live(state="monday.state")
    model.fit("tuesday.csv", num_passes=1)
    with pytest.raises(rgm.CheckpointError, match="states of another model"):
        model.live(state="monday.state")


def test_damage_is_noticed(model):
    whole = Path("monday.state").read_bytes()
    with zipfile.ZipFile("monday.state") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    flipped = [whole.replace(each, each[:-1] + bytes([each[-1] ^ 1])) for each in members.values()]
    for content in (b"", b"customer,time\n", whole[:-30], whole[: len(whole) // 2], *flipped):
        Path("bad.state").write_bytes(content)
        with pytest.raises(rgm.CheckpointError, match=r"bad\.state is damaged"):
            model.live(state="bad.state")
    newer = json.dumps(json.loads(members["header.json"]) | {"format": 2})
    for changed, message in (
        ({"header.json": newer}, "Upgrade rgm"),
        ({"sizes": members["sizes"][4:]}, "do not agree"),
    ):
        with zipfile.ZipFile("bad.state", "w") as archive:
            for name, content in (members | changed).items():
                archive.writestr(name, content)
        with pytest.raises(rgm.CheckpointError, match=message):
            model.live(state="bad.state")


def test_an_id_goes_on_in_another_spelling(model):
    live, rows = model.live(state="monday.state"), pd.read_csv("tuesday.csv")
    wanted = live.preview(rows)
    got = live.feed(rows.replace({"zoë": "zoe\u0308", "17": "17.0"}))
    assert list(chances(got).values()) == list(chances(wanted).values()) and len(live) == 3
    live, rows = model.live(state="monday.state"), rows[1::2]
    wanted, got = (live.preview(rows.assign(customer=["zoë", again])) for again in ("zoë", "zoe\u0308"))
    assert got == wanted and len(got) == 1


def test_a_forgotten_id_is_not_in_the_file(model):
    live = model.live(state="monday.state")
    live.forget(["zoë"])
    live.save("less.state")
    assert ["zoë".encode() in Path(name).read_bytes() for name in ("monday.state", "less.state")] == [True, False]


def test_ids_with_one_hash_are_not_mixed(model, monkeypatch):
    monkeypatch.setattr(streams, "keys_of", lambda names: np.zeros(len(names), np.int64))
    live, rows = model.live(), pd.read_csv("monday.csv")
    for fed in (rows[:3], rows[2:3]):
        with pytest.raises(rgm.DataError, match="same 64-bit hash"):
            live.feed(fed)
        live.feed(rows[:1])


KILLED_WHILE_SAVING = """
import os, signal
from rgm.cli import main
from rgm.inference.live.store import StateStore

def blocks(self, whole=StateStore.blocks):
    yield next(whole(self))
    os.kill(os.getpid(), signal.SIGKILL)

StateStore.blocks = blocks
main()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_kill_during_a_save_leaves_the_old_state(model, cli):
    job = ["predict", "--init_model_path=model", "--state=monday.state", "--input=tuesday.csv"]
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *job], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert Path("monday.state").read_bytes() == (STORED / "monday.state").read_bytes()
    again = cli(*job)
    assert again.stdout == killed.stdout and "fed before" not in again.stderr


def test_one_job_at_a_time_has_a_state(model, cli):
    with locked(Path("monday.state.lock"), Path("monday.state"), "--state"):
        refused = cli("predict", "--init_model_path=model", "--state=monday.state", "--input=tuesday.csv", fails=True)
    assert "another run is using monday.state" in refused.stderr
