"""What the scripts share: their flags, a process for each contestant, timing and tables."""

from __future__ import annotations

import argparse
import importlib
import os
import pickle
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PEERS = {"torch": "PyTorch", "jax": "JAX", "onnx": "ONNX Runtime", "pandas": "pandas", "cells": "PyTorch"}
PACKAGES = {"torch": ("torch",), "jax": ("jax",), "onnx": ("onnx", "onnxruntime"), "pandas": ("pandas", "pyarrow")}
PACKAGES["cells"] = ("torch", "transformers", "xlstm", "minGRU-pytorch")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
# glibc then keeps large buffers, as a tuned allocator does, where it would map fresh pages for each batch.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+avx,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2,+sse4.1,+ssse3,+sse3,+sse2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


# Flags


def parser(
    description: str | None, rows: Collection[str], *, data: bool = True, rounds: bool = False
) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)}; by default all")
    made.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs; the figures mean nothing")
    made.add_argument("--no-peers", action="store_true", help="rgm alone")
    if data:
        made.add_argument("--data", type=Path, metavar="FOLDER", help="the real data sets; by default, generate data")
    if rounds:  # a machine's speed drifts
        made.add_argument("--rounds", type=int, default=3, help="how many turns each contestant has")
    return made


def start(
    flags: argparse.ArgumentParser, arguments: Sequence[str] | None, rows: Collection[str], peers: Collection[str]
) -> argparse.Namespace:
    """Read the flags and print the conditions. The result has the chosen `rows` and the installed `peers`."""
    options = flags.parse_args(arguments)
    if unknown := [name for name in options.rows if name not in rows]:
        flags.error(f"there is no row '{unknown[0]}'; choose from {', '.join(rows)}")
    options.rows = options.rows or list(rows)
    wanted = [] if options.no_peers else list(peers)
    options.peers = [peer for peer in wanted if all(map(_version, PACKAGES[peer]))]
    packages = ["rgm", "numba", "numpy", *(each for peer in options.peers for each in PACKAGES[peer])]
    print(f"- Processor: {_processor()}, {CORES} cores")
    print(f"- Versions: Python {platform.python_version()}, {', '.join(f'{p} {_version(p)}' for p in packages)}")
    folder = getattr(options, "data", None)
    print(f"- Data: real, from {folder}" if folder else "- Data: generated")
    for peer in wanted:
        if peer not in options.peers:
            print(f"- Skipped: {PEERS[peer]}, which needs `pip install {' '.join(PACKAGES[peer])}`")
    if options.quick:
        options.rounds = 1
        print("- Quick run: the sizes are tiny, and the figures mean nothing")
    return options


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _processor_facts() -> str:
    file = Path("/proc/cpuinfo")
    return file.read_text() if file.exists() else ""


def has_feature(*names: str) -> bool:
    return not set(names).isdisjoint(_processor_facts().split())


def _processor() -> str:
    named = re.search(r"model name\s*: (.*)", _processor_facts())
    vectors = " with AVX-512" if has_feature("avx512f") else " with AVX2" if has_feature("avx2") else ""
    return (named[1] if named else platform.processor() or platform.machine()) + vectors


# Processes


def isolated(target: str, *arguments: Any, environment: Mapping[str, str] | None = None) -> Any:
    """Call `module.function` of this package in a new process, which takes its idle threads with it when it ends."""
    inherited = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call.pickle")
        file.write_bytes(pickle.dumps(arguments))
        command = [sys.executable, "-m", "benchmarks.harness", target, str(file)]
        done = subprocess.run(
            command, cwd=ROOT, env={**inherited, **(environment or {})}, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{done.stderr}{target} ended with status {done.returncode}")
        return pickle.loads(file.read_bytes())


def call(target: str, *arguments: Any) -> Any:
    module, function = target.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)(*arguments)


# Measuring


def seconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def timings(run: Callable[[], object], patience: float) -> list[float]:
    """Of as many calls as start within `patience` seconds, and at least one."""
    end, times = time.perf_counter() + patience, [seconds(run)]
    while time.perf_counter() < end:
        times.append(seconds(run))
    return times


def fastest(run: Callable[[], object], patience: float) -> float:
    """The best time after one call to warm up. Other work on a machine only ever adds time."""
    run()
    return min(timings(run, patience))


def peak_resident() -> int:
    """In bytes. On Linux, getrusage would count the parent's peak too."""
    status = Path("/proc/self/status")
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return 1024 * int(found[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def product_rate(threads: int, quick: bool, environment: Mapping[str, str] | None = None) -> float:
    """FLOP/s of a large float32 matrix product in NumPy's BLAS."""
    limits = {**(environment or {}), **dict.fromkeys(THREAD_VARIABLES, str(threads))}
    return float(isolated("harness._product_rate", *((128, 0.0) if quick else (2048, 1.5)), environment=limits))


def _product_rate(size: int, patience: float) -> float:
    import numpy as np

    left, right, out = np.random.default_rng(0).standard_normal((3, size, size), np.float32)
    return 2 * size**3 / fastest(lambda: np.matmul(left, right, out=out), patience)


# Printing


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, with each row shown as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join('' if cell is None else str(cell) for cell in row)} |", flush=True)


def duration(time: float | None) -> str:
    if time is None:
        return ""
    scale, unit = (1, "s") if time >= 0.9995 else (1e3, "ms") if time >= 0.9995e-3 else (1e6, "us")
    return f"{float(f'{time * scale:.3g}'):g} {unit}"


def megabytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MB"


def ratio(above: float | None, below: float) -> str:
    return "" if above is None else f"{above / below:.2f}x"


if __name__ == "__main__":
    _, target, name = sys.argv
    Path(name).write_bytes(pickle.dumps(call(target, *pickle.loads(Path(name).read_bytes()))))
