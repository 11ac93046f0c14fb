"""Settings of a parameter, and of a layer's output."""

import zlib
from dataclasses import KW_ONLY, dataclass
from math import inf, isfinite
from numbers import Real

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node, Parameter
from rgm.layers.base.network import refuse, require

__all__ = ["ExtraAttr", "ExtraLayerAttribute", "ParamAttr", "ParameterAttribute"]

SMALL_DEVIATION = 0.01


def check_number(role: str, value: object, low: float = -inf) -> float:
    """A finite number of at least `low`, as a float. `role` names it in the error."""
    bound = f" of at least {low:g}" if low > -inf else ""
    if not (isinstance(value, Real) and isfinite(value) and float(value) >= low):
        refuse(f"{role} must be a number{bound}, not {value!r}")
    return float(value)


@dataclass(frozen=True)
class ParameterAttribute:
    """How a parameter starts and learns: a layer's `param_attr` or `bias_attr`. Also called `ParamAttr`.

    It starts from a normal distribution, unless `initial_min` and `initial_max` ask for a uniform one.

    Args:
        name: The parameter's name. Layers that give one name share the parameter, and the first use fixes its settings.
            By default `_LAYER.wI` for the weights of input I, and `_LAYER.wbias` for a bias.
        is_static: Whether it is frozen. Gradients still flow through it.
        initial_std: The normal start's standard deviation. By default `1 / sqrt(rows)`, or 0.01 if the parameter is
            static or `initial_mean` is given.
        initial_mean: The normal start's mean. By default 0.
        initial_max, initial_min: The bounds of a uniform start. Give both, and neither of the two above.
        l1_rate: The rate of L1 regularisation. By default there is none.
        l2_rate: The rate of L2 regularisation, in place of the one in `settings`.
        learning_rate: A factor on the learning rate in `settings`. By default 1.
        momentum: A momentum in place of the optimiser's. It is refused with Adam, AdamW and Adamax.
        sparse_update: Whether to update only the rows of a table that a batch used.
    """

    name: str | None = None
    is_static: bool = False
    initial_std: float | None = None
    initial_mean: float | None = None
    initial_max: float | None = None
    initial_min: float | None = None
    l1_rate: float | None = None
    l2_rate: float | None = None
    learning_rate: float | None = None
    momentum: float | None = None
    sparse_update: bool = False

    def __post_init__(self) -> None:
        require(isinstance(self.name, str | None), f"ParamAttr: name must be a string, not {self.name!r}")
        signed = ("initial_mean", "initial_max", "initial_min")
        for key in (*signed, "initial_std", "l1_rate", "l2_rate", "learning_rate", "momentum"):
            if (value := getattr(self, key)) is not None:
                object.__setattr__(self, key, check_number(f"ParamAttr: {key}", value, -inf if key in signed else 0))
        low, high = self.initial_min, self.initial_max
        if low is not None or high is not None:
            require(
                low is not None and high is not None and low < high,
                f"ParamAttr: initial_min must be below initial_max, but they are {low} and {high}",
            )
            require(
                self.initial_std is None and self.initial_mean is None,
                "ParamAttr: give initial_std and initial_mean, or initial_min and initial_max, but not both pairs",
            )

    def parameter(self, default_name: str, height: int, width: int) -> Parameter:
        """A parameter of this shape with these settings."""
        deviation = self.initial_std
        if deviation is None and (self.is_static or self.initial_mean is not None):
            deviation = SMALL_DEVIATION
        low, high = self.initial_min, self.initial_max
        return Parameter(
            self.name or default_name,
            int(height),
            int(width),
            initial_mean=self.initial_mean or 0.0,
            initial_std=deviation,
            initial_range=None if low is None or high is None else (low, high),
            is_static=bool(self.is_static),
            learning_rate=1.0 if self.learning_rate is None else self.learning_rate,
            momentum=self.momentum,
            l1_rate=self.l1_rate,
            l2_rate=self.l2_rate,
            sparse_update=bool(self.sparse_update),
        )


@dataclass(frozen=True)
class ExtraLayerAttribute:
    """Dropout and error clipping of a layer's output, as its `layer_attr`. Also called `ExtraAttr`.

    Args:
        error_clipping_threshold: Clamp each element of the output's gradient to plus or minus this. 0 or None means no
            limit.
        drop_rate: The probability, below 1, with which training zeroes each element of the output. Testing multiplies
            by `1 - drop_rate` instead.
        device: Has no effect, since there is only the CPU.
        hold_mask: Whether a sample has one dropout mask for all its steps (variational dropout). It needs a
            `drop_rate`.
    """

    error_clipping_threshold: float | None = None
    drop_rate: float | None = None
    device: int | None = None
    _: KW_ONLY
    hold_mask: bool = False

    def __post_init__(self) -> None:
        for key in ("error_clipping_threshold", "drop_rate"):
            if (value := getattr(self, key)) is not None:
                check_number(key, value, 0)
        require((self.drop_rate or 0) < 1, f"a dropout rate must be below 1, not {self.drop_rate}")
        require(not self.hold_mask or self.drop_rate is not None, "hold_mask needs a drop_rate")

    def drop(self, builder: Builder, x: Node) -> Node:
        """Apply the dropout, if there is any."""
        if not self.drop_rate:
            return x
        mask = ops.DropoutMask(x.width, salt(builder), float(self.drop_rate))
        if not self.hold_mask:
            return builder.add(ops.Multiply(), x, builder.add(mask, x))
        held = builder.add(mask, builder.add(ops.ConstantId(0, 1)))
        return builder.add(ops.Multiply(), x, builder.add(ops.Expand(), held, x) if x.type.depth else held)

    def clip(self, builder: Builder, x: Node) -> Node:
        """Apply the error clipping, if there is any."""
        limit = self.error_clipping_threshold
        return builder.add(ops.ClipGradient(float(limit)), x) if limit else x


ParamAttr = ParameterAttribute
ExtraAttr = ExtraLayerAttribute
BiasAttr = ParameterAttribute | bool | None

ZEROS = ParamAttr(initial_std=0.0)
ONES = ParamAttr(initial_mean=1.0, initial_std=0.0)


def salt(builder: Builder) -> int:
    """A hash of the name of the layer being built, which gives it random numbers of its own."""
    return zlib.crc32(builder.layer.encode())
