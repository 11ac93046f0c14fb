"""The core of layer normalisation. Its gain and bias are an ordinary product and sum."""

from __future__ import annotations

import math

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import inline, kernel
from rgm.kernels.simd import deposit, dot, keep, lane_sum, load, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Matrix
from rgm.ops.base import RowOp, expect, require, scratch
from rgm.ragged.value import Array


class Standardise(RowOp, stored_as="Standardise"):
    """`(x - mean) / sqrt(variance + epsilon)`, over the columns of each row.

    Args:
        epsilon: From 1e-30 to 1e30.
    """

    epsilon: float = 1e-5

    reads_output = True

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        require(1e-30 <= self.epsilon <= 1e30, f"epsilon must be from 1e-30 to 1e30, not {self.epsilon}")
        return x

    def rows(self, x: Array) -> Array:
        return np.asarray((x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + self.epsilon))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        (x,) = node.inputs
        out, scales = emitter.overwriting(x), scratch(emitter, node.space, 1)
        emitter.call(standardise, node.space, out, scales, emitter.value(x), node.width, self.epsilon)
        emitter.saved[node] = (scales,)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        seen = (emitter.value(node), *emitter.saved[node])
        emitter.call(standardise_backward, node.space, *emitter.gradient(node.inputs[0]), d_out, *seen, node.width)


@inline
def _mean(x: Floats, width: int) -> float:
    total = splat(0.0)
    for column in range(0, width, LANES):
        total += keep(load(x + column), width - column, 0.0)
    return lane_sum(total) / width


@inline
def _centre(out: Floats, x: Floats, width: int) -> None:
    mean = _mean(x, width)
    for column in range(0, width, LANES):
        store(out + column, load(x + column) - mean, width - column)


@kernel
def standardise(start: int, stop: int, out: Matrix, scales: Floats, x: Matrix, width: int, epsilon: float) -> None:
    for row in range(start, stop):
        _centre(out[row], x[row], width)
        _centre(out[row], out[row], width)  # takes out the rounding of a mean that is large beside the deviations
        scale = scales[row] = 1 / math.sqrt(dot(out[row], out[row], width) / width + epsilon)
        for column in range(0, width, LANES):
            store(out[row] + column, load(out[row] + column) * scale, width - column)


@kernel
def standardise_backward(
    start: int, stop: int, d_x: Matrix, accumulate: bool, d_out: Matrix, out: Matrix, scales: Floats, width: int
) -> None:
    for row in range(start, stop):
        mean, along = _mean(d_out[row], width), dot(d_out[row], out[row], width) / width
        for column in range(0, width, LANES):
            change = load(d_out[row] + column) - mean - load(out[row] + column) * along
            deposit(d_x[row] + column, change * scales[row], width - column, accumulate)
