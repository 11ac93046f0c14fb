"""Layers that remove levels from a sequence, add levels, or join sequences."""

from __future__ import annotations

from collections.abc import Callable

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.attributes import BiasAttr, ExtraAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import require
from rgm.layers.base.parts import activation, add_layer, bias_of, size_of, summed, whole, written_out
from rgm.layers.poolings import BasePoolingType, MaxPooling
from rgm.ops.base import expect_value

__all__ = [
    "AggregateLevel",
    "ExpandLevel",
    "expand_layer",
    "first_seq",
    "last_seq",
    "pooling_layer",
    "seq_concat_layer",
]


class AggregateLevel:
    EACH_TIMESTEP = "non-seq"  # remove all levels
    EACH_SEQUENCE = "seq"  # remove the innermost


class ExpandLevel:
    FROM_TIMESTEP = AggregateLevel.EACH_TIMESTEP
    FROM_SEQUENCE = AggregateLevel.EACH_SEQUENCE


def pooling_layer(
    input: Layer,
    pooling_type: BasePoolingType | None = None,
    name: str | None = None,
    bias_attr: BiasAttr = None,
    agg_level: str = AggregateLevel.EACH_TIMESTEP,
    layer_attr: ExtraAttr | None = None,
    *,
    levels: int | None = None,
) -> Layer:
    """One row for the innermost `levels`, by default all of them. Nothing pools to zeros."""
    kind, pooling = "pooling_layer", pooling_type or MaxPooling()
    require(
        isinstance(pooling, BasePoolingType),
        f"{kind} needs a pooling_type such as AvgPooling(), with the brackets, but was given {pooling!r}",
    )
    count_levels, bias = _levels(kind, agg_level, levels), bias_of(kind, bias_attr, default=False)

    def build(builder: Builder, sequence: Node) -> Node:
        return summed(builder, [pooling.apply(builder, sequence, count_levels(sequence))], bias)

    return add_layer("seq_pooling", name, [input], size_of(kind, input), build, layer_attr=layer_attr)


def last_seq(
    input: Layer,
    name: str | None = None,
    agg_level: str = AggregateLevel.EACH_TIMESTEP,
    layer_attr: ExtraAttr | None = None,
    *,
    levels: int | None = None,
) -> Layer:
    """The last row of the innermost `levels`. That of an empty group is its boot value, and otherwise zeros."""
    return _edge("last_seq", input, name, _levels("last_seq", agg_level, levels), layer_attr)


def first_seq(
    input: Layer,
    name: str | None = None,
    agg_level: str = AggregateLevel.EACH_TIMESTEP,
    layer_attr: ExtraAttr | None = None,
    *,
    levels: int | None = None,
) -> Layer:
    """The first row of the innermost `levels`: the final state of a reversed group."""
    return _edge("first_seq", input, name, _levels("first_seq", agg_level, levels), layer_attr)


def expand_layer(
    input: Layer,
    expand_as: Layer,
    name: str | None = None,
    bias_attr: BiasAttr = False,
    expand_level: str = ExpandLevel.FROM_TIMESTEP,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """Repeat each row through the deeper levels of `expand_as`."""
    kind = "expand_layer"
    require(
        expand_level in (ExpandLevel.FROM_TIMESTEP, ExpandLevel.FROM_SEQUENCE),
        f"{kind}: expand_level must be ExpandLevel.FROM_TIMESTEP or FROM_SEQUENCE, not {expand_level!r}",
    )
    # The original's checkpoints have no bias for `True`.
    bias = None if bias_attr is True else bias_of(kind, bias_attr, default=False)

    def build(builder: Builder, x: Node, like: Node) -> Node:
        if expand_level == ExpandLevel.FROM_SEQUENCE:
            expect_value(x.type, 1, "with FROM_SEQUENCE, its input")
        return summed(builder, [builder.add(ops.Expand(), written_out(builder, x), like)], bias)

    size = size_of(kind, input)
    return add_layer(kind, name, [input, expand_as], size, build, layer_attr=layer_attr, keeps_sparse=True)


def seq_concat_layer(
    a: Layer,
    b: Layer,
    act: BaseActivation | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
    bias_attr: BiasAttr = None,
) -> Layer:
    """For each sample, the items of `a` and then those of `b`."""
    kind = "seq_concat_layer"
    bias, act = bias_of(kind, bias_attr, default=False), activation(kind, act, LinearActivation)

    def build(builder: Builder, a: Node, b: Node) -> Node:
        return summed(builder, [builder.add(ops.Join(), a, b)], bias)

    return add_layer(kind, name, [a, b], size_of(kind, a, b), build, act=act, layer_attr=layer_attr)


def _levels(kind: str, agg_level: str, levels: int | None) -> Callable[[Node], int]:
    """How many levels to remove from a sequence."""
    each_sequence = agg_level == AggregateLevel.EACH_SEQUENCE
    require(
        each_sequence or agg_level == AggregateLevel.EACH_TIMESTEP,
        f"{kind}: agg_level must be AggregateLevel.EACH_TIMESTEP or EACH_SEQUENCE, not {agg_level!r}",
    )
    require(levels is None or not each_sequence, f"{kind} takes agg_level or levels, but not both")
    given = None if levels is None else whole(f"{kind}: levels", levels)

    def count(sequence: Node) -> int:
        expect_value(sequence.type, given or 1)
        if each_sequence and sequence.type.depth < 2:
            raise ConfigError("EACH_SEQUENCE needs a nested sequence, but its input is flat")
        return 1 if each_sequence else given or sequence.type.depth

    return count


def _edge(
    kind: str, input: Layer, name: str | None, count_levels: Callable[[Node], int], layer_attr: ExtraAttr | None
) -> Layer:
    def build(builder: Builder, sequence: Node) -> Node:
        edge = ops.FirstOrLast(kind == "last_seq", count_levels(sequence))
        return _taken(builder, edge, sequence, _before_any_step(builder, edge, sequence))

    return add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)


def _taken(builder: Builder, edge: ops.FirstOrLast, sequence: Node, fallback: Node | None) -> Node:
    return builder.add(edge, sequence, *([fallback] if fallback else []))


def _before_any_step(builder: Builder, edge: ops.FirstOrLast, sequence: Node) -> Node | None:
    """What stands for the edge of an empty sequence: the boot value, if it holds the states of a group."""
    if not isinstance(sequence.op, ops.Exit | ops.Enter | ops.Static):
        return None
    steps, value = sequence.inputs
    if not isinstance(sequence.op, ops.Exit) or value.type.depth >= edge.levels:
        # The levels to remove lie on the other side of this border, so the answer crosses it the same way.
        beyond = _before_any_step(builder, edge, value)
        return beyond and builder.add(sequence.op, steps, beyond)
    booted = [memory.inputs[1] for memory in builder.memories_of(value) if memory.inputs[1:]]
    boot = booted[0] if booted and edge.last != steps.type.scope.reverse else None
    if edge.levels == 1:
        return boot
    inner = ops.FirstOrLast(edge.last, edge.levels - 1)
    start = _before_any_step(builder, inner, value)
    if start is None:
        return boot and builder.add(inner, boot)
    # If all inner sequences are empty, the last one's boot value counts. If there are none, what that starts as.
    return _taken(builder, ops.FirstOrLast(edge.last, 1), builder.add(ops.Exit(), steps, start), _from_outside(start))


def _from_outside(start: Node) -> Node | None:
    """The value from around its group that a boot value passes on while all sequences are empty."""
    if not isinstance(start.op, ops.FirstOrLast | ops.Memory | ops.Static) or not start.inputs[1:]:
        return None
    return _from_outside(start.inputs[1]) if isinstance(start.op, ops.FirstOrLast) else start.inputs[1]
