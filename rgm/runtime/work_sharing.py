"""Work sharing: when only one thread still has samples, the idle ones compute columns of its matrix products.

That is so for a single long sample, and at the end of any batch. Each column is summed in the same order whoever
computes it, so the split changes no bit.
"""

from __future__ import annotations

import numpy as np

from rgm.codegen.instructions import Instruction
from rgm.kernels.jit import inline, kernel
from rgm.kernels.memory import allocate
from rgm.kernels.simd import present
from rgm.kernels.system import atomic_add, atomic_read, exchange, exchange_if, give_way, pause
from rgm.kernels.types import Ints
from rgm.runtime.interpreter import CLOCK, LINE, REGISTERS, START, STOP, TABLE, ThreadJobs, execute
from rgm.runtime.threads import PAUSES, TaskList, ThreadPool

MOST_PARTS = 8
SMALLEST_RUN = 2**22  # multiply-adds; below this, waking more threads costs more than they save
# The first line of `part_jobs` counts the threads with samples. Each other is a job for one part, then its state.
BUSY, STATE = 0, LINE - 1
FREE, OFFERED, TAKEN = range(3)
JOBS, COUNT = range(2)  # the registers of the calls of `work_then_assist`


@inline
def _take(part_jobs: Ints, part: int) -> None:
    """Run a part, if it is on offer and no other thread claims it first."""
    job = part_jobs + (1 + part) * LINE
    if atomic_read(job + STATE) == OFFERED and exchange_if(job + STATE, OFFERED, TAKEN):
        execute(job)
        exchange(job + STATE, FREE)


@kernel
def share_out(
    own: Ints, part_jobs: Ints, start: int, stop: int, fewest: int, first: int, whole: int, done: int, parts: int
) -> int:
    """Run the `parts` instructions from `first` on in parallel, and jump to `done`. `own` is this thread's job.

    With fewer than `fewest` rows, or while other threads have samples, jump to the instruction for the `whole` product.
    """
    if not present(own) or stop - start < fewest or atomic_read(part_jobs + BUSY) != 1:
        return whole
    size = (whole - first) // parts
    for part in range(parts):
        job = part_jobs + (1 + part) * LINE
        job[TABLE], job[REGISTERS], job[CLOCK] = own[TABLE], own[REGISTERS], 0
        job[START], job[STOP] = first + part * size, first + (part + 1) * size
        exchange(job + STATE, OFFERED)
    for part in range(parts):  # a thread that is late, or has lost its core, is not waited for
        _take(part_jobs, part)
    for part in range(1, parts):
        while atomic_read(part_jobs + (1 + part) * LINE + STATE) != FREE:
            pause()
    return done


@kernel
def work_then_assist(part_jobs: Ints, jobs: Ints, count: int, thread: int, workers: int, parts: int) -> None:
    """Run this thread's share of the jobs that are not empty, and then take parts until all have finished."""
    for number in range(thread, count, workers):
        job = jobs + number * LINE
        if job[STOP]:
            execute(job)
            atomic_add(part_jobs + BUSY, -1)
    while atomic_read(part_jobs + BUSY) > 0 and thread < parts:
        for _ in range(4 * PAUSES):
            if atomic_read(part_jobs + BUSY) <= 0:
                return
            # The first part is the owner's. A thread keeps to one of the rest, whose weights then stay in its cache.
            _take(part_jobs, max(thread, 1))
            pause()
        give_way()


class WorkSharing:
    """Runs jobs as the pool does, but a thread that has finished takes parts of the last one's products."""

    def __init__(self, pool: ThreadPool) -> None:
        self.size = min(pool.workers, MOST_PARTS)
        self.part_jobs = allocate((1 + MOST_PARTS) * LINE, np.int64)
        self._pool, self._busy = pool, self.part_jobs.data
        shared = self.part_jobs, TaskList.register(JOBS), TaskList.register(COUNT)
        calls = ((*shared, thread, pool.workers, self.size) for thread in range(pool.workers))
        self._tasks = TaskList([[Instruction(work_then_assist, operands)] for operands in calls], registers=2)

    def run(self, jobs: ThreadJobs, count: int, busy: int) -> None:
        """Run the first `count` jobs, of which `busy` are not empty."""
        self._tasks.set(JOBS, jobs.address)
        self._tasks.set(COUNT, count)
        self._busy[BUSY] = busy
        try:
            self._pool.run(self._tasks.jobs, min(max(count, self.size), self._pool.workers))
        finally:
            self._busy[BUSY] = 0  # after an interrupt too, or the others would spin for ever
