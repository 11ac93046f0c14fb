"""Layers that work within each row, and have no weights but perhaps a bias."""

from __future__ import annotations

from collections.abc import Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, check_number
from rgm.layers.base.layer import Build, Implied, Layer, Meaning
from rgm.layers.base.network import require
from rgm.layers.base.parts import (
    Layers,
    activation,
    add_layer,
    bias_of,
    expect_size,
    function,
    listed,
    size_of,
    summed,
    usable,
    whole,
)

__all__ = [
    "addto_layer",
    "conv_shift_layer",
    "convex_comb_layer",
    "cos_sim",
    "dropout_layer",
    "interpolation_layer",
    "linear_comb_layer",
    "maxid_layer",
    "out_prod_layer",
    "power_layer",
    "repeat_layer",
    "scaling_layer",
    "slope_intercept_layer",
    "sum_to_one_norm_layer",
]

SHORTEST_NORM = 1e-9  # the derivative of a cosine divides by its fourth power, which float32 must still hold


def _just(op: ops.Op) -> Build:
    return lambda builder, *nodes: builder.add(op, *nodes)


def addto_layer(
    input: Layers,
    act: BaseActivation | None = None,
    name: str | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """act(sum of the inputs + bias), with no bias by default."""
    kind, layers = "addto_layer", listed(input)
    size, bias = size_of(kind, *layers), bias_of(kind, bias_attr, default=False)

    def build(builder: Builder, *nodes: Node) -> Node:
        return summed(builder, nodes, bias)

    act = activation(kind, act, LinearActivation)
    return add_layer("addto", name, layers, size, build, act=act, layer_attr=layer_attr)


def dropout_layer(input: Layer, dropout_rate: float, name: str | None = None, *, hold_mask: bool = False) -> Layer:
    """Training zeroes elements at this rate, and testing multiplies by 1 - rate.

    With `hold_mask`, a sample has one mask for all its steps.
    """
    extra = ExtraAttr(drop_rate=dropout_rate, hold_mask=hold_mask)
    return add_layer("dropout", name, [input], size_of("dropout_layer", input), lambda _, x: x, layer_attr=extra)


def slope_intercept_layer(
    input: Layer,
    name: str | None = None,
    slope: float = 1.0,
    intercept: float = 0.0,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """slope * x + intercept."""
    kind = "slope_intercept_layer"
    check_number(f"{kind}: slope", slope)
    check_number(f"{kind}: intercept", intercept)
    build = _just(ops.Affine(float(slope), float(intercept)))
    layer = add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)
    layer.implies = input.implies
    return layer


def scaling_layer(input: Layer, weight: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Each row times the one number in that row of `weight`."""
    kind = "scaling_layer"
    expect_size(kind, "weight", weight, 1)

    def build(builder: Builder, weight: Node, x: Node) -> Node:
        return builder.add(ops.Scale(), x, weight)

    layer = add_layer(kind, name, [weight, input], size_of(kind, input), build, layer_attr=layer_attr)
    if input.implies and input.implies.kind == "accuracy":  # what weighs a cost weighs its accuracy
        layer.implies = Implied("accuracy", {"weight": weight, **input.implies.layers})
    return layer


def interpolation_layer(
    input: Sequence[Layer], weight: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None
) -> Layer:
    """w a + (1 - w) b, for `input=[a, b]` and a `weight` of size 1."""
    kind = "interpolation_layer"
    ends = usable(kind, input)
    require(len(ends) == 2, f"{kind}: input must be a list of two layers, not of {len(ends)}")
    expect_size(kind, "weight", weight, 1)

    def build(builder: Builder, weight: Node, a: Node, b: Node) -> Node:
        rest = builder.add(ops.Affine(-1.0, 1.0), weight)
        return builder.add(ops.Add(), builder.add(ops.Scale(), a, weight), builder.add(ops.Scale(), b, rest))

    return add_layer(kind, name, [weight, *ends], size_of(kind, *ends), build, layer_attr=layer_attr)


def power_layer(input: Layer, weight: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """x to the power of w, for a `weight` of size 1."""
    kind = "power_layer"
    expect_size(kind, "weight", weight, 1)

    def build(builder: Builder, x: Node, exponent: Node) -> Node:
        return builder.add(ops.Power(), x, exponent)

    return add_layer(kind, name, [input, weight], size_of(kind, input), build, layer_attr=layer_attr)


def sum_to_one_norm_layer(input: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Each row over its sum."""
    kind = "sum_to_one_norm_layer"

    def build(builder: Builder, x: Node) -> Node:
        return builder.add(ops.Scale(), x, function(builder, "reciprocal", builder.add(ops.Reduce(1), x)))

    return add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)


def cos_sim(
    a: Layer, b: Layer, scale: float = 5, size: int = 1, name: str | None = None, layer_attr: ExtraAttr | None = None
) -> Layer:
    """scale * the cosine between `a` and each of the `size` consecutive vectors in `b`; 0 for a zero vector."""
    kind, size = "cos_sim", whole("cos_sim: size", size)
    expect_size(kind, "b", b, size * size_of(kind, a))
    check_number(f"{kind}: scale", scale)

    def build(builder: Builder, a: Node, b: Node) -> Node:
        def dots(x: Node, y: Node) -> Node:
            return builder.add(ops.Reduce(size, each=True), builder.add(ops.Multiply(), x, y))

        a = builder.add(ops.Repeat(size), a) if size > 1 else a
        squares = (builder.add(ops.Affine(1.0, SHORTEST_NORM**2), dots(x, x)) for x in (a, b))
        norms = builder.add(ops.Multiply(), *(function(builder, "sqrt", square) for square in squares))
        cosines = builder.add(ops.Multiply(), dots(a, b), function(builder, "reciprocal", norms))
        return builder.add(ops.Affine(float(scale)), cosines)

    return add_layer(kind, name, [a, b], size, build, layer_attr=layer_attr)


def linear_comb_layer(
    weights: Layer,
    vectors: Layer,
    size: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The sum of the consecutive vectors in `vectors`, each times its column of `weights`."""
    kind = "linear_comb_layer"
    count = size_of(kind, weights)
    width = max(size_of(kind, vectors) // count, 1) if size is None else whole(f"{kind}: size", size)
    expect_size(kind, "vectors", vectors, count * width)

    def build(builder: Builder, weights: Node, vectors: Node) -> Node:
        factors = builder.add(ops.Repeat(width, each=True), weights)
        return builder.add(ops.Reduce(width), builder.add(ops.Multiply(), factors, vectors))

    return add_layer(kind, name, [weights, vectors], width, build, layer_attr=layer_attr)


convex_comb_layer = linear_comb_layer


def out_prod_layer(input1: Layer, input2: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """The outer product of two rows, as one row."""
    kind = "out_prod_layer"

    def build(builder: Builder, a: Node, b: Node) -> Node:
        repeated = builder.add(ops.Repeat(b.width, each=True), a), builder.add(ops.Repeat(a.width), b)
        return builder.add(ops.Multiply(), *repeated)

    size = size_of(kind, input1) * size_of(kind, input2)
    return add_layer(kind, name, [input1, input2], size, build, layer_attr=layer_attr)


def conv_shift_layer(a: Layer, b: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Column i is the sum of a[i + j - b.size // 2] * b[j], where the columns of `a` form a ring."""
    kind = "conv_shift_layer"
    size, taps = size_of(kind, a), size_of(kind, b)
    require(taps % 2, f"{kind}: b must have an odd size, not {taps}")

    def build(builder: Builder, a: Node, b: Node) -> Node:
        ring = builder.add(ops.Repeat(2), a)
        turned = [builder.add(ops.Columns((tap - taps // 2) % size, size), ring) for tap in range(taps)]
        factors = [builder.add(ops.Columns(tap, 1), b) for tap in range(taps)]
        return summed(builder, [builder.add(ops.Scale(), *pair) for pair in zip(turned, factors, strict=True)])

    return add_layer(kind, name, [a, b], size, build, layer_attr=layer_attr)


def repeat_layer(input: Layer, num_repeats: int, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """[a, b] twice is [a, b, a, b]."""
    kind, times = "repeat_layer", whole("repeat_layer: num_repeats", num_repeats)
    return add_layer(kind, name, [input], times * size_of(kind, input), _just(ops.Repeat(times)), layer_attr=layer_attr)


def maxid_layer(input: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """The column of each row's first maximum, as an id."""
    kind = "maxid_layer"
    layer = add_layer(kind, name, [input], size_of(kind, input), _just(ops.MaxId()), layer_attr=layer_attr)
    layer.meanings.append(Meaning("choice", input))
    return layer
