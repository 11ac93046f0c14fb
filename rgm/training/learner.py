"""The training step: backward and one update for a batch, with the counters that it advances."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from rgm.debug import divergence
from rgm.inference.runner import Runner
from rgm.inference.tally import Tally
from rgm.readers.source import Batch, Source
from rgm.spec.options import Conditions
from rgm.training import schedules
from rgm.training.catch_up import deferrable_tables
from rgm.training.optimiser import Optimiser
from rgm.training.run_state import RunState


class Learner:
    """A model with its optimiser and its place in a run. Each `step` changes the machine's parameters in place.

    Args:
        runner: The model's runner.
        conditions: The run's conditions.
        source: The training data, whose size a schedule may need.

    Attributes:
        state: The run's counters.
        logged: The totals of this pass, up to the last log line.
        recent: Those of the batches since then.
        last_batch: The batch that was trained on last.
    """

    def __init__(self, runner: Runner, conditions: Conditions, source: Source) -> None:
        job, machine = runner.job, runner.machine
        self.runner, self.conditions, self.source = runner, conditions, source
        self.optimiser = Optimiser(
            job.settings,
            machine.gradients,
            machine.executor.pool,
            portable=runner.ranks.size > 1,
            deferrable=deferrable_tables(job.graph),
        )
        self.num_passes = conditions.passes(job.settings)
        self.precision = conditions.precision or job.settings.precision
        self.state = RunState(pass_number=runner.options.start_pass, first_pass=runner.options.start_pass)
        self.logged = Tally(job, training=True)
        self.recent = Tally(job, training=True)
        self.last_batch: Batch | None = None

    @property
    def batches(self) -> int:
        """The batches so far in this pass."""
        return self.logged.batches + self.recent.batches

    @property
    def samples(self) -> int:
        """The samples so far in this pass."""
        return self.logged.samples + self.recent.samples

    @contextmanager
    def under_conditions(self) -> Iterator[None]:
        """Give the machine this run's precision and truncation of gradients, which may not be the model's own."""
        machine = self.runner.machine
        own = machine.truncate, machine.precision
        machine.truncate = self.conditions.truncate or self.runner.job.settings.truncate
        machine.precision = self.precision
        try:
            yield
        finally:
            machine.truncate, machine.precision = own

    def step(self, batch: Batch) -> None:
        """Backward, then update. Dropout depends on the batch's place in the run, and on no state."""
        runner, state = self.runner, self.state
        number, update = self.batches + 1, self.optimiser.counts.update + 1
        samples = state.samples + len(batch)
        rate = schedules.learning_rate(
            runner.job.settings, samples, len(batch), update, state.pass_number, self._run_samples
        )
        state.samples, self.last_batch = samples, batch
        seed = (runner.seed * 1_000_003 + state.pass_number) * 1_000_000_007 + number
        with self._updating():
            self.optimiser.catch_up(batch.fields)
        scored, result = runner.run(batch, scores=self.recent.scores, training_seed=seed)
        if not math.isfinite(result.cost + runner.machine.gradients.squared_norm + rate):
            raise divergence.explain(runner.machine, batch, seed, rate, f"pass {state.pass_number}, batch {number}")
        self.recent.add(len(batch), scored, result)
        with self._updating():
            self.optimiser.update(rate)

    @cached_property
    def _run_samples(self) -> int:
        """The samples in the whole run if a cosine spans it, or else 0. Counting them may mean reading a provider."""
        job = self.runner.job
        if job.settings.learning_rate_schedule != "cosine" or job.settings.learning_rate_decay_a:
            return 0
        count = self.source.sample_count or sum(map(len, self.source.batches(job.batching(self.runner.seed))))
        in_earlier_passes = self.state.samples - self.samples  # maybe of other data
        return in_earlier_passes + count * (self.num_passes - self.state.pass_number)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Count the time within as the optimiser's."""
        began = time.perf_counter()
        yield
        self.runner.update_seconds += time.perf_counter() - began
