"""Fitting a batch into a memory budget. Every choice depends on the batch and the budget alone, so runs repeat."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rgm.errors import SampleError
from rgm.machine.windows.axes import NeedsWholeSequence
from rgm.machine.windows.programs import WindowCompiler, WindowPrograms
from rgm.machine.windows.sample import FEWEST_ROWS, WindowedSamples
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime import feed
from rgm.runtime.executor import Executor
from rgm.runtime.gradients import Listener
from rgm.runtime.resources import format_size, planning_limit
from rgm.runtime.results import Result, combine, in_sample_order
from rgm.runtime.shard import Randomness
from rgm.runtime.threads import FEW_THREADS
from rgm.runtime.work import Executable, WorkCoroutine, WorkItem

IDLE_SHARE = 32  # threads without work keep at most this fraction of the budget between them
THREAD_TOKENS = 64  # beyond a few threads, each needs so many to pay for clearing and merging a gradient of its own


class BudgetError(SampleError):
    """A sample does not fit into the memory budget, either whole or in windows.

    Args:
        sample: The sample's position in its batch, from 0.
        budget: The budget, in bytes.
        needed: The bytes that the sample needs. No other in its batch needs more.
        reason: What takes the memory.
        exact: Whether a budget of `needed` would do. Otherwise that is only a lower bound.

    The last three are kept as attributes.
    """

    def __init__(self, sample: int, budget: int, needed: int, reason: str, *, exact: bool) -> None:
        remedy = "The smallest budget that would do is" if exact else "It needs more than"
        super().__init__(
            sample, f"a memory budget of {format_size(budget)} is too small: {reason}. {remedy} {format_size(needed)}."
        )
        self.needed, self.reason, self.exact = needed, reason, exact


@dataclass
class Microbatch:
    """Some samples of a batch that run together on one thread. `RecurrentGradientMachine.memory_plan` lists them.

    Args:
        thread: The thread that runs them, from 0.
        samples: Their positions in the batch.
        bytes: The memory that their values and gradients take.
        windows: For long samples that run with gradient checkpointing, the start and stop of each window of their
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
        parts = self.parts()
        threads = len(parts)
        if self.listener and (overlapped := self._by_bucket(parts, self.listener)):
            return overlapped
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

    def parts(self) -> list[Array]:
        """The positions of the samples that each thread runs."""
        threads = max(min(self.executor.pool.size, self.count), 1)
        if threads > FEW_THREADS:
            threads = min(threads, max(int(self._tokens.sum()) // THREAD_TOKENS, FEW_THREADS))
        return feed.divide(self._tokens, threads) if threads > 1 else [np.arange(self.count)]

    def begin(self, parts: list[Array]) -> list[WorkItem] | None:
        """Plan each thread's part, for `Executor.advance` to go on with. None unless they all fit whole."""
        limit = self.budget // len(parts)
        work = [WorkItem(self.executable, self.batch, part, self.randomness, limit, held=True) for part in parts]
        self._make_room(len(parts))
        return work if self.executor.begin(work) else None

    @cached_property
    def _tokens(self) -> Array:
        return feed.token_counts(self.batch, self.count)

    def _by_bucket(self, parts: list[Array], listener: Listener) -> list[Microbatch] | None:
        """Run the batch, and call the listener as soon as each bucket of gradients is final.

        If any thread's part cannot run whole, this runs nothing and returns None.
        """
        if any(map(self._outlasts_truncation, parts)) or not (work := self.begin(parts)):
            return None
        executor, finals = self.executor, self.executable.program.finals
        executor.gradients.reached.update(finals)  # or the listener would find them absent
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
        """Run one coroutine on each thread, and list the microbatches of all."""
        self._make_room(len(coroutines))
        microbatches = [each for of_thread in self.executor.drive(coroutines) for each in of_thread]
        self.peak = max(self.peak, sum(shard.peak for shard in self.executor.shards))
        return microbatches

    def _run_part(self, thread: int, samples: Array, limit: int, waiting: list[int]) -> WorkCoroutine[list[Microbatch]]:
        """Run one thread's samples: whole, else in smaller parts, else in windows. The rest are added to `waiting`.

        Samples that are long beside the truncation of their gradients go to windows first.
        """
        shard, microbatches, parts = self.executor.shards[thread], [], [samples]
        while parts:
            part = parts.pop()
            is_long = self._outlasts_truncation(part)
            preferred, fallback = (self._in_windows, self._whole) if is_long else (self._whole, self._in_windows)
            microbatch = yield from preferred(thread, part, limit)
            if not microbatch and len(part) == 1:
                microbatch = yield from fallback(thread, part, limit)
            if microbatch:
                microbatches.append(microbatch)
            elif len(part) > 1:
                parts += self._split(part, 1 if is_long else shard.needed / max(limit, 1))
            elif limit < self.budget:
                waiting.append(int(part[0]))
            else:
                raise (yield from self._refusal())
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

    def _whole(self, thread: int, samples: Array, limit: int) -> WorkCoroutine[Microbatch | None]:
        """Run some samples at once, or return None if they do not fit."""
        shard, room = self.executor.shards[thread], limit if len(samples) else planning_limit()
        if not (yield WorkItem(self.executable, self.batch, samples, self.randomness, room, plan_only=self.plan_only)):
            return None
        result = Result() if self.plan_only else self.executable.result(shard, self.batch)
        return Microbatch(thread, samples, shard.needed, result=result)

    def _in_windows(self, thread: int, samples: Array, limit: int) -> WorkCoroutine[Microbatch | None]:
        """Run some samples together in windows, or return None if they cannot be cut or still do not fit."""
        programs = self._programs(samples)
        if not isinstance(programs, WindowPrograms):
            return None
        with self._windowed(programs, thread, samples, limit) as windowed:
            if not (yield from windowed.plan()):
                return None
            result = Result() if self.plan_only else (yield from windowed.run())
        return Microbatch(thread, samples, windowed.needed, windowed.windows, len(programs.cut.sweeps), result)

    def _programs(self, samples: Array) -> WindowPrograms | NeedsWholeSequence | None:
        """The programs for windows along the longest axis of these samples, or None if there is no sequence."""

        def size(axis: frozenset[str]) -> tuple[int, list[str]]:
            return sum(np.diff(self.batch[name].row_offsets())[samples].sum() for name in axis), sorted(axis)

        axes = self.window_compiler.axes(self.executable.request)
        return self.window_compiler.programs(self.executable.request, max(axes, key=size)) if axes else None

    def _outlasts_truncation(self, samples: Array) -> bool:
        """Whether windows that end where gradients are truncated would more than halve these samples."""
        truncate = self.executable.request.truncate
        if not truncate or self._tokens[samples].sum() <= 2 * FEWEST_ROWS:
            return False
        programs = self._programs(samples)
        if not isinstance(programs, WindowPrograms) or not programs.cut.carries:
            return False
        lengths = np.diff(self.batch[min(programs.cut.fields)].offsets[0])[samples]
        return bool(lengths.sum() > 2 * np.minimum(lengths, truncate).sum())

    @contextmanager
    def _windowed(self, programs: WindowPrograms, thread: int, samples: Array, limit: int) -> Iterator[WindowedSamples]:
        """Some samples as a batch of their own. A fault in one is raised with its position in the whole batch."""
        first, is_alone = int(samples[0]), len(samples) == 1
        batch = {
            name: each.slice(first, first + 1) if is_alone else each.take(samples) for name, each in self.batch.items()
        }
        numbers = samples if self.randomness.numbers is None else self.randomness.numbers[samples]
        randomness = replace(self.randomness, numbers=numbers)
        try:
            yield WindowedSamples(programs, batch, randomness, self.executor.shards[thread], limit)
        except SampleError as fault:
            raise SampleError(int(samples[fault.sample]), fault.problem) from None

    def _refusal(self) -> WorkCoroutine[BudgetError]:
        """The error for the sample that needs most, so that the budget which it names does for the whole batch."""
        refusals: list[BudgetError] = []
        for number in np.argsort(-self._tokens, kind="stable").tolist():
            enough = refusals[-1].needed if refusals else self.budget
            if refusal := (yield from self._refusal_of(number, enough)):
                refusals.append(refusal)
                if not refusal.exact:
                    break
        return refusals[-1]

    def _refusal_of(self, number: int, enough: int) -> WorkCoroutine[BudgetError | None]:
        """The error for one sample, or None if `enough` bytes would do for it, whole or in windows."""
        samples, room = np.array([number]), max(planning_limit(), enough)
        yield WorkItem(self.executable, self.batch, samples, self.randomness, room, plan_only=True)
        need, programs = self.executor.shards[0].memory_need(), self._programs(samples)
        reason = f"most memory goes to layer '{need.layer}'" if need.exact else "its sequences are too long"
        if isinstance(programs, NeedsWholeSequence):
            reason = f"layer '{programs.layer}' needs the whole sequence at once"
        elif programs and need.needed > enough:
            with self._windowed(programs, 0, samples, enough) as windowed:
                step = yield from windowed.least_need()
            if not need.exact or (step.exact and step.needed < need.needed):
                need, reason = step, f"even one step at a time takes more, most of it for layer '{step.layer}'"
        return BudgetError(number, self.budget, need.needed, reason, exact=need.exact) if need.needed > enough else None
