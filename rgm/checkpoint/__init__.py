"""Checkpoints: a model in a folder, as its weights and the JSON of all else that testing and prediction need."""

from collections.abc import Mapping
from pathlib import Path

from rgm.checkpoint import files, tensors
from rgm.checkpoint.description import checked_job, describe, load_job, parse_description
from rgm.checkpoint.folders import MODEL, STATE, STATE_TENSORS, WEIGHTS
from rgm.checkpoint.weights import load_parameters
from rgm.runtime.parameters import Parameters
from rgm.spec.initialisation import zero_parameters
from rgm.spec.job import Job

__all__ = ["contents", "describe", "export_legacy", "from_contents", "load_job", "load_parameters", "save"]


def save(folder: Path, job: Job, parameters: Parameters) -> None:
    """Write a model. An earlier checkpoint in that folder is replaced, but nothing else is."""
    files.refuse_others(folder, {MODEL, WEIGHTS, STATE, STATE_TENSORS, files.CHECKSUMS})
    files.write_folder(folder, contents(job, parameters))


def contents(job: Job, parameters: Parameters) -> dict[str, bytes]:
    """The files of a model's checkpoint, by name."""
    return {MODEL: files.to_json(describe(job)), WEIGHTS: tensors.encode(tensors.of(parameters))}


def from_contents(given: Mapping[str, bytes], place: Path) -> tuple[Job, Parameters]:
    """The reverse of `contents`. Messages name `place`."""
    job = checked_job(place, parse_description(place / MODEL, given[MODEL]))
    parameters = zero_parameters(job.graph)
    tensors.restore(parameters, tensors.decode(place / WEIGHTS, given[WEIGHTS]), place / WEIGHTS)
    return job, parameters


def export_legacy(parameters: Parameters, folder: Path) -> None:
    """Write the original's files: one for each parameter, and its `done` marker. They can hold only floats."""
    legacy = {tensors.legacy_name(name): tensors.encode_legacy(values) for name, values in parameters.items()}
    legacy.setdefault("done", b"ok\n")
    files.refuse_others(folder, set(legacy))
    files.write_folder(folder, legacy, checksums=False)
