"""The training loop: the passes of one run, with their logs, tests and checkpoints."""

import copy
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rgm import checkpoint, schema
from rgm.checkpoint import files, folders, tensors
from rgm.checkpoint.folders import MODEL, STATE, STATE_TENSORS, WEIGHTS
from rgm.checkpoint.run_folder import RunFolder, SavedRun
from rgm.debug import divergence
from rgm.debug.statistics import parameter_statistics
from rgm.errors import ConfigError, DataError
from rgm.inference.evaluation import evaluate, finish_pass, scorecards
from rgm.inference.runner import Runner
from rgm.inference.tally import Tally
from rgm.metrics.history import History
from rgm.metrics.reporters import Reporter
from rgm.metrics.reports import Report
from rgm.ragged.value import Array
from rgm.readers.fingerprint import checksums
from rgm.readers.source import Batch, Source
from rgm.spec.job import Job
from rgm.spec.options import Conditions
from rgm.training import schedules
from rgm.training.catch_up import deferrable_tables
from rgm.training.data_changes import DataWatch, check_last_batch, lost_place
from rgm.training.early_stopping import Monitor, RunState
from rgm.training.interrupts import Interrupted, Interrupts, StopRequested
from rgm.training.optimiser import Optimiser
from rgm.training.resuming import state_before

WARM_UP_UPDATES = 10
SAME_SCORE = 1e-4  # a score may move by this share with the threads or the processor

Callback = Callable[[History], object]  # called after each pass; a true result stops the run

log = logging.getLogger("rgm")


def training_source(job: Job) -> Source:
    """A job's training data, once it is known that the job can be trained."""
    if job.train is None:
        raise DataError("there is no training data. Give it to `fit`, or name it in the config or with --train_data.")
    if not job.graph.costs:
        raise ConfigError("the model has no cost to train on. To generate with it, use --job=test.")
    return job.train


def endless_batches(runner: Runner) -> Iterator[Batch]:
    """The batches of the training data, pass after pass."""
    source = training_source(runner.job)
    for pass_number in itertools.count():
        batch = None
        for batch in runner.batches(source, "train", pass_number):
            yield batch
        if batch is None:
            raise DataError("the training data has no samples")


class TrainingLoop:
    """One training run. It changes the machine's parameters in place. Only the first rank has a `folder`."""

    def __init__(
        self, runner: Runner, conditions: Conditions, folder: RunFolder | None = None, callback: Callback | None = None
    ) -> None:
        self.runner, self.conditions, self.folder, self.callback = runner, conditions, folder, callback
        self.job, self.options, self.reporter, self.ranks = runner.job, runner.options, runner.reporter, runner.ranks
        self.machine, self.source = runner.machine, training_source(self.job)
        gradients, pool = self.machine.gradients, self.machine.executor.pool
        self.optimiser = Optimiser(
            self.job.settings, gradients, pool, self.ranks.size > 1, deferrable_tables(self.job.graph)
        )
        self.monitor = Monitor(self.job)
        self.num_passes = conditions.passes(self.job.settings)
        self.precision = conditions.precision or self.job.settings.precision
        self.state = RunState(self.options.start_pass, self.options.start_pass)
        self.logged = Tally(self.job, training=True)  # this pass, up to the last log line
        self.recent = Tally(self.job, training=True)  # the batches since then
        self.reports = History()
        self.interrupts = Interrupts(self.ranks)
        self._best: Array | None = None
        self._last_saved: tuple[Path | None, int] = None, 0  # and the updates in it
        self._same_order = True
        self._was_stopped = False  # by the callback
        self._last_batch: Batch | None = None
        self._data = DataWatch(self.job)

    def train(self, saved: SavedRun | None = None) -> History:
        """Run the passes, from the start or from a `saved` checkpoint, and return their reports.

        It leaves the final weights in the parameters: averaged, and those of the best pass if there is dev data.
        """
        if self.options.save_dir:
            tensors.require_storable(tensors.of(self.machine.parameters))
        earlier = self._resume(saved) if saved else self._start()
        self._restore_best(earlier)
        if self.options.save_dir and self.state.pass_number < self.num_passes:
            self._data.check_start(earlier)
            self._check_best_score(earlier)
            self.state.fingerprints = self._data.fingerprints
        self.machine.peak_memory = 0
        with self.interrupts, self._conditioned(), self.runner.profiled():
            try:
                while not self._is_over(self.state.pass_number):
                    self.interrupts.check()
                    with self.recent.scores.whole_pass():
                        self._train_pass()
                    self._finish_pass()
            except StopRequested:
                if self._last_saved[1] != self.optimiser.counts.update:
                    self._save(self._batches)
                self.ranks.barrier()
                raise Interrupted(self.interrupts.received, self._last_saved[0]) from None
            finally:
                self.optimiser.catch_up()
        if self.state.pass_number < self.num_passes and not self._was_stopped:
            best, monitor = self.state.best_pass, self.monitor.name
            log.info(f"Stopped early: the {monitor} on the dev data has not improved since pass {best}.")
        self.optimiser.set_weights(self.optimiser.averaged() if self._best is None else self._best)
        self._conclude()
        return self.reports

    def time(self, updates: int) -> Report:
        """Warm up, and then time so many updates. Reading the data counts."""
        batches = endless_batches(self.runner)
        with self._conditioned():
            with self.recent.scores.whole_pass():
                for batch in itertools.islice(batches, WARM_UP_UPDATES):
                    self._step(batch)
            self.recent.clear()
            with self.runner.profiled():
                began = time.perf_counter()
                for batch in itertools.islice(batches, updates):
                    self._step(batch)
                self.optimiser.catch_up()
            self.recent.seconds = time.perf_counter() - began
        self.recent.gather_scores(self.ranks)
        return self.recent.report("train", 0)

    def _conclude(self) -> None:
        """Report how the final weights compare with the baselines on the dev data."""
        job, best = self.job, self.state.best_pass
        if self.runner.is_reporting and job.dev and self._best is not None and scorecards(job, job.dev).cards:
            quiet, ranking = self._quiet_runner(), [each for each in job.evaluators if each.kind == "recall_at_k"]
            quiet.job = replace(job, evaluators=tuple(ranking))  # others would only print or generate again
            self.reporter.concluded(evaluate(quiet, job.dev, "dev", best or 0, detailed=True))

    def _quiet_runner(self) -> Runner:
        quiet = copy.copy(self.runner)
        quiet.reporter = Reporter()
        return quiet

    @contextmanager
    def _conditioned(self) -> Iterator[None]:
        """Give the machine this run's precision and truncation of gradients, which may not be the model's own."""
        machine = self.machine
        own = machine.truncate, machine.precision
        machine.truncate, machine.precision = self.conditions.truncate or self.job.settings.truncate, self.precision
        try:
            yield
        finally:
            machine.truncate, machine.precision = own

    def _is_over(self, next_pass: int) -> bool:
        is_stalled = self.state.is_stalled(self.job.settings.early_stopping)
        return next_pass >= self.num_passes or is_stalled or self._was_stopped

    @property
    def _batches(self) -> int:
        return self.logged.batches + self.recent.batches

    @cached_property
    def _run_samples(self) -> int:
        """The samples in the whole run if a cosine spans it, or else 0. Counting them may mean reading a provider."""
        settings = self.job.settings
        if settings.learning_rate_schedule != "cosine" or settings.learning_rate_decay_a:
            return 0
        count = self.source.sample_count or sum(map(len, self.source.batches(self.job.batching(self.runner.seed))))
        in_earlier_passes = self.state.samples - self.logged.samples - self.recent.samples  # maybe of other data
        return in_earlier_passes + count * (self.num_passes - self.state.pass_number)

    def _step(self, batch: Batch) -> None:
        """Backward, then update. Dropout depends on the batch's place in the run, and on no state."""
        state, number, update = self.state, self._batches + 1, self.optimiser.counts.update + 1
        samples = state.samples + len(batch)
        rate = schedules.learning_rate(
            self.job.settings, samples, len(batch), update, state.pass_number, self._run_samples
        )
        state.samples, self._last_batch = samples, batch
        seed = (self.runner.seed * 1_000_003 + state.pass_number) * 1_000_000_007 + number
        with self._updating():
            self.optimiser.catch_up(batch.fields)
        scored, result = self.runner.run(batch, scores=self.recent.scores, training_seed=seed)
        if not math.isfinite(result.cost + self.machine.gradients.squared_norm + rate):
            raise divergence.explain(self.machine, batch, seed, rate, f"pass {state.pass_number}, batch {number}")
        self.recent.add(len(batch), scored, result)
        with self._updating():
            self.optimiser.update(rate)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Count the time within as the optimiser's."""
        began = time.perf_counter()
        yield
        self.runner.update_seconds += time.perf_counter() - began

    def _train_pass(self) -> None:
        logged, recent, clock = self.logged, self.recent, time.perf_counter()
        self.reporter.started("train", self.state.pass_number, self.source.sample_count)
        for batch in self._remaining_batches():
            self._step(batch)
            samples = logged.samples + recent.samples
            self.reporter.advanced("train", samples, (logged.cost + recent.cost) / samples)
            recent.seconds += time.perf_counter() - clock
            self._after_batch(self._batches)
            clock = time.perf_counter()
        if not self._batches:
            raise DataError("the training data has no samples")

    def _remaining_batches(self) -> Iterator[Batch]:
        """This pass's batches, without those that were done before the run was resumed."""
        batches, done = self.runner.batches(self.source, "train", self.state.pass_number), self._batches
        skipped = 0
        for self._last_batch in itertools.islice(batches, done):
            skipped += len(self._last_batch)
            self.interrupts.check()
        if self._same_order and done and (resumed := self._last_saved[0]):
            if skipped != (expected := self.logged.samples + self.recent.samples) or self._last_batch is None:
                evidence = f"{done} batches held {expected} samples, and now {skipped}"
                raise lost_place(resumed, self.state.pass_number, evidence)
            check_last_batch(self.state, self._last_batch, done)
        return batches

    def _after_batch(self, batches: int) -> None:
        options, pass_number = self.options, self.state.pass_number
        if _is_due(batches, options.log_period):
            self.recent.gather_scores(self.ranks)
            recent = self.recent.report("train", pass_number)
            self.logged.absorb(self.recent)
            self.reporter.logged(self.logged.report("train", pass_number), recent)
        if _is_due(batches, options.show_parameter_stats_period):
            self.optimiser.catch_up()
            self.reporter.measured(parameter_statistics(self.machine))
        if _is_due(batches, options.saving_period_by_batches):
            self._save(batches)
        self.interrupts.check()
        if _is_due(batches, options.test_period):
            self._test()

    def _test(self) -> list[Report]:
        sources = {"dev": self.job.dev, "test": self.job.test}
        with self.optimiser.using_average():
            return [
                evaluate(self.runner, source, data, self.state.pass_number, after_batch=self.interrupts.check)
                for data, source in sources.items()
                if source is not None
            ]

    def _finish_pass(self) -> None:
        """Test, record and save a pass. A stop during the tests saves it as unfinished, so that they are run again."""
        state = self.state
        self.optimiser.finish_pass()
        self.recent.gather_scores(self.ranks)
        self.logged.absorb(self.recent)
        trained = finish_pass(self.runner, self.logged.report("train", state.pass_number))
        reports = [trained, *self._test()]
        self._data.check_pass(trained.samples)
        state.pass_samples = trained.samples
        self.reports += reports
        if is_best := self.job.dev is not None and state.record(self.monitor.loss(reports[1])):
            self._best = self.optimiser.averaged()
        if self.folder:
            self.folder.add_metrics(reports, self.optimiser.counts.rate)
        self.logged.clear()
        state.pass_number += 1
        is_saved = is_best or trained.pass_number % self.options.saving_period == 0 or self._is_over(state.pass_number)
        if is_saved:  # before the callback, which may fail
            self._save(0)
        self._was_stopped = bool(self.callback and self.callback(History(self.reports)))
        if self._was_stopped and not is_saved:
            self._save(0)

    # Checkpoints

    @cached_property
    def _description(self) -> bytes:
        return files.to_json(checkpoint.describe(self.job))

    def _save(self, batches: int) -> None:
        """Write a checkpoint after some batches of this pass, or with 0 after the pass that has just ended."""
        parameters, state = self.machine.parameters, self.state
        pass_number = state.pass_number if batches else state.pass_number - 1
        self.optimiser.catch_up()
        if broken := divergence.overflowed(parameters):
            raise divergence.Diverged(
                f"pass {pass_number}: parameter '{broken}' has overflowed. Try a lower learning_rate."
            )
        self.recent.gather_scores(self.ranks)
        if self.folder is None:
            self._last_saved = None, self.optimiser.counts.update
            return
        state.last_batch = checksums([self._last_batch] if batches and self._last_batch else [])
        with self.optimiser.using_average():
            weights = tensors.encode(tensors.of(parameters))
        contents = {MODEL: self._description, WEIGHTS: weights, **self._resume_files()}
        path = self.folder.add_checkpoint(folders.folder_name(pass_number, batches), contents, state.best_pass)
        self._last_saved = path, self.optimiser.counts.update
        if self.options.keep_last:
            self.folder.prune(self.options.keep_last, state.best_pass)
        self.reporter.saved(path)

    def _resume_files(self) -> dict[str, bytes]:
        """The contents of state.json and state.safetensors, by name."""
        machine, (counts, arrays) = self.machine, self.optimiser.state()
        if self.optimiser.averages:
            arrays |= {f"raw/{name}": values for name, values in tensors.of_floats(machine.parameters).items()}
        of_machine = machine.threads, machine.memory_budget, machine.truncate
        conditions = Conditions(self.runner.seed, *of_machine, self.conditions.num_passes, self.precision)
        state = {
            "conditions": schema.write(Conditions, conditions),
            "progress": schema.write(RunState, self.state),
            "ranks": self.ranks.size,
            "optimiser": counts,
            "logged": self.logged.state(),
            "recent": self.recent.state(),
        }
        return {STATE: files.to_json(state), STATE_TENSORS: tensors.encode(arrays)}

    def _start(self) -> RunState:
        """Begin in the folder, and return the state of any earlier run at `start_pass`."""
        earlier, start_pass = RunState(), self.options.start_pass
        if self.folder:
            earlier = state_before(self.folder, start_pass)
            if not self.options.overwrite:
                self.folder.set_aside(self.folder.earlier(start_pass))
            self.folder.start_at(start_pass)
        return self.ranks.broadcast(earlier)

    def _resume(self, saved: SavedRun) -> RunState:
        """Restore the weights, the optimiser and the scores of the unfinished pass, and return the saved state."""
        parameters, stored = self.machine.parameters, saved.state
        with files.damage_in(saved.folder / STATE):
            averaged = tensors.of_floats(parameters) if self.optimiser.averages else ()
            raw = {name: saved.arrays[f"raw/{name}"] for name in averaged}
            tensors.restore(parameters, saved.weights | raw, saved.folder)
            state: RunState = schema.read(RunState, stored["progress"], "progress")
            self.optimiser.restore(stored["optimiser"], saved.arrays)
            self.logged.restore(stored["logged"])
            self.recent.restore(stored["recent"])
            for tally in (self.logged, self.recent):
                tally.report("train", state.pass_number)  # which fails on scores that cannot be
            self._same_order = stored["conditions"]["seed"] == self.runner.seed
        if not self.ranks.is_first:
            self.logged.scores.clear()
            self.recent.scores.clear()
        self.state, self._last_saved = state, (saved.folder, self.optimiser.counts.update)
        if self._batches and self._data.has_changed(state, "train"):
            raise lost_place(saved.folder, state.pass_number, "its checksums differ")
        if self.folder:
            self.folder.resume_at(saved.folder, state.pass_number)
        if self.state.pass_number >= self.num_passes:
            log.info(f"{saved.folder} is the end of the run; --num_passes can extend it.")
        else:
            log.info(f"Resuming from {saved.folder}.")
        return state

    def _restore_best(self, earlier: RunState) -> None:
        """Go on from an earlier run's best pass, and copy it again in case a kill came before that was done."""
        path = self.folder.mark_best(earlier.best_pass) if self.folder and earlier.best_pass is not None else None
        self._best = self.ranks.broadcast(checkpoint.load_parameters(path, self.job.graph).flat if path else None)
        self.state.best_pass, self.state.best_loss = earlier.best_pass, earlier.best_loss

    def _check_best_score(self, earlier: RunState) -> None:
        """Score the best pass again unless the dev data is known to be the same, since later ones are judged by it."""
        dev, has_changed = self.job.dev, self._data.has_changed(earlier, "dev")
        if earlier.best_pass is None or has_changed is False or (self._best is None and not has_changed):
            return
        if dev is None:
            log.warning(f"There is no dev data now, so the best stays pass {earlier.best_pass}. Give --dev_data again.")
            return
        state, loss = self.state, math.inf
        if self._best is not None:
            with self.optimiser.using(self._best):
                loss = self.monitor.loss(evaluate(self._quiet_runner(), dev, "dev", state.pass_number))
        if has_changed or not math.isclose(loss, state.best_loss, rel_tol=SAME_SCORE):
            changed = "The dev data" if has_changed else "The best pass's score on the dev data"
            log.warning(
                f"{changed} has changed. Later passes are judged against pass {state.best_pass}'s"
                f" {self.monitor.name} on the present data, and early stopping counts from here."
            )
            state.best_loss, state.patient_since = math.inf if math.isnan(loss) else loss, state.pass_number - 1


def _is_due(batches: int, period: int) -> bool:
    return period > 0 and batches % period == 0
