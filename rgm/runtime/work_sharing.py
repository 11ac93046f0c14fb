"""Splitting products by columns, for when only one thread still has samples and the others would idle.

That is so for a lone long sample, and at the end of any batch. Each column is summed in the same order whoever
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
from rgm.runtime.threads import CLOCK, LINE, PAUSES, REGISTERS, START, STOP, TABLE, Jobs, TaskList, ThreadPool, execute

MOST_PARTS = 8
SMALLEST_PRODUCT = 2**19  # multiply-adds, of which a hand-over costs about a twentieth
SMALLEST_WEIGHTS = 2**14
SMALLEST_RUN = 2**24  # below this, waking more threads costs more than they save
# The board's first line counts the threads with samples. Each other is a part: a job, with its state at the end.
BUSY, STATE = 0, LINE - 1
FREE, OFFERED, TAKEN = range(3)


@inline
def _take(board: Ints, part: int) -> None:
    job = board + (1 + part) * LINE
    if atomic_read(job + STATE) == OFFERED and exchange_if(job + STATE, OFFERED, TAKEN):
        execute(job)
        exchange(job + STATE, FREE)


@kernel
def share_out(
    own: Ints, board: Ints, start: int, stop: int, fewest: int, first: int, whole: int, done: int, parts: int
) -> int:
    """Run the `parts` instructions from `first` on side by side, or else go on to the one for all columns."""
    if not present(own) or stop - start < fewest or atomic_read(board + BUSY) != 1:
        return whole
    size = (whole - first) // parts
    for part in range(parts):
        job = board + (1 + part) * LINE
        job[TABLE], job[REGISTERS], job[CLOCK] = own[TABLE], own[REGISTERS], 0
        job[START], job[STOP] = first + part * size, first + (part + 1) * size
        exchange(job + STATE, OFFERED)
    for part in range(parts):  # a thread that is late, or has lost its core, is not waited for
        _take(board, part)
    for part in range(1, parts):
        while atomic_read(board + (1 + part) * LINE + STATE) != FREE:
            pause()
    return done


@kernel
def work_then_assist(board: Ints, job: Ints, thread: int, parts: int) -> None:
    if job[STOP]:
        execute(job)
        atomic_add(board + BUSY, -1)
    while atomic_read(board + BUSY) > 0 and thread < parts:
        for _ in range(4 * PAUSES):
            if atomic_read(board + BUSY) <= 0:
                return
            # The first part is the owner's. A thread keeps to one of the rest, whose weights then stay in its cache.
            _take(board, max(thread, 1))
            pause()
        give_way()


class WorkSharing:
    """Runs jobs as the pool does, but a thread that has finished takes parts of the last one's products."""

    def __init__(self, pool: ThreadPool, jobs: Jobs) -> None:
        self.size = min(pool.size, MOST_PARTS)
        self.board = allocate((1 + MOST_PARTS) * LINE, np.int64)
        self._pool, self._busy = pool, self.board.data
        calls = ((self.board, job, thread, self.size) for thread, job in enumerate(jobs.words))
        self._script = TaskList([[Instruction(work_then_assist, operands)] for operands in calls])

    def run(self, busy: int, threads: int) -> None:
        """`busy` of the first `threads` jobs are not empty."""
        self._busy[BUSY] = busy
        try:
            self._pool.run(self._script.jobs, threads)
        finally:
            self._busy[BUSY] = 0  # after an interrupt too, or the others would spin for ever
