"""The command line's flags, log, messages and exits, on the nested RNN example."""

import contextlib
import gzip
import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from rgm.cli import COMMANDS
from rgm.runtime.resources import parse_size
from rgm.version import __version__

QUIET = ("--config=config.py", "--config_args=quiet=1")
TRAIN = ("train", *QUIET, "--trainer_count=1")


def costs(log):
    return [float(cost) for cost in re.findall(r"Pass=\d+ .*?AvgCost=(\S+)", log)]


def checkpoints(folder):
    return sorted(each.name for each in folder.glob("pass-*"))


@pytest.fixture
def trained(cli, nested_rnn):
    cli(*TRAIN, "--num_passes=3", "--save_dir=model")
    return nested_rnn / "model"


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["predict", "-h"]])
def test_help_imports_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rgm.cli", *arguments], capture_output=True, text=True
    )
    imported = set(re.findall(r"(?m)\| +(\w+)", done.stderr))
    assert done.stdout.startswith("Usage: rgm")
    assert "click" in imported and not imported & {"numpy", "numba", "rich"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_exists(cli, name):
    assert f"Usage: rgm {name}" in cli(name, "--help").stdout


def test_version(cli):
    assert cli("--version").stdout == f"rgm {__version__}\n"


def test_the_log_has_the_originals_lines(cli, nested_rnn):
    log = cli(*TRAIN, "--num_passes=1", "--save_dir=out", "--log_period=2").stderr
    score = r"\S+=[\d.]+"
    assert re.search(
        rf"(?m)^ Batch=2 samples=8 AvgCost=[\d.]+ CurrentCost=[\d.]+ Eval: {score}.* CurrentEval: {score}.*\n"
        r" Memory peak=\d+K?B budget=\w+\n"
        rf" Pass=0 Batch=3 samples=12 AvgCost=[\d.]+ Eval: {score}.*\n"
        rf" Test samples=3 cost=[\d.]+ Eval: {score}.*\n"
        r"Saving parameters to out/pass-00000$",
        log,
    ), log


@pytest.mark.parametrize(
    "flags",
    [
        "--num_passes 2 --seed 7",
        "--num-passes=2 --seed=7 --use-gpu=false",
        "-num_passes=2 -seed 7 --nouse_gpu --local",
        "--num_passes=2 --use_gpu 0 --seed=7 --local=1 --job=train --init_model_path= --save_dir=",
        "--num_passes=9 --num_passes=2 --seed=7 --dot_period=20 --test_all_data_in_one_period=1 --parallel_nn",
        "--set training.num_passes=2 --seed=7 --average_test_period=0 --resume=false",
    ],
)
def test_spellings_of_flags(cli, nested_rnn, flags):
    expected = costs(cli(*TRAIN, "--num_passes=2", "--seed=7").output)
    assert len(expected) == 2 and costs(cli(*TRAIN, *flags.split()).output) == expected


def test_the_seed_matters(cli, nested_rnn):
    assert costs(cli(*TRAIN, "--num_passes=1", "--seed=7").output) != costs(cli(*TRAIN, "--num_passes=1").output)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean 'train'?"),
        (["train"], "--config or --init_model_path"),
        (["train", "--config=confg.py"], "confg.py"),
        ([*TRAIN, "--use_gpu"], "CPU only"),
        ([*TRAIN, "--use_gpu=true"], "CPU only"),
        ([*TRAIN, "--use_gpu=perhaps"], "--use_gpu"),
        ([*TRAIN, "--local=0"], "no parameter servers"),
        ([*TRAIN, "--num_pases=2"], "--num_passes"),
        ([*TRAIN, "--trainer_count=0"], "--trainer_count"),
        ([*TRAIN, "--num_passes=1.5"], "--num_passes"),
        ([*TRAIN, "--memory_budget=lots"], "such as 256MB"),
        ([*TRAIN, "--job=predict"], "--job"),
        ([*TRAIN, "--resume"], "--save_dir"),
        ([*TRAIN, "--save_only_one", "--keep_last=3"], "disagree"),
        ([*TRAIN, "--save_dir=config.py"], "config.py"),
        ([*TRAIN, "--print=sumary"], "sumary"),
        ([*TRAIN, "--init_model_path=nowhere"], "nowhere does not exist"),
        (["test", "--init_model_path=."], "--config"),
        (["test", "--init_model_path=.", "--config_args=a=1"], "add --config"),
        (["test", *QUIET, "--model_list=nowhere"], "nowhere"),
        (["export", *QUIET, "--output=out"], "--init_model_path"),
        (["example", "nested_rnn", "--folder=."], "not empty"),
    ],
)
def test_a_mistake_is_one_message(cli, nested_rnn, arguments, message):
    result = cli(*arguments, fails=True)
    assert message in result.stderr and result.stderr.count("Error:") == 1


def test_users_text_cannot_control_the_terminal(cli):
    shown = cli("train", "--config=\x1b]0;title\x07[red]\u202e.py", fails=True).stderr
    assert r"\x1b]0;title\x07[red]\u202e.py" in shown


def test_flags_of_another_job_are_warned_about(cli, trained):
    result = cli(*TRAIN, "--job=test", "--init_model_path=model", "--saving_period=2", "--resume")
    assert "--saving_period, --resume have no effect on the test job" in result.stderr
    assert len(costs(result.stderr)) == 1
    assert "--json has no effect on the train job" in cli(*TRAIN, "--num_passes=1", "--json").stderr


@pytest.mark.parametrize(
    ("flag", "kept"),
    [("--save_only_one", [2]), ("--keep_last=2", [1, 2]), ("--save_only_one=false", [0, 1, 2])],
)
def test_which_checkpoints_are_kept(cli, nested_rnn, flag, kept):
    cli(*TRAIN, "--num_passes=3", "--save_dir=out", flag)
    assert checkpoints(nested_rnn / "out") == [f"pass-{number:05d}" for number in kept]


def test_resuming_ends_where_an_unbroken_run_does(cli, trained):
    cli(*TRAIN, "--num_passes=1", "--save_dir=broken")
    cli(*TRAIN, "--num_passes=3", "--save_dir=broken", fails=True)
    assert len(costs(cli(*TRAIN, "--num_passes=3", "--save_dir=broken", "--resume").output)) == 2
    last = "pass-00002/model.safetensors"
    assert (trained.parent / "broken" / last).read_bytes() == (trained / last).read_bytes()


def test_every_way_to_name_a_checkpoint_gives_the_cost_that_training_saw(cli, nested_rnn):
    log = cli(*TRAIN, "--num_passes=3", "--save_dir=model").output
    seen = [float(cost) for cost in re.findall(r"Test samples=3 cost=(\S+)", log)]
    (nested_rnn / "models").write_text("model/pass-00002\nmodel/pass-00000\n")
    (nested_rnn / "marked").write_text("model/pass-00001\n", "utf-8-sig")
    (nested_rnn / "wide").write_text("model/pass-00001\r\n", "utf-16")
    for flags, expected in [
        (["--init_model_path=model"], seen[2:]),
        (["--save_dir=model"], seen[2:]),
        (["--init_model_path=model/pass-00001"], seen[1:2]),
        (["--save_dir=model", "--test_pass=1", "--num_passes=3"], seen[1:]),
        (["--model_list=models"], seen[::-2]),
        (["--model_list=marked"], seen[1:2]),
        (["--model_list=wide"], seen[1:2]),
    ]:
        assert costs(cli("test", *QUIET, *flags).stdout) == expected
        scores = map(json.loads, cli("test", *QUIET, *flags, "--json").stdout.splitlines())
        assert [each["cost"] for each in scores] == pytest.approx(expected, rel=1e-5)


def test_json_is_alone_on_standard_output(cli, trained):
    with open("config.py", "a") as config:
        config.write("print('a remark')\n")
    result = cli("test", "--config=config.py", "--init_model_path=model", "--json", "--print_grad=lamp")
    scores = json.loads(result.stdout)
    assert set(scores) == {"cost", "evaluators"} and round(3 * scores["evaluators"]["accuracy"], 6) in (0, 1, 2, 3)
    assert "summary@sentences: 3 samples" in result.stderr and "gradient of lamp" in result.stderr


def test_printing_in_frames(cli, trained):
    shown = cli("test", *QUIET, "--init_model_path=model", "--print=label", "--print_format=frames").stdout
    assert "layer=label ids vector:\n[1 0 1 ]" in shown


def test_parameter_statistics(cli, nested_rnn):
    log = cli(*TRAIN, "--num_passes=1", "--show_parameter_stats_period=2").output
    assert len(re.findall(r"_lamp\.w0 +avg_abs_val=\S+ +max_val=\S+ +avg_abs_grad=\S+ +max_grad=\S+", log)) == 1


def test_a_budget_lowers_the_peak_and_only_truncation_changes_the_costs(cli, nested_rnn):
    (nested_rnn / "train.txt").write_text("lit:" + " the lamp goes on. door shuts." * 500)

    def run(*flags):
        log = cli(*TRAIN, "--num_passes=2", *flags).output
        return costs(log), parse_size(re.search(r"peak=(\w+)", log)[1])

    (free, free_peak), (bounded, peak) = run(), run("--memory_budget=200KB")
    assert peak <= 200 * 1024 < free_peak and bounded == pytest.approx(free, rel=1e-4)
    assert run("--truncate=1")[0] != pytest.approx(free, rel=1e-4)


def test_the_profile_accounts_for_all_its_time(cli, nested_rnn):
    _, layers, kernels, _ = cli(*TRAIN, "--num_passes=1", "--profile").stderr.split("  seconds   share")
    assert "state@words@sentences" in layers and "update" in kernels
    for table in (layers, kernels):
        assert sum(map(float, re.findall(r"([\d.]+)%", table))) == pytest.approx(100, abs=1)


def test_checkgrad_and_time(cli, nested_rnn):
    checks = cli(*TRAIN, "--job=checkgrad").stdout.splitlines()[1:]
    assert len(checks) == 6 and all(line.endswith(" ok") for line in checks)
    assert cli(*TRAIN, "--job=time", "--test_period=5").stdout.startswith("5 batches, 20 samples")


def test_exported_files_hold_the_parameters(cli, trained):
    cli("export", "--init_model_path=model", "--format=legacy", "--output=old")
    for name, values in load_file(trained / "pass-00002/model.safetensors").items():
        np.testing.assert_array_equal(np.fromfile(f"old/{name}", "<f4", offset=16), values.ravel())
    ours, theirs = (cli("test", *QUIET, f"--init_model_path={path}").stdout for path in ("model", "old"))
    assert costs(ours) == costs(theirs) != []
    assert "not empty" in cli("export", "--init_model_path=model", "--output=old", fails=True).stderr


def test_a_closed_pipe_is_quiet(spawn, trained):
    process = spawn("predict", "--init_model_path=model", stdin=subprocess.PIPE)
    process.stdout.close()
    process.stdin.write('{"word": [[0, 2]]}\n')
    process.stdin.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_until_ctrl_c(spawn, nested_rnn, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = os.openpty()
    process = spawn(
        *TRAIN, "--num_passes=99999", "--saving_period=99999", "--save_dir=[b]x", stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    while b"pass     2/99999" not in shown:
        shown += os.read(ours, 4096)
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(OSError):  # how Linux says that the other side has closed
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    assert process.wait() == 130
    assert b"accuracy" in shown and b"[b]x/pass-" in shown
    assert b"AvgCost" not in shown and b"Traceback" not in shown
    assert checkpoints(nested_rnn / "[b]x")[-1] >= "pass-00001"


def test_the_nested_rnn_example_learns_and_prints(cli, folder):
    result = cli("example", "nested_rnn")
    learnt = costs(result.stderr)
    assert learnt[-1] < learnt[0] / 4
    assert "summary@sentences: 3 samples" in result.stdout
    cli("example", "nested_rnn", "--copy_only")
    assert (folder / "nested_rnn-example-2/config.py").exists() and not (folder / "nested_rnn-example-2/model").exists()


@pytest.mark.slow
def test_the_tagger_example_beats_the_commonest_tag(cli):
    try:
        importlib.metadata.version("turkish-treebanks")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the package turkish-treebanks, from the extra 'example'")
    shown = cli("example", "--num_passes=1").stdout
    assert float(re.search(r"accuracy=(\S+)", shown)[1]) > 0.7
    assert re.search(r"(?m)^  .*\bNOUN\b.*\bPUNCT$", shown)


def test_the_dialogue_example_trains(cli, folder):
    cli("example", "dialogue", "--folder=.")
    turns = ['A,"Is it raining, still?",question', "B,Yes.,answer", "A,Oh.,backchannel"]
    rows = [f"{dialogue},{turn}" for dialogue in range(3) for turn in turns]
    with gzip.open(folder / "train.csv.gz", "wt") as file:
        file.write("\n".join(["dialogue_id,speaker,text,act", *rows]))
    shutil.copy("train.csv.gz", "test.csv.gz")
    first, second, third = costs(cli("train", "--config=config.py").output)
    assert first > second > third
