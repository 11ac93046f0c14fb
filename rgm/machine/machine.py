"""The recurrent gradient machine: the interface through which a graph is run."""

import threading
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rgm import passes
from rgm.errors import ConfigError, DataError
from rgm.graph.nodes import Graph
from rgm.machine import search
from rgm.machine.tape import Tape
from rgm.machine.windows.budget import BudgetedRun, Microbatch
from rgm.machine.windows.programs import WindowCompiler
from rgm.machine.windows.stream import StreamingPredictor
from rgm.ops import DropoutMask, Op
from rgm.passes.rewrite import derived_node
from rgm.passes.vectorise import Request
from rgm.quantization.graphs import check_uses
from rgm.ragged import Ragged
from rgm.runtime import feed
from rgm.runtime.executor import Executor
from rgm.runtime.feed import Batch
from rgm.runtime.gradients import Gradients, Listener
from rgm.runtime.parameters import Parameters
from rgm.runtime.precision import usable_precision
from rgm.runtime.profile import Profiler
from rgm.runtime.resources import default_budget, parse_size, usable_cores
from rgm.runtime.results import Result
from rgm.runtime.shard import Randomness
from rgm.runtime.single_sample import SingleSamplePath
from rgm.runtime.work import Executable

MAX_THREADS = 1024


class RecurrentGradientMachine:
    """Runs a graph forward and backward on batches of nested sequences, without padding.

    A batch maps each input's name to a `Ragged` or to nested lists with an item for each sample, and needs only the
    fields that the wanted layers depend on. Calls from several threads take turns.

        machine = RecurrentGradientMachine(graph, threads=2)
        cost = machine.backward({"word": [[3, 1, 4], [1]], "label": [0, 1]}).cost
        gradient = machine.gradients.dense("table")

    Args:
        graph: The model.
        parameters: Its weights, which several machines may share. By default, new random ones.
        threads: The number of threads, from 1 to 1024. By default, the cores that this process may use.
        memory_budget: The most memory for values and their gradients over all threads, in bytes or as in '256MB'. A
            batch that needs more runs in microbatches, and a long sample with gradient checkpointing, which changes
            results only by rounding. By default, half of what this process has left to use.
        truncate: Truncated backpropagation through time: the gradients of the outermost groups' memories stop at every
            multiple of this many steps. The attribute of the same name may be set between calls.
        precision: With 'bfloat16', `backward` and `record` round the factors of products with weights to that format.
            Where the processor would gain nothing, a warning says so and 'float32' is used. The attribute of the same
            name may be set between calls.
        without_passes: The names of optimisation passes to leave out, for debugging.
        guarded: Check after each run that no kernel wrote past a buffer. This is slow.

    Attributes:
        peak_memory: The most bytes that a batch has taken. Set it to 0 to measure afresh.
    """

    def __init__(
        self,
        graph: Graph,
        parameters: Parameters | None = None,
        *,
        threads: int | None = None,
        memory_budget: int | str | None = None,
        truncate: int | None = None,
        precision: str = "float32",
        without_passes: Iterable[str] = (),
        guarded: bool = False,
    ) -> None:
        self.truncate = truncate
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
        self._executables: dict[Request, Executable] = {}
        self._generations: dict[Request, search.Generation | None] = {}
        self._fast_paths: dict[tuple[str, ...], SingleSamplePath | None] = {}
        self.lock = threading.RLock()
        self.precision = precision
        self.window_compiler = WindowCompiler(self.executor, graph)
        default = default_budget(self.parameters.flat.nbytes, self.executor.pool.size)
        self.memory_budget = default if memory_budget is None else parse_size(memory_budget)
        self.peak_memory = 0

    @property
    def gradients(self) -> Gradients:
        """The parameters' gradients from the last `backward`."""
        return self.executor.gradients

    @property
    def truncate(self) -> int | None:
        """The number of steps at whose multiples the gradients of memories stop, or None if they never do."""
        return self._truncate

    @truncate.setter
    def truncate(self, steps: int | None) -> None:
        if steps is not None and not (isinstance(steps, int | np.integer) and 0 < steps < 2**62):
            raise ConfigError(f"truncate must be a number of steps from 1 up, not {steps!r}")
        self._truncate = None if steps is None else int(steps)

    @property
    def precision(self) -> str:
        """The precision in which the calls that find gradients multiply."""
        return self._precision

    @precision.setter
    def precision(self, wanted: str) -> None:
        self._precision = usable_precision(wanted)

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
        """Compute layers for a batch, and keep nothing for backward.

        Args:
            batch: The samples, by input field.
            values: The names of the layers whose values are wanted. By default, the graph's outputs.
            totals: The names of layers of which only the sum is wanted.
            cost: Also compute the graph's costs, and list them among the totals.
            training: Turn dropout on.
            seed: The seed of dropout masks and other random draws.
            numbers: A number for each sample, which its random draws depend on. By default, its position in the batch.

        Raises:
            ConfigError: A layer does not exist.
            DataError: The batch does not fit the model. It is a `BudgetError` if a sample does not fit the budget.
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

        Args:
            batch: The samples, by input field.
            values: The names of the layers whose values are wanted.
            totals: The names of layers of which only the sum is wanted. The costs are always among them.
            gradients: The names of the layers whose own gradient is wanted.
            accumulate: Add to the parameters' gradients from the last call, instead of replacing them.
            training: Whether dropout is on.
            seed: The seed of dropout masks and other random draws.
            numbers: A number for each sample, which its random draws depend on. By default, its position in the batch.
            listener: A hook that is called as the parameters' gradients become final. It may change them, so it is
                left to set their `squared_norm`.

        Raises:
            ConfigError: A layer does not exist, the model has no cost, or a wanted layer depends on a search.
            DataError: The batch does not fit the model. It is a `BudgetError` if a sample does not fit the budget.
        """
        if not self.graph.costs:
            raise ConfigError("the model has no cost, so it has no gradient")
        request = Request(tuple(values), tuple(totals), self.graph.costs, tuple(gradients), training=training)
        return self._run(self._with_backward(request), batch, seed, numbers, accumulate, listener)

    def record(
        self,
        batch: Batch,
        values: Iterable[str] | None = None,
        *,
        gradients: Iterable[str] = (),
        training: bool = True,
        seed: int = 0,
    ) -> Tape:
        """Compute layers, and keep what is needed to run backward from their gradients, which the caller supplies.

        Args:
            batch: The samples, by input field. It must fit into the memory budget whole.
            values: The names of dense layers outside all groups. By default, the graph's outputs.
            gradients: The names of the layers, such as dense inputs, whose own gradient is wanted.
            training: Whether dropout is on.
            seed: The seed of dropout masks and other random draws.

        Example:
            tape = machine.record(batch, ["state"], gradients=["x"])
            d_x = tape.backward({"state": 2 * tape.values["state"].rows}).gradients["x"]
        """
        wanted = self.graph.outputs if values is None else tuple(values)
        for name in wanted:
            given = self.graph.layer(name).type
            if given.kind != "dense" or given.scope.chain:
                raise ConfigError(f"only dense layers outside all groups can take a gradient, and '{name}' is not one")
        request = self._with_backward(Request(wanted, gradients=tuple(gradients), training=training, seeds=wanted))
        with self.lock:
            self._generation(request)  # which refuses the gradient of a search
            return Tape(self._budgeted(request, batch, seed, None), self.lock)

    def task(self, request: Request) -> Executable:
        """Compile the graph for a request, or return what was compiled for it before.

        Args:
            request: The layers to compute, and whether to run backward.
        """
        if request not in self._executables:
            self._executables[request] = self.executor.compile(self.graph, request)
        return self._executables[request]

    def derived_layer(self, op: Op, layer: str) -> str:
        """Add an internal layer that applies an op to another, unless it is there already, and return its name.

        Args:
            op: An op of one input, with no weights.
            layer: The name of its input.
        """
        name, given = f"#{op} of {layer}", self.graph.layer(layer)
        with self.lock:
            if name not in self.graph.layers:
                self.graph = replace(self.graph, layers={**self.graph.layers, name: derived_node(given, op, given)})
                self.window_compiler.graph = self.graph
        return name

    def memory_plan(self, batch: Batch, *, backward: bool = True) -> list[Microbatch]:
        """Plan how a batch would be divided to fit the memory budget, without computing it.

        Args:
            batch: The samples, by input field.
            backward: Plan training on the graph's costs. Otherwise, plan the prediction of its outputs.

        Returns:
            The microbatches, each with its thread, its samples and the bytes that it would take.
        """
        request = self._with_backward(Request(costs=self.graph.costs, training=True))
        with self.lock:
            run = self._budgeted(request if backward else Request(self.graph.outputs), batch, 0, None)
            return replace(run, plan_only=True).microbatches()

    def stream(self) -> StreamingPredictor:
        """Start streaming prediction, which carries the state of a one-way model from call to call."""
        return StreamingPredictor(self)

    def profile(self) -> Profiler:
        """Start timing this machine by layer and kernel, until the profiler's `stop`."""
        return Profiler(self.executor)

    def _with_backward(self, request: Request) -> Request:
        return replace(request, backward=True, truncate=self.truncate, precision=self.precision)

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
                if not accumulate:
                    self.gradients.reached.clear()
                for shard in shards:
                    shard.has_gradients = accumulate and shard is shards[0]  # the last merge left them in the first
            result = run.result()
            self.peak_memory = max(self.peak_memory, run.peak)
            return result

    def _forward_one(self, batch: Batch, values: tuple[str, ...]) -> Result | None:
        """Predict by the fast path for a batch of one sample. Returns None to fall back."""
        with self.lock:
            if values not in self._fast_paths:
                self._fast_paths[values] = self._fast_path(values)
            path, is_profiled = self._fast_paths[values], self.executor.clocks is not None
            if not path or is_profiled or not (result := path.run(batch)):
                return None
            self.peak_memory = max(self.peak_memory, path.shard.needed)
            return result

    def _fast_path(self, values: tuple[str, ...]) -> SingleSamplePath | None:
        """The single-sample path for these layers. It takes no seed, so they must draw nothing in prediction."""
        needed = self.graph.needed_by(map(self.graph.layer, values))
        if self.executor.guarded or any(node.op.is_random and not isinstance(node.op, DropoutMask) for node in needed):
            return None
        executable = self.task(Request(values))
        if not executable.inputs:
            return None
        return SingleSamplePath(self.executor, executable, self.graph.inputs, self.memory_budget)

    def _generation(self, request: Request) -> search.Generation | None:
        """The compiled search that a request needs, or None if it needs none."""
        if request not in self._generations:
            needed = search.generates(self.graph, request)
            self._generations[request] = search.Generation(self.executor, self.graph, request) if needed else None
        return self._generations[request]

    def _budgeted(self, request: Request, batch: Batch, seed: int, numbers: ArrayLike | None) -> BudgetedRun:
        executable = self.task(request)
        fields, count, randomness = self._checked(batch, executable.inputs, seed, numbers)
        return BudgetedRun(
            self.executor, self.window_compiler, executable, fields, count, randomness, self.memory_budget
        )

    def _checked(
        self, batch: Batch, names: list[str], seed: int, numbers: ArrayLike | None
    ) -> tuple[dict[str, Ragged], int, Randomness]:
        """The validated fields, the number of samples, and the seed as a signed 64-bit word with their numbers."""
        fields = feed.checked(batch, self.graph.inputs, names)
        count = len(next(iter((fields or batch).values()), ()))
        randomness = Randomness((seed + 2**63) % 2**64 - 2**63)
        if numbers is not None:
            randomness.numbers = np.ascontiguousarray(numbers, np.int64)
            if randomness.numbers.shape != (count,):
                raise DataError(f"there are {count} samples, but {randomness.numbers.size} numbers for them")
        return fields, count, randomness
