"""Gradient checkpointing over time: forward keeps only the states between windows, and backward recomputes each."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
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
from rgm.runtime.work import Executable, WorkCoroutine, WorkItem

FIRST_ROWS = 1024  # the rows that the first window tries
MOST_ROWS = 2**24  # a window counts its rows in float32
FEWEST_ROWS = 128  # the fewest that truncation alone puts in a window; with fewer, the time goes to Python
FULL_ENOUGH = 0.8  # of the limit, for a window to be accepted
AIM = 0.95  # of the limit, when a window's length is estimated


class WindowedSamples:
    """Runs long samples together, in windows of their outermost steps.

    Runs keep to `limit` bytes. Plans may take more, to learn what a step that does not fit would need. With truncated
    backpropagation, no window has more rows than the steps up to the first truncation.
    """

    def __init__(
        self, programs: WindowPrograms, batch: Mapping[str, Ragged], randomness: Randomness, shard: Shard, limit: int
    ) -> None:
        self._programs, self._cut, self._randomness = programs, programs.cut, randomness
        self._shard, self._limit, self._planning_limit = shard, limit, max(limit, planning_limit())
        self._sequences = {name: value for name, value in batch.items() if name in self._cut.fields}
        self._fields = {name: value for name, value in batch.items() if name not in self._sequences}
        self._lengths = borders.equal_lengths(self._sequences)
        self._length, self._samples = int(self._lengths.max()), np.arange(len(self._lengths))
        self._row_offsets = [value.row_offsets(1) for value in self._sequences.values() if value.depth > 1]
        self._carries_sequences = any(carry.type.depth for carry in self._cut.carries)
        self._most_rows = MOST_ROWS
        if truncate := programs.request.truncate:
            self._most_rows = min(max(self._rows_before(truncate) - self._rows_before(0), FEWEST_ROWS), MOST_ROWS)
        self._states: dict[tuple[str, int], Ragged] = {}  # by carry and border
        self._partials: dict[str, Partials] = {}
        self._cotangents: dict[tuple[str, int], Array] = {}  # by layer and window
        self.windows: list[tuple[int, int]] = []
        self.needed = 0

    def run(self) -> WorkCoroutine[Result]:
        """Run the windows that `plan` has chosen."""
        results = yield from self._forward()
        frontier = self._blank_frontier_gradients()
        for stage in self._programs.backward:
            results, frontier = yield from self._backward(stage, frontier)
        head = yield from self._run(self._head_work(self._programs.last, frontier))
        windows = combine(results, borders.join_windows)
        found = head.gradients | windows.gradients
        gradients = {name: found.get(name) for name in self._programs.request.gradients}
        return Result(head.cost + windows.cost, head.totals | windows.totals, head.values | windows.values, gradients)

    def plan(self) -> WorkCoroutine[bool]:
        """Choose windows, and say whether they fit. Lengths do not depend on values, so blanks stand in for those."""
        head = yield from self._plan_head(self._limit)
        if head.needed > self._limit:
            return False
        choose = self._halve_to_fit if self._carries_sequences else self._grow_to_fit
        self.needed = max(head.needed, (yield from choose()))
        return self.needed <= self._limit

    def least_need(self) -> WorkCoroutine[NeedsMemory]:
        """The memory that one sample needs if each window is a single step. With that much or more, `plan` succeeds."""
        head = yield from self._plan_head(self._planning_limit)
        if head.needed > self._planning_limit:
            return replace(head, exact=False)
        are_alike = not (self._row_offsets or self._carries_sequences)
        measured = 1 if are_alike else self._length
        self.windows = [(step, step + 1) for step in range(measured)] or [(0, 0)]
        return _largest([head, *(yield from self._measure_windows())])

    def _plan_head(self, limit: int) -> WorkCoroutine[NeedsMemory]:
        """What the head needs. If that is within the limit, also compute a frontier of the right lengths."""
        programs, count = self._programs, len(self._samples)
        for reduction in self._cut.reductions:
            blanks = Partials(reduction, [borders.blank(reduction.type, count)], np.ones((1, count)))
            self._fields |= blanks.head_fields()
        stages = programs.forward + programs.backward
        heads = [programs.last, programs.whole_frontier, *(stage.head for stage in stages)]
        need = yield from self._measure(map(self._head_work, heads))
        if need.needed <= limit:
            frontier = yield from self._run(replace(self._head_work(programs.whole_frontier), limit=limit))
            self._fields |= frontier.values
        return need

    def _grow_to_fit(self) -> WorkCoroutine[int]:
        """Make each window in turn as long as fits, and give the most bytes that one needs."""
        states = {carry.name: first_state(carry, self._fields, len(self._samples)) for carry in self._cut.carries}
        stops, rows, worst = [0], FIRST_ROWS, 0
        while worst <= self._limit and (len(stops) == 1 or stops[-1] < self._length):
            stop, rows, need = yield from self._next_border(stops[-1], rows, states)
            stops.append(stop)
            worst = max(worst, need.needed)
        self.windows = list(pairwise(stops))
        return worst

    def _halve_to_fit(self) -> WorkCoroutine[int]:
        """`_grow_to_fit` for memories that hold sequences, where a window's need depends on the windows around it."""
        stops, rows = [0], self._most_rows if self._programs.request.truncate else FIRST_ROWS
        while len(stops) == 1 or stops[-1] < self._length:
            stops.append(self._stop_after(stops[-1], rows, min(stops[-1] + 1, self._length), self._length))
        while True:
            self.windows = list(pairwise(stops))
            needs = yield from self._measure_windows()
            too_large = [window for window, need in zip(self.windows, needs, strict=True) if need.needed > self._limit]
            if not too_large or any(stop - start <= 1 for start, stop in too_large):
                return max(needs).needed
            stops = sorted(stops + [(start + stop) // 2 for start, stop in too_large])

    def _measure_windows(self) -> WorkCoroutine[list[NeedsMemory]]:
        """What each of `windows` needs, with states of the lengths that the plans before it found."""
        needs, count = [NeedsMemory(0, "")] * len(self.windows), len(self._samples)
        for stage in self._programs.forward:
            self._boot(stage)
            for number in self._order(stage.sweep.reverse):
                need = yield from self._measure([self._planned_work(stage, number)])
                needs[number] = _largest([needs[number], need])
                if not need.exact:
                    return needs
                for carry in stage.sweep.carries:
                    levels = stage.window.program.results.values[carry.after].space.levels[1:]
                    state = borders.filled(carry.type, count, [self._shard.offsets(level).copy() for level in levels])
                    self._states[carry.name, carry.exit_border(number)] = state
        for stage, number in product(self._programs.backward, self._order()):
            need = yield from self._measure([self._planned_work(stage, number)])
            needs[number] = _largest([needs[number], need])
        return needs

    def _rows_before(self, step: int) -> int:
        """A count that rises by 1 for each step of each sample, and by the rows within it."""
        places = borders.step_offsets(next(iter(self._sequences.values())), step)
        return int(places.sum()) + sum(int(offsets[places].sum()) for offsets in self._row_offsets)

    def _stop_after(self, start: int, rows: int, shortest: int, longest: int) -> int:
        """The furthest stop, from `shortest` to `longest`, of a window that has at most this many rows."""
        stops = range(shortest + 1, min(longest, start + rows) + 1)
        return shortest + bisect_right(stops, self._rows_before(start) + rows, key=self._rows_before)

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
            stop = self._stop_after(start, min(rows, self._most_rows), shortest, longest)
            need = yield from self._measure_window((start, stop), states)
            rows = min(int((self._rows_before(stop) - base) * AIM * limit / max(need.needed, 1)), self._most_rows)
            if need.needed > limit and stop > shortest:
                longest = stop - 1
            elif need.needed >= FULL_ENOUGH * limit or stop == longest or self._rows_before(stop + 1) > base + rows:
                return stop, rows, need
            else:
                shortest = stop

    def _measure(self, work: Iterable[WorkItem]) -> WorkCoroutine[NeedsMemory]:
        """Plan each item, and give the largest need."""
        needs = []
        for each in work:
            yield replace(each, plan_only=True, limit=self._planning_limit)
            needs.append(self._shard.memory_need())
        return _largest(needs)

    def _head_work(self, executable: Executable, cotangents: Mapping[str, Array] | None = None) -> WorkItem:
        return WorkItem(executable, self._fields, self._samples, self._randomness, self._limit, cotangents or {})

    def _window_work(self, stage: Stage, window: tuple[int, int], states: dict[str, Ragged]) -> WorkItem:
        steps = {name: borders.window_of(value, *window) for name, value in self._sequences.items()}
        randomness = replace(self._randomness, first_step=window[0])
        return WorkItem(stage.window, self._fields | states | steps, self._samples, randomness, self._limit)

    def _planned_work(self, stage: Stage, number: int) -> WorkItem:
        """The run of one of `windows`, with the states at its border and the cotangents that are known so far."""
        keys = [(carry.name, carry.entry_border(number)) for carry in self._cut.carries]
        states = {name: self._states[name, border] for name, border in keys if (name, border) in self._states}
        known = [name for name in stage.window.request.seeds if (name, number) in self._cotangents]
        cotangents = {name: self._cotangents[name, number] for name in known}
        return replace(self._window_work(stage, self.windows[number], states), cotangents=cotangents)

    def _order(self, reverse: bool = False) -> range:
        return range(len(self.windows))[:: -1 if reverse else 1]

    def _boot(self, stage: Stage) -> None:
        """Set the states at the border where a sweep starts."""
        border = len(self.windows) if stage.sweep.reverse else 0
        for carry in stage.sweep.carries:
            self._states[carry.name, border] = first_state(carry, self._fields, len(self._samples))

    def _forward(self) -> WorkCoroutine[list[Result]]:
        """Run the forward sweeps, and give the last one's results."""
        results: dict[int, Result] = {}
        for stage in self._programs.forward:
            sweep = stage.sweep
            self._fields |= (yield from self._run(self._head_work(stage.head))).values
            self._boot(stage)
            for number in self._order(sweep.reverse):
                results[number] = yield from self._run(self._planned_work(stage, number))
                for carry in sweep.carries:
                    self._states[carry.name, carry.exit_border(number)] = results[number].values.pop(carry.after)
            for reduction in sweep.reductions:
                partials = borders.take_partials(reduction, [results[number].values for number in self._order()])
                self._partials[reduction.name] = partials
                self._fields |= partials.head_fields()
        if self._programs.backward:
            self._fields |= (yield from self._run(self._head_work(self._programs.whole_frontier))).values
        return [results[number] for number in self._order()]

    def _run(self, work: WorkItem) -> WorkCoroutine[Result]:
        fitted = yield work
        assert fitted, "a run needs more memory than its plan did"
        return work.executable.result(self._shard, work.batch)

    def _blank_frontier_gradients(self) -> dict[str, Array]:
        return {name: zeros_like(self._fields[name]) for name in self._programs.last.request.seeds}

    def _backward(
        self, stage: Stage, frontier: dict[str, Array]
    ) -> WorkCoroutine[tuple[list[Result], dict[str, Array]]]:
        """Run one backward sweep. Give its windows' results, and the frontier's gradients so far."""
        yield from self._seed_reductions(stage, frontier)
        carries = [carry for carry in stage.sweep.carries if carry.type.kind == "dense"]
        totals = {name: np.zeros(each.shape, np.float64) for name, each in frontier.items()}
        results: dict[int, Result] = {}
        for number in self._order(not stage.sweep.reverse):
            for carry in carries:
                state = self._states[carry.name, carry.exit_border(number)]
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
            rows = zeros_like(partials.rows[0])
            if gradient is not None:
                rows[partials.counts.any(axis=0)] = gradient.array  # a sample that pooled nothing has no row
            for number, mask in enumerate(partials.contributions()):
                self._cotangents[name, number] = zeros_like(partials.rows[number])
                self._cotangents[name, number] += mask * rows

    def _pass_back(self, carry: Carry, number: int, gradient: Ragged | None) -> None:
        """Give a window's gradient for its first state to the window that made that state."""
        start, stop = self.windows[number]
        step, maker = (stop, number + 1) if carry.reverse else (start, number - 1)
        state, truncate = self._states[carry.name, carry.entry_border(number)], self._programs.request.truncate
        cotangent = zeros_like(state)
        _add(cotangent, gradient)
        if truncate and step % truncate == 0 and step > 0:
            cotangent[np.repeat(step < self._lengths, np.diff(state.row_offsets()))] = 0
        self._cotangents[carry.after, maker] = cotangent


def _largest(needs: list[NeedsMemory]) -> NeedsMemory:
    return replace(max(needs), exact=all(need.exact for need in needs))


def _add(total: Array, gradient: Ragged | None) -> None:
    if gradient is not None:
        total += gradient.array
