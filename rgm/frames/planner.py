"""The interfaces that index expressions are written against. `rgm.codegen` and `rgm.runtime` implement them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from rgm.frames.groups import Group
from rgm.frames.operands import Operand
from rgm.kernels.jit import Kernel
from rgm.ragged.value import Array

if TYPE_CHECKING:
    from rgm.frames.sorting import Frames
    from rgm.frames.spaces import IndexExpr, Space

Result = TypeVar("Result")


class Planner(Protocol):
    """Emits the plan: the first part of a program, which computes each batch's counts, offsets and indexes.

    An `IndexExpr` may stand for its result among a kernel's operands. Arrays hold int64.

    Attributes:
        samples: The address of the positions, in the batch, of the samples to run.
        sample_count: How many of those there are.
    """

    samples: Operand
    sample_count: Operand

    def get(self, planned: IndexExpr[Result]) -> Result:
        """The result of the expression `planned`, whose instructions are emitted on first use."""

    def number(self) -> Operand:
        """A new register, which starts as 0."""

    def field(self, name: str, part: int | str) -> Operand:
        """The address of one array of an input field.

        Args:
            name: The field.
            part: A level's number for its offsets, "rows", or for sparse rows "starts" and "values".
        """

    def sample_operands(self) -> tuple[Operand, ...]:
        """`samples`, `sample_count`, the samples' numbers for random keys (or null), and the seed."""

    def first_of(self, space: Space) -> Operand:
        """The position of each sequence's first item in `space`, which is not 0 in a later window of a long sample."""

    def sorted_within(self, group: Group) -> Frames | None:
        """The outer frames within each of which `group` sorts its sequences, or None if it sorts the whole batch."""

    def call(self, kernel: Kernel, *operands: Any) -> None:
        """Emit a call.

        Args:
            kernel: What to call.
            operands: Its arguments.
        """

    def array(self, count: IndexExpr[Operand] | int, times: int = 1) -> Operand:
        """A new array of `times * (count + 1)` integers.

        Args:
            count: The number of rows. One more entry leaves room for offsets.
            times: The entries for each.
        """

    def compute(self, count: IndexExpr[Operand] | int, kernel: Kernel, *operands: Any) -> Operand:
        """A new array, filled by a kernel.

        Args:
            count: Its size, as for `array`.
            kernel: Called as `kernel(array, *operands)`.
            operands: The kernel's other operands.
        """

    def measure(self, kernel: Kernel, *operands: Any) -> Operand:
        """A new register, filled by a kernel.

        Args:
            kernel: Called with the register's address first.
            operands: The kernel's other operands.
        """

    def check(self, describe: Callable[[FinishedPlan, int], Exception], kernel: Kernel, *operands: Any) -> None:
        """Emit a check of the batch, which stops the program if it fails.

        Args:
            describe: Makes the error, from the plan so far and the row at fault.
            kernel: Fails by writing the row at fault through its first operand and returning `FAILED`.
            operands: The kernel's other operands.
        """

    def steady_offsets(
        self, planned: IndexExpr[Operand], count: IndexExpr[Operand], kernel: Kernel, *operands: Any
    ) -> Operand:
        """Offsets that depend on themselves, as a growing memory's do, found as a fixed point from all zeros.

        Args:
            planned: The expression for these offsets, on which the operands may depend.
            count: The number of sequences.
            kernel: Makes one iteration, as `kernel(offsets, *operands)`.
            operands: The kernel's other operands.
        """


class FinishedPlan(Protocol):
    """What a plan has computed for one batch, as the message of a failed check reads it.

    Attributes:
        samples: The positions, in the batch, of the samples that were run.
    """

    samples: Array

    def array(self, planned: IndexExpr[Operand], count: IndexExpr[Operand], extra: int = 0) -> Array:
        """A view of an array that the plan computed.

        Args:
            planned: The array's expression.
            count: The expression for its number of rows.
            extra: The entries beyond those, which is 1 for offsets.
        """

    def offsets(self, space: Space) -> Array:
        """The offsets of `space` from its parent."""

    def first_of(self, space: Space) -> int:
        """The position of each sequence's first item in `space`."""
