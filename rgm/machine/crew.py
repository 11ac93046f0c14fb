"""Splitting products by columns, for when one thread has all the samples and the others would idle.

Each column is summed in the same order whoever computes it, so the split changes no bit.
"""

from __future__ import annotations

import numpy as np

from rgm.kernels.jit import address_of, kernel
from rgm.kernels.memory import allocate
from rgm.kernels.simd import present
from rgm.kernels.system import atomic_read, exchange, exchange_if, give_way, pause, words_at
from rgm.kernels.types import Ints
from rgm.machine.instructions import Instruction
from rgm.machine.team import CLOCK, LINE, PAUSES, REGISTERS, START, STOP, TABLE, Jobs, Script, Team, execute

MOST_PARTS = 8
SMALLEST_PRODUCT = 2**19  # multiply-adds, of which a hand-over costs about a twentieth
SMALLEST_WEIGHTS = 2**14
SMALLEST_RUN = 2**24  # below this, waking the other threads costs more than they save
# The board has a first line for the whole run, and then one for each part: a job, with its state at the end.
FINISHED, LEADER = range(2)
STATE = LINE - 1
FREE, OFFERED, TAKEN = range(3)


@kernel
def share_out(board: Ints, start: int, stop: int, fewest: int, first: int, whole: int, done: int, parts: int) -> int:
    """Run the `parts` instructions from `first` on side by side, or else go on to the one for all columns."""
    if not present(board) or stop - start < fewest:
        return whole
    leader, size = words_at(board[LEADER]), (whole - first) // parts
    for part in range(parts - 1, -1, -1):
        job = board + (1 + part) * LINE
        job[TABLE], job[REGISTERS], job[CLOCK] = leader[TABLE], leader[REGISTERS], 0
        job[START], job[STOP] = first + part * size, first + (part + 1) * size
        exchange(job + STATE, OFFERED)
    for part in range(parts):  # a helper that is late, or has lost its core, is not waited for
        job = board + (1 + part) * LINE
        if exchange_if(job + STATE, OFFERED, TAKEN):
            execute(job)
            exchange(job + STATE, FREE)
    for part in range(1, parts):
        while atomic_read(board + (1 + part) * LINE + STATE) != FREE:
            pause()
    return done


@kernel
def lead(board: Ints) -> None:
    execute(words_at(board[LEADER]))
    exchange(board + FINISHED, 1)


@kernel
def assist(board: Ints, part: int) -> None:
    job = board + (1 + part) * LINE
    while not atomic_read(board + FINISHED):
        for _ in range(16 * PAUSES):
            if atomic_read(job + STATE) == OFFERED and exchange_if(job + STATE, OFFERED, TAKEN):
                execute(job)
                exchange(job + STATE, FREE)
            pause()
        give_way()


class Crew:
    """Runs the first of some jobs, while the other threads wait for parts of its products."""

    def __init__(self, team: Team, jobs: Jobs) -> None:
        self.size = min(team.size, MOST_PARTS)
        self._team, self._board = team, allocate((1 + self.size) * LINE, np.int64)
        self._board[LEADER] = jobs.address
        self.address = address_of(self._board)
        helpers = ([Instruction(assist, (self._board, part))] for part in range(1, self.size))
        self._script = Script([[Instruction(lead, (self._board,))], *helpers])

    def run(self) -> None:
        self._board[FINISHED] = 0
        try:
            self._team.run(self._script.jobs)
        finally:
            self._board[FINISHED] = 1  # after an interrupt too, or the helpers would spin for ever
