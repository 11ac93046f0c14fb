"""Finding from a graph alone whether a step can see its own label.

Each node that depends on the label's column gets a *reach*: how far ahead of its own row it may read that column, as an
offset for each level of the target's nesting, from the outermost. Reaches compare as tuples do.
"""

import math
from typing import NamedTuple

from rgm import ops
from rgm.graph.nodes import Graph, Node
from rgm.readers import Encoding, Field

Reach = tuple[float, ...]


class _Dependence(NamedTuple):
    """How a node depends on the label's column.

    Attributes:
        reach: How far ahead it may read the column.
        layer: The layer that first let it see the label. That is empty until a layer does.
        flattened: If its rows are the tokens of several levels, the outermost and the innermost of those.
    """

    reach: Reach
    layer: str = ""
    flattened: tuple[int, int] | None = None


def inputs_of_column(encoding: Encoding, target: Field) -> list[Field]:
    """The fields that read any of a target's columns, itself included."""
    columns = set(target.columns)
    return [each for each in encoding.fields.values() if columns & {*each.columns, each.scale_by}]


def find_leak(graph: Graph, encoding: Encoding, target: Field, output: str) -> str | None:
    """The name of a layer through which the layer `output` can see the label that it predicts, or None."""
    nodes, depth = graph.needed_by([graph.layers[output]]), encoding.input_types[target.name].depth
    sources = {node.op.input_name: node for node in nodes}
    for field in (each for each in inputs_of_column(encoding, target) if each.name in sources):
        source = sources[field.name]
        ahead = _rows_ahead(target) - _rows_ahead(field)
        label = (*[0] * (depth - 1), ahead)[:depth]  # the reach at which the field has the step's label
        start = tuple(0 if level < source.type.depth else math.inf for level in range(depth))
        dependence = _follow(graph, nodes, {source: _Dependence(start)}, label).get(graph.layers[output])
        if dependence and dependence.reach >= label:
            return dependence.layer or output
    return None


def _rows_ahead(field: Field) -> int:
    """How far ahead in the file a field's rows are. A start mark delays them."""
    return field.next_step - (field.marks in ("start", "both"))


def _follow(graph: Graph, nodes: list[Node], found: dict[Node, _Dependence], label: Reach) -> dict[Node, _Dependence]:
    """Spread an input's dependence to the nodes after it, round the memories until nothing reaches further."""
    has_grown = True
    while has_grown:
        has_grown = False
        for node in nodes:
            read = (each for place, each in enumerate(graph.sources(node)) if place not in node.op.shape_inputs)
            seen = [found[each] for each in read if each in found and each.type.kind != "steps"]
            if not seen:
                continue
            furthest = max(seen, key=lambda each: each.reach)
            level, distance = node.op.lookahead(node)
            flattened = _flattened(node, furthest)
            if flattened and level == flattened[0] and distance < 0:  # the token before may be in the same outer item
                level = flattened[1]
            reach = _moved(furthest.reach, level, distance)
            if node not in found or reach > found[node].reach:
                layer = (furthest.layer or _name_of(node)) if reach >= label else ""
                found[node] = _Dependence(reach, layer, flattened)
                has_grown = True
    return found


def _flattened(node: Node, source: _Dependence) -> tuple[int, int] | None:
    """A node's `flattened`, from that of the source whose reach it takes."""
    if isinstance(node.op, ops.Flatten) and not source.flattened:
        return node.type.levels - 1, node.inputs[0].type.levels - 1
    is_over = isinstance(node.op, ops.Regroup) or (source.flattened and node.type.levels <= source.flattened[0])
    return None if is_over else source.flattened


def _moved(reach: Reach, level: int, distance: float) -> Reach:
    return tuple(own + distance if at == level else own for at, own in enumerate(reach))


def _name_of(node: Node) -> str:
    """The layer that a node is part of. A memory or a static input goes by its group, as its own name is made up."""
    return node.type.scope.name if node.op.enters_whole else node.layer
