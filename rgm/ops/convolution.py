"""A causal convolution over time, in which each column has a filter of its own."""

from __future__ import annotations

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import inline, kernel
from rgm.kernels.rows import clear, put
from rgm.kernels.simd import deposit, fma, load, present, splat, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.base import expect, require
from rgm.ops.chunks import ChunkOp, expect_chunk, in_order, zeroed_gradient
from rgm.ragged.value import Array
from rgm.tracing.tensors import Tensor, arange, concatenate


class CausalConv(ChunkOp, stored_as="CausalConv"):
    """A depthwise convolution of each row with those before it.

    Inputs: the state [(window - 1) * n], which is the rows before the chunk, oldest first; the chunk's rows [n]; and
    the filters, as weights of [window, n] whose last row weighs the step itself.
    """

    def infer(self, state: Type, x: Type, filters: Type) -> Type:
        expect(filters, "weights", x.width, "the filters")
        require(filters.height > 1, "a convolution needs a window of at least 2 rows")
        expect_chunk(state, (filters.height - 1) * x.width, x)
        return x

    def run(self, state: Array, x: Array, filters: Array) -> tuple[Array, Array]:
        rows = np.vstack([state.reshape(-1, x.shape[1]), x])
        taps = [weights * rows[tap : tap + len(x)] for tap, weights in enumerate(filters)]
        return np.sum(taps, axis=0), rows[len(x) :].ravel()

    def _operands(self, emitter: Emitter, node: Node) -> list[object]:
        return [*self.chunks(node), *map(emitter.value, node.inputs), node.inputs[2].type.height, node.width]

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return self.compute(emitter, convolve, *self._operands(emitter, node))

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        _, x, filters = node.inputs
        d_filters = emitter.gradient(filters)[0] if emitter.wants(filters) else None
        d_x, d_states = zeroed_gradient(emitter, x), self.state_gradients(emitter, node)
        emitter.call(convolve_backward, *self._operands(emitter, node), d_out, d_x, d_filters, *d_states)

    def onnx_run(self, node: Node, lengths: Tensor, state: Tensor, x: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
        earlier, chunks = node.inputs[2].type.height - 1, lengths.count
        rows = concatenate([state.reshape(-1, earlier, node.width).transpose(1, 0, 2), x])
        first, *others = (rows[tap : x.count + tap] * filters[tap] for tap in range(earlier + 1))
        latest = (lengths[:, None] + np.arange(earlier)) * chunks + arange(chunks)[:, None]
        return sum(others, first), rows.reshape(-1, node.width)[latest].reshape(-1, earlier * node.width)


@inline
def _row(before: Floats, rows: Matrix, number: int, window: int, width: int) -> Floats:
    """Row `number` of the state's rows, `before`, followed by the chunk's."""
    return before + number * width if number < window - 1 else rows[number - window + 1]


@kernel
def convolve(
    start: int,
    stop: int,
    offsets: Ints,
    reverse: bool,
    state: Matrix,
    x: Matrix,
    filters: Matrix,
    window: int,
    width: int,
    out: Matrix,
    after: Matrix,
) -> None:
    """Convolve each chunk, and leave in `after` the last `window - 1` rows of its state and its own."""
    for chunk in range(start, stop):
        length, rows = offsets[chunk + 1] - offsets[chunk], in_order(x, offsets, chunk, reverse)
        results = in_order(out, offsets, chunk, reverse)
        for step in range(length):
            for tap in range(window):
                row = _row(state[chunk], rows, step + tap, window, width)
                for at in range(0, width, LANES):
                    deposit(results[step] + at, load(row + at) * load(filters[tap] + at), width - at, tap > 0)
        for kept in range(window - 1):
            put(after[chunk] + kept * width, False, _row(state[chunk], rows, length + kept, window, width), width)


@kernel
def convolve_backward(
    start: int,
    stop: int,
    offsets: Ints,
    reverse: bool,
    state: Matrix,
    x: Matrix,
    filters: Matrix,
    window: int,
    width: int,
    d_out: Matrix,
    d_x: Matrix,
    d_filters: Matrix,
    d_state: Matrix,
    accumulate: bool,
    d_after: Matrix,
) -> None:
    """The gradient of `convolve`. It adds to `d_x`, and to `d_filters` unless that is null."""
    for chunk in range(start, stop):
        length, rows = offsets[chunk + 1] - offsets[chunk], in_order(x, offsets, chunk, reverse)
        d_rows, d_results = in_order(d_x, offsets, chunk, reverse), in_order(d_out, offsets, chunk, reverse)
        if not accumulate:
            clear(d_state[chunk], (window - 1) * width)
        for kept in range(window - 1):
            put(_row(d_state[chunk], d_rows, length + kept, window, width), True, d_after[chunk] + kept * width, width)
        for at in range(0, width, LANES):
            for tap in range(window):
                weights, total = load(filters[tap] + at), splat(0.0)
                for step in range(length):
                    change = load(d_results[step] + at)
                    total = fma(change, load(_row(state[chunk], rows, step + tap, window, width) + at), total)
                    d_row = _row(d_state[chunk], d_rows, step + tap, window, width) + at
                    store(d_row, fma(change, weights, load(d_row)), width - at)
                if present(d_filters):
                    deposit(d_filters[tap] + at, total, width - at, True)
