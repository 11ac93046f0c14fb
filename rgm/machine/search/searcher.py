"""One thread's part of a search: its memory, its instructions, and what it found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rgm.codegen import instructions as fixed
from rgm.codegen.instructions import FIRST_POSITION, Instruction
from rgm.codegen.link import Program
from rgm.errors import SampleError
from rgm.frames.keys import item_keys
from rgm.frames.operands import Operand
from rgm.kernels.jit import address_of
from rgm.kernels.memory import allocate
from rgm.machine.search import kernels
from rgm.machine.search.kernels import CAPACITY, CULPRIT, FIRST, LAST, STEP, TROUBLE
from rgm.machine.search.split import OWNER, PARENT, PROBABILITIES, ROW, WORD
from rgm.ops import Search
from rgm.ops.external import ITEMS
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.runtime import threads
from rgm.runtime.shard import Shard
from rgm.runtime.threads import Jobs

FIRST_STEPS = 32  # that the trail has room for, until it is doubled
_COLUMN_OF = {OWNER: kernels.OWNERS, PARENT: kernels.PARENTS, WORD: kernels.WORDS}
_NO_COLUMN = -1


@dataclass(frozen=True)
class Start:
    """What all threads start from: by field and part, the arrays of the step's inputs; and each sample's key."""

    arrays: Mapping[tuple[str, int | str], Array]
    keys: Array


@dataclass
class StepTooLarge(Exception):
    needed: int


def keys_below(keys: Array, offsets: Array, first: int = 0) -> Array:
    """The keys of the items of some sequences, which are numbered from `first`."""
    below = np.empty(offsets[-1], np.int64)
    item_keys(below, keys, offsets, len(keys), first)
    return below


class Searcher:
    """Its two arenas are kept from batch to batch."""

    def __init__(self, search: Search, program: Program, guarded: bool) -> None:
        self._search, self._program = search, program
        self._shards, self._jobs = [Shard(0, guarded), Shard(0, guarded)], Jobs(2)
        self._wanted = search.results or 1
        room = 2 * (search.beam_size + 1)
        self._scratch = allocate(search.size), np.zeros(room), np.zeros(room, np.int64)
        self._progress = allocate(threads.LINE, np.int64)

    @property
    def is_done(self) -> bool:
        return bool(self._progress[FIRST] == self._progress[LAST])

    @property
    def capacity(self) -> int:
        return sum(min(shard.capacity, self._limit) for shard in self._shards)

    def begin(self, start: Start, samples: Array, limit: int) -> None:
        """Give each sample one empty path, or one for each draw. Each of the two arenas may take `limit` bytes."""
        self._limit = limit
        search, self._start, self._samples = self._search, start, samples
        self._most_live = len(samples) * search.beam_size
        self._rows = np.arange(self._most_live)
        draws = search.beam_size if search.temperature else 1
        live, salted = len(samples) * draws, keys_below(start.keys[samples], np.arange(len(samples) + 1), search.salt)
        self._trail = np.zeros((kernels.COLUMNS, FIRST_STEPS * self._most_live), np.int64)
        self._trail[[kernels.OWNERS, kernels.PARENTS], :live] = np.repeat(samples, draws)
        self._trail[kernels.WORDS, :live] = search.bos_id
        self._trail[kernels.KEYS, :live] = keys_below(salted, np.arange(0, live + 1, draws))
        self._progress[:] = 0
        self._progress[[LAST, CAPACITY]] = live, self._trail.shape[1]
        lists = len(start.keys), self._wanted + 1
        self._found: list[Array] = [np.zeros(lists[0], np.int64), np.zeros(lists), np.zeros(lists, np.int64)]
        self._wires = self._wiring(first=True), self._wiring(first=False)
        self._prepare(0)
        self._prepare(1)

    def instructions(self) -> list[Instruction]:
        """The search from where it stands."""
        if self.is_done:
            return []
        search, progress, trail, jobs = self._search, self._progress, self._trail, self._jobs.words
        rows = self._program.results.values[PROBABILITIES].rows
        wiring = (self._program.register_count, *self._wires, len(self._wires[0]))
        rules = (search.eos_id, search.beam_size, search.max_length, search.length_penalty, search.temperature)
        probabilities = (jobs, rows.start.register, rows.start.offset, rows.stride, search.size)
        paths = (progress, trail, trail[kernels.SUMS], *probabilities)
        return [
            Instruction(kernels.run_step, (progress, trail, jobs, *wiring)),
            Instruction(kernels.extend_paths, (*paths, *rules, *self._scratch, *self._found, self._wanted)),
            Instruction(kernels.go_on, (progress, self._most_live, FIRST_POSITION)),
        ]

    def recover(self) -> None:
        """Make the room that the search stopped for, or else say what is wrong with a sample."""
        step, trouble = int(self._progress[STEP]), self._progress[TROUBLE]
        if trouble == kernels.NO_PROBABILITIES:
            problem = f"step {step + 1} of search '{self._search.group.name}' gave no finite probability above 0"
            raise SampleError(int(self._progress[CULPRIT]), f"{problem}. The step must return probabilities.")
        if trouble == kernels.TRAIL_FULL:
            self._trail = np.hstack([self._trail, np.zeros_like(self._trail)])
            self._progress[CAPACITY] = self._trail.shape[1]
        elif trouble == kernels.STEP_FAILED:
            shard, position = self._shards[step % 2], int(self._jobs.words[step % 2, threads.FAILED_AT])
            if explain := self._program.instructions[position].failure:
                shard.samples = self._trail[kernels.OWNERS, self._progress[FIRST] :]
                raise explain(shard, shard.number(fixed.FOUND))
            if shard.needed > self._limit:
                raise StepTooLarge(shard.needed)
            shard.grow(min(2 * shard.needed, self._limit))
            self._prepare(step % 2)

    def found(self) -> tuple[Ragged, Ragged]:
        """The ids and the scores of this thread's samples."""
        counts, scores, codes = (each[self._samples] for each in self._found)
        kept, size = np.arange(self._wanted + 1) < counts[:, None], self._search.size
        codes, trail = codes[kept], self._trail
        offsets = offsets_of(trail[kernels.LENGTHS, codes // size] + 1)
        ids = np.empty(offsets[-1], np.int64)
        kernels.spell_paths(ids, offsets, codes, len(codes), trail[kernels.WORDS], trail[kernels.EARLIER], size)
        ranks = [offsets_of(counts)] if self._search.results else []
        return (
            Ragged.trusted(ids.astype(np.int32), [*ranks, offsets]),
            Ragged.trusted(scores[kept].astype(np.float32)[:, None], ranks),
        )

    def _prepare(self, side: int) -> None:
        shard, given = self._shards[side], [address_of(self._start.keys), 0, 0, 0]
        job = shard.prepare(self._program, self._samples, given, (), self._limit)
        self._jobs.words[side, : len(job)] = job
        self._jobs.words[side, kernels.ARENA] = shard.number(fixed.ARENA_NEXT)

    def _wiring(self, first: bool) -> Array:
        wires = [(fixed.SAMPLES.register, 0, 0, kernels.OWNERS)]
        for (name, part), field in self._program.fields.items():
            source = fixed.ZERO if name in _COLUMN_OF else self._source(name, part, first)
            wires.append((field.register, source.register, source.offset, _COLUMN_OF.get(name, _NO_COLUMN)))
        return np.array(wires, np.int64)

    def _source(self, name: str, part: int | str, first: bool) -> Operand:
        """Where an array of a field lies. After the first step, a state is a result of the step before."""
        state = self._program.results.values.get(name)
        if first or state is None:
            return fixed.ZERO + address_of(self._rows if name == ROW else self._start.arrays[name, part])
        if part == ITEMS:
            return state.rows.start
        offsets: Operand = self._program.planned[state.space.levels[1 + int(part)].offsets]
        return offsets
