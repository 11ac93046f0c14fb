"""Quantising a trained model: choosing the parameters, and measuring the saving and the error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from rgm import ops
from rgm.errors import ConfigError, suggest
from rgm.graph.nodes import Graph, Parameter, Quantization
from rgm.quantization.formulas import chosen_form
from rgm.quantization.graphs import forms_of, possible_forms, with_forms
from rgm.quantization.packed import stored_bytes
from rgm.ragged.value import Array
from rgm.runtime.parameters import Parameters

ENTRY_BYTES = 64  # about what a file spends on naming a scale
VECTOR, EXCLUDED, TOO_SMALL, NEEDS_FLOATS = "a vector", "excluded", "too small to shrink", "its layer needs floats"


@dataclass(frozen=True)
class Outcome:
    """What became of one parameter. Sizes are in bytes."""

    parameter: Parameter
    left_because: str | None  # why it is still floats
    float_size: int
    stored_size: int
    memory_size: int
    relative_error: float = 0.0  # the norm of the change, over the norm of the weights
    max_error: float = 0.0


def quantize(
    graph: Graph,
    parameters: Parameters,
    bits: int,
    group_size: int | None = None,
    exclude: Sequence[str] = (),
    activations: str = "float32",
) -> tuple[Graph, Parameters, list[Outcome]]:
    """Quantise every matrix that allows it, and return the new graph, new parameters and each one's outcome.

    Args:
        graph: A model graph with no quantised parameter.
        parameters: Its parameters, which are not changed.
        bits: 8 or 4.
        group_size: The rows that share a scale, or None for the default with those bits.
        exclude: Shell patterns for the names of parameters or layers that stay floats.
        activations: 'float32', or 'int8' to round the inputs of the quantised matrices' products.
    """
    form = chosen_form(bits, group_size, activations)
    if quantized := forms_of(graph):
        name, held = next(iter(quantized.items()))
        raise ConfigError(
            f"this model is already quantised: parameter {name!r} is int{held.bits}. Start from the float model."
        )
    forms, excluded = possible_forms(graph, form.bits, form.group_size, activations), _matching(graph, exclude)
    reasons = {name: _reason(each, forms.get(name), name in excluded) for name, each in graph.parameters.items()}
    if all(reasons.values()):
        left = [f"{name!r}: {reason}" for name, reason in reasons.items() if reason != VECTOR]
        raise ConfigError(f"there is nothing to quantise ({'; '.join(left[:8]) or 'the model has no matrix'})")
    graph = with_forms(graph, {name: forms[name] for name, reason in reasons.items() if not reason})
    result = Parameters(graph.parameters, seed=None)
    for name in result:
        result[name] = parameters[name]
    return graph, result, [_outcome(name, parameters[name], result, reasons) for name in result]


def _matching(graph: Graph, patterns: Sequence[str]) -> set[str]:
    """The parameters that match any pattern, by their own name or that of a layer that reads them."""
    parameters_of = {name: {name} for name in graph.parameters}
    for node in graph.nodes:
        for each in node.inputs:
            if isinstance(each.op, ops.Weights):
                parameters_of.setdefault(node.layer, set()).add(each.op.name)
    found: set[str] = set()
    for pattern in patterns:
        names = [name for name in parameters_of if name == pattern or fnmatchcase(name, pattern)]
        if not names:
            hint = suggest(pattern, parameters_of)
            raise ConfigError(f"cannot exclude {pattern!r}: no parameter, or layer with one, matches. {hint}")
        found.update(*(parameters_of[name] for name in names))
    return found


def _reason(parameter: Parameter, form: Quantization | None, is_excluded: bool) -> str | None:
    """Why a parameter stays floats, or None if it is to be quantised."""
    if 1 in (parameter.height, parameter.width):
        return VECTOR
    if is_excluded:
        return EXCLUDED
    if form is None:
        return NEEDS_FLOATS
    saving = stored_bytes(parameter) - stored_bytes(replace(parameter, quantization=form))
    return None if saving > ENTRY_BYTES else TOO_SMALL


def _outcome(name: str, before: Array, after: Parameters, reasons: Mapping[str, str | None]) -> Outcome:
    parameter, size = after.specifications[name], before.nbytes
    if parameter.quantization is None:
        return Outcome(parameter, reasons[name], size, size, size)
    change = np.abs(after[name] - before)
    lost, whole = (float(np.einsum("ij,ij", each, each, dtype=np.float64)) for each in (change, before))
    sizes = size, stored_bytes(parameter), after.quantized[name].nbytes
    return Outcome(parameter, None, *sizes, (lost / whole) ** 0.5 if whole else 0.0, float(change.max()))
