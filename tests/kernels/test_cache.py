"""The cache of compiled kernels: what it trusts, what its key covers, and what it survives."""

import os
import signal
import stat
import subprocess
import sys

import psutil
import pytest

from rgm.kernels import cache, rows

MODULE = rows.__name__
NOBODY = 65534
needs_root = pytest.mark.skipif(cache._user() != 0, reason="only root can make another user's file")

CALLEE = """
from rgm.kernels.jit import inline
@inline
def number() -> int:
    return max(41, 1)
"""
PROBE = """
from callee import number
from rgm.kernels.jit import kernel
@kernel
def answer() -> int:
    return number()
"""
ONE_KERNEL = """
import logging, sys
from rgm.kernels import cache
from probe import answer
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(levelname)s")
cache.all_kernels = lambda: {"probe": [answer]}  # the rest would take a minute
print(answer())
"""
CACHED, COMPILED, NOT_KEPT = ["41"], ["INFO", "41"], ["INFO", "WARNING", "41"]


@pytest.fixture
def start(tmp_path):
    """Start a process that calls one kernel, whose callee is in another file. Keywords are environment variables."""
    (tmp_path / "callee.py").write_text(CALLEE)
    (tmp_path / "probe.py").write_text(PROBE)

    def run(script=ONE_KERNEL, **variables):
        paths = {"RGM_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        environment = {**os.environ, **paths, **variables}
        return subprocess.Popen([sys.executable, "-Bc", script], env=environment, stdout=subprocess.PIPE, text=True)

    return run


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The file of a module in a new cache."""
    monkeypatch.setenv("RGM_CACHE_DIR", str(tmp_path / "cache"))
    umask = os.umask(0o022)
    cache._write(MODULE, b"code")
    os.umask(umask)
    assert cache._read(MODULE) == b"code"
    (file,) = (tmp_path / "cache").iterdir()
    return file


def said(process):
    return process.communicate()[0].split()


@pytest.mark.slow
def test_the_cache_survives_races_damage_and_edits(start, tmp_path):
    assert [said(process)[-1] for process in [start() for _ in range(4)]] == ["41"] * 4
    assert said(start()) == CACHED
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert said(start()) == COMPILED
    (tmp_path / "callee.py").write_text(CALLEE.replace("41", "42"))
    assert said(start()) == ["INFO", "42"]


def test_a_module_that_another_process_caches_just_after_a_miss_is_loaded(start):
    assert said(start()) == COMPILED
    miss_once = "read, misses = cache._read, [None]\ncache._read = lambda name: misses.pop() if misses else read(name)"
    assert said(start(ONE_KERNEL.replace("print(", f"{miss_once}\nprint("))) == COMPILED


def test_kernels_run_with_nowhere_to_keep_them(start, tmp_path):
    assert said(start(RGM_CACHE_DIR=str(tmp_path / "probe.py" / "not a folder"))) == NOT_KEPT


def test_without_a_home_the_cache_is_in_the_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("RGM_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cache._write(MODULE, b"code")
    assert cache._read(MODULE) == b"code"


def test_sigterm_while_compiling_leaves_no_child(start):
    script = "import time\nfrom rgm.kernels import cache\nwith cache._second_compiler():\n"
    with start(script + "    print(flush=True)\n    time.sleep(300)") as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.terminate()
    assert parent.returncode == -signal.SIGTERM
    kept = child.environ()["RGM_CACHE_DIR"]
    child.wait(300)
    assert not os.path.exists(kept)  # so it stopped, and did not just finish


# Trust


@needs_root
def test_another_users_file_is_not_loaded_from_a_shared_folder(stored):
    stored.parent.chmod(0o1777)
    assert cache._read(MODULE) == b"code"
    os.chown(stored, NOBODY, NOBODY)
    assert cache._read(MODULE) is None


@needs_root
def test_another_users_folder_is_not_used(stored):
    os.chown(stored.parent, NOBODY, NOBODY)
    assert cache._read(MODULE) is None
    stored.unlink()
    cache._write(MODULE, b"code")
    assert not stored.exists()


@needs_root
def test_a_cache_that_root_built_serves_other_users(stored, monkeypatch):
    assert [stat.S_IMODE(each.stat().st_mode) for each in (stored.parent, stored)] == [0o755, 0o644]
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    assert cache._read(MODULE) == b"code"


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_a_file_that_others_may_write_is_not_loaded(mode, stored):
    stored.chmod(mode)
    assert cache._read(MODULE) is None
    cache._write(MODULE, b"new code")
    assert cache._read(MODULE) == b"new code"


def test_a_link_a_pipe_or_another_modules_file_is_not_loaded(stored, tmp_path):
    stored.symlink_to(stored.rename(tmp_path / "elsewhere"))
    assert cache._read(MODULE) is None
    stored.unlink()
    os.mkfifo(stored, 0o644)
    assert cache._read(MODULE) is None
    cache._write("rgm.kernels.simd", b"other code")
    next(stored.parent.glob("*simd*")).replace(stored)
    assert cache._read(MODULE) is None


def test_without_user_ids_only_the_home_folder_is_trusted(stored, monkeypatch, tmp_path):
    monkeypatch.delattr(os, "geteuid")
    stored.chmod(0o666)  # as Windows shows any file
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache._read(MODULE) == b"code"
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert cache._read(MODULE) is None


# The key


@pytest.mark.parametrize(
    "setting",
    [
        "OPT=0",
        "OPT=max",
        "LOOP_VECTORIZE=0",
        "SLP_VECTORIZE=1",
        "LLVM_REFPRUNE_PASS=0",
        "BOUNDSCHECK=1",
        "DEBUGINFO=1",
        "DEBUG_JIT=1",
        "EXTEND_VARIABLE_LIFETIMES=1",
    ],
)
def test_a_setting_that_changes_the_code_changes_the_name(setting, monkeypatch):
    name = cache._file_name.__wrapped__
    usual = name(MODULE)
    with monkeypatch.context() as patch:
        patch.setenv(*f"NUMBA_{setting}".split("="))
        assert name(MODULE) != usual
    with monkeypatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", "elsewhere")
        assert name(MODULE) == usual


def test_slow_kernels_are_not_kept_under_the_usual_name(start):
    assert [said(start(NUMBA_OPT="0")), said(start())] == [COMPILED, COMPILED]


def test_disabling_numbas_jit_changes_nothing(start, tmp_path):
    assert said(start(NUMBA_DISABLE_JIT="1", RGM_CACHE_DIR=str(tmp_path / "disabled"))) == said(start()) == COMPILED
    (usual,), (disabled,) = ((tmp_path / name).iterdir() for name in ("cache", "disabled"))
    assert usual.read_bytes() == disabled.read_bytes()
