"""The operands of instructions."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Operand:
    """A 64-bit operand: the content of a register plus a constant. `operand + n` adds to the constant.

    Args:
        register: The register's number.
        offset: The constant.
    """

    register: int
    offset: int = 0

    def __add__(self, amount: int) -> Operand:
        return Operand(self.register, self.offset + amount)

    @property
    def address(self) -> Operand:
        """A pointer to the register, for a kernel that writes it."""
        return SELF + 8 * self.register


SELF = Operand(1)  # the register that points at the registers
