"""Layers that work within each row, and have no weights but perhaps a bias."""

from collections.abc import Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.arguments import Layers, activation, bias_of, expect_size, listed, size_of, usable, whole
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, check_number
from rgm.layers.base.layer import Implied, Layer, Meaning
from rgm.layers.base.network import require
from rgm.layers.base.parts import activate, add_layer, applying, summed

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
    "slice_layer",
    "slope_intercept_layer",
    "sum_to_one_norm_layer",
]

NORM_EPSILON = 1e-9  # the derivative of a cosine divides by a norm's fourth power, which float32 must still hold


def addto_layer(
    input: Layers,
    act: BaseActivation | None = None,
    name: str | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The element-wise sum of layers: `act(sum of the inputs + bias)`.

    Args:
        input: A layer, or a list of layers of one size, which the output has too.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is none.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind, layers = "addto_layer", listed(input)
    size, bias = size_of(kind, *layers), bias_of(kind, bias_attr, default=False)

    def build(builder: Builder, *nodes: Node) -> Node:
        return summed(builder, nodes, bias)

    act = activation(kind, act, LinearActivation)
    return add_layer("addto", name, layers, size, build, act=act, layer_attr=layer_attr)


def dropout_layer(input: Layer, dropout_rate: float, name: str | None = None, *, hold_mask: bool = False) -> Layer:
    """Dropout: training zeroes elements at random, and testing multiplies all by `1 - dropout_rate`.

    Args:
        input: A layer of any size.
        dropout_rate: The probability that an element is zeroed: at least 0, and below 1.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        hold_mask: Whether a sample has one mask for all its steps.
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
    """An affine function of each element: `slope * x + intercept`.

    Args:
        input: A layer of any size.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        slope, intercept: Fixed numbers, which are not learnt.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "slope_intercept_layer"
    check_number(f"{kind}: slope", slope)
    check_number(f"{kind}: intercept", intercept)
    build = applying(ops.Affine(float(slope), float(intercept)))
    layer = add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)
    layer.implies = input.implies
    return layer


def scaling_layer(input: Layer, weight: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Each row times a number of its own: `w * x`.

    Args:
        input: The rows `x`, of any size.
        weight: A layer of size 1, with a number `w` for each row.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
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
    """Linear interpolation between two layers: `w * a + (1 - w) * b`.

    Args:
        input: The list `[a, b]` of two layers of one size.
        weight: A layer of size 1, with a number `w` for each row.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "interpolation_layer"
    ends = usable(kind, input)
    require(len(ends) == 2, f"{kind}: input must be a list of two layers, not of {len(ends)}")
    expect_size(kind, "weight", weight, 1)

    def build(builder: Builder, weight: Node, a: Node, b: Node) -> Node:
        rest = builder.add(ops.Affine(-1.0, 1.0), weight)
        return builder.add(ops.Add(), builder.add(ops.Scale(), a, weight), builder.add(ops.Scale(), b, rest))

    return add_layer(kind, name, [weight, *ends], size_of(kind, *ends), build, layer_attr=layer_attr)


def power_layer(input: Layer, weight: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Each element raised to a power: `x ** w`.

    Args:
        input: The bases `x`, of any size.
        weight: A layer of size 1, with an exponent `w` for each row. It gets no gradient from bases of 0 or less.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "power_layer"
    expect_size(kind, "weight", weight, 1)
    return add_layer(kind, name, [input, weight], size_of(kind, input), applying(ops.Power()), layer_attr=layer_attr)


def sum_to_one_norm_layer(input: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Each row divided by its sum: `x / sum(x)`.

    Args:
        input: A layer of any size, whose rows do not sum to 0.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "sum_to_one_norm_layer"

    def build(builder: Builder, x: Node) -> Node:
        return builder.add(ops.Scale(), x, activate(builder, "reciprocal", builder.add(ops.Reduce(1), x)))

    return add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)


def cos_sim(
    a: Layer, b: Layer, scale: float = 5, size: int = 1, name: str | None = None, layer_attr: ExtraAttr | None = None
) -> Layer:
    """Cosine similarity, times `scale`, between a vector and each of `size` others. A zero vector gives 0.

    Args:
        a: One vector in each row.
        b: `size` vectors side by side in each row, so its size is `size * a.size`.
        scale: A fixed factor. It is 5 by default, so give 1 for the plain cosine.
        size: The number of vectors in `b`, which is the width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind, size = "cos_sim", whole("cos_sim: size", size)
    expect_size(kind, "b", b, size * size_of(kind, a))
    check_number(f"{kind}: scale", scale)

    def build(builder: Builder, a: Node, b: Node) -> Node:
        def dots(x: Node, y: Node) -> Node:
            return builder.add(ops.Reduce(size, each=True), builder.add(ops.Multiply(), x, y))

        a = builder.add(ops.Repeat(size), a) if size > 1 else a
        squares = (builder.add(ops.Affine(1.0, NORM_EPSILON**2), dots(x, x)) for x in (a, b))
        norms = builder.add(ops.Multiply(), *(activate(builder, "sqrt", square) for square in squares))
        cosines = builder.add(ops.Multiply(), dots(a, b), activate(builder, "reciprocal", norms))
        return builder.add(ops.Affine(float(scale)), cosines)

    return add_layer(kind, name, [a, b], size, build, layer_attr=layer_attr)


def linear_comb_layer(
    weights: Layer,
    vectors: Layer,
    size: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A weighted sum of vectors: `sum of weights[j] * vectors[j]`. Also called `convex_comb_layer`.

    Args:
        weights: One weight for each vector. They are used as they are, not normalised.
        vectors: `weights.size` vectors side by side in each row.
        size: The width of one vector, and of the output. By default `vectors.size / weights.size`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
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
    """The outer product of two rows, as one row: column `i * input2.size + j` is `input1[i] * input2[j]`.

    Args:
        input1, input2: Layers of any sizes. The output's size is the product of theirs.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "out_prod_layer"

    def build(builder: Builder, a: Node, b: Node) -> Node:
        left = builder.add(ops.Repeat(b.width, each=True), a)
        return builder.add(ops.Multiply(), left, builder.add(ops.Repeat(a.width), b))

    size = size_of(kind, input1) * size_of(kind, input2)
    return add_layer(kind, name, [input1, input2], size, build, layer_attr=layer_attr)


def conv_shift_layer(a: Layer, b: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Circular convolution: column i is the sum over j of `a[(i + j - b.size // 2) % a.size] * b[j]`.

    Args:
        a: The rows to convolve. The output has their size.
        b: A kernel for each row. Its size must be odd.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "conv_shift_layer"
    size, taps = size_of(kind, a), size_of(kind, b)
    require(taps % 2 == 1, f"{kind}: b must have an odd size, not {taps}")

    def build(builder: Builder, a: Node, b: Node) -> Node:
        doubled = builder.add(ops.Repeat(2), a)  # every rotation of `a` is a run of these columns
        terms = []
        for tap in range(taps):
            rotated = builder.add(ops.Columns((tap - taps // 2) % size, size), doubled)
            terms.append(builder.add(ops.Scale(), rotated, builder.add(ops.Columns(tap, 1), b)))
        return summed(builder, terms)

    return add_layer(kind, name, [a, b], size, build, layer_attr=layer_attr)


def slice_layer(input: Layer, start: int, stop: int | None = None, name: str | None = None) -> Layer:
    """Some columns of each row: `x[start:stop]`, counted from 0. It makes no copy.

    Args:
        input: A layer of any size.
        start: The first column.
        stop: The column after the last. By default the input's size.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
    """
    kind = "slice_layer"
    size, start = size_of(kind, input), whole(f"{kind}: start", start, 0)
    stop = size if stop is None else whole(f"{kind}: stop", stop)
    require(start < stop <= size, f"{kind}: '{input.name}' has size {size}, so it has no columns {start} up to {stop}")
    return add_layer("slice", name, [input], stop - start, applying(ops.Columns(start, stop - start)))


def repeat_layer(input: Layer, num_repeats: int, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Copies of each row, side by side: `[a, b]` twice is `[a, b, a, b]`.

    Args:
        input: A layer of any size.
        num_repeats: The number of copies. The output's size is `num_repeats * input.size`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "repeat_layer"
    times = whole(f"{kind}: num_repeats", num_repeats)
    size = times * size_of(kind, input)
    return add_layer(kind, name, [input], size, applying(ops.Repeat(times)), layer_attr=layer_attr)


def maxid_layer(input: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """Argmax: the column of each row's first maximum, as an id. No gradient passes through it.

    Args:
        input: Scores or probabilities. Its size is the number of possible ids.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: An `ExtraAttr`. Dropout and error clipping are refused, since the output holds ids.
    """
    kind = "maxid_layer"
    layer = add_layer(kind, name, [input], size_of(kind, input), applying(ops.MaxId()), layer_attr=layer_attr)
    layer.meanings.append(Meaning("choice", input))
    return layer
