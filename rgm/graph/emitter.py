"""The interface that `Op.forward` and `Op.backward` are written against, and its operands. `rgm.codegen` implements it.

An op emits its instructions once, for the rows of one frame. Outside a loop, that frame is all rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from rgm.frames.operands import Operand
from rgm.frames.planner import Planner
from rgm.frames.spaces import Index, Space
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import Kernel
from rgm.kernels.product import Product
from rgm.ragged.value import Array


@dataclass(eq=False)
class Storage:
    """A buffer in the arena. Among a block's instructions, it marks where the buffer is first written.

    Args:
        space: The rows that it holds.
        row_bytes: The size of one row.
        word: The register that holds its address.
        layer: The layer that it is counted towards.
        kept: Whether the caller reads it after the run.
    """

    space: Space
    row_bytes: int
    word: Operand
    layer: str
    kept: bool = False


@dataclass(frozen=True)
class Rows:
    """A float32 matrix, or a vector of int64 ids, as a kernel's operand. `rows + n` skips n float32 columns.

    Args:
        start: The address of row 0.
        stride: The elements from one row to the next. With 0, one row stands for all.
        storage: Its buffer, if it lies in the arena.
        gradient_of: The parameter whose gradient it is, if any.
        sums: For the gradient of weights, what keeps it precise while a kernel adds a term for each of its rows.
    """

    start: Operand
    stride: int
    storage: Storage | None = None
    gradient_of: str = ""
    sums: Sums | None = None

    def __add__(self, columns: int) -> Rows:
        return replace(self, start=self.start + 4 * columns)


class Sums(NamedTuple):
    """A gradient whose rows are long sums, as the operands of `rgm.kernels.sums.scatter_rows`.

    Args:
        totals: The rows that terms are added to.
        counts: The number of terms in each.
        spilled: The earlier terms of each.
        used: For a row-sparse gradient, its list of rows, as `rgm.kernels.rows.slot_of` reads it.
        height: The number of rows, if it is the gradient of weights.
        width: The number of columns.
    """

    totals: Rows
    counts: Rows
    spilled: Rows
    used: Operand | None
    height: int
    width: int


@dataclass(frozen=True)
class Carried:
    """A loop-carried operand: rows that the previous iteration wrote, to a buffer that is only emitted further down.

    Args:
        find: Gives those rows, once the whole loop has been emitted.
    """

    find: Callable[[], Rows]


class OutputBuffer(NamedTuple):
    """Rows that stay in the arena after a run.

    Args:
        rows: Where they are.
        type: The type of their value.
        space: Their nesting.
    """

    rows: Rows
    type: Type
    space: Space


@dataclass
class ResultTable:
    """Where a program leaves its results, by layer name.

    Args:
        values: What `Emitter.result` returned for each value.
        gradients: The same for each gradient.
        totals: The registers of each float64 sum and of its number of rows.
    """

    values: dict[str, OutputBuffer] = field(default_factory=dict)
    gradients: dict[str, OutputBuffer] = field(default_factory=dict)
    totals: dict[str, tuple[Operand, Operand]] = field(default_factory=dict)


class Emitter(Protocol):
    """Gives an op its operands and buffers, and takes its instructions.

    Attributes:
        node: The current node, whose instructions are being emitted.
        saved: The buffers that each node's `forward` leaves for its `backward`.
        results: Where the program leaves what the caller asked for.
        workspace: The running thread's scratch memory of `WORKSPACE` floats. It keeps nothing between instructions.
        precision: That of the factors in products with weights: 'float32' or 'bfloat16'.
        is_backward: Whether the instructions are those of the backward pass.

    Example:
        def forward(self, emitter, node):
            out = emitter.rows(node)
            emitter.call(negate, node.space, out, False, emitter.value(node.inputs[0]), node.width)
            return out

        def backward(self, emitter, node, d_out):
            emitter.call(negate, node.space, *emitter.gradient(node.inputs[0]), d_out, node.width)
    """

    node: Node
    saved: dict[Node, tuple[Rows, ...]]
    results: ResultTable
    workspace: Operand
    precision: str
    is_backward: bool

    @property
    def plan(self) -> Planner:
        """The planner, for new registers, input fields, counts and indexes."""

    @property
    def holder(self) -> GradientHolder:
        """The gradient holder, for what `gradient` and `share` do not cover."""

    # Operands

    def value(self, node: Node) -> Rows:
        """Where the value of `node` is. It is read-only."""

    def source_values(self, node: Node) -> list[Rows | Carried]:
        """The values of the inputs of `node`, and last, for a memory, that of the node that it remembers."""

    def rows(self, like: Node, space: Space | None = None) -> Rows:
        """A new, uninitialised buffer.

        Args:
            like: The node whose kind and width it has.
            space: Its rows. By default, those of `like`.
        """

    def may_overwrite(self, node: Node) -> bool:
        """Whether the current node is the last to need the rows of its input `node`."""

    def overwriting(self, node: Node) -> Rows:
        """A buffer for a result as wide as the input `node`: that input's own if it is free, or else a new one."""

    def claim(self, node: Node) -> Rows:
        """The value of the input `node` in a buffer that may be changed: its own if that is free, or else a copy."""

    def constant(self, row: Sequence[float]) -> Rows:
        """The fixed `row`, standing for all rows."""

    def seed(self, name: str, width: int) -> Rows:
        """The cotangent that the caller supplies for a layer.

        Args:
            name: The layer.
            width: Its width.
        """

    def packed(self, weights: Node, transposed: bool, precision: str = "float32") -> Array:
        """Weights in the panels that a product reads. They are packed again whenever they have changed.

        Args:
            weights: A node of weights that are not quantised.
            transposed: Pack their transpose.
            precision: That of the product's kernel.
        """

    def quantized(self, node: Node) -> QuantizedWeights | None:
        """The quantised form of `node`, or None unless it is quantised weights. See `Op.quantized_inputs`."""

    def result(self, rows: Rows, kind: Type, space: Space) -> OutputBuffer:
        """Keep a buffer until the caller has read it, and return an entry for `results`.

        Args:
            rows: The buffer.
            kind: The type of its value.
            space: Its rows.
        """

    # Gradients

    def wants(self, node: Node) -> bool:
        """Whether a gradient for `node` would reach a parameter that learns, or a gradient that the caller reads."""

    def gradient(self, node: Node) -> tuple[Rows, bool]:
        """Where a kernel puts a gradient for every row of `node`, and whether it must add to what is there.

        A kernel that gets the gradient of weights must take the current node's rows first, and add one term for each.
        It is called on a block of them at a time, so that the sum stays precise.
        """

    def share(self, node: Node, gradient: Rows) -> None:
        """Pass a gradient on to an input without a copy, if that input wants one.

        Args:
            node: The input. One row of weights gets the sum of the gradient's rows.
            gradient: Rows that must not be written afterwards.
        """

    # Instructions

    def call(self, kernel: Kernel, *operands: Any) -> None:
        """Emit a call.

        Args:
            kernel: What to call.
            operands: Its arguments. A `Space` stands for two, the `start` and `stop` of its rows in the frame;
                an `IndexExpr` for its array or number; and None for a null pointer.
        """

    def split(self, product: Product) -> None:
        """Emit `product` on the current node's rows, with its columns divided among any threads that are idle."""

    def defer(self, kernel: Kernel | Product, *operands: Any) -> None:
        """Emit a call on the current node's rows that may wait until many frames are done. See `Op.defers`.

        Args:
            kernel: A kernel that takes `start` and `stop` first, or a product.
            operands: The kernel's other arguments.
        """

    def after_loops(self) -> AbstractContextManager[None]:
        """A context whose instructions run once, on all rows, after the loops around the current node."""


class GradientHolder(Protocol):
    """The gradients that have reached each node so far. A node's `slot` 1 is for its second result, if it has one."""

    def zeroed(self, node: Node) -> Rows:
        """The gradient of `node`, cleared if nothing has reached it yet, for a kernel that adds to part of it."""

    def share(self, node: Node, gradient: Rows, slot: int = 0) -> None:
        """Pass a gradient on without a copy.

        Args:
            node: What receives it.
            gradient: Rows that must not be written afterwards.
            slot: Which of the node's results it is for.
        """

    def take(self, node: Node, slot: int = 0) -> Rows | None:
        """The whole gradient of a node, once all its consumers have run, or None if none has reached it.

        Args:
            node: The node.
            slot: Which of its results the gradient is for.
        """

    def sums(self, node: Node) -> Sums:
        """The gradient of `node`, for a kernel that adds to rows of its own choice through `rgm.kernels.sums`."""

    def add_rows(self, source: Node, gradient: Rows, index: Index) -> None:
        """Pass on the gradient of the gather `source[index]`.

        Args:
            source: What was gathered from.
            gradient: That of the gathered rows, which are the current node's.
            index: The gather's index.
        """

    def add_to_previous_step(self, memory: Node, gradient: Rows) -> None:
        """Pass a memory's gradient on to the node that it remembers, one step earlier.

        Args:
            memory: The memory's flat node.
            gradient: Its gradient.
        """


class QuantizedWeights(Protocol):
    """A quantised matrix, as the kernels of `rgm.kernels.quantized` read it.

    Attributes:
        operands: Its words, scales, depth, width, group size and bits.
        by_row: Whether it is held transposed, as an embedding table is.
        activations: What it is multiplied by: 'float32', or inputs rounded to 'int8'.
    """

    operands: tuple[Any, ...]
    by_row: bool
    activations: str
