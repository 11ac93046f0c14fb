"""What passes are written with: making nodes, matching common patterns, and rebuilding a graph node by node."""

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
    """A new node of a flat graph. Until a pass decides better, it runs in a loop of every group around it.

    Args:
        op: What it computes.
        inputs: Flat nodes.
        kind: The type of the result.
        layer: The layer that it is part of.
        space: The rows of the result.
        plans: The indexes and offsets that its kernels read.
    """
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
    """A new flat node with the type, layer, rows and loops of another.

    Args:
        node: The other node.
        op: What the new one computes.
        inputs: Its inputs.
    """
    return replace(node, op=op, inputs=inputs, plans=())


def rewrite(graph: Graph, rule: Callable[[Node, HasOneUse], Node]) -> Graph:
    """Rebuild a graph, one node at a time in the order of `Graph.nodes`.

    Args:
        graph: A model graph or a flat one.
        rule: Takes a node whose inputs are already rewritten, and returns it or what replaces it. It also takes a test
            of whether a node has only one consumer, since only such a node can be absorbed at no cost.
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


def rebuild(graph: Graph, rule: Callable[[Node, Node], Node]) -> Graph:
    """`rewrite`, for a pass that has studied the graph beforehand.

    Args:
        graph: A model graph or a flat one.
        rule: Takes a node of `graph`, and the same with its inputs rewritten. It returns that or what replaces it.
    """
    originals = iter(graph.nodes)
    return rewrite(graph, lambda node, _: rule(next(originals), node))


def single_gather(node: Node) -> tuple[Node, Index] | None:
    """The source and index of `node` if it is a gather with one source and no memory, or else None."""
    if type(node.op) is Gather and len(node.inputs) == 1:
        return node.inputs[0], node.indexes[0]
    return None


def is_product(node: Node) -> bool:
    """Whether `node` is a bare matrix product, with no bias or activation."""
    return isinstance(node.op, Linear) and len(node.inputs) == 2 and node.op.activation == "linear"


def common_loops(first: Sequence[Loop], second: Sequence[Loop]) -> tuple[Loop, ...]:
    """The outer loops that two loop nests share.

    Args:
        first: A nest, outermost loop first.
        second: Another.
    """
    depth = 0
    while depth < min(len(first), len(second)) and first[depth] == second[depth]:
        depth += 1
    return tuple(first[:depth])
