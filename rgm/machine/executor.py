"""Running programs: the threads, their shards, and the weights packed for them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rgm import passes
from rgm.graph.nodes import Graph
from rgm.kernels.jit import address_of
from rgm.machine import feed, team
from rgm.machine import instructions as fixed
from rgm.machine.gradients import Gradients
from rgm.machine.layout import Layout
from rgm.machine.link import Program
from rgm.machine.lower import lower
from rgm.machine.parameters import Parameters
from rgm.machine.results import Result, Total
from rgm.machine.shard import Shard
from rgm.machine.team import Jobs, Script, Team
from rgm.passes.unroll import Request, unroll
from rgm.ragged import Ragged
from rgm.ragged.value import Array

UNLIMITED = sys.maxsize


@dataclass(eq=False)
class Task:
    """A graph made ready for one request."""

    request: Request
    program: Program
    packing: Script
    packed_version: int = -1
    clocks: Array | None = None  # while profiling: ticks by thread and position

    @cached_property
    def field_registers(self) -> Array:
        return np.array([word.register for word in self.program.fields.values()], np.int64)


@dataclass
class Randomness:
    """What random masks depend on, beside position."""

    seed: int = 0
    numbers: Array | None = None  # of the samples, where those are not their places in the batch
    first_step: int = 0


class Executor:
    def __init__(
        self, graph: Graph, parameters: Parameters, threads: int, pass_names: Sequence[str], guarded: bool
    ) -> None:
        self.parameters, self.pass_names = parameters, pass_names
        self.team = Team(threads)
        self.gradients = Gradients(graph, parameters, threads)
        self.layout = Layout(parameters, self.gradients, guarded)
        self.shards = [Shard(address, guarded) for address in self.gradients.addresses]
        self.profiling = False
        self._jobs = Jobs(threads)

    def prepare(self, graph: Graph, request: Request, windowed: frozenset[str] = frozenset()) -> Task:
        *_, (_, flat) = passes.stages(unroll(graph, request), self.pass_names)
        program = lower(flat, self.layout, backward=request.backward, windowed=windowed)
        return Task(request, program, self.layout.packing(program.packs, self.team.size))

    def pack(self, task: Task) -> None:
        if task.packed_version != self.parameters.version:
            self.team.run(task.packing.jobs)
            task.packed_version = self.parameters.version

    def run(
        self,
        task: Task,
        batch: Mapping[str, Ragged],
        parts: Sequence[Array],
        randomness: Randomness,
        keep_gradients: bool,
    ) -> Result:
        """Run each part of the samples on a thread. The result holds them in rising order."""
        self.pack(task)
        program, jobs, shards = task.program, self._jobs.words, self.shards[: len(parts)]
        fields = task.field_registers, [address_of(feed.part_of(batch[name], part)) for name, part in program.fields]
        numbers = 0 if randomness.numbers is None else address_of(randomness.numbers)
        if self.profiling and task.clocks is None:
            task.clocks = np.zeros((self.team.size, len(program.table)), np.int64)
        waiting = list(range(len(parts)))
        while waiting:
            for number in waiting:
                given = [numbers, randomness.seed, keep_gradients and number == 0, randomness.first_step]
                clock = address_of(task.clocks[number]) if self.profiling and task.clocks is not None else 0
                jobs[number, : team.CLOCK + 1] = [
                    *shards[number].prepare(program, parts[number], given, fields, UNLIMITED),
                    0,
                    clock,
                ]
            self.team.run(self._jobs, len(parts))
            waiting = [number for number in waiting if jobs[number, team.FAILED_AT]]
            for number in waiting:
                self._recover(shards[number], int(jobs[number, team.FAILED_AT]))
            if waiting:
                jobs[:, team.STOP] = 0  # the others have finished
        if self.layout.guarded:
            for shard in shards:
                shard.check_guards()
        if task.request.backward:
            self.gradients.merge(self.team, len(parts))
            self.gradients.reached = set(program.finals).union(self.gradients.reached if keep_gradients else ())
        return _collect(task, batch, shards)

    def _recover(self, shard: Shard, position: int) -> None:
        """Both kinds of failure happen in the plan, before anything is computed."""
        if explain := shard.program.instructions[position].failure:
            raise explain(shard, shard.number(fixed.FOUND))
        shard.grow(2 * shard.needed)  # pages that stay untouched cost nothing


def _collect(task: Task, batch: Mapping[str, Ragged], shards: Sequence[Shard]) -> Result:
    promised, result = task.program.results, Result()
    for name, words in promised.totals.items():
        totals = [shard.total(*words) for shard in shards]
        result.totals[name] = Total(sum(total.sum for total in totals), sum(total.rows for total in totals))
    result.cost = sum(result.totals[name].sum for name in task.request.costs)
    result.gradients = dict.fromkeys(task.request.gradients)
    for kept, values in ((promised.values, result.values), (promised.gradients, result.gradients)):
        for name, each in kept.items():
            values[name] = in_sample_order(
                [shard.read(each, batch) for shard in shards], [shard.samples for shard in shards]
            )
    return result


def in_sample_order(values: Sequence[Ragged], parts: Sequence[Array]) -> Ragged:
    return values[0] if len(values) == 1 else Ragged.concatenate(values).take(np.argsort(np.concatenate(parts)))
