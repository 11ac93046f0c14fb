"""The `simplify` pass: algebraic rewrites that move fewer rows, and leave sums of products for the later passes."""

from dataclasses import replace

from rgm.frames import spaces
from rgm.frames.spaces import Index, Use
from rgm.graph.nodes import Graph, Node
from rgm.ops import Add, Concat, CrossEntropy, Linear, MaxId, Softmax, Weights
from rgm.ops.classes import TopK
from rgm.ops.gather import CarriedValue, Gather, Known
from rgm.ops.taps import SumAll
from rgm.passes.rewrite import HasOneUse, flat_node, is_product, rewrite, sibling, single_gather
from rgm.quantization.graphs import forms_of


def simplify(graph: Graph) -> Graph:
    """Compose the gathers of `graph`, merge its nested sums, and split its products of concatenations."""
    quantized = forms_of(graph)

    def is_quantized(node: Node) -> bool:
        return node.op.parameter_name in quantized

    def rule(node: Node, one_use: HasOneUse) -> Node:
        if is_product(node) and not is_quantized(node.inputs[1]):
            return _split_concatenation(node, one_use)
        if type(node.op) is Gather and len(node.inputs) == 2:
            sources = (found[0] for each in node.inputs if (found := single_gather(each)))
            if any(map(is_quantized, sources)):  # a quantised table can only be a gather's single source
                return node
        return _simplify(node, one_use)

    return rewrite(graph, rule)


def _simplify(node: Node, one_use: HasOneUse) -> Node:
    if type(node.op) is Gather:
        return _multiply_after_sorting(_join_gathers(node), one_use)
    if isinstance(node.op, Add):
        return _join_sums(node, one_use)
    if isinstance(node.op, CrossEntropy):
        return _cost_before_unsorting(node)
    if isinstance(node.op, SumAll | MaxId | TopK) and (found := single_gather(node.inputs[0])):
        source, index = found
        if index.use is Use.PERMUTATION:  # a total needs no unsorting, and the best classes only their own
            early = flat_node(node.op, [source], node.type, node.layer, source.space)
            return early if isinstance(node.op, SumAll) else _gather(early, index, one_use)
    return node


def _gather(source: Node, index: Index, one_use: HasOneUse) -> Node:
    return _simplify(flat_node(Gather(), [source], source.type, source.layer, index.space, [index]), one_use)


def _join_gathers(node: Node) -> Node:
    """x[i][j] is x[i[j]], so an embedding is read straight into frame order, and only last states leave a group."""
    sources, indexes = list(node.inputs), list(node.indexes)
    for position, outer in enumerate(node.indexes):
        found = single_gather(sources[position])
        # Repeating a selection stays apart, so that work on it can still be done before the repetition.
        if found and (found[1].use, outer.use) != (Use.SELECTION, Use.REPETITION):
            sources[position], indexes[position] = found[0], spaces.compose(found[1], outer)
    return replace(node, inputs=tuple(sources), plans=tuple(indexes))


def _multiply_after_sorting(node: Node, one_use: HasOneUse) -> Node:
    """Sort a product's narrow input into frames rather than its wide result, which a cell can then overwrite."""

    def widens(product: Node) -> bool:
        return is_product(product) and one_use(product) and product.inputs[0].width <= product.width

    found = single_gather(node)
    if not found or found[1].use is not Use.PERMUTATION or not found[0].space.scope.encloses(node.space.scope):
        return node
    source, index = found
    if widens(source) or (isinstance(source.op, Add) and one_use(source) and any(map(widens, source.inputs))):
        inputs = [each if each.is_weights else _gather(each, index, one_use) for each in source.inputs]
        return _simplify(flat_node(source.op, inputs, node.type, source.layer, node.space), one_use)
    return node


def _join_sums(node: Node, one_use: HasOneUse) -> Node:
    parts = (term.inputs if isinstance(term.op, Add) and one_use(term) else (term,) for term in node.inputs)
    return replace(node, inputs=tuple(term for part in parts for term in part))


def _split_concatenation(node: Node, one_use: HasOneUse) -> Node:
    """[a, b] @ W is a @ W[:n] + b @ W[n:], which pays when one part is a memory or repeats its rows."""

    def pays_to_split(part: Node) -> bool:
        found = single_gather(part)
        return isinstance(part.op, CarriedValue) or (found is not None and found[1].use is Use.REPETITION)

    joined, weights = node.inputs
    if node.op != Linear() or not isinstance(joined.op, Concat) or not any(map(pays_to_split, joined.inputs)):
        return node
    assert isinstance(weights.op, Weights)
    terms, offset = [], weights.op.offset
    for part in joined.inputs:
        rows = replace(weights.op, height=part.width, offset=offset)
        terms.append(sibling(node, Linear(), part, replace(weights, op=rows, type=rows.infer())))
        offset += part.width * node.width
    return _join_sums(sibling(node, Add(), *(_split_concatenation(term, one_use) for term in terms)), one_use)


def _cost_before_unsorting(node: Node) -> Node:
    """Take the labels to a softmax inside a group, so that it can fuse with its cost."""
    probabilities, labels = node.inputs
    found = single_gather(probabilities)
    if not found or found[1].use is not Use.PERMUTATION:
        return node
    softmax, index = found
    if not isinstance(softmax.op, Softmax) or not isinstance(labels.op, Known):
        return node
    moved = spaces.compose(labels.indexes[0], spaces.inverse(index, softmax.space))
    labels = flat_node(Known(), (), labels.type, labels.layer, softmax.space, [moved])
    cost = flat_node(node.op, [softmax, labels], node.type, node.layer, softmax.space)
    return flat_node(Gather(), [cost], node.type, node.layer, node.space, [index])
