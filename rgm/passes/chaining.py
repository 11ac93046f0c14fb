"""The `chain` pass, which fuses the element-wise arithmetic in a recurrence. Outside one, `tile` keeps it in cache."""

from dataclasses import replace

from rgm.graph.nodes import Graph, Node
from rgm.ops import Add, Affine, Multiply
from rgm.ops.chains import STAGES, MultiplyAdd, Stage
from rgm.passes.rewrite import HasOneUse, rewrite, sibling


def chain(graph: Graph) -> Graph:
    """Make each chain of sums and element-wise products in the loops of `graph` one instruction, as far as it fits."""
    return rewrite(graph, _rule)


def _rule(node: Node, one_use: HasOneUse) -> Node:
    if not (node.loops and isinstance(node.op, Add | Affine | Multiply) and _has_only_rows(node)):
        return node
    for position, first in enumerate(node.inputs):
        if not (one_use(first) and first.loops == node.loops and _has_only_rows(first)):
            continue
        if isinstance(node.op, Affine) and isinstance(first.op, Affine):  # as `1 - gate` is written
            slope, intercept = node.op.slope, node.op.intercept
            return sibling(node, Affine(slope * first.op.slope, slope * first.op.intercept + intercept), *first.inputs)
        others = node.inputs[:position] + node.inputs[position + 1 :]
        if others and (op := _as_chain(first)) and (stage := _next_stage(op, node)):
            operand = others[0] if len(others) == 1 else sibling(node, Add(), *others)
            return sibling(node, replace(op, stages=(*op.stages, stage)), *first.inputs, operand)
    return node


def _has_only_rows(node: Node) -> bool:
    """The gradient of weights is a long sum, which needs a kernel of its own."""
    return not any(each.is_weights for each in node.inputs)


def _as_chain(node: Node) -> MultiplyAdd | None:
    """The chain that computes a node from the same inputs, if there is one."""
    if isinstance(node.op, Affine):
        return MultiplyAdd(node.op.slope, node.op.intercept)
    if isinstance(node.op, Add | Multiply) and len(node.inputs) == 2:
        return MultiplyAdd(stages=("shift" if isinstance(node.op, Add) else "factor",))
    return node.op if isinstance(node.op, MultiplyAdd) else None


def _next_stage(op: MultiplyAdd, consumer: Node) -> Stage | None:
    """The stage that a sum or product would be at the end of a chain, or None if the chain is past that."""
    stage: Stage = "factor" if isinstance(consumer.op, Multiply) else "addend" if "factor" in op.stages else "shift"
    return stage if all(STAGES.index(each) < STAGES.index(stage) for each in op.stages) else None
