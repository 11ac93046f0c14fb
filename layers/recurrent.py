"""Recurrent layers over whole sequences, and their single steps for use in a group."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.frames.groups import Group
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, SigmoidActivation, TanhActivation
from rgm.layers.base.attributes import SMALL_DEVIATION, BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.cells import GruCell, LstmCell
from rgm.layers.base.layer import Layer, part_name
from rgm.layers.base.network import require
from rgm.layers.base.parts import (
    activation,
    add_layer,
    bias_of,
    expect_size,
    extra_attr,
    flattened,
    nested_as,
    size_of,
    summed,
    weight_attrs,
    weights,
    whole,
)

__all__ = ["get_output_layer", "gru_step_layer", "grumemory", "lstm_step_layer", "lstmemory", "recurrent_layer"]


def recurrent_layer(
    input: Layer,
    act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    name: str | None = None,
    reverse: bool = False,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """h = act(x + h' W + b), where h' is the previous output."""
    kind = "recurrent_layer"
    size, squash = size_of(kind, input), activation(kind, act, TanhActivation)
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def step(builder: Builder, x: Node, before: Node) -> list[Node]:
        recalled = builder.add(ops.Linear(), before, weights(builder, attr, 0, size, size))
        return [squash.apply(builder, summed(builder, [x, recalled], bias))]

    return _recurrence(kind, name, input, size, step, reverse, layer_attr)


def lstmemory(
    input: Layer,
    name: str | None = None,
    reverse: bool = False,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    size: int | None = None,
    state_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """An LSTM with peepholes, whose input is already projected to 4 * size. The bias holds the peepholes too."""
    kind = "lstmemory"
    width = cell_size(kind, input, 4, size)
    cell = _lstm_cell(kind, act, gate_act, activation(kind, state_act, TanhActivation))
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def step(builder: Builder, x: Node, before: Node, state: Node) -> list[Node]:
        terms = [x, builder.add(ops.Linear(), before, weights(builder, attr, 0, width, 4 * width))]
        peepholes = None
        if bias:
            both = weights(builder, bias, "bias", 1, 7 * width)
            terms.append(builder.part(both, 0, 1, 4 * width))
            peepholes = builder.part(both, 4 * width, 1, 3 * width)
        return list(cell.step(builder, summed(builder, terms), state, peepholes))

    return _recurrence(kind, name, input, width, step, reverse, layer_attr, has_state=True)


def grumemory(
    input: Layer,
    name: str | None = None,
    reverse: bool = False,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    size: int | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A GRU, whose input is already projected to 3 * size."""
    kind = "grumemory"
    size, step = cell_size(kind, input, 3, size), _gru_step(kind, act, gate_act, param_attr, bias_attr)
    return _recurrence("gru", name, input, size, lambda *given: [step(*given)], reverse, layer_attr)


def lstm_step_layer(
    input: Layer,
    state: Layer,
    size: int,
    act: BaseActivation | None = None,
    name: str | None = None,
    gate_act: BaseActivation | None = None,
    state_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """An LSTM's output, from its summed gates and its state before. `state_act` is a sigmoid by default."""
    kind = "lstm_step_layer"
    size = cell_size(kind, input, 4, size)
    expect_size(kind, "state", state, size)
    cell = _lstm_cell(kind, act, gate_act, activation(kind, state_act, SigmoidActivation))
    bias = bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, gates: Node, before: Node) -> Node:
        peepholes = weights(builder, bias, "bias", 1, 3 * size) if bias else None
        output, state = cell.step(builder, gates, before, peepholes)
        builder.name(part_name(builder.layer, "state"), state)
        return output

    return add_layer("lstm_step", name, [input, state], size, build, layer_attr=layer_attr)


def gru_step_layer(
    input: Layer,
    output_mem: Layer,
    size: int | None = None,
    act: BaseActivation | None = None,
    name: str | None = None,
    gate_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
    *,
    param_attr: ParamAttr | None = None,
) -> Layer:
    """A GRU's output, from its projected input and its output before."""
    kind = "gru_step_layer"
    size = cell_size(kind, input, 3, size)
    expect_size(kind, "output_mem", output_mem, size)
    step = _gru_step(kind, act, gate_act, param_attr or ParamAttr(initial_std=SMALL_DEVIATION), bias_attr)
    return add_layer("gru_step", name, [input, output_mem], size, step, layer_attr=layer_attr)


def get_output_layer(
    input: Layer, arg_name: str, name: str | None = None, layer_attr: ExtraAttr | None = None
) -> Layer:
    """A layer's second result: the 'state' of an LSTM, or the 'weights' of attention pooling."""
    kind = "get_output_layer"
    size = size_of(kind, input)
    require(arg_name in ("state", "weights"), f"{kind}: arg_name must be 'state' or 'weights', not {arg_name!r}")

    def build(builder: Builder, first: Node) -> Node:
        second = builder.layers.get(part_name(input.full_name, arg_name))
        if second is None:
            raise ConfigError(f"'{input.name}' has no output '{arg_name}'")
        return builder.bring(second, first.type.scope)

    return add_layer(kind, name, [input], size if arg_name == "state" else 1, build, layer_attr=layer_attr)


def cell_size(kind: str, input: Layer, parts: int, size: int | None) -> int:
    """The size of a cell whose input has a block of columns for each of its parts."""
    found = size_of(kind, input)
    width = found // parts if size is None else whole(f"{kind}: size", size)
    wanted = f"a multiple of {parts}" if size is None else f"{parts} * {width}"
    require(
        found == parts * width,
        f"{kind}: the size of its input must be {wanted}, but '{input.name}' has size {found}. Project it first.",
    )
    return width


def _lstm_cell(
    kind: str, act: BaseActivation | None, gate_act: BaseActivation | None, state_act: BaseActivation
) -> LstmCell:
    return LstmCell(activation(kind, act, TanhActivation), activation(kind, gate_act, SigmoidActivation), state_act)


def _gru_step(
    kind: str,
    act: BaseActivation | None,
    gate_act: BaseActivation | None,
    param_attr: ParamAttr | None,
    bias_attr: BiasAttr,
) -> Callable[..., Node]:
    cell = GruCell(activation(kind, act, TanhActivation), activation(kind, gate_act, SigmoidActivation))
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def step(builder: Builder, x: Node, before: Node) -> Node:
        matrices = weights(builder, attr, 0, before.width, 3 * before.width)
        return cell.step(builder, summed(builder, [x], bias), before, matrices)

    return step


def _recurrence(
    kind: str,
    name: str | None,
    input: Layer,
    size: int,
    step: Callable[..., list[Node]],
    reverse: bool,
    layer_attr: ExtraAttr | None,
    *,
    has_state: bool = False,
) -> Layer:
    """A group of its own over all tokens. `step` gives the next output, and state, from a token and those before."""
    extra = extra_attr(kind, layer_attr)

    def build(builder: Builder, sequence: Node) -> Node:
        tokens = flattened(builder, sequence)
        group = Group(builder.layer.partition("@")[0], tokens.type.scope, bool(reverse))
        steps = builder.add(ops.Steps(group), tokens)
        memories = [builder.add(ops.Memory("dense", size), steps) for _ in range(1 + has_state)]
        values = step(builder, builder.add(ops.Enter(), steps, tokens), *memories)
        values[0] = extra.clip(builder, values[0])
        for memory, value in zip(memories, values, strict=True):
            builder.remember(memory, value)
        results = [nested_as(builder, builder.add(ops.Exit(), steps, value), sequence) for value in values]
        if has_state:
            builder.name(part_name(builder.layer, "state"), results[1])
        return results[0]

    # Clipping acts on what flows back through time. Dropout acts only on what leaves the layer.
    return add_layer(kind, name, [input], size, build, layer_attr=replace(extra, error_clipping_threshold=None))
