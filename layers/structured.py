"""Costs over whole label sequences (CRF, CTC) and over very many classes (hierarchical softmax, NCE); drawing ids."""

from __future__ import annotations

from collections.abc import Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.attributes import BiasAttr, ExtraAttr, ParamAttr, check_number, salt
from rgm.layers.base.layer import Build, Implied, Layer, Meaning, part_name
from rgm.layers.base.network import require
from rgm.layers.base.parts import (
    Layers,
    ParamAttrs,
    add_layer,
    bias_of,
    expect_size,
    size_of,
    usable,
    weight_attrs,
    weights,
    whole,
)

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
    """For each sample, -log P(label) under a linear-chain CRF. What it predicts is the best path, `NAME.path`."""
    kind = "crf_layer"
    size, (attr,) = _size(kind, input, size), weight_attrs(kind, param_attr)

    def transitions(builder: Builder) -> Node:
        return builder.weights(attr.parameter(f"_{cost.full_name}.w0", size + 2, size))

    def build(builder: Builder, scores: Node, label: Node) -> Node:
        return builder.add(ops.CrfCost(), scores, label, transitions(builder))

    def decode(builder: Builder, scores: Node) -> Node:
        return builder.add(ops.Viterbi(), scores, transitions(builder))

    cost = _cost(kind, name, [input, label], build, layer_attr, weight)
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
    """The ids of the best path. Given a label, `NAME.error` is 1 for each wrong token, which `sum_evaluator` reads."""
    kind = "crf_decoding_layer"
    size, (attr,) = _size(kind, input, size), weight_attrs(kind, param_attr)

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
    """For each sample, -log P(label) over all alignments. The input is probabilities, and its last class the blank."""
    op = ops.CtcCost(_size("ctc_layer", input, size) - 1, bool(norm_by_times))

    def build(builder: Builder, probabilities: Node, label: Node) -> Node:
        return builder.add(op, probabilities, label)

    cost = _cost("ctc_layer", name, [input, label], build, layer_attr)
    cost.predicts, cost.implies = (input,), Implied("ctc_fit", {"input": input, "label": label})
    input.meanings.append(Meaning("ctc", label))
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
    """As `ctc_layer`, but it takes the softmax of its input itself, and any class can be the blank."""
    kind = "warp_ctc_layer"
    _size(kind, input, size)
    op = ops.CtcCost(whole(f"{kind}: blank", blank, 0), bool(norm_by_times))

    def build(builder: Builder, scores: Node, label: Node) -> Node:
        return builder.add(op, builder.add(ops.Softmax(), scores), label)

    cost = _cost(kind, name, [input, label], build, layer_attr)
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
    """-log P(label) under a binary tree of logistic choices, in time that grows with the logarithm of the classes."""
    kind = "hsigmoid"
    inputs, classes = usable(kind, input), whole(f"{kind}: num_classes", num_classes, 2)
    attrs, bias = weight_attrs(kind, param_attr, len(inputs)), bias_of(kind, bias_attr, default=True)

    def build(builder: Builder, *nodes: Node) -> Node:
        x, tables = _tables(builder, nodes[:-1], attrs, bias, classes - 1)
        return builder.add(ops.TreeCost(classes, bias is not None), x, nodes[-1], *tables)

    return _cost(kind, name, [*inputs, label], build, layer_attr)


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
    """Noise-contrastive estimation: the cost of telling the label from classes drawn from `neg_distribution`."""
    kind = "nce_layer"
    inputs, classes = usable(kind, input), whole(f"{kind}: num_classes", num_classes, 2)
    attrs, bias = weight_attrs(kind, param_attr, len(inputs)), bias_of(kind, bias_attr, default=True)
    count = whole(f"{kind}: num_neg_samples", num_neg_samples)
    distribution = () if neg_distribution is None else tuple(neg_distribution)
    require(distribution or neg_distribution is None, f"{kind}: neg_distribution is empty")
    for share in distribution:
        check_number(f"{kind}: each entry of neg_distribution", share, 0)
    op = ops.NoiseContrast(classes, bias is not None, tuple(map(float, distribution)))

    def build(builder: Builder, *nodes: Node) -> Node:
        x, tables = _tables(builder, nodes[:-1], attrs, bias, classes)
        return builder.add(op, x, nodes[-1], builder.add(ops.Uniform(count, salt(builder)), x), *tables)

    return _cost(kind, name, [*inputs, label], build, layer_attr, weight)


def sampling_id_layer(input: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """An id drawn from each row's probabilities."""
    kind = "sampling_id_layer"

    def build(builder: Builder, probabilities: Node) -> Node:
        return builder.add(ops.DrawId(), probabilities, builder.add(ops.Uniform(1, salt(builder)), probabilities))

    return add_layer(kind, name, [input], size_of(kind, input), build, layer_attr=layer_attr)


def _size(kind: str, input: Layer, size: int | None) -> int:
    if size is not None:
        expect_size(kind, "its input", input, size)
    return size_of(kind, input)


def _cost(
    kind: str,
    name: str | None,
    inputs: Sequence[Layer],
    build: Build,
    layer_attr: ExtraAttr | None,
    weight: Layer | None = None,
) -> Layer:
    def weighted(builder: Builder, *nodes: Node) -> Node:
        return builder.add(ops.Scale(), build(builder, *nodes[:-1]), nodes[-1])

    if weight is not None:
        expect_size(kind, "weight", weight, 1)
    given = [*inputs, weight] if weight else inputs
    cost = add_layer(kind, name, given, 1, weighted if weight else build, layer_attr=layer_attr)
    cost.is_cost = True
    return cost


def _tables(
    builder: Builder, inputs: Sequence[Node], attrs: Sequence[ParamAttr], bias: ParamAttr | None, height: int
) -> tuple[Node, list[Node]]:
    """The inputs side by side, and the tables that a `CandidateCost` takes for them."""
    tables = [weights(builder, attrs[slot], slot, height, x.width) for slot, x in enumerate(inputs)]
    if bias:
        tables.append(builder.part(weights(builder, bias, "bias", 1, height), 0, height, 1))
    return builder.add(ops.Concat(), *inputs) if len(inputs) > 1 else inputs[0], tables
