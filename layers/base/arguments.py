"""Checks of a layer function's arguments. They run at the call, so an error names the user's line."""

from collections.abc import Sequence
from numbers import Integral
from typing import TypeVar

from rgm.layers.base.activations import BaseActivation
from rgm.layers.base.attributes import ZEROS, BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current, refuse, require

Item = TypeVar("Item")
Layers = Layer | Sequence[Layer]
ParamAttrs = ParamAttr | Sequence[ParamAttr | None] | None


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
