"""Costs that are a function of one row. Training minimises the sum of all rows."""

from collections.abc import Callable, Sequence

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import expect_size, listed, size_of
from rgm.layers.base.attributes import ExtraAttr, check_number
from rgm.layers.base.layer import Build, Implied, Layer, Meaning
from rgm.layers.base.network import require
from rgm.layers.base.parts import activate, add_layer, applying, difference
from rgm.layers.evaluators import classification_error_evaluator
from rgm.spec.heads import Role

__all__ = [
    "classification_cost",
    "cross_entropy",
    "cross_entropy_with_selfnorm",
    "huber_cost",
    "multi_binary_label_cross_entropy",
    "rank_cost",
    "regression_cost",
    "sum_cost",
]

Evaluate = Callable[..., object]
TINY = 1e-30
RANK_LIMIT = 40.0

_row_sum = applying(ops.Reduce(1))
_log_loss = applying(ops.CrossEntropy())


def classification_cost(
    input: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str | None = None,
    evaluator: Evaluate | Sequence[Evaluate] | None = classification_error_evaluator,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The cross-entropy of a softmax, `-log p[label]` for each row, with an evaluator of the error rate.

    Args:
        input: A probability for each class. A layer that ends with any activation but `SoftmaxActivation` is refused.
        label: The true class of each row, as an id.
        weight: A layer of size 1 that multiplies each row's cost.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        evaluator: An evaluator function, a list of them, or None. Each is called with this `input`, `label` and
            `weight`.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "classification_cost"
    size_of(kind, input)
    require(
        input.activation is None or input.activation.name == "softmax",
        f"{kind} needs a softmax, but '{input.name}' has {input.activation}."
        " Give it act=SoftmaxActivation(), or use cross_entropy for other probabilities.",
    )
    cost = add_cost("cost", name, [input, label], _log_loss, layer_attr, weight=weight, role="class")
    cost.implies = Implied("accuracy", {"input": input, "label": label} | ({"weight": weight} if weight else {}))
    for evaluate in [] if evaluator is None else listed(evaluator):
        require(callable(evaluate), f"{kind}: evaluator must be a function such as auc_evaluator, not {evaluate!r}")
        evaluate(name=evaluate.__name__, input=input, label=label, weight=weight)
    return cost


def cross_entropy(
    input: Layer, label: Layer, name: str | None = None, coeff: float = 1.0, layer_attr: ExtraAttr | None = None
) -> Layer:
    """The cross-entropy `-log p[label]` for each row.

    Args:
        input: A probability for each class, from any activation.
        label: The true class of each row, as an id.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        coeff: A number that multiplies the cost.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    cost = add_cost("cross_entropy", name, [input, label], _log_loss, layer_attr, coeff=coeff, role="class")
    cost.implies = Implied("accuracy", {"input": input, "label": label})
    return cost


def cross_entropy_with_selfnorm(
    input: Layer,
    label: Layer,
    name: str | None = None,
    coeff: float = 1.0,
    softmax_selfnorm_alpha: float = 0.1,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """Self-normalising cross-entropy: `-log(x[label] / Z) + alpha * log(Z) ** 2` for each row, with `Z = sum(x)`.

    Args:
        input: A positive, unnormalised score `x` for each class, as `ExpActivation` gives.
        label: The true class of each row, as an id.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        coeff: A number that multiplies the cost.
        softmax_selfnorm_alpha: `alpha`, the weight of the penalty that draws `Z` towards 1.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    kind = "cross_entropy_with_selfnorm"
    alpha = check_number(f"{kind}: softmax_selfnorm_alpha", softmax_selfnorm_alpha)

    def build(builder: Builder, x: Node, label: Node) -> Node:
        log_total = activate(builder, "log", _row_sum(builder, x))
        penalty = builder.add(ops.Affine(alpha), activate(builder, "square", log_total))
        return builder.add(ops.Add(), _log_loss(builder, x, label), log_total, penalty)

    return add_cost(kind, name, [input, label], build, layer_attr, coeff=coeff, role="class")


def regression_cost(
    input: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The squared error `sum((input - label) ** 2)` for each row.

    Args:
        input: The predicted values.
        label: The true values, of the same size.
        weight: A layer of size 1 that multiplies each row's cost.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    size_of("regression_cost", input, label)

    def build(builder: Builder, x: Node, target: Node) -> Node:
        return _row_sum(builder, activate(builder, "square", difference(builder, x, target)))

    return add_cost("regression_cost", name, [input, label], build, layer_attr, weight=weight, role="trained")


def multi_binary_label_cross_entropy(
    input: Layer, label: Layer, name: str | None = None, coeff: float = 1.0, layer_attr: ExtraAttr | None = None
) -> Layer:
    """Binary cross-entropy summed over the classes: `-sum(y * log(p) + (1 - y) * log(1 - p))` for each row.

    Args:
        input: The probability `p` that each class applies, as `SigmoidActivation` gives.
        label: `y`: a dense or sparse row of 0 and 1 of the same size, or the id of the one class that applies.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        coeff: A number that multiplies the cost.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """

    def build(builder: Builder, probabilities: Node, label: Node) -> Node:
        if label.type.kind == "ids":
            label = builder.add(ops.Densify(probabilities.width), label)

        def term(p: Node, y: Node) -> Node:
            # A probability that has rounded to 0 must cost nothing where its label is 0, and 0 * log(0) is NaN.
            return builder.add(ops.Multiply(), activate(builder, "log", builder.add(ops.Affine(1.0, TINY), p)), y)

        opposites = (builder.add(ops.Affine(-1.0, 1.0), each) for each in (probabilities, label))
        both = builder.add(ops.Add(), term(probabilities, label), term(*opposites))
        return builder.add(ops.Affine(-1.0), _row_sum(builder, both))

    return add_cost(
        "multi_binary_label_cross_entropy", name, [input, label], build, layer_attr, coeff=coeff, role="trained"
    )


def huber_cost(
    input: Layer, label: Layer, name: str | None = None, coeff: float = 1.0, layer_attr: ExtraAttr | None = None
) -> Layer:
    """The modified Huber loss of a binary classifier, for each row.

    With the margin `m = input * (2 * label - 1)`, it is 0 above 1, `(1 - m) ** 2` down to -1, and `-4 * m` below that.

    Args:
        input: A score of size 1, which is positive for class 1.
        label: 0 or 1, as an id or a number.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        coeff: A number that multiplies the cost.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    expect_size("huber_cost", "its input", input, 1)

    def build(builder: Builder, score: Node, label: Node) -> Node:
        margin = builder.add(ops.Multiply(), score, builder.add(ops.Affine(2.0, -1.0), _zero_or_one(builder, label)))
        short, far = (activate(builder, "relu", builder.add(ops.Affine(-1.0, edge), margin)) for edge in (1.0, -1.0))
        return builder.add(ops.Multiply(), difference(builder, short, far), builder.add(ops.Add(), short, far))

    return add_cost("huber_cost", name, [input, label], build, layer_attr, coeff=coeff, role="trained")


def rank_cost(
    left: Layer,
    right: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str | None = None,
    coeff: float = 1.0,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """The pairwise ranking loss of RankNet: `log(1 + exp(o)) - label * o` for each row.

    `o` is `left - right`, clamped to [-40, 40]. Prediction gives both scores.

    Args:
        left, right: The scores of the two items, each of size 1.
        label: The probability that `left` ranks higher, as a number or as the id 0 or 1.
        weight: A layer of size 1 that multiplies each row's cost.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        coeff: A number that multiplies the cost.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    expect_size("rank_cost", "left", left, 1)
    expect_size("rank_cost", "right", right, 1)

    def build(builder: Builder, left: Node, right: Node, label: Node) -> Node:
        gap = _clamped(builder, difference(builder, left, right), RANK_LIMIT)
        expected = builder.add(ops.Multiply(), gap, _zero_or_one(builder, label))
        return difference(builder, activate(builder, "softrelu", gap), expected)

    cost = add_cost("rank_cost", name, [left, right, label], build, layer_attr, weight=weight, coeff=coeff)
    cost.predicts = (left, right)
    return cost


def sum_cost(input: Layer, name: str | None = None, layer_attr: ExtraAttr | None = None) -> Layer:
    """The sum of each row, as a cost. It turns any dense layer into one that training minimises.

    Args:
        input: The values to sum.
        name: The layer's name, by which it can be printed, asked for or remembered. By default one is made up.
        layer_attr: Dropout and error clipping, as an `ExtraAttr`.
    """
    cost = add_cost("sum_cost", name, [input], _row_sum, layer_attr)
    cost.predicts = (input,)
    return cost


def add_cost(
    kind: str,
    name: str | None,
    inputs: Sequence[Layer],
    build: Build,
    layer_attr: ExtraAttr | None,
    *,
    weight: Layer | None = None,
    coeff: float = 1.0,
    role: Role | None = None,
) -> Layer:
    """Add a cost, times its `weight` and `coeff`. With a `role`, it predicts its first input, whose label is next."""
    coeff = check_number(f"{kind}: coeff", coeff)
    if weight is not None:
        expect_size(kind, "weight", weight, 1)

    def weighted(builder: Builder, *nodes: Node) -> Node:
        cost = build(builder, *nodes[: len(inputs)])
        cost = builder.add(ops.Scale(), cost, nodes[-1]) if weight else cost
        return cost if coeff == 1 else builder.add(ops.Affine(coeff), cost)

    layer = add_layer(kind, name, [*inputs, weight] if weight else inputs, 1, weighted, layer_attr=layer_attr)
    layer.is_cost = True
    if role:
        layer.predicts = (inputs[0],)
        inputs[0].meanings.append(Meaning(role, inputs[1]))
    return layer


def _zero_or_one(builder: Builder, label: Node) -> Node:
    """A label that may come as an id, as a number."""
    return builder.add(ops.Columns(1, 1), builder.add(ops.Densify(2), label)) if label.type.kind == "ids" else label


def _clamped(builder: Builder, x: Node, limit: float) -> Node:
    """`x` clamped to [-limit, limit] in value only: a pair that is ranked very wrongly must still get its gradient."""
    above, below = (activate(builder, "relu", builder.add(ops.Affine(sign, -limit), x)) for sign in (1.0, -1.0))
    return builder.add(ops.Add(), x, builder.add(ops.ClipGradient(TINY), difference(builder, below, above)))
