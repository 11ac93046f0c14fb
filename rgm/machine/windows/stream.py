"""Prediction that carries state from call to call: each call is the next window of some samples that never end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from rgm.errors import ConfigError, DataError
from rgm.machine.windows.axes import NeedsWholeSequence
from rgm.machine.windows.borders import Partials, first_state, take_partials
from rgm.machine.windows.tasks import CutTasks
from rgm.passes.vectorise import Request
from rgm.ragged import Ragged
from rgm.runtime import feed
from rgm.runtime.executor import Lane, Randomness, Task, Work
from rgm.runtime.feed import Batch
from rgm.runtime.results import Result

if TYPE_CHECKING:
    from rgm.machine.machine import RecurrentGradientMachine


class Stream:
    """Feeds a one-way model the new outermost steps of the same samples, at a cost that ignores their past."""

    def __init__(self, machine: RecurrentGradientMachine) -> None:
        self._machine = machine
        self.reset()

    def reset(self) -> None:
        """Start new samples."""
        self._tasks: CutTasks | None = None
        self._names: list[str] = []
        self._states: dict[str, Ragged] = {}
        self._pooled: dict[str, Partials] = {}
        self._count = 0

    def feed(self, batch: Batch, values: Iterable[str] | None = None) -> Result:
        """Layers with a row for each step give the new steps; those with one for each sample give it as of now.

        A sample with nothing new has an empty sequence. Fields that are not sequences are given every time.
        """
        machine = self._machine
        request = Request(machine.graph.outputs if values is None else tuple(values))
        with machine.lock:
            tasks = self._tasks or self._start(request)
            if request != tasks.request:
                raise ConfigError("a stream computes the same layers at every call; reset it to choose others")
            fields = feed.checked(batch, machine.graph.inputs, self._names)
            count = len(fields[self._names[0]])
            if self._tasks and count != self._count:
                raise DataError(f"this stream follows {self._count} samples, but was given {count}")
            (result,) = machine.executor.drive([self._advance(tasks, fields, count)])
            self._tasks, self._count = tasks, count
            return result

    def _start(self, request: Request) -> CutTasks:
        self._names = self._machine.task(request).inputs
        axes = self._machine.cutter.axes(request)
        if len(axes) != 1:
            raise ConfigError(f"a stream needs a model that reads along one sequence, but this one has {len(axes)}")
        try:
            tasks = self._machine.cutter.tasks(request, axes[0])
        except NeedsWholeSequence as problem:
            raise ConfigError(f"layer '{problem.layer}' needs a whole sequence, so the model cannot stream") from None
        first, *later = tasks.cut.sweeps
        if later or first.reverse:
            ahead = [carry.name for carry in tasks.cut.carries if carry.reverse] or [
                each.name for each in first.reductions
            ]
            raise ConfigError(
                f"layer '{tasks.cut.window.layers[ahead[0]].layer}' looks ahead, so the model cannot stream"
            )
        return tasks

    def _advance(self, tasks: CutTasks, fields: dict[str, Ragged], count: int) -> Lane[Result]:
        shard, (stage,) = self._machine.executor.shards[0], tasks.forward

        def run(task: Task) -> Lane[Result]:
            if not (yield Work(task, fields, np.arange(count), Randomness(), self._machine.memory_budget)):
                raise DataError("these steps do not fit into the memory budget; feed fewer at a time")
            return task.result(shard, fields)

        if stage.head.request.values:
            fields |= (yield from run(stage.head)).values
        fields |= self._states or {carry.name: first_state(carry, fields, count) for carry in stage.sweep.carries}
        values = (yield from run(stage.window)).values
        pooled = [self._with_past(take_partials(reduction, [values])) for reduction in stage.sweep.reductions]
        for partials in pooled:
            fields |= partials.head_fields()
        states = {carry.name: values.pop(carry.after) for carry in stage.sweep.carries}
        if tasks.last.request.values:
            values |= (yield from run(tasks.last)).values
        self._states, self._pooled = states, {partials.reduction.name: partials for partials in pooled}
        return Result(values=values)

    def _with_past(self, new: Partials) -> Partials:
        if past := self._pooled.get(new.reduction.name):
            return Partials(new.reduction, [*past.rows, *new.rows], np.vstack([past.counts, new.counts])).pooled()
        return new
