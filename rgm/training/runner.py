"""A job on a machine: one training step, or one pass of testing."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from rgm.checkpoint import tensors
from rgm.debug import divergence
from rgm.distributed.ranks import ALONE, Ranks
from rgm.distributed.shares import Share
from rgm.errors import ConfigError, DataError, SampleError, suggest
from rgm.metrics import Scores, is_internal
from rgm.metrics.reports import ParameterStatistics, Report, Reporter
from rgm.metrics.tally import Tally
from rgm.ragged.value import Array
from rgm.readers.source import Batch, Batching, Source
from rgm.runtime.gradients import RowSparse
from rgm.runtime.parameters import Parameters
from rgm.runtime.profile import Timing
from rgm.runtime.results import Result
from rgm.spec.job import Job
from rgm.training import company
from rgm.training.optimiser import Optimiser
from rgm.training.options import Options

DEFAULT_BATCH_SIZE = 32


class Runner:
    def __init__(
        self, job: Job, options: Options, reporter: Reporter, parameters: Parameters, ranks: Ranks = ALONE
    ) -> None:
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
        self.ranks = ranks
        self.machine = company.machine_for(ranks, job, options, parameters)
        self._reducer = ranks.reducer(self.machine)
        has_printer = any(each.kind.endswith("_printer") for each in job.evaluators)
        self._shows_batches = bool(self.prints or options.print_gradients or has_printer)
        self._update_seconds = 0.0

    @cached_property
    def optimiser(self) -> Optimiser:
        return Optimiser(self.job.settings, self.machine.gradients, self.machine.executor.pool)

    def batches(self, source: Source, data: str, pass_number: int = 0) -> Iterator[Batch]:
        """Whole batches, which are the same on every rank."""
        return company.checked_batches(self.ranks, source.batches(self.batching, pass_number), data)

    def step(self, batch: Batch, tally: Tally, rate: float, pass_number: int, batch_number: int) -> None:
        """Backward, then update. Random masks depend on the batch's place in the run, and on no state."""
        seed = (self.seed * 1_000_003 + pass_number) * 1_000_000_007 + batch_number
        scored, result = self._run(batch, tally.scores, seed, training=True)
        if not math.isfinite(result.cost + self.machine.gradients.squared_norm + rate):
            raise divergence.explain(self.machine, batch, seed, rate, f"pass {pass_number}, batch {batch_number}")
        tally.add(len(batch), scored, result)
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
        """One pass without updates. `watch` sees each batch's result, which on the first rank has these `values`."""
        tally, began = Tally(self.job, training=False), time.perf_counter()
        training_peak, self.machine.peak_memory = self.machine.peak_memory, 0
        self.reporter.started(data, pass_number, source.sample_count)
        for batch in self.batches(source, data):
            # Samples are numbered through the pass, so that no draw depends on the batching.
            scored, result = self._run(batch, tally.scores, self.seed, training=False, more=values, first=tally.samples)
            tally.add(len(batch), scored, result)
            self.reporter.advanced(data, tally.samples, tally.cost / tally.samples)
            if watch:
                watch(result)
        if not tally.samples:
            raise DataError(f"the {data} data has no samples")
        tally.pool(self.ranks)
        tally.seconds = time.perf_counter() - began
        report = self.finish(replace(tally.report(data, pass_number), model=model))
        self.machine.peak_memory = training_peak
        return report

    def finish(self, report: Report) -> Report:
        """Report a whole pass, with the memory that it took. All ranks get the first's report, and so decide alike."""
        peak = int(max(self.ranks.figures(self.machine.peak_memory)[0]))
        report = self.ranks.broadcast(replace(report, peak_memory=peak, memory_budget=self.machine.memory_budget))
        self.machine.peak_memory = 0
        self.reporter.finished(report)
        return report

    def _run(
        self, batch: Batch, scores: Scores, seed: int, *, training: bool, more: tuple[str, ...] = (), first: int = 0
    ) -> tuple[Batch | None, Result]:
        """The samples that this rank is to score, and their result. Its cost is always that of the whole batch."""
        compute = partial(self._compute, scores, _unique(*scores.values, *self.prints, *more), seed, training)
        scored: Batch | None = batch
        if self._reducer is None:
            result = compute(batch, np.arange(first, first + len(batch)) if first else None)
        else:
            share = Share(self.ranks, batch, first)
            scored = share.batch or None
            result = compute(share.batch, share.numbers) if training or scored else Result()
            cost = self._reducer.finish(result.cost) if training else sum(self.ranks.figures(result.cost)[0])
            if self._shows_batches or more:
                whole = share.whole_result(result)
                scored, result = (batch, whole) if whole else (None, result)
            result.cost = cost
        if scored is batch and (self.prints or self.options.print_gradients):
            gradients = {name: result.gradients[name] for name in self.options.print_gradients}
            self.reporter.printed(batch, {name: result.values[name] for name in self.prints}, gradients)
        return scored, result

    def _compute(
        self, scores: Scores, values: tuple[str, ...], seed: int, training: bool, batch: Batch, numbers: Array | None
    ) -> Result:
        watched = _unique(*scores.gradients, *self.options.print_gradients)
        try:
            if training or watched:
                return self.machine.backward(
                    batch.fields,
                    values,
                    totals=scores.totals,
                    gradients=watched,
                    training=training,
                    seed=seed,
                    numbers=numbers,
                    listener=self._reducer if training else None,
                )
            return self.machine.forward(
                batch.fields, values, totals=scores.totals, cost=True, seed=seed, numbers=numbers
            )
        except SampleError as error:
            raise DataError(f"{batch.origin(error.sample)}: {error.problem}") from None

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
