"""Streaming prediction: each call is the next window of some samples that never end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rgm import ops
from rgm.errors import ConfigError, DataError
from rgm.machine.windows.axes import NeedsWholeSequence
from rgm.machine.windows.borders import Partials, blank, take_partials
from rgm.machine.windows.cut import Carry, Reduction
from rgm.machine.windows.programs import WindowPrograms
from rgm.passes.vectorise import Request
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime import feed
from rgm.runtime.feed import Batch
from rgm.runtime.results import Result
from rgm.runtime.shard import Randomness
from rgm.runtime.work import Executable, WorkCoroutine, WorkItem

if TYPE_CHECKING:
    from rgm.machine.machine import RecurrentGradientMachine

State = dict[str, Ragged]  # each memory and pooling, with an item for each sample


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
        self._program: StreamProgram | None = None
        self._state: State = {}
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
            program = self._program or StreamProgram(machine, request)
            if request != program.request:
                raise ConfigError("a stream computes the same layers at every call; reset it to choose others")
            fields = feed.checked(batch, machine.graph.inputs, program.inputs)
            count = len(fields[program.inputs[0]])
            if self._program and count != self._count:
                raise DataError(f"this stream follows {self._count} samples, but was given {count}")
            state = self._state or program.blank_state(count)
            is_first = np.full(count, self._program is None)
            found, self._state = program.advance(fields, state, is_first, self._randomness)
            self._program, self._count = program, count
            # Random draws depend on a step's position, and must not repeat from call to call.
            self._randomness.first_step += int(np.diff(fields[min(program.cut.fields)].offsets[0]).max(initial=0))
            return Result(values=found)


class StreamProgram:
    """A one-way model as a function from a state and some new steps to values and the next state. It keeps no state.

    Args:
        machine: The machine that runs the steps.
        request: The layers to compute.
        axis: The inputs that come step by step. By default, those of the model's one sequence.

    Attributes:
        inputs: All the fields that the layers need.
        cut: The graph, cut along the axis.

    Raises:
        ConfigError: One forward sweep does not compute the layers.
    """

    def __init__(self, machine: RecurrentGradientMachine, request: Request, axis: frozenset[str] | None = None) -> None:
        self._machine, self.request = machine, request
        self.inputs = machine.graph.inputs_needed_by(request.layers)
        self._programs = _one_way_programs(machine, request, axis)
        self.cut = self._programs.cut
        self._carries = dict(zip(self._named("memory", self.cut.carries), self.cut.carries, strict=True))
        self._reductions = dict(zip(self._named("pooling", self.cut.reductions), self.cut.reductions, strict=True))

    def blank_state(self, samples: int) -> State:
        """The state before any step. Sums are float64, so that a long past does not swallow new steps."""
        state = {name: blank(carry.type, samples) for name, carry in self._carries.items()}
        for name, reduction in self._reductions.items():
            if isinstance(reduction.op, ops.Pool) and reduction.op.method != "max":
                state[name] = Ragged.trusted(np.zeros((samples, reduction.type.width)))
            else:
                state[name] = blank(reduction.type, samples)
            state[f"{name} count"] = Ragged.trusted(np.zeros((samples, 1), np.int64))
        return state

    def advance(
        self, fields: Batch, state: State, is_first: Array, randomness: Randomness, *, compute: bool = True
    ) -> tuple[dict[str, Ragged], State]:
        """Run one window.

        Args:
            fields: The new steps, and the fields that are no sequences.
            state: The state before them.
            is_first: For each sample, whether its memories start from their boot values, and not from `state`.
            randomness: What random draws depend on.
            compute: Whether the request's layers are wanted, or only the state.

        Returns:
            The layers' values, and the state after the steps.
        """
        with self._machine.lock:
            checked = feed.checked(fields, self._machine.graph.inputs, self.inputs)
            programs = self._programs if compute else self._state_programs
            return self._machine.executor.drive([self._run(programs, checked, state, is_first, randomness)])[0]

    @cached_property
    def _state_programs(self) -> WindowPrograms:
        return WindowPrograms(self._machine.executor, self.cut, Request())

    def _named(self, kind: str, parts: Sequence[Carry | Reduction]) -> list[str]:
        """Names for the parts of a state. They are stored, so they do not depend on which other layers are computed."""
        layers = [self.cut.window.layers[part.name].layer for part in parts]
        return [f"{layer} {kind} {layers[:place].count(layer)}" for place, layer in enumerate(layers)]

    def _run(
        self, programs: WindowPrograms, fields: dict[str, Ragged], state: State, is_first: Array, randomness: Randomness
    ) -> WorkCoroutine[tuple[dict[str, Ragged], State]]:
        (stage,) = programs.forward
        shard, samples = self._machine.executor.shards[0], np.arange(len(is_first))

        def run(executable: Executable) -> WorkCoroutine[dict[str, Ragged]]:
            if not executable.request.values:
                return {}
            if not (yield WorkItem(executable, fields, samples, randomness, self._machine.memory_budget)):
                raise DataError("these steps do not fit into the memory budget; feed fewer at a time")
            return executable.result(shard, fields).values

        fields |= yield from run(stage.head)
        for name, carry in self._carries.items():
            fields[carry.name] = choose(is_first, fields[carry.boot], state[name]) if carry.boot else state[name]
        values = yield from run(stage.window)
        after = {name: values.pop(carry.after) for name, carry in self._carries.items()}
        for name, reduction in self._reductions.items():
            new, counts = take_partials(reduction, [values]), state[f"{name} count"].array.T
            pooled = Partials(reduction, [state[name], *new.rows], np.vstack([counts, new.counts])).pooled()
            after |= {name: pooled.rows[0], f"{name} count": Ragged.trusted(pooled.counts.T)}
            fields |= pooled.head_fields()
        values |= yield from run(programs.last)
        return values, after


def _one_way_programs(
    machine: RecurrentGradientMachine, request: Request, axis: frozenset[str] | None
) -> WindowPrograms:
    """The programs for windows along an axis. Raises a `ConfigError` unless they are one forward sweep."""
    with machine.lock:
        axes = [axis] if axis else machine.window_compiler.axes(request)
        if len(axes) != 1:
            raise ConfigError(f"a stream needs a model that reads along one sequence, but this one has {len(axes)}")
        programs = machine.window_compiler.programs(request, axes[0])
    if isinstance(programs, NeedsWholeSequence):
        raise ConfigError(f"layer '{programs.layer}' needs a whole sequence, so the model cannot stream")
    first, *later = programs.cut.sweeps
    if later or first.reverse:
        backwards = [carry for carry in programs.cut.carries if carry.reverse]
        ahead = programs.cut.window.layers[(backwards or first.reductions)[0].name]
        raise ConfigError(f"layer '{ahead.layer}' looks ahead, so the model cannot stream")
    return programs


def choose(is_chosen: Array, chosen: Ragged, other: Ragged) -> Ragged:
    """`np.where` for samples: each is taken from one of two values."""
    return Ragged.concatenate([other, chosen]).take(np.arange(len(other)) + len(other) * is_chosen)
