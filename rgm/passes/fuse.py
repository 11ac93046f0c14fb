"""The `fuse`, `localise` and `defer` passes, which keep rows in cache and products large."""

from dataclasses import replace

from rgm.graph.nodes import Graph, Loop, Node
from rgm.kernels.activations import NAMES
from rgm.ops import Activate, Add, CrossEntropy, Linear, Pool, Scale, Softmax
from rgm.ops.base import RowOp
from rgm.ops.classes import SoftmaxCrossEntropy
from rgm.ops.gather import CarriedValue, Known
from rgm.ops.indexed import AddGathered, WeightedSum
from rgm.passes.rewrite import HasOneUse, is_product, rewrite, sibling, single_gather

LONGEST_SUNK = 100  # ops in a chain that moves back into a loop, which bounds the recursion


def fuse(graph: Graph) -> Graph:
    """Fuse products with their bias and activation, and the gradients of softmax and cross-entropy, in `graph`."""

    def rule(node: Node, one_use: HasOneUse) -> Node:
        if isinstance(node.op, Add):
            return _chain_products(node, one_use)
        if isinstance(node.op, Activate) and node.op.function in NAMES:
            (x,) = node.inputs
            if isinstance(x.op, Linear) and x.op.activation == "linear" and one_use(x) and x.loops == node.loops:
                return sibling(node, replace(x.op, activation=node.op.function), *x.inputs)
        if isinstance(node.op, CrossEntropy) and isinstance(node.inputs[0].op, Softmax):
            return sibling(node, SoftmaxCrossEntropy(), *node.inputs, *node.inputs[0].inputs)
        return node

    return rewrite(graph, rule)


def _chain_products(node: Node, one_use: HasOneUse) -> Node:
    """Turn a sum of products into a chain, in which each product starts from the sum so far, in the same buffer."""
    products = [term for term in node.inputs if is_product(term) and one_use(term) and term.loops == node.loops]
    if not products:
        return node
    others = [term for term in node.inputs if term not in products]
    later: list[Node] = []
    if all(term.is_weights for term in others):  # a sum of weights alone has no rows, so all but one wait
        others, later = others[:1], others[1:]
    total = [sibling(node, Add(), *others)] if len(others) > 1 else others
    for product in products:
        total = [replace(sibling(node, product.op, *product.inputs, *total), layer=product.layer)]
    return sibling(node, Add(), *total, *later) if later else total[0]


def localise(graph: Graph) -> Graph:
    """Keep the rows of `graph` in cache: sink into a loop what costs less there, and fuse gathers into readers."""

    def rule(node: Node, one_use: HasOneUse) -> Node:
        if isinstance(node.op, RowOp):
            node = replace(node, inputs=tuple(_sink(each, node.loops, one_use)[0] for each in node.inputs))
        if isinstance(node.op, Add):
            return _add_through_index(node, one_use)
        if isinstance(node.op, Pool) and node.op.method == "sum":
            return _weigh_through_index(node, one_use)
        return node

    return rewrite(graph, rule)


def _sink(node: Node, loops: tuple[Loop, ...], one_use: HasOneUse, reach: int = LONGEST_SUNK) -> tuple[Node, int]:
    """The cost model of hoisting: move a node back into its consumer's loops, if less is then held for all frames.

    A gather needs nothing held. A product stays outside unless each step has many rows, since it needs those.

    Returns:
        The node or its replacement, and the floats of each of its rows that are computed ahead of the loops.
    """
    if node.is_weights or isinstance(node.op, Known):
        return node, 0
    is_outside = len(node.loops) < len(loops) and node.loops == loops[: len(node.loops)]
    is_light = not isinstance(node.op, Pool | CarriedValue) and (node.space.depth > 0 or not node.op.defers)
    if not (reach and is_outside and is_light and one_use(node)) or (local := node.op.local_inputs) is None:
        return node, node.width
    inputs, held = list(node.inputs), 0
    for position in range(len(inputs))[local]:
        inputs[position], floats = _sink(inputs[position], loops, one_use, reach - 1)
        held += floats
    return (replace(node, inputs=tuple(inputs), loops=loops), held) if held < node.width else (node, node.width)


def _is_absorbable(gather: Node, consumer: Node, one_use: HasOneUse) -> bool:
    found = single_gather(gather)
    return found is not None and not found[0].is_weights and one_use(gather) and gather.loops == consumer.loops


def _add_through_index(node: Node, one_use: HasOneUse) -> Node:
    """Fuse a sum with the gathers among its terms."""
    gathers = [term for term in node.inputs if _is_absorbable(term, node, one_use)]
    others = [term for term in node.inputs if term not in gathers]
    if gathers and all(term.is_weights for term in others):
        others.insert(0, gathers.pop(0))
    if not gathers:
        return node
    total = sibling(node, Add(), *others) if len(others) > 1 else others[0]
    for gather in gathers:
        total = replace(node, op=AddGathered(), inputs=(total, *gather.inputs), plans=gather.plans)
    return total


def _weigh_through_index(node: Node, one_use: HasOneUse) -> Node:
    """Fuse a gather, the scaling of its rows and their sum pooling, as at the end of attention."""
    (scaled,) = node.inputs
    if not isinstance(scaled.op, Scale) or not one_use(scaled) or scaled.loops != node.loops:
        return node
    x, weights = scaled.inputs
    if weights.is_weights or not _is_absorbable(x, node, one_use):
        return node
    return replace(node, op=WeightedSum(), inputs=(x.inputs[0], weights), plans=(*node.plans, *x.plans))


def defer(graph: Graph) -> Graph:
    """Mark the nodes in the loops of `graph` whose weights' gradients can be one product for many frames."""
    return rewrite(graph, lambda node, _: replace(node, deferred=True) if node.loops and node.op.defers else node)
