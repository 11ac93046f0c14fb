"""The recurrent gradient machine."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rgm import passes
from rgm.errors import ConfigError, DataError
from rgm.graph.nodes import Graph
from rgm.machine import search
from rgm.machine.windows.budget import BudgetedRun, Piece
from rgm.machine.windows.stream import Stream
from rgm.machine.windows.tasks import Cutter
from rgm.ops import Search, Uniform
from rgm.passes.vectorise import Request
from rgm.quantization.graphs import check_uses
from rgm.ragged import Ragged
from rgm.runtime import feed
from rgm.runtime.executor import Executor, Randomness, Task
from rgm.runtime.feed import Batch
from rgm.runtime.gradients import Gradients, Listener
from rgm.runtime.parameters import Parameters
from rgm.runtime.profile import Profile
from rgm.runtime.resources import default_budget, parse_size, usable_cores
from rgm.runtime.results import Result
from rgm.runtime.single_sample import SingleSamplePath

MAX_THREADS = 1024


class RecurrentGradientMachine:
    """Runs a graph forward and backward on batches of nested sequences, without padding.

    A batch maps each input's name to a `Ragged` or to nested lists, and needs only the fields that the wanted layers
    depend on. Calls from several threads take turns.
    """

    def __init__(
        self,
        graph: Graph,
        parameters: Parameters | None = None,
        *,
        threads: int | None = None,
        memory_budget: int | str | None = None,
        truncate: int | None = None,
        without_passes: Iterable[str] = (),
        guarded: bool = False,
    ) -> None:
        """`threads` and `memory_budget` (bytes, or as in '256MB') default to what this process may use.

        The budget bounds values and their gradients over all threads, and never changes a result. `truncate` does: it
        stops the gradients of the outermost groups' memories at every multiple of that many steps. `guarded` checks
        for stray writes, slowly.
        """
        if truncate is not None and not (isinstance(truncate, int) and 0 < truncate < 2**62):
            raise ConfigError(f"truncate must be a number of steps from 1 up, not {truncate!r}")
        self.threads = usable_cores() if threads is None else threads
        if not 1 <= self.threads <= MAX_THREADS:
            raise ConfigError(f"the number of threads must be from 1 to {MAX_THREADS}, not {threads}")
        self.graph = graph
        self.parameters = Parameters(graph.parameters) if parameters is None else parameters
        for name, wanted in graph.parameters.items():
            held = self.parameters.specifications.get(name)
            if not held or (held.size, held.quantization) != (wanted.size, wanted.quantization):
                raise ConfigError(f"the parameters lack '{name}' as the graph needs it: {wanted}")
        check_uses(graph)
        self.executor = Executor(graph, self.parameters, self.threads, passes.choose(without_passes), guarded)
        self._tasks: dict[Request, Task] = {}
        self._generations: dict[Request, search.Generation | None] = {}
        self._lones: dict[tuple[str, ...], SingleSamplePath | None] = {}
        self.lock = threading.RLock()
        self.truncate = truncate
        self.cutter = Cutter(self.executor, graph)
        unset = default_budget(self.parameters.flat.nbytes, self.threads)
        self.memory_budget = unset if memory_budget is None else parse_size(memory_budget)
        self.peak_memory = 0  # the most bytes that a batch has taken; set it to 0 to measure afresh

    @property
    def gradients(self) -> Gradients:
        """The parameters' gradients from the last `backward`."""
        return self.executor.gradients

    def forward(
        self,
        batch: Batch,
        values: Iterable[str] | None = None,
        *,
        totals: Iterable[str] = (),
        cost: bool = False,
        training: bool = False,
        seed: int = 0,
        numbers: ArrayLike | None = None,
    ) -> Result:
        """Compute layers, by default the graph's outputs, and keep nothing for backward.

        `totals` are layers of which only the sum is wanted, and `cost` adds the graph's costs to them. `training`
        turns dropout on; its masks depend on `seed` and on each sample's number, by default its place in the batch.
        """
        wanted = self.graph.outputs if values is None else tuple(values)
        if not (totals or cost or training) and (result := self._forward_one(batch, wanted)):
            return result
        request = Request(wanted, tuple(totals), self.graph.costs if cost else (), training=training)
        return self._run(request, batch, seed, numbers)

    def backward(
        self,
        batch: Batch,
        values: Iterable[str] = (),
        *,
        totals: Iterable[str] = (),
        gradients: Iterable[str] = (),
        accumulate: bool = False,
        training: bool = True,
        seed: int = 0,
        numbers: ArrayLike | None = None,
        listener: Listener | None = None,
    ) -> Result:
        """Run forward and backward, and leave the gradient of the summed costs in `self.gradients`.

        `gradients` are layers whose own gradient is wanted. With `accumulate`, the last call's are added to.
        A `listener` may change gradients as they become final, so it is left to set their `squared_norm`.
        """
        if not self.graph.costs:
            raise ConfigError("the model has no cost, so it has no gradient")
        request = Request(
            tuple(values), tuple(totals), self.graph.costs, tuple(gradients), training, True, self.truncate
        )
        return self._run(request, batch, seed, numbers, accumulate, listener)

    def task(self, request: Request) -> Task:
        if request not in self._tasks:
            self._tasks[request] = self.executor.prepare(self.graph, request)
        return self._tasks[request]

    def memory_plan(self, batch: Batch, *, backward: bool = True) -> list[Piece]:
        """How a batch would be run, and the bytes that each piece would take."""
        request = Request(costs=self.graph.costs, training=True, backward=True, truncate=self.truncate)
        with self.lock:
            run = self._budgeted(request if backward else Request(self.graph.outputs), batch, 0, None)
            return replace(run, plan_only=True).pieces()

    def stream(self) -> Stream:
        """For a one-way model, prediction that carries state from call to call."""
        return Stream(self)

    def profile(self) -> Profile:
        """Start timing by layer and kernel."""
        return Profile(self.executor)

    def _run(
        self,
        request: Request,
        batch: Batch,
        seed: int,
        numbers: ArrayLike | None,
        accumulate: bool = False,
        listener: Listener | None = None,
    ) -> Result:
        with self.lock:
            if generation := self._generation(request):
                fields, count, randomness = self._checked(batch, generation.inputs, seed, numbers)
                result = generation.run(fields, count, randomness, self.memory_budget)
                self.peak_memory = max(self.peak_memory, generation.peak)
                return result
            run, shards = self._budgeted(request, batch, seed, numbers), self.executor.shards
            if request.backward:
                run.listener = listener
                self.gradients.reached.intersection_update(self.gradients.reached if accumulate else ())
                for shard in shards:
                    shard.has_gradients = accumulate and shard is shards[0]
            result = run.result()
            self.peak_memory = max(self.peak_memory, run.peak)
            return result

    def _forward_one(self, batch: Batch, values: tuple[str, ...]) -> Result | None:
        with self.lock:
            if values not in self._lones:
                self._lones[values] = self._lone(values)
            lone = self._lones[values]
            if not lone or self.executor.clocks is not None or not (result := lone.run(batch)):
                return None
            self.peak_memory = max(self.peak_memory, lone.shard.needed)
            return result

    def _lone(self, values: tuple[str, ...]) -> SingleSamplePath | None:
        needed = self.graph.needed_by(self.graph.layers[name] for name in values if name in self.graph.layers)
        if self.executor.layout.guarded or any(type(node.op) in (Uniform, Search) for node in needed):
            return None
        task = self.task(Request(values))
        return SingleSamplePath(self.executor, task, self.graph.inputs, self.memory_budget) if task.inputs else None

    def _generation(self, request: Request) -> search.Generation | None:
        if request not in self._generations:
            needed = search.generates(self.graph, request)
            self._generations[request] = search.Generation(self.executor, self.graph, request) if needed else None
        return self._generations[request]

    def _budgeted(self, request: Request, batch: Batch, seed: int, numbers: ArrayLike | None) -> BudgetedRun:
        task = self.task(request)
        return BudgetedRun(
            self.executor, self.cutter, task, *self._checked(batch, task.inputs, seed, numbers), self.memory_budget
        )

    def _checked(
        self, batch: Batch, names: list[str], seed: int, numbers: ArrayLike | None
    ) -> tuple[dict[str, Ragged], int, Randomness]:
        fields = feed.checked(batch, self.graph.inputs, names)
        count = len(next(iter((fields or batch).values()), ()))
        randomness = Randomness((seed + 2**63) % 2**64 - 2**63)
        if numbers is not None:
            randomness.numbers = np.ascontiguousarray(numbers, np.int64)
            if randomness.numbers.shape != (count,):
                raise DataError(f"there are {count} samples, but {randomness.numbers.size} numbers for them")
        return fields, count, randomness
