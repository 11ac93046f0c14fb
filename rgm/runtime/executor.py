"""The executor, which compiles graphs and runs their programs on a pool of threads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rgm import passes
from rgm.codegen import control
from rgm.codegen.link import Program
from rgm.codegen.lower import lower
from rgm.errors import SampleError
from rgm.graph.nodes import Graph
from rgm.kernels.jit import address_of, pointer_to
from rgm.passes.vectorise import Request, vectorise
from rgm.ragged.value import Array
from rgm.runtime.bindings import MachineBindings
from rgm.runtime.gradients import Gradients
from rgm.runtime.interpreter import FAILED_AT, START, STOP, ThreadJobs
from rgm.runtime.parameters import Parameters
from rgm.runtime.shard import Shard
from rgm.runtime.threads import ThreadPool
from rgm.runtime.work import Executable, Outcome, WorkCoroutine, WorkItem
from rgm.runtime.work_sharing import SMALLEST_RUN, WorkSharing

FIRST_ARENA = 1 << 20
ROW_WORK = 2**12  # the multiply-adds that take as long as a row does apart from its products


class Executor:
    """Owns what all of a machine's programs share: the threads, a shard for each, the gradients and packed weights."""

    def __init__(
        self, graph: Graph, parameters: Parameters, threads: int, pass_names: Sequence[str], guarded: bool
    ) -> None:
        self.parameters, self.pass_names, self.guarded = parameters, pass_names, guarded
        self.pool = ThreadPool(threads)
        self.gradients = Gradients(graph, parameters, self.pool.size)
        self.shards = [Shard(gradients=address, guarded=guarded) for address in self.gradients.addresses]
        self.clocks: dict[Program, Array] | None = None  # while profiling: ticks by thread and position
        self._row_work = ROW_WORK + sum(each.size for each in graph.parameters.values())  # tables make it too high
        self._jobs = ThreadJobs(self.pool.size)
        self.sharing = WorkSharing(self.pool)
        self._bindings = MachineBindings(parameters, self.gradients, self.sharing)

    def compile(self, graph: Graph, request: Request, windowed: frozenset[str] = frozenset()) -> Executable:
        """Vectorise a graph, run the passes and lower it. `windowed` names the fields that come a window at a time."""
        *_, (_, flat) = passes.stages(vectorise(graph, request), self.pass_names)
        program = lower(flat, self._bindings, request, windowed, reuse_buffers=not self.guarded)
        inputs = graph.inputs_needed_by(request.layers)
        return Executable(request, program, self._bindings.packing(program.packs, self.pool.size), inputs)

    def pack(self, executable: Executable) -> None:
        """Bring the packed weights that a program reads up to date."""
        if executable.packed_version != self.parameters.version:
            self.pool.run(executable.packing.jobs, work=self.gradients.sweep_work)
            executable.packed_version = self.parameters.version

    def drive(self, coroutines: Sequence[WorkCoroutine[Outcome]]) -> list[Outcome]:
        """Run coroutine k on thread and shard k, a work item from each at a time, and give what they return."""
        outcomes: list[Any] = [None] * len(coroutines)
        answers: dict[int, Any] = dict.fromkeys(range(len(coroutines)))
        while True:
            work = {}
            for thread, answer in answers.items():
                coroutine = coroutines[thread]
                try:
                    work[thread] = coroutine.throw(answer) if isinstance(answer, Exception) else coroutine.send(answer)
                except StopIteration as end:
                    outcomes[thread] = end.value
            if not work:
                return outcomes
            answers = self._perform(work)

    def begin(self, work: Sequence[WorkItem]) -> bool:
        """Plan a held item on each thread, and say whether all of them can run. Nothing is computed yet."""
        fits = all(answer is True for answer in self._perform(dict(enumerate(work))).values())
        self._jobs.words[:, STOP] = work[0].executable.program.planned_until
        return fits

    def advance(self, work: Sequence[WorkItem], position: int) -> None:
        """Run what `begin` has planned up to a position outside all loops."""
        words = self._jobs.words
        words[:, START] = words[:, STOP]
        words[:, STOP] = position
        self.pool.run(self._jobs, len(work))

    def end(self, work: Sequence[WorkItem]) -> None:
        """Run the rest of what `begin` has planned."""
        self.advance(work, len(work[0].executable.program.table))
        for shard, item in zip(self.shards, work, strict=False):
            self._record(shard, item)

    def _perform(self, work: Mapping[int, WorkItem]) -> dict[int, bool | SampleError]:
        """Run an item on each of some threads. For each, say whether it fitted, or give the fault in its data."""
        answers: dict[int, bool | SampleError] = {}
        while waiting := [thread for thread in work if thread not in answers]:
            self._jobs.words[:, STOP] = 0
            rows = _rows_to_compute(work[waiting[0]])
            share = _is_worth_splitting(work[waiting[0]], rows)
            for thread in waiting:
                self._load(thread, work[thread], share)
            if share:
                self.sharing.run(self._jobs, waiting[-1] + 1, len(waiting))
            else:
                self.pool.run(self._jobs, waiting[-1] + 1, rows * self._row_work)
            for thread in waiting:
                if (answer := self._answer(thread, work[thread])) is not None:
                    answers[thread] = answer
        return dict(sorted(answers.items()))

    def _load(self, thread: int, item: WorkItem, share: bool) -> None:
        shard, program = self.shards[thread], item.executable.program
        shard.load(program, item.samples, item.limit, item.randomness)
        for name in program.plan.fields:
            shard.bind(name, item.batch[name])
        if share:
            shard.set(program.own_job, address_of(self._jobs.words[thread]))
        if not item.plan_only:
            self.pack(item.executable)
        if not item.plan_only and not item.held:  # a held run is given its cotangents when it goes on
            for name, register in program.cotangents.items():
                shard.set(register, pointer_to(item.cotangents[name], "Floats"))
        stop = program.planned_until if item.plan_only or item.held else len(program.table)
        self._jobs.set(thread, program.table, shard.registers, stop=stop, clock=self._clock(program, thread))

    def _clock(self, program: Program, thread: int) -> int:
        if self.clocks is None:
            return 0
        if program not in self.clocks:
            self.clocks[program] = np.zeros((self.pool.size, len(program.table)), np.int64)
        return address_of(self.clocks[program][thread])

    def _answer(self, thread: int, item: WorkItem) -> bool | SampleError | None:
        """Whether the item fitted, a fault in its data, or None to run it again. Programs fail only as they plan."""
        shard, position = self.shards[thread], int(self._jobs.words[thread, FAILED_AT])
        shard.was_placed = not position or shard.program.instructions[position].kernel is control.place_buffers
        if item.plan_only and shard.was_placed:
            return shard.needed <= item.limit
        if position:
            try:
                return None if shard.recover(position, FIRST_ARENA) else False
            except SampleError as fault:
                return fault
        if not item.held:
            self._record(shard, item)
        return True

    def _record(self, shard: Shard, item: WorkItem) -> None:
        """Note the memory that a finished run took, and the gradients that it left."""
        shard.peak = max(shard.peak, shard.needed)
        if item.executable.request.learns:
            shard.has_gradients = True
            self.gradients.reached.update(shard.program.finals)
        if self.guarded:
            shard.check_guards()


def _rows_to_compute(item: WorkItem) -> int:
    """The rows of the longest field of the item's whole batch."""
    return max((len(value.rows) for value in item.batch.values()), default=0)


def _is_worth_splitting(item: WorkItem, rows: int) -> bool:
    return not (item.plan_only or item.held) and item.executable.program.largest_split * rows >= SMALLEST_RUN
