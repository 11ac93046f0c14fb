"""One thread's part of a search: its memory, its instructions, and what it found."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rgm.codegen import abi
from rgm.codegen.instructions import FIRST_POSITION, Instruction
from rgm.codegen.link import Program
from rgm.errors import SampleError
from rgm.frames.keys import item_keys
from rgm.frames.operands import Operand
from rgm.kernels.jit import pointer_to
from rgm.kernels.memory import allocate
from rgm.machine.search import kernels
from rgm.machine.search.kernels import CAPACITY, FAULTY_SAMPLE, FIRST, LAST, STATUS, STEP
from rgm.machine.search.split import OWNER, PARENT, PROBABILITIES, ROW, WORD
from rgm.ops import Search
from rgm.ops.external import ITEMS
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.runtime.interpreter import FAILED_AT, LINE, ThreadJobs
from rgm.runtime.shard import Randomness, Shard

FIRST_STEPS = 32  # that the lattice has room for, until it is doubled
_COLUMN_OF = {OWNER: kernels.OWNERS, PARENT: kernels.PARENTS, WORD: kernels.WORDS}
_NO_COLUMN = -1


@dataclass(frozen=True)
class SearchInputs:
    """What the searchers of all threads start from."""

    arrays: Mapping[tuple[str, int | str], Array]  # of the step's inputs, by field and part
    keys: Array  # each sample's random key


def keys_below(keys: Array, offsets: Array, first: int = 0) -> Array:
    """The random keys of the items of some sequences, which are numbered from `first`."""
    below = np.empty(offsets[-1], np.int64)
    item_keys(below, keys, offsets, len(keys), first)
    return below


class Searcher:
    """Runs a search for one thread's samples. Its steps alternate between two arenas, which outlast a batch."""

    def __init__(self, search: Search, program: Program, guarded: bool) -> None:
        self._search, self._program = search, program
        self._shards, self._jobs = [Shard(guarded=guarded), Shard(guarded=guarded)], ThreadJobs(2)
        self._wanted = search.results or 1
        room = 2 * (search.beam_size + 1)
        self._scratch = allocate(search.size), np.zeros(room), np.zeros(room, np.int64)
        self._progress = allocate(LINE, np.int64)

    @property
    def is_done(self) -> bool:
        return bool(self._progress[FIRST] == self._progress[LAST])

    @property
    def capacity(self) -> int:
        """The bytes of its arenas that it may use."""
        return sum(min(shard.capacity, self._limit) for shard in self._shards)

    def begin(self, start: SearchInputs, samples: Array, limit: int) -> None:
        """Give each sample one empty path, or one for each draw. Each of the two arenas may take `limit` bytes."""
        search = self._search
        self._start, self._samples, self._limit = start, samples, limit
        self._most_live = len(samples) * search.beam_size
        self._rows = np.arange(self._most_live)
        draws = search.beam_size if search.temperature else 1
        live = len(samples) * draws
        salted = keys_below(start.keys[samples], np.arange(len(samples) + 1), search.salt)
        self._lattice = np.zeros((kernels.COLUMNS, FIRST_STEPS * self._most_live), np.int64)
        self._lattice[[kernels.OWNERS, kernels.PARENTS], :live] = np.repeat(samples, draws)
        self._lattice[kernels.WORDS, :live] = search.bos_id
        self._lattice[kernels.KEYS, :live] = keys_below(salted, np.arange(0, live + 1, draws))
        self._progress[:] = 0
        self._progress[[LAST, CAPACITY]] = live, self._lattice.shape[1]
        shape = len(start.keys), self._wanted + 1
        counts, scores, codes = np.zeros(len(start.keys), np.int64), np.zeros(shape), np.zeros(shape, np.int64)
        self._found: list[Array] = [counts, scores, codes]  # of each sample's best paths that have ended
        self._wires = self._wiring(first=True), self._wiring(first=False)
        self._load(0)
        self._load(1)

    def instructions(self) -> list[Instruction]:
        """The loop that runs the search on from where it stands, until it is done or needs `recover`."""
        if self.is_done:
            return []
        search, progress, lattice, jobs = self._search, self._progress, self._lattice, self._jobs.words
        rows = self._program.results.values[PROBABILITIES].rows
        wiring = (self._program.plan.register_count, *self._wires, len(self._wires[0]))
        rules = (search.eos_id, search.beam_size, search.max_length, search.length_penalty, search.temperature)
        probabilities = (jobs, rows.start.register, rows.start.offset, rows.stride, search.size)
        paths = (progress, lattice, lattice[kernels.SUMS].view(np.float64), *probabilities)
        return [
            Instruction(kernels.run_step, (progress, pointer_to(lattice, "Ints"), jobs, *wiring)),
            Instruction(kernels.extend_paths, (*paths, *rules, *self._scratch, *self._found, self._wanted)),
            Instruction(kernels.repeat_search, (progress, self._most_live, FIRST_POSITION)),
        ]

    def recover(self) -> None:
        """Grow the lattice or the arena that the search stopped for, or else raise `SampleError` or `NeedsMemory`."""
        step, status = int(self._progress[STEP]), self._progress[STATUS]
        if status == kernels.NO_PROBABILITIES:
            problem = f"step {step + 1} of search '{self._search.group.name}' gave no finite probability above 0"
            raise SampleError(int(self._progress[FAULTY_SAMPLE]), f"{problem}. The step must return probabilities.")
        if status == kernels.LATTICE_FULL:
            self._lattice = np.hstack([self._lattice, np.zeros_like(self._lattice)])
            self._progress[CAPACITY] = self._lattice.shape[1]
        elif status == kernels.STEP_FAILED:
            side = step % 2
            shard = self._shards[side]
            shard.samples = self._lattice[kernels.OWNERS, self._progress[FIRST] :]  # a step's rows are the live paths
            if not shard.recover(int(self._jobs.words[side, FAILED_AT])):
                raise shard.memory_need()
            self._load(side)

    def found(self) -> tuple[Ragged, Ragged]:
        """The ids and the scores of this thread's samples."""
        counts, scores, codes = (each[self._samples] for each in self._found)
        kept, size = np.arange(self._wanted + 1) < counts[:, None], self._search.size
        codes, lattice = codes[kept], self._lattice
        offsets = offsets_of(lattice[kernels.LENGTHS, codes // size] + 1)
        ids = np.empty(offsets[-1], np.int64)
        kernels.backtrack(ids, offsets, codes, len(codes), lattice[kernels.WORDS], lattice[kernels.EARLIER], size)
        ranks = [offsets_of(counts)] if self._search.results else []
        return (
            Ragged.trusted(ids.astype(np.int32), [*ranks, offsets]),
            Ragged.trusted(scores[kept].astype(np.float32)[:, None], ranks),
        )

    def _load(self, side: int) -> None:
        """Load the step's program into one of the two shards. `kernels.run_step` binds its inputs at each step."""
        shard = self._shards[side]
        shard.load(self._program, self._samples, self._limit, Randomness(numbers=self._start.keys))
        self._jobs.set(side, self._program.table, shard.registers)
        self._jobs.words[side, kernels.ARENA] = shard.number(abi.ARENA_NEXT)

    def _wiring(self, first: bool) -> Array:
        """The wires (see `kernels.WIRE`) of the first step, or of all later ones."""
        wires = [(abi.SAMPLES.register, 0, 0, kernels.OWNERS)]
        for name, parts in self._program.plan.fields.items():
            for part, field in parts.items():
                source = abi.ZERO if name in _COLUMN_OF else self._source(name, part, first)
                wires.append((field.register, source.register, source.offset, _COLUMN_OF.get(name, _NO_COLUMN)))
        return np.array(wires, np.int64)

    def _source(self, name: str, part: int | str, first: bool) -> Operand:
        """Where an array of a field lies. After the first step, a state is a result of the step before."""
        state = self._program.results.values.get(name)
        if first or state is None:
            array = self._rows if name == ROW else self._start.arrays[name, part]
            kind = "Floats" if array.dtype.kind == "f" else "StoredIds" if part == "rows" else "Ints"
            return abi.ZERO + pointer_to(array, kind)
        if part == ITEMS:
            return state.rows.start
        offsets: Operand = self._program.plan.results[state.space.levels[1 + int(part)].offsets]
        return offsets
