"""The cores and memory that this process may use, container limits included, and sizes in bytes as text."""

import math
import os
import re
import sys
from pathlib import Path

from rgm.errors import ConfigError

if sys.platform != "win32":
    import resource

CGROUPS = Path("/sys/fs/cgroup")
UNITS = " KMGT"
ASSUMED_MEMORY, RESERVED, SMALLEST_DEFAULT = 8 << 30, 256 << 20, 32 << 20


def usable_cores() -> int:
    """The cores that this process may run on, or its control group's CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(folder / "cpu.max") for folder in _groups("")]
    for folder in _groups("cpu"):
        quotas.append(_numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us"))
    return min([cores, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def usable_memory() -> int:
    """The lowest limit on this process's memory, in bytes. It ignores what others are using, so that runs repeat."""
    files = [folder / name for folder in _groups("") for name in ("memory.max", "memory.high")]
    files += [folder / "memory.limit_in_bytes" for folder in _groups("memory")]
    limits = [size for file in files for size in _numbers(file)]
    if sys.platform != "win32":
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits += [soft for soft, _ in map(resource.getrlimit, (resource.RLIMIT_AS, resource.RLIMIT_DATA)) if soft > 0]
    return min(limits, default=ASSUMED_MEMORY)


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
