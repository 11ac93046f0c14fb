"""Instructions before they are linked, and how any list of them is encoded.

An instruction is [kernel address, word count, register, offset, register, offset, ...]. Each argument is a register's
content plus a constant, which covers numbers (register 0 holds 0), buffers and places within them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rgm.frames.spaces import Space
from rgm.graph.nodes import Loop
from rgm.kernels.jit import Kernel, address_of, float_bits
from rgm.kernels.system import STACK_WORDS
from rgm.ragged.value import Array

if TYPE_CHECKING:
    from rgm.machine.shard import Shard

FIRST_POSITION = 1  # a kernel returns 0 to go on, so no instruction can start there


@dataclass(frozen=True)
class Word:
    register: int
    offset: int = 0

    def __add__(self, amount: int) -> Word:
        return Word(self.register, self.offset + amount)

    @property
    def address(self) -> Word:
        """A pointer to the register, for a kernel that writes it."""
        return SELF + 8 * self.register


# The registers that a shard sets before a run. All others start as 0.
FIXED = [Word(register) for register in range(14)]
ZERO, SELF, ARENA_NEXT, ARENA_END, GUARD, FOUND, WORKSPACE, GRADIENTS = FIXED[:8]
SAMPLES, SAMPLE_COUNT, NUMBERS, SEED, KEEP_GRADIENTS, FIRST_STEP = FIXED[8:]


@dataclass(eq=False)
class Storage:
    """A buffer in the arena, with a row for each row of a space. In a block, it marks where it is first written."""

    space: Space
    row_bytes: int
    word: Word
    layer: str
    kept: bool = False  # the caller reads it after the run


@dataclass(frozen=True)
class Rows:
    """A matrix, or ids, as an operand. `rows + n` skips n columns."""

    start: Word
    stride: int
    storage: Storage | None = None
    gradient_of: str = ""  # the parameter whose gradient this is

    def __add__(self, columns: int) -> Rows:
        return replace(self, start=self.start + 4 * columns)


@dataclass(frozen=True)
class Carried:
    """Rows of the frame before, whose buffer the loop's body names only further down."""

    find: Callable[[], Rows]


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

    def words(self) -> list[Word]:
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
    bounds: dict[Space, tuple[Word, Word]] = field(default_factory=dict)  # the frame record: each space's rows now


def _word(operand: Any, kind: str) -> Word:
    if isinstance(operand, Word):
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
