"""Checking the machine's gradients against finite differences of the float64 reference."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rgm.graph import reference
from rgm.graph.nodes import Graph
from rgm.machine import RecurrentGradientMachine
from rgm.passes.rewrite import rewrite
from rgm.quantization.graphs import forms_of, with_forms
from rgm.readers.source import Batch
from rgm.runtime import feed
from rgm.runtime.parameters import Parameters

TOLERANCE = 1e-3
NOISE = 1e-3  # a gradient below this share of the whole is held to the whole's rounding, not to its own
ROWS = 500  # the reference is slow, so it takes the first samples that fit in these, and at least one


class GradientCheck(NamedTuple):
    """The result of checking one parameter's gradient, by the cost's slope along a random direction.

    Args:
        name: The parameter's name.
        analytic: The slope according to the machine's gradient.
        numeric: The slope according to finite differences of the float64 reference.
        error: Their difference, relative to the size of the gradient.
        passed: Whether the error is at most 0.001.
    """

    name: str
    analytic: float
    numeric: float
    error: float
    passed: bool


def check_gradients(
    graph: Graph, parameters: Parameters, batch: Batch, seed: int, threads: int | None
) -> list[GradientCheck]:
    """Check the gradient of each trainable parameter.

    Args:
        graph: The model.
        parameters: Its parameters, which are left as they are.
        batch: Labelled samples, of which only the first few are used.
        seed: Draws the directions, and drives dropout.
        threads: The machine's threads.
    """
    graph, random = _with_true_gradients(graph), np.random.default_rng(seed)
    parameters = _without_ties(graph, parameters, random)
    count = max(1, int(np.sum(np.cumsum(feed.token_counts(batch.fields, len(batch))) <= ROWS)))
    fields = {name: value.slice(0, count) for name, value in batch.fields.items()}
    machine = RecurrentGradientMachine(graph, parameters, threads=threads)
    with batch.located():
        machine.backward(fields, seed=seed)
    checks, floor = [], NOISE * math.sqrt(machine.gradients.squared_norm) + 1e-6
    for name in machine.gradients.trainable:
        gradient = machine.gradients.dense(name).astype(np.float64)
        direction = random.standard_normal(gradient.shape)
        analytic = float(np.vdot(gradient, direction))
        numeric = reference.slope(graph, parameters, fields, {name: direction}, seed=seed)
        # Along a random direction, a slope is typically as large as the gradient's norm.
        error = abs(analytic - numeric) / max(abs(numeric), float(np.linalg.norm(gradient)), floor)
        checks.append(GradientCheck(name, analytic, numeric, error, error <= TOLERANCE))
    return checks


def _without_ties(graph: Graph, parameters: Parameters, random: np.random.Generator) -> Parameters:
    """A copy with noise in place of all-zero parameters, which make rows tie where a maximum has no slope."""
    copy = Parameters(graph.parameters, seed=None)
    for name, values in parameters.items():
        copy[name] = values if values.any() else random.normal(0, 0.1, values.shape)
    return copy


def _with_true_gradients(graph: Graph) -> Graph:
    """The graph without error clipping, CTC's `norm_by_times` or int8 activations, which bend the gradient."""
    graph = with_forms(graph, {name: replace(form, activations="float32") for name, form in forms_of(graph).items()})
    return rewrite(graph, lambda node, _: replace(node, op=node.op.with_true_gradient()))
