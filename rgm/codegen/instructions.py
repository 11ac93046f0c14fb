"""Instructions before they are linked, and their encoding as a table of integers.

An encoded instruction is [kernel address, word count, register, offset, register, offset, ...]. Each argument is a
register's content plus a constant, which covers numbers (register 0 holds 0), buffers and places within them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgm.codegen.abi import ZERO
from rgm.frames.operands import Operand
from rgm.frames.planner import FinishedPlan
from rgm.frames.spaces import Space
from rgm.graph.emitter import Carried, Rows, Storage
from rgm.graph.nodes import Loop
from rgm.kernels.jit import Kernel, float_bits, pointer_to
from rgm.kernels.system import STACK_WORDS
from rgm.ragged.value import Array

FIRST_POSITION = 1  # a kernel returns 0 to go on, so no instruction can start there


@dataclass(eq=False)
class Label:
    """A jump target. `encode` gives it the position of the instruction that follows it."""

    position: int = 0


@dataclass(eq=False)
class Instruction:
    """A call of a kernel. An operand is an `Operand`, `Rows`, `Carried`, a `Label`, an array, a number or None."""

    kernel: Kernel
    operands: Sequence[Any]
    layer: str = ""  # for profiles and listings
    failure: Callable[[FinishedPlan, int], Exception] | None = None  # for a check: its error, given the faulty row
    joins_at: Label | None = None  # for one that forks or starts a loop: the end of that, before which no run pauses
    position: int = 0

    def matrices(self) -> Iterator[tuple[Rows, bool]]:
        """The operands that are rows, and whether each is carried from the frame before."""
        for operand in self.operands:
            if isinstance(operand, Rows | Carried):
                yield _resolved(operand), isinstance(operand, Carried)

    def words(self) -> list[Operand]:
        """The kernel's arguments. Each takes one word, but a matrix takes two: its address and its stride."""
        words = []
        for kind, operand in zip(self.kernel.parameters, map(_resolved, self.operands), strict=True):
            words.append(_word(operand, kind))
            if kind == "Matrix":
                words.append(ZERO + _stride(operand))
        assert len(words) <= STACK_WORDS
        return words


@dataclass(eq=False)
class InstructionBlock:
    """The body of a loop, or with no loops the whole program."""

    loops: tuple[Loop, ...] = ()
    parent: InstructionBlock | None = None
    backward: bool = False
    items: list[Instruction | Label | Storage | InstructionBlock] = field(default_factory=list)
    after: list[Instruction | Label | Storage | InstructionBlock] = field(default_factory=list)  # to follow the loop
    bounds: dict[Space, tuple[Operand, Operand]] = field(default_factory=dict)  # each space's rows in this frame


def _resolved(operand: Any) -> Any:
    return operand.find() if isinstance(operand, Carried) else operand


def _stride(matrix: Rows | Array | None) -> int:
    if isinstance(matrix, np.ndarray):
        return matrix.strides[0] // 4
    return matrix.stride if matrix else 0


def _word(operand: Any, kind: str) -> Operand:
    if isinstance(operand, Operand):
        return operand
    if isinstance(operand, Rows):
        return operand.start
    if isinstance(operand, Label):
        return ZERO + operand.position
    if isinstance(operand, np.ndarray):
        return ZERO + pointer_to(operand, kind)
    return ZERO + (float_bits(operand) if kind == "float" else int(operand or 0))


def encode(items: Sequence[Instruction | Label]) -> Array:
    """The table that the interpreter runs. It points into the instructions' arrays, so they must outlive it."""
    position = FIRST_POSITION
    for item in items:
        item.position = position
        if isinstance(item, Instruction):
            position += 2 + 2 * (len(item.kernel.parameters) + item.kernel.parameters.count("Matrix"))
    table = [0] * FIRST_POSITION
    for item in items:
        if isinstance(item, Instruction):
            words = item.words()
            table += [item.kernel.address, len(words)]
            for word in words:
                table += [word.register, word.offset]
    return np.array(table, np.int64)
