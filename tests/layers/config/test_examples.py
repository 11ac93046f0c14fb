"""`rgm.copy_example`."""

from pathlib import Path

import pytest

import rgm
from rgm.cli.commands.example import example
from rgm.layers.config.examples import FOLDERS


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_it_writes_what_the_command_does_and_never_over_anything(cli, folder):
    cli("example", "nested_rnn", "--copy_only")
    copy = rgm.copy_example("nested_rnn")
    assert copy == Path("nested_rnn-example-2") and contents(copy) == contents("nested_rnn-example")
    for used, cause in {copy: "is not empty", copy / "config.py": "is a file"}.items():
        with pytest.raises(rgm.RgmError, match=cause):
            rgm.copy_example("tutorial", used)
    assert contents(copy) == contents("nested_rnn-example")


def test_it_knows_the_names_of_the_command(folder):
    assert set(FOLDERS) == set(example.params[0].type.choices)
    with pytest.raises(rgm.ConfigError, match=r"no example 'tager'.*tagger"):
        rgm.copy_example("tager")


def test_a_copy_trains(folder):
    visits = rgm.copy_example("tutorial", "new/visits") / "visits.csv"
    first, *_, last = rgm.from_config(rgm.init(visits, "admitted", output="visits.toml")).fit(num_passes=3)
    assert last.pass_number == 2 and last.cost < first.cost
