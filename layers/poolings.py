"""Ways to make one row of many, passed to `pooling_layer` as `pooling_type=AvgPooling()`."""

from typing import Literal

from rgm import ops
from rgm.builder import Builder
from rgm.errors import suggest
from rgm.graph.nodes import Node
from rgm.layers.base.arguments import ParamAttrs, weight_attrs, whole
from rgm.layers.base.attributes import ZEROS
from rgm.layers.base.layer import part_name
from rgm.layers.base.network import require
from rgm.layers.base.parts import activate, weights

__all__ = ["AttentionPooling", "AvgPooling", "BasePoolingType", "MaxPooling", "SquareRootNPooling", "SumPooling"]

Method = Literal["max", "sum", "average", "sqrt"]
_METHODS: dict[str, Method] = {"average": "average", "sum": "sum", "squarerootn": "sqrt"}  # by strategy


class BasePoolingType:
    """The base class of the values of `pooling_layer`'s `pooling_type`. An empty sequence gives zeros in all."""

    method: Method

    def apply(self, builder: Builder, sequence: Node, levels: int) -> Node:
        """Build the node that pools away the innermost `levels` of `sequence`."""
        return builder.add(ops.Pool(self.method, levels), sequence)


class MaxPooling(BasePoolingType):
    """Pooling by the maximum of each column. The gradient goes to the first row that reaches it.

    Args:
        output_max_index: Not supported: True is refused.
    """

    method = "max"

    def __init__(self, output_max_index: bool | None = None) -> None:
        require(not output_max_index, "MaxPooling: output_max_index=True is not supported")


class AvgPooling(BasePoolingType):
    """Pooling by the mean of the rows.

    Args:
        strategy: 'average' for the mean. 'sum' makes it `SumPooling`, and 'squarerootn' makes it `SquareRootNPooling`.
    """

    STRATEGY_AVG = "average"
    STRATEGY_SUM = "sum"
    STRATEGY_SQROOTN = "squarerootn"

    def __init__(self, strategy: str = STRATEGY_AVG) -> None:
        require(strategy in _METHODS, f"AvgPooling has no strategy {strategy!r}. {suggest(str(strategy), _METHODS)}")
        self.method = _METHODS[strategy]


class SumPooling(BasePoolingType):
    """Pooling by the sum of the rows."""

    method = "sum"


class SquareRootNPooling(BasePoolingType):
    """Pooling by the sum of the rows, divided by the square root of their number."""

    method = "sqrt"


class AttentionPooling(BasePoolingType):
    """Pooling by attention: the mean of the rows, weighted by `softmax(tanh(x W + b) v)`.

    `get_output_layer(pooled, "weights")` gives the attention weights, which can also be asked for as `NAME.weights`.

    Args:
        size: The width of `W`. By default that of the input.
        param_attr: How `W` and `v` start and learn, as a `ParamAttr`, or a list with one for each.
    """

    method = "sum"

    def __init__(self, size: int | None = None, param_attr: ParamAttrs = None) -> None:
        self.size = None if size is None else whole("AttentionPooling: size", size)
        self.attrs = weight_attrs("AttentionPooling", param_attr, 2)

    def apply(self, builder: Builder, sequence: Node, levels: int) -> Node:
        size = self.size or sequence.width
        keys = builder.add(ops.Linear(), sequence, weights(builder, self.attrs[0], 0, sequence.width, size))
        keys = activate(builder, "tanh", builder.add(ops.Add(), keys, weights(builder, ZEROS, "keybias", 1, size)))
        scores = builder.add(ops.Linear(), keys, weights(builder, self.attrs[1], 1, size, 1))
        alphas = builder.name(part_name(builder.layer, "weights"), builder.add(ops.SequenceSoftmax(levels), scores))
        return super().apply(builder, builder.add(ops.Scale(), sequence, alphas), levels)
