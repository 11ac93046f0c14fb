"""Reading a checkpoint's weights into a graph's parameters: float or quantised, in our files or the original's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgm.checkpoint import graphs, tensors
from rgm.checkpoint.description import damage_in_description, read_description
from rgm.checkpoint.files import CheckpointError, Damaged
from rgm.checkpoint.folders import MODEL, WEIGHTS, resolve
from rgm.graph.nodes import Graph, Parameter, Quantization
from rgm.quantization.formulas import described
from rgm.quantization.graphs import forms_of, with_forms
from rgm.ragged.value import Array
from rgm.runtime.parameters import Parameters
from rgm.spec.initialisation import initialise, zero_parameters
from rgm.spec.job import Job


def load_parameters(
    path: Path | str,
    graph: Graph,
    missing: str = "fail",
    seed: int = 1,
    initial: Mapping[str, Any] | None = None,
    grown: Mapping[str, Array] | None = None,
) -> Parameters:
    """Read a graph's parameters from our files or the original's. Floats are quantised where the graph says so.

    Args:
        path: A checkpoint, or a run's folder.
        graph: The graph whose parameters are wanted.
        missing: What becomes of one that is absent: an error ('fail'), a fresh start ('rand'), or zeros ('zero').
        seed: The seed for a fresh start.
        initial: Starting values by parameter, which a fresh start takes in place of random ones.
        grown: Values that stand in for stored ones, for the parameters that have grown since.
    """
    folder = resolve(path)
    quantized = _quantized_in(folder, graph)
    stored, floats = _stored_values(folder, graph, quantized, grown or {})
    absent = [each for name, each in graph.parameters.items() if name not in floats and name not in quantized]
    if absent and not (floats or quantized):
        raise CheckpointError(f"{folder} is missing {_listed(absent)}. Is it a checkpoint of this model?")
    if absent and missing == "fail":
        raise CheckpointError(
            f"{folder} is missing {_listed(absent)}. --load_missing_parameter_strategy=rand or zero starts without."
        )
    if unwanted := quantized.keys() - forms_of(graph).keys():
        raise CheckpointError(f"{folder} holds {min(unwanted)!r} quantised, but this model needs its floats")
    parameters = zero_parameters(graph)
    for each in absent:
        logging.getLogger("rgm").info(f"{folder} has no parameter {each.name!r}, so it starts as '{missing}'.")
        if missing == "rand":
            initialise(parameters, each.name, seed, initial or {})
    for name, values in floats.items():
        parameters[name] = values
    for name in quantized:
        tensors.restore_quantized(parameters, name, stored, folder / WEIGHTS)
    return parameters


def with_stored_forms(job: Job, path: Path | str | None) -> Job:
    """A config's job, in which the parameters that a checkpoint holds quantised are so too, and frozen."""
    if path is None:
        return job
    forms = _quantized_in(resolve(path), job.graph)
    return replace(job, graph=with_forms(job.graph, forms)) if forms else job


def require_one_form(folders: Sequence[Path], graph: Graph) -> None:
    """Refuse checkpoints that differ in which parameters are quantised, since one machine is to run them all."""
    first = _quantized_in(folders[0], graph).keys()
    for folder in folders[1:]:
        if mixed := first ^ _quantized_in(folder, graph).keys():
            raise CheckpointError(
                f"{min(mixed)!r} is quantised in only one of {folders[0]} and {folder}. Test them apart."
            )


def _listed(parameters: Sequence[Parameter]) -> str:
    shown = [f"{each.name!r} ({each.height} x {each.width} = {each.size} values)" for each in parameters[:5]]
    if len(parameters) > 5:
        shown.append("...")
    return f"the parameters {', '.join(shown)}" if len(shown) > 1 else f"the parameter {shown[0]}"


def _quantized_in(folder: Path, graph: Graph) -> dict[str, Quantization]:
    """How a checkpoint holds those of a graph's parameters that it has quantised. The graph must not disagree."""
    if not (folder / MODEL).exists():
        return {}
    description, forms = read_description(folder), {}
    with damage_in_description(folder, description):
        parameters = graphs.parameters_from_json(description["graph"])
    for stored in parameters.values():
        if (form := stored.quantization) and (wanted := graph.parameters.get(stored.name)):
            held = f"{folder} holds {stored.name!r} as"
            if (stored.height, stored.width) != (wanted.height, wanted.width):
                raise CheckpointError(
                    f"{held} {stored.height} x {stored.width}, but the model needs {wanted.height} x {wanted.width}"
                )
            if wanted.quantization and wanted.quantization != form:
                raise CheckpointError(
                    f"{held} {described(form)}, but the model asks for {described(wanted.quantization)}."
                    " Make the two agree, or start from the float checkpoint."
                )
            forms[stored.name] = form
    return forms


def _stored_values(
    folder: Path, graph: Graph, quantized: Mapping[str, Quantization], grown: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """All the tensors in a folder, and the checked floats of the parameters that it does not hold quantised."""
    wanted = {name: each for name, each in graph.parameters.items() if name not in quantized}
    if not ((folder / MODEL).exists() or (folder / WEIGHTS).exists()):
        present = {file.name: file for file in folder.iterdir() if file.name in wanted}
        stored = {name: tensors.read_legacy(file, wanted[name]) for name, file in sorted(present.items())}
        return stored, {name: tensors.checked(values, wanted[name], present[name]) for name, values in stored.items()}
    file = folder / WEIGHTS
    stored = {**tensors.read(file), **grown}
    for name in sorted(wanted.keys() - stored.keys()):
        if f"{name}/q0" in stored:
            raise Damaged(f"{file} holds {name!r} quantised, but there is no {MODEL} that says how")
    return stored, {name: tensors.checked(stored[name], each, file) for name, each in wanted.items() if name in stored}
