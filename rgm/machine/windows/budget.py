"""Fitting a batch into a memory budget. Every choice depends on the batch and the budget alone, so runs repeat."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rgm.errors import SampleError
from rgm.machine.windows.axes import NeedsWholeSequence
from rgm.machine.windows.programs import WindowCompiler
from rgm.machine.windows.sample import WindowedSample
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime import feed
from rgm.runtime.executor import Executor
from rgm.runtime.gradients import Listener
from rgm.runtime.resources import format_size, planning_limit
from rgm.runtime.results import Result, combine, in_sample_order
from rgm.runtime.shard import NeedsMemory, Randomness, Shard
from rgm.runtime.work import Executable, WorkCoroutine, WorkItem

IDLE_SHARE = 32  # threads without work keep at most this fraction of the budget between them


class BudgetError(SampleError):
    """A sample does not fit into the memory budget, either whole or in windows.

    Args:
        sample: The sample's position in its batch, from 0.
        budget: The budget, in bytes.
        needed: The bytes that the sample needs. It is kept as the attribute `needed`.
        reason: What takes the memory.
        exact: Whether a budget of `needed` would do. Otherwise that is only a lower bound.
    """

    def __init__(self, sample: int, budget: int, needed: int, reason: str, *, exact: bool) -> None:
        remedy = "The smallest budget that would do is" if exact else "It needs more than"
        super().__init__(
            sample, f"a memory budget of {format_size(budget)} is too small: {reason}. {remedy} {format_size(needed)}."
        )
        self.needed = needed


@dataclass
class Microbatch:
    """Some samples of a batch that run together on one thread. `RecurrentGradientMachine.memory_plan` lists them.

    Args:
        thread: The thread that runs them, from 0.
        samples: Their positions in the batch.
        bytes: The memory that their values and gradients take.
        windows: For one long sample that runs with gradient checkpointing, the start and stop of each window of its
            outermost steps. It is empty for samples that run whole.
        sweeps: How often forward passes through those windows. A bidirectional model needs more than one pass.
        result: What they computed. It is empty in a plan.
    """

    thread: int
    samples: Array
    bytes: int
    windows: list[tuple[int, int]] = field(default_factory=list)
    sweeps: int = 1
    result: Result = field(default_factory=Result, repr=False)


@dataclass
class BudgetedRun:
    """One run of a batch of `count` samples: divided between threads, and into microbatches that fit the budget."""

    executor: Executor
    window_compiler: WindowCompiler
    executable: Executable
    batch: Mapping[str, Ragged]
    count: int
    randomness: Randomness
    budget: int
    plan_only: bool = False
    listener: Listener | None = None
    peak: int = 0  # the most bytes in use at once

    def microbatches(self) -> list[Microbatch]:
        """Run the batch, or with `plan_only` plan it.

        Each thread has an equal part of the budget. A sample that needs more waits, and then has all of it.
        """
        threads = max(min(self.executor.pool.size, self.count), 1)
        parts = feed.divide(self._tokens, threads) if threads > 1 else [np.arange(self.count)]
        if self.listener and (staged := self._in_stages(parts, self.listener)):
            return staged
        waiting: list[int] = []
        limit = self.budget // threads
        microbatches = self._drive([self._run_part(thread, part, limit, waiting) for thread, part in enumerate(parts)])
        if waiting and threads > 1:
            microbatches += self._drive([self._run_part(0, np.array(sorted(waiting)), self.budget, [])])
        if self.executable.request.learns and not self.plan_only:
            self.executor.gradients.merge(self.executor.pool, threads)
        if self.listener:
            for number, _ in enumerate(self.listener.buckets(self.executable.program.finals)):
                self.listener.hear(number)
        return microbatches

    def result(self) -> Result:
        """Run the batch, and join what its microbatches computed."""
        microbatches = self.microbatches()
        if len(microbatches) == 1:
            return microbatches[0].result
        parts = [each.samples for each in microbatches]
        return combine([each.result for each in microbatches], lambda values: in_sample_order(values, parts))

    @cached_property
    def _tokens(self) -> Array:
        return feed.token_counts(self.batch, self.count)

    def _in_stages(self, parts: list[Array], listener: Listener) -> list[Microbatch] | None:
        """Run with a pause wherever a bucket is final. If any thread's part does not fit whole, run nothing."""
        executor, finals, limit = self.executor, self.executable.program.finals, self.budget // len(parts)
        work = [WorkItem(self.executable, self.batch, part, self.randomness, limit, held=True) for part in parts]
        self._make_room(len(parts))
        if not executor.begin(work):
            return None
        for number, names in enumerate(listener.buckets(finals)):
            executor.advance(work, finals[names[-1]])
            if len(parts) > 1:
                executor.gradients.merge(executor.pool, len(parts), names)
            else:
                executor.gradients.settle(executor.pool, 1, names)
            listener.hear(number)
        executor.end(work)
        self.peak = sum(shard.peak for shard in executor.shards)
        return [
            Microbatch(thread, part, shard.needed, result=self.executable.result(shard, self.batch))
            for thread, (part, shard) in enumerate(zip(parts, executor.shards, strict=False))
        ]

    def _make_room(self, threads: int) -> None:
        """Free the arenas that exceed their thread's share of the budget, and start measuring their peaks afresh."""
        shards, share = self.executor.shards, self.budget // threads
        for thread, shard in enumerate(shards):
            shard.peak = 0
            if shard.capacity > (share if thread < threads else share // IDLE_SHARE // len(shards)):
                shard.grow(0)  # it had a larger share in an earlier batch, and its pages would stay resident

    def _drive(self, coroutines: list[WorkCoroutine[list[Microbatch]]]) -> list[Microbatch]:
        self._make_room(len(coroutines))
        microbatches = [each for of_thread in self.executor.drive(coroutines) for each in of_thread]
        self.peak = max(self.peak, sum(shard.peak for shard in self.executor.shards))
        return microbatches

    def _run_part(self, thread: int, samples: Array, limit: int, waiting: list[int]) -> WorkCoroutine[list[Microbatch]]:
        """Run one thread's samples: whole, else in smaller parts, else in windows. The rest are added to `waiting`."""
        shard, microbatches, parts = self.executor.shards[thread], [], [samples]
        while parts:
            part = parts.pop()
            room = limit if len(part) else planning_limit()
            if (yield WorkItem(self.executable, self.batch, part, self.randomness, room, plan_only=self.plan_only)):
                result = Result() if self.plan_only else self.executable.result(shard, self.batch)
                microbatches.append(Microbatch(thread, part, shard.needed, result=result))
            elif len(part) > 1:
                parts += self._split(part, shard.needed / max(limit, 1))
            else:
                try:
                    microbatches.append((yield from self._windowed(thread, int(part[0]), limit)))
                except BudgetError:
                    if limit == self.budget:
                        raise
                    waiting.append(int(part[0]))
        if self.executable.request.learns and not shard.has_gradients and not self.plan_only:
            self.executor.gradients.clear(thread)
            shard.has_gradients = True
        return microbatches

    def _split(self, samples: Array, excess: float) -> list[Array]:
        """Divide samples that need `excess` times their limit. Like lengths stay together, so that frames stay full."""
        ordered = samples[np.argsort(self._tokens[samples], kind="stable")]
        ends = np.cumsum(self._tokens[ordered])
        count = min(int(excess * 1.1) + 1, len(samples))
        cuts = np.clip(np.searchsorted(ends, ends[-1] * np.arange(1, count) / count, side="right"), 1, len(samples) - 1)
        return [np.sort(part) for part in np.split(ordered, np.unique(cuts))]

    def _windowed(self, thread: int, number: int, limit: int) -> WorkCoroutine[Microbatch]:
        """Run one sample in windows along its longest axis, or raise `BudgetError`."""
        shard, request = self.executor.shards[thread], self.executable.request
        sample = {name: value.slice(number, number + 1) for name, value in self.batch.items()}
        axes = self.window_compiler.axes(request)
        if not axes:
            raise (yield from self._refusal(shard, number))
        rows = {name: len(value.rows) for name, value in sample.items()}
        longest = max(axes, key=lambda axis: (sum(rows.get(name, 0) for name in axis), sorted(axis)))
        numbers = np.array([number]) if self.randomness.numbers is None else self.randomness.numbers[number:]
        try:
            programs = self.window_compiler.programs(request, longest)
            windowed = WindowedSample(programs, sample, replace(self.randomness, numbers=numbers), shard, limit)
            result = yield from (windowed.plan() if self.plan_only else windowed.run())
        except NeedsWholeSequence as problem:
            raise (yield from self._refusal(shard, number, uncut=problem.layer)) from None
        except NeedsMemory as problem:
            raise (yield from self._refusal(shard, number, step=problem)) from None
        except SampleError as problem:
            raise SampleError(number, problem.problem) from None
        sweeps = len(programs.cut.sweeps)
        return Microbatch(thread, np.array([number]), windowed.needed, windowed.windows, sweeps, result)

    def _refusal(
        self, shard: Shard, number: int, *, uncut: str = "", step: NeedsMemory | None = None
    ) -> WorkCoroutine[BudgetError]:
        """The error for a sample. `uncut` is a layer that rules windows out, and `step` what the least window needs."""
        samples = np.array([number])
        yield WorkItem(self.executable, self.batch, samples, self.randomness, planning_limit(), plan_only=True)
        whole = shard.memory_need()
        if step and (step.needed < whole.needed or not shard.was_placed):
            reason = f"even one step at a time takes more, most of it for layer '{step.layer}'"
            return BudgetError(number, self.budget, step.needed, reason, exact=True)
        if uncut:
            reason = f"layer '{uncut}' needs the whole sequence at once"
        else:
            reason = f"most memory goes to layer '{whole.layer}'" if shard.was_placed else "its sequences are too long"
        return BudgetError(number, self.budget, whole.needed, reason, exact=shard.was_placed)
