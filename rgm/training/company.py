"""A machine for a job, alone or as one of several ranks that must agree on everything."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rgm import checkpoint
from rgm.checkpoint import tensors
from rgm.distributed import agreement, shares
from rgm.distributed.ranks import Ranks
from rgm.machine import RecurrentGradientMachine
from rgm.readers.source import Batch
from rgm.runtime.parameters import Parameters
from rgm.spec.job import Job
from rgm.training.options import Options

# Each rank may have its own of these, or only the first uses them. Of a path, what matters is whether there is one.
OWN_OPTIONS = ("threads", "memory_budget", "init_model_path", "overwrite", "keep_last")
PATH_OPTIONS = ("save_dir", "model_list", "predict_output_dir")


def require_same_job(ranks: Ranks, job: Job, options: Options) -> None:
    if ranks.size == 1:
        return
    flags = {name: bool(value) if name in PATH_OPTIONS else value for name, value in vars(options).items()}
    described = checkpoint.describe(job)
    facts = {
        "their flags": {name: value for name, value in flags.items() if name not in OWN_OPTIONS},
        "their vocabularies or file format": described["encoding"],
        "their model's inputs": described["graph"]["inputs"],
        "their model's parameters": described["graph"]["parameters"],
        "their model's layers": described["graph"]["nodes"],
        "their model": described["graph"],
        "their settings": described["settings"],
        "their evaluators": described["evaluators"],
        **{f"their {data} data": agreement.about_data(getattr(job, data)) for data in ("train", "dev", "test")},
    }
    agreement.require_same(ranks, facts)


def machine_for(ranks: Ranks, job: Job, options: Options, parameters: Parameters) -> RecurrentGradientMachine:
    threads, budget = options.threads, options.memory_budget or job.settings.memory_budget
    if ranks.size > 1:
        shares.load_kernels(ranks)
        agreement.require_same_weights(ranks, tensors.of(parameters))
        fair_threads, fair_budget = shares.resources(ranks, parameters)
        threads, budget = threads or fair_threads, budget or fair_budget
    truncate = options.truncate or job.settings.truncate
    return RecurrentGradientMachine(job.graph, parameters, threads=threads, memory_budget=budget, truncate=truncate)


def checked_batches(ranks: Ranks, batches: Iterable[Batch], data: str) -> Iterator[Batch]:
    return iter(batches) if ranks.size == 1 else agreement.same_batches(ranks, batches, data)
