"""The jobs that can be done with a model and its data: train, test, check gradients, and time."""

from __future__ import annotations

import itertools
import logging
import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

from rgm import checkpoint, schema
from rgm.checkpoint import files, tensors
from rgm.checkpoint.files import CheckpointError
from rgm.checkpoint.run_folder import RunFolder, Saved
from rgm.debug import gradient_check
from rgm.distributed import agreement
from rgm.distributed.ranks import ALONE, Ranks
from rgm.errors import ConfigError, DataError
from rgm.inference.output_rows import output_writer
from rgm.machine import RecurrentGradientMachine
from rgm.metrics.reports import GradientCheck, Report, Reporter
from rgm.readers.source import Batch, Source
from rgm.runtime.parameters import Parameters
from rgm.spec.job import Job
from rgm.training import company, schedules
from rgm.training.interrupts import Interrupted
from rgm.training.options import Options
from rgm.training.progress import Progress, resumed_options
from rgm.training.run import Run
from rgm.training.runner import Runner

__all__ = ["Interrupted", "Trainer"]

WARM_UP_UPDATES, TIMED_UPDATES = 10, 100
log = logging.getLogger("rgm")


class Trainer:
    """Never prints: it tells its reporter. Given `parameters` are used, and changed, in place.

    Each of several `ranks` has a trainer, and makes the same calls on it. Only the first reports and writes.
    """

    def __init__(
        self,
        job: Job,
        options: Options | None = None,
        reporter: Reporter | None = None,
        parameters: Parameters | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.job, self.options, self.ranks = job, options or Options(), ranks
        self.reporter = reporter if reporter and ranks.is_first else Reporter()
        company.require_same_job(ranks, job, self.options)
        if parameters is not None:
            self.parameters = parameters

    @cached_property
    def parameters(self) -> Parameters:
        """Those of the pass before `start_pass`, or of `init_model_path`, or else fresh ones."""
        options, path = self.options, self.options.init_model_path
        if options.start_pass and path in (None, options.save_dir):
            if options.save_dir is None:
                raise ConfigError("--start_pass needs --save_dir or --init_model_path, to find the pass before it")
            path = options.save_dir / checkpoint.folder_name(options.start_pass - 1)
        return checkpoint.new_parameters(self.job, options.chosen_seed) if path is None else self._load(path)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.job, self.options, self.reporter, self.parameters, self.ranks)

    @property
    def machine(self) -> RecurrentGradientMachine:
        return self._runner.machine

    def _load(self, path: Path) -> Parameters:
        missing, seed = self.options.load_missing_parameter_strategy, self.options.chosen_seed
        return checkpoint.load_parameters(path, self.job.graph, missing, seed, self.job.initial_values)

    # Training

    def train(self) -> list[Report]:
        """The reports of every pass. Afterwards `parameters` are the averaged ones, of the best pass on dev data."""
        source = self._training_source()
        _warn_of_departures(self.job)
        if self.options.save_dir is None:
            return self._new_run(source, None).train()
        folder = RunFolder(self.options.save_dir) if self.ranks.is_first else None
        with folder.locked() if folder else nullcontext():
            saved = self.ranks.broadcast(folder.newest_whole() if folder and self.options.resume else None)
            run = self._resume(source, folder, saved) if saved else self._start(source, folder)
            if folder:
                folder.keep_metrics_before(run.progress.pass_number)
            return run.train()

    def _training_source(self) -> Source:
        if self.job.train is None:
            raise ConfigError("there is no training data. Name it in the config, or with --train_data.")
        if not self.job.graph.costs:
            raise ConfigError("the model has no cost to train on. To generate with it, use --job=test.")
        return self.job.train

    def _new_run(self, source: Source, folder: RunFolder | None) -> Run:
        self._runner = Runner(self.job, self.options, self.reporter, self.parameters, self.ranks)
        return Run(self._runner, source, folder)

    def _start(self, source: Source, folder: RunFolder | None) -> Run:
        options = self.options
        if folder and not (options.overwrite or options.resume or options.start_pass):
            folder.require_unused()
        run = self._new_run(source, folder)  # first, so that a mistake in the config or the flags costs nothing
        if folder and options.overwrite:
            for path in folder.earlier(options.start_pass):
                files.remove(path)
        elif folder:
            folder.set_aside(folder.earlier(options.start_pass))
        run.recall_best(_progress_before(folder, options.start_pass) if folder else Progress())
        return run

    def _resume(self, source: Source, folder: RunFolder | None, saved: Saved) -> Run:
        self.job = checkpoint.with_stored_forms(self.job, saved.folder)
        self.options = resumed_options(self.job, self.options, saved, self.ranks.size)
        self.__dict__.setdefault("parameters", Parameters(self.job.graph.parameters, seed=None))
        run = self._new_run(source, folder)
        run.restore(saved)
        if folder:
            series = checkpoint.series(folder.path)
            folder.set_aside(series[series.index(saved.folder) + 1 :])
        run.recall_best(run.progress)
        is_done = run.progress.pass_number >= run.num_passes
        log.info(
            f"{saved.folder} is the end of the run; --num_passes can extend it."
            if is_done
            else f"Resuming from {saved.folder}."
        )
        return run

    # Testing

    def evaluate(self, source: Source) -> Report:
        """The cost and the evaluators of the parameters as they are."""
        return self._runner.evaluate(source, "test", 0)

    def test(self, source: Source | None = None) -> list[Report]:
        """A report for each model that `test_pass` or `model_list` chooses, or else for the one that there is."""
        source, options = self.job.test if source is None else source, self.options
        if source is None:
            raise ConfigError("there is no test data. Name it in the config, or with --test_data.")
        models, reports = self.ranks.broadcast(self._models_to_test() if self.ranks.is_first else []), []
        if models:
            checkpoint.require_one_form(models, self.job.graph)
            self.__dict__.setdefault("parameters", Parameters(self.job.graph.parameters, seed=None))
        runner, folder = self._runner, options.predict_output_dir
        values = self.job.graph.outputs if folder else ()
        write = output_writer(folder, self.job.graph) if folder and self.ranks.is_first else None
        with runner.profiled():
            if not models:
                return [runner.evaluate(source, "test", 0, model=options.init_model_path, values=values, watch=write)]
            for place, model in enumerate(models):
                tensors.restore(self.parameters, tensors.of(self._load(model)), model)
                agreement.require_same_weights(self.ranks, tensors.of(self.parameters))
                number, _ = checkpoint.position(model) or (place, 0)
                reports.append(runner.evaluate(source, "test", number, model=model, values=values, watch=write))
        return reports

    def _models_to_test(self) -> list[Path]:
        options, last = self.options, self.options.passes(self.job.settings) - 1
        if options.model_list:
            lines = files.read(options.model_list).decode("utf-8-sig", "surrogateescape").splitlines()
            models = [checkpoint.resolve(line.strip()) for line in lines if line.strip()]
            problem = f"{options.model_list} names no checkpoint"
        elif options.test_pass >= 0 and options.save_dir:
            places = {folder: checkpoint.position(folder) or (-1, 0) for folder in checkpoint.series(options.save_dir)}
            models = [
                each
                for each, (at, batches) in places.items()
                if options.test_pass <= at <= last and batches == math.inf
            ]
            problem = f"{options.save_dir} has no checkpoint of the passes from {options.test_pass} to {last}"
        else:
            return []
        if not models:
            raise CheckpointError(problem)
        return models

    # Checking and timing

    def check_gradients(self) -> list[GradientCheck]:
        """For each parameter that learns, on the start of the first training batch. The first rank does it alone."""
        batch, options = next(self._endless(self._training_source())), self.options
        if not self.ranks.is_first:
            return []
        return gradient_check.check_gradients(
            self.job.graph, self.parameters, batch, options.chosen_seed, options.threads
        )

    def time(self) -> Report:
        """After ten updates, time `test_period` more, or else a hundred. Reading the data counts."""
        source = self._training_source()
        run, batches = self._new_run(source, None), self._endless(source)
        for batch in itertools.islice(batches, WARM_UP_UPDATES):
            run.step(batch)
        run.recent.clear()
        with self._runner.profiled():
            began = time.perf_counter()
            for batch in itertools.islice(batches, self.options.test_period or TIMED_UPDATES):
                run.step(batch)
            run.recent.seconds = time.perf_counter() - began
        run.recent.pool(self.ranks)
        return run.recent.report("train", 0)

    def _endless(self, source: Source) -> Iterator[Batch]:
        for pass_number in itertools.count():
            batch = None
            for batch in self._runner.batches(source, "train", pass_number):
                yield batch
            if batch is None:
                raise DataError("the training data has no samples")


def _progress_before(folder: RunFolder, start_pass: int) -> Progress:
    """Where an earlier run of ours stood at the start of a pass, as far as that is known."""
    file = folder.path / checkpoint.folder_name(start_pass - 1) / checkpoint.STATE
    if not (start_pass and file.exists()):
        return Progress()
    with checkpoint.damage_in(file):
        progress: Progress = schema.read(Progress, files.from_json(file, files.verified(file))["progress"], "progress")
    return progress


def _warn_of_departures(job: Job) -> None:
    """Of settings that the original trainer ignored, in a job that it could have run."""
    settings, parameters = job.settings, job.graph.parameters.values()
    method = settings.learning_method.name
    novelties = settings.batch_tokens, settings.warmup_batches, settings.gradient_clipping_norm, job.encoding
    if not job.is_legacy or any(novelties) or method == "adamw" or settings.learning_rate_schedule == "cosine":
        return
    is_adam, learning = method in ("adam", "adamax"), [each for each in parameters if not each.is_static]
    ignored = {
        "L2 regularisation": is_adam
        and any(settings.l2_rate if each.l2_rate is None else each.l2_rate for each in learning),
        "the learning rate schedule": (is_adam or method == "adagrad") and not schedules.is_constant(settings),
        "gradient clipping": settings.gradient_clipping_threshold and not any(each.sparse_update for each in learning),
    }
    if names := [name for name, applies in ignored.items() if applies]:
        log.warning(
            f"rgm applies {' and '.join(names)}, which the original trainer ignored with this config's {method},"
            " so results will differ from the original's."
        )
