"""A chain of element-wise arithmetic as one op, such as the gated update of a state. The `chain` pass makes it."""

from __future__ import annotations

from typing import Literal

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node
from rgm.kernels.jit import kernel
from rgm.kernels.rows import add_rows
from rgm.kernels.simd import deposit, load, present, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Matrix
from rgm.ops.base import RowOp, compute

Stage = Literal["shift", "factor", "addend"]
STAGES: tuple[Stage, ...] = ("shift", "factor", "addend")


class MultiplyAdd(RowOp):
    """`(slope * x + intercept + shift) * factor + addend`, element by element. No input is weights.

    Args:
        slope: A fixed factor.
        intercept: A fixed term.
        stages: What the inputs after `x` are, in the order of `STAGES`. The others are left out.
    """

    slope: float = 1.0
    intercept: float = 0.0
    stages: tuple[Stage, ...] = ()

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        x, *others = map(emitter.value, node.inputs)
        given = dict(zip(self.stages, others, strict=True))
        # Backward needs what the factor multiplies. It is written out only where that is not x itself.
        is_new = "factor" in given and ("shift" in given or (self.slope, self.intercept) != (1, 0))
        inner = emitter.rows(node) if is_new else None
        emitter.saved[node] = (inner or x,)
        return compute(emitter, multiply_add, inner, x, *map(given.get, STAGES), node.width, self.slope, self.intercept)

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        x, *others = node.inputs
        shift, factor, addend = map(dict(zip(self.stages, others, strict=True)).get, STAGES)

        def gradient(each: Node | None) -> tuple[Rows | None, bool]:
            return emitter.gradient(each) if each and emitter.wants(each) else (None, False)

        if factor:
            inner = emitter.saved[node][0] if emitter.wants(factor) else None
            operands = (*gradient(x), *gradient(shift), *gradient(factor), d_out, inner, emitter.value(factor))
            emitter.call(multiply_add_backward, node.space, *operands, node.width, self.slope)
        elif emitter.wants(x):
            emitter.call(add_rows, node.space, *emitter.gradient(x), d_out, node.width, self.slope, 0.0)
        if last := (addend if factor else shift):
            emitter.share(last, d_out)


@kernel
def multiply_add(
    start: int,
    stop: int,
    out: Matrix,
    inner: Matrix,
    x: Matrix,
    shift: Matrix,
    factor: Matrix,
    addend: Matrix,
    width: int,
    slope: float,
    intercept: float,
) -> None:
    for row in range(start, stop):
        for column in range(0, width, LANES):
            value = load(x[row] + column) * slope + intercept
            if present(shift):
                value = value + load(shift[row] + column)
            if present(inner):
                store(inner[row] + column, value, width - column)
            if present(factor):
                value = value * load(factor[row] + column)
            if present(addend):
                value = value + load(addend[row] + column)
            store(out[row] + column, value, width - column)


@kernel
def multiply_add_backward(
    start: int,
    stop: int,
    d_x: Matrix,
    adds_to_x: bool,
    d_shift: Matrix,
    adds_to_shift: bool,
    d_factor: Matrix,
    adds_to_factor: bool,
    d_out: Matrix,
    inner: Matrix,
    factor: Matrix,
    width: int,
    slope: float,
) -> None:
    for row in range(start, stop):
        for column in range(0, width, LANES):
            d_product = load(d_out[row] + column)
            d_inner = d_product * load(factor[row] + column)
            if present(d_x):
                deposit(d_x[row] + column, d_inner * slope, width - column, adds_to_x)
            if present(d_shift):
                deposit(d_shift[row] + column, d_inner, width - column, adds_to_shift)
            if present(d_factor):
                deposit(d_factor[row] + column, d_product * load(inner[row] + column), width - column, adds_to_factor)
