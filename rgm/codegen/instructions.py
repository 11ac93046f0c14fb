"""Instructions before they are linked, and how any list of them is encoded.

An instruction is [kernel address, word count, register, offset, register, offset, ...]. Each argument is a register's
content plus a constant, which covers numbers (register 0 holds 0), buffers and places within them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rgm.frames.operands import Operand
from rgm.frames.spaces import Space
from rgm.graph.emitter import Carried, Rows, Storage
from rgm.graph.nodes import Loop
from rgm.kernels.jit import Kernel, address_of, float_bits
from rgm.kernels.system import STACK_WORDS
from rgm.ragged.value import Array

if TYPE_CHECKING:
    from rgm.runtime.shard import Shard

FIRST_POSITION = 1  # a kernel returns 0 to go on, so no instruction can start there


# The registers that a shard sets before a run. All others start as 0.
FIXED = [Operand(register) for register in range(14)]
ZERO = FIXED[0]  # and then SELF
ARENA_NEXT, ARENA_END, GUARD, FOUND, WORKSPACE, GRADIENTS = FIXED[2:8]
SAMPLES, SAMPLE_COUNT, NUMBERS, SEED, KEEP_GRADIENTS, FIRST_STEP = FIXED[8:]


@dataclass(eq=False)
class Label:
    position: int = 0


@dataclass(eq=False)
class Instruction:
    kernel: Kernel
    operands: Sequence[Any]
    layer: str = ""
    failure: Callable[[Shard, int], Exception] | None = None  # explains it when the kernel fails
    position: int = 0

    def matrices(self) -> Iterator[tuple[Rows, bool]]:
        """Its rows, and whether each is carried."""
        for operand in self.operands:
            if isinstance(operand, Rows | Carried):
                yield (operand.find(), True) if isinstance(operand, Carried) else (operand, False)

    def words(self) -> list[Operand]:
        words = []
        for kind, given in zip(self.kernel.parameters, self.operands, strict=True):
            operand = given.find() if isinstance(given, Carried) else given
            words.append(_word(operand, kind))
            if kind == "Matrix":
                stride = operand.strides[0] // 4 if isinstance(operand, np.ndarray) else operand and operand.stride
                words.append(ZERO + (stride or 0))
        assert len(words) <= STACK_WORDS
        return words


@dataclass(eq=False)
class Block:
    """The body of a loop, or with no loops the whole program."""

    loops: tuple[Loop, ...] = ()
    parent: Block | None = None
    backward: bool = False
    items: list[Instruction | Label | Storage | Block] = field(default_factory=list)
    after: list[Instruction | Label | Storage | Block] = field(default_factory=list)  # to follow the loop
    bounds: dict[Space, tuple[Operand, Operand]] = field(
        default_factory=dict
    )  # the frame record: each space's rows now


def _word(operand: Any, kind: str) -> Operand:
    if isinstance(operand, Operand):
        return operand
    if isinstance(operand, Rows):
        return operand.start
    if isinstance(operand, Label):
        return ZERO + operand.position
    if isinstance(operand, np.ndarray):
        return ZERO + address_of(operand)
    return ZERO + (float_bits(operand) if kind == "float" else int(operand or 0))


def encode(items: Sequence[Instruction | Label]) -> Array:
    """The table that the native loop runs. The instructions keep their arrays alive, so they must outlive it."""
    position = FIRST_POSITION
    for item in items:
        item.position = position
        if isinstance(item, Instruction):
            position += 2 + 2 * (len(item.kernel.parameters) + item.kernel.parameters.count("Matrix"))
    table = [0] * FIRST_POSITION
    for item in items:
        if isinstance(item, Instruction):
            words = item.words()
            table += [
                item.kernel.address,
                len(words),
                *(part for word in words for part in (word.register, word.offset)),
            ]
    return np.array(table, np.int64)
