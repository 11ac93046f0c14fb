"""Several ranks give what one process gives, and end together when anything goes wrong.

RGM_TEST_MPIEXEC names another launcher than the environment's own, as `.ci/open_mpi` does.
"""

import json
import os
import pickle
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import mpi_program
import mpi_scenarios
import numpy as np
import psutil
import pytest
import scored_tasks
import without_posix

import rgm
from rgm.distributed.launch import Launch, detect
from rgm.kernels import target

PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
MPIEXEC = shutil.which(os.environ.get("RGM_TEST_MPIEXEC", "mpiexec"), path=PATH)
RGM = [sys.executable, "-m", "rgm.cli"]
TRAIN = [*RGM, "train", "--config=config.py", "--config_args=quiet=1", "--save_dir=out"]
ALIKE = ["five_samples", "one_sample", "lazy_rows", "threads_and_clipping", "windows", "quantised", "printing"]
ALIKE += ["early_stopping", "resumable", "lopsided", "event_layers", "cells", "large_catalogue"]
PATIENCE = 300  # seconds, after which a job has hung
pytestmark = pytest.mark.slow
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs `pip install mpi4py mpich`")


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options)


def is_mpich():
    return "HYDRA" in run(MPIEXEC, "--version").stdout


def scenarios(folder, count, *names, first_seed=1, last_has=()):
    """What each rank found. Each has its own hash seed, and the last may have more variables."""
    script = [sys.executable, mpi_scenarios.__file__, folder, *names]
    ranks = [
        [
            ":",
            "-n",
            1,
            "env",
            f"PYTHONHASHSEED={first_seed + rank}",
        ]
        for rank in range(count)
    ]
    ranks[-1] += last_has
    done = run(MPIEXEC, *[word for rank in ranks for word in rank + script][1:])
    assert done.returncode == 0, done.stderr
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(count)]


def cut_short(run_folder, copy):
    """As if the run had been killed after its third batch."""
    shutil.copytree(run_folder / "pass-00000-000003", copy / "pass-00000-000003")


def assert_same_bits(one, other):
    assert {name: each.tobytes() for name, each in one.items()} == {
        name: each.tobytes() for name, each in other.items()
    }


def assert_alike(found, wanted):
    for name, weights in wanted["weights"].items():
        np.testing.assert_allclose(found["weights"][name], weights, rtol=1e-4, atol=1e-6, err_msg=name)
    for ours, theirs in zip(found["figures"], wanted["figures"], strict=True):
        assert ours[:2] == theirs[:2]
        np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-5)
    for ours, theirs in zip(found["printed"], wanted["printed"], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    one, four = tmp_path_factory.mktemp("one"), tmp_path_factory.mktemp("four")
    alone = {name: getattr(mpi_scenarios, name)(one) for name in ALIKE}
    cut_short(one / "run", four / "other")
    ranks = scenarios(four, 4, *ALIKE, "resumed", "disagreements")
    cut_short(four / "run", one / "other")
    return SimpleNamespace(alone=alone, ranks=ranks, one=one, four=four)


@needs_mpi
@pytest.mark.parametrize("name", ALIKE)
def test_four_ranks_equal_one_process(name, runs):
    assert_alike(runs.ranks[0][name], runs.alone[name])
    for rank in runs.ranks[1:]:
        assert_same_bits(rank[name]["weights"], runs.ranks[0][name]["weights"])
        assert rank[name]["printed"] == []


@needs_mpi
def test_figures_are_weighted_by_tokens_and_a_lone_gradient_counts_once(runs):
    found = runs.ranks[0]["lopsided"]
    assert found["figures"] == [("train", 2, [5.0, 1.0])]
    assert found["weights"]["w"].item() == -3.0


@needs_mpi
@pytest.mark.parametrize("task", ["two", "several", "bio", "next_basket", "next_number"])
def test_scores_baselines_and_intervals_are_the_same_over_ranks(cli, task):
    scored_tasks.trained(task)[0].save("model")
    test = "test", "--init_model_path=model", "--test_data=test.jsonl", "--json"
    done = run(MPIEXEC, "-n", 3, *RGM, *test)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == scored_tasks.close(json.loads(cli(*test).stdout))


@needs_mpi
def test_early_stopping_leaves_the_same_checkpoints(runs):
    one, four = (sorted(os.listdir(folder / "stopped")) for folder in (runs.one, runs.four))
    assert one == four and "best" in one and "pass-00029" not in one


@needs_mpi
def test_a_run_resumes_on_another_number_of_ranks(runs):
    whole = runs.alone["resumable"]
    for found in (runs.ranks[0]["resumed"], mpi_scenarios.resumed(runs.one)):
        assert_alike({**found, "figures": found["figures"][:4]}, {**whole, "figures": whole["figures"][:4]})


@needs_mpi
def test_calls_and_bits_depend_on_neither_delays_nor_hash_seeds(runs, tmp_path):
    again = scenarios(tmp_path, 4, *ALIKE[:5], first_seed=11)
    assert len({rank["hash"] for rank in (*runs.ranks, *again)}) == 8
    calls = runs.ranks[0]["calls"]
    assert calls.count("Ialltoallv") > 100
    assert all(rank["calls"] == calls for rank in runs.ranks)
    assert all(rank["calls"] == calls[: len(again[0]["calls"])] for rank in again)
    for name in ALIKE[:5]:
        assert_same_bits(again[3][name]["weights"], runs.ranks[0][name]["weights"])
        assert again[0][name]["figures"] == runs.ranks[0][name]["figures"]


@needs_mpi
@pytest.mark.skipif(not target.IS_X86 or target.LANES == 4, reason="needs an x86 processor with AVX")
def test_ranks_on_unlike_processors_end_with_the_same_weights(tmp_path):
    """Nehalem has narrower vectors, and no fused multiply-add."""
    ranks = scenarios(tmp_path, 2, "processors", last_has=["NUMBA_CPU_NAME=nehalem", "NUMBA_CPU_FEATURES="])
    (cpu, ours), (other_cpu, theirs) = (rank["processors"] for rank in ranks)
    assert cpu != other_cpu
    for method, weights in ours.items():
        assert_same_bits(theirs[method], weights)


@needs_mpi
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("graph", "model's parameters: at table > width, rank 0 has 19, but rank 2 has 20"),
        ("settings", "settings: at learning_rate, rank 0 has 0.02, but rank 2 has 0.5"),
        ("flags", "flags: at seed, rank 0 has null, but rank 2 has 7"),
        ("weights", "starting weights: at table, rank 0 has"),
        ("values", "of the train data: ranks 0 and 2 have other values of 'label' in the batch that starts at line"),
        ("length", "batch 1 of the train data: rank 0 has 4 samples there, but rank 2 has 3"),
    ],
)
def test_ranks_that_differ_say_how(name, message, runs):
    assert all(message in rank["disagreements"][name] for rank in runs.ranks)


# The command


@needs_mpi
@pytest.mark.parametrize("case", ["core_print_nested", "gen_attention_beam"])
def test_recorded_case(case, shared):
    check = runpy.run_path(str(shared / "legacy" / "conform"))["check"]
    trainer = shlex.join([MPIEXEC, "-n", "3", *RGM, "train"])
    check(shared / "legacy" / "cases" / case, SimpleNamespace(trainer=trainer, print_flag="--print_format=frames"))


@needs_mpi
def test_predictions_of_standard_input_keep_their_order(nested_rnn, cli):
    cli(*TRAIN[3:], "--num_passes=1")
    lines = "".join(f'{{"word": [{[1 + number % 9] * (1 + number * 5 % 7)}]}}\n' for number in range(9))
    flags = ["predict", "--init_model_path=out", "--batch_size=4"]
    done, alone = run(MPIEXEC, "-n", 2, *RGM, *flags, input=lines), cli(*flags, input=lines).stdout
    found, wanted = ([float(each) for each in re.findall(r"[\d.]+", text)] for text in (done.stdout, alone))
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 9
    np.testing.assert_allclose(found, wanted, rtol=1e-5)
    assert done.stderr.count("above 64 KB. Name a file instead") == is_mpich()
    assert run(MPIEXEC, "-n", 2, *RGM, *flags, "--output=found.jsonl", input=lines).returncode == 0
    assert Path("found.jsonl").read_text("utf-8") == done.stdout


@needs_mpi
@pytest.mark.parametrize("route", ["from the launcher", "to every rank"])
def test_a_large_standard_input_is_predicted_whole(route, nested_rnn, cli):
    if route == "from the launcher" and is_mpich():
        pytest.skip("MPICH's mpiexec cannot pass on more than 64 KB")
    cli(*TRAIN[3:], "--num_passes=1")
    lines, predict = f'{{"word": [[1, 2]]{" " * 5000}}}\n' * 1000, [*RGM, "predict", "--init_model_path=out"]
    if route == "from the launcher":
        done = run(MPIEXEC, "-n", 2, *predict, input=lines)
    else:  # as srun sends it, no faster than the slowest rank reads
        (nested_rnn / "new.jsonl").write_text(lines)
        os.mkfifo("pipe")
        first, second = (f"{start} {shlex.join(predict)}" for start in ("< pipe", "tee pipe < new.jsonl |"))
        done = run(MPIEXEC, "-n", 1, "sh", "-c", first, ":", "-n", 1, "sh", "-c", second)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 1000)


@needs_mpi
@pytest.mark.parametrize("name", ["SIGUSR1", "SIGINT", "SIGTERM"])
def test_a_signal_to_the_launcher_saves_after_a_slow_batch(name, nested_rnn):
    if name != "SIGUSR1" and not is_mpich():
        pytest.skip("Open MPI's mpiexec kills its ranks within a second of this signal")
    provider = nested_rnn / "provider.py"
    slow = "    print('reading', file=sys.stderr, flush=True)\n    time.sleep(3)\n    with open("
    provider.write_text("import sys, time\n" + provider.read_text().replace("    with open(", slow))
    with subprocess.Popen(
        [MPIEXEC, "-n", "2", *TRAIN], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as launcher:
        next(line for line in launcher.stderr if "reading" in line)
        launcher.send_signal(signal.Signals[name])
        log = launcher.stderr.read()
    assert f"Stopped by {name}. Add --resume to continue from out/pass-0000" in log
    assert rgm.load(nested_rnn / "out").parameters.flat.any()


@needs_mpi
def test_ranks_need_nothing_that_only_posix_has(nested_rnn, cli):
    cli(*TRAIN[3:], "--num_passes=1")
    hidden = [sys.executable, without_posix.__file__]
    done = run(MPIEXEC, "-n", 2, *hidden, *TRAIN[3:], "--num_passes=2", "--resume", env=without_posix.environment())
    assert done.returncode == 0 and "Pass=1" in done.stderr, done.stderr


@needs_mpi
def test_a_mistake_of_all_ranks_is_told_once(nested_rnn):
    done = run(MPIEXEC, "-n", 2, *RGM, "train", "--config=config.py", "--num_pases=2")
    assert done.returncode == 2 and done.stderr.count("--num_pases") == 1


@needs_mpi
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise ValueError('the disk is on fire')", "(?s)Rank 1 of 2.*the disk is on fire"),
        ("os.kill(os.getpid(), 9)", "(?i)signal 9|killed"),
        ("os.kill(os.getpid(), 15)", "Stopped by SIGTERM. Add --resume to continue from out/pass-0000"),
    ],
)
def test_one_failing_rank_ends_the_job(fault, cause, nested_rnn):
    provider = nested_rnn / "provider.py"
    failing = f"    if (RANK, file_name) == (1, 'train.txt') and next(READS) == 2:\n        {fault}\n    with open("
    head = "import itertools, os\nfrom mpi4py import MPI\nRANK, READS = MPI.COMM_WORLD.rank, itertools.count()\n"
    provider.write_text(head + provider.read_text().replace("    with open(", failing))
    done = run(MPIEXEC, "-n", 2, *TRAIN)
    assert done.returncode and re.search(cause, done.stdout + done.stderr), done
    assert "Stopped" not in cause or done.returncode == 128 + signal.SIGTERM
    assert "Pass=3" not in done.stderr and done.stderr.count("Pass=0") == 1
    assert rgm.load(nested_rnn / "out").parameters.flat.any()


# Python


@pytest.fixture
def program(folder):
    """Run a function of mpi_program.py on two ranks, in a folder with its data and config."""
    labels = [("good", "bad")[number % 3 == 0] for number in range(60)]
    rows = [f"the {'very ' * (number % 5)}{label} soup {number},{label}" for number, label in enumerate(labels)]
    Path("notes.csv").write_text("\n".join(["text,label", *rows]))
    rgm.init("notes.csv", "label")
    command = MPIEXEC, "-n", 2, sys.executable, mpi_program.__file__
    return lambda name: run(*command, name, input=Path("notes.csv").read_text())


def stored(name):
    return json.loads(Path(f"{name}.json").read_text())


@needs_mpi
def test_a_program_gets_on_every_rank_what_it_gets_alone(program):
    done, (_, alone) = program("everything"), mpi_program.everything()
    assert done.returncode == 0, done.stderr
    found = stored("0-of-2")
    assert found == stored("1-of-2") and len(found["costs"]) == 5 and len(found["records"]) == 60
    np.testing.assert_allclose(found.pop("weights"), alone.pop("weights"), rtol=1e-4, atol=1e-6)
    assert found == scored_tasks.close(alone)
    assert sorted(map(str, Path().glob("*-1-of-2*"))) == []
    assert sorted(os.listdir("run-0-of-2")) == sorted(os.listdir("run-0-of-1"))
    assert rgm.load("saved-0-of-2").predict("notes.csv") == scored_tasks.close(alone["records"])
    assert len(Path("predicted-0-of-2.jsonl").read_text().splitlines()) == 60


@needs_mpi
def test_a_program_may_share_its_standard_input(program):
    done = program("shared_input")
    assert done.returncode == 0, done.stderr
    assert stored(0) == stored(1) == scored_tasks.close(mpi_program.opened().predict("notes.csv"))


@needs_mpi
def test_ranks_of_a_program_that_go_different_ways_are_refused(program):
    done = program("mistakes")
    assert done.returncode == 0, done.stderr
    wanted = {
        "one calls": "rank 0 is at evaluate, but rank 1 is at the end of mpi_ranks",
        "callback": "rank 0 is at evaluate, but rank 1 is at the end of fit's callback",
        "settings": "at batch_size, rank 0 has 4, but rank 1 has 5",
        "data": "ranks 0 and 1 have other values of 'text'",
        "weights": "the ranks differ in their starting weights",
        "stops reading": "rank 0 is at a batch of predictions, but rank 1 is at the end of mpi_ranks",
        "live": "live streams are for one process",
        "after the block": "read them within their `rgm.mpi_ranks` block",
    }
    assert stored(0) == stored(1)
    for name, message in wanted.items():
        assert message in stored(0)[name]


@needs_mpi
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("one_raises", "Rank 1 of 2.*the disk is on fire"),
        ("one_catches", "Rank 0 of 2.*notes.csv is a file"),
        ("one_has_input", "Rank 1 of 2.*only rank 0 has standard input"),
        ("one_shares_input", "all or none must set share_input"),
        ("one_leaves", "Rank 0 of 2.*rank 1 is at the end of the program"),
    ],
)
def test_one_failing_rank_ends_a_program(name, cause, program):
    done = program(name)
    assert done.returncode and re.search(cause, done.stderr, re.DOTALL), done


@needs_mpi
def test_a_program_that_does_not_ask_runs_as_separate_processes(program):
    assert program("separate").returncode == 0
    assert len(list(Path().glob("run-*/pass-00000"))) == 2
    assert [stored(each.stem) for each in Path().glob("*.json")] == [False, False]


# Launching


@pytest.mark.parametrize(
    ("environment", "wanted"),
    [
        ({}, None),
        ({"PMI_RANK": "1", "PMI_SIZE": "3"}, Launch(1, 3)),
        ({"PMI_RANK": "0", "PMI_SIZE": "1"}, None),
        ({"PMI_RANK": "1", "PMI_SIZE": "3", "RGM_NO_MPI": "1"}, None),
        ({"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8", "SLURM_PROCID": "0", "PMIX_RANK": "5"}, (5, 8)),
        ({"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "4"}, Launch(2, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, None),
        ({"PMIX_RANK": "2"}, Launch(2, None)),
    ],
)
def test_launchers_are_recognised(environment, wanted):
    assert detect(environment) == wanted


@pytest.mark.parametrize(
    ("terminal", "is_the_task", "launcher", "wanted"),
    [
        ("/dev/pts/1", False, {}, None),  # typed in the shell
        ("/dev/pts/1", False, {"PMI_RANK": "0", "PMI_SIZE": "4"}, None),  # in that of srun --mpi=pmi2
        ("/dev/pts/1", True, {}, (0, 4)),  # srun --pty rgm
        (None, False, {}, (0, 4)),  # srun, typed in the shell
        (None, False, {"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
        ("/dev/pts/1", False, {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (1, 2)),
    ],
)
def test_a_shell_from_srun_is_no_launch(terminal, is_the_task, launcher, wanted, monkeypatch):
    monkeypatch.setattr(psutil.Process, "terminal", lambda process: terminal)
    step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "40445"}
    assert detect({**step, "SLURM_TASK_PID": str(os.getpgrp() + (not is_the_task)), **launcher}) == wanted


@pytest.mark.parametrize("words", [("train", "--help"), ("predict", "-h"), ("inspect", "--config=config.py")])
def test_help_and_other_commands_run_on_the_first_rank_without_mpi(words, nested_rnn, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "rgm.distributed.mpi", None)
    alone = cli(*words).output
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert cli(*words).output == alone != ""
    monkeypatch.setenv("SLURM_PROCID", "1")
    assert cli(*words).output == ""


def test_without_a_launcher_mpi_is_not_imported(nested_rnn, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "Pass=0" in cli(*TRAIN[3:], "--num_passes=1").output
    assert "mpi4py.MPI" not in sys.modules


def test_a_launch_without_the_extra_says_what_to_install(nested_rnn, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "extra 'mpi', or: pip install mpi4py" in cli(*TRAIN[3:], fails=True).stderr
    assert not (nested_rnn / "out").exists()


@needs_mpi
def test_a_launcher_of_another_mpi_is_refused(nested_rnn):
    done = run(*TRAIN, env={**os.environ, "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"})
    assert done.returncode == 1 and "started 2 ranks, but MPI sees 1" in done.stderr
