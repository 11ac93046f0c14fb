"""The `hoist` and `fission` passes, which decide which nodes run frame by frame, and in which loops.

A node's rows lie frame after frame in one matrix, so to take it out of a loop is only to run it once on all of them.
Only a node on a cycle through a group's memory has to stay in that group's loop.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby

from rgm.frames.groups import Group
from rgm.graph.nodes import Graph, Loop, Node, reachable
from rgm.ops import Add
from rgm.passes.rewrite import HasOneUse, common_loops, rebuild, rewrite, sibling

Members = Callable[[Graph, Group], list[set[Node]]]


def hoist(graph: Graph) -> Graph:
    """Loop-invariant code motion: run before a loop what no memory feeds, and after it what feeds no memory.

    Args:
        graph: A flat graph. Its sums are split, so that the terms that are ready early are added early.
    """
    return _assign(rewrite(_assign(graph, _recurrences), _split_sum), _one_loop)


def fission(graph: Graph) -> Graph:
    """Loop fission: give each recurrence a loop of its own, within only the outer loops that it shares a cycle with.

    So an inner group that ignores the outer memory runs on all subsequences as one sorted batch, and the layers of a
    stack run one after another, with one large product between them. What feeds such a loop moves out with it.

    Args:
        graph: A flat graph.
    """
    return _assign(graph, _recurrences)


class _Body:
    """The nodes in a group at any depth, with the edges among them. Outer memories do not change while it runs."""

    def __init__(self, graph: Graph, group: Group) -> None:
        nodes = [node for node in graph.nodes if not node.is_weights and group.encloses(node.space.scope)]
        self._before: dict[Node, list[Node]] = {node: [] for node in nodes}
        self._after: dict[Node, list[Node]] = {node: [] for node in nodes}
        for node in nodes:
            for source in filter(self._before.__contains__, graph.sources(node)):
                self._before[node].append(source)
                self._after[source].append(node)
        cyclic = (node for node in nodes if node in graph.memories)
        self.cyclic_memories = [
            node for node in cyclic if node in reachable(self._after[node], self._after.__getitem__)
        ]

    def between(self, nodes: Iterable[Node]) -> set[Node]:
        """Whatever lies on a path from one of these to one of these."""
        return set(reachable(nodes, self._after.__getitem__)) & set(reachable(nodes, self._before.__getitem__))


def _one_loop(graph: Graph, group: Group) -> list[set[Node]]:
    """The members of a single loop that holds all recurrences in a group."""
    body = _Body(graph, group)
    return [body.between(body.cyclic_memories)]


def _recurrences(graph: Graph, group: Group) -> list[set[Node]]:
    """The members of each of a group's recurrences: the strongly connected components of its memories."""
    body = _Body(graph, group)
    cycles: list[set[Node]] = []
    for memory in body.cyclic_memories:
        if memory.space.scope is group and not any(memory in cycle for cycle in cycles):
            cycles.append(body.between([memory]))
    return cycles


def _assign(graph: Graph, members: Members) -> Graph:
    """Put each node into the loops that `members` gives for the groups around it."""
    values = [node for node in graph.nodes if not node.is_weights]
    groups = dict.fromkeys(group for node in values for group in node.space.scope.chain)
    loops: dict[Node, list[Loop]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: len(group.chain)):
        for number, loop in enumerate(members(graph, group)):
            for node in loop:
                loops[node].append(Loop(group, number))
    return rebuild(graph, lambda original, node: replace(node, loops=tuple(loops[original])))


def _split_sum(node: Node, one_use: HasOneUse) -> Node:
    """Add first the terms that are ready before the loop, so that their sum is too."""
    if not isinstance(node.op, Add):
        return node
    values = [term for term in node.inputs if not term.is_weights]
    earliest = min(len(common_loops(term.loops, node.loops)) for term in values)

    def depth(term: Node) -> int:
        return max(earliest, len(common_loops(term.loops, node.loops)))

    total: list[Node] = []
    for _, terms in groupby(sorted(node.inputs, key=depth), depth):
        total += terms
        total = [sibling(node, Add(), *total)] if len(total) > 1 else total
    return total[0]
