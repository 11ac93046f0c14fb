"""The recurrent gradient machine."""

from __future__ import annotations

import threading
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from rgm import generation, passes
from rgm.errors import ConfigError, DataError
from rgm.graph.nodes import Graph
from rgm.machine import feed
from rgm.machine.executor import Executor, Randomness, Task
from rgm.machine.feed import Batch
from rgm.machine.gradients import Gradients
from rgm.machine.parameters import Parameters
from rgm.machine.resources import usable_cores
from rgm.machine.results import Result
from rgm.passes.unroll import Request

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
        without_passes: Iterable[str] = (),
        guarded: bool = False,
    ) -> None:
        """`threads` defaults to the cores that we may use. `guarded` checks for stray writes, slowly."""
        self.threads = usable_cores() if threads is None else threads
        if not 1 <= self.threads <= MAX_THREADS:
            raise ConfigError(f"the number of threads must be from 1 to {MAX_THREADS}, not {threads}")
        self.graph = graph
        self.parameters = Parameters(graph.parameters) if parameters is None else parameters
        for name, wanted in graph.parameters.items():
            if name not in self.parameters or self.parameters[name].shape != (wanted.height, wanted.width):
                raise ConfigError(f"the graph needs a parameter '{name}' of {wanted.height} x {wanted.width}")
        self.executor = Executor(graph, self.parameters, self.threads, passes.choose(without_passes), guarded)
        self._tasks: dict[Request, Task] = {}
        self._generations: dict[Request, generation.Generation | None] = {}
        self._lock = threading.Lock()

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
        request = Request(wanted, tuple(totals), self.graph.costs if cost else (), training=training)
        return self._run(request, batch, seed, numbers, False)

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
    ) -> Result:
        """Run forward and backward, and leave the gradient of the summed costs in `self.gradients`.

        `gradients` are layers whose own gradient is wanted. With `accumulate`, the last call's are added to.
        """
        if not self.graph.costs:
            raise ConfigError("the model has no cost, so it has no gradient")
        request = Request(tuple(values), tuple(totals), self.graph.costs, tuple(gradients), training, backward=True)
        return self._run(request, batch, seed, numbers, accumulate)

    def task(self, request: Request) -> Task:
        if request not in self._tasks:
            self._tasks[request] = self.executor.prepare(self.graph, request)
        return self._tasks[request]

    def _generation(self, request: Request) -> generation.Generation | None:
        if request not in self._generations:
            needed = generation.generates(self.graph, request)
            self._generations[request] = generation.Generation(self.executor, self.graph, request) if needed else None
        return self._generations[request]

    def _run(self, request: Request, batch: Batch, seed: int, numbers: ArrayLike | None, accumulate: bool) -> Result:
        with self._lock:
            search = self._generation(request)
            inputs = search.inputs if search else self.task(request).program.inputs
            fields = feed.checked(batch, self.graph.inputs, inputs)
            count = len(next(iter((fields or batch).values()), ()))
            randomness = Randomness((seed + 2**63) % 2**64 - 2**63)
            if numbers is not None:
                randomness.numbers = np.ascontiguousarray(numbers, np.int64)
                if randomness.numbers.shape != (count,):
                    raise DataError(f"there are {count} samples, but {randomness.numbers.size} numbers for them")
            threads = min(self.threads, count)
            parts = feed.divide(feed.token_counts(fields, count), threads) if threads > 1 else [np.arange(count)]
            if search:
                return search.run(fields, parts, randomness)
            return self.executor.run(self.task(request), fields, parts, randomness, accumulate)
