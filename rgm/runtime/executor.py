"""Running programs: the threads, their shards, and the weights packed for them."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from rgm import passes
from rgm.codegen import control
from rgm.codegen import instructions as fixed
from rgm.codegen.link import Program
from rgm.codegen.lower import lower
from rgm.graph.nodes import Graph
from rgm.kernels.jit import address_of
from rgm.ops import Input
from rgm.passes.vectorise import Request, vectorise
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime import feed, threads
from rgm.runtime.gradients import Gradients
from rgm.runtime.layout import Layout
from rgm.runtime.parameters import Parameters
from rgm.runtime.results import Result
from rgm.runtime.shard import Shard
from rgm.runtime.threads import Jobs, TaskList, ThreadPool
from rgm.runtime.work_sharing import SMALLEST_RUN, WorkSharing

FIRST_ARENA = 1 << 20
Outcome = TypeVar("Outcome")


@dataclass(eq=False)
class Task:
    """A graph made ready for one request."""

    request: Request
    program: Program
    packing: TaskList
    inputs: list[str]  # the fields that the request depends on
    packed_version: int = -1

    def result(self, shard: Shard, batch: Mapping[str, Ragged]) -> Result:
        promised = self.program.results
        totals = {name: shard.total(*words) for name, words in promised.totals.items()}
        values = {name: shard.read(kept, batch) for name, kept in promised.values.items()}
        result = Result(sum(totals[name].sum for name in self.request.costs), totals, values)
        for name in self.request.gradients:
            result.gradients[name] = shard.read(promised.gradients[name], batch) if name in promised.gradients else None
        return result


@dataclass
class Randomness:
    """What random masks depend on, beside position."""

    seed: int = 0
    numbers: Array | None = None  # of the samples, where those are not their places in the batch
    first_step: int = 0


ONLY_SAMPLE = np.zeros(1, np.int64)


@dataclass(slots=True)
class Work:
    """One run of a program on one thread."""

    task: Task
    batch: Mapping[str, Ragged]
    samples: Array
    randomness: Randomness
    limit: int  # of the arena, in bytes
    seeds: Mapping[str, Array] = field(default_factory=dict)
    plan_only: bool = False
    held: bool = False  # stop once it is planned, for `advance` to go on


# What one thread does with its share of a batch. It yields work, and is told whether that fitted its limit.
Lane = Generator[Work, bool, Outcome]


class Executor:
    def __init__(
        self, graph: Graph, parameters: Parameters, threads: int, pass_names: Sequence[str], guarded: bool
    ) -> None:
        self.parameters, self.pass_names = parameters, pass_names
        self.pool = ThreadPool(threads)
        self.gradients = Gradients(graph, parameters, threads)
        self._jobs = Jobs(threads)
        self._crew = WorkSharing(self.pool, self._jobs)
        self.layout = Layout(parameters, self.gradients, guarded, self._crew)
        self.shards = [Shard(address, guarded) for address in self.gradients.addresses]
        self.clocks: dict[Program, Array] | None = None  # while profiling: ticks by thread and position

    def prepare(self, graph: Graph, request: Request, windowed: frozenset[str] = frozenset()) -> Task:
        *_, (_, flat) = passes.stages(vectorise(graph, request), self.pass_names)
        program = lower(flat, self.layout, request, windowed)
        nodes = graph.needed_by(graph.layers[name] for name in request.layers)
        inputs = [node.op.name for node in nodes if isinstance(node.op, Input)]
        return Task(request, program, self.layout.packing(program.packs, self.pool.size), inputs)

    def pack(self, task: Task) -> None:
        if task.packed_version != self.parameters.version:
            self.pool.run(task.packing.jobs)
            task.packed_version = self.parameters.version

    def drive(self, lanes: Sequence[Lane[Outcome]]) -> list[Outcome]:
        """Run lane k on thread and shard k, one piece of work from each at a time."""
        outcomes: list[Any] = [None] * len(lanes)
        answers: dict[int, Any] = dict.fromkeys(range(len(lanes)))
        while True:
            work = {}
            for number, answer in answers.items():
                try:
                    lane = lanes[number]
                    work[number] = lane.throw(answer) if isinstance(answer, Exception) else lane.send(answer)
                except StopIteration as end:
                    outcomes[number] = end.value
            if not work:
                return outcomes
            answers = self._perform(work)

    def begin(self, work: Sequence[Work]) -> bool:
        """Plan held work on each thread, and say whether all of it can run. Nothing is computed yet."""
        fits = all(answer is True for answer in self._perform(dict(enumerate(work))).values())
        self._jobs.words[:, threads.STOP] = work[0].task.program.planned_until
        return fits

    def advance(self, work: Sequence[Work], position: int) -> None:
        """Run what `begin` has planned up to a position outside all loops."""
        words = self._jobs.words
        words[:, threads.START] = words[:, threads.STOP]
        words[:, threads.STOP] = position
        self.pool.run(self._jobs, len(work))

    def end(self, work: Sequence[Work]) -> None:
        self.advance(work, len(work[0].task.program.table))
        for shard, each in zip(self.shards, work, strict=False):
            self._ran(shard, each)

    def _perform(self, work: Mapping[int, Work]) -> dict[int, bool | Exception]:
        fitted: dict[int, bool | Exception] = {}
        while waiting := [number for number in work if number not in fitted]:
            self._jobs.words[:, threads.STOP] = 0
            for number in waiting:
                self._load(number, work[number])
            if _is_worth_splitting(work[waiting[0]]):
                for number in waiting:
                    self.shards[number].set(
                        work[number].task.program.crew, self._jobs.address + 8 * threads.LINE * number
                    )
                self._crew.run(len(waiting), max(waiting[-1] + 1, self._crew.size))
            else:
                self.pool.run(self._jobs, waiting[-1] + 1)
            for number in waiting:
                if (answer := self._settle(number, work[number])) is not None:
                    fitted[number] = answer
        return dict(sorted(fitted.items()))

    def _load(self, number: int, work: Work) -> None:
        shard, task, program, random = self.shards[number], work.task, work.task.program, work.randomness
        if not work.plan_only:
            self.pack(task)
        addresses = [address_of(feed.part_of(work.batch[name], part)) for name, part in program.fields]
        numbers = 0 if random.numbers is None else address_of(random.numbers)
        given = [numbers, random.seed, shard.has_gradients, random.first_step]
        job = shard.prepare(program, work.samples, given, addresses, work.limit)
        if work.plan_only or work.held:
            job[threads.STOP] = program.planned_until
        if not work.plan_only:
            for name, word in program.seeds.items():
                shard.set(word, address_of(work.seeds[name]))
        self._jobs.set(number, *job, 0, self._clock(program, number))

    def _clock(self, program: Program, thread: int) -> int:
        if self.clocks is None:
            return 0
        if program not in self.clocks:
            self.clocks[program] = np.zeros((self.pool.size, len(program.table)), np.int64)
        return address_of(self.clocks[program][thread])

    def _settle(self, number: int, work: Work) -> bool | Exception | None:
        """Whether the work fitted, a fault in its data, or None to run it again. Programs fail only as they plan."""
        shard, position = self.shards[number], int(self._jobs.words[number, threads.FAILED_AT])
        shard.was_placed = not position or shard.program.instructions[position].kernel is control.place_buffers
        if position:
            instruction = shard.program.instructions[position]
            if instruction.failure:
                return instruction.failure(shard, shard.number(fixed.FOUND))
            if shard.needed > work.limit:
                return False
            if work.plan_only and shard.was_placed:
                return True
            shard.grow(min(max(2 * shard.needed, FIRST_ARENA), work.limit))  # pages that stay untouched cost nothing
            return None
        if not (work.plan_only or work.held):
            self._ran(shard, work)
        return True

    def _ran(self, shard: Shard, work: Work) -> None:
        shard.peak = max(shard.peak, shard.needed)
        if work.task.request.learns:
            shard.has_gradients = True
            self.gradients.reached.update(shard.program.finals)
        if self.layout.guarded:
            shard.check_guards()


def _is_worth_splitting(work: Work) -> bool:
    weights = 0 if work.plan_only or work.held else work.task.program.largest_split
    return weights > 0 and weights * max((len(value.rows) for value in work.batch.values()), default=0) >= SMALLEST_RUN
