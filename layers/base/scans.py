"""Scans: recurrences that a layer builds for itself, out of nodes."""

from collections.abc import Callable, Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.frames.groups import Group
from rgm.graph.nodes import Node
from rgm.layers.base.parts import flattened
from rgm.ops.base import expect_value
from rgm.ops.chunks import CHUNK, ChunkOp

Body = Callable[..., Sequence[Node]]  # (a node for each input) -> the results


def each_sequence(builder: Builder, sequences: Sequence[Node], levels: int | None, body: Body) -> list[Node]:
    """Run `body` on each sequence of the innermost `levels`, by default each sample's, as if it had depth 1.

    Its results have a row for each row of that sequence, and come back nested as the first input is.
    """
    first = sequences[0]
    expect_value(first.type, levels or 1)
    if first.type.depth > (levels or first.type.depth):
        return _stepping(builder, sequences, False, lambda *items: each_sequence(builder, items, levels, body))
    results = body(*(flattened(builder, each) for each in sequences))
    if first.type.depth == results[0].type.depth == 1:
        return list(results)
    return [builder.add(ops.Regroup(), flattened(builder, each), first) for each in results]


def scan(
    builder: Builder,
    sequences: Sequence[Node],
    starts: Sequence[int | Node],
    step: Body,
    levels: int | None = None,
    reverse: bool = False,
) -> list[Node]:
    """Run `step` over the rows of some sequences, and give each of its results as a sequence that is nested alike.

    `step` takes a row of each sequence and then each state. It gives the new states, and then any other results. The
    states start afresh in each sequence of the innermost `levels`: as the nodes in `starts`, or as zeros of the sizes.
    """

    def with_states(*rows: Node) -> Sequence[Node]:
        memories = [_memory(builder, rows[0], start) for start in starts]
        results = step(*rows, *memories)
        for memory, state in zip(memories, results, strict=False):
            builder.remember(memory, state)
        return results

    return each_sequence(builder, sequences, levels, lambda *tokens: _stepping(builder, tokens, reverse, with_states))


def scan_chunks(
    builder: Builder, sequence: Node, step: Callable[[Node], Node], levels: int | None, reverse: bool
) -> Node:
    """As `scan`, but `step` takes and gives a chunk of rows at a time, and has its states through `carried`."""

    def in_chunks(tokens: Node) -> list[Node]:
        return _stepping(builder, [builder.add(ops.Chunk(CHUNK), tokens)], reverse, lambda chunk: [step(chunk)])

    return each_sequence(builder, [sequence], levels, in_chunks)[0]


def carried(builder: Builder, op: ChunkOp, state_size: int, *inputs: Node) -> Node:
    """Add an op to a step of `scan_chunks`, with a state that starts as zeros and goes on from chunk to chunk."""
    memory = _memory(builder, inputs[0], state_size)
    output = builder.add(op, memory, *inputs)
    builder.remember(memory, builder.add(ops.StateAfter(state_size), output))
    return output


def _stepping(builder: Builder, sequences: Sequence[Node], reverse: bool, step: Body) -> list[Node]:
    """A group that steps over the outermost level of some sequences."""
    group = Group(builder.layer.partition("@")[0], sequences[0].type.scope, reverse)
    steps = builder.add(ops.Steps(group), sequences[0])
    results = step(*(builder.add(ops.Enter(), steps, each) for each in sequences))
    return [builder.add(ops.Exit(), steps, each) for each in results]


def _memory(builder: Builder, member: Node, start: int | Node) -> Node:
    """A memory in the group of the node `member`."""
    group = member.type.scope
    if isinstance(start, int):
        return builder.add(ops.Memory("dense", start), builder.steps(group))
    assert group.parent is not None
    return builder.add(ops.Memory("dense", start.width), builder.steps(group), builder.bring(start, group.parent))
