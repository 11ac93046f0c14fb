"""What a network takes and gives: data layers, outputs, printing, and arguments from the command line."""

from collections.abc import Callable, Sequence
from typing import Any

from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.frames.groups import ROOT
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import Layers, extra_attr, known, listed, whole
from rgm.layers.base.attributes import ExtraAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current, here, refuse, require
from rgm.layers.base.parts import to_dense

__all__ = ["Inputs", "Outputs", "data_layer", "default_device", "get_config_arg", "inputs", "outputs", "print_layer"]

Named = Layer | str | Sequence[Layer | str]
TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def data_layer(
    name: str, size: int, height: int | None = None, width: int | None = None, layer_attr: ExtraAttr | None = None
) -> Layer:
    """An input of the network: one field of the data.

    The data decides whether it holds ids, dense vectors or sparse ones, and how deeply they are nested. A second call
    with the same name and size, and no `layer_attr`, gives the same layer. A data layer that nothing uses needs no
    data.

    Args:
        name: The field's name, which is also the layer's.
        size: The width of dense vectors, or the most columns that sparse ones may have. For ids, the height of the
            tables that read them.
        height, width: Refused, since images are not supported.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    network, kind = current(), f"data_layer '{name}'"
    require(height is None and width is None, f"{kind}: height and width are for images, which are not supported")
    size, extra = whole(f"{kind}: size", size), extra_attr(kind, layer_attr)

    def build(builder: Builder) -> Node:
        field = builder.input(name)
        # Configs declare labels with any size. Ids are checked against the layers that consume them.
        if field.type.kind != "ids" and field.width != size:
            raise ConfigError(f"its size is {size}, but the data has rows of size {field.width}")
        return extra.clip(builder, extra.drop(builder, to_dense(builder, field) if extra.drop_rate else field))

    earlier = network.layers.get(name)
    if earlier and (earlier.layer_type, earlier.size) == ("data", size) and layer_attr is None:
        return earlier
    return network.add(Layer("data", network.name(name, "data_layer"), size, (), ROOT, here(), build))


def print_layer(input: Layers, name: str | None = None) -> None:
    """Show the values of some layers at every batch, for debugging. It also works in a step function.

    Args:
        input: A layer, or a list of them.
        name: Has no effect, since no layer is made.
    """
    network = current()
    network.name(name, "print")
    network.prints += [known("print_layer", layer) for layer in listed(input)]


def inputs(layers: Named, *args: Named) -> None:
    """State the order of the fields in a provider's samples, where those are lists. Also called `Inputs`.

    Without this call, it is the order in which a walk from the outputs meets the data layers.

    Args:
        layers, args: Data layers, their names, or lists of either. A later call adds to them.
    """
    current().inputs += _named("inputs", layers, *args)


def outputs(layers: Named, *args: Named) -> None:
    """State the costs to train on, and the layers to predict. Also called `Outputs`.

    Training minimises the sum of the outputs that are costs or are made from costs, or else of all dense outputs.
    Prediction gives the other outputs, or else what the costs judge. Without this call, the outputs are the costs that
    no layer reads, or else the last layer.

    Args:
        layers, args: Layers, their names, or lists of either. A later call adds to them.
    """
    current().outputs += _named("outputs", layers, *args)


Inputs = inputs
Outputs = outputs


def _named(kind: str, *given: Any) -> list[tuple[Layer | str, str]]:
    named = [each for argument in given for each in listed(argument)]
    require(named, f"{kind} needs at least one layer")
    return [(each if isinstance(each, str) else known(kind, each), here()) for each in named]


def get_config_arg(name: str, type: Callable[[str], Any], default: Any = None) -> Any:
    """A value given to the config from outside, as in `--config_args=size=64,generating=true`.

    Args:
        name: The argument's name.
        type: Converts its text, as `int` or `float` does. `bool` takes true, false, 1 and 0.
        default: What is returned if the argument is absent, or empty as an unset shell variable leaves it.
    """
    network = current()
    network.read_config_args.add(name)
    text = network.config_args.get(name)
    if not text:
        return default
    try:
        return TRUTHS[text.lower()] if type is bool else type(text)
    except (KeyError, ValueError):
        wanted = "true or false" if type is bool else f"of type {getattr(type, '__name__', type)}"
        refuse(f"--config_args: '{name}' must be {wanted}, not '{text}'")


def default_device(device: int) -> None:
    """Do nothing. It is accepted so that the original trainer's configs run.

    Args:
        device: Has no effect, since there is only the CPU.
    """
