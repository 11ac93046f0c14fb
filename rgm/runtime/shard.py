"""One thread's part of a batch: its samples, its registers and its arena."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rgm.codegen import instructions as fixed
from rgm.codegen.link import Program
from rgm.frames.operands import Operand
from rgm.frames.spaces import IndexExpr, Space
from rgm.kernels.jit import address_of
from rgm.kernels.memory import ALIGNMENT, allocate
from rgm.kernels.product import WORKSPACE
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array
from rgm.runtime.results import Kept, Total

GUARD_BYTES = 2 * ALIGNMENT
POISON = 0xFF  # a NaN as a float
_FIXED = struct.Struct(f"{len(fixed.FIXED)}q")


class Shard:
    """The arena is reused from batch to batch, and grows when a plan needs more."""

    def __init__(self, gradients: int, guarded: bool) -> None:
        self.program: Program
        self.samples: Array
        self.has_gradients = False  # of the batch that is being run
        self.was_placed = False  # whether the last plan got as far as its buffers, so that `needed` is all
        self.peak = 0
        self._gradients, self._guarded = gradients, guarded
        self._workspace = allocate(WORKSPACE)
        self._workspace_address = address_of(self._workspace)
        self._registers = np.zeros(0, np.int64)
        self.registers, self._registers_address = self._registers.data, 0  # a memoryview is quicker than numpy here
        self.grow(0)

    def grow(self, size: int) -> None:
        self._arena = np.zeros(0, np.uint8)  # let go of the old one first
        self._arena = allocate(size, np.uint8)
        self._base = address_of(self._arena)

    @property
    def capacity(self) -> int:
        return len(self._arena)

    @property
    def needed(self) -> int:
        """The bytes that the last run took, or at least wanted when it stopped."""
        return self.number(fixed.ARENA_NEXT) - self._base

    def prepare(
        self, program: Program, samples: Array, given: list[int], fields: Sequence[int], limit: int
    ) -> list[int]:
        """Set the registers for a run, and return its job. `given` fills those from NUMBERS on."""
        self.program, self.samples = program, samples
        if len(self._registers) < program.register_count:
            self._registers = allocate(program.register_count, np.int64)
            self.registers, self._registers_address = self._registers.data, address_of(self._registers)
        if self._guarded:
            self._arena[:] = POISON
        arena = (self._base, self._base + min(len(self._arena), limit), GUARD_BYTES * self._guarded)
        buffers = (self._workspace_address, self._gradients, address_of(samples), len(samples))
        self._registers.fill(0)
        _FIXED.pack_into(self.registers, 0, 0, self._registers_address, *arena, 0, *buffers, *given)
        for word, address in zip(program.fields.values(), fields, strict=False):
            self.registers[word.register] = address
        return [program.address, self._registers_address, fixed.FIRST_POSITION, len(program.table)]

    def number(self, word: Operand) -> int:
        return self.registers[word.register] + word.offset

    def set(self, word: Operand, value: int) -> None:
        self.registers[word.register] = value

    def first_of(self, space: Space) -> int:
        return self.number(self.program.plan.first_of(space))

    def bytes_by_layer(self) -> Counter[str]:
        """What the last plan gave each layer, before buffers shared their memory."""
        sizes: Counter[str] = Counter()
        for layer, (_, _, count, row_bytes) in zip(self.program.buffer_layers, self.program.buffers, strict=True):
            sizes[layer] += int(self._registers[count] * row_bytes)
        return sizes

    def total(self, total: Operand, rows: Operand) -> Total:
        return Total(struct.unpack_from("d", self.registers, 8 * total.register)[0], self.number(rows))

    def array(self, planned: IndexExpr[Operand], count: IndexExpr[Operand], extra: int = 0) -> Array:
        """A view of integers that the plan computed."""
        start = self.number(self.program.planned[planned]) - self._base
        return np.frombuffer(self._arena, np.int64, self.number(self.program.planned[count]) + extra, start)

    def offsets(self, space: Space) -> Array:
        return self.array(space.offsets, space.levels[-2].count, extra=1)

    def read(self, kept: Kept, batch: Mapping[str, Ragged]) -> Ragged:
        """A copy of a result."""
        count, start = self.number(self.program.planned[kept.space.count]), self.number(kept.rows.start)
        levels = [self.offsets(level).copy() for level in kept.space.levels[1:]]
        if kept.type.kind == "dense":
            return Ragged.trusted(self._view(start, (count, kept.type.width), kept.rows.stride).copy(), levels)
        ids = self._arena[start - self._base :][: 8 * count].view(np.int64)
        if kept.type.kind == "ids":
            return Ragged.trusted(ids.astype(np.int32), levels)
        stored = batch[kept.type.field].rows
        assert isinstance(stored, Sparse)
        with_blank = Sparse(stored.ids, stored.values, np.append(stored.offsets, stored.offsets[-1]))
        return Ragged.trusted(with_blank[ids % len(with_blank)], levels)

    def _view(self, address: int, shape: tuple[int, int], stride: int) -> Array:
        if not shape[0]:
            return np.zeros(shape, np.float32)
        if stride:
            return np.ndarray(shape, np.float32, self._arena, address - self._base, (4 * stride, 4))
        row = next(each for each in self.program.constants if 0 <= address - address_of(each) < each.nbytes)
        return np.ndarray(shape, np.float32, row, address - address_of(row), (0, 4))

    def check_guards(self) -> None:
        """Fail if a kernel wrote just past the end of any array or buffer."""
        ends = [self.number(at) + 8 * times * (self.number(count) + 1) for at, count, times in self.program.arrays]
        ends += [self._registers[at] + self._registers[count] * size for _, at, count, size in self.program.buffers]
        for end in ends:
            guard = self._arena[end - self._base :][:GUARD_BYTES]
            assert (guard == POISON).all(), "a kernel wrote out of bounds"
