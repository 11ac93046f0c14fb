"""Layers that remove levels from a sequence, add levels, or join sequences."""

from collections.abc import Callable

from rgm import ops
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.graph.nodes import Node
from rgm.layers.base.activations import BaseActivation, LinearActivation
from rgm.layers.base.arguments import activation, bias_of, size_of, whole
from rgm.layers.base.attributes import BiasAttr, ExtraAttr
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import require
from rgm.layers.base.parts import add_layer, summed, to_dense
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
    """The values of `agg_level`, which says how many levels of nesting a layer removes.

    Attributes:
        EACH_TIMESTEP: All levels, which leaves one row for each sample.
        EACH_SEQUENCE: The innermost level of a nested sequence, which leaves one row for each subsequence.
    """

    EACH_TIMESTEP = "non-seq"
    EACH_SEQUENCE = "seq"


class ExpandLevel:
    """The values of `expand_layer`'s `expand_level`. The depths of its inputs decide what is repeated.

    Attributes:
        FROM_TIMESTEP: The input may have any depth.
        FROM_SEQUENCE: The input must be a sequence.
    """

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
    """Sequence pooling: one row from all rows of each sequence. An empty sequence gives zeros, plus any bias.

    Args:
        input: A sequence, nested to any depth. The output has its size.
        pooling_type: `MaxPooling()`, which is the default, `AvgPooling()`, `SumPooling()`, `SquareRootNPooling()` or
            `AttentionPooling()`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is none.
        agg_level: `AggregateLevel.EACH_SEQUENCE` is `levels=1`, but refuses input that is not nested.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        levels: How many of the innermost levels to remove. By default all. It cannot be given with `EACH_SEQUENCE`.
    """
    kind, pooling = "pooling_layer", pooling_type or MaxPooling()
    require(
        isinstance(pooling, BasePoolingType),
        f"{kind} needs a pooling_type such as AvgPooling(), with the brackets, but was given {pooling!r}",
    )
    count_levels, bias = _level_counter(kind, agg_level, levels), bias_of(kind, bias_attr, default=False)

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
    """The last row of each sequence, such as the final state of a group that runs forwards.

    An empty sequence gives zeros, or if the row is such a final state, the boot value of its memory.

    Args:
        input: A sequence, nested to any depth. The output has its size.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        agg_level: `AggregateLevel.EACH_SEQUENCE` is `levels=1`, but refuses input that is not nested.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        levels: How many of the innermost levels to remove. By default all. It cannot be given with `EACH_SEQUENCE`.
    """
    return _first_or_last("last_seq", input, name, agg_level, levels, layer_attr)


def first_seq(
    input: Layer,
    name: str | None = None,
    agg_level: str = AggregateLevel.EACH_TIMESTEP,
    layer_attr: ExtraAttr | None = None,
    *,
    levels: int | None = None,
) -> Layer:
    """The first row of each sequence, such as the final state of a group that runs in reverse.

    An empty sequence gives zeros, or if the row is such a final state, the boot value of its memory.

    Args:
        input: A sequence, nested to any depth. The output has its size.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        agg_level: `AggregateLevel.EACH_SEQUENCE` is `levels=1`, but refuses input that is not nested.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        levels: How many of the innermost levels to remove. By default all. It cannot be given with `EACH_SEQUENCE`.
    """
    return _first_or_last("first_seq", input, name, agg_level, levels, layer_attr)


def expand_layer(
    input: Layer,
    expand_as: Layer,
    name: str | None = None,
    bias_attr: BiasAttr = False,
    expand_level: str = ExpandLevel.FROM_TIMESTEP,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """Broadcasting along sequences: each row of `input`, repeated through the deeper levels of `expand_as`.

    Args:
        input: The rows to repeat. The output has their size.
        expand_as: A layer that is nested more deeply, with equal lengths at the levels that both have. The output is
            nested as it is. Its values are not read.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        bias_attr: A `ParamAttr` for a bias. Otherwise there is none, even with True.
        expand_level: With `ExpandLevel.FROM_SEQUENCE`, an input that is not a sequence is refused. The result is the
            same with either value.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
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
        return summed(builder, [builder.add(ops.Expand(), to_dense(builder, x), like)], bias)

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
    """Concatenation in time: for each sample, the items of `a` and then those of `b`.

    Args:
        a, b: Sequences of one size and one depth. Nested ones are joined at their outermost level.
        act: The activation. By default there is none.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is none.
    """
    kind = "seq_concat_layer"
    bias, act = bias_of(kind, bias_attr, default=False), activation(kind, act, LinearActivation)

    def build(builder: Builder, a: Node, b: Node) -> Node:
        return summed(builder, [builder.add(ops.Join(), a, b)], bias)

    return add_layer(kind, name, [a, b], size_of(kind, a, b), build, act=act, layer_attr=layer_attr)


def _level_counter(kind: str, agg_level: str, levels: int | None) -> Callable[[Node], int]:
    """Check the arguments, and return the function that says how many levels to remove from a sequence."""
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


def _first_or_last(
    kind: str, input: Layer, name: str | None, agg_level: str, levels: int | None, layer_attr: ExtraAttr | None
) -> Layer:
    count_levels = _level_counter(kind, agg_level, levels)

    def build(builder: Builder, sequence: Node) -> Node:
        pick = ops.FirstOrLast(kind == "last_seq", count_levels(sequence))
        return builder.add(pick, sequence, *_fallback(builder, pick, sequence))

    return add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)


def _fallback(builder: Builder, pick: ops.FirstOrLast, sequence: Node) -> list[Node]:
    """The optional input of `pick` for an empty sequence: the boot value, if the sequence holds a group's states."""
    op = sequence.op
    if not (op.crosses_scopes and op.moves_rows) or isinstance(op, ops.Memory):
        return []
    steps, value = sequence.inputs
    if not isinstance(op, ops.Exit) or value.type.depth >= pick.levels:
        # The levels to remove lie on the other side of the group's border, so the fallback crosses it the same way.
        return [builder.add(op, steps, each) for each in _fallback(builder, pick, value)]
    is_final = pick.last != steps.type.scope.reverse
    boots = [boot for memory in builder.memories_of(value) for boot in memory.inputs[1:]]
    first_boot = boots[:1] if is_final else []
    if pick.levels == 1:
        return first_boot
    inner = ops.FirstOrLast(pick.last, pick.levels - 1)
    starts = _fallback(builder, inner, value)
    if not starts:
        return [builder.add(inner, boot) for boot in first_boot]
    # If all inner sequences are empty, the last one's boot value counts. If there are none, its origin does.
    return [builder.add(ops.FirstOrLast(pick.last, 1), builder.add(op, steps, *starts), *_origin(*starts))]


def _origin(start: Node) -> tuple[Node, ...]:
    """The value from around its group, if any, that a boot value passes on while all sequences are empty."""
    if isinstance(start.op, ops.FirstOrLast) and start.inputs[1:]:
        return _origin(start.inputs[1])
    return start.inputs[1:] if start.op.enters_whole else ()
