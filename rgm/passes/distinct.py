"""The `distinct` pass, which moves work ahead of a gather that repeats rows."""

from dataclasses import replace

from rgm.frames import spaces
from rgm.frames.spaces import Index, Use
from rgm.graph.nodes import Graph, Node
from rgm.ops import Activate, Add, Linear
from rgm.ops.gather import Gather
from rgm.passes.rewrite import HasOneUse, common_loops, rewrite, sibling, single_gather


def project_distinct(graph: Graph) -> Graph:
    """Project an embedding once for each distinct id, and a static input once for each sample, in a flat `graph`."""
    return rewrite(graph, _rule)


def _rule(node: Node, one_use: HasOneUse) -> Node:
    if not node.op.runs_on_distinct_rows:
        return node
    values = [each for each in node.inputs if not each.is_weights]
    found = single_gather(values[0]) if values else None
    if not found or found[1].use is not Use.REPETITION:
        return node
    source, index = found
    if isinstance(node.op, Linear):
        if len(values) == 1:
            return _before_repeating(node, values[0], source, index)
        product = sibling(node, replace(node.op, activation="linear"), *node.inputs[:2])
        total = sibling(node, Add(), values[1], _before_repeating(product, values[0], source, index))
        return total if node.op.activation == "linear" else sibling(node, Activate(node.op.activation), total)
    if len(values) == 1 and one_use(values[0]) and not source.is_weights:
        return _before_repeating(node, values[0], source, index)
    return node


def _before_repeating(node: Node, repeated: Node, source: Node, index: Index) -> Node:
    """f(source[index]) as f(source)[index]. Of a table, only the rows that the batch uses take part."""
    if source.is_weights:
        used, index = spaces.distinct(index)
        source = replace(repeated, rows=used.space, plans=(used,), loops=())
    inputs = tuple(source if each is repeated else each for each in node.inputs)
    once = replace(node, inputs=inputs, rows=source.space, loops=common_loops(node.loops, source.loops))
    return replace(node, op=Gather(), inputs=(once,), plans=(index,))
