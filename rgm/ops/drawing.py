"""Sampling an id from a row of probabilities."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rgm.graph.emitter import Emitter, Rows
from rgm.graph.nodes import Node, Type
from rgm.kernels.jit import inline, kernel, routine
from rgm.kernels.simd import if_less, keep, lane_sum, load
from rgm.kernels.target import LANES
from rgm.kernels.types import Floats, Ints, Matrix
from rgm.ops.base import RowOp, compute, expect
from rgm.ragged.value import Array


class DrawId(RowOp, stored_as="DrawId"):
    """Categorical sampling: a column of each row, as an id, with a probability in proportion to its value.

    Inputs: the rows, and a number in [0, 1) for each. A row with no value above 0 gives the missing id.
    """

    onnx_refusal = "it samples, and a file has no seed. Make the probabilities the output instead."

    def infer(self, weights: Type, chance: Type) -> Type:
        expect(weights, "dense")
        expect(chance, "dense", 1, "the random number")
        return replace(weights, kind="ids")

    def rows(self, weights: Array, chances: Array) -> Array:
        return np.array(list(map(plain_draw, weights, chances[:, 0])), np.int64)

    def forward(self, emitter: Emitter, node: Node) -> Rows:
        return compute(emitter, draw_ids, *map(emitter.value, node.inputs), node.width)


def plain_draw(weights: Array, chance: float) -> int:
    """The reference for `draw`: a column, or -1 if no weight is above 0.

    Args:
        weights: One row, in proportion to the columns' probabilities.
        chance: A number in [0, 1).
    """
    (possible,) = np.nonzero(weights > 0)
    if not len(possible):
        return -1
    reached = np.cumsum(weights[possible])
    return int(possible[np.searchsorted(reached[:-1], chance * reached[-1], side="right")])


@inline
def _positive_sum(weights: Floats, remaining: int) -> float:
    """The sum of the weights above 0 in one vector."""
    values = load(weights)
    return lane_sum(keep(if_less(0.0, values, values, 0.0), remaining, 0.0))


@routine
def draw(weights: Floats, width: int, chance: float) -> int:
    """The column of `weights` that `chance`, in [0, 1), picks, or -1 if none is above 0.

    It finds the SIMD vector in which the running sum passes its target, and then the column.
    """
    total = 0.0
    for first in range(0, width, LANES):
        total += _positive_sum(weights + first, width - first)
    left, last, before_last = chance * total, 0, 0.0
    for first in range(0, width, LANES):
        part = _positive_sum(weights + first, width - first)
        if part > 0:
            last, before_last = first, left
            left -= part
            if left < 0:
                break
    drawn = -1
    for column in range(last, min(last + LANES, width)):
        if weights[column] > 0 and (drawn < 0 or before_last >= 0):
            drawn = column
            before_last -= weights[column]
    return drawn


@kernel
def draw_ids(start: int, stop: int, out: Ints, weights: Matrix, chances: Matrix, width: int) -> None:
    for row in range(start, stop):
        out[row] = draw(weights[row], width, chances[row][0])
