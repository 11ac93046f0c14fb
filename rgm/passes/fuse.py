"""Passes that keep rows in cache and products large."""

from __future__ import annotations

from dataclasses import replace

from rgm.graph.nodes import Graph, Node
from rgm.kernels.activations import NAMES
from rgm.ops import Activate, Add, CrossEntropy, Linear, Softmax
from rgm.ops.base import RowOp
from rgm.ops.classes import SoftmaxCrossEntropy
from rgm.passes.rewrite import IsPrivate, beside, is_product, rewrite, single_gather


def fuse(graph: Graph) -> Graph:
    """Make products, bias and activation one kernel, and the gradients of softmax and cross-entropy another."""

    def rule(node: Node, private: IsPrivate) -> Node:
        if isinstance(node.op, Add):
            return _chain_products(node, private)
        if isinstance(node.op, Activate) and node.op.function in NAMES:
            (x,) = node.inputs
            if isinstance(x.op, Linear) and x.op.activation == "linear" and private(x) and x.loops == node.loops:
                return beside(node, replace(x.op, activation=node.op.function), *x.inputs)
        if isinstance(node.op, CrossEntropy) and isinstance(node.inputs[0].op, Softmax):
            return beside(node, SoftmaxCrossEntropy(), *node.inputs, *node.inputs[0].inputs)
        return node

    return rewrite(graph, rule)


def _chain_products(node: Node, private: IsPrivate) -> Node:
    """Each product starts from the sum so far, in the same buffer."""
    products = [term for term in node.inputs if is_product(term) and private(term) and term.loops == node.loops]
    if not products:
        return node
    others = [term for term in node.inputs if term not in products]
    later = others[1:] if all(term.is_weights for term in others) else []
    others = others[: len(others) - len(later)]
    total = [beside(node, Add(), *others)] if len(others) > 1 else others
    for product in products:
        total = [replace(beside(node, product.op, *product.inputs, *total), layer=product.layer)]
    return beside(node, Add(), *total, *later) if later else total[0]


def localise(graph: Graph) -> Graph:
    """Put a gather back into the loop of its only consumer, so that its rows are used while they are in cache."""

    def rule(node: Node, private: IsPrivate) -> Node:
        def nearer(given: Node) -> Node:
            outside = len(given.loops) < len(node.loops) and given.loops == node.loops[: len(given.loops)]
            return replace(given, loops=node.loops) if outside and single_gather(given) and private(given) else given

        return replace(node, inputs=tuple(map(nearer, node.inputs))) if isinstance(node.op, RowOp) else node

    return rewrite(graph, rule)


def defer(graph: Graph) -> Graph:
    """Take the gradients of weights inside a loop with one product for many frames."""
    return rewrite(graph, lambda node, _: replace(node, deferred=True) if node.loops and node.op.defers else node)
