"""Where a program leaves its results for the caller."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from rgm.frames.operands import Operand
from rgm.frames.spaces import Space
from rgm.graph.emitter import Rows
from rgm.graph.nodes import Type


class OutputBuffer(NamedTuple):
    """Rows that stay in the arena after a run, with the type and the nesting needed to read them."""

    rows: Rows
    type: Type
    space: Space


@dataclass
class ProgramOutputs:
    """The `ResultTable` of one program."""

    values: dict[str, OutputBuffer] = field(default_factory=dict)
    gradients: dict[str, OutputBuffer] = field(default_factory=dict)
    totals: dict[str, tuple[Operand, Operand]] = field(default_factory=dict)
