"""What all passes share: making flat nodes, and rebuilding a graph one node at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rgm.frames.spaces import Index, IndexExpr, Space
from rgm.graph.nodes import Graph, Loop, Node, Type
from rgm.ops import Linear, Op
from rgm.ops.gather import Gather

HasOneUse = Callable[[Node], bool]


def flat_node(
    op: Op, inputs: Sequence[Node], kind: Type, layer: str, space: Space, plans: Sequence[IndexExpr[Any]] = ()
) -> Node:
    """Until a pass decides better, a node runs once in each frame of every group around it."""
    return Node(op, tuple(inputs), kind, layer, space, tuple(plans), tuple(map(Loop, space.scope.chain)))


def derived_node(origin: Node, op: Op, *inputs: Node) -> Node:
    """A new node of a model graph, for a rewrite that needs none of the builder's checks.

    Args:
        origin: The node whose layer it belongs to.
        op: Its op, which infers its type.
        inputs: Nodes in one scope.
    """
    return Node(op, inputs, op.infer(*(each.type for each in inputs)), origin.layer)


def sibling(node: Node, op: Op, *inputs: Node) -> Node:
    """Another op on the same rows, in the same loops."""
    return replace(node, op=op, inputs=inputs, plans=())


def rewrite(graph: Graph, rule: Callable[[Node, HasOneUse], Node]) -> Graph:
    """Pass each node, with its inputs already rewritten, to a rule that returns it or what replaces it.

    The rule is told which nodes are one_use, that is, have one consumer: only those can be absorbed for nothing.
    """
    consumers = Counter(source for node in graph.nodes for source in graph.sources(node))
    uses: Counter[Node] = Counter()
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = tuple(new[each] for each in node.inputs)
        new[node] = rule(node if inputs == node.inputs else replace(node, inputs=inputs), lambda each: uses[each] <= 1)
        uses[new[node]] += consumers[node]
    layers = {name: new[node] for name, node in graph.layers.items()}
    memories = {new[memory]: new[source] for memory, source in graph.memories.items() if memory in new}
    return replace(graph, layers=layers, memories=memories)


def single_gather(node: Node) -> tuple[Node, Index] | None:
    """The source and index of a plain gather."""
    if type(node.op) is Gather and len(node.inputs) == 1:
        return node.inputs[0], node.indexes[0]
    return None


def is_product(node: Node) -> bool:
    return isinstance(node.op, Linear) and len(node.inputs) == 2 and node.op.activation == "linear"


def common_loops(first: Sequence[Loop], second: Sequence[Loop]) -> tuple[Loop, ...]:
    depth = 0
    while depth < min(len(first), len(second)) and first[depth] == second[depth]:
        depth += 1
    return tuple(first[:depth])
