"""The MPI communicator. Importing this module initialises MPI.

Every call is a nonblocking collective that is then waited for here. MPI's own waiting spins, which starves the other
ranks of a crowded host and keeps Python from handling signals.
"""

import os
import pickle
import threading
import time
from array import array
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import mpi4py

mpi4py.rc.finalize = False  # at exit it would wait for ever for ranks that are waiting for us

from mpi4py import MPI  # noqa: E402

from rgm.distributed.communicator import Communicator, Value  # noqa: E402

Request = MPI.Request
SPIN_SECONDS, POLL_SECONDS = 0.05, 0.0002
CHUNK_BYTES = 1 << 30  # MPI counts in 32 bits
GRACE_SECONDS, STAGGER_SECONDS, MAX_STAGGER = 2.0, 0.25, 16
_give_way = getattr(os, "sched_yield", partial(time.sleep, 0))  # on Windows, a sleep of no length yields


class MpiCommunicator(Communicator):
    """A communicator over all the ranks that the launcher started."""

    in_place = MPI.IN_PLACE

    def __init__(self) -> None:
        self._world, self._failures = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._world.rank, self._world.size
        self.host = MPI.Get_processor_name()
        self.library = " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split())
        self.received = 0  # bytes of gradients so far, from other ranks
        self._pending = 0  # requests that are not yet complete
        self._polling = threading.Event()
        self._progress_thread: threading.Thread | None = None
        hosts = self.all_gather(self.host)
        self.host_rank, self.host_size = hosts[: self.rank].count(self.host), hosts.count(self.host)
        neighbours = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self._has_network = neighbours.size < self.size and MPI.Query_thread() == MPI.THREAD_MULTIPLE
        neighbours.Free()

    @property
    def is_connected(self) -> bool:
        """Whether MPI has not been shut down."""
        return not MPI.Is_finalized()

    def start(self, collective: str, *arguments: Any) -> Request:
        """Begin a nonblocking collective, by the name of mpi4py's method. Every exchange goes through here."""
        self._pending += 1
        request: Request = getattr(self._world, collective)(*arguments)
        return request

    def wait(self, *requests: Request) -> None:
        """Wait for requests to complete, spinning at first and then sleeping."""
        began = time.perf_counter()
        while not Request.Testall(requests):
            if time.perf_counter() - began < SPIN_SECONDS:
                _give_way()
            else:
                time.sleep(POLL_SECONDS)
        self._pending -= len(requests)

    def set_async_progress(self, enabled: bool) -> None:
        """Start or pause a thread that polls MPI, which moves data over a network only while it is being called."""
        if not self._has_network:
            return
        if self._progress_thread is None:
            self._progress_thread = threading.Thread(target=self._poll, name="rgm transfers", daemon=True)
            self._progress_thread.start()
        if enabled:
            self._polling.set()
        else:
            self._polling.clear()

    def _poll(self) -> None:
        while self._polling.wait() and self._has_network:
            self._world.Iprobe()
            time.sleep(POLL_SECONDS)

    def all_gather(self, value: Value) -> list[Value]:
        return self._collect(value, "Iallgatherv", receives=True)

    def gather(self, value: Value) -> list[Value]:
        return self._collect(value, "Igatherv", receives=self.is_first)

    def _collect(self, value: Value, collective: str, *, receives: bool) -> list[Value]:
        sent = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        sizes = [int(size) for size in self.all_gather_numbers(len(sent))[0]]
        received = memoryview(bytearray(sum(sizes) if receives else 0))
        self.wait(self.start(collective, sent, [received, sizes] if receives else None))
        edges = pairwise(accumulate(sizes, initial=0)) if receives else ()
        return [pickle.loads(received[start:stop]) for start, stop in edges]

    def broadcast(self, value: Value) -> Value:
        sent = pickle.dumps(value, pickle.HIGHEST_PROTOCOL) if self.is_first else b""
        size = int(self.all_gather_numbers(len(sent))[0][0])
        content = memoryview(bytearray(sent) if self.is_first else bytearray(size))
        for start in range(0, size, CHUNK_BYTES):
            self.wait(self.start("Ibcast", content[start : start + CHUNK_BYTES]))
        return value if self.is_first else pickle.loads(content)

    def all_gather_numbers(self, *numbers: float) -> list[tuple[float, ...]]:
        ours = array("d", numbers)
        gathered = ours * self.size
        self.wait(self.start("Iallgather", ours, gathered))
        return [tuple(gathered[place :: len(ours)]) for place in range(len(ours))]

    def barrier(self) -> None:
        self.wait(self.start("Ibarrier"))

    def finalize(self) -> None:
        """Shut MPI down. Every rank must call it."""
        if self._progress_thread:
            self._has_network = False
            self._polling.set()
            self._progress_thread.join()
        MPI.Finalize()

    def common_failure(self, message: str) -> Sequence[str] | None:
        """Gather every rank's message if all have failed, as at a mistake in the config, or else time out with None.

        Lower ranks time out sooner, so that of many with one fault only the first has to report it.
        """
        barrier = self._failures.Ibarrier()
        deadline = time.monotonic() + GRACE_SECONDS + STAGGER_SECONDS * min(self.rank, MAX_STAGGER)
        while not barrier.Test():
            if time.monotonic() > deadline:
                return None
            time.sleep(POLL_SECONDS)
        failures = self._failures.allgather((message, self._pending))
        if any(unfinished for _, unfinished in failures):
            if not self.is_first:
                time.sleep(GRACE_SECONDS)  # the first rank will abort
            return None
        self._world = self._failures.Dup()  # the old one may hold what was sent to a rank that failed before taking it
        return [message for message, _ in failures]

    def abort(self, status: int) -> NoReturn:
        """End all ranks, whatever they are doing."""
        time.sleep(0.1)  # the launcher drops what it has not yet passed on of our output
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)
