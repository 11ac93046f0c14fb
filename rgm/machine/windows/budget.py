"""Fitting a batch into a memory budget. Every choice depends on the batch and the budget alone, so runs repeat."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rgm.errors import SampleError
from rgm.machine.windows.axes import NeedsWholeSequence
from rgm.machine.windows.sample import Shortfall, WindowedSample, shortfall
from rgm.machine.windows.tasks import Cutter
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime import feed
from rgm.runtime.executor import Executor, Lane, Randomness, Task, Work
from rgm.runtime.gradients import Listener
from rgm.runtime.resources import format_size, usable_memory
from rgm.runtime.results import Result, combine, in_sample_order
from rgm.runtime.shard import Shard

IDLE_SHARE = 32  # threads without work keep at most this fraction of the budget between them


class BudgetError(SampleError):
    """A sample that no way of running fits into the budget."""

    def __init__(self, sample: int, budget: int, needed: int, reason: str, *, exact: bool) -> None:
        remedy = "The smallest budget that would do is" if exact else "It needs more than"
        super().__init__(
            sample, f"a memory budget of {format_size(budget)} is too small: {reason}. {remedy} {format_size(needed)}."
        )
        self.needed = needed


@dataclass
class Piece:
    """Some samples that run together on one thread: whole, or one alone in windows of its outermost steps."""

    thread: int
    samples: Array
    bytes: int
    windows: list[tuple[int, int]] = field(default_factory=list)
    sweeps: int = 1
    result: Result = field(default_factory=Result, repr=False)


@dataclass
class BudgetedRun:
    executor: Executor
    cutter: Cutter
    task: Task
    batch: Mapping[str, Ragged]
    count: int
    randomness: Randomness
    budget: int
    plan_only: bool = False
    listener: Listener | None = None
    peak: int = 0  # the most bytes in use at once

    def pieces(self) -> list[Piece]:
        """Each thread has an equal part of the budget. A sample that needs more waits, and then has all of it."""
        threads = max(min(self.executor.pool.size, self.count), 1)
        parts = feed.divide(self._tokens, threads) if threads > 1 else [np.arange(self.count)]
        if self.listener and (staged := self._in_stages(parts, self.listener)):
            return staged
        waiting: list[int] = []
        pieces = self._drive(
            [self._lane(thread, part, self.budget // threads, waiting) for thread, part in enumerate(parts)]
        )
        if waiting and threads > 1:
            pieces += self._drive([self._lane(0, np.array(sorted(waiting)), self.budget, [])])
        if self.task.request.learns and not self.plan_only:
            self.executor.gradients.merge(self.executor.pool, threads)
        if self.listener:
            for number, _ in enumerate(self.listener.buckets(self.task.program.finals)):
                self.listener.hear(number)
        return pieces

    def result(self) -> Result:
        pieces = self.pieces()
        if len(pieces) == 1:
            return pieces[0].result
        parts = [piece.samples for piece in pieces]
        return combine([piece.result for piece in pieces], lambda values: in_sample_order(values, parts))

    @cached_property
    def _tokens(self) -> Array:
        return feed.token_counts(self.batch, self.count)

    def _in_stages(self, parts: list[Array], listener: Listener) -> list[Piece] | None:
        """Pause wherever a bucket is final. That needs each thread's part to fit at once; else nothing is run."""
        executor, finals, limit = self.executor, self.task.program.finals, self.budget // len(parts)
        work = [Work(self.task, self.batch, part, self.randomness, limit, held=True) for part in parts]
        self._make_room(len(parts))
        if not executor.begin(work):
            return None
        for number, names in enumerate(listener.buckets(finals)):
            executor.advance(work, finals[names[-1]])
            if len(parts) > 1:
                executor.gradients.merge(executor.pool, len(parts), names)
            listener.hear(number)
        executor.end(work)
        self.peak = sum(shard.peak for shard in executor.shards)
        return [
            Piece(thread, part, shard.needed, result=self.task.result(shard, self.batch))
            for thread, (part, shard) in enumerate(zip(parts, executor.shards, strict=False))
        ]

    def _make_room(self, threads: int) -> None:
        shards, share = self.executor.shards, self.budget // threads
        for thread, shard in enumerate(shards):
            shard.peak = 0
            if shard.capacity > (share if thread < threads else share // IDLE_SHARE // len(shards)):
                shard.grow(0)  # it had a larger share in an earlier batch, and its pages would stay resident

    def _drive(self, lanes: list[Lane[list[Piece]]]) -> list[Piece]:
        self._make_room(len(lanes))
        pieces = [piece for pieces in self.executor.drive(lanes) for piece in pieces]
        self.peak = max(self.peak, sum(shard.peak for shard in self.executor.shards))
        return pieces

    def _lane(self, thread: int, samples: Array, limit: int, waiting: list[int]) -> Lane[list[Piece]]:
        shard, pieces, parts = self.executor.shards[thread], [], [samples]
        while parts:
            part = parts.pop()
            if (
                yield Work(
                    self.task,
                    self.batch,
                    part,
                    self.randomness,
                    limit if len(part) else self._reach(0),
                    plan_only=self.plan_only,
                )
            ):
                result = Result() if self.plan_only else self.task.result(shard, self.batch)
                pieces.append(Piece(thread, part, shard.needed, result=result))
            elif len(part) > 1:
                parts += self._split(part, shard.needed / max(limit, 1))
            else:
                try:
                    pieces.append((yield from self._windowed(thread, int(part[0]), limit)))
                except BudgetError:
                    if limit == self.budget:
                        raise
                    waiting.append(int(part[0]))
        if self.task.request.learns and not shard.has_gradients and not self.plan_only:
            self.executor.gradients.clear(thread)
            shard.has_gradients = True
        return pieces

    def _split(self, samples: Array, excess: float) -> list[Array]:
        """Runs of the samples sorted by length, so that each part's frames stay full."""
        ordered = samples[np.argsort(self._tokens[samples], kind="stable")]
        ends = np.cumsum(self._tokens[ordered])
        count = min(int(excess * 1.1) + 1, len(samples))
        cuts = np.clip(np.searchsorted(ends, ends[-1] * np.arange(1, count) / count, side="right"), 1, len(samples) - 1)
        return [np.sort(part) for part in np.split(ordered, np.unique(cuts))]

    def _windowed(self, thread: int, number: int, limit: int) -> Lane[Piece]:
        shard, request = self.executor.shards[thread], self.task.request
        sample = {name: value.slice(number, number + 1) for name, value in self.batch.items()}
        axes = self.cutter.axes(request)
        if not axes:
            raise (yield from self._refusal(shard, number, None, None))
        longest = max(
            axes, key=lambda axis: (sum(len(sample[name].rows) for name in axis if name in sample), sorted(axis))
        )
        numbers = np.array([number]) if self.randomness.numbers is None else self.randomness.numbers[number:]
        try:
            tasks = self.cutter.tasks(request, longest)
            windowed = WindowedSample(
                tasks, sample, replace(self.randomness, numbers=numbers), shard, limit, self._reach(limit)
            )
            result = (yield from windowed.plan()) if self.plan_only else (yield from windowed.run())
        except NeedsWholeSequence as problem:
            raise (yield from self._refusal(shard, number, problem.layer, None)) from None
        except Shortfall as problem:
            raise (yield from self._refusal(shard, number, None, problem)) from None
        except SampleError as problem:
            raise SampleError(number, problem.problem) from None
        return Piece(thread, np.array([number]), windowed.needed, windowed.windows, len(tasks.cut.sweeps), result)

    def _reach(self, limit: int) -> int:
        """How far a plan may go only to learn its size. A plan is a few integers a row."""
        return max(limit, min(usable_memory() // 4, 1 << 30))

    def _refusal(self, shard: Shard, number: int, uncut: str | None, step: Shortfall | None) -> Lane[BudgetError]:
        yield Work(self.task, self.batch, np.array([number]), self.randomness, self._reach(0), plan_only=True)
        whole = shortfall(shard)
        if step and (step.needed < whole.needed or not shard.was_placed):
            reason = f"even one step at a time takes more, most of it for layer '{step.layer}'"
            return BudgetError(number, self.budget, step.needed, reason, exact=True)
        reason = f"most memory goes to layer '{whole.layer}'" if shard.was_placed else "its sequences are too long"
        reason = f"layer '{uncut}' needs the whole sequence at once" if uncut else reason
        return BudgetError(number, self.budget, whole.needed, reason, exact=shard.was_placed)
