"""What layers are made of: `add_layer`, and the pieces of graph that their build functions share."""

from collections.abc import Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation
from rgm.layers.base.arguments import extra_attr, usable, whole
from rgm.layers.base.attributes import ExtraAttr, ParamAttr
from rgm.layers.base.layer import Build, Layer, Meaning
from rgm.layers.base.network import current, here
from rgm.ops.base import expect_value


def add_layer(
    kind: str,
    name: str | None,
    inputs: Sequence[Layer],
    size: int,
    build: Build,
    *,
    act: BaseActivation | None = None,
    layer_attr: ExtraAttr | None = None,
    keeps_sparse: bool = False,
) -> Layer:
    """Add a layer to the open group. Unnamed, it is `__kind_K__`.

    `build(builder, *nodes)` gets its inputs in that group's scope, and sparse ones made dense unless `keeps_sparse`.
    The activation, dropout and error clipping follow what it returns.
    """
    network, complete = current(), completed(kind, build, act, layer_attr, keeps_sparse=keeps_sparse)
    inputs, size = tuple(usable(kind, inputs)), whole(f"{kind}: size", size)
    layer = Layer(kind, network.name(name, kind), size, inputs, network.scope, here(), complete, act)
    layer.meanings += activation_meanings(act, layer_attr)
    return network.add(layer)


def activation_meanings(act: BaseActivation | None, layer_attr: ExtraAttr | None) -> list[Meaning]:
    """A softmax gives a probability for each class, unless dropout follows it."""
    is_classifier = act and act.name == "softmax" and not (layer_attr and layer_attr.drop_rate)
    return [Meaning("class")] if is_classifier else []


def completed(
    kind: str, build: Build, act: BaseActivation | None, layer_attr: ExtraAttr | None, *, keeps_sparse: bool
) -> Build:
    """Wrap `build` as `add_layer` describes: its inputs are prepared, and its result activated, dropped and clipped."""
    scope, extra = current().scope, extra_attr(kind, layer_attr)

    def complete(builder: Builder, *nodes: Node) -> Node:
        given = [builder.bring(node, scope) for node in nodes]
        result = build(builder, *(node if keeps_sparse else to_dense(builder, node) for node in given))
        return extra.clip(builder, extra.drop(builder, act.apply(builder, result) if act else result))

    return complete


def weights(builder: Builder, attr: ParamAttr, slot: int | str, height: int, width: int) -> Node:
    """A parameter of the layer being built. `slot` is its input's position, or 'bias'."""
    return builder.weights(attr.parameter(f"_{builder.layer}.w{slot}", height, width))


def summed(builder: Builder, terms: Sequence[Node], bias: ParamAttr | None = None) -> Node:
    """The sum of some terms and the layer's bias, in the form that the passes fuse and hoist."""
    terms = [*terms, weights(builder, bias, "bias", 1, terms[0].width)] if bias else terms
    return builder.add(ops.Add(), *terms) if len(terms) > 1 else terms[0]


def product(builder: Builder, x: Node, matrix: Node) -> Node:
    """`x @ matrix`, for dense or sparse rows."""
    if x.type.kind == "ids":
        raise ConfigError(f"'{x.layer}' holds ids, which cannot be multiplied. Put an embedding_layer in between.")
    return builder.add(ops.SparseProduct() if x.type.kind == "sparse" else ops.Linear(), x, matrix)


def to_dense(builder: Builder, x: Node) -> Node:
    """Sparse rows as dense ones. Anything else is returned as it is."""
    return builder.add(ops.Densify(x.width), x) if x.type.kind == "sparse" else x


def applying(op: ops.Op) -> Build:
    """The build function that is one op. Sparse inputs are made dense for it."""
    return lambda builder, *nodes: builder.add(op, *(to_dense(builder, node) for node in nodes))


def difference(builder: Builder, a: Node, b: Node) -> Node:
    """`a - b`."""
    return builder.add(ops.Add(), a, builder.add(ops.Affine(-1.0), b))


def activate(builder: Builder, name: str, x: Node) -> Node:
    """The element-wise function of this name, such as 'log', applied to `x`."""
    return builder.add(ops.Activate(name), x)


def flattened(builder: Builder, sequence: Node) -> Node:
    """All tokens of a sample as one sequence, which is how the original's recurrent layers and windows see them."""
    expect_value(sequence.type, 1)
    return builder.add(ops.Flatten(), sequence) if sequence.type.depth > 1 else sequence


def nested_as(builder: Builder, tokens: Node, like: Node) -> Node:
    """The reverse of `flattened`."""
    return builder.add(ops.Regroup(), tokens, like) if like.type.depth > 1 else tokens
