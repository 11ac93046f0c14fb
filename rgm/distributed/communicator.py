"""The communicator: collective operations among the processes (ranks) of a job."""

from typing import TypeVar

Value = TypeVar("Value")


class Communicator:
    """Single-process communicator: collectives return their input. `MpiCommunicator` has several ranks.

    All ranks must make the same calls in the same order. Values are pickled on their way.

    Attributes:
        rank: This process's number, from 0.
        size: The number of ranks.
        host_rank: This process's number among the ranks on its host.
        host_size: The number of ranks on its host.
    """

    rank, size = 0, 1
    host_rank, host_size = 0, 1

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that logs and writes."""
        return self.rank == 0

    def all_gather(self, value: Value) -> list[Value]:
        """Every rank's value, by rank."""
        return [value]

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value on the first rank, and an empty list on the others."""
        return [value]

    def broadcast(self, value: Value) -> Value:
        """The first rank's value."""
        return value

    def all_gather_numbers(self, *numbers: float) -> list[tuple[float, ...]]:
        """For each number, every rank's. It needs no pickling, so it is quick enough for every batch."""
        return [(number,) for number in numbers]

    def barrier(self) -> None:
        """Wait until all ranks have come here."""


SINGLE_PROCESS = Communicator()
