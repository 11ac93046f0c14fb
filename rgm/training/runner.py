"""A job on a machine: one training step, or one pass of testing."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from rgm.errors import ConfigError, DataError, SampleError, suggest
from rgm.machine import RecurrentGradientMachine
from rgm.machine.gradients import RowSparse
from rgm.machine.parameters import Parameters
from rgm.machine.profile import Timing
from rgm.machine.results import Result
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Batching, Source
from rgm.training import divergence, tensors
from rgm.training.evaluators import Scores, is_internal
from rgm.training.job import Job
from rgm.training.optimiser import Optimiser
from rgm.training.options import Options
from rgm.training.reporter import ParameterStatistics, Report, Reporter
from rgm.training.tally import Tally

DEFAULT_BATCH_SIZE = 32


class Runner:
    def __init__(self, job: Job, options: Options, reporter: Reporter, parameters: Parameters) -> None:
        self.job, self.options, self.reporter, self.parameters = job, options, reporter, parameters
        settings, layers = job.settings, job.graph.layers
        for name in (*options.print_layers, *options.print_gradients):
            if name not in layers:
                known = [each for each in layers if not is_internal(each)]
                raise ConfigError(f"there is no layer '{name}' to print. {suggest(name, known)}")
        self.prints = _unique(*job.graph.prints, *options.print_layers)
        self.seed = options.chosen_seed
        size = settings.batch_size or (None if settings.batch_tokens else DEFAULT_BATCH_SIZE)
        self.batching = Batching(size, settings.batch_tokens, self.seed)
        self.machine = RecurrentGradientMachine(
            job.graph,
            parameters,
            threads=options.threads,
            memory_budget=options.memory_budget or settings.memory_budget,
            truncate=options.truncate or settings.truncate,
        )
        self._update_seconds = 0.0

    @cached_property
    def optimiser(self) -> Optimiser:
        return Optimiser(self.job.settings, self.machine.gradients, self.machine.executor.team)

    def step(self, batch: Batch, tally: Tally, rate: float, pass_number: int, batch_number: int) -> None:
        """Backward, then update. Random masks depend on the batch's place in the run, and on no state."""
        seed = (self.seed * 1_000_003 + pass_number) * 1_000_000_007 + batch_number
        result = self._run(batch, tally.scores, seed, training=True)
        if not math.isfinite(result.cost + self.machine.gradients.squared_norm + rate):
            raise divergence.explain(self.machine, batch, seed, rate, f"pass {pass_number}, batch {batch_number}")
        tally.add(batch, result)
        began = time.perf_counter()
        self.optimiser.update(rate)
        self._update_seconds += time.perf_counter() - began

    def evaluate(
        self,
        source: Source,
        data: str,
        pass_number: int,
        *,
        model: Path | None = None,
        values: tuple[str, ...] = (),
        watch: Callable[[Result], None] | None = None,
    ) -> Report:
        """One pass without updates. `watch` sees each batch's result, which has these `values` too."""
        tally, began = Tally(self.job, training=False), time.perf_counter()
        training_peak, self.machine.peak_memory = self.machine.peak_memory, 0
        self.reporter.started(data, pass_number, source.sample_count)
        for batch in source.batches(self.batching):
            numbers = np.arange(tally.samples, tally.samples + len(batch))  # so that no draw depends on the batching
            result = self._run(batch, tally.scores, self.seed, training=False, more=values, numbers=numbers)
            tally.add(batch, result)
            self.reporter.advanced(data, tally.samples, tally.cost / tally.samples)
            if watch:
                watch(result)
        if not tally.samples:
            raise DataError(f"the {data} data has no samples")
        tally.seconds = time.perf_counter() - began
        report = self.finish(replace(tally.report(data, pass_number), model=model))
        self.machine.peak_memory = training_peak
        return report

    def finish(self, report: Report) -> Report:
        """Report a whole pass, with the memory that it took."""
        report = replace(report, peak_memory=self.machine.peak_memory, memory_budget=self.machine.memory_budget)
        self.machine.peak_memory = 0
        self.reporter.finished(report)
        return report

    def _run(
        self,
        batch: Batch,
        scores: Scores,
        seed: int,
        *,
        training: bool,
        more: tuple[str, ...] = (),
        numbers: Array | None = None,
    ) -> Result:
        values = _unique(*scores.values, *self.prints, *more)
        watched = _unique(*scores.gradients, *self.options.print_gradients)
        try:
            if training or watched:
                result = self.machine.backward(
                    batch.fields,
                    values,
                    totals=scores.totals,
                    gradients=watched,
                    training=training,
                    seed=seed,
                    numbers=numbers,
                )
            else:
                result = self.machine.forward(
                    batch.fields, values, totals=scores.totals, cost=True, seed=seed, numbers=numbers
                )
        except SampleError as error:
            raise DataError(f"{batch.origin(error.sample)}: {error.problem}") from None
        if self.prints or self.options.print_gradients:
            gradients = {name: result.gradients[name] for name in self.options.print_gradients}
            self.reporter.printed(batch, {name: result.values[name] for name in self.prints}, gradients)
        return result

    def put(self, flat: Array) -> None:
        self.parameters.flat[:] = flat
        self.parameters.changed()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Hold the averaged weights for a while, if there are any."""
        if not self.optimiser.averages:
            yield
            return
        raw = self.parameters.flat.copy()
        self.put(self.optimiser.averaged())
        try:
            yield
        finally:
            self.put(raw)

    @contextmanager
    def profiled(self) -> Iterator[None]:
        """Time what happens within, if the options ask for that."""
        if not self.options.profile:
            yield
            return
        profile, self._update_seconds = self.machine.profile(), 0.0
        try:
            yield
        finally:
            profile.stop()
        timings = [*profile.timings(), Timing("", "update", self._update_seconds * self.machine.threads)]
        self.reporter.profiled(sorted((each for each in timings if each.seconds), key=lambda each: -each.seconds))

    def statistics(self) -> list[ParameterStatistics]:
        found = []
        for name, weights in tensors.of_floats(self.parameters).items():
            gradient = self.machine.gradients[name]
            slopes = gradient.values if isinstance(gradient, RowSparse) else gradient
            figures = [np.abs(each) for each in (weights, np.zeros(0) if slopes is None else slopes)]
            pairs = [(float(each.sum(dtype=np.float64)) / weights.size, float(each.max(initial=0))) for each in figures]
            found.append(ParameterStatistics(name, *pairs[0], *pairs[1]))
        return found


def _unique(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
