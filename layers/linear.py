"""Layers that multiply by a matrix, or look up its rows."""

from dataclasses import replace

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node, Quantization
from rgm.layers.base.activations import BaseActivation, LinearActivation, TanhActivation
from rgm.layers.base.arguments import Layers, ParamAttrs, activation, bias_of, size_of, usable, weight_attrs, whole
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import placed_errors
from rgm.layers.base.parts import add_layer, product, summed, weights
from rgm.layers.projections import table_projection
from rgm.quantization.formulas import bits_of, chosen_form, described

__all__ = ["embedding_layer", "fc_layer", "fused_linear", "tensor_layer", "weight_only_linear"]


def fc_layer(
    input: Layers,
    size: int,
    act: BaseActivation | None = None,
    name: str | None = None,
    param_attr: ParamAttrs = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A fully connected layer: `act(sum of x W over the inputs + bias)`. For ids, use `embedding_layer`.

    Args:
        input: A layer or a list of layers, dense or sparse. Each has a matrix `W` of [its size, size].
        size: The width of the output.
        act: The activation. By default tanh.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the weights start and learn, as a `ParamAttr`, or a list with one for each input.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    act = activation("fc_layer", act, TanhActivation)
    return _fully_connected("fc_layer", input, size, act, name, param_attr, bias_attr, layer_attr)


def fused_linear(
    input: Layers,
    size: int,
    act: BaseActivation | None = None,
    name: str | None = None,
    param_attr: ParamAttrs = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A fully connected layer with no activation by default: `act(sum of x W over the inputs + bias)`.

    Only that default sets it apart from `fc_layer`. Both run product, bias and activation as one kernel.

    Args:
        input: A layer or a list of layers, dense or sparse. Each has a matrix `W` of [its size, size].
        size: The width of the output.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the weights start and learn, as a `ParamAttr`, or a list with one for each input.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    act = activation("fused_linear", act, LinearActivation)
    return _fully_connected("fused_linear", input, size, act, name, param_attr, bias_attr, layer_attr)


def weight_only_linear(
    input: Layers,
    size: int,
    act: BaseActivation | None = None,
    name: str | None = None,
    param_attr: ParamAttrs = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
    weight_dtype: str = "int8",
    group_size: int | None = None,
) -> Layer:
    """A fully connected layer with frozen, quantised weights: `act(sum of x W over the inputs + bias)`.

    The bias and the layers below still learn. Weights that other layers share are frozen and quantised there too.

    Args:
        input: A layer or a list of layers, dense or sparse. Each has a matrix `W` of [its size, size].
        size: The width of the output.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the weights start, as a `ParamAttr`, or a list with one for each input.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        weight_dtype: 'int8' or 'int4'.
        group_size: How many rows share a scale in each column: 32, 64, 128, or -1 for all. By default -1 for int8, and
            64 for int4.
    """
    kind = "weight_only_linear"
    with placed_errors(prefix=f"{kind}: "):
        form = chosen_form(bits_of(weight_dtype), group_size)
    act = activation(kind, act, LinearActivation)
    return _fully_connected(kind, input, size, act, name, param_attr, bias_attr, layer_attr, form)


def _fully_connected(
    kind: str,
    input: Layers,
    size: int,
    act: BaseActivation,
    name: str | None,
    param_attr: ParamAttrs,
    bias_attr: BiasAttr,
    layer_attr: ExtraAttr | None,
    form: Quantization | None = None,
) -> Layer:
    layers, size = usable(kind, input), whole(f"{kind}: size", size)
    attrs, bias = weight_attrs(kind, param_attr, len(layers)), bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, *nodes: Node) -> Node:
        matrices = [weights(builder, attrs[slot], slot, x.width, size) for slot, x in enumerate(nodes)]
        if form:
            _mark_quantized(builder, matrices, form)
        return summed(builder, [product(builder, *pair) for pair in zip(nodes, matrices, strict=True)], bias)

    return add_layer(kind, name, layers, size, build, act=act, layer_attr=layer_attr, keeps_sparse=not form)


def _mark_quantized(builder: Builder, matrices: list[Node], form: Quantization) -> None:
    """Freeze and quantise parameters. A shared one has one form, so this holds for all layers that read it."""
    for matrix in matrices:
        assert isinstance(matrix.op, ops.Weights)
        known = builder.parameters[matrix.op.name]
        if known.quantization and known.quantization != form:
            raise ConfigError(
                f"parameter '{known.name}' is {described(known.quantization)} where it is first used,"
                f" but {described(form)} here"
            )
        builder.parameters[known.name] = replace(known, is_static=True, quantization=form)


def embedding_layer(
    input: Layer,
    size: int,
    name: str | None = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """An embedding: for each id, its row of a learnt table of [input.size, size].

    Args:
        input: Ids below `input.size`, or sparse rows, each of which gives the weighted sum of its ids' rows. Dense rows
            are refused.
        size: The width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the weights start and learn, as a `ParamAttr`.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    usable("embedding_layer", [input])
    table = table_projection(input, whole("embedding_layer: size", size), param_attr)

    def build(builder: Builder, ids: Node) -> Node:
        return table.build(builder, 0, table.size, ids)

    return add_layer("embedding", name, [input], size, build, layer_attr=layer_attr, keeps_sparse=True)


def tensor_layer(
    a: Layer,
    b: Layer,
    size: int,
    act: BaseActivation | None = None,
    name: str | None = None,
    param_attr: ParamAttr | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A bilinear layer: column k is `a W_k b + bias[k]`, and the activation follows.

    One parameter holds the `size` matrices `W_k` of [a.size, b.size], one after another.

    Args:
        a, b: Layers of any sizes.
        size: The width of the output.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the weights start and learn, as a `ParamAttr`.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "tensor_layer"
    height, width, size = size_of(kind, a), size_of(kind, b), whole(f"{kind}: size", size)
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, a: Node, b: Node) -> Node:
        stacked = builder.part(weights(builder, attr, 0, height, width * size), 0, size * height, width)
        right = builder.add(ops.Linear(transposed=True), b, stacked)
        terms = builder.add(ops.Multiply(), builder.add(ops.Repeat(size), a), right)
        return summed(builder, [builder.add(ops.Reduce(size, each=True), terms)], bias)

    act = activation(kind, act, LinearActivation)
    return add_layer(kind, name, [a, b], size, build, act=act, layer_attr=layer_attr)
