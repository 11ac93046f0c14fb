"""What an op emits its instructions with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from rgm.frames.operands import Operand
from rgm.frames.spaces import Space


@dataclass(eq=False)
class Storage:
    """A buffer in the arena, with a row for each row of a space. In a block, it marks where it is first written."""

    space: Space
    row_bytes: int
    word: Operand
    layer: str
    kept: bool = False  # the caller reads it after the run


@dataclass(frozen=True)
class Rows:
    """A matrix, or ids, as an operand. `rows + n` skips n columns."""

    start: Operand
    stride: int
    storage: Storage | None = None
    gradient_of: str = ""  # the parameter whose gradient this is

    def __add__(self, columns: int) -> Rows:
        return replace(self, start=self.start + 4 * columns)


@dataclass(frozen=True)
class Carried:
    """Rows of the frame before, whose buffer the loop's body names only further down."""

    find: Callable[[], Rows]
