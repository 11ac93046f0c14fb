"""One long sample, window by window: forward keeps only the borders, and backward runs each window again."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rgm.machine.windows.borders import (
    Partials,
    as_one_sample,
    blank,
    equal_steps,
    first_state,
    join_windows,
    take_partials,
    zeros_like,
)
from rgm.machine.windows.cut import Carry
from rgm.machine.windows.tasks import CutTasks, Stage
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime.executor import ONLY_SAMPLE, Lane, Randomness, Task, Work
from rgm.runtime.results import Result, combine
from rgm.runtime.shard import Shard

FIRST_ROWS = 1024
MOST_ROWS = 2**24  # a window counts its rows in float32
FULL_ENOUGH = 0.8  # of the limit, for a window to be accepted
AIM = 0.95


@dataclass
class Shortfall(Exception):
    """A run that cannot be made smaller needs this many bytes, most of them for this layer."""

    needed: int
    layer: str


def shortfall(shard: Shard) -> Shortfall:
    sizes = shard.bytes_by_layer()
    return Shortfall(shard.needed, max(sizes, key=sizes.__getitem__, default=""))


class WindowedSample:
    """The methods that yield are parts of a lane. A border is numbered as the window after it."""

    def __init__(
        self,
        tasks: CutTasks,
        sample: Mapping[str, Ragged],
        randomness: Randomness,
        shard: Shard,
        limit: int,
        reach: int,
    ) -> None:
        """Runs keep to `limit`. Plans may go up to `reach`, to learn what a step that does not fit would need."""
        self._tasks, self._cut, self._shard, self._limit, self._reach = tasks, tasks.cut, shard, limit, reach
        self._randomness = randomness
        self._steps = equal_steps(sample, self._cut.fields)
        self._length = len(next(iter(self._steps.values())))
        self._row_offsets = [steps.row_offsets() for steps in self._steps.values() if steps.depth]
        self._fields = {name: value for name, value in sample.items() if name not in self._steps}
        self._states: dict[tuple[str, int], Ragged] = {}  # by carry and border
        self._partials: dict[str, Partials] = {}
        self._seeds: dict[tuple[str, int], Array] = {}  # by layer and window
        self.windows: list[tuple[int, int]] = []
        self.needed = 0

    def run(self) -> Lane[Result]:
        """Raises `Shortfall`, before any gradient is touched."""
        yield from self.plan()
        while (results := (yield from self._forward())) is None:
            pass
        frontier = self._blank_frontier_gradients()
        for stage in self._tasks.backward:
            results, frontier = yield from self._backward(stage, frontier)
        yield from self._must_fit(self._work(self._tasks.last, seeds=frontier))
        return self._assemble(self._tasks.last.result(self._shard, self._fields), combine(results, join_windows))

    def plan(self) -> Lane[Result]:
        """Choose windows that are as long as fit. Lengths do not depend on values, so blanks stand in for those."""
        for reduction in self._cut.reductions:
            self._fields |= Partials(reduction, [blank(reduction.type, 1)], np.ones((1, 1))).head_fields()
        worst = yield from self._measure([self._work(self._tasks.last), self._work(self._tasks.whole_frontier)])
        if not (yield self._work(self._tasks.whole_frontier, limit=max(self._limit, min(worst.needed, self._reach)))):
            raise worst
        self._fields |= self._tasks.whole_frontier.result(self._shard, self._fields).values
        states = {carry.name: first_state(carry, self._fields) for carry in self._cut.carries}
        for step in self._heaviest_steps():  # so that a refusal need not wait for all windows to be planned
            need = yield from self._measure_window((step, step + 1), states)
            worst = max(worst, need, key=lambda each: each.needed)
        borders, rows = [0], FIRST_ROWS
        while worst.needed <= self._limit and (len(borders) == 1 or borders[-1] < self._length):
            stop, rows, need = yield from self._next_border(borders[-1], rows, states)
            borders.append(stop)
            worst = max(worst, need, key=lambda each: each.needed)
        self.windows, self.needed = list(pairwise(borders)), worst.needed
        if worst.needed > self._limit:
            raise worst
        return Result()

    def _rows_before(self, step: int) -> int:
        return step + sum(int(offsets[step]) for offsets in self._row_offsets)

    def _heaviest_steps(self) -> list[int]:
        """Those with the most rows, in all and at each level of each field. Flat steps are all alike."""
        sizes = [np.diff(offsets) for offsets in self._row_offsets]
        sizes += [np.diff(steps.offsets[0]) for steps in self._steps.values() if steps.depth > 1]
        return sorted({0, *(int(each.argmax()) for each in (*sizes, np.sum(sizes, axis=0)))}) if self._length else []

    def _measure_window(self, window: tuple[int, int], states: dict[str, Ragged]) -> Lane[Shortfall]:
        return (yield from self._measure([self._work(stage.window, window, states) for stage in self._tasks.stages]))

    def _next_border(self, start: int, rows: int, states: dict[str, Ragged]) -> Lane[tuple[int, int, Shortfall]]:
        """Where a window ends, how many rows the next should try, and what this one needs."""
        limit = self._limit
        shortest, longest, base = min(start + 1, self._length), self._length, self._rows_before(start)
        while True:
            stop = bisect_right(range(longest + 1), base + rows, lo=shortest, key=self._rows_before) - 1
            stop = max(stop, shortest)
            need = yield from self._measure_window((start, stop), states)
            rows = min(int((self._rows_before(stop) - base) * AIM * limit / max(need.needed, 1)), MOST_ROWS)
            if need.needed > limit and stop > shortest:
                longest = stop - 1
            elif need.needed >= FULL_ENOUGH * limit or stop == longest or self._rows_before(stop + 1) > base + rows:
                return stop, rows, need
            else:
                shortest = stop

    def _measure(self, work: list[Work]) -> Lane[Shortfall]:
        needs = []
        for each in work:
            yield replace(each, plan_only=True, limit=self._reach)
            needs.append(shortfall(self._shard))
        return max(needs, key=lambda need: need.needed)

    def _work(
        self,
        task: Task,
        window: tuple[int, int] | None = None,
        states: Mapping[str, Ragged] | None = None,
        seeds: Mapping[str, Array] | None = None,
        limit: int | None = None,
    ) -> Work:
        batch, randomness = {**self._fields, **(states or {})}, self._randomness
        if window:
            batch |= {name: as_one_sample(steps.slice(*window)) for name, steps in self._steps.items()}
            randomness = replace(randomness, first_step=window[0])
        return Work(task, batch, ONLY_SAMPLE, randomness, limit or self._limit, seeds or {})

    def _window_work(self, stage: Stage, number: int) -> Work:
        states = {carry.name: self._states.get((carry.name, number + carry.reverse)) for carry in self._cut.carries}
        seeds = {
            name: self._seeds[name, number] for name in stage.window.request.seeds if (name, number) in self._seeds
        }
        return self._work(
            stage.window,
            self.windows[number],
            {name: state for name, state in states.items() if state is not None},
            seeds,
        )

    def _order(self, reverse: bool) -> range:
        return range(len(self.windows))[:: -1 if reverse else 1]

    def _forward(self) -> Lane[list[Result] | None]:
        """The last sweep's results, or None if a window had to be halved, since memories grew more than the blanks."""
        results: dict[int, Result] = {}
        for stage in self._tasks.forward:
            sweep = stage.sweep
            yield from self._must_fit(self._work(stage.head))
            self._fields |= stage.head.result(self._shard, self._fields).values
            for carry in sweep.carries:
                self._states[carry.name, len(self.windows) * sweep.reverse] = first_state(carry, self._fields)
            for number in self._order(sweep.reverse):
                if not (yield (work := self._window_work(stage, number))):
                    return (yield from self._halve(number, work))
                results[number] = stage.window.result(self._shard, work.batch)
                for carry in sweep.carries:
                    self._states[carry.name, number + (not sweep.reverse)] = results[number].values.pop(carry.after)
            for reduction in sweep.reductions:
                partials = take_partials(reduction, [results[number].values for number in self._order(False)])
                self._partials[reduction.name] = partials
                self._fields |= partials.head_fields()
        if self._tasks.backward:
            yield from self._must_fit(self._work(self._tasks.whole_frontier))
            self._fields |= self._tasks.whole_frontier.result(self._shard, self._fields).values
        for stage in self._tasks.backward if any(carry.type.depth for carry in self._cut.carries) else ():
            for number in self._order(False):
                if not (yield (work := replace(self._window_work(stage, number), plan_only=True))):
                    return (yield from self._halve(number, work))
        return [results[number] for number in self._order(False)]

    def _must_fit(self, work: Work) -> Lane[None]:
        if not (yield work):
            raise (yield from self._measure([work]))

    def _halve(self, number: int, work: Work) -> Lane[list[Result] | None]:
        start, stop = self.windows[number]
        if stop - start <= 1:
            raise (yield from self._measure([work]))
        self.windows[number : number + 1] = pairwise([start, (start + stop) // 2, stop])
        return None

    def _blank_frontier_gradients(self) -> dict[str, Array]:
        return {name: zeros_like(self._fields[name]) for name in self._tasks.last.request.seeds}

    def _backward(self, stage: Stage, frontier: dict[str, Array]) -> Lane[tuple[list[Result], dict[str, Array]]]:
        """One sweep: its windows' results, and the frontier's gradients so far."""
        yield from self._seed_reductions(stage, frontier)
        carries = [carry for carry in stage.sweep.carries if carry.type.kind == "dense"]
        frontier, results = self._blank_frontier_gradients(), {}
        for number in self._order(not stage.sweep.reverse):
            for carry in carries:
                self._seeds.setdefault(
                    (carry.after, number), zeros_like(self._states[carry.name, number + (not carry.reverse)])
                )
            yield from self._must_fit(work := self._window_work(stage, number))
            results[number] = stage.window.result(self._shard, work.batch)
            for name, total in frontier.items():
                _add(total, results[number].gradients.pop(name))
            for carry in carries:
                self._pass_back(carry, number, results[number].gradients.pop(carry.name))
        for carry in self._cut.carries:
            before = len(self.windows) if carry.reverse else -1
            if carry.boot in frontier and (carry.after, before) in self._seeds:
                frontier[carry.boot] += self._seeds[carry.after, before]
        return [results[number] for number in self._order(False)], frontier

    def _seed_reductions(self, stage: Stage, frontier: dict[str, Array]) -> Lane[None]:
        yield from self._must_fit(self._work(stage.head, seeds=frontier))
        for name, gradient in stage.head.result(self._shard, self._fields).gradients.items():
            partials = self._partials[name]
            row = 0 if gradient is None else gradient.array.sum(axis=0)  # of one row, or of none
            for number, share in enumerate(partials.shares()):
                self._seeds[name, number] = zeros_like(partials.rows[number])
                self._seeds[name, number] += share * row

    def _pass_back(self, carry: Carry, number: int, gradient: Ragged | None) -> None:
        """Give a window's gradient for its first state to the window that made that state."""
        border, truncate = self.windows[number][carry.reverse], self._tasks.request.truncate
        seed = zeros_like(self._states[carry.name, number + carry.reverse])
        if not (truncate and border % truncate == 0 and 0 < border < self._length):
            _add(seed, gradient)
        self._seeds[carry.after, number + (1 if carry.reverse else -1)] = seed

    def _assemble(self, head: Result, windows: Result) -> Result:
        request, gradients = self._tasks.request, {**head.gradients, **windows.gradients}
        values, totals = {**head.values, **windows.values}, {**head.totals, **windows.totals}
        return Result(
            head.cost + windows.cost, totals, values, {name: gradients.get(name) for name in request.gradients}
        )


def _add(total: Array, gradient: Ragged | None) -> None:
    if gradient is not None:
        total += gradient.array
