"""Parameters' gradients: a buffer for each thread, summed in a fixed order into the first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from rgm.codegen.abi import ZERO
from rgm.codegen.instructions import Instruction
from rgm.frames.operands import Operand
from rgm.graph.emitter import Rows, Sums
from rgm.graph.nodes import Graph
from rgm.kernels.jit import address_of, inline, kernel
from rgm.kernels.memory import allocate, round_up
from rgm.kernels.rows import clear, put, sparse_row
from rgm.kernels.simd import fma, keep, lane_sum, load, matrix, present, splat
from rgm.kernels.sums import SHARED, settle
from rgm.kernels.target import LANES
from rgm.kernels.types import Doubles, Floats, Ints, Matrix
from rgm.ops import Weights
from rgm.ragged.value import Array
from rgm.runtime.parameters import Parameters
from rgm.runtime.threads import TaskList, ThreadPool

BLOCK = 2048  # floats that are summed and measured while they are in the first cache
SWEEP_WORK = 32  # the multiply-adds that take as long as merging, updating or packing a weight


class RowSparse(NamedTuple):
    """The gradient of an embedding table, as only the rows that a batch used.

    Args:
        height: The number of rows of the whole table.
        rows: The ids of the used rows, [count]. None comes twice, and they are not sorted.
        values: Their gradients, [count, width].
    """

    height: int
    rows: Array
    values: Array

    def dense(self) -> Array:
        """A copy of shape [height, width], with zeros in the unused rows."""
        whole = np.zeros((self.height, self.values.shape[1]), np.float32)
        whole[self.rows] = self.values
        return whole


class Listener(Protocol):
    """A hook that is called as parameters' gradients become final, so that it can overlap the rest of backward.

    Users pass their own to `RecurrentGradientMachine.backward`, so its methods' names are public.
    """

    def buckets(self, finals: Mapping[str, int]) -> Sequence[tuple[str, ...]]:
        """Divide the parameters of `Program.finals`, in that order, into consecutive buckets."""

    def hear(self, bucket: int) -> None:
        """Called once for each bucket, in order, however the batch is run. Its gradients may now be changed."""


class Gradients(Mapping[str, "Array | RowSparse | None"]):
    """The parameters' gradients, by name. `RecurrentGradientMachine.gradients` holds those of the last `backward`.

    Each is a matrix of shape [height, width], a `RowSparse` for an embedding table, or None where no gradient arrived.
    They are views, which the next `backward` overwrites; `dense` gives a copy.

    Args:
        graph: The model, which says which parameters are embedding tables.
        parameters: The parameters whose gradients these are.
        threads: The number of threads, each of which has a buffer of its own.

    Attributes:
        trainable: The names of the parameters that are not static.
        learnt: Each matrix that the graph takes from those.
        flat: All gradients, laid out as `Parameters.flat` is. The regions of absent gradients are zeros. A table keeps
            its used rows at the start of its region, and `used` says which they are.
        sweep_work: The time of going through all parameters once, in multiply-adds.
    """

    def __init__(self, graph: Graph, parameters: Parameters, threads: int) -> None:
        self.parameters = parameters
        self.sweep_work = SWEEP_WORK * len(parameters.flat)
        self.trainable = [name for name, each in parameters.specifications.items() if not each.is_static]
        self.tables: dict[str, int] = {}  # where each one's list of used rows starts, in floats
        size, tables = len(parameters.flat), _tables(graph)
        for name in self.trainable:
            if name in tables:
                self.tables[name] = size
                size += round_up(2 * self._used_size(name), 16)
        matrices = dict.fromkeys(node.op for node in graph.nodes if isinstance(node.op, Weights))
        self.learnt = [weights for weights in matrices if weights.name in self.trainable]
        self._counts: dict[Weights, int] = {}  # where each one's counts start, in floats, after the shared count
        for weights in self.learnt:
            self._counts[weights] = size + 2
            size += round_up(2 * (1 + weights.height), 16)
        self._cleared = size  # the spilled rows come last, and their pages stay untouched until a sum is long
        self._spilled: dict[Weights, int] = {}
        for weights in self.learnt:
            self._spilled[weights] = size
            size += round_up(weights.height * weights.width, 16)
        self._stride = size
        self._buffers = allocate(threads * size).reshape(threads, size)
        self.flat = self._buffers[0, : len(parameters.flat)]
        self.addresses = [address_of(self._buffers) + 4 * size * thread for thread in range(threads)]
        self.reached: set[str] = set()  # the parameters that have a gradient
        self._squares = np.zeros((threads, 8))  # a cache line each
        self._merges: dict[tuple[str, ...] | None, TaskList] = {}
        self._settlings: dict[tuple[str, ...] | None, TaskList] = {}

    def used(self, name: str) -> Array:
        """The bookkeeping of a row-sparse gradient, as `rgm.kernels.rows.slot_of` reads it.

        Args:
            name: A parameter in `tables`.

        Returns:
            The number of used rows; then for each row of the table its slot plus 1, or 0; then each slot's row.
        """
        start = self.tables[name]
        return self._buffers[0, start : start + 2 * self._used_size(name)].view(np.int64)

    def _used_size(self, name: str) -> int:
        return 1 + 2 * self.parameters.specifications[name].height

    def sums(self, weights: Weights, buffer: Operand) -> Sums:
        """The gradient of a matrix, as the operands of a kernel that adds to it.

        Args:
            weights: One of `learnt`. A band of it, which a pass may have cut out, gives the whole matrix's.
            buffer: The address of a thread's buffer.
        """
        if weights not in self._counts:
            weights = next(whole for whole in self.learnt if _is_within(weights, whole))
        totals = replace(rows_of(weights, buffer, self.parameters), gradient_of=weights.name)
        counts, spilled = Rows(buffer, 1) + self._counts[weights], Rows(buffer, weights.width) + self._spilled[weights]
        used = buffer + 4 * self.tables[weights.name] if weights.name in self.tables else None
        return Sums(totals, counts, spilled, used, weights.height, weights.width)

    @property
    def squared_norm(self) -> float:
        """The sum of the squares of all gradients, as of the last `merge`. It is not finite if any element is not."""
        return float(sum(self._squares[:, 0].tolist()))

    @squared_norm.setter
    def squared_norm(self, measured: float) -> None:
        self._squares[:, 0] = 0
        self._squares[0, 0] = measured

    def clear(self, thread: int) -> None:
        """Zero a thread's buffer. A program clears its own, so this is only for a thread that has run no backward.

        Args:
            thread: The thread's number.
        """
        self._buffers[thread, : self._cleared] = 0

    def settle(self, pool: ThreadPool, shards: int, names: tuple[str, ...] | None = None) -> None:
        """Complete the long sums in each thread's buffer, once nothing more will be added to them.

        Args:
            pool: The threads, each of which takes its own buffer.
            shards: How many buffers, from the first, hold gradients.
            names: The parameters to settle. By default, all that are trainable.
        """
        if names not in self._settlings:
            chosen = [weights for weights in self.learnt if names is None or weights.name in names]
            work = [
                [Instruction(settle_gradient, self.sums(each, ZERO + at)) for each in chosen] for at in self.addresses
            ]
            self._settlings[names] = TaskList(work)
        pool.run(self._settlings[names].jobs, shards, self.sweep_work)

    def merge(self, pool: ThreadPool, shards: int, names: tuple[str, ...] | None = None) -> None:
        """Settle the threads' buffers, add them into the first in a fixed order, and measure `squared_norm`.

        Args:
            pool: The threads that do the adding.
            shards: How many buffers, from the first, hold gradients.
            names: The parameters to merge. By default, all that are trainable.
        """
        self.settle(pool, shards, names)
        if names not in self._merges:
            work = [list(self._merging(names or self.trainable, thread, pool.size)) for thread in range(pool.size)]
            self._merges[names] = TaskList(work, registers=1)
        tasks = self._merges[names]
        self._squares[:, 0] = 0
        tasks.set(0, shards)
        pool.run(tasks.jobs, work=self.sweep_work)

    def _merging(self, names: Sequence[str], thread: int, threads: int) -> Iterator[Instruction]:
        shared = (self._stride, TaskList.register(0), self._squares[thread])
        for number, name in enumerate(names):
            region = self.parameters.region(self.flat, name)
            if name not in self.tables:
                part = share_of(region.ravel(), thread, threads)
                yield Instruction(merge_dense, (part, len(part), *shared))
            elif number % threads == thread:
                yield Instruction(merge_sparse, (region, self.used(name), *region.shape, *shared))

    def __getitem__(self, name: str) -> Array | RowSparse | None:
        region = self.parameters.region(self.flat, name)
        if name not in self.reached:
            return None
        if name not in self.tables:
            return region
        used, height = self.used(name), len(region)
        return RowSparse(height, used[1 + height : 1 + height + used[0]], region[: used[0]])

    def dense(self, name: str) -> Array:
        """A copy of a gradient as a matrix of shape [height, width], with zeros for whatever is absent.

        Args:
            name: The parameter.
        """
        gradient = self[name]
        if gradient is None:
            return np.zeros_like(self.parameters[name])
        return gradient.dense() if isinstance(gradient, RowSparse) else gradient.copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    def __len__(self) -> int:
        return len(self.parameters)


def rows_of(weights: Weights, flat: Operand, parameters: Parameters) -> Rows:
    """A matrix within a vector laid out as `parameters.flat` is. One row has stride 0, so that it broadcasts."""
    return Rows(flat, weights.stride if weights.height > 1 else 0) + (parameters.offsets[weights.name] + weights.offset)


def share_of(values: Array, thread: int, threads: int) -> Array:
    """One thread's part of a vector, cut at cache lines."""
    size = round_up(-(-len(values) // threads), 16)
    return values[thread * size : (thread + 1) * size]


def _is_within(part: Weights, whole: Weights) -> bool:
    return part.name == whole.name and whole.offset <= part.offset and part.end <= whole.end


def _tables(graph: Graph) -> set[str]:
    """The embedding tables: parameters that are only ever read by id, a whole row at a time."""
    tables: set[str] = set()
    others: set[str] = set()
    for node in graph.nodes:
        for each in node.inputs:
            if isinstance(each.op, Weights):
                whole = graph.parameters[each.op.name]
                by_id = node.op.reads_rows_by_id and each.op == Weights(whole.name, whole.height, whole.width)
                (tables if by_id else others).add(whole.name)
    return tables - others


@kernel
def reset_dense(gradient: Floats, count: int, accumulate: bool) -> None:
    if not accumulate:
        clear(gradient, count)


@kernel
def reset_sparse(used: Ints, height: int, accumulate: bool) -> None:
    if not accumulate:
        for slot in range(used[0]):
            used[1 + used[1 + height + slot]] = 0
        used[0] = 0


@kernel
def reset_counts(counts: Ints, used: Ints, height: int, accumulate: bool) -> None:
    """Forget the sums of a batch that failed before it was settled."""
    if not accumulate:
        for row in range(SHARED, used[0] if present(used) else height):
            counts[row] = 0


@kernel
def settle_gradient(totals: Matrix, counts: Ints, spilled: Matrix, used: Ints, height: int, width: int) -> None:
    counts[SHARED] = 0
    for row in range(used[0] if present(used) else height):
        settle(totals[row], spilled[row], counts[row], width)
        counts[row] = 0


@inline
def add_squares(squares: Doubles, values: Floats, count: int) -> None:
    """Add the sum of the values' squares to `squares[0]`."""
    total = splat(0.0)
    for at in range(0, count, LANES):
        value = keep(load(values + at), count - at, 0.0) * 2.0**-32  # so that only a true infinity overflows
        total = fma(value, value * 2.0**32, total)
    squares[0] += lane_sum(total) * 2.0**32


@kernel
def merge_dense(gradient: Floats, count: int, stride: int, shards: int, squares: Doubles) -> None:
    """Add to a dense gradient those of the other threads, which lie `stride` floats apart, and sum its squares."""
    for first in range(0, count, BLOCK):
        block, size = gradient + first, min(BLOCK, count - first)
        for shard in range(1, shards):
            put(block, True, block + shard * stride, size)
        add_squares(squares, block, size)


@kernel
def merge_sparse(
    values: Floats, used: Ints, height: int, width: int, stride: int, shards: int, squares: Doubles
) -> None:
    """`merge_dense` for a row-sparse gradient."""
    for shard in range(1, shards):
        theirs = used + shard * stride // 2
        for slot in range(theirs[0]):
            row = sparse_row(matrix(values, width), used, height, width, theirs[1 + height + slot])
            put(row, True, values + shard * stride + slot * width, width)
    for first in range(0, used[0] * width, BLOCK):
        add_squares(squares, values + first, min(BLOCK, used[0] * width - first))
