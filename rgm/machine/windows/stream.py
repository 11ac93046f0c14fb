"""Streaming prediction: each call is the next window of some samples that never end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from rgm.errors import ConfigError, DataError
from rgm.machine.windows.axes import NeedsWholeSequence
from rgm.machine.windows.borders import Partials, first_state, take_partials
from rgm.machine.windows.programs import WindowPrograms
from rgm.passes.vectorise import Request
from rgm.ragged import Ragged
from rgm.runtime import feed
from rgm.runtime.feed import Batch
from rgm.runtime.results import Result
from rgm.runtime.shard import Randomness
from rgm.runtime.work import Executable, WorkCoroutine, WorkItem

if TYPE_CHECKING:
    from rgm.machine.machine import RecurrentGradientMachine


class StreamingPredictor:
    """Stateful prediction for a one-way model: feed it new steps, at a cost that does not grow with the past.

    It carries the model's memories and poolings from call to call, for a fixed number of samples.

        stream = machine.stream()
        stream.feed({"word": [[3, 1], [4]]})
        result = stream.feed({"word": [[5], []]})  # the first sample is now 3, 1, 5

    Args:
        machine: The machine that runs the steps.
    """

    def __init__(self, machine: RecurrentGradientMachine) -> None:
        self._machine = machine
        self.reset()

    def reset(self) -> None:
        """Forget the past, so that the next call starts new samples and may ask for other layers."""
        self._programs: WindowPrograms | None = None
        self._names: list[str] = []
        self._states: dict[str, Ragged] = {}
        self._pooled: dict[str, Partials] = {}
        self._count = 0
        self._randomness = Randomness()

    def feed(self, batch: Batch, values: Iterable[str] | None = None) -> Result:
        """Advance each sample by some outermost steps.

        Args:
            batch: The new steps, for the same samples at every call. A sample with nothing new has an empty sequence.
                Fields that are not sequences are given every time.
            values: The layers to compute, the same at every call. By default, the graph's outputs.

        Returns:
            For a layer with a row for each step, the new steps. For one with a row for each sample, its value over
            all steps so far.

        Raises:
            ConfigError: The layers look ahead, or do not read along exactly one sequence.
            DataError: The batch does not fit the model, the stream's samples or the memory budget.
        """
        machine = self._machine
        request = Request(machine.graph.outputs if values is None else tuple(values))
        with machine.lock:
            programs = self._programs or self._start(request)
            if request != programs.request:
                raise ConfigError("a stream computes the same layers at every call; reset it to choose others")
            fields = feed.checked(batch, machine.graph.inputs, self._names)
            count = len(fields[self._names[0]])
            if self._programs and count != self._count:
                raise DataError(f"this stream follows {self._count} samples, but was given {count}")
            (result,) = machine.executor.drive([self._advance(programs, fields, count)])
            self._programs, self._count = programs, count
            return result

    def _start(self, request: Request) -> WindowPrograms:
        """Compile the request for windows, and check that one forward sweep computes it."""
        self._names = self._machine.task(request).inputs
        axes = self._machine.window_compiler.axes(request)
        if len(axes) != 1:
            raise ConfigError(f"a stream needs a model that reads along one sequence, but this one has {len(axes)}")
        programs = self._machine.window_compiler.programs(request, axes[0])
        if isinstance(programs, NeedsWholeSequence):
            raise ConfigError(f"layer '{programs.layer}' needs a whole sequence, so the model cannot stream")
        first, *later = programs.cut.sweeps
        if later or first.reverse:
            backwards = [carry for carry in programs.cut.carries if carry.reverse]
            ahead = programs.cut.window.layers[(backwards or first.reductions)[0].name]
            raise ConfigError(f"layer '{ahead.layer}' looks ahead, so the model cannot stream")
        return programs

    def _advance(self, programs: WindowPrograms, fields: dict[str, Ragged], count: int) -> WorkCoroutine[Result]:
        """Run one window. The stream's state changes only once all of it has succeeded."""
        shard, (stage,) = self._machine.executor.shards[0], programs.forward

        def run(executable: Executable) -> WorkCoroutine[Result]:
            work = WorkItem(executable, fields, np.arange(count), self._randomness, self._machine.memory_budget)
            if not (yield work):
                raise DataError("these steps do not fit into the memory budget; feed fewer at a time")
            return executable.result(shard, fields)

        if stage.head.request.values:
            fields |= (yield from run(stage.head)).values
        fields |= self._states or {carry.name: first_state(carry, fields, count) for carry in stage.sweep.carries}
        values = (yield from run(stage.window)).values
        pooled = [self._with_past(take_partials(reduction, [values])) for reduction in stage.sweep.reductions]
        for partials in pooled:
            fields |= partials.head_fields()
        states = {carry.name: values.pop(carry.after) for carry in stage.sweep.carries}
        if programs.last.request.values:
            values |= (yield from run(programs.last)).values
        self._states, self._pooled = states, {partials.reduction.name: partials for partials in pooled}
        # Random draws depend on a step's position, and must not repeat from call to call.
        self._randomness.first_step += int(np.diff(fields[min(programs.cut.fields)].offsets[0]).max(initial=0))
        return Result(values=values)

    def _with_past(self, new: Partials) -> Partials:
        if past := self._pooled.get(new.reduction.name):
            return Partials(new.reduction, [*past.rows, *new.rows], np.vstack([past.counts, new.counts])).pooled()
        return new
