"""The core of layer and RMS normalisation. Their gain and bias are an ordinary product and sum."""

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
from rgm.tracing.tensors import Tensor, call


class Standardise(RowOp, stored_as="Standardise"):
    """`(x - mean) / sqrt(variance + epsilon)`, over the columns of each row.

    Args:
        epsilon: From 1e-30 to 1e30.
        centred: If not, the mean is taken as 0, so that `x` is divided by its root mean square.
        groups: The number of equal runs of columns, each of which is normalised alone.
    """

    epsilon: float = 1e-5
    centred: bool = True
    groups: int = 1

    reads_output = True

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        require(1e-30 <= self.epsilon <= 1e30, f"epsilon must be from 1e-30 to 1e30, not {self.epsilon}")
        require(self.groups > 0 and x.width % self.groups == 0, f"size {x.width} does not make {self.groups} groups")
        return x

    def rows(self, x: Array) -> Array:
        parts = x.reshape(len(x), self.groups, x.shape[1] // self.groups)
        if self.centred:
            parts = parts - parts.mean(axis=2, keepdims=True)
        return np.asarray(parts / np.sqrt(np.mean(parts**2, axis=2, keepdims=True) + self.epsilon)).reshape(x.shape)

    def _form(self, node: Node) -> tuple[int, int, bool]:
        """The kernels' operands `groups`, `width` and `centred`."""
        return self.groups, node.width // self.groups, self.centred

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        (x,) = node.inputs
        out, scales = emitter.overwriting(x), scratch(emitter, node.space, self.groups)
        emitter.call(standardise, node.space, out, scales, emitter.value(x), *self._form(node), self.epsilon)
        emitter.saved[node] = (scales,)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        operands = (d_out, emitter.value(node), *emitter.saved[node], *self._form(node))
        emitter.call(standardise_backward, node.space, *emitter.gradient(node.inputs[0]), *operands)

    def onnx_rows(self, node: Node, x: Tensor) -> Tensor:
        size = node.width // self.groups
        parts = x.reshape(-1, size)
        if self.centred:
            parts = parts - parts.sum(1, keepdims=True) / size
        deviations = call("Sqrt", (parts * parts).sum(1, keepdims=True) / size + self.epsilon)
        return (parts / deviations).reshape(-1, node.width)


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
def standardise(
    start: int,
    stop: int,
    out: Matrix,
    scales: Matrix,
    x: Matrix,
    groups: int,
    width: int,
    centred: bool,
    epsilon: float,
) -> None:
    """Normalise each group of `width` columns, and save the factor that it was multiplied by in `scales`."""
    for row in range(start, stop):
        for group in range(groups):
            result, given = out[row] + group * width, x[row] + group * width
            if centred:
                _centre(result, given, width)
                _centre(result, result, width)  # takes out the rounding of a mean that is large beside the deviations
                given = result
            scale = scales[row][group] = 1 / math.sqrt(dot(given, given, width) / width + epsilon)
            for column in range(0, width, LANES):
                store(result + column, load(given + column) * scale, width - column)


@kernel
def standardise_backward(
    start: int,
    stop: int,
    d_x: Matrix,
    accumulate: bool,
    d_out: Matrix,
    out: Matrix,
    scales: Matrix,
    groups: int,
    width: int,
    centred: bool,
) -> None:
    for row in range(start, stop):
        for group in range(groups):
            result, d_result, d_given = out[row] + group * width, d_out[row] + group * width, d_x[row] + group * width
            mean = _mean(d_result, width) if centred else 0.0
            along = dot(d_result, result, width) / width
            for column in range(0, width, LANES):
                change = load(d_result + column) - mean - load(result + column) * along
                deposit(d_given + column, change * scales[row][group], width - column, accumulate)
