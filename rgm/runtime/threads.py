"""The thread pool, which runs the interpreter on several threads without the GIL.

These are plain threads: numba's OpenMP layer breaks after a fork, and its work queue under two callers. A worker spins
briefly between jobs, because a batch hands over work several times and waking a thread costs more than some jobs.
There are never more workers than cores, since they would only spin in each other's way.
"""

from __future__ import annotations

import math
import os
import struct
import threading
import weakref
from collections.abc import Sequence
from queue import SimpleQueue

import numpy as np

from rgm.codegen.instructions import Instruction, encode
from rgm.frames.operands import Operand
from rgm.kernels.jit import address_of, float_bits, inline, kernel
from rgm.kernels.memory import allocate
from rgm.kernels.system import atomic_read, exchange, exchange_if, give_way, pause, words_at
from rgm.kernels.types import Ints
from rgm.ragged.value import Array
from rgm.runtime.interpreter import LINE, ThreadJobs, execute
from rgm.runtime.resources import usable_cores

# Each worker has a mailbox of one cache line: its state, the arguments of `_execute_each`, and whether to wake it.
STATE, JOBS, FIRST, COUNT, STEP, MUST_WAKE = range(6)
IDLE, POSTED, RUNNING, ASLEEP = range(4)
PAUSES, YIELDS = 64, 1000  # a worker spins this long, a millisecond or two, before it sleeps
FEW_THREADS = 4  # work is divided for so many even where cores are fewer, so that a run repeats there
WORTH_WAKING = 2**21  # multiply-adds; fewer are done before a sleeping thread would start
_CALL = struct.Struct("5q")  # the arguments of `run_jobs`, packed by hand for speed


@inline
def _wait_while(state: Ints, value: int, yields: int) -> bool:
    """Spin until the state changes, and say if it did before the core was given up `yields` times. -1 is no limit."""
    while yields:
        for _ in range(PAUSES):
            if atomic_read(state) != value:
                return True
            pause()
        give_way()
        yields -= 1
    return False


@inline
def _execute_each(jobs: Ints, first: int, count: int, step: int) -> None:
    for number in range(first, count, step):
        execute(jobs + number * LINE)


@inline
def _claim(mailbox: Ints) -> None:
    """Run the jobs that are posted in a mailbox, unless another thread has claimed them."""
    if exchange_if(mailbox + STATE, POSTED, RUNNING):
        _execute_each(words_at(mailbox[JOBS]), mailbox[FIRST], mailbox[COUNT], mailbox[STEP])
        exchange(mailbox + STATE, IDLE)


@kernel
def serve(mailbox: Ints) -> None:
    """A worker's loop: run jobs as they come, and return once none has come for a while."""
    while _wait_while(mailbox + STATE, IDLE, YIELDS) or not exchange_if(mailbox + STATE, IDLE, ASLEEP):
        _claim(mailbox)
        _wait_while(mailbox + STATE, RUNNING, -1)  # the caller may have claimed them


@kernel
def run_jobs(mailboxes: Ints, jobs: int, count: int, workers: int, posted: bool) -> int:
    """Deal the jobs out among the workers, of which this thread is the first, and wait for all.

    If workers are asleep, return their number at once. The caller wakes them, and calls again with `posted`.
    """
    asleep = 0
    for number in range(1, 1 if posted else workers):
        mailbox = mailboxes + number * LINE
        mailbox[JOBS], mailbox[FIRST], mailbox[COUNT], mailbox[STEP] = jobs, number, count, workers
        mailbox[MUST_WAKE] = exchange(mailbox + STATE, POSTED) == ASLEEP
        asleep += mailbox[MUST_WAKE]
    if not asleep:
        _execute_each(words_at(jobs), 0, count, workers)
        for number in range(1, workers):  # a worker that is slow to wake, or has lost its core, is not waited for
            _claim(mailboxes + number * LINE)
        for number in range(1, workers):
            _wait_while(mailboxes + number * LINE + STATE, RUNNING, -1)
    return asleep


class TaskList:
    """A fixed list of instructions for each thread, with some shared registers that Python sets between runs.

    Run it with `pool.run(tasks.jobs)`.
    """

    def __init__(self, work: Sequence[Sequence[Instruction]], registers: int = 0) -> None:
        self._work = work  # keeps the operands' arrays alive
        self._registers = np.zeros(1 + registers, np.int64)
        self._tables = [encode(instructions) for instructions in work]
        self.jobs = ThreadJobs(len(work))
        for thread, table in enumerate(self._tables):
            self.jobs.set(thread, table, self._registers)

    @staticmethod
    def register(number: int) -> Operand:
        """The operand through which an instruction reads what `set` gave this register."""
        return Operand(1 + number)

    def set(self, number: int, value: float) -> None:
        """Set a register: to an int for an `int` parameter, and a float for a `float` one."""
        self._registers[1 + number] = float_bits(value) if isinstance(value, float) else value


class ThreadPool:
    """The caller and its workers. Workers start on first use, and again in the child of a fork.

    Args:
        threads: The number of threads that was asked for.

    Attributes:
        size: The number of threads that work is divided for. Rounding depends on it, and not on `workers`.
        workers: How many threads really run, the caller included.
    """

    def __init__(self, threads: int) -> None:
        self.workers = min(threads, usable_cores())
        self.size = min(threads, max(self.workers, FEW_THREADS))
        self._process = self._address = 0

    def run(self, jobs: ThreadJobs, count: int | None = None, work: float = math.inf) -> None:
        """Run the first `count` jobs, or all. `work` is their time in multiply-adds, if that may be too little."""
        count = len(jobs.words) if count is None else count
        workers = min(count, self.workers) if count and work >= WORTH_WAKING else 1
        if workers > 1 and self._process != os.getpid():
            self._start()
        try:
            if run_jobs.entry(_CALL.pack(self._address, jobs.address, count, workers, False)):
                self._wake_and_run(jobs, count, workers)
        except BaseException:
            # An interrupt waits for posted jobs, as it does in native code. Else a worker could sleep on, or run late.
            if workers > 1 and np.isin(self._mailboxes[:, STATE], (POSTED, RUNNING)).any():
                self._wake_and_run(jobs, count, workers)
            raise

    def _wake_and_run(self, jobs: ThreadJobs, count: int, workers: int) -> None:
        for number in range(1, workers):
            if self._mailboxes[number, MUST_WAKE]:
                self._alarms[number].put(True)
        run_jobs.entry(_CALL.pack(self._address, jobs.address, count, workers, True))

    def _start(self) -> None:
        self._mailboxes = allocate(self.workers * LINE, np.int64).reshape(self.workers, LINE)
        self._mailboxes[:, STATE] = ASLEEP
        self._address = address_of(self._mailboxes)
        # True wakes a worker, and False dismisses it. An interrupt cannot break into `put`, as it can into a semaphore.
        self._alarms = [SimpleQueue[bool]() for _ in range(self.workers)]
        weakref.finalize(self, _dismiss, self._alarms).atexit = False
        for mailbox, alarm in zip(self._mailboxes[1:], self._alarms[1:], strict=True):
            threading.Thread(target=_work, args=(mailbox, alarm), name="rgm worker", daemon=True).start()
        self._process = os.getpid()


def _work(mailbox: Array, alarm: SimpleQueue[bool]) -> None:
    while alarm.get():
        if mailbox[STATE] != ASLEEP:  # after an interrupt, it may have been woken twice
            serve(mailbox)


def _dismiss(alarms: list[SimpleQueue[bool]]) -> None:
    for alarm in alarms:
        alarm.put(False)
