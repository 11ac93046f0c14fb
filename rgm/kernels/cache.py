"""Compile kernels once for each machine, and load them in milliseconds after that.

numba's own cache keeps an old callee when another file changes, and trusts a cut-off file. Here each module's kernels
are one object file, named by a hash of every source that they can reach, the compiler and the processor. It carries
a checksum and is written atomically, so a damaged or half-written file is only a miss.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib
import logging
import os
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

from rgm.kernels import compiler, target
from rgm.kernels.jit import KERNELS, Kernel

_COMPILER = ("rgm.kernels.compiler", "rgm.kernels.jit", "rgm.kernels.target", "rgm.kernels.types")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_lock = threading.RLock()
_built: dict[str, bytes] = {}
_addresses: dict[str, int] = {}


def folders() -> list[Path]:
    """The folders in which compiled kernels are kept, in order of preference."""
    if chosen := os.environ.get("RGM_CACHE_DIR"):
        return [Path(chosen)]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(home, "rgm"), Path(tempfile.gettempdir(), f"rgm-{_user()}")]


def load(kernel: Kernel) -> int:
    """Load a kernel, and give its address. The first miss compiles all kernels, so that no later config waits."""
    module = kernel.function.__module__
    with _lock:
        if kernel.symbol not in _addresses:
            code = _built.get(module) or _read(module) or _compile_missing()[module]
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses.update({each.symbol: engine.get_function_address(each.symbol) for each in _kernels(module)})
        return _addresses[kernel.symbol]


def all_kernels() -> dict[str, list[Kernel]]:
    """Import every module that defines kernels, and give those kernels by module."""
    root = Path(__file__).parents[1]
    for file in sorted(root.rglob("*.py")):
        if b"\n@kernel" in file.read_bytes():
            importlib.import_module(".".join(("rgm", *file.relative_to(root).with_suffix("").parts)))
    return {module: _kernels(module) for module in dict.fromkeys(each.function.__module__ for each in KERNELS)}


def _kernels(module: str) -> list[Kernel]:
    return [each for each in KERNELS if each.function.__module__ == module]


def _compile_missing() -> dict[str, bytes]:
    logging.getLogger("rgm").info("Compiling kernels for this processor. This happens once, and takes under a minute.")
    missing = [module for module in all_kernels() if module not in _built and not _read(module)]
    is_worth_sharing = len(missing) > 2 and (os.cpu_count() or 1) > 1
    with _second_compiler() if is_worth_sharing else contextlib.nullcontext():
        _compile(missing)
    return _built


def _compile(modules: Iterable[str]) -> None:
    for module in modules:
        if code := _read(module):  # another process has been quicker
            _built[module] = code
        else:
            _built[module] = compiler.compile_object(_kernels(module))
            _write(module, _built[module])


def compile_from_the_end() -> None:
    """Compile the modules that the cache lacks, last first. This is the work of the second compiling process."""
    _compile(reversed(all_kernels()))


@contextlib.contextmanager
def _second_compiler() -> Iterator[None]:
    """Run a second compiling process, as numba uses one core. It starts at the other end, and shares the cache."""
    script = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as cache; cache.compile_from_the_end()"
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # then this process does it all
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", script], **quiet))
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
    key = hashlib.sha256(repr((numba.__version__, llvmlite.__version__, target.TRIPLE, target.CPU)).encode())
    key.update(target.FEATURES.encode())
    for name in sorted(_reached(module).union(_COMPILER)):
        key.update(Path(str(sys.modules[name].__file__)).read_bytes())
        # numba freezes the numbers that a module imports, wherever they were defined.
        constants = {label: item for label, item in vars(sys.modules[name]).items() if label.isupper()}
        key.update(repr([pair for pair in constants.items() if isinstance(pair[1], int | float)]).encode())
    return f"{module}-{key.hexdigest()[:24]}.o"


def _user() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0


def _is_ours(folder: Path) -> bool:
    """Whether this user or root owns a folder. Its files are code, so another user's folder is not used."""
    return folder.stat().st_uid in (_user(), 0)


def _read(module: str) -> bytes | None:
    """A module's cached object code, or None if no folder has an undamaged copy."""
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / _file_name(module)).read_bytes()
            checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
            if _is_ours(folder) and hashlib.sha256(code).digest() == checksum:
                return code
    return None


def _write(module: str, code: bytes) -> None:
    """Keep the code in the first folder that takes it. With none, every run compiles."""
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_ours(folder):
                with tempfile.NamedTemporaryFile(dir=folder, suffix=".part", delete=False) as file:
                    file.write(hashlib.sha256(code).digest() + code)
                os.replace(file.name, folder / _file_name(module))
                return
