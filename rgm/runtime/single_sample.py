"""Predicting one short sample. Its kernels take microseconds, so all else is prepared once and done without numpy."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from itertools import accumulate, chain
from typing import Any

from rgm.kernels.jit import address_of
from rgm.ragged import InputType, Ragged
from rgm.runtime import feed, threads
from rgm.runtime.executor import ONLY_SAMPLE, Executor, Task
from rgm.runtime.feed import Batch
from rgm.runtime.results import Result
from rgm.runtime.shard import Shard
from rgm.runtime.threads import Jobs
from rgm.runtime.work_sharing import SMALLEST_RUN

ARENA = 1 << 22


class SingleSamplePath:
    """Whatever is unusual, bad input included, it leaves to the general way, which also knows how to explain it."""

    def __init__(self, executor: Executor, task: Task, types: Mapping[str, InputType], budget: int) -> None:
        self._executor, self._task, self._types = executor, task, types
        self.shard, self._jobs = Shard(0, guarded=False), Jobs(1)
        self.shard.grow(min(ARENA, budget))
        self._jobs.set(0, *self.shard.prepare(task.program, ONLY_SAMPLE, [0, 0, 0, 0], (), budget), 0, 0)
        self._blank = self.shard.registers.tobytes()
        self._bytes = self.shard.registers.cast("B")
        self._most_rows = SMALLEST_RUN // max(task.program.largest_split, 1) if executor.pool.size > 1 else ARENA
        self._wiring = {
            name: [(part, word.register) for (field, part), word in task.program.fields.items() if field == name]
            for name in task.inputs
        }

    def run(self, batch: Batch) -> Result | None:
        fields: dict[str, Ragged] = {}
        shard, alive = self.shard, []  # the arrays whose addresses the registers hold
        registers, self._bytes[:] = shard.registers, self._blank
        for name, wiring in self._wiring.items():
            given, kind = batch.get(name, ()), self._types[name]
            if len(given) != 1:
                return None
            if kind.kind == "ids" and (parts := _id_arrays(given, kind.depth)):
                alive.append(parts)
                for part, register in wiring:
                    registers[register] = parts[part].buffer_info()[0]
                rows = len(parts["rows"])
            else:
                fields |= feed.checked(batch, self._types, [name])
                for part, register in wiring:
                    registers[register] = address_of(feed.part_of(fields[name], part))
                rows = len(fields[name].rows)
            if rows > self._most_rows:
                return None
        self._executor.pack(self._task)
        self._executor.pool.run(self._jobs, 1)
        if self._jobs.numbers[threads.FAILED_AT]:
            return None
        return Result(
            values={name: shard.read(kept, fields) for name, kept in self._task.program.results.values.items()}
        )


def _id_arrays(items: Any, depth: int) -> dict[int | str, array[int]] | None:
    """The offsets and rows of plain nested lists of whole numbers. The plan checks their range."""
    if isinstance(items, Ragged):
        return None
    parts: dict[int | str, array[int]] = {}
    try:
        for level in range(depth):
            parts[level] = array("q", [*accumulate(map(list.__len__, items), initial=0)])
            items = items[0] if len(items) == 1 else [*chain.from_iterable(items)]
        parts["rows"] = array("i", list.copy(items))
    except (TypeError, OverflowError):
        return None
    return parts
