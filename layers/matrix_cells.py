"""Recurrent layers with a matrix for a state, Mamba-2 and the gated delta network, and their causal convolution.

In the formulas `*` is element-wise, a prime marks the step before, and states start as zeros.
"""

import math

from rgm import ops
from rgm.graph.nodes import Node
from rgm.kernels.blocks import MAX_HEAD_SIZE
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.arguments import activation, size_of, whole
from rgm.layers.base.attributes import ONES, ZEROS, ExtraAttr, ParamAttr
from rgm.layers.base.directions import Direction, add_recurrent, head_count
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import require
from rgm.layers.base.scans import carried

__all__ = ["causal_conv", "gated_delta", "mamba2"]

_LOG_RATES = ParamAttr(initial_min=0.0, initial_max=math.log(16))
_STEP_BIASES = ParamAttr(initial_min=math.log(0.001), initial_max=math.log(0.1))  # there, softplus is nearly exp


def mamba2(
    input: Layer,
    size: int,
    *,
    heads: int | None = None,
    state_size: int = 64,
    expand: int = 2,
    window: int = 4,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A Mamba-2 mixer, with one group of B and C for all heads.

    v, B and C are each `silu(causal_conv(x W))`, and each head has a step `d = softplus(x w + b)` and a rate `a`. Its
    state is `H = exp(-a d) H' + d outer(B, v)`, from which it gives `y = C H + skip * v`. The output is
    `rms_norm(y * silu(x W)) W`.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        heads: The number of heads, among which `expand * size` must divide. By default each is about 64 wide.
        state_size: The width of B and C, up to 256.
        expand: The width of v, as a multiple of `size`.
        window: The rows that the convolutions see.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "mamba2"
    size, window = whole(f"{kind}: size", size), whole(f"{kind}: window", window, 2)
    width, state_size = whole(f"{kind}: expand", expand) * size, whole(f"{kind}: state_size", state_size)
    count = head_count(kind, heads, width, "expand * size")
    require(state_size <= MAX_HEAD_SIZE, f"{kind}: state_size is limited to {MAX_HEAD_SIZE}, but is {state_size}")

    def cell(way: Direction, sequence: Node) -> Node:
        def step(x: Node) -> Node:
            queries, keys = (_features(way, role, x, state_size, window, ZEROS) for role in ("queries", "keys"))
            values = _features(way, "values", x, width, window, ZEROS)
            steps, log_decays = _decays(way, x, count)
            scan = ops.MatrixScan(way.reverse, state_size, delta=False)
            read = carried(way.builder, scan, state_size * width, queries, keys, values, log_decays, steps)
            skip = way.builder.add(ops.Repeat(width // count, each=True), way.row("skip", count, ONES))
            gated = way.times(way.add(read, way.times(values, skip)), way.apply("silu", way.linear("gate", x, width)))
            normal = way.builder.add(ops.Standardise(1e-5, centred=False), gated)
            return way.linear("output", way.times(normal, way.weights("gain", 1, width, ONES)), size)

        return way.scan_chunks(sequence, step)

    return add_recurrent(kind, cell, [input], size, reverse, bidirectional, levels, name, layer_attr)


def gated_delta(
    input: Layer,
    size: int,
    *,
    heads: int | None = None,
    window: int = 4,
    reverse: bool = False,
    bidirectional: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A gated delta network, whose state is a memory of values by key, in which a new value replaces its key's old one.

    q, k and v are each `silu(causal_conv(x W))`, with each head's q and k scaled to length 1. A head has a decay
    `g = exp(-a softplus(x w + b))` and a rate `r = sigmoid(x w)`. With `P = g S'`, its state is
    `S = P + r outer(k, v - k P)`, and it gives `y = rms_norm(q S / sqrt(head size))`. The output is
    `(y * silu(x W)) W`.

    Args:
        input: A sequence of any size.
        size: The width of the output, in each direction.
        heads: The number of heads, among which `size` must divide. By default each is about 64 wide.
        window: The rows that the convolutions see.
        reverse: Whether to run from the last row to the first.
        bidirectional: Whether to run both ways, and put the two outputs side by side.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "gated_delta"
    size, window = whole(f"{kind}: size", size), whole(f"{kind}: window", window, 2)
    count = head_count(kind, heads, size)
    width = size // count

    def cell(way: Direction, sequence: Node) -> Node:
        def by_head(x: Node, epsilon: float) -> Node:
            return way.builder.add(ops.Standardise(epsilon, centred=False, groups=count), x)

        def step(x: Node) -> Node:
            queries, keys, values = (_features(way, role, x, size, window) for role in ("queries", "keys", "values"))
            # A root mean square of 1 is a length of sqrt(width).
            queries = way.affine(by_head(queries, 1e-6 / width), 1 / width)
            keys = way.affine(by_head(keys, 1e-6 / width), width**-0.5)
            rates = way.apply("sigmoid", way.linear("rate", x, count))
            _, log_decays = _decays(way, x, count)
            scan = ops.MatrixScan(way.reverse, width, delta=True)
            read = carried(way.builder, scan, width * size, queries, keys, values, log_decays, rates)
            normal = way.times(by_head(read, 1e-6), way.builder.add(ops.Repeat(count), way.row("gain", width, ONES)))
            return way.linear("output", way.times(normal, way.apply("silu", way.linear("gate", x, size))), size)

        return way.scan_chunks(sequence, step)

    return add_recurrent(kind, cell, [input], size, reverse, bidirectional, levels, name, layer_attr)


def causal_conv(
    input: Layer,
    window: int = 4,
    *,
    act: BaseActivation | None = None,
    reverse: bool = False,
    levels: int | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A depthwise causal convolution: each column is a weighted sum of its last `window` values, plus a bias.

    Before a sequence starts there are zeros. Unlike `context_projection`, it can stream and be cut into windows.

    Args:
        input: A sequence of any size, which the output has too.
        window: The rows that it sees, the step's own included.
        act: The activation. By default there is none.
        reverse: Whether to run from the last row to the first.
        levels: How many of the innermost levels make up one sequence. By default all of a sample's.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "causal_conv"
    window, function = whole(f"{kind}: window", window, 2), activation(kind, act, LinearActivation)

    def cell(way: Direction, sequence: Node) -> Node:
        return function.apply(way.builder, way.scan_chunks(sequence, lambda x: way.convolved("conv", x, window, ZEROS)))

    return add_recurrent(kind, cell, [input], size_of(kind, input), reverse, False, levels, name, layer_attr)


def _features(way: Direction, role: str, x: Node, width: int, window: int, bias: ParamAttr | None = None) -> Node:
    """`silu(causal_conv(x W))`."""
    return way.apply("silu", way.convolved(role, way.linear(role, x, width), window, bias))


def _decays(way: Direction, x: Node, heads: int) -> tuple[Node, Node]:
    """Each head's step in time, and the logarithm of its state's decay over that step."""
    steps = way.apply("softplus", way.linear("step", x, heads, _STEP_BIASES))
    return steps, way.times(steps, way.affine(way.apply("exp", way.row("log_rate", heads, _LOG_RATES)), -1.0))
