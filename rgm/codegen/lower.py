"""Lowering a flat graph to a program: schedule the nodes into loops, then let each op write its instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rgm.codegen.bindings import Bindings
from rgm.codegen.emitter import ProgramEmitter
from rgm.codegen.instructions import InstructionBlock
from rgm.codegen.link import Program, link
from rgm.codegen.planner import PlanEmitter
from rgm.graph.nodes import Graph, Loop, Node, in_order, reachable
from rgm.ops import Weights
from rgm.ops.taps import Observe
from rgm.passes.vectorise import Request


@dataclass
class _LoopNest:
    """The nodes and inner loops of one loop, in the order in which forward runs them."""

    loops: tuple[Loop, ...]
    items: list[Node | _LoopNest]

    @property
    def nodes(self) -> list[Node]:
        """Those that are in no inner loop."""
        return [item for item in self.items if isinstance(item, Node)]


_Items = list[Node | _LoopNest]


def lower(graph: Graph, bindings: Bindings, request: Request, windowed: frozenset[str], reuse_buffers: bool) -> Program:
    """The program for a flat graph. `windowed` names the input fields of which a batch holds only a window."""
    plan = PlanEmitter(graph, windowed)
    for check in graph.checks:
        plan.get(check)
    flowing = _flowing(graph, request.learns) if request.backward else set()
    emitter = ProgramEmitter(graph, bindings, plan, flowing, request)
    schedule = _schedule(emitter, [node for node in graph.nodes if not node.is_weights], ())
    turn = next((at for at, item in enumerate(schedule.items) if _runs_backward(emitter, item)), len(schedule.items))
    _forward(emitter, schedule.items[:turn])
    emitter.block.items.append(emitter.end_of_forward)
    if request.learns:
        emitter.block.items += bindings.gradient_resets()
    _forward(emitter, schedule.items[turn:])
    if request.backward:
        _backward(emitter, schedule.items)
    return link(emitter, reuse_buffers=reuse_buffers)


def _schedule(emitter: ProgramEmitter, nodes: list[Node], loops: tuple[Loop, ...]) -> _LoopNest:
    """Order the nodes of one loop, with each loop inside it as a single item."""
    item_of = {node: node.loops[len(loops)] if len(node.loops) > len(loops) else node for node in nodes}
    members: dict[Node | Loop, list[Node]] = defaultdict(list)
    # Memories go first, so that they read the frame before while its buffer still holds it.
    for node in sorted(nodes, key=lambda node: not (node.loops == loops and emitter.is_carried(node))):
        members[item_of[node]].append(node)

    def before(item: Node | Loop) -> list[Node | Loop]:
        sources = (node.inputs if emitter.is_carried(node) else emitter.graph.sources(node) for node in members[item])
        return [item_of[source] for each in sources for source in each if source in item_of]

    order = in_order(members, before)
    items = [each if isinstance(each, Node) else _schedule(emitter, members[each], (*loops, each)) for each in order]
    return _LoopNest(loops, items)


def _flowing(graph: Graph, learns: bool) -> set[Node]:
    """The nodes that a gradient passes through on its way from a cost to something that learns or is watched."""

    def differentiable(node: Node) -> list[Node]:
        sources = (each for at, each in enumerate(graph.sources(node)) if at not in node.op.constant_inputs)
        return [each for each in sources if each.type.kind in ("dense", "weights")]

    def is_goal(node: Node) -> bool:
        if isinstance(node.op, Weights):
            return learns and not graph.parameters[node.op.name].is_static
        return isinstance(node.op, Observe)

    reached = reachable([node for node in graph.nodes if node.op.starts_backward], differentiable)
    consumers: dict[Node, list[Node]] = defaultdict(list)
    for node in reached:
        for source in differentiable(node):
            consumers[source].append(node)
    return set(reachable(filter(is_goal, reached), consumers.__getitem__))


@contextmanager
def _loop(emitter: ProgramEmitter, nest: _LoopNest, *, backward: bool) -> Iterator[None]:
    """Emit into the body of a new loop, which is dropped if it stays empty."""
    outer = emitter.block
    emitter.bounds(emitter.plan.steps_of(nest.loops[-1]).units)
    emitter.block = body = InstructionBlock(nest.loops, outer, backward)
    yield
    emitter.block = outer
    if body.items:
        outer.items += [body, *body.after]


def _runs_backward(emitter: ProgramEmitter, item: Node | _LoopNest) -> bool:
    """Whether the item is a loop that holds its own backward pass."""
    return isinstance(item, _LoopNest) and item.loops[-1].runs_backward and any(map(emitter.wants, item.nodes))


def _forward(emitter: ProgramEmitter, items: _Items) -> None:
    for item in items:
        if isinstance(item, _LoopNest):
            with _loop(emitter, item, backward=False):
                _forward(emitter, item.items)
                if _runs_backward(emitter, item):
                    _backward(emitter, item.items)
        else:
            emitter.node, emitter.is_backward = item, False
            if rows := item.op.forward(emitter, item):
                emitter.values[item] = rows


def _backward(emitter: ProgramEmitter, items: _Items) -> None:
    emitter.is_backward = True
    memories = [item for item in items if isinstance(item, Node) and emitter.is_carried(item)]
    for memory in memories:
        if emitter.wants(memory) and emitter.wants(emitter.graph.memories[memory]):
            emitter.node = memory
            emitter.holder.fetch_from_next_step(memory)
    for item in reversed(items):
        if isinstance(item, Node) and emitter.wants(item):
            emitter.node = item
            # Only a total, or a cell of which just the state is used, has no gradient of its own.
            item.op.backward(emitter, item, emitter.holder.take(item) or emitter.constant([0.0] * item.width))
        elif isinstance(item, _LoopNest) and not _runs_backward(emitter, item):
            with _loop(emitter, item, backward=True):
                _backward(emitter, item.items)
