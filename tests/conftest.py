import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rgm.cli import main

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data and recorded cases, which is not part of the repository."""
    path = ROOT.parent / "shared"
    if not path.is_dir():
        pytest.skip("needs ../shared, which holds third-party data and the original trainer's recorded cases")
    return path


@pytest.fixture(autouse=True)
def eager_workers(monkeypatch):
    """Tests' batches are too small to wake a worker, and would then never run side by side. This changes no bit."""
    monkeypatch.setattr("rgm.runtime.threads.WORTH_WAKING", 0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def nested_rnn(folder):
    """A working directory with the nested RNN example: config.py, provider.py, train.list and test.list."""
    shutil.copytree(ROOT / "data" / "nested_rnn", folder, dirs_exist_ok=True)
    return folder


@pytest.fixture
def cli(folder):
    """Run `rgm` in this process, in `folder`: `cli("train", "--config=config.py")`, or `cli(..., fails=True)`.

    The result has `stdout`, `stderr`, `output` (both) and `exit_code`. An exception that a user would see as a
    traceback is raised.
    """

    def run(*arguments, input=None, fails=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, f"exit {result.exit_code}\n{result.output}"
        return result

    return run


@pytest.fixture
def spawn(folder):
    """Start `rgm` as a process of its own, for signals, pipes and terminals. Takes the arguments of `Popen`."""
    started = []

    def start(*arguments, **options):
        environment = {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"}
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
        started.append(subprocess.Popen([sys.executable, "-m", "rgm.cli", *map(str, arguments)], **defaults | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
