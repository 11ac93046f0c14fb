"""What a program promises to leave in the arena, and what the caller gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rgm.frames.operands import Operand
from rgm.frames.spaces import Space
from rgm.graph.emitter import Rows
from rgm.graph.nodes import Type
from rgm.ragged import Ragged
from rgm.ragged.value import Array


class Kept(NamedTuple):
    rows: Rows
    type: Type
    space: Space


@dataclass
class Promised:
    values: dict[str, Kept] = field(default_factory=dict)
    gradients: dict[str, Kept] = field(default_factory=dict)
    totals: dict[str, tuple[Operand, Operand]] = field(default_factory=dict)  # the sum, and the number of rows


class Total(NamedTuple):
    sum: float
    rows: int


@dataclass
class Result:
    """By layer name, in the caller's order of samples. A layer in a group has a level for each group around it."""

    cost: float = 0.0  # the sum of all rows of all costs
    totals: dict[str, Total] = field(default_factory=dict)
    values: dict[str, Ragged] = field(default_factory=dict)
    gradients: dict[str, Ragged | None] = field(default_factory=dict)  # None where no gradient reaches the layer


def combine(results: Sequence[Result], join: Callable[[list[Ragged]], Ragged]) -> Result:
    """One result from those for parts of a batch, or for windows of a sample."""
    first = results[0]
    whole = Result(sum(result.cost for result in results))
    for name in first.totals:
        whole.totals[name] = Total(*map(sum, zip(*(result.totals[name] for result in results), strict=True)))
    for name in first.values:
        whole.values[name] = join([result.values[name] for result in results])
    for name in first.gradients:
        parts = [gradient for result in results if (gradient := result.gradients[name]) is not None]
        whole.gradients[name] = join(parts) if len(parts) == len(results) else None
    return whole


def in_sample_order(values: Sequence[Ragged], parts: Sequence[Array]) -> Ragged:
    return Ragged.concatenate(values).take(np.argsort(np.concatenate(parts))) if len(values) > 1 else values[0]
