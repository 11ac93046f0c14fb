"""What the recurrent layers that take `(input, size)` are written with: a `Direction`, and the layer that runs some."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.kernels.blocks import MAX_HEAD_SIZE
from rgm.layers.base.arguments import whole
from rgm.layers.base.attributes import ZEROS, ExtraAttr, ParamAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import require
from rgm.layers.base.parts import activate, add_layer, difference, product, summed, weights
from rgm.layers.base.scans import Body, carried, scan, scan_chunks

CellName = Literal["lstm", "gru", "decay_gru", "min_gru", "lru", "slstm", "mamba2", "gated_delta"]
CELL_NAMES: tuple[CellName, ...] = get_args(CellName)

_USUAL_HEAD_SIZE = 64


@dataclass(frozen=True)
class Direction:
    """One direction of a recurrent layer, as it is built. A parameter `ROLE` is `_LAYER.w_ROLE`, and then `suffix`."""

    builder: Builder
    levels: int | None
    reverse: bool
    suffix: str = ""

    # Parameters

    def weights(self, role: str, height: int, width: int, attr: ParamAttr | None = None) -> Node:
        """This direction's parameter for a role."""
        return weights(self.builder, attr or ParamAttr(), f"_{role}{self.suffix}", height, width)

    def row(self, role: str, width: int, attr: ParamAttr) -> Node:
        """One row of weights as a value, so that functions of it are computed once for each sample."""
        return self.builder.add(ops.Broadcast(), self.weights(role, 1, width, attr))

    def linear(
        self, role: str, x: Node, width: int, bias: ParamAttr | None = None, attr: ParamAttr | None = None
    ) -> Node:
        """`x W`, and with `bias` plus `ROLE_bias`."""
        term = product(self.builder, x, self.weights(role, x.width, width, attr))
        return self.add(term, self.weights(f"{role}_bias", 1, width, bias)) if bias else term

    def gate(self, role: str, x: Node, state: Node, width: int, bias: ParamAttr | None = ZEROS) -> Node:
        """`x W + h R + b`, where R is `ROLE_state`."""
        return self.add(self.linear(role, x, width, bias), self.linear(f"{role}_state", state, width))

    def convolved(self, role: str, chunk: Node, window: int, bias: ParamAttr | None = None) -> Node:
        """The causal convolution of a chunk with `ROLE_filters`, and with `bias` plus `ROLE_bias`."""
        filters = self.weights(f"{role}_filters", window, chunk.width)
        result = carried(self.builder, ops.CausalConv(self.reverse), (window - 1) * chunk.width, chunk, filters)
        return self.add(result, self.weights(f"{role}_bias", 1, chunk.width, bias)) if bias else result

    # Arithmetic

    def add(self, *terms: Node) -> Node:
        return summed(self.builder, terms)

    def times(self, a: Node, b: Node) -> Node:
        """`a * b`, where `b` may be one row for all the rows of `a`."""
        if not b.is_weights and b.type.depth < a.type.depth:
            b = self.builder.add(ops.Expand(), b, a)
        return self.builder.add(ops.Multiply(), a, b)

    def affine(self, x: Node, slope: float, intercept: float = 0.0) -> Node:
        return self.builder.add(ops.Affine(slope, intercept), x)

    def apply(self, function: str, x: Node) -> Node:
        return activate(self.builder, function, x)

    def blend(self, start: Node, end: Node, share: Node) -> Node:
        """`(1 - share) * start + share * end`."""
        return self.add(start, self.times(share, difference(self.builder, end, start)))

    # Recurrences

    def scan(self, sequences: Sequence[Node], starts: Sequence[int | Node], step: Body) -> list[Node]:
        return scan(self.builder, sequences, starts, step, self.levels, self.reverse)

    def scan_chunks(self, sequence: Node, step: Callable[[Node], Node]) -> Node:
        return scan_chunks(self.builder, sequence, step, self.levels, self.reverse)


Cell = Callable[..., Node]  # (a direction, a node for each input) -> that direction's output


def add_recurrent(
    kind: str,
    cell: Cell,
    inputs: Sequence[Layer],
    size: int,
    reverse: bool,
    bidirectional: bool,
    levels: int | None,
    name: str | None,
    layer_attr: ExtraAttr | None,
) -> Layer:
    """Add a layer that runs `cell` one way, or both ways side by side. The other arguments are the user's."""
    require(not (reverse and bidirectional), f"{kind} is either reverse or bidirectional, not both")
    levels = None if levels is None else whole(f"{kind}: levels", levels)

    def build(builder: Builder, *nodes: Node) -> Node:
        if nodes[0].type.kind == "ids":
            raise ConfigError(f"'{nodes[0].layer}' holds ids. Put an embedding_layer in between.")
        first = cell(Direction(builder, levels, bool(reverse)), *nodes)
        if not bidirectional:
            return first
        return builder.add(ops.Concat(), first, cell(Direction(builder, levels, True, "_reverse"), *nodes))

    return add_layer(kind, name, inputs, 2 * size if bidirectional else size, build, layer_attr=layer_attr)


def head_count(kind: str, heads: int | None, size: int, role: str = "size") -> int:
    """A `heads` argument, among which `size` must divide. By default, as many as make each nearest to 64 wide."""
    if heads is None:
        widths = (width for width in range(1, MAX_HEAD_SIZE + 1) if size % width == 0)
        return size // min(widths, key=lambda width: abs(math.log(width / _USUAL_HEAD_SIZE)))
    heads = whole(f"{kind}: heads", heads)
    require(size % heads == 0, f"{kind}: {role} is {size}, which does not divide among {heads} heads")
    require(
        size // heads <= MAX_HEAD_SIZE,
        f"{kind}: a head's size is limited to {MAX_HEAD_SIZE}, but {role} / heads is {size // heads}. Use more heads.",
    )
    return heads
