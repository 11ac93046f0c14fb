"""A model for Python code to train, test and predict with."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from rgm import checkpoint
from rgm.errors import ConfigError, DataError, SampleError, suggest
from rgm.inference.decoding import Predictions, fields_of
from rgm.inference.inputs import (
    Columns,
    Data,
    Records,
    encode,
    in_order,
    is_in_memory,
    is_one_sample,
    open_source,
    origin,
)
from rgm.inference.quantize import quantize
from rgm.machine import RecurrentGradientMachine
from rgm.metrics import Scores
from rgm.metrics.reports import Report
from rgm.ragged import Ragged
from rgm.readers.source import Batch, Source
from rgm.runtime.parameters import Parameters
from rgm.runtime.resources import parse_size
from rgm.spec.job import Job
from rgm.spec.settings import Settings
from rgm.training.options import Options
from rgm.training.trainer import Trainer

Record = dict[str, Any]
Size = int | str | None  # bytes, or as in '2G'


class Model:
    """A graph, its parameters and how it reads data. Make one with `rgm.build`, `rgm.from_config` or `rgm.load`.

    Data is a dict of nested lists or arrays by field, a list of records, or the name of a file.
    """

    def __init__(
        self,
        job: Job,
        parameters: Parameters | None = None,
        *,
        seed: int = 1,
        threads: int | None = None,
        memory_budget: Size = None,
    ) -> None:
        """`seed` draws the parameters where none are given, and orders the training data."""
        budget = job.settings.memory_budget if memory_budget is None else parse_size(memory_budget)
        self._options = Options(seed=seed, threads=threads, memory_budget=budget)
        if parameters is None:
            parameters = checkpoint.new_parameters(job, seed)
        self._job = job
        self._predictions: dict[tuple[str, ...], Predictions] = {}
        self._tester = Trainer(job, self._options, parameters=parameters)
        self.parameters = parameters
        self.machine = RecurrentGradientMachine(
            job.graph, parameters, threads=threads, memory_budget=budget, truncate=job.settings.truncate
        )

    def fit(
        self,
        train: Data | None = None,
        dev: Data | None = None,
        *,
        save_dir: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> list[Report]:
        """Train from the present parameters, by default on the config's data, and return a report for each pass.

        `settings`, such as `num_passes` or `learning_rate`, replace the model's own for this call. With dev data, the
        parameters end as those of the best pass.
        """
        job = self._job
        known = [each.name for each in fields(Settings) if each.name not in ("learning_method", "memory_budget")]
        for name in settings.keys() - known:
            raise ConfigError(f"fit has no setting '{name}'. {suggest(name, known)}")
        if train is None and job.train is None:
            raise DataError("this model has no data of its own, so give `fit` some")
        if train is not None and dev is None:  # the model's own rules for stopping were about its own dev data
            settings = {"early_stopping": Settings.early_stopping, "monitor": Settings.monitor} | settings
        job = replace(
            job,
            settings=replace(job.settings, **settings),
            train=job.train if train is None else self._labelled(train, shuffle=True),
            dev=self._labelled(dev) if dev is not None else job.dev if train is None else None,
            test=None,
        )
        options = replace(self._options, save_dir=None if save_dir is None else Path(save_dir))
        return Trainer(job, options, parameters=self.parameters).train()

    def evaluate(self, data: Data | None = None) -> dict[str, float]:
        """The mean `cost` of a sample and every evaluator's figures, by default on the config's test data."""
        source = self._job.test if data is None else self._labelled(data)
        if source is None:
            raise DataError("this model has no test data of its own, so give `evaluate` some")
        report = self._tester.evaluate(source)
        return {"cost": report.cost, **report.evaluators}

    def predict(self, data: Data, layers: str | Sequence[str] = (), *, seed: int | None = None) -> list[Record]:
        """What `rgm predict` writes for each sample. `layers` adds any layers' values; `seed` is for sampling."""
        predictions = self._decoder(layers)
        seed = self._options.chosen_seed if seed is None else seed
        if is_one_sample(data, predictions.fields):
            with suppress(DataError):  # the long way explains it in the user's terms
                values = self.machine.forward(data, predictions.layers, seed=seed).values
                return predictions.records([0], values)
        records: list[Record] = []
        for batch in in_order(self._job, data, predictions.fields):
            first = len(records)
            numbers = np.arange(first, first + len(batch)) if first else None
            try:
                result = self.machine.forward(batch.fields, predictions.layers, seed=seed, numbers=numbers)
                records += predictions.records(batch.names(first), result.values)
            except SampleError as error:
                raise DataError(f"{batch.origin(error.sample)}: {error.problem}") from None
        return records

    def encode(self, records: Records) -> dict[str, Ragged]:
        """Raw records as a batch for `machine`. Labels are read if the first record has them."""
        if self._job.encoding is None:
            raise DataError("this model has no readers, so there is nothing to encode: it takes ids and numbers")
        return self._job.encoding.encode(records)

    def stream(self, layers: str | Sequence[str] = ()) -> Stream:
        """Prediction that carries its state from call to call. The model must look only backwards in time."""
        return Stream(self._job, self.machine, self._decoder(layers))

    def quantized(self, bits: int = 8, group_size: int | None = None, exclude: str | Sequence[str] = ()) -> Model:
        """A copy with frozen weights of 8 or 4 bits, as `rgm quantize` makes it."""
        patterns, options = [exclude] if isinstance(exclude, str) else exclude, self._options
        graph, parameters, _ = quantize(self._job.graph, self.parameters, bits, group_size, patterns)
        job = replace(self._job, graph=graph)
        return Model(
            job, parameters, seed=options.chosen_seed, threads=options.threads, memory_budget=options.memory_budget
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a checkpoint, for `rgm.load` and for `--init_model_path`."""
        checkpoint.save(Path(folder), self._job, self.parameters)

    def _decoder(self, layers: str | Sequence[str]) -> Predictions:
        key = (layers,) if isinstance(layers, str) else tuple(layers)
        if key not in self._predictions:
            self._predictions[key] = Predictions(self._job, key)
        return self._predictions[key]

    def _labelled(self, data: Data, shuffle: bool = False) -> Source:
        graph = self._job.graph
        scores = Scores(self._job.evaluators, graph)
        wanted = fields_of(graph, [*(graph.costs or graph.outputs), *scores.values, *scores.totals, *graph.prints])
        return open_source(self._job, data, sorted(wanted), shuffle=shuffle)


class Stream:
    """Each sample of a batch is one stream, such as a dialogue. Every call brings the same number of samples."""

    def __init__(self, job: Job, machine: RecurrentGradientMachine, predictions: Predictions) -> None:
        self._job, self._predictions, self._stream = job, predictions, machine.stream()

    def feed(self, data: Columns | Records) -> list[Record]:
        """Take the new outermost steps of each sample, and predict as if all the earlier ones had come with them."""
        if not is_in_memory(data):
            raise DataError(f"a stream is fed a dict of fields or a list of records, not {data!r}")
        batch = Batch(encode(self._job, data, self._predictions.fields), origin)
        return self._predictions.records(
            batch.names(), self._stream.feed(batch.fields, self._predictions.layers).values
        )

    def reset(self) -> None:
        """Forget all that was fed."""
        self._stream.reset()


def load(path: str | os.PathLike[str], *, threads: int | None = None, memory_budget: Size = None) -> Model:
    """The model in a checkpoint, or in a run's folder its best or else its newest. No code is run."""
    return Model(*checkpoint.load(Path(path)), threads=threads, memory_budget=memory_budget)
