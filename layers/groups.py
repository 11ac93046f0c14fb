"""Recurrent groups: a step function, the inputs that it steps over, and its memories."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.frames.groups import Group
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.arguments import activation, bias_of, input_size, listed, usable, whole
from rgm.layers.base.attributes import BiasAttr
from rgm.layers.base.layer import Build, Layer, name_within
from rgm.layers.base.network import PlacedError, current, here, refuse, require
from rgm.layers.base.parts import flattened, nested_as, to_dense, weights

__all__ = ["StaticInput", "SubsequenceInput", "memory", "recurrent_group"]

DELAY = "+delay1"
ID_LAYERS = ("maxid_layer", "sampling_id_layer", "crf_decoding_layer", "beam_search")


@dataclass(frozen=True)
class StaticInput:
    """An input of `recurrent_group` or `beam_search` that every step sees whole, such as an encoder's output.

    Args:
        input: The layer.
        is_seq: Whether to insist that it is a sequence. A sequence is passed whole either way.
        size: If given, it must be the layer's size.
    """

    input: Layer
    is_seq: bool = False
    size: int | None = None

    def __post_init__(self) -> None:
        input_size("StaticInput", self.input, self.size)


@dataclass(frozen=True)
class SubsequenceInput:
    """A nested input of `recurrent_group`, of which each step sees one subsequence.

    The bare layer does the same, so this only adds a check of the depth.

    Args:
        input: A layer of depth 2 or more.
    """

    input: Layer

    def __post_init__(self) -> None:
        usable("SubsequenceInput", [self.input])


GroupInput = Layer | StaticInput | SubsequenceInput


def recurrent_group(
    step: Callable[..., Any],
    input: GroupInput | Sequence[GroupInput],
    reverse: bool = False,
    name: str | None = None,
    targetInlink: Layer | SubsequenceInput | None = None,
    is_generating: bool = False,
) -> Any:
    """Run a step function along sequences, with `memory` to carry state from one step to the next.

    `step` is called once, and the layers that it makes are run at each item of the inputs' outermost level: a row of a
    sequence, or a subsequence of a nested one. Groups nest to any depth, and an inner group starts afresh at each outer
    step.

    Args:
        step: Takes one layer for each input, and returns a layer or a list of them. It may also use layers from
            outside, which it sees whole.
        input: A layer, `SubsequenceInput` or `StaticInput`, or a list of them. All but the static ones are stepped
            over: there must be at least one, and in each sample they need equally many items.
        reverse: Whether to run from the last item to the first. The results keep the order of the inputs.
        name: The group's name. A layer within it has the full name `LAYER@NAME`. By default one is made up.
        targetInlink: Has no effect, since results keep their own lengths. It must be an input that is stepped over.
        is_generating: Must be False. Use `beam_search` to generate.

    Returns:
        Each layer that `step` returns, one level deeper: a layer if there is one, or else a list.

    Example:
        def step(word):
            previous = memory("state", size=32)
            return fc_layer([word, previous], size=32, name="state")

        states = recurrent_group(step, embedding_layer(data_layer("words", 1000), size=16))
    """
    name, outer = current().name(name, "recurrent_group"), current().scope
    inputs: list[GroupInput] = listed(input)
    kind = f"recurrent_group '{name}'"
    require(not is_generating, f"{kind}: is_generating=True is not supported. Use beam_search.")
    require(callable(step), f"{kind}: step must be a function, not {step!r}")
    stepped = [_unwrapped(each) for each in inputs if not isinstance(each, StaticInput)]
    require(stepped, f"{kind} has no sequence to step over. At least one input must not be a StaticInput.")
    usable(kind, stepped)
    require(
        targetInlink is None or _unwrapped(targetInlink) in stepped,
        f"{kind}: targetInlink must be one of the inputs that it steps over",
    )

    def opening(builder: Builder, sequence: Node) -> Node:
        return builder.add(ops.Steps(group), builder.bring(sequence, outer))

    with open_group("recurrent_group", name, stepped[:1], opening, reverse=reverse) as group:
        returned = step(*(static_link(each) if isinstance(each, StaticInput) else _in_link(each) for each in inputs))
        require(returned is not None, f"{kind}: the step function returns nothing. Return a layer, or several.")
        results = usable(f"the result of {kind}", returned)
    links = [_out_link(group, result) for result in results]
    return links[0] if len(links) == 1 else links


def token_group(step: Callable[[Layer], Layer], input: Layer, reverse: bool, name: str) -> Layer:
    """A group that steps over all tokens of a sample, as `lstmemory` does. Its result is nested as the input is."""
    outer = current().scope

    def opening(builder: Builder, sequence: Node) -> Node:
        return builder.add(ops.Steps(group), flattened(builder, builder.bring(sequence, outer)))

    def enter(builder: Builder, sequence: Node) -> Node:
        steps = builder.steps(group)
        return builder.add(ops.Enter(), steps, steps.inputs[0])

    def leave(builder: Builder, value: Node, sequence: Node) -> Node:
        return nested_as(builder, builder.add(ops.Exit(), builder.steps(group), value), sequence)

    with open_group("recurrent_group", name, usable(name, [input]), opening, reverse=reverse) as group:
        result = step(_link("input", input, enter))
    link = _link("result", result, leave)
    link.inputs, link.needs = (result, input), (current().openings[group],)
    return link


@contextmanager
def open_group(
    kind: str, name: str, inputs: Sequence[Layer], opening: Build, *, reverse: bool = False
) -> Iterator[Group]:
    """Within this, layers belong to a new group. `opening` builds the node that opens it, from the inputs."""
    network = current()
    outer = network.scope
    for other, earlier in network.openings.items():
        require(
            (other.name, other.parent) != (name, outer),
            f"there is already a group '{name}', made at {earlier.place}. Give it another name.",
        )
    group = Group(name, outer, bool(reverse))
    network.openings[group] = network.add(Layer(kind, name, 1, tuple(inputs), outer, here(), opening), named=False)
    network.scope = group
    try:
        yield group
        for layer in network.members(group):
            if layer.layer_type == "memory":
                _connect(layer)
    finally:
        network.scope = outer


def static_link(static: StaticInput) -> Layer:
    """What the step function of the open group gets for a `StaticInput`."""
    group = current().scope

    def build(builder: Builder, value: Node) -> Node:
        if static.is_seq and not value.type.depth:
            raise ConfigError(f"is_seq=True needs a sequence, but '{static.input.name}' has one row for each sample")
        return builder.bring(value, group)

    return _link("StaticInput", static.input, build)


def memory(
    name: str,
    size: int,
    is_seq: bool = False,
    boot_layer: Layer | None = None,
    boot_bias: BiasAttr = None,
    boot_bias_active_type: BaseActivation | None = None,
    boot_with_const_id: int | None = None,
) -> Layer:
    """The value that a layer had at the previous step, for use in a step function.

    At the first step it is zeros, unless one of `boot_layer`, `boot_bias` and `boot_with_const_id` is given.

    Args:
        name: The name of the layer to remember, which the same step function must make, before or after this call.
        size: That layer's size.
        is_seq: Whether it holds a whole sequence at each step. It then starts as `boot_layer`, or else empty.
        boot_layer: The first value: a layer from outside the group, which may be an outer group's memory.
        boot_bias: True, or a `ParamAttr`, for a first value that is a learnt row.
        boot_bias_active_type: The activation of that row. By default none.
        boot_with_const_id: The first value of a memory of ids.

    Example:
        def step(x):
            previous = memory("total", size=x.size)
            return addto_layer([x, previous], name="total")

        running_totals = recurrent_group(step, data_layer("x", 4))
    """
    network, kind = current(), f"memory '{name}'"
    group, outer = network.scope, network.scope.parent
    if outer is None:
        refuse(f"{kind} must be made in the step function of a recurrent_group")
    require(isinstance(name, str), f"a memory needs the name of the layer to remember, not {name!r}")
    size, bias = whole(f"{kind}: size", size), bias_of(kind, boot_bias, default=False)
    act = activation(kind, boot_bias_active_type, LinearActivation)
    boots = [each for each in (boot_layer, bias, boot_with_const_id) if each is not None]
    require(len(boots) < 2, f"{kind} takes only one of boot_layer, boot_bias and boot_with_const_id")
    require(bias or act.name == "linear", f"{kind}: boot_bias_active_type needs a boot_bias")
    require(boot_layer or not (is_seq and boots), f"{kind} is a sequence, so only a boot_layer can start it")
    inputs = [] if boot_layer is None else [_outside(kind, boot_layer, outer)]
    first_id = None if boot_with_const_id is None else whole(f"{kind}: boot_with_const_id", boot_with_const_id, 0)

    def build(builder: Builder, boot: Node | None = None) -> Node:
        if bias:
            boot = act.apply(builder, builder.add(ops.Broadcast(), weights(builder, bias, "bias", 1, size)))
        elif first_id is not None:
            boot = builder.add(ops.ConstantId(first_id, size))
        holds_ids = boot.type.kind == "ids" if boot else layer.needs[0].layer_type in ID_LAYERS
        depth = max(boot.type.depth if boot else 0, 1) if is_seq else 0
        start = [builder.bring(to_dense(builder, boot), outer)] if boot else []
        return builder.add(ops.Memory("ids" if holds_ids else "dense", size, depth), builder.steps(group), *start)

    layer = Layer("memory", name + DELAY, size, tuple(inputs), group, here(), build, is_link=True)
    return network.add(layer)


def _connect(delayed: Layer) -> None:
    """Connect a memory to the layer that it names, now that the whole step is known."""
    network, group, name = current(), delayed.scope, delayed.name.rpartition(DELAY)[0]
    source = network.layers.get(name_within(name, group))
    if source is None:
        names = ", ".join(layer.name for layer in network.members(group) if layer.layer_type != "memory")
        problem = f"memory '{name}': group '{group.name}' has no layer of that name. Its layers are: {names}."
        raise PlacedError(delayed.place, problem)

    def build(builder: Builder, memory: Node, value: Node) -> Node:
        if value.type.depth > memory.type.depth == 0:
            raise ConfigError(
                f"it holds one row, but '{name}' is a sequence at each step. A group steps over only one level:"
                " read the rest with an inner group or pool it, or give the memory is_seq=True."
            )
        builder.remember(memory, to_dense(builder, value))
        return memory

    delayed.needs = (source,)
    network.add(Layer("memory", name, delayed.size, (delayed, source), group, delayed.place, build), named=False)


def _outside(kind: str, boot: Layer, outer: Group) -> Layer:
    """A boot layer, as it is outside the group. The step function may have been handed it as a static input."""
    usable(kind, [boot])
    if boot.layer_type == "StaticInput" and not boot.scope.encloses(outer):
        boot = boot.inputs[0]
    require(
        boot.scope.encloses(outer),
        f"{kind}: its boot_layer must be made outside the group, but '{boot.name}' changes with each step",
    )
    return boot


def _unwrapped(given: Any) -> Any:
    """The layer within a `SubsequenceInput`. Anything else is returned as it is."""
    return given.input if isinstance(given, SubsequenceInput) else given


def _in_link(given: Layer | SubsequenceInput) -> Layer:
    """What the step function gets for a sequence: one of its items."""
    group = current().scope

    def build(builder: Builder, sequence: Node) -> Node:
        assert group.parent is not None
        if isinstance(given, SubsequenceInput) and sequence.type.depth < 2:
            raise ConfigError(f"SubsequenceInput needs a nested sequence, but this is {sequence.type}")
        return builder.add(ops.Enter(), builder.steps(group), builder.bring(sequence, group.parent))

    return _link("input", _unwrapped(given), build)


def _out_link(group: Group, result: Layer) -> Layer:
    """What a group returns for a layer of its step: the sequence of that layer's values."""

    def build(builder: Builder, value: Node) -> Node:
        return builder.add(ops.Exit(), builder.steps(group), builder.bring(value, group))

    link = _link("result", result, build)
    link.needs = (current().openings[group],)
    return link


def _link(kind: str, source: Layer, build: Build) -> Layer:
    """Add a layer that carries `source` across a group's border, under the same name."""
    network = current()
    link = Layer(kind, source.name, source.size, (source,), network.scope, here(), build, source.activation)
    link.is_link = True
    return network.add(link)
