"""Gradient checkpointing over time: forward keeps only the states between windows, and backward recomputes each."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from rgm.machine.windows import borders
from rgm.machine.windows.borders import Partials, first_state, zeros_like
from rgm.machine.windows.cut import Carry
from rgm.machine.windows.programs import Stage, WindowPrograms
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime.resources import planning_limit
from rgm.runtime.results import Result, combine
from rgm.runtime.shard import NeedsMemory, Randomness, Shard
from rgm.runtime.work import ONLY_SAMPLE, Executable, WorkCoroutine, WorkItem

FIRST_ROWS = 1024  # that the first window tries
MOST_ROWS = 2**24  # a window counts its rows in float32
FULL_ENOUGH = 0.8  # of the limit, for a window to be accepted
AIM = 0.95  # of the limit, when a window's length is estimated


class WindowedSample:
    """Runs one long sample in windows of its outermost steps. A border is numbered as the window after it.

    Runs keep to `limit` bytes. Plans may take more, to learn what a step that does not fit would need.
    """

    def __init__(
        self, programs: WindowPrograms, sample: Mapping[str, Ragged], randomness: Randomness, shard: Shard, limit: int
    ) -> None:
        self._programs, self._cut, self._randomness = programs, programs.cut, randomness
        self._shard, self._limit, self._planning_limit = shard, limit, max(limit, planning_limit())
        self._steps = borders.equal_steps(sample, self._cut.fields)
        self._length = len(next(iter(self._steps.values())))
        self._row_offsets = [steps.row_offsets() for steps in self._steps.values() if steps.depth]
        self._fields = {name: value for name, value in sample.items() if name not in self._steps}
        self._states: dict[tuple[str, int], Ragged] = {}  # by carry and border
        self._partials: dict[str, Partials] = {}
        self._cotangents: dict[tuple[str, int], Array] = {}  # by layer and window
        self.windows: list[tuple[int, int]] = []
        self.needed = 0

    def run(self) -> WorkCoroutine[Result]:
        """Plan the windows and run them. If they cannot fit, raise `NeedsMemory` before any gradient is touched."""
        yield from self.plan()
        while (results := (yield from self._forward())) is None:
            pass
        frontier = self._blank_frontier_gradients()
        for stage in self._programs.backward:
            results, frontier = yield from self._backward(stage, frontier)
        head = yield from self._run(self._head_work(self._programs.last, frontier))
        windows = combine(results, borders.join_windows)
        found = head.gradients | windows.gradients
        gradients = {name: found.get(name) for name in self._programs.request.gradients}
        return Result(head.cost + windows.cost, head.totals | windows.totals, head.values | windows.values, gradients)

    def plan(self) -> WorkCoroutine[Result]:
        """Choose windows that are as long as fit. Lengths do not depend on values, so blanks stand in for those."""
        for reduction in self._cut.reductions:
            self._fields |= Partials(reduction, [borders.blank(reduction.type, 1)], np.ones((1, 1))).head_fields()
        frontier = self._head_work(self._programs.whole_frontier)
        worst = yield from self._measure([self._head_work(self._programs.last), frontier])
        if not (yield replace(frontier, limit=max(self._limit, min(worst.needed, self._planning_limit)))):
            raise worst
        self._fields |= frontier.executable.result(self._shard, self._fields).values
        states = {carry.name: first_state(carry, self._fields) for carry in self._cut.carries}
        for step in self._heaviest_steps():  # so that a refusal need not wait for all windows to be planned
            need = yield from self._measure_window((step, step + 1), states)
            worst = max(worst, need)
        stops, rows = [0], FIRST_ROWS
        while worst.needed <= self._limit and (len(stops) == 1 or stops[-1] < self._length):
            stop, rows, need = yield from self._next_border(stops[-1], rows, states)
            stops.append(stop)
            worst = max(worst, need)
        self.windows, self.needed = list(pairwise(stops)), worst.needed
        if worst.needed > self._limit:
            raise worst
        return Result()

    def _rows_before(self, step: int) -> int:
        return step + sum(int(offsets[step]) for offsets in self._row_offsets)

    def _heaviest_steps(self) -> list[int]:
        """The steps with the most rows, in all and at each level of each field. Flat steps are all alike."""
        sizes = [np.diff(offsets) for offsets in self._row_offsets]
        sizes += [np.diff(steps.offsets[0]) for steps in self._steps.values() if steps.depth > 1]
        return sorted({0, *(int(each.argmax()) for each in (*sizes, np.sum(sizes, axis=0)))}) if self._length else []

    def _measure_window(self, window: tuple[int, int], states: dict[str, Ragged]) -> WorkCoroutine[NeedsMemory]:
        stages = [*self._programs.forward, *self._programs.backward]
        return (yield from self._measure([self._window_work(stage, window, states) for stage in stages]))

    def _next_border(
        self, start: int, rows: int, states: dict[str, Ragged]
    ) -> WorkCoroutine[tuple[int, int, NeedsMemory]]:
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

    def _measure(self, work: list[WorkItem]) -> WorkCoroutine[NeedsMemory]:
        """Plan each item, and give the largest need."""
        needs = []
        for each in work:
            yield replace(each, plan_only=True, limit=self._planning_limit)
            needs.append(self._shard.memory_need())
        return max(needs)

    def _head_work(self, executable: Executable, cotangents: Mapping[str, Array] | None = None) -> WorkItem:
        return WorkItem(executable, self._fields, ONLY_SAMPLE, self._randomness, self._limit, cotangents or {})

    def _window_work(self, stage: Stage, window: tuple[int, int], states: dict[str, Ragged]) -> WorkItem:
        steps = {name: borders.as_one_sample(each.slice(*window)) for name, each in self._steps.items()}
        randomness = replace(self._randomness, first_step=window[0])
        return WorkItem(stage.window, self._fields | states | steps, ONLY_SAMPLE, randomness, self._limit)

    def _planned_work(self, stage: Stage, number: int) -> WorkItem:
        """The run of one of `windows`, with the states at its border and the cotangents that are known so far."""
        keys = [(carry.name, number + 1 if carry.reverse else number) for carry in self._cut.carries]
        states = {name: self._states[name, border] for name, border in keys if (name, border) in self._states}
        known = [name for name in stage.window.request.seeds if (name, number) in self._cotangents]
        cotangents = {name: self._cotangents[name, number] for name in known}
        return replace(self._window_work(stage, self.windows[number], states), cotangents=cotangents)

    def _order(self, reverse: bool = False) -> range:
        return range(len(self.windows))[:: -1 if reverse else 1]

    def _forward(self) -> WorkCoroutine[list[Result] | None]:
        """The last sweep's results, or None if a window had to be halved, since memories grew more than the blanks."""
        results: dict[int, Result] = {}
        for stage in self._programs.forward:
            sweep = stage.sweep
            self._fields |= (yield from self._run(self._head_work(stage.head))).values
            for carry in sweep.carries:
                self._states[carry.name, len(self.windows) if sweep.reverse else 0] = first_state(carry, self._fields)
            for number in self._order(sweep.reverse):
                work = self._planned_work(stage, number)
                if not (yield work):
                    return (yield from self._halve(number, work))
                results[number] = stage.window.result(self._shard, work.batch)
                exit_border = number if sweep.reverse else number + 1
                for carry in sweep.carries:
                    self._states[carry.name, exit_border] = results[number].values.pop(carry.after)
            for reduction in sweep.reductions:
                partials = borders.take_partials(reduction, [results[number].values for number in self._order()])
                self._partials[reduction.name] = partials
                self._fields |= partials.head_fields()
        if self._programs.backward:
            self._fields |= (yield from self._run(self._head_work(self._programs.whole_frontier))).values
        if any(carry.type.depth for carry in self._cut.carries):  # such states may be larger than was planned
            for stage, number in product(self._programs.backward, self._order()):
                work = replace(self._planned_work(stage, number), plan_only=True)
                if not (yield work):
                    return (yield from self._halve(number, work))
        return [results[number] for number in self._order()]

    def _run(self, work: WorkItem) -> WorkCoroutine[Result]:
        """Run what cannot be made any smaller."""
        if not (yield work):
            raise (yield from self._measure([work]))
        return work.executable.result(self._shard, work.batch)

    def _halve(self, number: int, work: WorkItem) -> WorkCoroutine[list[Result] | None]:
        start, stop = self.windows[number]
        if stop - start <= 1:
            raise (yield from self._measure([work]))
        self.windows[number : number + 1] = pairwise([start, (start + stop) // 2, stop])
        return None

    def _blank_frontier_gradients(self) -> dict[str, Array]:
        return {name: zeros_like(self._fields[name]) for name in self._programs.last.request.seeds}

    def _backward(
        self, stage: Stage, frontier: dict[str, Array]
    ) -> WorkCoroutine[tuple[list[Result], dict[str, Array]]]:
        """Run one backward sweep. Give its windows' results, and the frontier's gradients so far."""
        yield from self._seed_reductions(stage, frontier)
        carries = [carry for carry in stage.sweep.carries if carry.type.kind == "dense"]
        totals, results = {name: np.zeros(each.shape, np.float64) for name, each in frontier.items()}, {}
        for number in self._order(not stage.sweep.reverse):
            for carry in carries:
                state = self._states[carry.name, number if carry.reverse else number + 1]
                self._cotangents.setdefault((carry.after, number), zeros_like(state))
            results[number] = yield from self._run(self._planned_work(stage, number))
            for name, total in totals.items():
                _add(total, results[number].gradients.pop(name))
            for carry in carries:
                self._pass_back(carry, number, results[number].gradients.pop(carry.name))
        for carry in self._cut.carries:
            before = len(self.windows) if carry.reverse else -1
            if carry.boot in totals and (carry.after, before) in self._cotangents:
                totals[carry.boot] += self._cotangents[carry.after, before]
        frontier = self._blank_frontier_gradients()
        for name, total in totals.items():
            frontier[name][:] = total
        return [results[number] for number in self._order()], frontier

    def _seed_reductions(self, stage: Stage, frontier: dict[str, Array]) -> WorkCoroutine[None]:
        """Run the head backward, and share each pooled row's gradient among the windows that contributed to it."""
        head = yield from self._run(self._head_work(stage.head, frontier))
        for name, gradient in head.gradients.items():
            partials = self._partials[name]
            row = 0 if gradient is None else gradient.array.sum(axis=0)  # of one row, or of none
            for number, share in enumerate(partials.shares()):
                self._cotangents[name, number] = zeros_like(partials.rows[number])
                self._cotangents[name, number] += share * row

    def _pass_back(self, carry: Carry, number: int, gradient: Ragged | None) -> None:
        """Give a window's gradient for its first state to the window that made that state."""
        start, stop = self.windows[number]
        step, border, maker = (stop, number + 1, number + 1) if carry.reverse else (start, number, number - 1)
        cotangent, truncate = zeros_like(self._states[carry.name, border]), self._programs.request.truncate
        if not (truncate and step % truncate == 0 and 0 < step < self._length):
            _add(cotangent, gradient)
        self._cotangents[carry.after, maker] = cotangent


def _add(total: Array, gradient: Ragged | None) -> None:
    if gradient is not None:
        total += gradient.array
