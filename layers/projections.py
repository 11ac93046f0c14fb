"""Projections: the terms that `mixed_layer` sums, and that `concat_layer` puts side by side."""

from collections.abc import Callable
from dataclasses import dataclass

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import bias_of, size_of, usable, weight_attrs, whole
from rgm.layers.base.attributes import BiasAttr, ParamAttr, check_number
from rgm.layers.base.layer import Build, Layer
from rgm.layers.base.network import require
from rgm.layers.base.parts import applying, flattened, nested_as, product, to_dense, weights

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

Shape = Callable[[int], tuple[int, int]]  # the shape of a projection's weights, given its size


@dataclass(frozen=True)
class Projection:
    """One term of a mixed layer."""

    kind: str
    inputs: tuple[Layer, ...]
    size: int  # 0 where the layer decides
    build: Build  # (builder, position in the layer, size, one node for each input)


def full_matrix_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    """The projection `x W`, with a learnt `W` of [input.size, size].

    Args:
        input: Dense or sparse rows. For ids, use `table_projection`.
        size: The width of the result. By default that of the `mixed_layer`.
        param_attr: How the weights start and learn, as a `ParamAttr`.
    """
    return _weighted("full_matrix_projection", input, size, param_attr, product, lambda size: (input.size, size))


def trans_full_matrix_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    """The projection `x W.T`, with a learnt `W` of [size, input.size], which can be an embedding's table.

    Args:
        input: Dense or sparse rows.
        size: The width of the result. By default that of the `mixed_layer`.
        param_attr: How the weights start and learn, as a `ParamAttr`. Give it another parameter's name to tie the two.
    """
    multiply = applying(ops.Linear(transposed=True))
    return _weighted("trans_full_matrix_projection", input, size, param_attr, multiply, lambda size: (size, input.size))


def table_projection(input: Layer, size: int = 0, param_attr: ParamAttr | None = None) -> Projection:
    """An embedding as a projection: for each id, its row of a learnt table of [input.size, size].

    Args:
        input: Ids below `input.size`, or sparse rows, each of which gives the weighted sum of its ids' rows. Dense rows
            are refused.
        size: The width of the result. By default that of the `mixed_layer`.
        param_attr: How the weights start and learn, as a `ParamAttr`.
    """

    def look_up(builder: Builder, x: Node, table: Node) -> Node:
        if x.type.kind == "dense":
            raise ConfigError(f"a table needs ids, but '{input.name}' holds {x.type}. For vectors, use fc_layer.")
        return builder.add(ops.Lookup() if x.type.kind == "ids" else ops.SparseProduct(), x, table)

    return _weighted("table_projection", input, size, param_attr, look_up, lambda size: (input.size, size))


def identity_projection(input: Layer, offset: int | None = None) -> Projection:
    """The projection that is its input, or a slice of its input's columns. It has no weights.

    Args:
        input: A layer of any size.
        offset: The first column of the slice, which is as wide as the `mixed_layer`. By default there is no slice.
    """
    kind = "identity_projection"
    if offset is None:
        return identity(kind, input)
    start = whole(f"{kind}: offset", offset, 0)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        return builder.add(ops.Columns(start, size), to_dense(builder, x))

    return Projection(kind, (input,), 0, build)


def dotmul_projection(input: Layer, param_attr: ParamAttr | None = None) -> Projection:
    """The projection `x * w`, with a learnt weight for each column.

    Args:
        input: A layer of any size, which the result has too.
        param_attr: How the weights start and learn, as a `ParamAttr`.
    """
    kind = "dotmul_projection"
    return _weighted(kind, input, size_of(kind, input), param_attr, applying(ops.Multiply()), lambda size: (1, size))


def scaling_projection(input: Layer, param_attr: ParamAttr | None = None) -> Projection:
    """The projection `x * w`, with one learnt number `w`.

    Args:
        input: A layer of any size, which the result has too.
        param_attr: How the weights start and learn, as a `ParamAttr`.
    """
    kind = "scaling_projection"
    return _weighted(kind, input, size_of(kind, input), param_attr, applying(ops.Scale()), lambda size: (1, 1))


def dotmul_operator(
    a: Layer | None = None, b: Layer | None = None, scale: float = 1, *, x: Layer | None = None, y: Layer | None = None
) -> Projection:
    """The element-wise product `scale * a * b`, as a term of a `mixed_layer`. It has no weights.

    Args:
        a, b: Two layers of one size, which the result has too.
        scale: A fixed factor.
        x, y: Older names for `a` and `b`.
    """
    kind = "dotmul_operator"
    factors = tuple(layer for layer in (a, x, b, y) if layer is not None)
    require(len(factors) == 2, f"{kind} needs two layers, a and b")
    check_number(f"{kind}: scale", scale)

    def build(builder: Builder, slot: int, size: int, *nodes: Node) -> Node:
        result = applying(ops.Multiply())(builder, *nodes)
        return result if scale == 1 else builder.add(ops.Affine(float(scale)), result)

    return Projection(kind, factors, size_of(kind, *factors), build)


def context_projection(
    input: Layer, context_len: int, context_start: int | None = None, padding_attr: BiasAttr = None
) -> Projection:
    """The projection that gives each token a window of the rows around it, side by side.

    Its size is `context_len * input.size`. On nested input, windows run over all tokens of a sample.

    Args:
        input: A sequence.
        context_len: The number of rows in a window.
        context_start: Where a window starts, relative to its token. By default `-(context_len // 2)`, which centres it.
        padding_attr: Whether the rows beyond the ends are learnt, or a `ParamAttr` for them. By default they are. With
            False they are zeros.
    """
    kind = "context_projection"
    width, length = size_of(kind, input), whole(f"{kind}: context_len", context_len)
    start = -(length // 2) if context_start is None else whole(f"{kind}: context_start", context_start, None)
    before, after = max(0, -start), max(0, start + length - 1)
    attr = bias_of(kind, padding_attr, default=True)

    def build(builder: Builder, slot: int, size: int, sequence: Node) -> Node:
        padding = [weights(builder, attr, slot, before + after, width)] if attr and before + after else []
        tokens = flattened(builder, to_dense(builder, sequence))
        shifted = [builder.add(ops.Shift(by, before), tokens, *padding) for by in range(start, start + length)]
        return nested_as(builder, builder.add(ops.Concat(), *shifted), sequence)

    return Projection(kind, (input,), width * length, build)


def identity(kind: str, layer: Layer) -> Projection:
    """A layer as a projection of itself. `kind` names the caller in messages."""
    return Projection(kind, (layer,), size_of(kind, layer), lambda builder, slot, size, x: to_dense(builder, x))


def _weighted(
    kind: str, input: Layer, size: int, param_attr: ParamAttr | None, combine: Build, shape: Shape
) -> Projection:
    """The projection `combine(builder, x, weights)`, with one parameter."""
    inputs, (attr,) = usable(kind, [input]), weight_attrs(kind, param_attr)

    def build(builder: Builder, slot: int, size: int, x: Node) -> Node:
        return combine(builder, x, weights(builder, attr, slot, *shape(size)))

    return Projection(kind, tuple(inputs), whole(f"{kind}: size", size, 0), build)
