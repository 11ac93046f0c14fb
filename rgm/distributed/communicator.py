"""What the processes of a job do together. All must make the same calls in the same order."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rgm.distributed.reduction import Reducer
    from rgm.machine import RecurrentGradientMachine

Value = TypeVar("Value")


class Communicator:
    """A process that is alone. `MpiCommunicator` has company."""

    rank, size = 0, 1
    host_rank, host_size = 0, 1  # among the ranks on this machine

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that logs and writes."""
        return self.rank == 0

    def all_gather(self, value: Value) -> list[Value]:
        """Every rank's value, by rank."""
        return [value]

    def gather(self, value: Value) -> list[Value]:
        """As `share`, but all ranks other than the first get an empty list."""
        return [value]

    def broadcast(self, value: Value) -> Value:
        """The first rank's value."""
        return value

    def all_gather_numbers(self, *numbers: float) -> list[tuple[float, ...]]:
        """For each number, every rank's. Quick enough for every batch."""
        return [(number,) for number in numbers]

    def barrier(self) -> None:
        """Wait for all."""

    def reducer(self, machine: RecurrentGradientMachine) -> Reducer | None:
        """What sums a machine's gradients over the ranks."""
        return None


SINGLE_PROCESS = Communicator()
