"""Deferred updates of large embedding tables.

Momentum, decay and averaging move the rows that a batch did not use, so each update would go through the whole table,
at the speed of memory. Here such a row waits. Before it is next read it catches up, by taking all the steps that it
missed while it stays in cache. The arithmetic is the same, so it does not matter when that happens.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rgm import ops
from rgm.codegen.instructions import Instruction
from rgm.graph.nodes import Graph
from rgm.kernels.jit import pointer_to
from rgm.kernels.memory import allocate
from rgm.ragged import Ragged
from rgm.runtime import feed
from rgm.runtime.threads import TaskList, ThreadPool
from rgm.training.optimiser_kernels import catch_up_rows

# A smaller table stays in cache anyway, and narrower rows are updated faster side by side.
SMALLEST_TABLE, NARROWEST_ROW = 2**18, 32


def deferrable_tables(graph: Graph) -> dict[str, list[str]]:
    """The large tables whose rows in use can be told from a batch, each with the fields that hold their ids."""
    fields: dict[str, list[str | None]] = defaultdict(list)
    for node in graph.nodes:
        for name in filter(None, (each.op.parameter_name for each in node.inputs)):
            ids = node.inputs[0]
            while isinstance(ids.op, ops.Enter | ops.Static):
                ids = ids.inputs[1]
            fields[name].append(ids.op.input_name if isinstance(node.op, ops.Lookup | ops.SparseProduct) else None)
    return {
        name: sorted(set(filter(None, readers)))
        for name, readers in fields.items()
        if all(readers) and (table := graph.parameters[name]).size >= SMALLEST_TABLE and table.width >= NARROWEST_ROW
    }


class DeferredTable:
    """A table whose rows may be behind, by fewer than `HISTORY` updates.

    Args:
        fields: The inputs that hold its ids.
        height: Its number of rows.
        operands: Those of `catch_up_rows` before `current`.
        pool: The threads that share the work.

    Attributes:
        current: For each row, the number of updates that it has taken.
    """

    def __init__(self, fields: list[str], height: int, operands: tuple[Any, ...], pool: ThreadPool) -> None:
        self.fields, self.current, self._pool = fields, allocate(height, np.int64), pool
        shared = (*operands, self.current, height, TaskList.register(0), TaskList.register(1))
        calls = ((*shared, thread, pool.workers) for thread in range(pool.workers))
        self._tasks = TaskList([[Instruction(catch_up_rows, each)] for each in calls], registers=2)

    def catch_up(self, batch: Mapping[str, Ragged] | None = None) -> None:
        """Bring up to date the rows that a batch uses, or all."""
        every_row = [(0, len(self.current))]  # a null pointer in place of ids
        for address, count in every_row if batch is None else self._ids(batch):
            self._tasks.set(0, address)
            self._tasks.set(1, count)
            self._pool.run(self._tasks.jobs)

    def _ids(self, batch: Mapping[str, Ragged]) -> Iterator[tuple[int, int]]:
        """The address and the number of the ids in each of the table's fields."""
        for ids in (feed.part_of(batch[name], "rows") for name in self.fields if name in batch):
            yield pointer_to(ids, "StoredIds"), len(ids)
