"""`mixed_layer`, which sums projections and operators, and `concat_layer`, which puts them side by side."""

from collections.abc import Sequence
from typing import Self

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.arguments import activation, bias_of, listed, usable, whole
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current, here, refuse, require
from rgm.layers.base.parts import activation_meanings, add_layer, completed, summed
from rgm.layers.projections import Projection, identity

__all__ = ["concat_layer", "mixed_layer"]


class MixedLayer(Layer):
    """A layer that takes projections with `+=` until its `with` block ends."""

    def __init__(
        self, name: str, size: int, act: BaseActivation, bias: ParamAttr | None, layer_attr: ExtraAttr | None
    ) -> None:
        def total(builder: Builder, *nodes: Node) -> Node:
            return summed(builder, _project(builder, self._projections, nodes, self.size), bias)

        build = completed("mixed_layer", total, act, layer_attr, keeps_sparse=True)
        super().__init__("mixed", name, size, (), current().scope, here(), build, act)
        self.meanings += activation_meanings(act, layer_attr)
        self._projections: list[Projection] = []

    def __iadd__(self, other: Projection | Layer | float) -> Layer:
        if self.inputs and not isinstance(other, Projection):
            return self + other
        require(not self.inputs, f"mixed_layer '{self.name}' is finished, and takes no more projections")
        if not isinstance(other, Projection):
            refuse(f"mixed_layer '{self.name}' takes projections, as in full_matrix_projection(x), but not {other!r}")
        self.size = self.size or other.size
        require(
            other.size in (0, self.size),
            f"mixed_layer '{self.name}' has size {self.size},"
            f" but its {other.kind} of '{other.inputs[0].name}' has size {other.size}",
        )
        self._projections.append(other)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception: type[BaseException] | None, *details: object) -> None:
        if exception is None:
            kind = f"mixed_layer '{self.name}'"
            self.inputs = tuple(usable(kind, [layer for part in self._projections for layer in part.inputs]))
            require(self.size, f"{kind} needs a size, since none of its projections has one")
            current().add(self)


def mixed_layer(
    size: int = 0,
    input: Projection | Sequence[Projection] | None = None,
    name: str | None = None,
    act: BaseActivation | None = None,
    bias_attr: BiasAttr = False,
    layer_attr: ExtraAttr | None = None,
) -> MixedLayer:
    """The sum of projections: `act(sum of the projections + bias)`.

    Args:
        size: The width of the output, and of every projection. By default that of the projections that have one.
        input: A projection or a list of them, such as `full_matrix_projection(x)`. Without it, use `with` and `+=`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        act: The activation. By default there is none.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is none.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.

    Example:
        with mixed_layer(size=32) as hidden:
            hidden += full_matrix_projection(x)
            hidden += table_projection(ids)
    """
    kind = "mixed_layer"
    size, bias = whole(f"{kind}: size", size or 0, 0), bias_of(kind, bias_attr, default=False)
    layer = MixedLayer(current().name(name, "mixed"), size, activation(kind, act, LinearActivation), bias, layer_attr)
    if input is not None:
        with layer:
            for part in listed(input):
                layer.__iadd__(part)
    return layer


def concat_layer(
    input: Layer | Projection | Sequence[Layer | Projection],
    act: BaseActivation | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
    bias_attr: BiasAttr = None,
) -> Layer:
    """Concatenation: the columns of layers or projections, side by side. The output's size is the sum of theirs.

    Args:
        input: A layer, a projection, or a list of them. Each projection must have a size of its own.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is none.
    """
    kind = "concat_layer"
    given: list[Layer | Projection] = listed(input)
    parts = [each if isinstance(each, Projection) else identity(kind, each) for each in given]
    for part in parts:
        require(part.size, f"{kind}: the {part.kind} of '{part.inputs[0].name}' needs a size")
    size, bias = sum(part.size for part in parts), bias_of(kind, bias_attr, default=False)

    def build(builder: Builder, *nodes: Node) -> Node:
        return summed(builder, [builder.add(ops.Concat(), *_project(builder, parts, nodes))], bias)

    layers, act = [layer for part in parts for layer in part.inputs], activation(kind, act, LinearActivation)
    return add_layer("concat", name, layers, size, build, act=act, layer_attr=layer_attr, keeps_sparse=True)


def _project(builder: Builder, parts: Sequence[Projection], nodes: Sequence[Node], size: int = 0) -> list[Node]:
    """Build each projection from its own inputs among `nodes`. `size` is for those that have none."""
    remaining = iter(nodes)
    return [
        part.build(builder, slot, part.size or size, *(next(remaining) for _ in part.inputs))
        for slot, part in enumerate(parts)
    ]
