"""What this process may really use, container limits included."""

from __future__ import annotations

import math
import os
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(folder / "cpu.max") for folder in _groups("")]
    quotas += [
        _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us") for folder in _groups("cpu")
    ]
    return min([cores, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def _groups(controller: str) -> list[Path]:
    """This process's control group and those above it: of version 2, or with a controller's name of version 1."""
    try:
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return []
    paths = [Path(path.lstrip("/")) for _, controllers, path in lines if controller in controllers.split(",")]
    return [CGROUPS / controller / folder for path in paths for folder in (path, *path.parents)]


def _numbers(file: Path) -> list[int]:
    """No limit is written as 'max' or -1."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
