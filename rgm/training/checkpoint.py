"""A model in a folder: its parameters, and as JSON everything else that testing and prediction need."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rgm.errors import RgmError
from rgm.graph import plain, storage
from rgm.graph.nodes import Graph
from rgm.machine.parameters import Parameters
from rgm.ragged.value import Array
from rgm.readers.encoding import Encoding
from rgm.training import files, tensors
from rgm.training.evaluators import Scores
from rgm.training.files import CheckpointError, Damaged
from rgm.training.job import Evaluator, Job
from rgm.training.settings import Settings

FORMAT = 1
MODEL, WEIGHTS, STATE, STATE_TENSORS = "model.json", "model.safetensors", "state.json", "state.safetensors"
BEST = "best"
_NAME = re.compile(r"pass-(\d{5,9})(?:-(\d{3,12}))?")


def folder_name(pass_number: int, batches: int | None = None) -> str:
    """Of the checkpoint after a pass, or after some batches of it."""
    return f"pass-{pass_number:05d}" + ("" if batches is None else f"-{batches:06d}")


def position(folder: Path) -> tuple[int, float] | None:
    """The pass and the batches that a checkpoint's name states. A whole pass is infinitely many."""
    match = _NAME.fullmatch(folder.name)
    return (int(match[1]), int(match[2]) if match[2] else math.inf) if match else None


def series(save_dir: Path) -> list[Path]:
    """A run's checkpoints, oldest first."""
    found = [(place, folder) for folder in save_dir.glob("pass-*") if (place := position(folder)) and folder.is_dir()]
    return [folder for _, folder in sorted(found)]


def resolve(path: Path | str) -> Path:
    """The checkpoint that a path means: itself, or for a run's folder the best, or else the newest."""
    folder = Path(path)
    if folder.name in (MODEL, WEIGHTS) and folder.is_file():
        return folder.parent
    if not folder.is_dir():
        raise CheckpointError(
            f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}, so no model can be read from it"
        )
    if (folder / WEIGHTS).exists():
        return folder
    return folder / BEST if (folder / BEST).is_dir() else [folder, *series(folder)][-1]


def has_model(path: Path | str) -> bool:
    """Whether a checkpoint holds its own graph, as the original's do not."""
    return (resolve(path) / MODEL).exists()


def describe(job: Job) -> dict[str, Any]:
    """The content of model.json."""
    return {
        "format": FORMAT,
        "settings": plain.write(Settings, job.settings),
        "evaluators": plain.write(tuple[Evaluator, ...], job.evaluators),
        "graph": storage.to_json(job.graph),
        "encoding": None if job.encoding is None else job.encoding.to_json(),
    }


def save(folder: Path | str, job: Job, parameters: Parameters) -> None:
    """Write a model. An earlier checkpoint in that folder is replaced, but nothing else is."""
    ours = {MODEL, WEIGHTS, STATE, STATE_TENSORS, files.CHECKSUMS}
    _refuse_others(Path(folder), ours)
    files.write_folder(Path(folder), {MODEL: files.to_json(describe(job)), WEIGHTS: tensors.encode(parameters)})


def load(path: Path | str) -> tuple[Job, Parameters]:
    """A model with no data sources. No code is run, and everything is checked."""
    folder = resolve(path)
    if not (folder / MODEL).exists():
        raise CheckpointError(f"{folder} has no {MODEL}. Parameters alone, such as the original's, need a --config.")
    stored = read_description(folder)
    with damage_in(folder / MODEL):
        graph = storage.from_json(stored["graph"])
        settings = plain.read(Settings, stored["settings"], "settings")
        evaluators = plain.read(tuple[Evaluator, ...], stored["evaluators"], "evaluators")
        encoding = None if stored["encoding"] is None else Encoding.from_json(stored["encoding"])
        job = Job(graph, settings, tuple(filter(_opens_no_file, evaluators)), encoding)
        Scores(job.evaluators, graph)  # which checks them
    return job, load_parameters(folder, graph)


def read_description(folder: Path) -> dict[str, Any]:
    file = folder / MODEL
    content = files.read(file)
    stored = files.from_json(file, content)
    version = stored.get("format")
    if type(version) is int and version > FORMAT:  # before the checksum, which a newer format may keep differently
        raise CheckpointError(f"{file} has format version {version}, but this rgm reads up to {FORMAT}. Upgrade rgm.")
    files.verified(file, content)
    if version != FORMAT:
        raise Damaged(f"{file} is damaged: it states no format version")
    return stored


@contextmanager
def damage_in(file: Path) -> Iterator[None]:
    """Around code that interprets a stored file: whatever it trips over is that file's fault."""
    try:
        yield
    except CheckpointError:
        raise
    except RgmError as error:
        raise Damaged(f"{file} is damaged: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Damaged(f"{file} is damaged: {type(error).__name__}: {error}") from None


def _opens_no_file(evaluator: Evaluator) -> bool:
    """A checkpoint may come from anyone, so it has no say in which files are read and written."""
    return evaluator.kind != "seqtext_printer"


def load_parameters(
    path: Path | str, graph: Graph, missing: str = "fail", seed: int = 1, initial: Mapping[str, Any] | None = None
) -> Parameters:
    """A graph's parameters, from our files or the original's.

    One that is `missing` is an error (fail), starts as in a new run (rand, or `initial`), or is zeros (zero).
    """
    folder = resolve(path)
    found = _stored_values(folder, graph)
    absent = [each for name, each in graph.parameters.items() if name not in found]
    if absent and (missing == "fail" or not found):
        listed = ", ".join(f"{each.name!r} ({each.height} x {each.width} = {each.size} values)" for each in absent[:5])
        hint = (
            " --load_missing_parameter_strategy=rand or zero starts without."
            if found
            else " Is it a checkpoint of this model?"
        )
        raise CheckpointError(
            f"{folder} is missing the parameter{'s' * (len(absent) > 1)} {listed}{', ...' * (len(absent) > 5)}.{hint}"
        )
    parameters = Parameters(graph.parameters, seed=None)
    for each in absent:
        logging.getLogger("rgm").info(f"{folder} has no parameter {each.name!r}, so it starts as '{missing}'.")
        if missing == "rand":
            parameters.initialise(each.name, seed)
            if initial and each.name in initial:
                parameters[each.name] = initial[each.name]
    for name, values in found.items():
        parameters[name] = values
    return parameters


def _stored_values(folder: Path, graph: Graph) -> dict[str, Array]:
    if (folder / MODEL).exists():
        read_description(folder)
    if (folder / MODEL).exists() or (folder / WEIGHTS).exists():
        stored, wanted = tensors.read(folder / WEIGHTS), graph.parameters
        return {
            name: tensors.checked(stored[name], wanted[name], folder / WEIGHTS) for name in wanted if name in stored
        }
    present = {file.name: file for file in folder.iterdir()}
    return {
        name: tensors.checked(tensors.read_legacy(present[name], each), each, present[name])
        for name, each in graph.parameters.items()
        if name in present
    }


def export_legacy(parameters: Parameters, folder: Path | str) -> None:
    """Write the original's files: one for each parameter, and its `done` marker."""
    contents = {tensors.legacy_name(name): tensors.encode_legacy(values) for name, values in parameters.items()}
    contents.setdefault("done", b"ok\n")
    _refuse_others(Path(folder), set(contents))
    files.write_folder(Path(folder), contents, checksums=False)


def _refuse_others(folder: Path, ours: set[str]) -> None:
    with files.writing(folder):
        others = sorted({file.name for file in folder.iterdir()} - ours) if folder.exists() else []
    if others:
        raise CheckpointError(f"{folder} holds other files, such as {others[0]!r}. Choose a new or empty folder.")
