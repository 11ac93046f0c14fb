"""Setting up a model on several ranks: checking that they have the same job, and giving each its machine."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rgm import checkpoint
from rgm.distributed import agreement
from rgm.distributed.communicator import Communicator
from rgm.distributed.sums import add_parts
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.readers.fingerprint import data_fingerprint
from rgm.runtime.resources import SMALLEST_DEFAULT, allowed_cores, default_budget, usable_cores
from rgm.runtime.threads import run_jobs
from rgm.spec.job import Job
from rgm.spec.options import Conditions

# Each rank may have its own of these, or only the first uses them.
OWN_FLAGS = ("threads", "memory_budget", "overwrite", "keep_last")


def require_same_job(ranks: Communicator, job: Job, flags: Mapping[str, Any]) -> None:
    """Refuse ranks that differ in their job or flags. Of a path, only whether there is one matters."""
    shared = {name: isinstance(value, Path) or value for name, value in flags.items() if name not in OWN_FLAGS}
    described = checkpoint.describe(job)
    facts = {
        "their flags": shared,
        "their vocabularies or file format": described["encoding"],
        "their model's inputs": described["graph"]["inputs"],
        "their model's parameters": described["graph"]["parameters"],
        "their model's layers": described["graph"]["nodes"],
        "their model": described["graph"],
        "their settings": described["settings"],
        "their evaluators": described["evaluators"],
        **{f"their {data} data": data_fingerprint(getattr(job, data)) for data in ("train", "dev", "test")},
    }
    agreement.require_same(ranks, facts)


def new_machine(
    ranks: Communicator, job: Job, conditions: Conditions, parameters: Parameters
) -> RecurrentGradientMachine:
    """This rank's machine. Among several ranks, it takes a fair part of its host by default."""
    threads, budget = conditions.threads, conditions.memory_budget or job.settings.memory_budget
    if ranks.size > 1:
        _load_kernels(ranks)
        fair_threads, fair_budget = _fair_resources(ranks, parameters)
        threads, budget = threads or fair_threads, budget or fair_budget
    truncate = conditions.truncate or job.settings.truncate
    return RecurrentGradientMachine(job.graph, parameters, threads=threads, memory_budget=budget, truncate=truncate)


def _fair_resources(ranks: Communicator, parameters: Parameters) -> tuple[int, int]:
    """A rank's default threads and memory budget. All take the least, since the slowest rank sets the pace."""
    host, cores = socket.gethostname(), allowed_cores()
    sharers = sum(their_host == host and bool(cores & theirs) for their_host, theirs in ranks.all_gather((host, cores)))
    threads = int(min(ranks.all_gather_numbers(usable_cores(sharers))[0]))
    budget = default_budget(parameters.flat.nbytes * ranks.host_size, threads) // ranks.host_size
    return threads, max(int(min(ranks.all_gather_numbers(budget)[0])), SMALLEST_DEFAULT)


def _load_kernels(ranks: Communicator) -> None:
    """On a cold cache, one rank of each host compiles while the others wait."""
    if ranks.host_rank == 0:
        _ = run_jobs.address, add_parts.address  # a miss compiles every kernel that the cache lacks
    ranks.barrier()
