"""Recurrences that take a chunk of steps at a time, so that a large state is kept once for each chunk.

`Chunk` cuts a sequence up, and a group steps over the chunks. Within it, a `ChunkOp` goes from the state in a memory to
its `StateAfter`. As that is an ordinary memory, windows and streams carry it like any other.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from rgm.errors import SampleError
from rgm.frames import checks, spaces
from rgm.frames.planner import FinishedPlan
from rgm.frames.spaces import IndexExpr
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.op import untranslated
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import FAILED, Kernel, inline, kernel
from rgm.kernels.simd import matrix, stride
from rgm.kernels.types import Ints, Matrix
from rgm.ops.base import Op, expect, expect_value, input_matrices, require, shared_offsets
from rgm.ops.taps import Observe
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested, Padding, lengths_of, offsets_of, owners, positions
from rgm.tracing.tensors import Tensor, concatenate

CHUNK = 32  # the most steps in a chunk


class Chunk(Op, stored_as="Chunk"):
    """A sequence of depth 1 as one of depth 2, in chunks of which only the last may be shorter.

    Args:
        length: The rows in a chunk.
    """

    length: int
    moves_rows = True
    is_stepwise = True

    def infer(self, sequence: Type) -> Type:
        expect_value(sequence, 1)
        require(sequence.depth == 1, f"only a sequence of depth 1 can be cut into chunks, not {sequence}")
        require(0 < self.length <= CHUNK, f"a chunk must have from 1 to {CHUNK} rows, not {self.length}")
        return replace(sequence, depth=2)

    def reference(self, node: Node, at: Place) -> Any:
        rows = at(node.inputs[0])
        return [rows[first : first + self.length] for first in range(0, len(rows), self.length)]

    def vectorise(self, flat: Vectoriser, node: Node, sequence: Node) -> Node:
        problem = f"layer '{node.layer}' takes its steps a chunk at a time, so its gradient cannot be truncated"
        require(not flat.truncate or node.type.scope.chain, f"{problem}. A memory_budget bounds its memory.")
        units = sequence.space.levels[0]
        operands = (sequence.space.offsets, units.count, self.length)
        chunks = spaces.level(units, IndexExpr(lambda plan: plan.compute(units.count, count_chunks, *operands)))
        rows = spaces.level(chunks, IndexExpr(lambda plan: plan.compute(chunks.count, bound_chunks, *operands)))
        return flat.gather([sequence], [spaces.identity(rows)])

    def to_onnx(self, exporter: Exporter, node: Node, sequence: Nested) -> Nested:
        offsets = sequence.offsets[-1]
        chunks = offsets_of((lengths_of(offsets) + (self.length - 1)) / self.length)
        starts = offsets[owners(chunks)] + positions(chunks) * self.length
        return Nested(sequence.rows, (*sequence.above(1), chunks, concatenate([starts, offsets[-1:]])))


@kernel
def count_chunks(out: Ints, offsets: Ints, count: int, length: int) -> None:
    """The offsets from sequences to their chunks."""
    out[0] = 0
    for sequence in range(count):
        out[sequence + 1] = out[sequence] + (offsets[sequence + 1] - offsets[sequence] + length - 1) // length


@kernel
def bound_chunks(out: Ints, offsets: Ints, count: int, length: int) -> None:
    """The offsets from chunks to their rows."""
    chunk = 0
    for sequence in range(count):
        for first in range(offsets[sequence], offsets[sequence + 1], length):
            out[chunk] = first
            chunk += 1
    out[chunk] = offsets[count]


class ChunkOp(Op):
    """A recurrence over one chunk, which gives a row for each step. `StateAfter` gives the state that it leaves.

    Its first input is the state before the chunk, as one row. Its other values are sequences of depth 1, of equal
    lengths up to `CHUNK`. A subclass defines `run` in place of `reference`, and its `forward` calls `compute`.

    Args:
        reverse: Whether it goes from the last row to the first.
    """

    reverse: bool

    def run(self, *inputs: Any) -> tuple[Array, Array]:
        """The reference implementation, from the first row to the last.

        Args:
            inputs: The state as a vector, and then a matrix for each other input. An override names them.

        Returns:
            The result's rows, and the state after them.
        """
        raise AssertionError(f"{self} has no reference")

    def results(self, node: Node, at: Place) -> tuple[Array, Array]:
        """What `run` gives for the model's node `node`, at one place and in the op's direction."""
        (state,), *others = input_matrices(node, at)
        way = -1 if self.reverse else 1
        ordered = (rows if each.is_weights else rows[::way] for each, rows in zip(node.inputs[1:], others, strict=True))
        rows, after = self.run(state, *ordered)
        return rows[::way], after

    def lookahead(self, node: Node) -> tuple[int, float]:
        # Not `CHUNK`: a finite reach would grow without end in the loop over the chunks.
        return node.type.levels - 1, math.inf if self.reverse else 0

    def reference(self, node: Node, at: Place) -> Any:
        return list(self.results(node, at)[0])

    def vectorise(self, flat: Vectoriser, node: Node, *inputs: Node) -> Node:
        _, lead, *others = (each for each in inputs if not each.is_weights)
        for other in others:
            flat.align(lead, other)
        units = lead.space.levels[0]

        def describe(plan: FinishedPlan, row: int) -> SampleError:
            return SampleError(checks.locate(plan, units, row)[0], f"'{node.layer}' takes at most {CHUNK} rows at once")

        flat.require(IndexExpr(lambda plan: plan.check(describe, check_chunks, lead.space.offsets, units.count)))
        return flat.node(self, inputs, lead.space)

    def chunks(self, node: Node) -> list[Any]:
        """The operands that its kernels take first, for the flat node `node`: `start`, `stop`, `offsets`, `reverse`."""
        return [node.space.levels[0], node.space.offsets, self.reverse]

    def compute(self, emitter: Emitter, forward: Kernel, *operands: Any) -> Rows:
        """Emit a call that fills the current node's value and the state for `StateAfter`, and return the former.

        Args:
            emitter: What takes the instruction.
            forward: A kernel that takes those two buffers last.
            operands: Its other arguments.
        """
        node = emitter.node
        out, after = emitter.rows(node), emitter.rows(node.inputs[0])
        emitter.saved[node] = (after,)
        emitter.call(forward, *operands, out, after)
        return out

    def state_gradients(self, emitter: Emitter, node: Node) -> list[Any]:
        """The operands `d_state`, `accumulate` and `d_after` of the backward kernel of the flat node `node`."""
        state = node.inputs[0]
        d_after = emitter.holder.take(emitter.node, slot=1) or emitter.constant([0.0] * state.width)
        d_state, accumulate = emitter.gradient(state) if emitter.wants(state) else (emitter.rows(state), False)
        return [d_state, accumulate, d_after]

    def onnx_run(self, node: Node, lengths: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
        """`run` in ONNX's operators, for many chunks at once.

        Args:
            node: The model's node.
            lengths: The steps in each chunk.
            inputs: The states as [chunks, size], and then for each other input its weights, or a block of
                [steps, chunks, width] with zeros after each chunk's end. An override names them.

        Returns:
            The result as such a block, and the states after it.
        """
        raise untranslated(node)

    def onnx_results(self, exporter: Exporter, node: Node, state: Nested, *others: Nested) -> tuple[Nested, Nested]:
        """What `onnx_run` gives for the model's node `node`, in the op's direction. The arguments are `to_onnx`'s."""
        offsets = shared_offsets(exporter, node, node.inputs[1:], others)
        chunks = Padding(offsets[-1], self.reverse)
        pairs = zip(node.inputs[1:], others, strict=True)
        blocks = (value.rows if each.is_weights else chunks.pad(value.rows, each.width) for each, value in pairs)
        block, after = self.onnx_run(node, chunks.lengths, state.rows, *blocks)
        return Nested(chunks.unpad(block, node.width), offsets), Nested(after, state.offsets)

    def to_onnx(self, exporter: Exporter, node: Node, *inputs: Nested) -> Nested:
        return self.onnx_results(exporter, node, *inputs)[0]


def expect_chunk(state: Type, size: int, *sequences: Type) -> None:
    """Raise a `ConfigError` unless these can be the values that a `ChunkOp` takes.

    Args:
        state: The type of the state.
        size: The width that it must have.
        sequences: The types of the others.
    """
    expect(state, "dense", size, "the state")
    require(not state.depth, f"the state must be one row, but is {state}")
    for each in sequences:
        expect(each, "dense", role="each input")
        require(each.depth == 1, f"a chunk must be a sequence of depth 1, but is {each}")


def zeroed_gradient(emitter: Emitter, node: Node) -> Rows:
    """Rows that a kernel can add a gradient of the value `node` to. If that wants none, they are thrown away."""
    return emitter.holder.zeroed(node) if emitter.wants(node) else emitter.rows(node)


@kernel
def check_chunks(found: Ints, offsets: Ints, count: int) -> int:
    """Fail at the first sequence that is longer than a chunk."""
    for sequence in range(count):
        if offsets[sequence + 1] - offsets[sequence] > CHUNK:
            found[0] = sequence
            return FAILED
    return 0


@inline
def in_order(rows: Matrix, offsets: Ints, chunk: int, reverse: bool) -> Matrix:
    """A chunk's rows, in the order of its steps."""
    first, step = (offsets[chunk + 1] - 1, -1) if reverse else (offsets[chunk], 1)
    return matrix(rows[first], step * stride(rows))


class StateAfter(Op, stored_as="StateAfter"):
    """The state that its input, which must be the node of a `ChunkOp`, leaves after its chunk.

    Args:
        size: The width of that state.
    """

    size: int
    is_view = True
    unread_inputs = (0,)

    def infer(self, output: Type) -> Type:
        expect(output, "dense")
        return replace(output, width=self.size, depth=0)

    def reference(self, node: Node, at: Place) -> Any:
        (output,) = node.inputs
        assert isinstance(output.op, ChunkOp)
        return output.op.results(output, at)[1]

    def vectorise(self, flat: Vectoriser, node: Node, output: Node) -> Node:
        if isinstance(output.op, Observe):
            output = output.inputs[0]
        has_state = isinstance(output.op, ChunkOp) and output.inputs[0].width == self.size
        require(has_state, f"'{output.layer}' leaves no state of size {self.size}")
        return flat.node(self, [output], output.space.levels[0])

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return emitter.saved[node.inputs[0]][0]

    def backward(self, emitter: Emitter, node: Node, d_out: Rows) -> None:
        emitter.holder.share(node.inputs[0], d_out, slot=1)

    def onnx_inputs(self, node: Node) -> tuple[Node, ...]:
        return node.inputs[0].inputs

    def to_onnx(self, exporter: Exporter, node: Node, *inputs: Nested) -> Nested:
        (output,) = node.inputs
        assert isinstance(output.op, ChunkOp)
        return output.op.onnx_results(exporter, output, *inputs)[1]
