"""Recurrent layers with a vector for a state: PyTorch's LSTM and GRU, a GRU with decay, minGRU, the LRU and sLSTM.

In the formulas `*` is element-wise, a prime marks the step before, and states start as zeros.
"""

import math

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import whole
from rgm.layers.base.attributes import ZEROS, ExtraAttr, ParamAttr
from rgm.layers.base.directions import Cell, Direction, add_recurrent
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current

__all__ = ["decay_gru", "gru", "lru", "lstm", "min_gru", "slstm"]

_SLOW_DECAY = ParamAttr(initial_min=0.0, initial_max=0.3)
_LONG_MEMORY = ParamAttr(initial_min=1.0, initial_max=5.0)  # the bias of a forget gate
_LOG_RATES = ParamAttr(initial_min=math.log(0.002), initial_max=math.log(0.5))  # |lambda| from 0.6 to 0.998
_LOG_PHASES = ParamAttr(initial_min=math.log(0.003), initial_max=math.log(math.pi))
_ENORMOUS = 1e9  # stands for -log(0)


def lstm(
    input: Layer,
    size: int,
    *,
    num_layers: int = 1,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """An LSTM with the equations of `torch.nn.LSTM`, which has no peepholes.

    With `[g, i, f, o] = x W + h' R + b`, its state is `c = sigmoid(f) * c' + sigmoid(i) * tanh(g)`, and its output
    `h = sigmoid(o) * tanh(c)`.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        num_layers: How many to stack. Those before the last are called `NAME_1`, `NAME_2` and so on.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size = whole("lstm: size", size)

    def cell(way: Direction, sequence: Node) -> Node:
        def step(x: Node, output: Node, state: Node) -> list[Node]:
            output = way.builder.add(ops.Lstm(), way.gate("gates", x, output, 4 * size), state)
            return [output, way.builder.add(ops.CellState(), output)]

        return way.scan([sequence], [size, size], step)[0]

    return _stack("lstm", cell, input, size, num_layers, reverse, bidirectional, levels, name, layer_attr)


def gru(
    input: Layer,
    size: int,
    *,
    num_layers: int = 1,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A GRU with the equations of `torch.nn.GRU`, in which the reset gate follows the recurrent product.

    The gates r and z are each `sigmoid(x W + h' R + b)`. With `n = tanh(x W + b + r * (h' R + c))`, the output is
    `h = (1 - z) * n + z * h'`.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        num_layers: How many to stack. Those before the last are called `NAME_1`, `NAME_2` and so on.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size = whole("gru: size", size)

    def cell(way: Direction, sequence: Node) -> Node:
        return way.scan([sequence], [size], lambda x, state: [_gru_step(way, x, state)])[0]

    return _stack("gru", cell, input, size, num_layers, reverse, bidirectional, levels, name, layer_attr)


def decay_gru(
    input: Layer,
    size: int,
    gaps: Layer,
    *,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A `gru` whose state fades with the time between steps, as in GRU-D: `h = gru(x, exp(-relu(gap W + b)) * h')`.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        gaps: For each row, the time since the row before, in one column or several. It learns best where a usual gap
            is near 1, as from `Data.gaps`. A negative gap in the data is refused.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size = whole("decay_gru: size", size)

    def cell(way: Direction, sequence: Node, elapsed: Node) -> Node:
        def step(x: Node, gap: Node, state: Node, later_gap: Node) -> list[Node]:
            rate = way.linear("decay", later_gap if way.reverse else gap, size, ZEROS, _SLOW_DECAY)
            kept = way.apply("exp", way.affine(way.apply("relu", rate), -1.0))
            return [_gru_step(way, x, way.times(kept, state)), gap]

        return way.scan([sequence, _checked_gaps(way.builder, elapsed, sequence)], [size, elapsed.width], step)[0]

    return add_recurrent("decay_gru", cell, [input, gaps], size, reverse, bidirectional, levels, name, layer_attr)


def min_gru(
    input: Layer,
    size: int,
    *,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The minGRU, whose gate and candidate depend on the input alone, so that no product is left in its loop.

    With `z = sigmoid(x W)`, it is `h = (1 - z) * h' + z * g(x U)`, where `g(a)` is `a + 0.5` from 0 up, and
    `sigmoid(a)` below.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size = whole("min_gru: size", size)

    def cell(way: Direction, sequence: Node) -> Node:
        def step(x: Node, state: Node) -> list[Node]:
            raw = way.linear("candidate", x, size)
            update = way.apply("sigmoid", way.linear("update", x, size))
            above = way.apply("relu", raw)
            candidate = way.add(above, way.apply("sigmoid", way.add(raw, way.affine(above, -1.0))))
            return [way.blend(state, candidate, update)]

        return way.scan([sequence], [size], step)[0]

    return add_recurrent("min_gru", cell, [input], size, reverse, bidirectional, levels, name, layer_attr)


def lru(
    input: Layer,
    size: int,
    *,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The linear recurrent unit, whose state is `size` complex numbers that each fade and turn at their own rate.

    With `lambda = exp(-exp(nu) + j exp(theta))`, it is `h = lambda * h' + gamma * (x B)` and `y = Re(h C) + x D`.
    `gamma` is `sqrt(1 - |lambda|**2)`, times a gain that starts at 1. The layer is linear in its input, so follow it
    with one that is not.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size = whole("lru: size", size)

    def cell(way: Direction, sequence: Node) -> Node:
        rate = way.apply("exp", way.row("log_rate", size, _LOG_RATES))
        phase = way.apply("exp", way.row("log_phase", size, _LOG_PHASES))
        radius = way.apply("exp", way.affine(rate, -1.0))
        cosine = way.times(radius, way.apply("sin", way.affine(phase, 1.0, math.pi / 2)))
        sine = way.times(radius, way.apply("sin", phase))
        minus_sine = way.affine(sine, -1.0)
        # 1 - radius**2, in a form that does not cancel where the radius is near 1
        lost = way.times(way.apply("tanh", rate), way.affine(way.apply("square", radius), 1.0, 1.0))
        gamma = way.times(way.apply("sqrt", lost), way.apply("exp", way.row("log_gain", size, ZEROS)))

        def step(x: Node, real: Node, imaginary: Node) -> list[Node]:
            driven = [way.times(way.linear(f"input_{part}", x, size), gamma) for part in ("real", "imaginary")]
            real, imaginary = (
                way.add(driven[0], way.times(real, cosine), way.times(imaginary, minus_sine)),
                way.add(driven[1], way.times(real, sine), way.times(imaginary, cosine)),
            )
            terms = {"output_real": real, "output_imaginary": imaginary, "skip": x}
            return [real, imaginary, way.add(*(way.linear(role, term, size) for role, term in terms.items()))]

        return way.scan([sequence], [size, size], step)[2]

    return add_recurrent("lru", cell, [input], size, reverse, bidirectional, levels, name, layer_attr)


def slstm(
    input: Layer,
    size: int,
    *,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The sLSTM of xLSTM: an LSTM with an exponential input gate, whose state is divided by the sum of those gates.

    With i, f, z and o each `x W + h' R + b`, it is `c = sigmoid(f) * c' + exp(i) * tanh(z)`,
    `n = sigmoid(f) * n' + exp(i)` and `h = sigmoid(o) * c / n`. A bias of i would cancel, so there is none.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size = whole("slstm: size", size)

    def cell(way: Direction, sequence: Node) -> Node:
        # The states are c / n and -log(n), neither of which can overflow.
        def step(x: Node, output: Node, mean: Node, minus_log_total: Node) -> list[Node]:
            log_weight = way.gate("input", x, output, size, None)
            forget = way.gate("forget", x, output, size, _LONG_MEMORY)
            log_odds = way.add(log_weight, way.apply("softplus", way.affine(forget, -1.0)), minus_log_total)
            log_total = way.add(log_weight, way.apply("softplus", way.affine(log_odds, -1.0)))
            candidate = way.apply("tanh", way.gate("candidate", x, output, size))
            mean = way.blend(mean, candidate, way.apply("sigmoid", log_odds))
            output_gate = way.apply("sigmoid", way.gate("output", x, output, size))
            return [way.times(output_gate, mean), mean, way.affine(log_total, -1.0)]

        minus_log_zero = way.builder.add(ops.Constant((_ENORMOUS,)), way.builder.add(ops.ConstantId(0, 1)))
        return way.scan([sequence], [size, size, way.builder.add(ops.Repeat(size), minus_log_zero)], step)[0]

    return add_recurrent("slstm", cell, [input], size, reverse, bidirectional, levels, name, layer_attr)


def _gru_step(way: Direction, x: Node, state: Node) -> Node:
    """The new state of a `gru`."""
    size = state.width
    reset, update = (way.apply("sigmoid", way.gate(role, x, state, size)) for role in ("reset", "update"))
    recurrent = way.times(reset, way.linear("candidate_state", state, size, ZEROS))
    candidate = way.apply("tanh", way.add(way.linear("candidate", x, size, ZEROS), recurrent))
    return way.blend(candidate, state, update)


def _checked_gaps(builder: Builder, gaps: Node, sequence: Node) -> Node:
    """The gaps, which must not be negative, and must be nested as `sequence` is."""
    depth = sequence.type.depth
    if gaps.type.depth != depth:
        raise ConfigError(f"the gaps must have depth {depth}, like its input, but are {gaps.type}")
    gaps = builder.add(ops.Gaps(), gaps)
    if depth == 1:
        return gaps
    # A scan over all tokens compares only their totals. A product compares the lengths at every level.
    return builder.add(ops.Multiply(), gaps, builder.add(ops.Constant((1.0,) * gaps.width), sequence))


def _stack(
    kind: str,
    cell: Cell,
    layer: Layer,
    size: int,
    num_layers: int,
    reverse: bool,
    bidirectional: bool,
    levels: int | None,
    name: str | None,
    layer_attr: ExtraAttr | None,
) -> Layer:
    """`add_recurrent` for each of `num_layers`, of which the last has the name."""
    name = current().name(name, kind)
    lower = [f"{name}_{number}" for number in range(1, whole(f"{kind}: num_layers", num_layers))]
    for each in [*lower, name]:
        layer = add_recurrent(kind, cell, [layer], size, reverse, bidirectional, levels, each, layer_attr)
    return layer
