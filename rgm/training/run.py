"""The passes of one training run, with their logs, tests and checkpoints."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from rgm import checkpoint, schema
from rgm.checkpoint import MODEL, STATE, STATE_TENSORS, WEIGHTS, files, tensors
from rgm.checkpoint.run_folder import RunFolder, Saved
from rgm.debug import divergence
from rgm.errors import DataError
from rgm.metrics.reports import Report
from rgm.metrics.tally import Tally
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Source
from rgm.training import schedules
from rgm.training.interrupts import Interrupted, Interrupts, StopRequested
from rgm.training.progress import Conditions, Progress, check_monitor
from rgm.training.runner import Runner

log = logging.getLogger("rgm")


class Run:
    """Among several ranks, only the first has a `folder`."""

    def __init__(self, runner: Runner, source: Source, folder: RunFolder | None) -> None:
        self.runner, self.source, self.folder = runner, source, folder
        self.job, self.options, self.reporter = runner.job, runner.options, runner.reporter
        self.optimiser, self.ranks = runner.optimiser, runner.ranks
        self.num_passes = self.options.passes(self.job.settings)
        self.progress = Progress(self.options.start_pass, self.options.start_pass)
        self.logged, self.recent = (Tally(self.job, training=True) for _ in range(2))  # together, this pass so far
        self.reports: list[Report] = []
        self.interrupts = Interrupts(self.ranks)
        self._best: Array | None = None
        self._last_saved: tuple[Path | None, int] = None, 0  # and the updates in it
        self._same_order = True
        check_monitor(self.job, list(Tally(self.job, training=False).scores.report()))

    def train(self) -> list[Report]:
        """Leaves the final weights in the parameters: averaged, and those of the best pass if there is dev data."""
        with self.interrupts, self.runner.profiled():
            try:
                while not self._is_over(self.progress.pass_number):
                    self.interrupts.check()
                    self._train_pass()
                    self._finish_pass()
            except StopRequested:
                if self._last_saved[1] != self.optimiser.counts.update:
                    self._save(self._batches)
                self.ranks.meet()
                raise Interrupted(self.interrupts.received, self._last_saved[0]) from None
        if self.progress.pass_number < self.num_passes:
            best, monitor = self.progress.best_pass, self.job.settings.monitor
            log.info(f"Stopped early: the {monitor} on the dev data has not improved since pass {best}.")
        self.runner.put(self.optimiser.averaged() if self._best is None else self._best)
        return self.reports

    def _is_over(self, next_pass: int) -> bool:
        return next_pass >= self.num_passes or self.progress.is_stalled(self.job.settings.early_stopping)

    @property
    def _batches(self) -> int:
        return self.logged.batches + self.recent.batches

    @cached_property
    def _run_samples(self) -> int:
        """Only a cosine over the whole run needs this, and a provider tells its length only by being read."""
        settings = self.job.settings
        if settings.learning_rate_schedule != "cosine" or settings.learning_rate_decay_a:
            return 0
        count = self.source.sample_count or sum(map(len, self.source.batches(self.runner.batching)))
        return count * (self.num_passes - self.progress.first_pass)

    def step(self, batch: Batch) -> None:
        progress, update = self.progress, self.optimiser.counts.update + 1
        progress.samples += len(batch)
        rate = schedules.learning_rate(
            self.job.settings, progress.samples, update, progress.pass_number, self._run_samples
        )
        self.runner.step(batch, self.recent, rate, progress.pass_number, self._batches + 1)

    def _train_pass(self) -> None:
        logged, recent, clock = self.logged, self.recent, time.perf_counter()
        self.reporter.started("train", self.progress.pass_number, self.source.sample_count)
        for batch in self._remaining_batches():
            self.step(batch)
            samples = logged.samples + recent.samples
            self.reporter.advanced("train", samples, (logged.cost + recent.cost) / samples)
            recent.seconds += time.perf_counter() - clock
            self._after_batch(self._batches)
            clock = time.perf_counter()
        if not self._batches:
            raise DataError("the training data has no samples")

    def _remaining_batches(self) -> Iterator[Batch]:
        batches, done = self.runner.batches(self.source, "train", self.progress.pass_number), self._batches
        skipped = 0
        for batch in itertools.islice(batches, done):
            skipped += len(batch)
            self.interrupts.check()
        if self._same_order and skipped != (expected := self.logged.samples + self.recent.samples):
            raise DataError(
                f"cannot resume, as the data has changed: {done} batches held {expected} samples, and now {skipped}"
            )
        return batches

    def _after_batch(self, batches: int) -> None:
        options, pass_number = self.options, self.progress.pass_number
        if _is_due(batches, options.log_period):
            self.recent.pool(self.ranks)
            recent = self.recent.report("train", pass_number)
            self.logged.take(self.recent)
            self.reporter.logged(self.logged.report("train", pass_number), recent)
        if _is_due(batches, options.show_parameter_stats_period):
            self.reporter.measured(self.runner.statistics())
        if _is_due(batches, options.saving_period_by_batches):
            self._save(batches)
        self.interrupts.check()
        if _is_due(batches, options.test_period):
            self._test()

    def _test(self) -> list[Report]:
        sources = {
            data: source for data, source in (("dev", self.job.dev), ("test", self.job.test)) if source is not None
        }
        with self.runner.averaged():
            return [
                self.runner.evaluate(source, data, self.progress.pass_number, watch=self.interrupts.check)
                for data, source in sources.items()
            ]

    def _finish_pass(self) -> None:
        """A stop during the tests saves the pass as unfinished, so that they are run again."""
        progress = self.progress
        self.optimiser.finish_pass()
        self.recent.pool(self.ranks)
        self.logged.take(self.recent)
        trained = self.runner.finish(self.logged.report("train", progress.pass_number))
        reports = [trained, *self._test()]
        self.reports += reports
        if is_best := self.job.dev is not None and progress.judge(self.job, reports[1]):
            self._best = self.optimiser.averaged()
        if self.folder:
            self.folder.add_metrics(reports, self.optimiser.counts.rate)
        self.logged.clear()
        progress.pass_number += 1
        if is_best or trained.pass_number % self.options.saving_period == 0 or self._is_over(progress.pass_number):
            self._save(None)

    # Checkpoints

    @cached_property
    def _description(self) -> bytes:
        return files.to_json(checkpoint.describe(self.job))

    def _save(self, batches: int | None) -> None:
        """After some batches of this pass, or else after the pass that has just ended."""
        runner, progress = self.runner, self.progress
        pass_number = progress.pass_number - (not batches)
        if broken := divergence.overflowed(runner.parameters):
            raise divergence.Diverged(
                f"pass {pass_number}: parameter '{broken}' has overflowed. Try a lower learning_rate."
            )
        self.recent.pool(self.ranks)
        if self.folder is None:
            self._last_saved = None, self.optimiser.counts.update
            return
        path = self.folder.path / checkpoint.folder_name(pass_number, batches or None)
        with runner.averaged():
            weights = tensors.encode(tensors.of(runner.parameters))
        files.write_folder(path, {MODEL: self._description, WEIGHTS: weights, **self._state()})
        self._last_saved = path, self.optimiser.counts.update
        if not batches and progress.best_pass == pass_number:
            self.folder.mark_best(pass_number)
        if self.options.keep_last:
            self.folder.prune(self.options.keep_last, progress.best_pass)
        self.reporter.saved(path)

    def _state(self) -> dict[str, bytes]:
        runner, machine, (counts, arrays) = self.runner, self.runner.machine, self.optimiser.state()
        if self.optimiser.averages:
            arrays |= {f"raw/{name}": values for name, values in tensors.of_floats(runner.parameters).items()}
        conditions = Conditions(
            runner.seed, machine.threads, machine.memory_budget, machine.truncate, self.options.num_passes
        )
        state = {
            "conditions": schema.write(Conditions, conditions),
            "progress": schema.write(Progress, self.progress),
            "ranks": self.ranks.size,
            "optimiser": counts,
            "logged": self.logged.state(),
            "recent": self.recent.state(),
        }
        return {STATE: files.to_json(state), STATE_TENSORS: tensors.encode(arrays)}

    def restore(self, saved: Saved) -> None:
        parameters, state = self.runner.parameters, saved.state
        with checkpoint.damage_in(saved.folder / STATE):
            averaged = tensors.of_floats(parameters) if self.optimiser.averages else ()
            raw = {name: saved.arrays[f"raw/{name}"] for name in averaged}
            tensors.restore(parameters, saved.weights | raw, saved.folder)
            self.progress = schema.read(Progress, state["progress"], "progress")
            self.optimiser.restore(state["optimiser"], saved.arrays)
            self.logged.restore(state["logged"])
            self.recent.restore(state["recent"])
            self._same_order = state["conditions"]["seed"] == self.runner.seed
        if not self.ranks.is_first:
            self.logged.scores.clear()
            self.recent.scores.clear()
        self._last_saved = saved.folder, self.optimiser.counts.update

    def recall_best(self, earlier: Progress) -> None:
        """Go on from an earlier run's best pass, and copy it again in case a kill came before that was done."""
        best = None
        if self.folder and earlier.best_pass is not None:
            try:
                self.folder.mark_best(earlier.best_pass)
            except files.Damaged as damage:
                log.warning(f"The best pass cannot be copied again: {damage}")
            if (self.folder.path / checkpoint.BEST).exists():
                best = checkpoint.load_parameters(self.folder.path / checkpoint.BEST, self.job.graph).flat
        recalled = self.ranks.broadcast((earlier.best_pass, earlier.best_loss, best))
        self.progress.best_pass, self.progress.best_loss, self._best = recalled


def _is_due(batches: int, period: int) -> bool:
    return period > 0 and batches % period == 0
