"""Activations, passed to layers as `act=TanhActivation()`."""

from __future__ import annotations

from typing import ClassVar

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node

__all__ = [
    "AbsActivation",
    "BReluActivation",
    "BaseActivation",
    "ExpActivation",
    "GeluActivation",
    "IdentityActivation",
    "LinearActivation",
    "LogActivation",
    "ReciprocalActivation",
    "ReluActivation",
    "STanhActivation",
    "SequenceSoftmaxActivation",
    "SigmoidActivation",
    "SoftReluActivation",
    "SoftmaxActivation",
    "SqrtActivation",
    "SquareActivation",
    "TanhActivation",
]


class BaseActivation:
    name: ClassVar[str]

    def apply(self, builder: Builder, x: Node) -> Node:
        return builder.add(ops.Activate(self.name), x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class IdentityActivation(BaseActivation):
    name = "linear"

    def apply(self, builder: Builder, x: Node) -> Node:
        return x


LinearActivation = IdentityActivation


class SoftmaxActivation(BaseActivation):
    name = "softmax"

    def apply(self, builder: Builder, x: Node) -> Node:
        return builder.add(ops.Softmax(), x)


class SequenceSoftmaxActivation(BaseActivation):
    """Softmax of a layer of size 1 across a whole sequence, however it is nested."""

    name = "sequence_softmax"

    def apply(self, builder: Builder, x: Node) -> Node:
        return builder.add(ops.SequenceSoftmax(max(x.type.depth, 1)), x)


class TanhActivation(BaseActivation):
    name = "tanh"


class SigmoidActivation(BaseActivation):
    name = "sigmoid"


class ReluActivation(BaseActivation):
    name = "relu"


class BReluActivation(BaseActivation):
    """x held to [0, 24]."""

    name = "brelu"


class SoftReluActivation(BaseActivation):
    """log(1 + exp(x))."""

    name = "softrelu"


class STanhActivation(BaseActivation):
    """1.7159 tanh(2x / 3)."""

    name = "stanh"


class GeluActivation(BaseActivation):
    """The Gaussian error linear unit, in its tanh form."""

    name = "gelu"


class AbsActivation(BaseActivation):
    name = "abs"


class SquareActivation(BaseActivation):
    name = "square"


class SqrtActivation(BaseActivation):
    name = "sqrt"


class ReciprocalActivation(BaseActivation):
    name = "reciprocal"


class ExpActivation(BaseActivation):
    name = "exp"


class LogActivation(BaseActivation):
    name = "log"
