"""One step of an LSTM or a GRU: the fused op where it can run the cell, and otherwise the same from plain ops."""

from dataclasses import dataclass

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.kernels.activations import NAMES
from rgm.layers.base.activations import BaseActivation
from rgm.layers.base.parts import difference


@dataclass(frozen=True)
class LstmCell:
    """An LSTM cell, given by the activations of its candidate, its gates and its state."""

    act: BaseActivation
    gate_act: BaseActivation
    state_act: BaseActivation

    def step(self, builder: Builder, gates: Node, previous: Node, peepholes: Node | None) -> tuple[Node, Node]:
        """The output and the new state, from the summed gates [a, i, f, o] and the previous state."""
        names = (self.act.name, self.gate_act.name, self.state_act.name)
        if peepholes and set(names) <= set(NAMES):
            output = builder.add(ops.Lstm(*names), gates, previous, peepholes)
            return output, builder.add(ops.CellState(), output)
        size = previous.width

        def gated(x: Node, number: int, state: Node) -> Node:
            gate = builder.add(ops.Columns((number + 1) * size, size), gates)
            if peepholes:
                peephole = builder.add(ops.Multiply(), state, builder.part(peepholes, number * size, 1, size))
                gate = builder.add(ops.Add(), gate, peephole)
            return builder.add(ops.Multiply(), x, self.gate_act.apply(builder, gate))

        candidate = self.act.apply(builder, builder.add(ops.Columns(0, size), gates))
        state = builder.add(ops.Add(), gated(candidate, 0, previous), gated(previous, 1, previous))
        return gated(self.state_act.apply(builder, state), 2, state), state


@dataclass(frozen=True)
class GruCell:
    """A GRU cell, given by the activations of its candidate and its gates."""

    act: BaseActivation
    gate_act: BaseActivation

    def step(self, builder: Builder, x: Node, previous: Node, weights: Node) -> Node:
        """The new output, from the projected input [u, r, c] and the previous output.

        The weights are declared [n, 3n], but hold a matrix of [n, 2n] for the gates and then one of [n, n].
        """
        size, names = previous.width, (self.act.name, self.gate_act.name)
        for_gates = builder.part(weights, 0, size, 2 * size)
        for_candidate = builder.part(weights, 2 * size * size, size, size)
        if set(names) <= set(NAMES):
            return builder.add(ops.Gru(*names), x, previous, for_gates, for_candidate)

        def columns(node: Node, start: int, count: int = 1) -> Node:
            return builder.add(ops.Columns(start * size, count * size), node)

        gates = builder.add(ops.Add(), columns(x, 0, 2), builder.add(ops.Linear(), previous, for_gates))
        update, reset = (self.gate_act.apply(builder, columns(gates, number)) for number in range(2))
        recurrent = builder.add(ops.Linear(), builder.add(ops.Multiply(), reset, previous), for_candidate)
        candidate = self.act.apply(builder, builder.add(ops.Add(), columns(x, 2), recurrent))
        change = builder.add(ops.Multiply(), update, difference(builder, candidate, previous))
        return builder.add(ops.Add(), previous, change)
