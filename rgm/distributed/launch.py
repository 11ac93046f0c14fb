"""Detecting a launcher such as `mpiexec` or `srun` from the environment, and connecting to MPI."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import psutil

from rgm.errors import ConfigError

if TYPE_CHECKING:
    from rgm.distributed.mpi import MpiCommunicator

# The variables of rank and size, innermost launcher first: in a Slurm job, mpiexec starts its own helpers with srun.
# SLURM_NTASKS would not do, since a batch script has it too.
OPEN_MPI = "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"
VARIABLES: tuple[tuple[str, ...], ...] = (
    OPEN_MPI,
    ("PMI_RANK", "PMI_SIZE"),
    ("PMI_ID",),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK",),
)
OPT_OUT = "RGM_NO_MPI"


class Launch(NamedTuple):
    """A process's rank and the number of ranks, as the launcher states them."""

    rank: int
    size: int | None  # some launchers tell only MPI


def detect(environment: Mapping[str, str] = os.environ) -> Launch | None:
    """The launch that environment variables describe, or None for a single process."""
    if environment.get(OPT_OUT, "0") not in ("", "0"):
        return None
    # Open MPI's ranks keep the terminal of the shell that started them. Those of srun and MPICH have none.
    for names in [OPEN_MPI] if _is_in_slurm_shell(environment) else VARIABLES:
        found = [environment.get(name, "") for name in names]
        if all(text.isdecimal() for text in found):
            launch = Launch(int(found[0]), int(found[1]) if len(found) > 1 else None)
            return None if launch.size == 1 else launch
    return None


def _is_in_slurm_shell(environment: Mapping[str, str]) -> bool:
    """Whether this was typed in a shell from `srun --pty`, which is itself rank 0 and passes its variables on.

    Such a command has a terminal, and the shell gives it a process group of its own.
    """
    if sys.platform == "win32" or "SLURM_PTY_PORT" not in environment:
        return False
    return bool(psutil.Process().terminal()) and str(os.getpgrp()) != environment.get("SLURM_TASK_PID")


def limits_standard_input(environment: Mapping[str, str] = os.environ) -> bool:
    """Whether the launcher is MPICH's, which fails as soon as 64 KB of standard input is waiting to be read."""
    return "MPI_LOCALNRANKS" in environment


def join(launch: Launch) -> MpiCommunicator:
    """Initialise MPI. Raises `ConfigError` if it is not installed, or does not belong with the launcher."""
    try:
        from rgm.distributed.mpi import MpiCommunicator
    except (ImportError, RuntimeError) as error:
        raise ConfigError(_what_to_install(error)) from None
    ranks = MpiCommunicator()
    if launch.size not in (None, ranks.size):
        raise ConfigError(
            f"the launcher started {launch.size} ranks, but MPI sees {ranks.size}, so the two do not belong together."
            f" mpi4py loaded {ranks.library}: use its own mpiexec, or with srun try --mpi=pmi2 or --mpi=pmix."
            f" For runs that are meant to be separate, set {OPT_OUT}=1."
        )
    return ranks


def _what_to_install(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "mpi4py":
        problem = "mpi4py is not installed. Install rgm's extra 'mpi', or: pip install mpi4py"
    else:
        reason = str(error).partition("\n")[0]
        problem = f"mpi4py finds no MPI library ({reason}). Load your cluster's MPI, or else: pip install mpich"
    return f"rgm was started on several ranks, but {problem}\nFor runs that are meant to be separate, set {OPT_OUT}=1."
