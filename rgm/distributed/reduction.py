"""All-reduce of gradients: summing them over the ranks, a bucket at a time, while the rest of backward runs.

MPI only moves the numbers. Its own reductions may add in any order, and even give each rank other bits, so all adding
is done here, in an order that the ranks' numbers fix. Which call comes when depends on the program alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, cast

import numpy as np

from rgm.codegen.instructions import Instruction
from rgm.distributed import agreement
from rgm.distributed.communicator import Communicator
from rgm.distributed.sums import add_parts, add_row_squares, add_rows_by_id
from rgm.kernels.memory import allocate, round_up
from rgm.ragged.value import Array
from rgm.runtime.gradients import Gradients, share_of
from rgm.runtime.threads import TaskList, ThreadPool

if TYPE_CHECKING:
    from rgm.distributed.mpi import MpiCommunicator

BUCKET_BYTES = 1 << 18  # a bucket is sent once it has this much
Steps = Iterator[None]  # a coroutine for one all-reduce, which yields while its data is in flight


def cut_into_buckets(finals: Mapping[str, int], gradients: Gradients) -> list[tuple[str, ...]]:
    """Group the parameters into buckets, in the order in which they become final. A table has its own bucket."""
    buckets: list[tuple[str, ...]] = []
    for is_table, names in groupby(finals, gradients.tables.__contains__):
        size = BUCKET_BYTES
        for name in names:
            if is_table or size >= BUCKET_BYTES:
                buckets.append(())
                size = 0
            buckets[-1] += (name,)
            size += 4 * gradients.parameters.specifications[name].size
    return buckets


class Reducer:
    """Sums gradients over the ranks during backward. Give it to `backward` as the listener, and then call `finish`."""

    def __init__(self, ranks: Communicator, gradients: Gradients, pool: ThreadPool) -> None:
        self._ranks = cast("MpiCommunicator", ranks)  # the only kind that has several ranks
        self._gradients, self._pool = gradients, pool
        self._finals: Mapping[str, int] | None = None
        self._buckets: list[tuple[str, ...]] = []
        self._exchanges: list[_DenseAllReduce | _SparseAllReduce] = []
        self._in_flight: list[Steps] = []
        self._squares = np.zeros((pool.size, 8))  # of this rank's parts of the sum; a cache line for each thread

    def buckets(self, finals: Mapping[str, int]) -> Sequence[tuple[str, ...]]:
        """The parameters in each bucket. The exchanges are set up again only for another program's `finals`."""
        if finals is not self._finals:
            self._finals, self._buckets = finals, cut_into_buckets(finals, self._gradients)
            agreement.require_same(self._ranks, {"the order of their gradients": self._buckets})
            self._exchanges = [
                _SparseAllReduce(self._ranks, self._gradients, names[0], self._squares[0])
                if names[0] in self._gradients.tables
                else _DenseAllReduce(self._ranks, self._gradients, names, self._squares, self._pool)
                for names in self._buckets
            ]
        return self._buckets

    def hear(self, bucket: int) -> None:
        """Send this bucket, and take each earlier one a step further: its data has had a stage's time to arrive."""
        self._in_flight.insert(0, self._exchanges[bucket].steps())
        self._advance()
        self._ranks.set_async_progress(True)

    def finish(self, cost: float) -> float:
        """Complete the all-reduce, which leaves the sum in the gradients, and return the sum of the ranks' costs."""
        self._ranks.set_async_progress(False)
        while self._in_flight:
            self._advance()
        costs, squares = self._ranks.all_gather_numbers(cost, sum(self._squares[:, 0].tolist()))
        self._squares[:, 0] = 0
        self._gradients.squared_norm = sum(squares)  # from the same numbers everywhere, so that all clip alike
        return sum(costs)

    def _advance(self) -> None:
        """Take each exchange to its next `yield`, and drop those that have finished."""
        self._in_flight = [steps for steps in self._in_flight if next(steps, True) is None]


class _DenseAllReduce:
    """Reduce-scatter, then all-gather: each rank sums one part of a bucket, and sends that sum to all."""

    def __init__(
        self, ranks: MpiCommunicator, gradients: Gradients, names: Sequence[str], squares: Array, pool: ThreadPool
    ) -> None:
        self._ranks, self._pool = ranks, pool
        self._spans = _spans(gradients, names)
        size = sum(map(len, self._spans))
        self._values = self._spans[0] if len(self._spans) == 1 else allocate(size)
        parts = [share_of(self._values, rank, ranks.size) for rank in range(ranks.size)]
        sizes, own, others = [len(part) for part in parts], parts[ranks.rank], ranks.size - 1
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        theirs = allocate(others * len(own))
        is_other = [rank != ranks.rank for rank in range(ranks.size)]
        self._outgoing = [self._values, (np.multiply(sizes, is_other).tolist(), starts)]
        self._incoming = [theirs, np.multiply(len(own), is_other).tolist()]
        self._summed = [self._values, (sizes, starts)]
        self._bytes = theirs.nbytes + self._values.nbytes - own.nbytes
        work = []
        for thread in range(pool.size):
            ours, first = (share_of(each, thread, pool.size) for each in (own, theirs[: len(own)]))
            work.append([Instruction(add_parts, (ours, len(ours), first, len(own), others, squares[thread]))])
        self._adding = TaskList(work)

    def steps(self) -> Steps:
        ranks, is_scattered = self._ranks, len(self._spans) > 1
        if is_scattered:
            np.concatenate(self._spans, out=self._values)
        request = ranks.start("Ialltoallv", self._outgoing, self._incoming)
        yield
        ranks.wait(request)
        self._pool.run(self._adding.jobs)
        request = ranks.start("Iallgatherv", ranks.in_place, self._summed)
        yield
        ranks.wait(request)
        ranks.received += self._bytes
        if is_scattered:
            start = 0
            for span in self._spans:
                span[:] = self._values[start : start + len(span)]
                start += len(span)


def _spans(gradients: Gradients, names: Sequence[str]) -> list[Array]:
    """The slices of the flat gradient that hold some parameters. Neighbours share one, which needs no copying."""
    parameters = gradients.parameters
    edges: list[tuple[int, int]] = []
    for name in sorted(names, key=parameters.offsets.__getitem__):
        start = parameters.offsets[name]
        stop = start + round_up(parameters.specifications[name].size, 16)
        if edges and edges[-1][1] == start:
            start, _ = edges.pop()
        edges.append((start, stop))
    return [gradients.flat[start:stop] for start, stop in edges]


class _SparseAllReduce:
    """All-gather of the rows of a table that each rank used. Every rank then adds them up in order of rank."""

    def __init__(self, ranks: MpiCommunicator, gradients: Gradients, name: str, squares: Array) -> None:
        self._ranks, self._squares, self._used = ranks, squares, gradients.used(name)
        self._region = gradients.parameters.region(gradients.flat, name)
        self._counts = np.zeros(ranks.size, np.int64)
        self._ids, self._rows = allocate(0, np.int64), allocate(0)

    def steps(self) -> Steps:
        ranks, used, region = self._ranks, self._used, self._region
        (height, width), own = region.shape, int(used[0])
        request = ranks.start("Iallgather", used[:1], self._counts)
        yield
        ranks.wait(request)
        counts = self._counts.tolist()
        if (total := sum(counts)) > len(self._ids):
            self._ids, self._rows = allocate(2 * total, np.int64), allocate(2 * total * width)
        requests = (
            ranks.start("Iallgatherv", used[1 + height :][:own], [self._ids, counts]),
            ranks.start("Iallgatherv", region[:own], [self._rows, [count * width for count in counts]]),
        )
        yield
        ranks.wait(*requests)
        ranks.received += (total - own) * (8 + 4 * width)
        add_rows_by_id(region, used, height, width, self._rows, self._ids, total)
        add_row_squares(region, used, width, ranks.rank, ranks.size, self._squares)
