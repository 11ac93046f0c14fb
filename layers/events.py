"""Layers for event data: a step's fields as one vector, crossed fields, sets, and the steps that came before."""

from collections.abc import Callable

from rgm import ops
from rgm.builder import Builder
from rgm.errors import suggest
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation, ReluActivation
from rgm.layers.base.arguments import Layers, activation, size_of, usable, weight_attrs, whole
from rgm.layers.base.attributes import ZEROS, ExtraAttr, ParamAttr
from rgm.layers.base.directions import CELL_NAMES, CellName
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current, require
from rgm.layers.base.parts import activate, add_layer, product, summed, weights
from rgm.layers.base.scans import scan
from rgm.layers.cells import decay_gru, gru, lru, lstm, min_gru, slstm
from rgm.layers.elementwise import addto_layer, dropout_layer
from rgm.layers.linear import fc_layer
from rgm.layers.matrix_cells import gated_delta, mamba2
from rgm.layers.networks import simple_gru2
from rgm.layers.normalisation import layer_norm
from rgm.ops.base import expect, expect_value

__all__ = ["cross_layer", "fields_layer", "history_layer", "previous_layer", "residual_rnn", "set_layer"]

_TABLE = ParamAttr(initial_std=0.05)
_NARROW = 16  # the most columns of a dense field whose weights start as a table's do
_CELLS: dict[CellName | None, Callable[..., Layer]] = {  # all but 'decay_gru', which also takes gaps
    None: simple_gru2,
    "lstm": lstm,
    "gru": gru,
    "min_gru": min_gru,
    "lru": lru,
    "slstm": slstm,
    "mamba2": mamba2,
    "gated_delta": gated_delta,
}


def fields_layer(
    input: Layers,
    size: int,
    act: BaseActivation | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """One vector from several fields or layers of any kinds and depths: `act(sum of a term for each + bias)`.

    The term of ids is an embedding, that of a set the sum of its members' embeddings, and that of numbers `x W`. An
    input that is nested less deeply than another, as a customer's age is than the baskets, counts at each inner row.

    Args:
        input: A layer or a list of layers.
        size: The width of the output.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "fields_layer"
    inputs, size = usable(kind, input), whole(f"{kind}: size", size)

    def term(builder: Builder, slot: int, x: Node) -> Node:
        # A narrow input would by default start with weights near 1, and drown the embeddings.
        attr = ParamAttr() if x.type.kind == "dense" and x.width > _NARROW else _TABLE
        matrix = weights(builder, attr, slot, x.width, size)
        return builder.add(ops.Lookup(), x, matrix) if x.type.kind == "ids" else product(builder, x, matrix)

    def build(builder: Builder, *nodes: Node) -> Node:
        terms = [term(builder, slot, x) for slot, x in enumerate(nodes)]
        deepest = max(terms, key=lambda each: each.type.depth)
        depth = deepest.type.depth
        terms = [builder.add(ops.Expand(), each, deepest) if each.type.depth < depth else each for each in terms]
        return summed(builder, terms, ZEROS)

    act = activation(kind, act, LinearActivation)
    return add_layer("fields", name, inputs, size, build, act=act, layer_attr=layer_attr, keeps_sparse=True)


def cross_layer(
    a: Layer,
    b: Layer,
    size: int,
    name: str | None = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """An embedding of two fields together, for a value that means something only beside a category.

    If `b` holds ids, each pair has its own row, as for a skill and whether it was answered rightly. If it holds
    numbers, as for a parameter and its measurement, the result is `T[a] + relu(b) U[a] + relu(-b) V[a]`, so high and
    low values need not be opposites. The cost grows with `b.size`, so `b` should be the smaller.

    Args:
        a: Ids.
        b: Ids, sets or numbers, beside those.
        size: The width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the table starts and learns, as a `ParamAttr`. By default its deviation is 0.05.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "cross_layer"
    size, (attr,) = whole(f"{kind}: size", size), weight_attrs(kind, param_attr or _TABLE)

    def build(builder: Builder, ids: Node, other: Node) -> Node:
        expect(ids.type, "ids", role="a")
        if other.type.kind == "dense":
            sides = (activate(builder, "relu", builder.add(ops.Affine(sign), other)) for sign in (1.0, -1.0))
            factors = builder.add(ops.Concat(), builder.add(ops.Constant((1.0,)), other), *sides)
        else:
            factors = builder.add(ops.Densify(b.size), other)
        rows = builder.add(ops.Lookup(), ids, weights(builder, attr, 0, a.size, factors.width * size))
        weighed = builder.add(ops.Multiply(), rows, builder.add(ops.Repeat(size, each=True), factors))
        return builder.add(ops.Reduce(size), weighed)

    return add_layer("cross", name, [a, b], size, build, layer_attr=layer_attr, keeps_sparse=True)


def set_layer(input: Layer, size: int, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """One row for each innermost sequence, read as a set: the order of its rows changes nothing.

    It is `[sum / sqrt(n), max, log(1 + n)] W + b`, over the n rows. An empty set gives the bias.

    Args:
        input: A sequence, nested to any depth, such as the embedded lines of each order.
        size: The width of the output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size = whole("set_layer: size", size)

    def build(builder: Builder, x: Node) -> Node:
        count = builder.add(ops.Pool("sum", 1), builder.add(ops.Constant((1.0,)), x))
        log_count = activate(builder, "log", builder.add(ops.Affine(1.0, 1.0), count))
        pooled = builder.add(ops.Concat(), *(builder.add(ops.Pool(each, 1), x) for each in ("sqrt", "max")), log_count)
        return summed(builder, [product(builder, pooled, weights(builder, ParamAttr(), 0, pooled.width, size))], ZEROS)

    return add_layer("set", name, [input], size, build, layer_attr=layer_attr)


def previous_layer(input: Layer, name: str | None = None) -> Layer:
    """At each step, the input's row of the step before, or zeros at the first.

    On nested input it runs over all tokens of a sample, and the output is nested alike.

    Args:
        input: A sequence of numbers. Embed ids first.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
    """

    def build(builder: Builder, sequence: Node) -> Node:
        expect_value(sequence.type, 1)
        expect(sequence.type, "dense")
        return scan(builder, [sequence], [sequence.width], lambda x, before: [x, before])[1]

    return add_layer("previous", name, [input], size_of("previous_layer", input), build)


def residual_rnn(
    input: Layer,
    dropout_rate: float = 0.0,
    name: str | None = None,
    *,
    cell: CellName | None = None,
    gaps: Layer | None = None,
) -> Layer:
    """A recurrent layer with a residual path: `layer_norm(x + dropout(rnn(x)))`, where `x = layer_norm(input)`.

    The latest step reaches the output directly, which suits an output that shares the input's table. On nested input it
    runs over all tokens of a sample.

    Args:
        input: A sequence of any size, which the output has too.
        dropout_rate: The dropout of the recurrent layer's output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        cell: The name of the recurrent layer, such as 'lru'. By default it is `simple_gru2`.
        gaps: The time since the step before, which the cell 'decay_gru' needs and no other takes.
    """
    name = current().name(name, "residual_rnn")
    x = layer_norm(input, name=f"{name}_input")
    states = dropout_layer(_recurrent(cell, x, x.size, gaps, f"{name}_rnn"), dropout_rate, f"{name}_rnn_dropout")
    return layer_norm(addto_layer([x, states], name=f"{name}_sum"), name=name)


def history_layer(
    input: Layer,
    outcome: Layer,
    dropout_rate: float = 0.0,
    name: str | None = None,
    *,
    cell: CellName | None = None,
    gaps: Layer | None = None,
) -> Layer:
    """Each step beside the steps before it and their outcomes, from which its own outcome can be predicted.

    With `h` the state of a recurrent layer over the earlier steps' `outcome`, it is `relu([x, h, x * h] W + b)`. No
    step sees its own outcome, or a later one. On nested input it runs over all tokens of a sample.

    Args:
        input: A sequence `x` of what is known before each step's outcome. The output has its size.
        outcome: A sequence beside it of what is known afterwards, such as the label crossed with a field.
        dropout_rate: The dropout of the recurrent layer's input and output.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        cell: The name of the recurrent layer, such as 'lru'. By default it is `simple_gru2`.
        gaps: The time since the step before, which the cell 'decay_gru' needs and no other takes.
    """
    name, size = current().name(name, "history"), size_of("history_layer", input)
    before = dropout_layer(previous_layer(outcome, f"{name}_before"), dropout_rate, f"{name}_before_dropout")
    states = _recurrent(cell, before, size, gaps, f"{name}_rnn")
    past = dropout_layer(states, dropout_rate, f"{name}_rnn_dropout")
    return fc_layer([input, past, input * states], size, ReluActivation(), name)


def _recurrent(cell: CellName | None, input: Layer, size: int, gaps: Layer | None, name: str) -> Layer:
    """The one-way recurrent layer that a `cell` argument names."""
    require(cell is None or cell in CELL_NAMES, f"there is no cell {cell!r}. {suggest(str(cell), CELL_NAMES)}")
    require((cell == "decay_gru") == (gaps is not None), "the cell 'decay_gru' needs gaps, and no other takes them")
    if gaps:
        return decay_gru(input, size, gaps, name=name)
    return _CELLS[cell](input, size, name=name)
