"""The units of work that an executor runs."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from rgm.codegen.link import Program
from rgm.passes.vectorise import Request
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime.results import Result
from rgm.runtime.shard import Randomness, Shard
from rgm.runtime.threads import TaskList

ONLY_SAMPLE = np.zeros(1, np.int64)  # the samples of a batch of one
Outcome = TypeVar("Outcome")


@dataclass(eq=False)
class Executable:
    """A graph compiled for one request: its program, and the instructions that pack the weights which it reads."""

    request: Request
    program: Program
    packing: TaskList
    inputs: list[str]  # the fields that the request depends on
    packed_version: int = -1  # of the parameters, when they were last packed

    def result(self, shard: Shard, batch: Mapping[str, Ragged]) -> Result:
        """Copy out what a run of the program left in a shard."""
        outputs = self.program.results
        totals = {name: shard.total(*operands) for name, operands in outputs.totals.items()}
        values = {name: shard.read(output, batch) for name, output in outputs.values.items()}
        result = Result(sum(totals[name].sum for name in self.request.costs), totals, values)
        for name in self.request.gradients:
            result.gradients[name] = shard.read(outputs.gradients[name], batch) if name in outputs.gradients else None
        return result


@dataclass(slots=True)
class WorkItem:
    """One run of a program, on one thread, for some samples of a batch."""

    executable: Executable
    batch: Mapping[str, Ragged]
    samples: Array
    randomness: Randomness
    limit: int  # of the arena, in bytes
    cotangents: Mapping[str, Array] = field(default_factory=dict)  # the gradients of the request's `seeds`
    plan_only: bool = False  # only find how much memory it needs
    held: bool = False  # stop once it is planned, for `Executor.advance` to go on


# What one thread does with its share of a batch. It yields work items, and is sent whether each fitted its limit.
# A fault in the data is thrown into it.
WorkCoroutine = Generator[WorkItem, bool, Outcome]
