"""A graph as JSON. Reading builds it again, op by op, so it meets every check that a config's graph does.

The ops' stored names and their fields are part of the format. A new field's default must keep the old behaviour.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rgm import schema
from rgm.builder import Builder
from rgm.errors import ConfigError
from rgm.frames.groups import ROOT, Group
from rgm.graph import limits
from rgm.graph.nodes import Graph, Node, Parameter
from rgm.graph.op import REGISTRY
from rgm.quantization.graphs import check_uses
from rgm.quantization.packed import check_form
from rgm.ragged import InputType
from rgm.ragged.nested import MAX_DEPTH


@dataclass(frozen=True)
class _StoredGroup:
    name: str
    parent: int  # groups are numbered from 1, after the root
    reverse: bool = False


@dataclass(frozen=True)
class _StoredNode:
    op: str
    layer: str
    inputs: tuple[int, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _StoredGraph:
    """A graph in which nodes and groups refer to earlier ones by number."""

    inputs: Mapping[str, InputType]
    parameters: tuple[Parameter, ...]
    groups: tuple[_StoredGroup, ...]
    nodes: tuple[_StoredNode, ...]
    memories: tuple[tuple[int, int], ...]
    layers: tuple[tuple[str, int], ...]
    costs: tuple[str, ...]
    outputs: tuple[str, ...]
    prints: tuple[str, ...]


def to_json(graph: Graph) -> dict[str, Any]:
    """A graph as the values that JSON holds."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    groups = [ROOT, *dict.fromkeys(group for node in graph.nodes for group in node.type.scope.chain)]

    def stored(node: Node) -> _StoredNode:
        inputs = tuple(numbers[each] for each in node.inputs)
        assert node.op.stored_as is not None, f"{node.op} cannot be stored"
        return _StoredNode(node.op.stored_as, node.layer, inputs, schema.write(type(node.op), node.op, {Group: groups}))

    whole = _StoredGraph(
        graph.inputs,
        tuple(graph.parameters.values()),
        tuple(_StoredGroup(group.name, groups.index(group.parent or ROOT), group.reverse) for group in groups[1:]),
        tuple(map(stored, graph.nodes)),
        tuple((numbers[node], numbers[graph.memories[node]]) for node in graph.nodes if node in graph.memories),
        tuple((name, numbers[node]) for name, node in graph.layers.items()),
        graph.costs,
        graph.outputs,
        graph.prints,
    )
    return dict(schema.write(_StoredGraph, whole))


def from_json(given: Any) -> Graph:
    """Rebuild a stored graph. Raises `ConfigError` for anything but one that the machine can safely run."""
    stored: _StoredGraph = schema.read(_StoredGraph, given, "graph")
    builder, groups = Builder(stored.inputs), _groups(stored)
    builder.parameters.update(_checked(stored.parameters))
    nodes: list[Node] = []
    for node in stored.nodes:
        nodes.append(_add(builder, node, nodes, groups))
    for pair in stored.memories:
        builder.remember(*(schema.pick(nodes, number, "graph.memories") for number in pair))
    for name, number in stored.layers:
        builder.name(name, schema.pick(nodes, number, f"layer {name!r}"))
    graph = builder.finish(stored.costs, stored.outputs, stored.prints)
    check_uses(graph)
    return graph


def parameters_from_json(given: Any) -> dict[str, Parameter]:
    """The checked parameters of a stored graph, by name, without building the graph."""
    return _checked(schema.read(tuple[Parameter, ...], given["parameters"], "graph.parameters"))


def _checked(parameters: tuple[Parameter, ...]) -> dict[str, Parameter]:
    by_name: dict[str, Parameter] = {}
    for each in parameters:
        if each.height < 1 or each.width < 1 or by_name.setdefault(each.name, each) is not each:
            raise ConfigError(f"parameter {each.name!r} needs a positive size and a name of its own")
        limits.check_parameter(each)
        check_form(each)
    return by_name


def _groups(stored: _StoredGraph) -> list[Group]:
    groups = [ROOT]
    for each in stored.groups:
        groups.append(Group(each.name, schema.pick(groups, each.parent, f"the parent of {each.name!r}"), each.reverse))
        if len(groups[-1].chain) > MAX_DEPTH:
            raise ConfigError(f"nesting is limited to {MAX_DEPTH} levels")
    return groups


def _add(builder: Builder, node: _StoredNode, earlier: list[Node], groups: list[Group]) -> Node:
    place = f"graph.nodes[{len(earlier)}]"
    if node.op not in REGISTRY:
        raise ConfigError(f"{place} is the op {node.op!r}, which this version of rgm does not have")
    op = schema.read(REGISTRY[node.op], node.attributes, place, {Group: groups})
    inputs = [schema.pick(earlier, number, f"each input of {place}") for number in node.inputs]
    builder.layer = node.layer
    try:
        return builder.add(op, *inputs)
    except ConfigError as error:
        raise ConfigError(f"{place}, of layer {node.layer!r}: {error}") from None
