"""Running a request that needs a search: what comes before it, the search on all threads, and what comes after."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from rgm.errors import ConfigError, SampleError, suggest
from rgm.frames.keys import sample_keys
from rgm.generation.borrowed import ITEMS
from rgm.generation.searcher import Searcher, Start, keys_below
from rgm.generation.split import LIKE, generates, split
from rgm.graph.nodes import Graph, Type
from rgm.kernels.memory import allocate
from rgm.machine import feed
from rgm.machine.executor import Executor, Randomness, in_sample_order
from rgm.machine.results import Result
from rgm.machine.team import Script
from rgm.passes.unroll import Request
from rgm.ragged import Ragged, Sparse
from rgm.ragged.value import Array


class Generation:
    """A graph made ready for one request that `generates`. Within groups, each of their steps is a search's sample."""

    def __init__(self, executor: Executor, graph: Graph, request: Request) -> None:
        for name in (*request.totals, *request.values):
            if name not in graph.layers:
                raise ConfigError(f"there is no layer '{name}'. {suggest(name, graph.layers)}")
        self._executor = executor
        self._split = parts = split(graph, request)
        self._before, self._step = (
            executor.prepare(each, Request(tuple(each.layers), training=request.training))
            for each in (parts.before, parts.step)
        )
        more = generates(parts.after, request)
        self._after = Generation(executor, parts.after, request) if more else executor.prepare(parts.after, request)
        later = self._after.inputs if isinstance(self._after, Generation) else self._after.program.inputs
        needed = dict.fromkeys([*self._before.program.inputs, *later])
        self.inputs: list[str] = [name for name in needed if name in graph.inputs]
        self._searchers: list[Searcher] = []

    def run(self, fields: Mapping[str, Ragged], parts: Sequence[Array], randomness: Randomness) -> Result:
        """As `Executor.run`, with a checked field for each of `inputs`."""
        given = self._executor.run(self._before, fields, parts, randomness, False).values
        around = given[LIKE].offsets[: len(self._split.search.group.chain) - 1]
        keys = _keys(len(given[LIKE]), around, randomness)
        values = {name: Ragged.trusted(value.rows, value.offsets[len(around) :]) for name, value in given.items()}
        try:
            found = self._search(values, keys)
        except SampleError as error:
            raise SampleError(_sample_of(error.sample, around), error.problem) from None
        names, fields = (self._split.ids_field, self._split.scores_field), dict(fields)
        for name, value in zip(names, found, strict=True):
            fields[name] = Ragged.trusted(value.rows, [*around, *value.offsets])
        if isinstance(self._after, Generation):
            return self._after.run(fields, parts, randomness)
        return self._executor.run(self._after, fields, parts, randomness, False)

    def _search(self, values: Mapping[str, Ragged], keys: Array) -> list[Ragged]:
        executor, count = self._executor, len(keys)
        blanks = {name: _blanks(kind, count) for name, kind in self._split.states.items() if name not in values}
        inputs = {name: value for name, value in {**blanks, **values}.items() if name != LIKE}
        arrays = {(name, part): array for name, value in inputs.items() for part, array in _arrays(value).items()}
        parts = feed.divide(feed.token_counts(inputs, count), max(min(executor.team.size, count), 1))
        while len(self._searchers) < len(parts):
            self._searchers.append(Searcher(self._split.search, self._step.program, executor.layout.guarded))
        searchers = self._searchers[: len(parts)]
        for searcher, samples in zip(searchers, parts, strict=True):
            searcher.begin(Start(arrays, keys), samples)
        executor.pack(self._step)
        while not all(searcher.is_done for searcher in searchers):
            script = Script([searcher.instructions() for searcher in searchers])
            executor.team.run(script.jobs)
            for searcher in searchers:
                searcher.recover()
        return [in_sample_order(each, parts) for each in zip(*(each.found() for each in searchers), strict=True)]


def _keys(count: int, around: Sequence[Array], randomness: Randomness) -> Array:
    keys = np.empty(count, np.int64)
    sample_keys(keys, np.arange(count), count, randomness.numbers, randomness.seed)
    for offsets in around:
        keys = keys_below(keys, offsets)
    return keys


def _sample_of(step: int, around: Sequence[Array]) -> int:
    for offsets in reversed(around):
        step = int(np.searchsorted(offsets, step, side="right")) - 1
    return step


def _blanks(kind: Type, count: int) -> Ragged:
    """What a memory with no boot layer starts as: zeros, the missing id, or an empty sequence."""
    rows = 0 if kind.depth else count
    levels = [np.zeros(1 if level else count + 1, np.int64) for level in range(kind.depth)]
    blank = np.full(rows, -1, np.int32) if kind.kind == "ids" else np.zeros((rows, kind.width), np.float32)
    return Ragged.trusted(blank, levels)


def _arrays(value: Ragged) -> dict[int | str, Array]:
    """The parts of a value as `Borrowed` and the sparse ops read them."""
    arrays: dict[int | str, Array] = dict(enumerate(value.offsets))
    if isinstance(value.rows, Sparse):
        arrays |= {part: feed.part_of(value, part) for part in ("starts", "rows", "values")}
        arrays[ITEMS] = np.arange(len(value.rows))
    elif value.rows.ndim == 1:
        arrays[ITEMS] = value.rows.astype(np.int64)
    else:
        arrays[ITEMS] = allocate(value.rows.size)  # with the slack that vector loads need
        arrays[ITEMS][:] = value.rows.ravel()
    return arrays
