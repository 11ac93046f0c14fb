"""The example configs, and the script that measures them."""

import gzip
import json
import sys
from itertools import product
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2]))

from benchmarks import accuracy


def dictionary(path, entries):
    path.write_bytes(gzip.compress("".join(f"{word}  {said}\n" for word, said in entries).encode()))
    return path


@pytest.mark.slow
def test_the_speller_generates_from_its_checkpoint_and_any_pronunciation_counts(cli, folder):
    sounds = {"A": "AE", "B": "B", "X": "K S", "O": "OW"}
    words = [("".join(word), " ".join(map(sounds.get, word))) for word in product(sounds, repeat=3)]
    train = dictionary(folder / "train.txt.gz", words * 20)
    config = accuracy.EXAMPLES / "spelling.py"
    cli("train", "--config", config, "--train_data", train, "--save_dir=model", "--num_passes=4", "--keep_last=1")

    record = json.loads(cli("predict", "--init_model_path=model", input="BOX\n").stdout)
    assert (record["id"], record["phonemes"]) == ("BOX", ["B", "OW", "K", "S"])

    entries = [("BOX", "B AE K S"), ("BOX", "B OW K S"), ("BOX", "B OW"), ("ABA", "OW B")]
    test = dictionary(folder / "test.txt.gz", entries)
    report = json.loads(cli("test", "--init_model_path=model", "--test_data", test, "--json").stdout)
    assert report["evaluators"]["line_error"] == 3 / 4
    assert accuracy.word_error(folder / "model", test, threads=1) == 1 / 2


@pytest.mark.slow
def test_the_vowels_example_reaches_its_goal(shared, capsys):
    accuracy.main(["vowels", f"--data={shared / 'datasets'}", "--threads=1"])
    row = capsys.readouterr().out.splitlines()[-1].split(" | ")
    assert float(row[2].removesuffix("%")) >= 96
    assert row[4] == "yes"


def test_a_missing_file_is_named_before_any_training(folder, capsys):
    with pytest.raises(SystemExit):
        accuracy.main(["dialogue", f"--data={folder}"])
    assert f"there is no file {folder / 'swda/train.csv.gz'}" in capsys.readouterr().err
