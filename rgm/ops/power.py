"""Powers. They are a primitive since, unlike exp(w log x), they exist for zero and for negative bases."""

from __future__ import annotations

import math

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import kernel
from rgm.kernels.simd import present
from rgm.kernels.types import Matrix
from rgm.ops.base import RowOp, compute, expect
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor, call


class Power(RowOp, stored_as="Power"):
    """Each element of the first input to the power of that row of the second, of width 1.

    Where the base is not above 0, the exponent gets no gradient.
    """

    def infer(self, x: Type, exponent: Type) -> Type:
        expect(x, "dense")
        expect(exponent, "dense", 1, "the exponent")
        return x

    def rows(self, x: Array, exponent: Array) -> Array:
        return x**exponent

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, power, *map(emitter.value, node.inputs), node.width)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        gradients = (emitter.holder.zeroed(each) if emitter.wants(each) else None for each in node.inputs)
        emitter.call(power_backward, node.space, *gradients, d_out, *map(emitter.value, node.inputs), node.width)

    def onnx_rows(self, node: Node, x: Tensor, exponent: Tensor) -> Tensor:
        return call("Pow", x, exponent)


@kernel
def power(start: int, stop: int, out: Matrix, x: Matrix, exponents: Matrix, width: int) -> None:
    for row in range(start, stop):
        for column in range(width):
            out[row][column] = math.pow(x[row][column], exponents[row][0])


@kernel
def power_backward(
    start: int, stop: int, d_x: Matrix, d_exponents: Matrix, d_out: Matrix, x: Matrix, exponents: Matrix, width: int
) -> None:
    for row in range(start, stop):
        exponent = exponents[row][0]
        for column in range(width):
            base, given = x[row][column], d_out[row][column]
            if present(d_x) and exponent:
                d_x[row][column] += given * exponent * math.pow(base, exponent - 1.0)
            if present(d_exponents) and base > 0:
                d_exponents[row][0] += given * math.pow(base, exponent) * math.log(base)
