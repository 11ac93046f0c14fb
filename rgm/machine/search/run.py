"""Running a request that needs a search: what comes before it, the search on all threads, and what comes after."""

from collections.abc import Mapping, Sequence

import numpy as np

from rgm.errors import SampleError
from rgm.frames.keys import sample_keys
from rgm.graph.nodes import Graph
from rgm.machine.search.searcher import Searcher, SearchInputs, keys_below
from rgm.machine.search.split import LIKE, generates, split
from rgm.machine.windows.borders import blank, padded_rows
from rgm.machine.windows.budget import BudgetedRun, BudgetError
from rgm.machine.windows.programs import WindowCompiler
from rgm.ops.external import ITEMS
from rgm.passes.vectorise import Request
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array, locate
from rgm.runtime import feed
from rgm.runtime.executor import Executor
from rgm.runtime.resources import planning_limit
from rgm.runtime.results import Result, in_sample_order
from rgm.runtime.shard import NeedsMemory, Randomness
from rgm.runtime.threads import TaskList
from rgm.runtime.work import Executable


class Generation:
    """A graph compiled for a request that needs a search: the programs before it, of its step, and after it.

    For a search inside groups, each of their steps is one sample of the search. What comes after may search again.
    """

    def __init__(self, executor: Executor, graph: Graph, request: Request) -> None:
        self._executor = executor
        self._split = parts = split(graph, request)
        self._before = executor.compile(parts.before, Request(tuple(parts.before.layers), training=request.training))
        self._step = executor.compile(parts.step, Request(tuple(parts.step.layers), training=request.training))
        self._after: Generation | Executable
        if generates(parts.after, request):
            self._after = Generation(executor, parts.after, request)
        else:
            self._after = executor.compile(parts.after, request)
        needed = dict.fromkeys([*self._before.inputs, *self._after.inputs])
        self.inputs: list[str] = [name for name in needed if name in graph.inputs]
        self._searchers: list[Searcher] = []
        self._before_windows = WindowCompiler(executor, parts.before)
        self._after_windows = WindowCompiler(executor, parts.after)
        self.peak = 0  # the most bytes that the last run took

    def run(self, fields: Mapping[str, Ragged], count: int, randomness: Randomness, budget: int) -> Result:
        """Run a batch, which has a checked field of `count` samples for each of `inputs`.

        What a search needs is known only by running it. So after a refusal the batch is tried with the budget that was
        named, and so on until it gets through, and the last such budget is the one that the caller is told.
        """
        try:
            return self._run(fields, count, randomness, budget)
        except BudgetError as first:
            refusal, works = first, False
        while not works and refusal.needed <= planning_limit():
            try:
                self._run(fields, count, randomness, refusal.needed)
                works = True
            except BudgetError as later:
                refusal = later
        raise BudgetError(refusal.sample, budget, refusal.needed, refusal.reason, exact=works)

    def _run(self, fields: Mapping[str, Ragged], count: int, randomness: Randomness, budget: int) -> Result:
        def run_program(executable: Executable, windows: WindowCompiler) -> Result:
            run = BudgetedRun(self._executor, windows, executable, fields, count, randomness, budget)
            result = run.result()
            self.peak = max(self.peak, run.peak)
            return result

        self.peak = 0
        given = run_program(self._before, self._before_windows).values
        around = given[LIKE].offsets[: len(self._split.search.group.chain) - 1]
        keys = _keys(len(given[LIKE]), around, randomness)
        values = {name: Ragged.trusted(value.rows, value.offsets[len(around) :]) for name, value in given.items()}
        try:
            found = self._search(values, keys, budget)
        except BudgetError as error:
            sample = locate(around, error.sample)[0]
            raise BudgetError(sample, budget, error.needed, error.reason, exact=False) from None
        except SampleError as error:
            raise SampleError(locate(around, error.sample)[0], error.problem) from None
        fields = dict(fields)
        for name, value in zip((self._split.ids_field, self._split.scores_field), found, strict=True):
            fields[name] = Ragged.trusted(value.rows, [*around, *value.offsets])
        if isinstance(self._after, Generation):
            result = self._after._run(fields, count, randomness, budget)
            self.peak = max(self.peak, self._after.peak)
            return result
        return run_program(self._after, self._after_windows)

    def _search(self, values: Mapping[str, Ragged], keys: Array, budget: int) -> list[Ragged]:
        """The ids and the scores that each sample finds. Samples that do not fit together are searched in halves."""
        count = len(keys)
        blanks = {name: blank(kind, count) for name, kind in self._split.states.items() if name not in values}
        inputs = {name: value for name, value in {**blanks, **values}.items() if name != LIKE}
        arrays = {(name, part): array for name, value in inputs.items() for part, array in _arrays(value).items()}
        weights, waiting = feed.token_counts(inputs, count), [np.arange(count)]
        parts, found, room, neediest = [], [], budget, 0
        reason = f"one step of search '{self._split.search.group.name}' takes more"
        while waiting:
            samples = waiting.pop()
            threads = max(min(self._executor.pool.size, len(samples)), 1)
            shares = [samples[share] for share in feed.divide(weights[samples], threads)]
            try:
                found += self._search_together(SearchInputs(arrays, keys), shares, room)
                parts += shares
            except NeedsMemory as problem:
                if len(samples) > 1:
                    waiting += np.array_split(samples, 2)
                    continue
                room, neediest = 2 * problem.needed, int(samples[0])
                if room > planning_limit():
                    break
                waiting.append(samples)  # go on with more room, to learn the largest need
        if room > budget:
            raise BudgetError(neediest, budget, room, reason, exact=False)
        return [in_sample_order(each, parts) for each in zip(*found, strict=True)]

    def _search_together(
        self, start: SearchInputs, shares: Sequence[Array], budget: int
    ) -> list[tuple[Ragged, Ragged]]:
        """Search each share of the samples on a thread of its own."""
        executor = self._executor
        while len(self._searchers) < len(shares):
            self._searchers.append(Searcher(self._split.search, self._step.program, executor.guarded))
        searchers = self._searchers[: len(shares)]
        for searcher, samples in zip(searchers, shares, strict=True):
            searcher.begin(start, samples, budget // len(shares) // 2)
        executor.pack(self._step)
        while not all(searcher.is_done for searcher in searchers):
            tasks = TaskList([searcher.instructions() for searcher in searchers])
            executor.pool.run(tasks.jobs)
            for searcher in searchers:
                searcher.recover()
        self.peak = max(self.peak, sum(searcher.capacity for searcher in searchers))
        return [searcher.found() for searcher in searchers]


def _keys(count: int, around: Sequence[Array], randomness: Randomness) -> Array:
    """A random key for each sample of the search. `around` holds the offsets of the groups around it."""
    keys = np.empty(count, np.int64)
    sample_keys(keys, np.arange(count), count, randomness.numbers, randomness.seed)
    for offsets in around:
        keys = keys_below(keys, offsets)
    return keys


def _arrays(value: Ragged) -> dict[int | str, Array]:
    """The parts of a value as `ExternalInput` and the sparse ops read them."""
    arrays: dict[int | str, Array] = dict(enumerate(value.offsets))
    if isinstance(value.rows, Sparse):
        arrays |= {part: feed.part_of(value, part) for part in ("starts", "rows", "values")}
        arrays[ITEMS] = np.arange(len(value.rows))
    elif value.rows.ndim == 1:
        arrays[ITEMS] = value.rows.astype(np.int64)
    else:
        arrays[ITEMS] = padded_rows(value)
    return arrays
