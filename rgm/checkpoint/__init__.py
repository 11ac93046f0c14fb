"""Checkpoints: a model in a folder, as its weights and the JSON of all else that testing and prediction need."""

from pathlib import Path

from rgm.checkpoint import files, tensors
from rgm.checkpoint.description import describe, load_job
from rgm.checkpoint.folders import MODEL, STATE, STATE_TENSORS, WEIGHTS
from rgm.checkpoint.weights import load_parameters
from rgm.runtime.parameters import Parameters
from rgm.spec.job import Job

__all__ = ["describe", "export_legacy", "load_job", "load_parameters", "save"]


def save(folder: Path, job: Job, parameters: Parameters) -> None:
    """Write a model. An earlier checkpoint in that folder is replaced, but nothing else is."""
    files.refuse_others(folder, {MODEL, WEIGHTS, STATE, STATE_TENSORS, files.CHECKSUMS})
    weights = tensors.encode(tensors.of(parameters))
    files.write_folder(folder, {MODEL: files.to_json(describe(job)), WEIGHTS: weights})


def export_legacy(parameters: Parameters, folder: Path) -> None:
    """Write the original's files: one for each parameter, and its `done` marker. They can hold only floats."""
    contents = {tensors.legacy_name(name): tensors.encode_legacy(values) for name, values in parameters.items()}
    contents.setdefault("done", b"ok\n")
    files.refuse_others(folder, set(contents))
    files.write_folder(folder, contents, checksums=False)
