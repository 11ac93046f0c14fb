"""What a program promises to leave in the arena, and what the caller gets."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from rgm.frames.spaces import Space
from rgm.graph.nodes import Type
from rgm.machine.instructions import Rows, Word
from rgm.ragged import Ragged


class Kept(NamedTuple):
    rows: Rows
    type: Type
    space: Space


@dataclass
class Promised:
    values: dict[str, Kept] = field(default_factory=dict)
    gradients: dict[str, Kept] = field(default_factory=dict)
    totals: dict[str, tuple[Word, Word]] = field(default_factory=dict)  # the sum, and the number of rows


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
