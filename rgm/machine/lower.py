"""From a flat graph to a program: order the nodes into loops, then let each op write its instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rgm.graph.nodes import Graph, Loop, Node, in_order, reachable
from rgm.machine.code import Code, is_carried
from rgm.machine.instructions import Block
from rgm.machine.layout import Layout
from rgm.machine.link import Program, link
from rgm.machine.planner import Planner
from rgm.ops import Weights
from rgm.ops.taps import Observe
from rgm.passes.unroll import Request


@dataclass
class _Nest:
    loops: tuple[Loop, ...]
    items: list[Node | _Nest]


def lower(graph: Graph, layout: Layout, request: Request, windowed: frozenset[str] = frozenset()) -> Program:
    plan = Planner(graph, windowed)
    for check in graph.checks:
        plan.get(check)
    code = Code(graph, layout, plan, _flowing(graph, request.learns) if request.backward else set(), request.truncate)
    schedule = _schedule(graph, [node for node in graph.nodes if not node.is_weights], ())
    _forward(code, schedule)
    if request.learns:
        layout.emit_reset(code)
    if request.backward:
        _backward(code, schedule)
    return link(code)


def _schedule(graph: Graph, nodes: list[Node], loops: tuple[Loop, ...]) -> _Nest:
    """Order the nodes of one loop, with each loop inside it as a single item."""
    item_of = {node: node.loops[len(loops)] if node.loops[len(loops) :] else node for node in nodes}
    members: dict[Node | Loop, list[Node]] = defaultdict(list)
    # Memories go first, so that they read the frame before while its buffer still holds it.
    for node in sorted(nodes, key=lambda node: not (node.loops == loops and is_carried(graph, node))):
        members[item_of[node]].append(node)

    def before(item: Node | Loop) -> list[Node | Loop]:
        sources = (node.inputs if is_carried(graph, node) else graph.sources(node) for node in members[item])
        return [item_of[source] for each in sources for source in each if source in item_of]

    order = in_order(members, before)
    return _Nest(
        loops, [each if isinstance(each, Node) else _schedule(graph, members[each], (*loops, each)) for each in order]
    )


def _flowing(graph: Graph, learns: bool) -> set[Node]:
    """The nodes that a gradient passes through on its way from a cost to something that learns or is watched."""

    def differentiable(node: Node) -> list[Node]:
        sources = enumerate(graph.sources(node))
        return [
            each for at, each in sources if each.type.kind in ("dense", "weights") and at not in node.op.constant_inputs
        ]

    def is_goal(node: Node) -> bool:
        return isinstance(node.op, Observe) or (
            learns and isinstance(node.op, Weights) and not graph.parameters[node.op.name].is_static
        )

    reached = reachable([node for node in graph.nodes if node.op.starts_backward], differentiable)
    consumers: dict[Node, list[Node]] = defaultdict(list)
    for node in reached:
        for source in differentiable(node):
            consumers[source].append(node)
    return set(reachable(filter(is_goal, reached), consumers.__getitem__))


@contextmanager
def _loop(code: Code, nest: _Nest, *, backward: bool) -> Iterator[None]:
    outer = code.block
    code.bounds(code.plan.frames(nest.loops[-1].group).units)
    code.block = body = Block(nest.loops, outer, backward)
    yield
    code.block = outer
    outer.items += [body, *body.after] if body.items else []


def _forward(code: Code, nest: _Nest) -> None:
    for item in nest.items:
        if isinstance(item, _Nest):
            with _loop(code, item, backward=False):
                _forward(code, item)
        else:
            code.node = item
            if rows := item.op.forward(code, item):
                code.values[item] = rows


def _backward(code: Code, nest: _Nest) -> None:
    for item in nest.items:
        if (
            isinstance(item, Node)
            and code.is_carried(item)
            and code.wants(item)
            and code.wants(code.graph.memories[item])
        ):
            code.node = item
            code.holder.fetch_from_next_step(item)
    for item in reversed(nest.items):
        if isinstance(item, _Nest):
            with _loop(code, item, backward=True):
                _backward(code, item)
        elif code.wants(item):
            code.node = item
            # Only a total, or a cell of which just the state is used, has none of its own.
            item.op.backward(code, item, code.holder.take(item) or code.constant([0.0] * item.width))
