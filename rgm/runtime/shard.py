"""The state in which one thread runs a program: its samples, its registers and its arena."""

import struct
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any

import numpy as np

from rgm.codegen import abi
from rgm.codegen.link import Program
from rgm.frames.operands import SELF, Operand
from rgm.frames.spaces import IndexExpr, Space
from rgm.graph.emitter import OutputBuffer
from rgm.kernels.jit import address_of, pointer_to
from rgm.kernels.memory import ALIGNMENT, WORKSPACE, allocate
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array
from rgm.runtime import feed
from rgm.runtime.results import LayerTotal

GUARD_BYTES = 2 * ALIGNMENT
POISON = 0xFF  # a NaN as a float


@dataclass
class Randomness:
    """What a row's random draws depend on, beside its position in its sample."""

    seed: int = 0
    numbers: Array | None = None  # of each sample of the batch, if that is not its position
    first_step: int = 0  # where the window starts, if the batch is a window of a long sample


@dataclass(order=True)
class NeedsMemory(Exception):
    """The bytes that a run needs, and the layer that takes most. It is raised if the run cannot be made to fit."""

    needed: int
    layer: str = field(compare=False)
    exact: bool = field(default=True, compare=False)  # False if the plan stopped early, and so may need more


class Shard:
    """One thread's part of a batch. It sets a program's registers before a run, and reads the results after it.

    The arena holds the plan and all values. It is reused from batch to batch, and grows when a plan needs more.
    A shard is also the `FinishedPlan` from which a failed check makes its message.

    Args:
        gradients: The address of the thread's buffer for the parameters' gradients, if it runs backward.
        guarded: Leave a poisoned gap after every buffer, for `check_guards`.
    """

    def __init__(self, *, gradients: int = 0, guarded: bool = False) -> None:
        self.program: Program
        self.samples: Array
        self.limit = 0
        self.has_gradients = False  # of the batch that is being run, so that backward must add to them
        self.was_placed = False  # whether the last plan got as far as its buffers, so that `needed` is all
        self.peak = 0
        self.registers = np.zeros(0, np.int64)
        self._gradients, self._guarded = gradients, guarded
        self._workspace = allocate(WORKSPACE)
        self._bound_ids: dict[str, object] = {}  # keeps alive the arrays of `bind_ids`
        self.grow(0)

    # Before a run

    def load(self, program: Program, samples: Array, limit: int, randomness: Randomness) -> None:
        """Reset the registers for a run of a program. Its input fields are still to be bound.

        Args:
            program: What will run.
            samples: The positions in the batch of the samples to run.
            limit: The most bytes of the arena that the run may take.
            randomness: The seed and the like.
        """
        self.program, self.samples, self.limit = program, samples, limit
        self._planned, self._inputs = program.plan.results, program.plan.fields
        if len(self.registers) < program.plan.register_count:
            self.registers = allocate(program.plan.register_count, np.int64)
            self._words = self.registers.data  # a memoryview is quicker than numpy for single items
        self.registers.fill(0)
        self.set(SELF, address_of(self.registers))
        self.set(abi.ARENA_NEXT, self._base)
        self.set(abi.ARENA_END, self._base + min(self.capacity, limit))
        self.set(abi.WORKSPACE, address_of(self._workspace))
        self.set(abi.GRADIENTS, self._gradients)
        self.set(abi.KEEP_GRADIENTS, self.has_gradients)
        self.set(abi.SAMPLES, pointer_to(samples, "Ints"))
        self.set(abi.SAMPLE_COUNT, len(samples))
        self.set(abi.NUMBERS, 0 if randomness.numbers is None else pointer_to(randomness.numbers, "Ints"))
        self.set(abi.SEED, randomness.seed)
        self.set(abi.FIRST_STEP, randomness.first_step)
        if self._guarded:
            self.set(abi.GUARD, GUARD_BYTES)
            self._arena[:] = POISON

    def set(self, operand: Operand, value: int) -> None:
        self._words[operand.register] = value

    def bind(self, name: str, value: Ragged) -> None:
        """Point the program at an input field, which the caller must keep alive."""
        for part, operand in self._inputs.get(name, {}).items():
            self._words[operand.register] = feed.pointer_to_part(value, part)

    def bind_ids(self, name: str, items: Any, depth: int) -> int | None:
        """`bind` for ids in plain nested lists, without numpy. The plan checks their range.

        Returns:
            The number of ids, or None if the items are anything but lists of whole numbers.
        """
        if isinstance(items, Ragged):
            return None
        parts: dict[int | str, array[int]] = {}
        try:
            for level in range(depth):
                if len(items) == 1:
                    parts[level], items = array("q", (0, list.__len__(items[0]))), items[0]
                else:
                    parts[level] = array("q", [*accumulate(map(list.__len__, items), initial=0)])
                    items = [*chain.from_iterable(items)]
            parts["rows"] = array("i", list.copy(items))
        except (TypeError, OverflowError):
            return None
        self._bound_ids[name] = parts
        for part, operand in self._inputs.get(name, {}).items():
            self._words[operand.register] = parts[part].buffer_info()[0]
        return len(items)

    # The arena

    @property
    def capacity(self) -> int:
        return len(self._arena)

    @property
    def needed(self) -> int:
        """The bytes that the last run took, or at least wanted when it stopped."""
        return self._words[abi.ARENA_NEXT.register] - self._base

    def grow(self, size: int) -> None:
        """Replace the arena by one of `size` bytes. Pages that stay untouched cost nothing."""
        self._arena = np.zeros(0, np.uint8)  # let go of the old one first
        self._arena = allocate(size, np.uint8)
        self._base = address_of(self._arena)

    def recover(self, position: int, smallest_arena: int = 0) -> bool:
        """Handle a plan that failed at a position: raise the `SampleError` of a check, or else grow the arena.

        Returns:
            Whether to load the program and run it again. False if it needs more than its limit.
        """
        if explain := self.program.instructions[position].failure:
            raise explain(self, self.number(abi.FAULTY_ROW))
        if self.needed > self.limit:
            return False
        self.grow(min(max(2 * self.needed, smallest_arena), self.limit))
        return True

    # After a run

    def number(self, operand: Operand) -> int:
        """The value of an operand."""
        return self._words[operand.register] + operand.offset

    def first_of(self, space: Space) -> int:
        return self.number(self.program.plan.first_of(space))

    def memory_need(self) -> NeedsMemory:
        """What the last plan needs. Layers are compared as if no buffers shared their memory."""
        sizes: Counter[str] = Counter()
        for layer, (_, _, count, row_bytes) in zip(self.program.buffer_layers, self.program.buffers, strict=True):
            sizes[layer] += int(self.registers[count] * row_bytes)
        return NeedsMemory(self.needed, max(sizes, key=sizes.__getitem__, default=""), self.was_placed)

    def total(self, total: Operand, rows: Operand) -> LayerTotal:
        """A sum that a register holds as a float64, and its number of rows."""
        return LayerTotal(struct.unpack_from("d", self._words, 8 * total.register)[0], self.number(rows))

    def array(self, planned: IndexExpr[Operand], count: IndexExpr[Operand], extra: int = 0) -> Array:
        start = self.number(self._planned[planned]) - self._base
        return np.frombuffer(self._arena, np.int64, self.number(self._planned[count]) + extra, start)

    def offsets(self, space: Space) -> Array:
        return self.array(space.offsets, space.levels[-2].count, extra=1)

    def read(self, output: OutputBuffer, batch: Mapping[str, Ragged]) -> Ragged:
        """A copy of a result. Sparse rows are held as positions in their field, which is read from `batch`."""
        count, start = self.number(self._planned[output.space.count]), self.number(output.rows.start)
        levels = [self.offsets(level).copy() for level in output.space.levels[1:]] if output.space.parent else ()
        if output.type.kind == "dense":
            return Ragged.trusted(self._view(start, (count, output.type.width), output.rows.stride).copy(), levels)
        ids = self._arena[start - self._base :][: 8 * count].view(np.int64)
        if output.type.kind == "ids":
            return Ragged.trusted(ids.astype(np.int32), levels)
        stored = batch[output.type.field].rows
        assert isinstance(stored, Sparse)
        with_blank = Sparse(stored.ids, stored.values, np.append(stored.offsets, stored.offsets[-1]))
        return Ragged.trusted(with_blank[ids % len(with_blank)], levels)

    def _view(self, address: int, shape: tuple[int, int], stride: int) -> Array:
        """Dense rows in the arena, or with stride 0 one of the program's constant rows, repeated."""
        if not shape[0]:
            return np.zeros(shape, np.float32)
        if stride:
            return np.ndarray(shape, np.float32, self._arena, address - self._base, (4 * stride, 4))
        row = next(each for each in self.program.constants if 0 <= address - address_of(each) < each.nbytes)
        return np.ndarray(shape, np.float32, row, address - address_of(row), (0, 4))

    def check_guards(self) -> None:
        """Fail if a kernel wrote just past the end of any array or buffer."""
        ends = [self.number(at) + 8 * times * (self.number(count) + 1) for at, count, times in self.program.plan.arrays]
        ends += [self.registers[at] + self.registers[count] * size for _, at, count, size in self.program.buffers]
        for end in ends:
            guard = self._arena[end - self._base :][:GUARD_BYTES]
            assert (guard == POISON).all(), "a kernel wrote out of bounds"
