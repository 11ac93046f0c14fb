"""A graph as JSON. Reading builds it again, op by op, so it meets every check that a config's graph does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rgm import ops
from rgm.errors import ConfigError
from rgm.graph import plain
from rgm.graph.builder import Builder
from rgm.graph.nodes import ROOT, Graph, Group, Node, Parameter
from rgm.ragged import InputType
from rgm.ragged.nested import MAX_DEPTH


@dataclass(frozen=True)
class _Group:
    name: str
    parent: int  # groups are numbered from 1, after the root
    reverse: bool = False


@dataclass(frozen=True)
class _Node:
    op: str
    layer: str
    inputs: tuple[int, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Graph:
    """Nodes and groups refer to earlier ones by number."""

    inputs: Mapping[str, InputType]
    parameters: tuple[Parameter, ...]
    groups: tuple[_Group, ...]
    nodes: tuple[_Node, ...]
    memories: tuple[tuple[int, int], ...]
    layers: tuple[tuple[str, int], ...]
    costs: tuple[str, ...]
    outputs: tuple[str, ...]
    prints: tuple[str, ...]


def to_json(graph: Graph) -> dict[str, Any]:
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    groups = [ROOT, *dict.fromkeys(group for node in graph.nodes for group in node.type.scope.chain)]

    def stored(node: Node) -> _Node:
        inputs = tuple(numbers[each] for each in node.inputs)
        return _Node(type(node.op).__name__, node.layer, inputs, plain.write(type(node.op), node.op, groups))

    whole = _Graph(
        graph.inputs,
        tuple(graph.parameters.values()),
        tuple(_Group(group.name, groups.index(group.parent or ROOT), group.reverse) for group in groups[1:]),
        tuple(map(stored, graph.nodes)),
        tuple((numbers[node], numbers[graph.memories[node]]) for node in graph.nodes if node in graph.memories),
        tuple((name, numbers[node]) for name, node in graph.layers.items()),
        graph.costs,
        graph.outputs,
        graph.prints,
    )
    return dict(plain.write(_Graph, whole))


def from_json(given: Any) -> Graph:
    """Raises `ConfigError` for anything but a graph that the machine can safely run."""
    stored: _Graph = plain.read(_Graph, given, "graph")
    builder, groups = Builder(stored.inputs), _groups(stored)
    for parameter in stored.parameters:
        if parameter.height < 1 or parameter.width < 1 or parameter.name in builder.parameters:
            raise ConfigError(f"parameter {parameter.name!r} needs a positive size and a name of its own")
        builder.parameters[parameter.name] = parameter
    nodes: list[Node] = []
    for node in stored.nodes:
        nodes.append(_add(builder, node, nodes, groups))
    for pair in stored.memories:
        builder.remember(*(plain.pick(nodes, number, "graph.memories") for number in pair))
    for name, number in stored.layers:
        builder.name(name, plain.pick(nodes, number, f"layer {name!r}"))
    return builder.finish(stored.costs, stored.outputs, stored.prints)


def _groups(stored: _Graph) -> list[Group]:
    groups = [ROOT]
    for each in stored.groups:
        groups.append(Group(each.name, plain.pick(groups, each.parent, f"the parent of {each.name!r}"), each.reverse))
        if len(groups[-1].chain) > MAX_DEPTH:
            raise ConfigError(f"nesting is limited to {MAX_DEPTH} levels")
    return groups


def _add(builder: Builder, node: _Node, earlier: list[Node], groups: list[Group]) -> Node:
    place = f"graph.nodes[{len(earlier)}]"
    kind = getattr(ops, node.op) if node.op in ops.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, ops.Op)):
        raise ConfigError(f"{place} is the op {node.op!r}, which this version of rgm does not have")
    op = plain.read(kind, node.attributes, place, groups)
    inputs = [plain.pick(earlier, number, f"each input of {place}") for number in node.inputs]
    builder.layer = node.layer
    try:
        return builder.add(op, *inputs)
    except ConfigError as error:
        raise ConfigError(f"{place}, of layer {node.layer!r}: {error}") from None
