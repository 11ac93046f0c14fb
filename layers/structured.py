"""Costs over whole label sequences (CRF, CTC) and over very many classes (hierarchical softmax, NCE); drawing ids."""

from collections.abc import Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import Layers, ParamAttrs, bias_of, input_size, size_of, usable, weight_attrs, whole
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr, check_number, salt
from rgm.layers.base.layer import Implied, Layer, Meaning, part_name
from rgm.layers.base.network import require
from rgm.layers.base.parts import add_layer, applying, weights
from rgm.layers.costs import add_cost

__all__ = [
    "crf_decoding_layer",
    "crf_layer",
    "ctc_layer",
    "hsigmoid",
    "nce_layer",
    "sampling_id_layer",
    "warp_ctc_layer",
]


def crf_layer(
    input: Layer,
    label: Layer,
    size: int | None = None,
    weight: Layer | None = None,
    param_attr: ParamAttr | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The cost of a linear-chain conditional random field (CRF): `-log P(label)`, one row for each sample.

    For n tags the parameter is [n + 2, n]: start scores, end scores, then transitions [from, to]. The tokens of a
    nested sample form one chain; for a chain in each subsequence, call this in a group. Prediction gives the best path,
    the layer `NAME.path`. A large negative score, such as -10000, forbids a transition.

    Args:
        input: A sequence with a score for each token and tag.
        label: The true tag of each token, as ids.
        size: The number of tags. If given, it must be the input's size.
        weight: A layer of size 1 that multiplies each sample's cost.
        param_attr: How the weights start and learn, as a `ParamAttr`.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "crf_layer"
    size, (attr,) = input_size(kind, input, size), weight_attrs(kind, param_attr)

    def transitions(builder: Builder) -> Node:
        return builder.weights(attr.parameter(f"_{cost.full_name}.w0", size + 2, size))

    def build(builder: Builder, scores: Node, label: Node) -> Node:
        return builder.add(ops.CrfCost(), scores, label, transitions(builder))

    def decode(builder: Builder, scores: Node) -> Node:
        return builder.add(ops.Viterbi(), scores, transitions(builder))

    cost = add_cost(kind, name, [input, label], build, layer_attr, weight=weight)
    path = add_layer("crf_decoding_layer", f"{cost.name}.path", [input], size, decode)
    path.meanings.append(Meaning("trained", label))
    cost.predicts = (path,)
    return cost


def crf_decoding_layer(
    input: Layer,
    size: int | None = None,
    label: Layer | None = None,
    param_attr: ParamAttr | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The best path of a linear-chain CRF, by Viterbi decoding: a tag's id for each token.

    Args:
        input: A sequence with a score for each token and tag.
        size: The number of tags. If given, it must be the input's size.
        label: The true tags. With them, `NAME.error` is 1 for each wrong token, and `sum_evaluator` on this layer gives
            the error rate.
        param_attr: A `ParamAttr` with the name of a `crf_layer`'s parameter, to decode with the transitions that it
            learns.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: An `ExtraAttr`. Ids can have no dropout or error clipping, so one that sets either is refused.
    """
    kind = "crf_decoding_layer"
    size, (attr,) = input_size(kind, input, size), weight_attrs(kind, param_attr)

    def build(builder: Builder, scores: Node, label: Node | None = None) -> Node:
        path = builder.add(ops.Viterbi(), scores, weights(builder, attr, 0, size + 2, size))
        if label:
            builder.name(part_name(builder.layer, "error"), builder.add(ops.Mismatch(), path, label))
        return path

    layer = add_layer(kind, name, [input] if label is None else [input, label], size, build, layer_attr=layer_attr)
    if label is not None:
        layer.meanings.append(Meaning("choice", label))
        layer.implies = Implied("accuracy", {"input": layer, "label": label})
    return layer


def ctc_layer(
    input: Layer,
    label: Layer,
    size: int | None = None,
    name: str | None = None,
    norm_by_times: bool = False,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The cost of connectionist temporal classification (CTC): `-log P(label)` over all alignments.

    It has one row for each sample. A sample needs an input row for each label, and one more between equal neighbours;
    with fewer it costs 0, and a warning names the first such sample.

    Args:
        input: A sequence of probabilities for each class. The last class is the blank.
        label: A sequence of ids, without blanks.
        size: The number of classes, with the blank. If given, it must be the input's size.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        norm_by_times: Whether to divide the gradient, but not the cost, by the input's length.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    op = ops.CtcCost(input_size("ctc_layer", input, size) - 1, bool(norm_by_times))
    cost = add_cost("ctc_layer", name, [input, label], applying(op), layer_attr, role="ctc")
    cost.implies = Implied("ctc_fit", {"input": input, "label": label})
    return cost


def warp_ctc_layer(
    input: Layer,
    label: Layer,
    size: int | None = None,
    name: str | None = None,
    blank: int = 0,
    norm_by_times: bool = False,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The CTC cost of `ctc_layer`, from unnormalised scores and with any class as the blank.

    Args:
        input: A sequence of scores for each class, of which this takes the softmax.
        label: A sequence of ids, without blanks.
        size: The number of classes, with the blank. If given, it must be the input's size.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        blank: The id of the blank.
        norm_by_times: Whether to divide the gradient, but not the cost, by the input's length.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "warp_ctc_layer"
    input_size(kind, input, size)
    op = ops.CtcCost(whole(f"{kind}: blank", blank, 0), bool(norm_by_times))

    def build(builder: Builder, scores: Node, label: Node) -> Node:
        return builder.add(op, builder.add(ops.Softmax(), scores), label)

    cost = add_cost(kind, name, [input, label], build, layer_attr)
    cost.predicts, cost.implies = (input,), Implied("ctc_fit", {"input": input, "label": label})
    return cost


def hsigmoid(
    input: Layers,
    label: Layer,
    num_classes: int,
    name: str | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttrs = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The cost of a hierarchical softmax: `-log P(label)` for each row, under a binary tree of logistic choices.

    Each input has weights of [num_classes - 1, its size], a row for each node of the tree. A label's path has about
    `log2(num_classes)` nodes, and only those are scored.

    Args:
        input: The features: a layer, or a list of them.
        label: The true class of each row, as an id.
        num_classes: The number of classes, at least 2.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        param_attr: How the weights start and learn, as a `ParamAttr`, or a list with one for each input.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "hsigmoid"
    inputs, classes = usable(kind, input), whole(f"{kind}: num_classes", num_classes, 2)
    attrs, bias = weight_attrs(kind, param_attr, len(inputs)), bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, *nodes: Node) -> Node:
        x, tables = _tables(builder, nodes[:-1], attrs, bias, classes - 1)
        return builder.add(ops.TreeCost(classes, bias is not None), x, nodes[-1], *tables)

    return add_cost(kind, name, [*inputs, label], build, layer_attr)


def nce_layer(
    input: Layers,
    label: Layer,
    num_classes: int,
    weight: Layer | None = None,
    num_neg_samples: int = 10,
    neg_distribution: Sequence[float] | None = None,
    name: str | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
    *,
    param_attr: ParamAttrs = None,
) -> Layer:
    """Noise-contrastive estimation (NCE): for each row, the cost of telling the label from classes drawn as noise.

    Each input has weights of [num_classes, its size]. Noise is drawn in testing too, and the cost is not a
    log-likelihood. To predict, use the weights in a `trans_full_matrix_projection`, with the bias and a sigmoid.

    Args:
        input: The features: a layer, or a list of them.
        label: The true class of each row, as an id.
        num_classes: The number of classes, from 2 to 2 ** 24.
        weight: A layer of size 1 that multiplies each row's cost.
        num_neg_samples: How many classes are drawn for each row.
        neg_distribution: The probability of drawing each class, which must sum to 1. By default it is uniform.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        bias_attr: Whether there is a bias, or a `ParamAttr` for it. By default there is one.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
        param_attr: How the weights start and learn, as a `ParamAttr`, or a list with one for each input.
    """
    kind = "nce_layer"
    inputs, classes = usable(kind, input), whole(f"{kind}: num_classes", num_classes, 2)
    attrs, bias = weight_attrs(kind, param_attr, len(inputs)), bias_of(kind, bias_attr, default=True)
    count = whole(f"{kind}: num_neg_samples", num_neg_samples)
    given = () if neg_distribution is None else neg_distribution
    distribution = tuple(check_number(f"{kind}: each entry of neg_distribution", share, 0) for share in given)
    require(distribution or neg_distribution is None, f"{kind}: neg_distribution is empty")
    op = ops.NoiseContrast(classes, bias is not None, distribution)

    def build(builder: Builder, *nodes: Node) -> Node:
        x, tables = _tables(builder, nodes[:-1], attrs, bias, classes)
        return builder.add(op, x, nodes[-1], builder.add(ops.Uniform(count, salt(builder)), x), *tables)

    return add_cost(kind, name, [*inputs, label], build, layer_attr, weight=weight)


def sampling_id_layer(input: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """An id drawn at random for each row, with a probability in proportion to that column's value.

    Args:
        input: A probability for each class.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: An `ExtraAttr`. Ids can have no dropout or error clipping, so one that sets either is refused.
    """
    kind = "sampling_id_layer"

    def build(builder: Builder, probabilities: Node) -> Node:
        return builder.add(ops.DrawId(), probabilities, builder.add(ops.Uniform(1, salt(builder)), probabilities))

    return add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)


def _tables(
    builder: Builder, inputs: Sequence[Node], attrs: Sequence[ParamAttr], bias: ParamAttr | None, height: int
) -> tuple[Node, list[Node]]:
    """The inputs side by side, and the tables that a `CandidateCost` takes for them."""
    tables = [weights(builder, attrs[slot], slot, height, x.width) for slot, x in enumerate(inputs)]
    if bias:
        tables.append(builder.part(weights(builder, bias, "bias", 1, height), 0, height, 1))
    return builder.add(ops.Concat(), *inputs) if len(inputs) > 1 else inputs[0], tables
