"""Compile kernels once for each machine, and load them in milliseconds after that.

numba's own cache keeps an old callee when another file changes, and trusts a cut-off file. Here each module's kernels
are one object file, named by a hash of every source that they can reach, the compiler, its settings and the processor.
It carries a checksum and is written atomically, so a damaged or half-written file is only a miss. So is a file that
another user could have written, since loading it would run their code.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib
import logging
import os
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
import platformdirs

from rgm.kernels import compiler, target
from rgm.kernels.lowering import ENTRY_POINTS, EntryPoint, code_settings

_COMPILER = [f"rgm.kernels.{name}" for name in ("compiler", "jit", "lowering", "target", "types")]
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_lock = threading.RLock()
_built: dict[str, bytes] = {}
_addresses: dict[str, int] = {}

log = logging.getLogger("rgm")


def folders() -> list[Path]:
    """The folders in which compiled kernels are kept, in order of preference."""
    if chosen := os.environ.get("RGM_CACHE_DIR"):
        return [Path(chosen)]
    return [platformdirs.user_cache_path("rgm", appauthor=False), Path(tempfile.gettempdir(), f"rgm-{_user() or 0}")]


def load(kernel: EntryPoint) -> int:
    """Load a kernel, and give its address.

    The first miss compiles all kernels, so that no later config waits. Only a module that sets `ON_DEMAND` is left
    until it is used, since it serves an option that most runs are not given.
    """
    module = kernel.function.__module__
    with _lock:
        if kernel.symbol not in _addresses:
            code = _built.get(module) or _read(module) or _compile_missing(module)
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses.update({each.symbol: engine.get_function_address(each.symbol) for each in _kernels(module)})
        return _addresses[kernel.symbol]


def all_kernels() -> dict[str, list[EntryPoint]]:
    """Import every module that defines kernels, and give those kernels by module."""
    root = Path(__file__).parents[1]
    for file in sorted(root.rglob("*.py")):
        if b"\n@kernel" in file.read_bytes():
            importlib.import_module(".".join(("rgm", *file.relative_to(root).with_suffix("").parts)))
    return {module: _kernels(module) for module in dict.fromkeys(each.function.__module__ for each in ENTRY_POINTS)}


def _kernels(module: str) -> list[EntryPoint]:
    return [each for each in ENTRY_POINTS if each.function.__module__ == module]


def _usual_modules() -> list[str]:
    """The modules of kernels that are compiled together."""
    return [module for module in all_kernels() if not getattr(sys.modules[module], "ON_DEMAND", False)]


def _compile_missing(wanted: str) -> bytes:
    """Compile the usual modules that the cache lacks, and `wanted`, whose object code is returned."""
    log.info("Compiling kernels for this processor. This happens once, and takes under a minute.")
    modules = dict.fromkeys([*_usual_modules(), wanted])
    # `wanted` stays in even if another process has just cached it, so that its code gets into `_built`.
    missing = [module for module in modules if module == wanted or not (module in _built or _read(module))]
    is_worth_sharing = len(missing) > 2 and (os.cpu_count() or 1) > 1
    with _second_compiler() if is_worth_sharing else contextlib.nullcontext():
        _compile(missing)
    if not all(map(_read, missing)):
        log.warning(
            f"The kernels cannot be kept in {folders()[0]}, so every run will compile them."
            " Set RGM_CACHE_DIR to a folder of your own, on a disk that has permissions."
        )
    return _built[wanted]


def _compile(modules: Iterable[str]) -> None:
    for module in modules:
        if code := _read(module):  # another process has been quicker
            _built[module] = code
        else:
            _built[module] = compiler.compile_object(_kernels(module))
            _write(module, _built[module])


def compile_from_the_end() -> None:
    """Compile the modules that the cache lacks, last first. This is the work of the second compiling process."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _compile(reversed(_usual_modules()))


def _exit_with_parent() -> None:
    """Exit when standard input ends. It is a pipe from the parent, so it closes however that process dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


@contextlib.contextmanager
def _second_compiler() -> Iterator[None]:
    """Run a second compiling process, as numba uses one core. It starts at the other end, and shares the cache."""
    script = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as cache; cache.compile_from_the_end()"
    streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # then this process does it all
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", script], **streams))
            stack.callback(process.kill)
        yield


@cache
def _engine() -> Any:
    """The one LLVM execution engine, which holds all loaded object files."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.target_machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # never freed: a worker may spin in it while Python exits
    return engine


def _reached(module: str) -> set[str]:
    """The modules whose native functions this one can call, itself included."""
    reached, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            native = (item for item in vars(sys.modules[name]).values() if type(item).__name__ == "_Intrinsic")
            waiting += [item._defn.defined_in for item in native]
    return reached


@cache
def _file_name(module: str) -> str:
    """The name of a module's object file, which holds a hash of all that its code depends on."""
    versions = sys.version_info[:2], np.__version__, numba.__version__, llvmlite.__version__
    key = hashlib.sha256(repr((versions, code_settings(), target.TRIPLE, target.CPU, target.FEATURES)).encode())
    for name in sorted(_reached(module).union(_COMPILER)):
        key.update(Path(str(sys.modules[name].__file__)).read_bytes())
        # numba freezes the numbers that a module imports, wherever they were defined.
        constants = {label: item for label, item in vars(sys.modules[name]).items() if label.isupper()}
        key.update(repr([pair for pair in constants.items() if isinstance(pair[1], int | float)]).encode())
    return f"{module}-{key.hexdigest()[:24]}.o"


def _checksum(name: str, code: bytes) -> bytes:
    """The first bytes of a file. They cover its name, so that one file cannot be renamed to stand for another."""
    return hashlib.sha256(name.encode() + code).digest()


def _user() -> int | None:
    """This user's id, or None on Windows."""
    return os.geteuid() if hasattr(os, "geteuid") else None


def _is_ours(folder: Path) -> bool:
    """Whether this user or root owns a folder. Windows shows no owners, but keeps others out of a user's home."""
    if _user() is None:
        return folder.resolve().is_relative_to(Path.home().resolve())
    return folder.stat().st_uid in (_user(), 0)


def _is_trusted(status: os.stat_result) -> bool:
    """Whether this is a plain file that only this user or root could have written."""
    is_protected = status.st_uid in (_user(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and (is_protected or _user() is None)


def _read(module: str) -> bytes | None:
    """A module's cached object code, or None if no folder has a trusted and undamaged copy."""
    for folder in folders():
        path = folder / _file_name(module)
        with contextlib.suppress(OSError):
            if _is_ours(folder) and _is_trusted(status := path.lstat()):
                with path.open("rb") as file:
                    checksum, code = file.read(_CHECKSUM_SIZE), file.read()
                    opened = os.fstat(file.fileno())  # the name may have passed to another file since the check
                if os.path.samestat(status, opened) and _is_trusted(opened) and checksum == _checksum(path.name, code):
                    return code
    return None


def _write(module: str, code: bytes) -> None:
    """Keep the code in the first folder that takes it, for all to read. With none, every run compiles."""
    name = _file_name(module)
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            if _is_ours(folder):
                with tempfile.TemporaryDirectory(".part", dir=folder) as private:
                    fresh = Path(private, name)
                    fresh.write_bytes(_checksum(name, code) + code)
                    fresh.chmod(0o644)
                    fresh.replace(folder / name)
                return
