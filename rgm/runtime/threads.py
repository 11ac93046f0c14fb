"""The instruction loop, and the threads that run it without the GIL.

These are plain threads: numba's OpenMP layer breaks after a fork, and its work queue under two callers. A worker spins
briefly between jobs, because a batch hands over work several times and waking a thread costs more than some jobs.
"""

from __future__ import annotations

import os
import struct
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from rgm.codegen.instructions import FIRST_POSITION, Instruction, encode
from rgm.frames.operands import Operand
from rgm.kernels.jit import address_of, float_bits, inline, kernel, routine
from rgm.kernels.memory import allocate
from rgm.kernels.system import (
    FLUSH_DENORMALS,
    atomic_read,
    call_kernel,
    exchange,
    exchange_if,
    float_mode,
    give_way,
    pause,
    set_float_mode,
    stack_words,
    ticks,
    words_at,
)
from rgm.kernels.types import Ints
from rgm.ragged.value import Array

LINE = 8  # words in a cache line: the size of a job, and of a mailbox
# A job runs a table from one position to another. It ends with the position of the instruction that failed, or 0.
TABLE, REGISTERS, START, STOP, FAILED_AT, CLOCK = range(6)
STATE, JOB = range(2)  # of a mailbox
IDLE, POSTED, ASLEEP = range(3)
PAUSES, YIELDS = 64, 1000  # between them, a millisecond or two
_JOB = struct.Struct(f"{CLOCK + 1}q")
_CALL = struct.Struct("4q")


@routine
def execute(job: Ints) -> None:
    table, registers, clock = words_at(job[TABLE]), words_at(job[REGISTERS]), words_at(job[CLOCK])
    words, position, mode = stack_words(), job[START], float_mode()
    set_float_mode(mode | FLUSH_DENORMALS)
    job[FAILED_AT] = 0
    while position < job[STOP]:
        instruction = table + position
        count, began = instruction[1], ticks() if job[CLOCK] else 0
        for word in range(count):
            words[word] = registers[instruction[2 + 2 * word]] + instruction[3 + 2 * word]
        outcome = call_kernel(instruction[0], words)
        if job[CLOCK]:
            clock[position] += ticks() - began
        if outcome < 0:
            job[FAILED_AT] = position
            break
        position = outcome if outcome else position + 2 + 2 * count
    set_float_mode(mode)


@inline
def _wait_while(state: Ints, value: int, yields: int) -> None:
    while yields:
        for _ in range(PAUSES):
            if atomic_read(state) != value:
                return
            pause()
        give_way()
        yields -= 1


@kernel
def serve(mailbox: Ints) -> None:
    """Run jobs as they come, and return once none has come for a while."""
    while True:
        _wait_while(mailbox + STATE, IDLE, YIELDS)
        if exchange_if(mailbox + STATE, IDLE, ASLEEP):
            return
        execute(words_at(mailbox[JOB]))
        exchange(mailbox + STATE, IDLE)


@kernel
def run_jobs(mailboxes: Ints, jobs: int, count: int, posted: bool) -> int:
    """Post all jobs but the first, run that here, and wait. Return early if workers must first be woken."""
    asleep = 0
    for number in range(1, 1 if posted else count):
        mailbox = mailboxes + number * LINE
        mailbox[JOB] = jobs + 8 * number * LINE
        mailbox[JOB + 1] = exchange(mailbox + STATE, POSTED) == ASLEEP
        asleep += mailbox[JOB + 1]
    if not asleep:
        execute(words_at(jobs))
        for number in range(1, count):
            _wait_while(mailboxes + number * LINE + STATE, POSTED, -1)
    return asleep


class Jobs:
    """A job for each thread."""

    def __init__(self, count: int) -> None:
        self.words = allocate(count * LINE, np.int64).reshape(count, LINE)
        self.numbers = self.words.ravel().data  # the same, for Python to read quickly
        self.address = address_of(self.words)

    def set(self, number: int, *words: int) -> None:
        _JOB.pack_into(self.numbers, 8 * LINE * number, *words)


class TaskList:
    """A fixed list of instructions for each thread, with some registers that Python sets between runs."""

    def __init__(self, work: Sequence[Sequence[Instruction]], registers: int = 0) -> None:
        self._work = work
        self._registers = np.zeros(1 + registers, np.int64)
        self._tables = [encode(instructions) for instructions in work]
        self.jobs = Jobs(len(work))
        for job, table in zip(self.jobs.words, self._tables, strict=True):
            job[:FAILED_AT] = address_of(table), address_of(self._registers), FIRST_POSITION, len(table)

    @staticmethod
    def register(number: int) -> Operand:
        return Operand(1 + number)

    def set(self, number: int, value: float) -> None:
        """An int for an `int` parameter, and a float for a `float` one."""
        self._registers[1 + number] = float_bits(value) if isinstance(value, float) else value


class ThreadPool:
    """The calling thread and some workers, which start on first use, and again in the child of a fork."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._process = self._address = 0

    def run(self, jobs: Jobs, count: int | None = None) -> None:
        """Run the first `count` jobs, or all, each on its own thread."""
        count = len(jobs.words) if count is None else count
        if count > 1 and self._process != os.getpid():
            self._start()
        if run_jobs.entry(_CALL.pack(self._address, jobs.address, count, False)):
            try:
                for number in range(1, count):
                    if self._mailboxes[number, JOB + 1]:
                        self._alarms[number].release()
                run_jobs.entry(_CALL.pack(self._address, jobs.address, count, True))
            except (
                BaseException
            ):  # an interrupt may leave a worker asleep on its job, so these workers are not used again
                self._process = 0
                raise

    def _start(self) -> None:
        self._mailboxes = allocate(self.size * LINE, np.int64).reshape(self.size, LINE)
        self._mailboxes[:, STATE] = ASLEEP
        self._address = address_of(self._mailboxes)
        self._alarms = [threading.Semaphore(0) for _ in range(self.size)]
        dismissed = threading.Event()
        for mailbox, alarm in zip(self._mailboxes[1:], self._alarms[1:], strict=True):
            threading.Thread(target=_work, args=(mailbox, alarm, dismissed), name="rgm worker", daemon=True).start()
        weakref.finalize(self, _dismiss, self._alarms, dismissed).atexit = False
        self._process = os.getpid()


def _work(mailbox: Array, alarm: threading.Semaphore, dismissed: threading.Event) -> None:
    while alarm.acquire() and not dismissed.is_set():
        serve(mailbox)


def _dismiss(alarms: list[threading.Semaphore], dismissed: threading.Event) -> None:
    dismissed.set()
    for alarm in alarms:
        alarm.release()
