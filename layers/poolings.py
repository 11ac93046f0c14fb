"""Ways to make one row of many, passed to `pooling_layer` as `pooling_type=AvgPooling()`."""

from __future__ import annotations

from typing import Literal, cast

from rgm import ops
from rgm.builder import Builder
from rgm.errors import suggest
from rgm.graph.nodes import Node
from rgm.layers.base.layer import part_name
from rgm.layers.base.network import require
from rgm.layers.base.parts import ZEROS, ParamAttrs, function, weight_attrs, weights, whole

__all__ = ["AttentionPooling", "AvgPooling", "BasePoolingType", "MaxPooling", "SquareRootNPooling", "SumPooling"]

Method = Literal["max", "sum", "average", "sqrt"]


class BasePoolingType:
    method: Method

    def apply(self, builder: Builder, sequence: Node, levels: int) -> Node:
        return builder.add(ops.Pool(self.method, levels), sequence)


class MaxPooling(BasePoolingType):
    method = "max"

    def __init__(self, output_max_index: bool | None = None) -> None:
        require(not output_max_index, "MaxPooling: output_max_index=True is not supported")


class AvgPooling(BasePoolingType):
    STRATEGY_AVG = "average"
    STRATEGY_SUM = "sum"
    STRATEGY_SQROOTN = "squarerootn"

    def __init__(self, strategy: str = STRATEGY_AVG) -> None:
        methods = {self.STRATEGY_AVG: "average", self.STRATEGY_SUM: "sum", self.STRATEGY_SQROOTN: "sqrt"}
        require(strategy in methods, f"AvgPooling has no strategy {strategy!r}. {suggest(str(strategy), methods)}")
        self.method = cast("Method", methods[strategy])


class SumPooling(BasePoolingType):
    method = "sum"


class SquareRootNPooling(BasePoolingType):
    """The sum over the root of the length."""

    method = "sqrt"


class AttentionPooling(BasePoolingType):
    """The mean of the rows, weighted by softmax(tanh(x W + b) v). The weights are the layer `NAME.weights`.

    `size` is the width of W, by default that of the input. `param_attr` is for W and v.
    """

    method = "sum"

    def __init__(self, size: int | None = None, param_attr: ParamAttrs = None) -> None:
        self.size = None if size is None else whole("AttentionPooling: size", size)
        self.attrs = weight_attrs("AttentionPooling", param_attr, 2)

    def apply(self, builder: Builder, sequence: Node, levels: int) -> Node:
        size = self.size or sequence.width
        keys = builder.add(ops.Linear(), sequence, weights(builder, self.attrs[0], 0, sequence.width, size))
        keys = function(builder, "tanh", builder.add(ops.Add(), keys, weights(builder, ZEROS, "keybias", 1, size)))
        scores = builder.add(ops.Linear(), keys, weights(builder, self.attrs[1], 1, size, 1))
        shares = builder.name(part_name(builder.layer, "weights"), builder.add(ops.SequenceSoftmax(levels), scores))
        return super().apply(builder, builder.add(ops.Scale(), sequence, shares), levels)
