"""Predicting items of a catalogue: the next product, the next basket, one of very many labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.activations import SoftmaxActivation
from rgm.layers.base.arguments import expect_size, size_of, usable, weight_attrs, whole
from rgm.layers.base.attributes import ZEROS, ParamAttr, check_number, salt
from rgm.layers.base.layer import Layer, Meaning
from rgm.layers.base.network import current, here, refuse, require
from rgm.layers.base.parts import activate, add_layer, completed, product, summed, weights
from rgm.layers.base.scans import scan
from rgm.ops.items import FEATURES

__all__ = ["item_cost", "item_softmax", "recency_weights"]

_MOST_LABELS = 64  # of a larger basket, a sampled cost takes this many at random
_TINY = 1e-20  # keeps the reciprocal and the logarithm of 0 finite


@dataclass(eq=False, repr=False)
class ItemSoftmax(Layer):
    """What `item_softmax` returns. It keeps the parts of its scores, of which a sampled cost computes only a few.

    Attributes:
        parts: Once it is built, its input, table and bias, and then any list of earlier items and their terms.
    """

    parts: list[Node] = field(default_factory=list)


def item_softmax(
    input: Layer,
    size: int,
    history: Layer | None = None,
    name: str | None = None,
    param_attr: ParamAttr | None = None,
    bias_attr: ParamAttr | None = None,
    capacity: int = 128,
) -> Layer:
    """A probability for each item: `softmax(x Eᵀ + b + r)`, where `r` is a term for the sample's own earlier items.

    `r` is 0 for an item that `history` has not had, up to and including this step. For any other it weighs how often
    and how lately the item came, by weights that are computed from `x`, and adds a learnt number for the item. So it
    can learn to favour such items, or to shun them. Its cost follows their number, and not `size`.

    Args:
        input: The state `x`, such as a recurrent layer's output.
        size: The number of items.
        history: The sample's items, as a sequence of ids or of sets. It is nested as the input is, or more deeply for
            a prediction from all of an inner sequence.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        param_attr: How the table `E` of [size, input.size] starts and learns. Give it the name of an embedding's
            table to share that.
        bias_attr: How the bias starts and learns, such as `data.prior(target)`. By default it starts at 0.
        capacity: How many different items a sample remembers. Beyond that it forgets the one that came longest ago.

    Example:
        table = ParamAttr("products", initial_std=0.05)
        states = simple_gru2(embedding_layer(baskets, 64, param_attr=table), 64)
        chances = item_softmax(states, baskets.size, history=baskets, param_attr=table)
    """
    kind, network = "item_softmax", current()
    inputs = usable(kind, [input] if history is None else [input, history])
    size, capacity = whole(f"{kind}: size", size, 2), whole(f"{kind}: capacity", capacity)
    table_attr, bias_attr = weight_attrs(kind, [param_attr, bias_attr or ZEROS], 2)
    if history is not None:
        expect_size(kind, "history", history, size)

    def build(builder: Builder, x: Node, items: Node | None = None) -> Node:
        table, bias = weights(builder, table_attr, 0, size, x.width), weights(builder, bias_attr, "bias", 1, size)
        scores = builder.add(ops.Add(), builder.add(ops.Linear(transposed=True), x, table), bias)
        repeats = _repeats(builder, x, items, capacity) if items else []
        layer.parts = [x, table, builder.part(bias, 0, size, 1), *repeats]
        return builder.add(ops.AddAtItems(), scores, *repeats) if repeats else scores

    act = SoftmaxActivation()
    complete = completed(kind, build, act, None, keeps_sparse=True)
    layer = ItemSoftmax(kind, network.name(name, kind), size, tuple(inputs), network.scope, here(), complete, act)
    layer.meanings.append(Meaning("class"))
    return network.add(layer)


def _repeats(builder: Builder, x: Node, items: Node, capacity: int) -> list[Node]:
    """The list of a sample's items so far, and the term for each."""

    def step(given: Node, record: Node) -> list[Node]:
        return [builder.add(ops.RecentItems(items.width), record, builder.add(ops.ItemList(capacity), given))]

    (record,) = scan(builder, [items], [4 * capacity + 1], step)
    if inner := max(record.type.depth - x.type.depth, 0):
        record = builder.add(ops.FirstOrLast(last=True, levels=inner), record)
    weighed = product(builder, x, weights(builder, ZEROS, "repeats", x.width, FEATURES))
    factors = summed(builder, [weighed, weights(builder, ZEROS, "repeatbias", 1, FEATURES)])
    terms = builder.add(ops.RepeatScores(), record, factors, weights(builder, ZEROS, "habits", items.width, 1))
    return [builder.add(ops.Columns(0, capacity), record), terms]


def item_cost(
    input: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str | None = None,
    sampled: int | None = None,
    frequencies: Sequence[float] | None = None,
) -> Layer:
    """The cross-entropy of a softmax over items: `-log p[label]` for each row, or its mean over a set of labels.

    With `sampled`, training scores only the labels, the sample's earlier items and that many drawn items, whose scores
    are corrected by the logarithm of their chance. Testing and prediction always score all items.
    Of a basket of more than 64 items, a sampled cost takes 64 at random.

    Args:
        input: A probability for each item. To be sampled, it must be an `item_softmax`.
        label: The true item of each row as an id, or a set of them as a sparse row. An empty set costs nothing.
        weight: A layer of size 1 that multiplies each row's cost.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        sampled: How many items to draw for each row.
        frequencies: How common each item is, such as `data.frequencies(target)`. Half of the draws then follow these.
            By default all are uniform.
    """
    kind = "item_cost"
    inputs = usable(kind, [input, label] if weight is None else [input, label, weight])
    expect_size(kind, "label", label, size_of(kind, input))
    if weight is not None:
        expect_size(kind, "weight", weight, 1)
    require(sampled is not None or frequencies is None, f"{kind}: frequencies are only for drawing: give sampled")
    op = None if sampled is None else _sampling(input, whole(f"{kind}: sampled", sampled), frequencies)

    def build(builder: Builder, probabilities: Node, labels: Node, factor: Node | None = None) -> Node:
        is_set = labels.type.kind == "sparse"
        input.meanings.append(Meaning("ranked" if is_set else "class", label))
        cost = builder.add(ops.SetCrossEntropy() if is_set else ops.CrossEntropy(), probabilities, labels)
        if op and isinstance(input, ItemSoftmax):
            cost = builder.add(ops.IfTraining(), _sampled_cost(builder, op, labels, *input.parts), cost)
        return builder.add(ops.Scale(), cost, factor) if factor else cost

    cost = add_layer(kind, name, inputs, 1, build, keeps_sparse=True)
    cost.is_cost, cost.predicts = True, (input,)
    return cost


def _sampling(input: Layer, draws: int, frequencies: Sequence[float] | None) -> ops.SampledSoftmaxCost:
    """The op of a sampled cost. An item's tickets, its weight in a draw, are 1 plus its frequency over the mean one."""
    if not isinstance(input, ItemSoftmax):
        refuse(f"item_cost: only an item_softmax can be sampled, and '{input.name}' is none")
    given = [0.0] * input.size if frequencies is None else frequencies
    counts = np.array([check_number("item_cost: each frequency", each, 0) for each in given])
    tickets = 1 + np.rint(counts * len(counts) / (counts.sum() or 1)).astype(int)
    return ops.SampledSoftmaxCost(input.size, True, draws, tuple(tickets.tolist()))


def _sampled_cost(builder: Builder, op: ops.Op, labels: Node, x: Node, table: Node, bias: Node, *repeats: Node) -> Node:
    """Add the sampled cost `op`, on the labels and the `parts` of an `ItemSoftmax`."""
    chances = builder.add(ops.Uniform(2, salt(builder)), x)
    for_labels, for_draws = (builder.add(ops.Columns(column, 1), chances) for column in range(2))
    wanted = builder.add(ops.ItemList(_MOST_LABELS if labels.type.kind == "sparse" else 1), labels, for_labels)
    earlier = repeats or [builder.add(ops.Constant((0.0,)), x)] * 2
    return builder.add(op, x, wanted, for_draws, *earlier, table, bias)


def recency_weights(input: Layer, power: float = 1.0, name: str | None = None) -> Layer:
    """Weights for a cost under which later steps count for more: the k-th of n labelled steps has `(k / n) ** power`.

    A sample's weights are then scaled to the sum that they had, so costs stay comparable.

    Args:
        input: A sequence of size 1 that is 1 at the steps with a label and 0 at others, such as `data.known(target)`.
        power: From 0, which changes nothing, to 16.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
    """
    kind = "recency_weights"
    expect_size(kind, "its input", input, 1)
    require(check_number(f"{kind}: power", power, 0) <= 16, f"{kind}: power must be at most 16, not {power}")

    def build(builder: Builder, known: Node) -> Node:
        def total(x: Node) -> Node:
            return builder.add(ops.Expand(), builder.add(ops.Pool("sum", x.type.depth), x), x)

        def divided(x: Node, by: Node) -> Node:  # 0 / 0 is 0
            inverse = activate(builder, "reciprocal", builder.add(ops.Affine(1.0, _TINY), by))
            return builder.add(ops.Multiply(), x, inverse)

        (rank,) = scan(builder, [known], [1], lambda x, before: [builder.add(ops.Add(), x, before)])
        count = total(known)
        logs = activate(builder, "log", builder.add(ops.Affine(1.0, _TINY), divided(rank, count)))
        raw = builder.add(ops.Multiply(), known, activate(builder, "exp", builder.add(ops.Affine(float(power)), logs)))
        return builder.add(ops.Multiply(), divided(raw, total(raw)), count)

    return add_layer(kind, name, [input], 1, build)
