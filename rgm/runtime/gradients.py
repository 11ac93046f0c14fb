"""Parameters' gradients: a buffer for each thread, summed in a fixed order into the first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rgm.codegen.instructions import Instruction
from rgm.graph.nodes import Graph
from rgm.kernels.jit import address_of, inline, kernel
from rgm.kernels.memory import allocate, round_up
from rgm.kernels.rows import clear, put, sparse_row
from rgm.kernels.simd import fma, keep, lane_sum, load, matrix, splat
from rgm.kernels.target import LANES
from rgm.kernels.types import Doubles, Floats, Ints
from rgm.ops import Lookup, SparseProduct, Weights
from rgm.ops.candidates import CandidateCost
from rgm.ragged.value import Array
from rgm.runtime.parameters import Parameters
from rgm.runtime.threads import TaskList, ThreadPool

BLOCK = 2048  # floats that are summed and measured while they are in the first cache


class RowSparse(NamedTuple):
    """A table's gradient: `values[k]` belongs to row `rows[k]`, and no row comes twice."""

    height: int
    rows: Array
    values: Array

    def dense(self) -> Array:
        whole = np.zeros((self.height, self.values.shape[1]), np.float32)
        whole[self.rows] = self.values
        return whole


class Listener(Protocol):
    """Hears of gradients as they become final, while the rest of backward has yet to run."""

    def buckets(self, finals: Mapping[str, int]) -> Sequence[tuple[str, ...]]:
        """Cut the names of `Program.finals` into runs."""

    def hear(self, bucket: int) -> None:
        """Called once for each bucket, in order, however the batch is run. Its gradients may now be changed."""


class Gradients(Mapping[str, "Array | RowSparse | None"]):
    """By name: a matrix, the used rows of a table, or None where no gradient arrived. The next run reuses them.

    `flat` is laid out as the parameters are. A table keeps its used rows at the start of its region, and `used(name)`
    says which they are (see `sparse_row`). The regions of absent gradients are zeros.
    """

    def __init__(self, graph: Graph, parameters: Parameters, threads: int) -> None:
        self.parameters = parameters
        self.trainable = [name for name, each in parameters.specifications.items() if not each.is_static]
        self.tables: dict[str, int] = {}  # where each one's list of used rows starts, in floats
        size = len(parameters.flat)
        for name in filter(_tables(graph).__contains__, self.trainable):
            self.tables[name] = size
            size += round_up(2 * (1 + 2 * parameters.specifications[name].height), 16)
        self._stride = size
        self._buffers = allocate(threads * size).reshape(threads, size)
        self.flat = self._buffers[0, : len(parameters.flat)]
        self.addresses = [address_of(self._buffers) + 4 * size * thread for thread in range(threads)]
        self.reached: set[str] = set()
        self._squares = np.zeros((threads, 8))  # a cache line each
        self._merges: dict[tuple[str, ...] | None, TaskList] = {}

    def used(self, name: str) -> Array:
        start = self.tables[name]
        return self._buffers[0, start : start + 2 * (1 + 2 * self.parameters.specifications[name].height)].view(
            np.int64
        )

    @property
    def squared_norm(self) -> float:
        """Of all gradients together, as of the last `merge`. It is not finite if any element is not."""
        return float(sum(self._squares[:, 0].tolist()))

    @squared_norm.setter
    def squared_norm(self, measured: float) -> None:
        self._squares[:, 0] = 0
        self._squares[0, 0] = measured

    def clear(self, thread: int) -> None:
        """For a thread that has run no backward. A program clears its own thread's buffer."""
        self._buffers[thread] = 0

    def merge(self, pool: ThreadPool, shards: int, names: tuple[str, ...] | None = None) -> None:
        """Add the buffers of the first `shards` threads into the first, for some or all names, and measure the sum."""
        if names not in self._merges:
            work = [list(self._merging(names or self.trainable, thread, pool.size)) for thread in range(pool.size)]
            self._merges[names] = TaskList(work, registers=1)
        script = self._merges[names]
        self._squares[:, 0] = 0
        script.set(0, shards)
        pool.run(script.jobs)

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
        """A copy as a whole matrix, with zeros for what is absent."""
        gradient = self[name]
        if gradient is None:
            return np.zeros_like(self.parameters[name])
        return gradient.dense() if isinstance(gradient, RowSparse) else gradient.copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    def __len__(self) -> int:
        return len(self.parameters)


def share_of(values: Array, thread: int, threads: int) -> Array:
    """One thread's part of a vector, cut at cache lines."""
    size = round_up(-(-len(values) // threads), 16)
    return values[thread * size : (thread + 1) * size]


def _tables(graph: Graph) -> set[str]:
    """The parameters of which only whole rows are ever read by id."""
    tables: set[str] = set()
    others: set[str] = set()
    for node in graph.nodes:
        for each in node.inputs:
            if isinstance(each.op, Weights):
                whole = graph.parameters[each.op.name]
                by_id = isinstance(node.op, Lookup | SparseProduct | CandidateCost) and each.op == Weights(
                    whole.name, whole.height, whole.width
                )
                (tables if by_id else others).add(whole.name)
    return tables - others


@kernel
def reset_dense(gradient: Floats, count: int, keep_it: bool) -> None:
    if not keep_it:
        clear(gradient, count)


@kernel
def reset_sparse(used: Ints, height: int, keep_it: bool) -> None:
    if not keep_it:
        for slot in range(used[0]):
            used[1 + used[1 + height + slot]] = 0
        used[0] = 0


@inline
def add_squares(squares: Doubles, values: Floats, count: int) -> None:
    total = splat(0.0)
    for at in range(0, count, LANES):
        value = keep(load(values + at), count - at, 0.0) * 2.0**-32  # so that only a true infinity overflows
        total = fma(value, value * 2.0**32, total)
    squares[0] += lane_sum(total) * 2.0**32


@kernel
def merge_dense(gradient: Floats, count: int, stride: int, shards: int, squares: Doubles) -> None:
    for first in range(0, count, BLOCK):
        block, size = gradient + first, min(BLOCK, count - first)
        for shard in range(1, shards):
            put(block, True, block + shard * stride, size)
        add_squares(squares, block, size)


@kernel
def merge_sparse(
    values: Floats, used: Ints, height: int, width: int, stride: int, shards: int, squares: Doubles
) -> None:
    for shard in range(1, shards):
        theirs = used + shard * stride // 2
        for slot in range(theirs[0]):
            row = sparse_row(matrix(values, width), used, height, width, theirs[1 + height + slot])
            put(row, True, values + shard * stride + slot * width, width)
    for first in range(0, used[0] * width, BLOCK):
        add_squares(squares, values + first, min(BLOCK, used[0] * width - first))
