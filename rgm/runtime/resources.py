"""The cores and memory that this process may use, within a container or a Slurm job too, and sizes in bytes as text."""

import math
import os
import re
import sys
from pathlib import Path

import psutil

from rgm.errors import ConfigError

CGROUPS = Path("/sys/fs/cgroup")
UNITS = " KMGT"
RESERVED, SMALLEST_DEFAULT = 256 << 20, 32 << 20


def allowed_cores() -> set[int]:
    """The numbers of the cores that this process may run on. macOS binds no process to cores."""
    process = psutil.Process()
    return set(process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(os.cpu_count() or 1))


def usable_cores(sharers: int = 1) -> int:
    """The lowest limit on this process's cores: its affinity, its control group's quota or its Slurm allocation.

    Args:
        sharers: The processes, this one included, that divide those cores. Slurm's cores for each task are not divided.
    """
    quotas = [_numbers(folder / "cpu.max") for folder in _groups("")]
    for folder in _groups("cpu"):
        quotas.append(_numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us"))
    limits = [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    shared = min([len(allowed_cores()), *limits, *_slurm("CPUS_ON_NODE")])
    return min([max(shared // sharers, 1), *_slurm("CPUS_PER_TASK")])


def usable_memory() -> int:
    """The lowest limit on this process's memory, in bytes. It ignores what others are using, so that runs repeat."""
    files = [folder / name for folder in _groups("") for name in ("memory.max", "memory.high")]
    files += [folder / "memory.limit_in_bytes" for folder in _groups("memory")]
    limits = [size for file in files for size in _numbers(file)]
    if sys.platform == "linux":
        rlimits = map(psutil.Process().rlimit, (psutil.RLIMIT_AS, psutil.RLIMIT_DATA))
        limits += [soft for soft, _ in rlimits if soft > 0]
    cpus, *_ = _slurm("CPUS_ON_NODE") or _slurm("CPUS_PER_TASK") or [1]
    megabytes = _slurm("MEM_PER_NODE") or [each * cpus for each in _slurm("MEM_PER_CPU")]
    return min([psutil.virtual_memory().total, *limits, *(each << 20 for each in megabytes)])


def default_budget(parameter_bytes: int, threads: int) -> int:
    """Half of the memory left by Python, the parameters, their packed copies, gradients and optimiser state."""
    return max((usable_memory() - RESERVED - (6 + threads) * parameter_bytes) // 2, SMALLEST_DEFAULT)


def planning_limit() -> int:
    """The memory that a plan may take only to learn what a run would need. A plan is a few integers a row."""
    return min(usable_memory() // 4, 1 << 30)


def parse_size(size: int | str) -> int:
    """Bytes from a number, or from text such as '256MB' or '1.5 GiB'. A kilobyte is 1024 bytes either way."""
    found = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([KMGT])i?)?B?\s*", str(size), re.IGNORECASE)
    count = int(float(found[1]) * 1024 ** UNITS.index((found[2] or " ").upper())) if found else 0
    if not 0 < count < 2**62:
        raise ConfigError(f"a memory budget is a size above 0, such as 256MB or 2GB, not {size!r}")
    return count


def format_size(count: int) -> str:
    """Bytes as text such as '257MB'. It is rounded up, so that a budget of that size is enough."""
    power = next(power for power, unit in enumerate(UNITS) if count <= 10_000 * 1024**power or unit == UNITS[-1])
    return f"{-(-count // 1024**power)}{UNITS[power].strip()}B"


def _slurm(name: str) -> list[int]:
    """The number in one of Slurm's variables. An unset one has none, and nor has 0, meaning no limit."""
    text = os.environ.get(f"SLURM_{name}", "")
    return [int(text)] if text.isdecimal() and int(text) else []


def _groups(controller: str) -> list[Path]:
    """This process's control group and those above it: of version 2, or with a controller's name of version 1."""
    try:
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return []
    paths = [Path(path.lstrip("/")) for _, controllers, path in lines if controller in controllers.split(",")]
    return [CGROUPS / controller / folder for path in paths for folder in (path, *path.parents)]


def _numbers(file: Path) -> list[int]:
    """The numbers in a control group's file. A missing file has none, and nor has 'max' or -1, meaning no limit."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
