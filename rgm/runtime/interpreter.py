"""The interpreter: a native loop that calls the kernels of an instruction table.

It is given a *job*, which is one cache line: a table, its registers, and the positions to run from and to.
"""

import struct

import numpy as np

from rgm.codegen.instructions import FIRST_POSITION
from rgm.kernels.jit import address_of, routine
from rgm.kernels.memory import allocate
from rgm.kernels.system import FLUSH_DENORMALS, call_kernel, float_mode, set_float_mode, stack_words, ticks, words_at
from rgm.kernels.types import Ints
from rgm.ragged.value import Array

LINE = 8  # words in a cache line
# The words of a job. FAILED_AT ends as the position of the instruction that failed, or 0. CLOCK, unless it is null,
# points at a count of ticks for each position.
TABLE, REGISTERS, START, STOP, FAILED_AT, CLOCK = range(6)
_JOB = struct.Struct(f"{CLOCK + 1}q")


@routine
def execute(job: Ints) -> None:
    """Run a job to its end or its first failure, with denormals flushed to zero."""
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


class ThreadJobs:
    """A job for each thread, in `words` of shape [count, LINE]. A job whose STOP is 0 is empty."""

    def __init__(self, count: int) -> None:
        self.words = allocate(count * LINE, np.int64).reshape(count, LINE)
        self.numbers = self.words.ravel().data  # the same, for Python to read quickly
        self.address = address_of(self.words)

    def set(self, thread: int, table: Array, registers: Array, *, stop: int = 0, clock: int = 0) -> None:
        """Make a thread's job run a table from its start, to `stop` or else to its end. Both arrays must outlive it."""
        words = address_of(table), address_of(registers), FIRST_POSITION, stop or len(table), 0, clock
        _JOB.pack_into(self.numbers, 8 * LINE * thread, *words)
