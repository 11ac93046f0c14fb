"""What layer functions are made of: checks of arguments, which run at the call, and pieces of graph, built later."""

from collections.abc import Sequence
from numbers import Integral
from typing import TypeVar

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.layer import Build, Layer, Meaning
from rgm.layers.base.network import current, here, refuse, require
from rgm.ops.base import expect_value

Item = TypeVar("Item")
Layers = Layer | Sequence[Layer]
ParamAttrs = ParamAttr | Sequence[ParamAttr | None] | None

ZEROS = ParamAttr(initial_std=0.0)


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


def listed(given: Item | Sequence[Item]) -> list[Item]:
    """One item or a sequence of them, as a list."""
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


def usable(kind: str, given: Layers) -> list[Layer]:
    """One layer or several as a list, if the open group can read them."""
    network, layers = current(), listed(given)
    require(layers, f"{kind} needs at least one input")
    for layer in layers:
        known(kind, layer)
        require(
            layer.scope.encloses(network.scope),
            f"{kind}: '{layer.name}' belongs to group '{layer.scope.name}' and is used outside it."
            " Return it from the step function, and use what the group returns.",
        )
    return layers


def known(kind: str, layer: Layer) -> Layer:
    """A layer of the open network, in any group."""
    require(isinstance(layer, Layer), f"{kind} needs a layer, but was given {layer!r}")
    require(
        current().layers.get(layer.full_name) is layer,
        f"{kind}: '{layer.name}' is a layer of another network, or a mixed_layer whose `with` block has not ended",
    )
    return layer


def size_of(kind: str, *layers: Layer) -> int:
    """The size that some layers must have in common."""
    sizes = {layer.size for layer in usable(kind, layers)}
    if len(sizes) > 1:
        found = ", ".join(f"'{layer.name}' has {layer.size}" for layer in layers)
        refuse(f"{kind}: its inputs must have one size, but {found}")
    return sizes.pop()


def expect_size(kind: str, role: str, layer: Layer, size: int) -> None:
    """Refuse a layer whose size is not `size`. `role` names it in the error."""
    found = size_of(kind, layer)
    require(found == size, f"{kind}: {role} must have size {size}, but '{layer.name}' has size {found}")


def input_size(kind: str, input: Layer, size: int | None) -> int:
    """The input's size, which must be `size` if that is given."""
    if size is not None:
        expect_size(kind, "its input", input, size)
    return size_of(kind, input)


def whole(role: str, value: object, low: int | None = 1) -> int:
    """A whole number. A float such as `512 / 4` counts if it is one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or (low is not None and int(value) < low):
        refuse(f"{role} must be a whole number{'' if low is None else f' of at least {low}'}, not {value!r}")
    return int(value)


def activation(kind: str, given: BaseActivation | None, default: type[BaseActivation]) -> BaseActivation:
    """An `act` argument, or else the default activation."""
    require(
        isinstance(given, BaseActivation | None),
        f"{kind} needs an activation such as TanhActivation(), with the brackets, but was given {given!r}",
    )
    return given or default()


def extra_attr(kind: str, given: ExtraAttr | None) -> ExtraAttr:
    """A `layer_attr` argument, or else one that does nothing."""
    require(isinstance(given, ExtraAttr | None), f"{kind}: layer_attr must be an ExtraAttr(...), not {given!r}")
    return given or ExtraAttr()


def weight_attrs(kind: str, given: ParamAttrs, count: int = 1) -> list[ParamAttr]:
    """A `param_attr` argument, as one for each of `count` inputs."""
    attrs = given if isinstance(given, list | tuple) else [given] * count
    require(len(attrs) == count, f"{kind} has {count} inputs, but {len(attrs)} items in param_attr")
    for attr in attrs:
        require(isinstance(attr, ParamAttr | None), f"{kind}: param_attr must be a ParamAttr(...), not {attr!r}")
    return [attr if isinstance(attr, ParamAttr) else ParamAttr() for attr in attrs]


def bias_of(kind: str, given: BiasAttr, *, default: bool) -> ParamAttr | None:
    """A `bias_attr` argument as the bias's settings, or None for no bias. `default` is what None means."""
    if isinstance(given, ParamAttr):
        return given
    require(given in (None, True, False), f"{kind}: a bias must be True, False or a ParamAttr(...), not {given!r}")
    return ZEROS if (default if given is None else given) else None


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
