"""The terms that `mixed_layer` sums."""

from __future__ import annotations

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.attributes import BiasAttr, ParamAttr, check_number
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import refuse
from rgm.layers.base.parts import (
    bias_of,
    flattened,
    nested_as,
    product,
    size_of,
    weight_attrs,
    weights,
    whole,
    written_out,
)
from rgm.layers.mixed import Projection, unchanged

__all__ = [
    "context_projection",
    "dotmul_operator",
    "dotmul_projection",
    "full_matrix_projection",
    "identity_projection",
    "scaling_projection",
    "table_projection",
    "trans_full_matrix_projection",
]


def full_matrix_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    """x W, with W of [input.size, size]."""
    kind = "full_matrix_projection"
    height, (attr,) = size_of(kind, input), weight_attrs(kind, param_attr)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        return product(builder, x, weights(builder, attr, slot, height, size))

    return Projection(kind, (input,), whole(f"{kind}: size", size, 0), build)


def trans_full_matrix_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    """x times the transpose of W, with W of [size, input.size]."""
    kind = "trans_full_matrix_projection"
    width, (attr,) = size_of(kind, input), weight_attrs(kind, param_attr)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        matrix = weights(builder, attr, slot, size, width)
        return builder.add(ops.Linear(transposed=True), written_out(builder, x), matrix)

    return Projection(kind, (input,), whole(f"{kind}: size", size, 0), build)


def table_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    """For each id, its row of a table of [input.size, size]. A sparse row gives the weighted sum of its ids' rows."""
    kind = "table_projection"
    height, (attr,) = size_of(kind, input), weight_attrs(kind, param_attr)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        if x.type.kind == "dense":
            raise ConfigError(f"a table needs ids, but '{input.name}' holds {x.type}. For vectors, use fc_layer.")
        table = weights(builder, attr, slot, height, size)
        return builder.add(ops.Lookup() if x.type.kind == "ids" else ops.SparseProduct(), x, table)

    return Projection(kind, (input,), whole(f"{kind}: size", size, 0), build)


def identity_projection(input: Layer, offset: int | None = None) -> Projection:
    """The input itself, or as many columns from `offset` on as the layer has."""
    kind = "identity_projection"
    if offset is None:
        return unchanged(kind, input)
    start = whole(f"{kind}: offset", offset, 0)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        return builder.add(ops.Columns(start, size), written_out(builder, x))

    return Projection(kind, (input,), 0, build)


def dotmul_projection(input: Layer, param_attr: ParamAttr | None = None) -> Projection:
    """Each column times a weight of its own."""
    kind = "dotmul_projection"
    (attr,) = weight_attrs(kind, param_attr)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        return builder.add(ops.Multiply(), written_out(builder, x), weights(builder, attr, slot, 1, size))

    return Projection(kind, (input,), size_of(kind, input), build)


def scaling_projection(input: Layer, param_attr: ParamAttr | None = None) -> Projection:
    """The input times a single weight."""
    kind = "scaling_projection"
    (attr,) = weight_attrs(kind, param_attr)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        return builder.add(ops.Scale(), written_out(builder, x), weights(builder, attr, slot, 1, 1))

    return Projection(kind, (input,), size_of(kind, input), build)


def dotmul_operator(
    a: Layer | None = None, b: Layer | None = None, scale: float = 1, *, x: Layer | None = None, y: Layer | None = None
) -> Projection:
    """scale * a * b, element by element. `x` and `y` are older names for `a` and `b`."""
    kind = "dotmul_operator"
    factors = tuple(layer for layer in (a, x, b, y) if layer is not None)
    if len(factors) != 2:
        refuse(f"{kind} needs two layers, a and b")
    check_number(f"{kind}: scale", scale)

    def build(builder: Builder, slot: int, size: int, *nodes: Node) -> Node:
        result = builder.add(ops.Multiply(), *(written_out(builder, node) for node in nodes))
        return result if scale == 1 else builder.add(ops.Affine(float(scale)), result)

    return Projection(kind, factors, size_of(kind, *factors), build)


def context_projection(
    input: Layer, context_len: int, context_start: int | None = None, padding_attr: BiasAttr = None
) -> Projection:
    """A window of rows around each token, side by side. The padding is learnt, unless `padding_attr=False`."""
    kind = "context_projection"
    width, length = size_of(kind, input), whole(f"{kind}: context_len", context_len)
    start = -(length - 1) // 2 if context_start is None else whole(f"{kind}: context_start", context_start, None)
    before, after = max(0, -start), max(0, start + length - 1)
    attr = bias_of(kind, padding_attr, default=True)

    def build(builder: Builder, slot: int, size: int, sequence: Node) -> Node:
        padding = [weights(builder, attr, slot, before + after, width)] if attr and before + after else []
        tokens = flattened(builder, written_out(builder, sequence))
        shifted = [builder.add(ops.Shift(by, before), tokens, *padding) for by in range(start, start + length)]
        return nested_as(builder, builder.add(ops.Concat(), *shifted), sequence)

    return Projection(kind, (input,), width * length, build)
