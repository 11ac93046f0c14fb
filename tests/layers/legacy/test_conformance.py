"""The original trainer's recorded cases, judged by their own `conform` script but run in this process."""

import contextlib
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from rgm.cli import main

LEGACY = Path(__file__).resolve().parents[4] / "shared" / "legacy"
CASES = sorted(case.name for case in LEGACY.glob("cases/*") if case.is_dir())


def run_here(command, cwd, **options):
    with contextlib.chdir(cwd):
        result = CliRunner().invoke(main, command, catch_exceptions=False)
    return subprocess.CompletedProcess(command, result.exit_code, result.output)


@pytest.fixture(scope="module")
def check(shared):
    judge = runpy.run_path(str(shared / "legacy" / "conform"))["check"]
    judge.__globals__["subprocess"] = SimpleNamespace(run=run_here, PIPE=None, STDOUT=None)
    return judge


@pytest.mark.parametrize("case", CASES or ["absent"])
def test_recorded_case(case, check):
    check(LEGACY / "cases" / case, SimpleNamespace(trainer="train", print_flag="--print_format=frames"))
