"""Low-latency prediction of one short sample, whose kernels take only microseconds."""

import math
from collections.abc import Mapping

from rgm.ragged import InputType, Ragged
from rgm.runtime import feed
from rgm.runtime.executor import Executor
from rgm.runtime.feed import Batch
from rgm.runtime.interpreter import FAILED_AT, ThreadJobs
from rgm.runtime.results import Result
from rgm.runtime.shard import Randomness, Shard
from rgm.runtime.work import ONLY_SAMPLE, Executable

ARENA = 1 << 22
SMALLEST_ASSISTED = 2**19  # multiply-adds in a product, from which a second thread saves more than waking it costs


class SingleSamplePath:
    """Fast path for a batch of one. The registers are loaded once, and restored from a snapshot at each call.

    It has a shard and a job of its own, so a `Tape` that waits for its backward pass is left as it was.
    """

    def __init__(self, executor: Executor, executable: Executable, types: Mapping[str, InputType], budget: int) -> None:
        self._executor, self._executable = executor, executable
        self._types = {name: types[name] for name in executable.inputs}
        program = executable.program
        self._outputs = program.results.values
        self.shard, self._jobs = Shard(), ThreadJobs(1)
        self.shard.grow(min(ARENA, budget))
        self.shard.load(program, ONLY_SAMPLE, budget, Randomness())
        self._jobs.set(0, program.table, self.shard.registers)
        self._registers = self.shard.registers.data.cast("B")
        self._snapshot = self._registers.tobytes()
        # A longer sample gains from having its products split between threads.
        self._assisted_rows = SMALLEST_ASSISTED / program.largest_split if program.largest_split else math.inf

    def run(self, batch: Batch) -> Result | None:
        """Predict, or return None to fall back: for several samples, or one that fails a check or needs more memory."""
        fields: dict[str, Ragged] = {}
        shard, is_long = self.shard, False
        self._registers[:] = self._snapshot
        for name, wanted in self._types.items():
            given = batch.get(name, ())
            if len(given) != 1:
                return None
            rows = shard.bind_ids(name, given, wanted.depth) if wanted.kind == "ids" else None
            if rows is None:
                fields |= feed.checked(batch, self._types, [name])
                shard.bind(name, fields[name])
                rows = len(fields[name].rows)
            is_long |= rows >= self._assisted_rows
        self._executor.pack(self._executable)
        if is_long:
            shard.set(shard.program.own_job, self._jobs.address)
            self._executor.sharing.run(self._jobs, 1, busy=1)
        else:
            self._executor.pool.run(self._jobs, 1)
        if self._jobs.numbers[FAILED_AT]:
            return None
        return Result(values={name: shard.read(output, fields) for name, output in self._outputs.items()})
