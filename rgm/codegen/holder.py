"""The gradient holder: what has flowed back to each value so far.

The graph is known beforehand, so the holder takes its decisions once, while the backward program is written:

- Absent is not zero. A value that nothing reaches gets no buffer and no instruction.
- The first kernel to arrive writes the value's own buffer, and later ones add to it.
- A gradient that only passes through, as in a sum, is shared rather than copied. Nothing ever writes to a shared one.
- Gradients for some rows only stay as (rows, index) until they are needed, and a table's stays row-sparse for good.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rgm.frames import spaces
from rgm.frames.spaces import Index
from rgm.graph.emitter import Carried, Rows, Sums
from rgm.graph.nodes import Node
from rgm.kernels.rows import add_rows, clear_rows, gather_rows
from rgm.kernels.sums import clear_counts, scatter_rows, settle_rows
from rgm.ops import Weights
from rgm.ops.base import scratch

if TYPE_CHECKING:
    from rgm.codegen.emitter import ProgramEmitter


@dataclass
class _Accumulator:
    """The contributions to one value's gradient so far."""

    own: Rows | None = None  # a buffer that kernels add to
    sums: Sums | None = None  # the same, once a kernel adds to its rows by index
    waiting: list[tuple[Rows, Index | None]] = field(default_factory=list)  # not yet added; gathered, with an index


class ProgramGradientHolder:
    """The `GradientHolder` of one program."""

    def __init__(self, emitter: ProgramEmitter, truncate: int | None) -> None:
        self._emitter, self._truncate = emitter, truncate
        self._accumulators: dict[tuple[Node, int], _Accumulator] = defaultdict(_Accumulator)
        self._of_memories: dict[Node, Rows] = {}

    def writable(self, node: Node, slot: int = 0) -> tuple[Rows, bool]:
        """Where a kernel puts a gradient for every row of the node, and whether it must add to what is there."""
        if isinstance(node.op, Weights):
            return self._emitter.bindings.gradient(node.op), True
        held = self._accumulators[node, slot]
        if held.own:
            return held.own, True
        held.own = self._emitter.rows(node)
        return held.own, False

    def zeroed(self, node: Node) -> Rows:
        held = self._accumulators[node, 0]
        if not held.own:
            with self._emitter.around(node):
                held.own = self._emitter.rows(node)
                self._emitter.call(clear_rows, node.space, held.own, node.width)
        return held.own

    def share(self, node: Node, gradient: Rows, slot: int = 0) -> None:
        if node.is_weights:  # one row of weights gets the sum of all rows
            self._emitter.defer(add_rows, *self.writable(node), gradient, node.width, 1.0, 0.0)
        else:
            self._accumulators[node, slot].waiting.append((gradient, None))

    def sums(self, node: Node) -> Sums:
        emitter = self._emitter
        if isinstance(node.op, Weights):
            sums = emitter.bindings.gradient(node.op).sums
            assert sums and sums.height == node.type.height, "a band of a matrix has no counts of its own"
            return sums
        held, is_tiled = self._accumulators[node, 0], emitter.node.loops != emitter.node.recurrences
        if is_tiled and held.own and held.own.storage in emitter.block.items:
            # Each tile is the first to write its own rows there, and would wipe out what other tiles had added.
            held.waiting.append((held.own, None))
            held.own = None
        totals = self.zeroed(node)
        if not held.sums:
            with emitter.around(node):
                counts, spilled = scratch(emitter, node.space, 2), emitter.rows(node)
                emitter.call(clear_counts, node.space, counts)
            held.sums = Sums(totals, counts, spilled, None, 0, node.width)
        return held.sums

    def add_rows(self, source: Node, gradient: Rows, index: Index) -> None:
        node, loops = self._emitter.node, self._emitter.node.recurrences
        if not source.is_weights and index.use.is_one_to_one and loops == source.loops[: len(loops)]:
            # The source can fetch these frame by frame, and so needs neither zeros nor a buffer for all frames.
            self._accumulators[source, 0].waiting.append((gradient, spaces.inverse(index, source.space)))
        else:
            self._emitter.call(scatter_rows, node.space, *self.sums(source), gradient, index)

    def add_to_previous_step(self, memory: Node, gradient: Rows) -> None:
        self._of_memories[memory] = gradient
        source = self._emitter.graph.memories[memory]
        if not self._emitter.is_carried(memory) and self._emitter.wants(source):
            self._accumulators[source, 0].waiting.append((gradient, self._next_step(memory)))

    def fetch_from_next_step(self, memory: Node) -> None:
        """Start a frame of backward by giving a memory's source what the memory got in the frame after."""
        source = self._emitter.graph.memories[memory]
        self._fetch(source, 0, Carried(lambda: self._of_memories[memory]), self._next_step(memory))

    def take(self, node: Node, slot: int = 0) -> Rows | None:
        held = self._accumulators[node, slot]
        if not held.own and len(held.waiting) == 1 and held.waiting[0][1] is None:
            return held.waiting[0][0]
        if held.sums:
            self._emitter.call(settle_rows, node.space, *held.sums[:3], node.width)
        for gradient, index in held.waiting:
            if index is None:
                self._emitter.call(add_rows, node.space, *self.writable(node, slot), gradient, node.width, 1.0, 0.0)
            else:
                self._fetch(node, slot, gradient, index)
        return self._accumulators.pop((node, slot)).own

    def _next_step(self, memory: Node) -> Index:
        """For each row of a memory's source, the memory's row a step later. Truncation leaves gaps."""
        previous, group = memory.indexes[-1], memory.space.scope
        if self._truncate and len(group.chain) == 1:
            previous = self._emitter.plan.frames(group).truncated(previous, self._truncate)
        return spaces.inverse(previous, self._emitter.graph.memories[memory].space)

    def _fetch(self, node: Node, slot: int, gradient: Rows | Carried, index: Index) -> None:
        self._emitter.call(gather_rows, node.space, *self.writable(node, slot), node.width, gradient, index, None, None)
