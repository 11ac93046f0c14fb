"""Ranks over MPI. Importing this starts it.

Every call is a nonblocking collective that is then waited for here. MPI's own waiting spins, which starves the other
ranks of a crowded host and keeps Python from hearing signals.
"""

from __future__ import annotations

import os
import pickle
import threading
import time
from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NoReturn

import mpi4py

mpi4py.rc.finalize = False  # at exit it would wait for ever for ranks that are waiting for us

from mpi4py import MPI  # noqa: E402

from rgm.distributed.communicator import Communicator, Value  # noqa: E402

if TYPE_CHECKING:
    from rgm.distributed.reduction import Reducer
    from rgm.machine import RecurrentGradientMachine

Request = MPI.Request
SPIN_SECONDS, NAP_SECONDS = 0.05, 0.0002
PIECE = 1 << 30  # bytes; MPI counts in 32 bits
GRACE_SECONDS, TURN_SECONDS, LAST_TURN = 2.0, 0.25, 16


class MpiCommunicator(Communicator):
    in_place = MPI.IN_PLACE

    def __init__(self) -> None:
        self._world, self._failures = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._world.rank, self._world.size
        self.host = MPI.Get_processor_name()
        self.library = " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split())
        self.received = 0  # bytes of gradients so far, from other ranks
        self._open = 0  # requests
        self._under_way = threading.Event()
        self._mover: threading.Thread | None = None
        hosts = self.all_gather(self.host)
        self.host_rank, self.host_size = hosts[: self.rank].count(self.host), hosts.count(self.host)
        neighbours = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self._has_network = neighbours.size < self.size and MPI.Query_thread() == MPI.THREAD_MULTIPLE
        neighbours.Free()

    def start(self, collective: str, *arguments: Any) -> Request:
        """Every exchange begins here, by the name of mpi4py's method."""
        self._open += 1
        request: Request = getattr(self._world, collective)(*arguments)
        return request

    def wait(self, *requests: Request) -> None:
        began = time.perf_counter()
        while not Request.Testall(requests):
            if time.perf_counter() - began < SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(NAP_SECONDS)
        self._open -= len(requests)

    def keep_moving(self, wanted: bool) -> None:
        """MPI moves data only while it is called, so over a network a thread calls it while ours compute."""
        if self._has_network:
            if self._mover is None:
                self._mover = threading.Thread(target=self._move, name="rgm transfers", daemon=True)
                self._mover.start()
            (self._under_way.set if wanted else self._under_way.clear)()

    def _move(self) -> None:
        while self._under_way.wait() and self._has_network:
            self._world.Iprobe()
            time.sleep(NAP_SECONDS)

    def all_gather(self, value: Value) -> list[Value]:
        return self._collect(value, "Iallgatherv", receives=True)

    def gather(self, value: Value) -> list[Value]:
        return self._collect(value, "Igatherv", receives=self.is_first)

    def _collect(self, value: Value, collective: str, *, receives: bool) -> list[Value]:
        sent = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        sizes = [int(size) for size in self.all_gather_numbers(len(sent))[0]]
        received = memoryview(bytearray(sum(sizes) * receives))
        self.wait(self.start(collective, sent, [received, sizes] if receives else None))
        edges = pairwise(accumulate(sizes, initial=0)) if receives else ()
        return [pickle.loads(received[start:stop]) for start, stop in edges]

    def broadcast(self, value: Value) -> Value:
        sent = pickle.dumps(value, pickle.HIGHEST_PROTOCOL) if self.is_first else b""
        size = int(self.all_gather_numbers(len(sent))[0][0])
        content = memoryview(bytearray(sent or size))
        for start in range(0, size, PIECE):
            self.wait(self.start("Ibcast", content[start : start + PIECE]))
        return value if self.is_first else pickle.loads(content)

    def all_gather_numbers(self, *numbers: float) -> list[tuple[float, ...]]:
        ours = array("d", numbers)
        everyones = ours * self.size
        self.wait(self.start("Iallgather", ours, everyones))
        return [tuple(everyones[place :: len(ours)]) for place in range(len(ours))]

    def barrier(self) -> None:
        self.wait(self.start("Ibarrier"))

    def reducer(self, machine: RecurrentGradientMachine) -> Reducer | None:
        from rgm.distributed.reduction import Reducer

        return Reducer(self, machine.gradients, machine.executor.pool) if self.size > 1 else None

    # Ending

    def finalize(self) -> None:
        """When all ranks are done."""
        if self._mover:
            self._has_network = False
            self._under_way.set()
            self._mover.join()
        MPI.Finalize()

    def common_failure(self, message: str) -> Sequence[str] | None:
        """Every rank's message if all have failed, as they do at a mistake in the config. Else None, after a while.

        Lower ranks give up sooner, so that of many with one fault only the first has to tell it.
        """
        everyone = self._failures.Ibarrier()
        deadline = time.monotonic() + GRACE_SECONDS + TURN_SECONDS * min(self.rank, LAST_TURN)
        while not everyone.Test():
            if time.monotonic() > deadline:
                return None
            time.sleep(NAP_SECONDS)
        messages, unfinished = zip(*self._failures.allgather((message, self._open)), strict=True)
        if any(unfinished) and not self.is_first:
            time.sleep(GRACE_SECONDS)  # the first rank will abort
        return None if any(unfinished) else messages

    def abort(self, status: int) -> NoReturn:
        """End all ranks, whatever they are doing."""
        time.sleep(0.1)  # the launcher drops what it has not yet passed on of our output
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)
