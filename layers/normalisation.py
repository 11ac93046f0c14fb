"""Layer normalisation."""

from __future__ import annotations

from dataclasses import replace

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr, check_number
from rgm.layers.base.layer import Layer
from rgm.layers.base.parts import activation, add_layer, bias_of, size_of, summed, weight_attrs, weights

__all__ = ["layer_norm"]


def layer_norm(
    input: Layer,
    act: BaseActivation | None = None,
    name: str | None = None,
    param_attr: ParamAttr | None = None,
    bias_attr: BiasAttr = None,
    epsilon: float = 1e-5,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """Give each row mean 0 and variance 1, then a learnt gain that starts at 1, and a bias that starts at 0."""
    kind = "layer_norm"
    check_number(f"{kind}: epsilon", epsilon, 0)
    size, act = size_of(kind, input), activation(kind, act, LinearActivation)
    (gain,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, x: Node) -> Node:
        standard = builder.add(ops.Standardise(float(epsilon)), x)
        scaled = builder.add(ops.Multiply(), standard, weights(builder, _starting_at(gain, 1.0), 0, 1, size))
        return summed(builder, [scaled], bias and _starting_at(bias, 0.0))

    return add_layer(kind, name, [input], size, build, act=act, layer_attr=layer_attr)


def _starting_at(attr: ParamAttr, value: float) -> ParamAttr:
    """Unless it says otherwise."""
    if attr.initial_min is not None:
        return attr
    mean = value if attr.initial_mean is None else attr.initial_mean
    return replace(attr, initial_mean=mean, initial_std=attr.initial_std or 0.0)
