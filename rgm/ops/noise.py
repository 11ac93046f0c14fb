"""Random rows, as a function of each row's key (`rgm.frames.keys`) and of a salt that tells one use from another."""

from __future__ import annotations

from typing import Any

import numpy as np

from rgm.frames.keys import mix, plain_mix, row_keys
from rgm.graph.emitter import Emitter, Rows
from rgm.graph.exporter import Exporter
from rgm.graph.nodes import Node, Type
from rgm.graph.reference import Place
from rgm.graph.vectoriser import Vectoriser
from rgm.kernels.jit import Builder, kernel, primitive
from rgm.kernels.simd import LANE_BITS, if_less, store
from rgm.kernels.target import LANES
from rgm.kernels.types import LANE, VECTOR, WORD, Ints, Matrix, Vector, repeat
from rgm.ops.base import Op, compute, dense, expect_value, require
from rgm.ops.sources import Constant
from rgm.ragged.value import Array
from rgm.tracing.nested import Nested

# mypy: no-warn-return-any
STEP, FIRST, SECOND = 0x9E3779B9, 0x85EBCA6B, 0xC2B2AE35  # the golden ratio, and MurmurHash3's finaliser


def plain_uniform(key: int, width: int) -> Array:
    """The reference for `uniform`: numbers in [0, 1), of 24 bits each.

    Args:
        key: What they are hashed from.
        width: How many.
    """
    bits = (np.arange(width, dtype=np.uint32) * np.uint32(STEP) + np.uint32(key % 2**32)) ^ np.uint32(key % 2**64 >> 32)
    bits = (bits ^ bits >> 16) * np.uint32(FIRST)
    bits = (bits ^ bits >> 13) * np.uint32(SECOND)
    return (bits >> 8) / 2**24


@primitive
def uniform(builder: Builder, key: int, first: int) -> Vector:
    """The numbers in [0, 1) for the columns from `first` on. The vector twin of `plain_uniform`."""
    column, low, high = (
        repeat(builder, builder.trunc(each, LANE)) for each in (first, key, builder.lshr(key, WORD(32)))
    )
    columns = builder.add(column, LANE_BITS(list(range(LANES))))
    bits = builder.xor(builder.add(builder.mul(columns, LANE_BITS(STEP)), low), high)
    for shift, factor in ((16, FIRST), (13, SECOND)):
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, LANE_BITS(shift))), LANE_BITS(factor))
    return builder.fmul(builder.sitofp(builder.lshr(bits, LANE_BITS(8)), VECTOR), VECTOR(2.0**-24))


class Uniform(Op, stored_as="Uniform"):
    """Uniform random numbers in [0, 1): a row of them for each row of its input, whose values it does not read.

    Args:
        size: The numbers in a row.
        salt: Tells this use from others on the same rows. From 0, and below 2**62.
    """

    size: int
    salt: int
    is_random = True
    shape_inputs = (0,)
    is_stepwise = True
    local_inputs = slice(0)
    onnx_refusal = "it draws random numbers, and a file has no seed"

    def infer(self, like: Type) -> Type:
        expect_value(like)
        require(0 <= self.salt < 2**62, "a salt must be from 0 to 2**62")
        return dense(like, self.size)

    def draw(self, key: int, training: bool) -> Array:
        """The reference's result for one row.

        Args:
            key: The row's key.
            training: Whether dropout is on.
        """
        return plain_uniform(plain_mix(key, self.salt), self.size)

    def reference(self, node: Node, at: Place) -> Any:
        def fill(like: Any, depth: int, key: int) -> Any:
            if not depth:
                return self.draw(key, at.training)
            return [fill(item, depth - 1, plain_mix(key, position)) for position, item in enumerate(like)]

        return fill(at(node.inputs[0]), node.type.depth, at.key)

    def vectorise(self, flat: Vectoriser, node: Node, like: Node) -> Node:
        return flat.node(self, (), like.space, row_keys(like.space))

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, random_rows, node.plans[0], self.salt, self.size, False, 0.0)


class DropoutMask(Uniform, stored_as="Mask"):
    """The factors of dropout: in training 0 with probability `rate` and else 1, and in testing `1 - rate`.

    Args:
        size: The factors in a row.
        salt: As for `Uniform`.
        rate: From 0, and below 1.
    """

    rate: float

    onnx_refusal = ""

    def infer(self, like: Type) -> Type:
        require(0 <= self.rate < 1, f"a dropout rate must be at least 0 and below 1, not {self.rate}")
        return super().infer(like)

    def draw(self, key: int, training: bool) -> Array:
        if training:
            return np.where(super().draw(key, training) < np.float32(self.rate), 0.0, 1.0)
        return np.full(self.size, 1 - self.rate)

    def vectorise(self, flat: Vectoriser, node: Node, like: Node) -> Node:
        if flat.training:
            return super().vectorise(flat, node, like)
        return Constant((1 - self.rate,) * self.size).vectorise(flat, node, like)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, random_rows, node.plans[0], self.salt, self.size, True, self.rate)

    def to_onnx(self, exporter: Exporter, node: Node, like: Nested) -> Nested:
        return Constant((1 - self.rate,) * self.size).to_onnx(exporter, node, like)


@kernel
def random_rows(
    start: int, stop: int, out: Matrix, keys: Ints, salt: int, width: int, as_mask: bool, rate: float
) -> None:
    """Fill each row with the uniform numbers of its key, or `as_mask` with 0 where they are below `rate`, else 1."""
    for row in range(start, stop):
        key = mix(keys[row], salt)
        for column in range(0, width, LANES):
            drawn = uniform(key, column)
            store(out[row] + column, if_less(drawn, rate, 0.0, 1.0) if as_mask else drawn, width - column)
