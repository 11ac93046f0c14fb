"""A model in a folder: its parameters, and as JSON everything else that testing and prediction need."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgm import schema
from rgm.checkpoint import files, graphs, tensors
from rgm.checkpoint.files import CheckpointError, Damaged
from rgm.errors import ConfigError, RgmError
from rgm.graph.nodes import Graph, Parameter, Quantization
from rgm.metrics import Scores
from rgm.quantization.formulas import described
from rgm.quantization.graphs import forms_of, with_forms
from rgm.quantization.packed import stored_bytes
from rgm.ragged.value import Array
from rgm.readers.encoding import Encoding
from rgm.runtime.parameters import Parameters
from rgm.runtime.resources import format_size, usable_memory
from rgm.spec.job import Evaluator, Job
from rgm.spec.settings import Settings
from rgm.version import __version__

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
        "rgm": __version__,
        "settings": schema.write(Settings, job.settings),
        "evaluators": schema.write(tuple[Evaluator, ...], job.evaluators),
        "graph": graphs.to_json(job.graph),
        "encoding": None if job.encoding is None else job.encoding.to_json(),
    }


def save(folder: Path | str, job: Job, parameters: Parameters) -> None:
    """Write a model. An earlier checkpoint in that folder is replaced, but nothing else is."""
    ours = {MODEL, WEIGHTS, STATE, STATE_TENSORS, files.CHECKSUMS}
    _refuse_others(Path(folder), ours)
    weights = tensors.encode(tensors.of(parameters))
    files.write_folder(Path(folder), {MODEL: files.to_json(describe(job)), WEIGHTS: weights})


def load(path: Path | str) -> tuple[Job, Parameters]:
    """A model with no data sources. No code is run, and everything is checked."""
    job = load_job(path)
    return job, load_parameters(path, job.graph)


def load_job(path: Path | str) -> Job:
    folder = resolve(path)
    if not (folder / MODEL).exists():
        raise CheckpointError(f"{folder} has no {MODEL}. Parameters alone, such as the original's, need a --config.")
    job = interpret(folder, read_description(folder))
    job = replace(job, evaluators=tuple(filter(_opens_no_file, job.evaluators)))
    with damage_in(folder / MODEL):
        Scores(job.evaluators, job.graph)  # which checks them
    return job


def interpret(folder: Path, stored: Mapping[str, Any]) -> Job:
    """The reverse of `describe`. Describing the result fills in the keys that an older rgm did not have."""
    with _understanding(folder, stored):
        return Job(
            graphs.from_json(stored["graph"]),
            schema.read(Settings, stored["settings"], "settings"),
            schema.read(tuple[Evaluator, ...], stored["evaluators"], "evaluators"),
            None if stored["encoding"] is None else Encoding.from_json(stored["encoding"]),
        )


@contextmanager
def _understanding(folder: Path, stored: Mapping[str, Any]) -> Iterator[None]:
    """A later release may add ops and keys within a format, and its files are not damaged for that."""
    try:
        with damage_in(folder / MODEL):
            yield
    except Damaged as damage:
        if _release(writer := str(stored.get("rgm"))) <= _release(__version__):
            raise
        problem = str(damage).removeprefix(f"{folder / MODEL} is damaged: ")
        raise CheckpointError(f"{folder} is from rgm {writer}, so upgrade this {__version__}: {problem}") from None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)[:3]]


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


def new_parameters(job: Job, seed: int) -> Parameters:
    """Those that a run starts from when it has no checkpoint."""
    parameters = zero_parameters(job.graph)
    for position, (name, wanted) in enumerate(job.graph.parameters.items()):
        if job.is_legacy and name not in job.initial_values:
            # The original drew them in turn, so that a flat RNN and its nested twin started alike despite their names.
            parameters[name] = Parameters({str(position): wanted}, seed)[str(position)]
        else:
            _start(parameters, name, seed, job.initial_values)
    return parameters


def with_stored_forms(job: Job, path: Path | str | None) -> Job:
    """A config's job, in which the parameters that a checkpoint holds quantised are so too, and frozen."""
    if path is None:
        return job
    forms = _quantized_in(resolve(path), job.graph)
    return replace(job, graph=with_forms(job.graph, forms)) if forms else job


def require_one_form(folders: Sequence[Path], graph: Graph) -> None:
    """For checkpoints that take turns on one machine, where floats would be quantised unasked."""
    first = _quantized_in(folders[0], graph).keys()
    for folder in folders[1:]:
        for name in sorted(first ^ _quantized_in(folder, graph).keys()):
            raise CheckpointError(f"{name!r} is quantised in only one of {folders[0]} and {folder}. Test them apart.")


def load_parameters(
    path: Path | str, graph: Graph, missing: str = "fail", seed: int = 1, initial: Mapping[str, Any] | None = None
) -> Parameters:
    """A graph's parameters, from our files or the original's. Floats are quantised where the graph says so.

    One that is `missing` is an error (fail), starts as in a new run (rand, or `initial`), or is zeros (zero).
    """
    folder = resolve(path)
    quantized = _quantized_in(folder, graph)
    stored, floats = _stored_values(folder, graph, quantized)
    absent = [each for name, each in graph.parameters.items() if name not in floats and name not in quantized]
    _allow_absent(folder, absent, missing, has_others=bool(floats or quantized))
    for name in quantized.keys() - forms_of(graph).keys():
        raise CheckpointError(f"{folder} holds {name!r} quantised, but this model needs its floats")
    parameters = zero_parameters(graph)
    for each in absent:
        logging.getLogger("rgm").info(f"{folder} has no parameter {each.name!r}, so it starts as '{missing}'.")
        if missing == "rand":
            _start(parameters, each.name, seed, initial or {})
    for name, values in floats.items():
        parameters[name] = values
    for name in quantized:
        tensors.restore_quantized(parameters, name, stored, folder / WEIGHTS)
    return parameters


def _allow_absent(folder: Path, absent: Sequence[Parameter], missing: str, *, has_others: bool) -> None:
    if absent and (missing == "fail" or not has_others):
        listed = ", ".join(f"{each.name!r} ({each.height} x {each.width} = {each.size} values)" for each in absent[:5])
        hint = (
            " --load_missing_parameter_strategy=rand or zero starts without."
            if has_others
            else " Is it a checkpoint of this model?"
        )
        raise CheckpointError(
            f"{folder} is missing the parameter{'s' * (len(absent) > 1)} {listed}{', ...' * (len(absent) > 5)}.{hint}"
        )


def zero_parameters(graph: Graph) -> Parameters:
    """If they fit. The system would promise more memory than it has, and kill the process as they were filled in."""
    sizes = {name: stored_bytes(each) for name, each in graph.parameters.items()}
    if (needed := sum(sizes.values())) > (usable := usable_memory()):
        largest = graph.parameters[max(sizes, key=sizes.__getitem__)]
        raise ConfigError(
            f"the parameters take {format_size(needed)}, but this process may use {format_size(usable)} of memory."
            f" The largest is {largest.name!r}, of {largest.height:,} x {largest.width:,}."
        )
    return Parameters(graph.parameters, seed=None)


def _start(parameters: Parameters, name: str, seed: int, initial: Mapping[str, Any]) -> None:
    if name in initial:
        parameters[name] = initial[name]
    else:
        parameters.initialise(name, seed)


def _quantized_in(folder: Path, graph: Graph) -> dict[str, Quantization]:
    """How a checkpoint holds those of a graph's parameters that it has quantised. The graph must not disagree."""
    if not (folder / MODEL).exists():
        return {}
    description, forms = read_description(folder), {}
    with _understanding(folder, description):
        parameters = graphs.parameters_from_json(description["graph"])
    for stored in parameters:
        if (form := stored.quantization) and (wanted := graph.parameters.get(stored.name)):
            held = f"{folder} holds {stored.name!r} as"
            if (stored.height, stored.width) != (wanted.height, wanted.width):
                shapes = (f"{each.height} x {each.width}" for each in (stored, wanted))
                raise CheckpointError(f"{held} {', but the model needs '.join(shapes)}")
            if wanted.quantization and wanted.quantization != form:
                raise CheckpointError(
                    f"{held} {described(form)}, but the model asks for {described(wanted.quantization)}."
                    " Make the two agree, or start from the float checkpoint."
                )
            forms[stored.name] = form
    return forms


def _stored_values(
    folder: Path, graph: Graph, quantized: Mapping[str, Quantization]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """All the tensors in a folder, and the checked floats of the parameters that it does not hold quantised."""
    wanted = {name: each for name, each in graph.parameters.items() if name not in quantized}
    if not ((folder / MODEL).exists() or (folder / WEIGHTS).exists()):
        present = {file.name: file for file in folder.iterdir() if file.name in wanted}
        stored = {name: tensors.read_legacy(file, wanted[name]) for name, file in sorted(present.items())}
        return stored, {name: tensors.checked(values, wanted[name], present[name]) for name, values in stored.items()}
    file = folder / WEIGHTS
    stored = tensors.read(file)
    for name in sorted(wanted.keys() - stored.keys()):
        if f"{name}/q0" in stored:
            raise Damaged(f"{file} holds {name!r} quantised, but there is no {MODEL} that says how")
    return stored, {name: tensors.checked(stored[name], each, file) for name, each in wanted.items() if name in stored}


def export_legacy(parameters: Parameters, folder: Path | str) -> None:
    """Write the original's files: one for each parameter, and its `done` marker. They can hold only floats."""
    contents = {tensors.legacy_name(name): tensors.encode_legacy(values) for name, values in parameters.items()}
    contents.setdefault("done", b"ok\n")
    _refuse_others(Path(folder), set(contents))
    files.write_folder(Path(folder), contents, checksums=False)


def _refuse_others(folder: Path, ours: set[str]) -> None:
    with files.writing(folder):
        others = sorted({file.name for file in folder.iterdir()} - ours) if folder.exists() else []
    if others:
        raise CheckpointError(f"{folder} holds other files, such as {others[0]!r}. Choose a new or empty folder.")
