"""Scans: recurrences that a layer builds for itself, out of nodes."""

from collections.abc import Callable, Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.frames.groups import Group
from rgm.graph.nodes import Node
from rgm.layers.base.parts import flattened, nested_as
from rgm.ops.base import expect_value

Step = Callable[..., Sequence[Node]]  # (a row of each sequence, then each state) -> the new states, and other results


def scan(
    builder: Builder, sequences: Sequence[Node], sizes: Sequence[int], step: Step, levels: int | None = None
) -> list[Node]:
    """Run `step` over the rows of some sequences, and give each of its results as a sequence that is nested alike.

    The states are dense rows of these `sizes`. They start from zeros in each sequence of the innermost `levels`, which
    by default is each sample.
    """
    first = sequences[0]
    expect_value(first.type, levels or 1)
    is_outer = first.type.depth > (levels or first.type.depth)
    stepped = sequences if is_outer else [flattened(builder, each) for each in sequences]
    steps = builder.add(ops.Steps(Group(builder.layer.partition("@")[0], first.type.scope)), stepped[0])
    rows = [builder.add(ops.Enter(), steps, each) for each in stepped]
    if is_outer:
        return [builder.add(ops.Exit(), steps, each) for each in scan(builder, rows, sizes, step, levels)]
    memories = [builder.add(ops.Memory("dense", size), steps) for size in sizes]
    results = step(*rows, *memories)
    for memory, state in zip(memories, results, strict=False):
        builder.remember(memory, state)
    return [nested_as(builder, builder.add(ops.Exit(), steps, each), first) for each in results]
