"""The training loop: the passes of one run, and when it logs, tests, saves and stops."""

import copy
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from rgm.checkpoint import tensors
from rgm.checkpoint.run_folder import RunFolder, SavedRun
from rgm.debug.statistics import parameter_statistics
from rgm.distributed.sharing import require_same_step
from rgm.errors import ConfigError, DataError
from rgm.inference.evaluation import evaluate, finish_pass, scorecards
from rgm.inference.runner import Runner
from rgm.metrics.history import History
from rgm.metrics.reporters import Reporter
from rgm.metrics.reports import Report
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Source
from rgm.spec.job import Job
from rgm.spec.options import Conditions
from rgm.training.checkpointer import Checkpointer
from rgm.training.data_changes import DataWatch, changed_within_pass, check_last_batch
from rgm.training.early_stopping import Monitor
from rgm.training.interrupts import Interrupted, Interrupts, StopRequested
from rgm.training.learner import Learner
from rgm.training.run_state import RunState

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
        self.runner, self.folder, self.callback = runner, folder, callback
        self.job, self.options, self.reporter, self.ranks = runner.job, runner.options, runner.reporter, runner.ranks
        self.learner = Learner(runner, conditions, training_source(self.job))
        self.optimiser = self.learner.optimiser
        self.monitor = Monitor(self.job)
        self.checkpointer = Checkpointer(self.learner, folder)
        self.reports = History()
        self.interrupts = Interrupts(self.ranks)
        self._best: Array | None = None  # the flat weights of the best pass
        self._same_order = True  # of the batches, before and after resuming
        self._was_stopped = False  # by the callback
        self._data = DataWatch(self.job)

    @property
    def state(self) -> RunState:
        return self.learner.state

    def train(self, saved: SavedRun | None = None) -> History:
        """Run the passes, from the start or from a `saved` checkpoint, and return their reports.

        It leaves the final weights in the parameters: averaged, and those of the best pass if there is dev data.
        """
        self._begin(saved)
        self.runner.machine.peak_memory = 0
        with self.interrupts, self.learner.under_conditions(), self.runner.profiled():
            try:
                while not self._is_over():
                    self.interrupts.check()
                    with self.learner.recent.scores.whole_pass():
                        self._train_pass()
                    self._finish_pass()
            except StopRequested:
                if self.checkpointer.has_unsaved_updates:
                    self.checkpointer.save()
                self.ranks.barrier()
                raise Interrupted(self.interrupts.received, self.checkpointer.last_path) from None
            finally:
                self.optimiser.catch_up()
        if self._has_passes_left() and not self._was_stopped:
            best, monitor = self.state.best_pass, self.monitor.name
            log.info(f"Stopped early: the {monitor} on the dev data has not improved since pass {best}.")
        self.optimiser.set_weights(self.optimiser.averaged() if self._best is None else self._best)
        self._conclude()
        return self.reports

    def time(self, updates: int) -> Report:
        """Warm up, and then time so many updates. Reading the data counts."""
        learner, tally, batches = self.learner, self.learner.recent, endless_batches(self.runner)
        with learner.under_conditions():
            with tally.scores.whole_pass():
                for batch in itertools.islice(batches, WARM_UP_UPDATES):
                    learner.step(batch)
            tally.clear()
            with self.runner.profiled():
                began = time.perf_counter()
                for batch in itertools.islice(batches, updates):
                    learner.step(batch)
                self.optimiser.catch_up()
            tally.seconds = time.perf_counter() - began
        tally.gather_scores(self.ranks)
        return tally.report("train", 0)

    # Before the first pass

    def _begin(self, saved: SavedRun | None) -> None:
        """Start or resume, and go on from the best pass of any earlier run."""
        if self.options.save_dir:
            tensors.require_storable(tensors.of(self.runner.machine.parameters))
        earlier = self._resume(saved) if saved else self.checkpointer.start()
        self._best = self.checkpointer.best_weights(earlier.best_pass)
        self.state.inherit_best(earlier)
        if self.options.save_dir and self._has_passes_left():
            self._data.check_start(earlier)
            self._check_best_score(earlier)
            self.state.fingerprints = self._data.fingerprints

    def _resume(self, saved: SavedRun) -> RunState:
        """Go on from a checkpoint, and return its state. The folder is left as it is unless the data allows that."""
        self._same_order = self.checkpointer.restore(saved)
        if self.learner.batches and self._data.has_changed(self.state, "train"):
            raise changed_within_pass(saved.folder, self.state.pass_number, "its checksums differ")
        if self.folder:
            self.folder.resume_at(saved.folder, self.state.pass_number)
        if self._has_passes_left():
            log.info(f"Resuming from {saved.folder}.")
        else:
            log.info(f"{saved.folder} is the end of the run; --num_passes can extend it.")
        return self.state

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
            state.best_loss = math.inf if math.isnan(loss) else loss
            state.patient_since = state.pass_number - 1

    # Each pass

    def _has_passes_left(self) -> bool:
        return self.state.pass_number < self.learner.num_passes

    def _is_over(self) -> bool:
        is_stalled = self.state.is_stalled(self.job.settings.early_stopping)
        return not self._has_passes_left() or is_stalled or self._was_stopped

    def _train_pass(self) -> None:
        learner, clock = self.learner, time.perf_counter()
        logged, recent = learner.logged, learner.recent
        self.reporter.started("train", self.state.pass_number, learner.source.sample_count)
        for batch in self._remaining_batches():
            learner.step(batch)
            samples = learner.samples
            self.reporter.advanced("train", samples, (logged.cost + recent.cost) / samples)
            recent.seconds += time.perf_counter() - clock
            self._after_batch(learner.batches)
            clock = time.perf_counter()
        if not learner.batches:
            raise DataError("the training data has no samples")

    def _remaining_batches(self) -> Iterator[Batch]:
        """This pass's batches, without those that were done before the run was resumed."""
        learner, done, skipped = self.learner, self.learner.batches, 0
        batches = self.runner.batches(learner.source, "train", self.state.pass_number)
        for batch in itertools.islice(batches, done):
            learner.last_batch = batch
            skipped += len(batch)
            self.interrupts.check()
        if self._same_order and done and (resumed := self.checkpointer.last_path):
            if skipped != learner.samples or learner.last_batch is None:
                evidence = f"{done} batches held {learner.samples} samples, and now {skipped}"
                raise changed_within_pass(resumed, self.state.pass_number, evidence)
            check_last_batch(self.state, learner.last_batch, done)
        return batches

    def _after_batch(self, batches: int) -> None:
        options, learner = self.options, self.learner
        if _is_due(batches, options.log_period):
            learner.recent.gather_scores(self.ranks)
            recent = learner.recent.report("train", self.state.pass_number)
            learner.logged.absorb(learner.recent)
            self.reporter.logged(learner.logged.report("train", self.state.pass_number), recent)
        if _is_due(batches, options.show_parameter_stats_period):
            self.optimiser.catch_up()
            self.reporter.measured(parameter_statistics(self.runner.machine))
        if _is_due(batches, options.saving_period_by_batches):
            self.checkpointer.save()
        self.interrupts.check()
        if _is_due(batches, options.test_period):
            self._test()

    def _test(self) -> list[Report]:
        """Score the averaged weights on the dev data and then on the test data, where there is any."""
        sources = {"dev": self.job.dev, "test": self.job.test}
        with self.optimiser.using_average():
            return [
                evaluate(self.runner, source, data, self.state.pass_number, after_batch=self.interrupts.check)
                for data, source in sources.items()
                if source is not None
            ]

    def _finish_pass(self) -> None:
        """Test, record and save a pass. A stop during the tests saves it as unfinished, so that they are run again."""
        state, learner = self.state, self.learner
        self.optimiser.finish_pass()
        learner.recent.gather_scores(self.ranks)
        learner.logged.absorb(learner.recent)
        trained = finish_pass(self.runner, learner.logged.report("train", state.pass_number))
        reports = [trained, *self._test()]
        self._data.check_pass(trained.samples)
        state.pass_samples = trained.samples
        self.reports += reports
        is_best = self.job.dev is not None and state.record(self.monitor.loss(reports[1]), self.job.settings.min_passes)
        if is_best:
            self._best = self.optimiser.averaged()
        if self.folder:
            self.folder.add_metrics(reports, self.optimiser.counts.rate)
        learner.logged.clear()
        state.pass_number += 1
        is_saved = is_best or trained.pass_number % self.options.saving_period == 0 or self._is_over()
        if is_saved:  # before the callback, which may fail
            self.checkpointer.save()
        self._was_stopped = self._call_back()
        if self._was_stopped and not is_saved:
            self.checkpointer.save()

    def _call_back(self) -> bool:
        """Call the callback, and say whether that of any rank stops the run."""
        stops = bool(self.callback and self.callback(History(self.reports)))
        require_same_step(self.ranks, "the end of fit's callback")
        return any(self.ranks.all_gather_numbers(stops)[0])

    # After the last pass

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


def _is_due(batches: int, period: int) -> bool:
    return period > 0 and batches % period == 0
