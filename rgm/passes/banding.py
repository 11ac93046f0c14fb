"""The `band` pass, which keeps the scores of a softmax over very many classes from ever being written out whole."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from rgm.graph.nodes import Graph, Node
from rgm.kernels.memory import round_up
from rgm.ops import Linear, MaxId, Weights
from rgm.ops.classes import SoftmaxCrossEntropy
from rgm.ops.gather import Known
from rgm.ops.sources import WeightColumns
from rgm.ops.wide_softmax import BandedCrossEntropy, BestClass
from rgm.passes.rewrite import rebuild, sibling
from rgm.quantization.graphs import forms_of

FEWEST_CLASSES = 4096  # with fewer, keeping the scores costs less than computing them again
BAND, MOST_BANDS = 512, 128  # each band has instructions of its own, so they widen as classes grow


def band(graph: Graph) -> Graph:
    """Fuse a wide product of `graph` with its softmax and cross-entropy, if nothing else but an argmax reads them."""
    costs = _fusible_costs(graph)

    def rule(original: Node, node: Node) -> Node:
        if cost := costs.get(original):
            return _banded(cost, node.inputs[0])
        if isinstance(node.op, SoftmaxCrossEntropy | MaxId) and isinstance(node.inputs[0].op, BandedCrossEntropy):
            return sibling(node, BestClass(), node.inputs[0]) if isinstance(node.op, MaxId) else node.inputs[0]
        return node

    return rebuild(graph, rule)


def _fusible_costs(graph: Graph) -> dict[Node, Node]:
    """The costs to fuse, by their softmax."""
    consumers: dict[Node, set[Node]] = defaultdict(set)
    for node in graph.nodes:
        for source in graph.sources(node):
            consumers[source].add(node)
    quantized = forms_of(graph)

    def is_fusible(cost: Node) -> bool:
        softmax, labels, scores = cost.inputs
        if cost.loops or softmax.loops:  # a step may need its best class long before the cost is computed
            return False
        if scores.width < FEWEST_CLASSES or not isinstance(labels.op, Known):
            return False
        if not isinstance(scores.op, Linear) or scores.op.activation != "linear":
            return False
        return (
            all(each.is_weights and each.op.parameter_name not in quantized for each in scores.inputs[1:])
            and consumers[scores] == {softmax, cost}
            and all(isinstance(each.op, MaxId) for each in consumers[softmax] - {cost})
        )

    costs = (node for node in graph.nodes if isinstance(node.op, SoftmaxCrossEntropy))
    return {cost.inputs[0]: cost for cost in costs if is_fusible(cost)}


def _banded(cost: Node, scores: Node) -> Node:
    assert isinstance(scores.op, Linear)
    (x, weights, *bias), classes, transposed = scores.inputs, scores.width, scores.op.transposed
    size = round_up(-(-classes // MOST_BANDS), BAND)
    # A product takes a single column to be contiguous, so that is never left over.
    spans = list(pairwise([*range(0, classes - 1, size), classes]))
    bands = [_part(weights, *span, by_row=transposed) for span in spans]
    bands += [_part(each, *span, by_row=False) for each in bias for span in spans]
    fused = sibling(cost, BandedCrossEntropy(classes, len(spans), transposed), x, cost.inputs[1], *bands)
    return replace(fused, layer=scores.layer)


def _part(weights: Node, start: int, stop: int, by_row: bool) -> Node:
    """Some rows or columns of a matrix."""
    whole = weights.op
    assert isinstance(whole, Weights)
    if by_row:
        part = replace(whole, height=stop - start, offset=whole.offset + start * whole.width)
    else:
        part = WeightColumns(whole.name, whole.height, stop - start, whole.offset + start, whole.width)
    return replace(weights, op=part, type=part.infer())
