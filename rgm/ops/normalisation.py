"""The core of layer normalisation. Its gain and bias are an ordinary product and sum."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import inline, kernel
from rgm.kernels.simd import deposit, dot, keep, lane_sum, load, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Matrix
from rgm.ops.base import RowOp, expect, require
from rgm.ops.scratch import scratch
from rgm.ragged.value import Array

if TYPE_CHECKING:
    from rgm.machine.code import Code
    from rgm.machine.instructions import Rows


@dataclass(frozen=True)
class Standardise(RowOp):
    """(x - mean) / sqrt(variance + epsilon), over the columns of each row."""

    epsilon: float = 1e-5

    @property
    def reads_output(self) -> bool:
        return True

    def infer(self, x: Type) -> Type:
        expect(x, "dense")
        require(1e-30 <= self.epsilon <= 1e30, f"epsilon must be from 1e-30 to 1e30, not {self.epsilon}")
        return x

    def rows(self, *inputs: Any) -> Array:
        (x,) = inputs
        return np.asarray((x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + self.epsilon))

    def forward(self, code: Code, node: Node) -> Rows:
        (x,) = node.inputs
        out, scales = code.overwriting(x), scratch(code, node.space, 1)
        code.call(standardise, node.space, out, scales, code.value(x), node.width, self.epsilon)
        code.saved[node] = (scales,)
        return out

    def backward(self, code: Code, node: Node, d_out: Rows) -> None:
        seen = (code.value(node), *code.saved[node])
        code.call(standardise_backward, node.space, *code.gradient(node.inputs[0]), d_out, *seen, node.width)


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
