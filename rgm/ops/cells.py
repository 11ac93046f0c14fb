"""One step of an LSTM and of a GRU. Both overwrite their gates, with activations and then with gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.activations import CODES, SIGMOID, TANH, activate, slope
from rgm.kernels.jit import inline, kernel
from rgm.kernels.rows import fetch
from rgm.kernels.simd import deposit, fma, load, present, store
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Matrix
from rgm.ops.activations import ONNX, PLAIN, expect_fusable
from rgm.ops.arithmetic import multiply_rows
from rgm.ops.base import Op, RowOp, dense, expect, expect_weights, input_matrices, refill, require, shared_offsets
from rgm.ops.linear import add_gradient, multiply
from rgm.ops.taps import Observe
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested
from rgm.tracing.tensors import Tensor, call, split

FEW_ROWS = 8  # in a frame this small, backward prefetches the frame before
# A gate needs its small values only roughly, so it can take ONNX's own Sigmoid, which is one node in place of four.
ONNX_GATES = ONNX | {"sigmoid": lambda x: call("Sigmoid", x.clip(high=13))}


class Lstm(RowOp, stored_as="Lstm"):
    """One step of an LSTM, which gives the output [n]. `CellState` gives the new state.

    Inputs: the gates before activation [4n], in the order candidate, input, forget, output; the previous state [n];
    and optionally one row of peephole weights [3n], in the order input, forget, output.

    Args:
        activation: That of the candidate.
        gate_activation: That of the three gates.
        state_activation: That of the new state, on its way to the output.
    """

    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    state_activation: str = "tanh"

    def infer(self, gates: Type, state: Type, peepholes: Type | None = None) -> Type:
        expect_fusable(self.activation, self.gate_activation, self.state_activation)
        expect(state, "dense", role="the state")
        expect(gates, "dense", 4 * state.width)
        if peepholes:
            expect_weights(peepholes, 1, 3 * state.width)
        return dense(gates, state.width)

    def step(self, gates: Array, before: Array, peepholes: Array | None = None) -> tuple[Array, Array]:
        """The reference's output and new state, each [rows, n].

        Args:
            gates: The gates before activation, [rows, 4n].
            before: The previous state, [rows, n].
            peepholes: Their weights, [1, 3n].
        """
        gate = PLAIN[self.gate_activation]
        a, i, f, o = np.split(gates, 4, axis=1)
        peep_i, peep_f, peep_o = np.zeros(3) if peepholes is None else np.split(peepholes, 3, axis=1)
        state = PLAIN[self.activation](a) * gate(i + before * peep_i) + before * gate(f + before * peep_f)
        return gate(o + state * peep_o) * PLAIN[self.state_activation](state), state

    def rows(self, gates: Array, before: Array, *peepholes: Array) -> Array:
        return self.step(gates, before, *peepholes)[0]

    def _operands(self, emitter: Emitter, node: Node) -> list[Any]:
        codes = [CODES[name] for name in (self.activation, self.gate_activation, self.state_activation)]
        peepholes = emitter.value(node.inputs[2]) if node.inputs[2:] else emitter.constant([0.0] * 3 * node.width)
        return [node.space, emitter.saved[node][0], emitter.value(node.inputs[1]), peepholes, node.width, *codes]

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        gates, out, state = emitter.claim(node.inputs[0]), emitter.rows(node), emitter.rows(node)
        emitter.saved[node] = gates, state
        emitter.call(lstm, *self._operands(emitter, node), out, state)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        gates, before, *peepholes = node.inputs
        d_before = emitter.gradient(before) if emitter.wants(before) else (emitter.rows(node), False)
        d_peepholes = emitter.gradient(peepholes[0])[0] if any(map(emitter.wants, peepholes)) else None
        d_state = emitter.holder.take(node, slot=1) or emitter.constant([0.0] * node.width)
        spare = emitter.rows(node)
        emitter.call(lstm_backward, *self._operands(emitter, node), d_out, d_state, *d_before, d_peepholes, spare)
        emitter.share(gates, emitter.saved[node][0])

    def onnx_step(self, gates: Tensor, before: Tensor, peepholes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`step` in ONNX's operators."""
        peeps = None if peepholes is None else split(peepholes, 3, axis=1)
        candidate, *parts = split(gates, 4, axis=1)

        def gate(number: int, state: Tensor) -> Tensor:
            return ONNX_GATES[self.gate_activation](parts[number] + state * peeps[number] if peeps else parts[number])

        state = ONNX[self.activation](candidate) * gate(0, before) + before * gate(1, before)
        return gate(2, state) * ONNX[self.state_activation](state), state

    def onnx_rows(self, node: Node, *inputs: Tensor) -> Tensor:
        return self.onnx_step(*inputs)[0]


class CellState(Op, stored_as="CellState"):
    """The new cell state of its input, which must be an `Lstm` node."""

    is_view = True
    unread_inputs = (0,)
    is_stepwise = True

    def infer(self, output: Type) -> Type:
        expect(output, "dense")
        return output

    def reference(self, node: Node, at: Place) -> Any:
        (cell,) = node.inputs
        assert isinstance(cell.op, Lstm)
        _, state = cell.op.step(*input_matrices(cell, at))
        return refill(at(cell), node.type.depth, iter(state))

    def vectorise(self, flat: Vectoriser, node: Node, cell: Node) -> Node:
        if isinstance(cell.op, Observe):
            cell = cell.inputs[0]
        require(isinstance(cell.op, Lstm), f"'{cell.layer}' is not an LSTM step, so it has no state")
        return flat.node(self, [cell], cell.space)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return emitter.saved[node.inputs[0]][1]

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.holder.share(node.inputs[0], d_out, slot=1)

    def onnx_inputs(self, node: Node) -> tuple[Node, ...]:
        return node.inputs[0].inputs

    def to_onnx(self, exporter: Exporter, node: Node, *inputs: Nested) -> Nested:
        (cell,) = node.inputs
        assert isinstance(cell.op, Lstm)
        _, state = cell.op.onnx_step(*(each.rows for each in inputs))
        return Nested(state, shared_offsets(exporter, cell, cell.inputs, inputs))


@kernel
def lstm(
    start: int,
    stop: int,
    gates: Matrix,
    before: Matrix,
    peepholes: Floats,
    size: int,
    activation: int,
    gate_activation: int,
    state_activation: int,
    out: Matrix,
    state: Matrix,
) -> None:
    for row in range(start, stop):
        a, i, f, o = gates[row], gates[row] + size, gates[row] + 2 * size, gates[row] + 3 * size
        for at in range(0, size, LANES):
            old = load(before[row] + at)
            store(i + at, fma(old, load(peepholes + at), load(i + at)), size - at)
            store(f + at, fma(old, load(peepholes + size + at), load(f + at)), size - at)
        activate(activation, a, a, size)
        activate(gate_activation, i, i, 2 * size)
        for at in range(0, size, LANES):
            new = fma(load(a + at), load(i + at), load(before[row] + at) * load(f + at))
            store(state[row] + at, new, size - at)
            store(o + at, fma(new, load(peepholes + 2 * size + at), load(o + at)), size - at)
        activate(gate_activation, o, o, size)
        activate(state_activation, out[row], state[row], size)
        for at in range(0, size, LANES):
            store(out[row] + at, load(out[row] + at) * load(o + at), size - at)


@inline
def _lstm_row_backward(
    a: Floats,
    before: Floats,
    activated: Floats,
    d_out: Floats,
    d_state: Floats,
    d_before: Floats,
    accumulate: bool,
    peepholes: Floats,
    d_peepholes: Floats,
    size: int,
    activation: int,
    gate_activation: int,
    state_activation: int,
) -> None:
    i, f, o = a + size, a + 2 * size, a + 3 * size
    for at in range(0, size, LANES):
        left, old, squashed, d_h = size - at, load(before + at), load(activated + at), load(d_out + at)
        candidate, in_gate, forget, out_gate = load(a + at), load(i + at), load(f + at), load(o + at)
        d_o = d_h * squashed * slope(gate_activation, out_gate)
        d_new = fma(d_h * out_gate, slope(state_activation, squashed), load(d_state + at))
        d_new = fma(d_o, load(peepholes + 2 * size + at), d_new)
        d_i = d_new * candidate * slope(gate_activation, in_gate)
        d_f = d_new * old * slope(gate_activation, forget)
        store(a + at, d_new * in_gate * slope(activation, candidate), left)
        store(i + at, d_i, left)
        store(f + at, d_f, left)
        store(o + at, d_o, left)
        d_old = fma(d_i, load(peepholes + at), fma(d_f, load(peepholes + size + at), d_new * forget))
        deposit(d_before + at, d_old, left, accumulate)
        if present(d_peepholes):
            deposit(d_peepholes + at, d_i * old, left, True)
            deposit(d_peepholes + size + at, d_f * old, left, True)
            deposit(d_peepholes + 2 * size + at, d_o * fma(candidate, in_gate, old * forget), left, True)


@kernel
def lstm_backward(
    start: int,
    stop: int,
    gates: Matrix,
    before: Matrix,
    peepholes: Floats,
    size: int,
    activation: int,
    gate_activation: int,
    state_activation: int,
    d_out: Matrix,
    d_state: Matrix,
    d_before: Matrix,
    accumulate: bool,
    d_peepholes: Floats,
    spare: Matrix,
) -> None:
    """The gradient of `lstm`. It recomputes the state from the gates, which costs less than keeping it."""
    for row in range(start, stop):
        a, i, f, activated = gates[row], gates[row] + size, gates[row] + 2 * size, spare[start]
        # These rows were written long ago. Fetch the next while this one's state is computed.
        ahead = row + 1 if row + 1 < stop else max(start - 1, 0)
        fetch(gates[ahead], 4 * size)
        fetch(before[ahead], size)
        for at in range(0, size, LANES):
            store(activated + at, fma(load(a + at), load(i + at), load(before[row] + at) * load(f + at)), size - at)
        activate(state_activation, activated, activated, size)
        old, d_h, d_c, d_old = before[row], d_out[row], d_state[row], d_before[row]
        if activation == state_activation == TANH and gate_activation == SIGMOID:  # as constants, they cost no branches
            _lstm_row_backward(
                a, old, activated, d_h, d_c, d_old, accumulate, peepholes, d_peepholes, size, TANH, SIGMOID, TANH
            )
        else:
            first, gate, last = activation, gate_activation, state_activation
            _lstm_row_backward(
                a, old, activated, d_h, d_c, d_old, accumulate, peepholes, d_peepholes, size, first, gate, last
            )


class Gru(RowOp, stored_as="Gru"):
    """One step of a GRU, which gives the output [n]: `(1 - update) * before + update * candidate`.

    Inputs: the projected input [3n], in the order update, reset, candidate; the previous output [n]; the gates'
    recurrent weights [n, 2n]; and the candidate's [n, n], which multiply `reset * before`.

    Args:
        activation: That of the candidate.
        gate_activation: That of the two gates.
    """

    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    defers = True
    quantized_inputs = (2, 3)

    def infer(self, x: Type, before: Type, gate_weights: Type, candidate_weights: Type) -> Type:
        expect_fusable(self.activation, self.gate_activation)
        expect(before, "dense", role="the memory")
        expect(x, "dense", 3 * before.width)
        expect_weights(gate_weights, before.width, 2 * before.width)
        expect_weights(candidate_weights, before.width, before.width)
        return dense(x, before.width)

    def rows(self, x: Array, before: Array, gate_weights: Array, candidate_weights: Array) -> Array:
        gates, candidate = np.split(x, [2 * before.shape[1]], axis=1)
        update, reset = np.split(PLAIN[self.gate_activation](gates + before @ gate_weights), 2, axis=1)
        candidate = PLAIN[self.activation](candidate + (reset * before) @ candidate_weights)
        return np.asarray((1 - update) * before + update * candidate)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        (x, previous, gate_weights, candidate_weights), size = node.inputs, node.width
        given, before = emitter.value(x), emitter.value(previous)
        gates, gated, out = emitter.overwriting(x), emitter.rows(node), emitter.rows(node)
        emitter.saved[node] = gates, gated
        multiply(emitter, gates, given, before, gate_weights, False, self.gate_activation)
        emitter.call(multiply_rows, node.space, gated, False, gates + size, before, size)
        multiply(emitter, gates + 2 * size, given + 2 * size, gated, candidate_weights, False, self.activation)
        emitter.call(gru_blend, node.space, out, gates, before, size)
        return out

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        (x, previous, gate_weights, candidate_weights), size = node.inputs, node.width
        (gates, gated), before, d_gated = emitter.saved[node], emitter.value(previous), emitter.rows(node)
        d_before, accumulate = emitter.gradient(previous) if emitter.wants(previous) else (emitter.rows(node), False)
        shared = (node.space, gates, before, d_before, size, CODES[self.gate_activation])
        emitter.call(gru_blend_backward, *shared, CODES[self.activation], d_out, accumulate)
        multiply(emitter, d_gated, None, gates + 2 * size, candidate_weights, True)
        emitter.call(gru_reset_backward, *shared, d_gated)
        if emitter.wants(previous):
            multiply(emitter, d_before, d_before, gates, gate_weights, True)
        add_gradient(emitter, gate_weights, before, gates)
        add_gradient(emitter, candidate_weights, gated, gates + 2 * size)
        emitter.share(x, gates)

    def onnx_rows(
        self, node: Node, x: Tensor, before: Tensor, gate_weights: Tensor, candidate_weights: Tensor
    ) -> Tensor:
        gates, candidate = x[:, : 2 * node.width], x[:, 2 * node.width :]
        update, reset = split(ONNX_GATES[self.gate_activation](gates + before @ gate_weights), 2, axis=1)
        candidate = ONNX[self.activation](candidate + (reset * before) @ candidate_weights)
        return before + update * (candidate - before)


@kernel
def gru_blend(start: int, stop: int, out: Matrix, gates: Matrix, before: Matrix, size: int) -> None:
    for row in range(start, stop):
        for at in range(0, size, LANES):
            old = load(before[row] + at)
            store(out[row] + at, fma(load(gates[row] + at), load(gates[row] + 2 * size + at) - old, old), size - at)


@kernel
def gru_blend_backward(
    start: int,
    stop: int,
    gates: Matrix,
    before: Matrix,
    d_before: Matrix,
    size: int,
    gate_activation: int,
    activation: int,
    d_out: Matrix,
    accumulate: bool,
) -> None:
    for row in range(start, stop):
        if stop - start <= FEW_ROWS:  # too short a run for the processor to fetch the frame before by itself
            fetch(gates[row - (stop - start)], 3 * size)
            fetch(before[row - (stop - start)], size)
        for at in range(0, size, LANES):
            update, candidate, d_h = load(gates[row] + at), load(gates[row] + 2 * size + at), load(d_out[row] + at)
            change = candidate - load(before[row] + at)
            store(gates[row] + at, d_h * change * slope(gate_activation, update), size - at)
            store(gates[row] + 2 * size + at, d_h * update * slope(activation, candidate), size - at)
            deposit(d_before[row] + at, d_h * (1.0 - update), size - at, accumulate)


@kernel
def gru_reset_backward(
    start: int,
    stop: int,
    gates: Matrix,
    before: Matrix,
    d_before: Matrix,
    size: int,
    gate_activation: int,
    d_gated: Matrix,
) -> None:
    for row in range(start, stop):
        for at in range(0, size, LANES):
            reset, d_product = load(gates[row] + size + at), load(d_gated[row] + at)
            store(gates[row] + size + at, d_product * load(before[row] + at) * slope(gate_activation, reset), size - at)
            deposit(d_before[row] + at, d_product * reset, size - at, True)
