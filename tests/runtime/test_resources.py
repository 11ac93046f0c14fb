"""The default cores and memory stay within what a container or a Slurm job allows."""

import os
from types import SimpleNamespace

import psutil
import pytest

from rgm.runtime import resources

GIGABYTE = 1 << 30


@pytest.fixture(autouse=True)
def host(monkeypatch):
    """A host of 64 cores and 256 GB, with no control group and no Slurm."""
    monkeypatch.setattr(resources, "allowed_cores", lambda: set(range(64)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GIGABYTE))
    monkeypatch.setattr(resources, "_groups", lambda controller: [])
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def test_container_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_groups", lambda controller: [] if controller else [tmp_path])
    (tmp_path / "memory.max").write_text("1073741824\n")
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert (resources.usable_memory(), resources.usable_cores()) == (GIGABYTE, 1)
    assert resources.default_budget(0, 1) == 384 << 20
    (tmp_path / "memory.max").write_text("max\n")
    assert resources.usable_memory() == 256 * GIGABYTE


@pytest.mark.parametrize(
    ("allocation", "sharers", "cores", "gigabytes"),
    [
        ({}, 1, 64, 256),
        ({}, 100, 1, 256),
        ({"CPUS_PER_TASK": 4, "MEM_PER_NODE": 2048}, 1, 4, 2),
        ({"CPUS_PER_TASK": 4, "MEM_PER_CPU": 1024}, 1, 4, 4),
        ({"CPUS_ON_NODE": 6, "MEM_PER_CPU": 1024}, 1, 6, 6),
        ({"MEM_PER_CPU": 1024}, 1, 64, 1),
        ({"CPUS_PER_TASK": 4, "CPUS_ON_NODE": 12, "MEM_PER_CPU": 1024}, 3, 4, 12),  # srun -n 3 -c 4
        ({"CPUS_PER_TASK": 8, "CPUS_ON_NODE": 8}, 4, 2, 256),  # mpiexec -n 4 in a job of one task
        ({"CPUS_PER_TASK": 100, "MEM_PER_NODE": 10**6}, 1, 64, 256),
        ({"CPUS_PER_TASK": "", "MEM_PER_NODE": 0}, 1, 64, 256),  # --mem=0 asks for all
    ],
)
def test_a_slurm_allocation_counts_without_a_control_group(allocation, sharers, cores, gigabytes, monkeypatch):
    for name, value in allocation.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (resources.usable_cores(sharers), resources.usable_memory()) == (cores, gigabytes * GIGABYTE)
