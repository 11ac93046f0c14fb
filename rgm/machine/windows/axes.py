"""The analysis behind windows: which values run along a sequence, and whether their ops can work on a piece of it."""

from collections.abc import Sequence
from functools import partial

from rgm import ops
from rgm.frames.groups import ROOT
from rgm.graph.nodes import Graph, Node
from rgm.ops.base import RowOp
from rgm.passes.rewrite import HasOneUse, derived_node, rewrite


class NeedsWholeSequence(Exception):
    """Raised when a sequence cannot be cut into windows.

    Args:
        node: The node that needs all of it at once. Its layer is kept as `layer`.
    """

    def __init__(self, node: Node) -> None:
        self.layer = node.layer


def is_sequence(node: Node) -> bool:
    """Whether `node` is a sequence outside all groups."""
    return node.type.scope is ROOT and node.type.depth > 0


def find_axes(nodes: Sequence[Node]) -> list[frozenset[str]]:
    """The time axes of a model: its input fields, in sets whose outermost lengths it requires to be equal.

    Args:
        nodes: The model's nodes, each after its inputs.
    """
    origins: dict[Node, frozenset[str]] = {}
    axes: list[frozenset[str]] = []
    for node in nodes:
        inputs = () if _changes_axis(node) else node.inputs[node.op.aligned_inputs]
        fields = frozenset([node.op.name] if isinstance(node.op, ops.Input) and node.op.depth else [])
        fields = fields.union(*(origins.get(each, ()) for each in inputs))
        if is_sequence(node) or (node.type.kind == "steps" and node.type.scope.parent is ROOT):
            origins[node] = fields
        if fields:
            joined = fields.union(*(axis for axis in axes if axis & fields))
            axes = [*(axis for axis in axes if not axis & fields), joined]
    return axes


def _changes_axis(node: Node) -> bool:
    """Whether the outermost level of a node counts other things than that of its input: chunks, or tokens."""
    return isinstance(node.op, ops.Chunk) or (isinstance(node.op, ops.Flatten) and node.inputs[0].type.depth > 1)


def is_reduction(node: Node) -> bool:
    """Whether `node` reduces a sequence outside all groups to one row, in a way that `Cut` can split over windows."""
    return isinstance(node.op, ops.Pool | ops.FirstOrLast) and node.type.scope is ROOT and node.type.depth == 0


def find_streamed(nodes: Sequence[Node], fields: frozenset[str], truncated: bool) -> set[Node]:
    """The nodes that are computed window by window when an axis is cut.

    Args:
        nodes: The model's nodes, each after its inputs.
        fields: The inputs that are cut.
        truncated: Whether gradients are truncated, for which a memory must know its position.

    Raises:
        NeedsWholeSequence: If one of those nodes cannot work on a window.
    """
    streamed: set[Node] = set()
    flattened: set[Node] = set()  # their outermost level is tokens or chunks, whose positions a window does not know
    for node in nodes:
        if node.op.input_name in fields:
            streamed.add(node)
        if not streamed.intersection(node.inputs) or is_reduction(node):
            continue
        streamed.add(node)
        outer = [each for each in node.inputs if is_sequence(each) or each.type.kind == "steps"]
        if _changes_axis(node) or (flattened.intersection(node.inputs) and not isinstance(node.op, ops.Regroup)):
            flattened.add(node)
        if node.op.enters_whole:
            local = not any(each in streamed and is_sequence(each) for each in node.inputs[1:])
        elif isinstance(node.op, ops.Regroup) and node.type.scope is ROOT:
            local = streamed.issuperset(outer) and node.inputs[0] in flattened and node.inputs[1] not in flattened
        else:
            aligned = streamed.issuperset(outer) and len({each in flattened for each in outer}) <= 1
            local = aligned and (node.type.scope is not ROOT or _is_local(node))
        counts_positions = node.op.is_random or (truncated and isinstance(node.op, ops.Memory))
        if not local or (counts_positions and node in flattened):
            raise NeedsWholeSequence(node)
    return streamed


def _is_local(node: Node) -> bool:
    """Whether an op outside all groups treats each outermost step alone."""
    if isinstance(node.op, RowOp) and len({each.type.depth for each in node.inputs if not each.is_weights}) > 1:
        return False  # its inputs are matched row by row, whatever their steps
    if isinstance(node.op, ops.Shift):
        return node.type.depth > 1
    return node.op.is_stepwise


def decompose_softmax(graph: Graph) -> Graph:
    """Rewrite each softmax over a whole sample in `graph` as two poolings and arithmetic, which can all be cut."""

    def rule(node: Node, _: HasOneUse) -> Node:
        if not isinstance(node.op, ops.SequenceSoftmax) or not is_sequence(node) or node.op.levels < node.type.depth:
            return node

        (x,), levels, add = node.inputs, node.op.levels, partial(derived_node, node)
        minus_maximum = add(ops.Expand(), add(ops.Affine(-1.0), add(ops.Pool("max", levels), x)), x)
        exponentials = add(ops.Activate("exp"), add(ops.Add(), x, minus_maximum))
        total = add(ops.Expand(), add(ops.Pool("sum", levels), exponentials), x)
        return add(ops.Multiply(), exponentials, add(ops.Activate("reciprocal"), total))

    return rewrite(graph, rule)
