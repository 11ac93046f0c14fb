"""Layers that multiply by a matrix, or look up its rows."""

from __future__ import annotations

from dataclasses import replace

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node, Quantization
from rgm.layers.base.activations import BaseActivation, LinearActivation, TanhActivation
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import refuse
from rgm.layers.base.parts import (
    Layers,
    ParamAttrs,
    activation,
    add_layer,
    bias_of,
    product,
    size_of,
    summed,
    usable,
    weight_attrs,
    weights,
    whole,
)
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
    """act(sum of x W over the inputs + bias), with tanh by default."""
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
    """`fc_layer` with no activation by default. Both run product, bias and activation as one kernel."""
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
    """`fused_linear` with frozen 'int8' or 'int4' weights. The bias and the layers below still learn.

    `group_size` rows share a scale in each column: 32, 64, 128 or -1 for all. By default -1 for int8, and 64 for int4.
    """
    kind = "weight_only_linear"
    try:
        form = chosen_form(bits_of(weight_dtype), group_size)
    except ConfigError as error:
        refuse(f"{kind}: {error}")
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
        matrices = [weights(builder, attrs[at], at, x.width, size) for at, x in enumerate(nodes)]
        if form:
            _hold_as(builder, matrices, form)
        return summed(builder, [product(builder, *pair) for pair in zip(nodes, matrices, strict=True)], bias)

    return add_layer(kind, name, layers, size, build, act=act, layer_attr=layer_attr, keeps_sparse=not form)


def _hold_as(builder: Builder, matrices: list[Node], form: Quantization) -> None:
    """A shared parameter has one form, so this holds for the other layers that read it too."""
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
    """For each id, its row of a table of [input.size, size]."""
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
    """Column k is a W_k b. The parameter holds the `size` matrices of [a.size, b.size] one after another."""
    kind = "tensor_layer"
    height, width, size = size_of(kind, a), size_of(kind, b), whole(f"{kind}: size", size)
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, a: Node, b: Node) -> Node:
        stacked = builder.part(weights(builder, attr, 0, height, width * size), 0, size * height, width)
        right = builder.add(ops.Linear(transposed=True), b, stacked)
        terms = builder.add(ops.Multiply(), builder.add(ops.Repeat(size), a), right)
        return summed(builder, [builder.add(ops.Reduce(size, each=True), terms)], bias)

    return add_layer(
        kind, name, [a, b], size, build, act=activation(kind, act, LinearActivation), layer_attr=layer_attr
    )
