"""Recurrent layers over whole sequences, and their single steps for use in a group."""

from collections.abc import Callable
from dataclasses import replace

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, SigmoidActivation, TanhActivation
from rgm.layers.base.arguments import activation, bias_of, expect_size, extra_attr, size_of, weight_attrs, whole
from rgm.layers.base.attributes import SMALL_DEVIATION, BiasAttr, ExtraAttr, ParamAttr
from rgm.layers.base.cells import GruCell, LstmCell
from rgm.layers.base.layer import Build, Layer, part_name
from rgm.layers.base.network import require
from rgm.layers.base.parts import add_layer, summed, weights
from rgm.layers.base.scans import scan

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
    """A simple (Elman) recurrent layer: `h = act(x + h' W + b)`, where `h'` is the previous output.

    It starts from zeros. On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence, already projected to the size of the output.
        act: The activation. By default tanh.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        param_attr: How the weights start and learn, as a `ParamAttr`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`. Clipping acts at each step, on the gradient through
            time too. Dropout acts only on what leaves the layer.
    """
    kind = "recurrent_layer"
    size, act = size_of(kind, input), activation(kind, act, TanhActivation)
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def step(builder: Builder, x: Node, previous: Node) -> list[Node]:
        recurrent = builder.add(ops.Linear(), previous, weights(builder, attr, 0, size, size))
        return [act.apply(builder, summed(builder, [x, recurrent], bias))]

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
    """An LSTM with peepholes `p`, over a sequence that is already projected. `simple_lstm` adds the projection.

        [a, i, f, o] = x + h' W + b
        c = gate_act(i + p_i * c') * act(a) + gate_act(f + p_f * c') * c'
        h = gate_act(o + p_o * c) * state_act(c)

    A prime marks the previous step. `get_output_layer(lstm, "state")` gives the cell state `c`.

    It starts from zeros. On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence `x` of width `4 * size`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        size: The width of the output. By default `input.size / 4`, and any other is refused.
        state_act: The activation of the cell state, on its way to the output. By default tanh.
        bias_attr: Whether there are a bias and peepholes, or a `ParamAttr` for the one parameter of `7 * size` that
            holds both. By default there are.
        param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`. Clipping acts at each step, on the gradient through
            time too. Dropout acts only on what leaves the layer.
    """
    kind = "lstmemory"
    width = cell_size(kind, input, 4, size)
    cell = _lstm_cell(kind, act, gate_act, activation(kind, state_act, TanhActivation))
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def step(builder: Builder, x: Node, previous: Node, state: Node) -> list[Node]:
        terms = [x, builder.add(ops.Linear(), previous, weights(builder, attr, 0, width, 4 * width))]
        peepholes = None
        if bias:
            packed = weights(builder, bias, "bias", 1, 7 * width)
            terms.append(builder.part(packed, 0, 1, 4 * width))
            peepholes = builder.part(packed, 4 * width, 1, 3 * width)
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
    """A GRU over a sequence that is already projected. `simple_gru2` adds the projection.

        u = gate_act(x_u + h' W_u + b_u)
        r = gate_act(x_r + h' W_r + b_r)
        h = (1 - u) * h' + u * act(x_c + (r * h') W_c + b_c)

    A prime marks the previous step. It starts from zeros. On nested input it runs over all tokens of a sample, and the
    output is nested alike.

    Args:
        input: A sequence of width `3 * size`, with the columns `[x_u, x_r, x_c]`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        reverse: Whether to run from the last token to the first. The outputs keep the order of the input.
        act: The activation of the candidate. By default tanh.
        gate_act: The activation of the gates. By default a sigmoid.
        size: The width of the output. By default `input.size / 3`, and any other is refused.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        param_attr: How the recurrent weights start and learn, as a `ParamAttr`.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`. Clipping acts at each step, on the gradient through
            time too. Dropout acts only on what leaves the layer.
    """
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
    """One step of an LSTM with peepholes `p`, for a step function. `lstmemory_unit` adds the memories and weights.

        c = gate_act(i + p_i * c') * act(a) + gate_act(f + p_f * c') * c'
        h = gate_act(o + p_o * c) * state_act(c)

    The output is `h`, and `get_output_layer(step, "state")` gives the new cell state `c`.

    Args:
        input: The summed gates `[a, i, f, o]`, of width `4 * size`, with any recurrent term and bias already added.
        state: The previous cell state `c'`, of width `size`: usually a `memory`.
        size: The width of the output, which must be `input.size / 4`.
        act: The activation of the candidate. By default tanh.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        gate_act: The activation of the gates. By default a sigmoid.
        state_act: The activation of the cell state, on its way to the output. By default a sigmoid, not tanh as in
            `lstmemory`.
        bias_attr: Whether there are peepholes, or a `ParamAttr` for their `3 * size` weights. By default there are.
            There is no other bias.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "lstm_step_layer"
    size = cell_size(kind, input, 4, size)
    expect_size(kind, "state", state, size)
    cell = _lstm_cell(kind, act, gate_act, activation(kind, state_act, SigmoidActivation))
    bias = bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, gates: Node, previous: Node) -> Node:
        peepholes = weights(builder, bias, "bias", 1, 3 * size) if bias else None
        output, state = cell.step(builder, gates, previous, peepholes)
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
    """One step of a GRU, with its recurrent weights, for a step function. `gru_unit` adds the memory.

        u = gate_act(x_u + h' W_u + b_u)
        r = gate_act(x_r + h' W_r + b_r)
        h = (1 - u) * h' + u * act(x_c + (r * h') W_c + b_c)

    Args:
        input: The projected input `[x_u, x_r, x_c]`, of width `3 * size`.
        output_mem: The previous output `h'`, of width `size`: usually a `memory` of this layer.
        size: The width of the output. By default `input.size / 3`, and any other is refused.
        act: The activation of the candidate. By default tanh.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        gate_act: The activation of the gates. By default a sigmoid.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        param_attr: How the recurrent weights start and learn, as a `ParamAttr`. Without one, their initial deviation is
            0.01.
    """
    kind = "gru_step_layer"
    size = cell_size(kind, input, 3, size)
    expect_size(kind, "output_mem", output_mem, size)
    step = _gru_step(kind, act, gate_act, param_attr or ParamAttr(initial_std=SMALL_DEVIATION), bias_attr)
    return add_layer("gru_step", name, [input, output_mem], size, step, layer_attr=layer_attr)


def get_output_layer(
    input: Layer, arg_name: str, name: str | None = None, layer_attr: ExtraAttr | None = None
) -> Layer:
    """The second result of a layer: the cell state of an LSTM, or the weights of attention pooling.

    Args:
        input: An `lstmemory`, an `lstm_step_layer`, or a `pooling_layer` with `AttentionPooling`.
        arg_name: 'state', which has the LSTM's size, or 'weights', which has one number for each row that was pooled.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "get_output_layer"
    size = size_of(kind, input)
    require(arg_name in ("state", "weights"), f"{kind}: arg_name must be 'state' or 'weights', not {arg_name!r}")

    def build(builder: Builder, first: Node) -> Node:
        second = builder.layers.get(part_name(input.full_name, arg_name))
        if second is None:
            raise ConfigError(f"'{input.name}' has no output '{arg_name}'")
        return builder.bring(second, first.type.scope)

    return add_layer(kind, name, [input], size if arg_name == "state" else 1, build, layer_attr=layer_attr)


def cell_size(kind: str, input: Layer, blocks: int, size: int | None) -> int:
    """The size of a cell whose input has `blocks` blocks of columns: the gates and the candidate."""
    found = size_of(kind, input)
    width = found // blocks if size is None else whole(f"{kind}: size", size)
    wanted = f"a multiple of {blocks}" if size is None else f"{blocks} * {width}"
    require(
        found == blocks * width,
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
) -> Build:
    """Check a GRU's arguments, and return the function that builds one step from its input and the previous output."""
    cell = GruCell(activation(kind, act, TanhActivation), activation(kind, gate_act, SigmoidActivation))
    (attr,), bias = weight_attrs(kind, param_attr), bias_of(kind, bias_attr, default=True)

    def step(builder: Builder, x: Node, previous: Node) -> Node:
        matrices = weights(builder, attr, 0, previous.width, 3 * previous.width)
        return cell.step(builder, summed(builder, [x], bias), previous, matrices)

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
    """Add a layer that scans all tokens. `step` maps a token and the previous [output, state] to the next."""
    extra = extra_attr(kind, layer_attr)

    def build(builder: Builder, sequence: Node) -> Node:
        def clipped_step(*nodes: Node) -> list[Node]:
            output, *state = step(builder, *nodes)
            return [extra.clip(builder, output), *state]

        starts = [size, size] if has_state else [size]
        results = scan(builder, [sequence], starts, clipped_step, reverse=bool(reverse))
        if has_state:
            builder.name(part_name(builder.layer, "state"), results[1])
        return results[0]

    # Clipping acts on what flows back through time. Dropout acts only on what leaves the layer.
    return add_layer(kind, name, [input], size, build, layer_attr=replace(extra, error_clipping_threshold=None))
