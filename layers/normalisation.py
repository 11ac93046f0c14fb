"""Layer normalisation and RMS normalisation."""

from dataclasses import replace

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.arguments import activation, bias_of, size_of, weight_attrs
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr, check_number
from rgm.layers.base.layer import Layer
from rgm.layers.base.parts import add_layer, summed, weights

__all__ = ["layer_norm", "rms_norm"]


def layer_norm(
    input: Layer,
    act: BaseActivation | None = None,
    name: str | None = None,
    param_attr: ParamAttr | None = None,
    bias_attr: BiasAttr = None,
    epsilon: float = 1e-5,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """Layer normalisation of each row: `act(gain * (x - mean) / sqrt(variance + epsilon) + bias)`.

    Args:
        input: A layer of any size, which the output has too.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the gain starts and learns, as a `ParamAttr`. By default it starts at 1.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one, which starts at 0.
        epsilon: What is added to the variance: from 1e-30 to 1e30.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "layer_norm"
    check_number(f"{kind}: epsilon", epsilon, 0)
    size, act = size_of(kind, input), activation(kind, act, LinearActivation)
    (gain,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, x: Node) -> Node:
        standard = builder.add(ops.Standardise(float(epsilon)), x)
        scaled = builder.add(ops.Multiply(), standard, weights(builder, _starting_at(gain, 1.0), 0, 1, size))
        return summed(builder, [scaled], bias and _starting_at(bias, 0.0))

    return add_layer(kind, name, [input], size, build, act=act, layer_attr=layer_attr)


def rms_norm(
    input: Layer,
    *,
    epsilon: float = 1e-5,
    name: str | None = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """Each row over its root mean square: `gain * x / sqrt(mean(x * x) + epsilon)`.

    Args:
        input: A layer of any size, which the output has too.
        epsilon: What is added to the mean square: from 1e-30 to 1e30.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the gain starts and learns, as a `ParamAttr`. By default it starts at 1.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "rms_norm"
    standardise = ops.Standardise(check_number(f"{kind}: epsilon", epsilon, 0), centred=False)
    size, (gain,) = size_of(kind, input), weight_attrs(kind, param_attr)

    def build(builder: Builder, x: Node) -> Node:
        gains = weights(builder, _starting_at(gain, 1.0), 0, 1, size)
        return builder.add(ops.Multiply(), builder.add(standardise, x), gains)

    return add_layer(kind, name, [input], size, build, layer_attr=layer_attr)


def _starting_at(attr: ParamAttr, value: float) -> ParamAttr:
    """`attr` with a constant initial value, unless it gives a distribution of its own."""
    if attr.initial_min is not None:
        return attr
    mean = value if attr.initial_mean is None else attr.initial_mean
    return replace(attr, initial_mean=mean, initial_std=attr.initial_std or 0.0)
