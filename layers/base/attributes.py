"""Settings of a parameter, and of a layer's output."""

from __future__ import annotations

import zlib
from dataclasses import KW_ONLY, dataclass
from math import inf, isfinite
from numbers import Real

from rgm import ops
from rgm.builder import Builder
from rgm.graph.nodes import Node, Parameter
from rgm.layers.base.network import require

__all__ = ["ExtraAttr", "ExtraLayerAttribute", "ParamAttr", "ParameterAttribute"]

SMALL_DEVIATION = 0.01


def check_number(role: str, value: object, low: float = -inf) -> None:
    bound = f" of at least {low:g}" if low > -inf else ""
    fits = isinstance(value, Real) and isfinite(value) and float(value) >= low
    require(fits, f"{role} must be a number{bound}, not {value!r}")


@dataclass(frozen=True)
class ParameterAttribute:
    """How a parameter starts and is updated. Equal names share one parameter."""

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
                check_number(f"ParamAttr: {key}", value, -inf if key in signed else 0)
                object.__setattr__(self, key, float(value))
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
    """Dropout and error clipping of a layer's output. With `hold_mask`, a sample has one mask for all its steps."""

    error_clipping_threshold: float | None = None
    drop_rate: float | None = None
    device: int | None = None  # there is only the CPU
    _: KW_ONLY
    hold_mask: bool = False

    def __post_init__(self) -> None:
        for key in ("error_clipping_threshold", "drop_rate"):
            if (value := getattr(self, key)) is not None:
                check_number(key, value, 0)
        require((self.drop_rate or 0) < 1, f"a dropout rate must be below 1, not {self.drop_rate}")
        require(not self.hold_mask or self.drop_rate is not None, "hold_mask needs a drop_rate")

    def drop(self, builder: Builder, x: Node) -> Node:
        if not self.drop_rate:
            return x
        mask = ops.DropoutMask(x.width, salt(builder), float(self.drop_rate))
        if not self.hold_mask:
            return builder.add(ops.Multiply(), x, builder.add(mask, x))
        held = builder.add(mask, builder.add(ops.ConstantId(0, 1)))
        return builder.add(ops.Multiply(), x, builder.add(ops.Expand(), held, x) if x.type.depth else held)

    def clip(self, builder: Builder, x: Node) -> Node:
        limit = self.error_clipping_threshold
        return builder.add(ops.ClipGradient(float(limit)), x) if limit else x


ParamAttr = ParameterAttribute
ExtraAttr = ExtraLayerAttribute
BiasAttr = ParameterAttribute | bool | None


def salt(builder: Builder) -> int:
    """What tells the random numbers of the layer being built from those of others."""
    return zlib.crc32(builder.layer.encode())
