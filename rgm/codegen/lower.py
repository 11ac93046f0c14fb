"""From a flat graph to a program: order the nodes into loops, then let each op write its instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rgm.codegen.emitter import Emitter, is_carried
from rgm.codegen.instructions import Block
from rgm.codegen.link import Program, link
from rgm.codegen.planner import Planner
from rgm.graph.nodes import Graph, Loop, Node, in_order, reachable
from rgm.ops import Weights
from rgm.ops.taps import Observe
from rgm.passes.vectorise import Request
from rgm.runtime.layout import Layout


@dataclass
class _Nest:
    loops: tuple[Loop, ...]
    items: list[Node | _Nest]


def lower(graph: Graph, layout: Layout, request: Request, windowed: frozenset[str] = frozenset()) -> Program:
    plan = Planner(graph, windowed)
    for check in graph.checks:
        plan.get(check)
    emitter = Emitter(
        graph, layout, plan, _flowing(graph, request.learns) if request.backward else set(), request.truncate
    )
    schedule = _schedule(graph, [node for node in graph.nodes if not node.is_weights], ())
    _forward(emitter, schedule)
    if request.learns:
        layout.emit_reset(emitter)
    if request.backward:
        _backward(emitter, schedule)
    return link(emitter)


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
def _loop(emitter: Emitter, nest: _Nest, *, backward: bool) -> Iterator[None]:
    outer = emitter.block
    emitter.bounds(emitter.plan.frames(nest.loops[-1].group).units)
    emitter.block = body = Block(nest.loops, outer, backward)
    yield
    emitter.block = outer
    outer.items += [body, *body.after] if body.items else []


def _forward(emitter: Emitter, nest: _Nest) -> None:
    for item in nest.items:
        if isinstance(item, _Nest):
            with _loop(emitter, item, backward=False):
                _forward(emitter, item)
        else:
            emitter.node = item
            if rows := item.op.forward(emitter, item):
                emitter.values[item] = rows


def _backward(emitter: Emitter, nest: _Nest) -> None:
    for item in nest.items:
        if (
            isinstance(item, Node)
            and emitter.is_carried(item)
            and emitter.wants(item)
            and emitter.wants(emitter.graph.memories[item])
        ):
            emitter.node = item
            emitter.holder.fetch_from_next_step(item)
    for item in reversed(nest.items):
        if isinstance(item, _Nest):
            with _loop(emitter, item, backward=True):
                _backward(emitter, item)
        elif emitter.wants(item):
            emitter.node = item
            # Only a total, or a cell of which just the state is used, has none of its own.
            item.op.backward(emitter, item, emitter.holder.take(item) or emitter.constant([0.0] * item.width))
