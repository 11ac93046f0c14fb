"""Activations, passed to layers as `act=TanhActivation()`."""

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
    "SiluActivation",
    "SoftReluActivation",
    "SoftmaxActivation",
    "SoftplusActivation",
    "SqrtActivation",
    "SquareActivation",
    "TanhActivation",
]


class BaseActivation:
    """The base of the activations. An instance is passed to a layer, as in `act=TanhActivation()`."""

    name: ClassVar[str]

    def apply(self, builder: Builder, x: Node) -> Node:
        return builder.add(ops.Activate(self.name), x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class IdentityActivation(BaseActivation):
    """No activation: `x` itself. Also called `LinearActivation`."""

    name = "linear"

    def apply(self, builder: Builder, x: Node) -> Node:
        return x


LinearActivation = IdentityActivation


class SoftmaxActivation(BaseActivation):
    """The softmax of each row, `exp(x) / sum(exp(x))`, which gives a probability for each column."""

    name = "softmax"

    def apply(self, builder: Builder, x: Node) -> Node:
        return builder.add(ops.Softmax(), x)


class SequenceSoftmaxActivation(BaseActivation):
    """The softmax of a layer of size 1 across all rows of a sequence, however it is nested."""

    name = "sequence_softmax"

    def apply(self, builder: Builder, x: Node) -> Node:
        return builder.add(ops.SequenceSoftmax(max(x.type.depth, 1)), x)


class TanhActivation(BaseActivation):
    """The hyperbolic tangent, `tanh(x)`."""

    name = "tanh"


class SigmoidActivation(BaseActivation):
    """The logistic function, `1 / (1 + exp(-x))`."""

    name = "sigmoid"


class ReluActivation(BaseActivation):
    """The rectified linear unit, `max(x, 0)`."""

    name = "relu"


class BReluActivation(BaseActivation):
    """The bounded ReLU: `x` clamped to [0, 24]."""

    name = "brelu"


class SoftReluActivation(BaseActivation):
    """The original trainer's softplus, which first clips `x` to [-40, 40]."""

    name = "softrelu"


class SoftplusActivation(BaseActivation):
    """The softplus, `log(1 + exp(x))`."""

    name = "softplus"


class SiluActivation(BaseActivation):
    """The sigmoid linear unit, or swish: `x / (1 + exp(-x))`."""

    name = "silu"


class STanhActivation(BaseActivation):
    """The scaled hyperbolic tangent, `1.7159 * tanh(2x / 3)`."""

    name = "stanh"


class GeluActivation(BaseActivation):
    """The Gaussian error linear unit, in its tanh form."""

    name = "gelu"


class AbsActivation(BaseActivation):
    """The absolute value, `|x|`."""

    name = "abs"


class SquareActivation(BaseActivation):
    """The square, `x * x`."""

    name = "square"


class SqrtActivation(BaseActivation):
    """The square root of `x`."""

    name = "sqrt"


class ReciprocalActivation(BaseActivation):
    """The reciprocal, `1 / x`."""

    name = "reciprocal"


class ExpActivation(BaseActivation):
    """The exponential, `exp(x)`."""

    name = "exp"


class LogActivation(BaseActivation):
    """The natural logarithm, `log(x)`."""

    name = "log"
